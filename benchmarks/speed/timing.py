"""Data, clocks and reporting that the sections share."""

import numpy as np
from sklearn.preprocessing import scale

from benchmarks import tables
from benchmarks.clock import wall_timed


def standardised(name, rows=None):
    """Return a shuffled table with standardised columns, and targets if numeric."""
    X, y = tables.load(name)
    order = np.random.default_rng(0).permutation(len(y))[:rows]
    X, y = scale(X[order]), y[order]
    return X, scale(y) if tables.is_regression(name) else y


def timed(function, budget=0.5, most=200):
    """Return the median seconds of a call, repeated within a budget, and its result."""
    times = []
    while not times or (sum(times) < budget and len(times) < most):
        seconds, result = wall_timed(function)
        times.append(seconds)
    return float(np.median(times)), result


class Comparison:
    """Prints a line for each case, then the geometric mean of peer time over ours."""

    def __init__(self, title):
        self.title, self.ratios = title, []

    def add(self, case, ours, peer, counted=True):
        if counted:
            self.ratios.append(peer / ours)
        print(
            f"  {self.title}: {case}: ours {ours:.4g} s, peer {peer:.4g} s, "
            f"{peer / ours:.2f}x{'' if counted else ', outside the mean'}",
            flush=True,
        )

    def close(self):
        mean = np.exp(np.mean(np.log(self.ratios)))
        print(
            f"{self.title}: {mean:.2f}x (from {min(self.ratios):.2f} to "
            f"{max(self.ratios):.2f})",
            flush=True,
        )


def check_objective(ours, peer):
    """Refuse a timing that was bought with accuracy."""
    if not ours <= peer * (1 + 1e-4):
        raise AssertionError(f"Our objective {ours} is worse than the peer's {peer}.")
