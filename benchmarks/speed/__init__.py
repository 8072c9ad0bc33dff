"""Side-by-side timings: ``python -m benchmarks.speed [section ...]``."""
