"""Fits on a GPU beside the same fits on the CPU.

Run ``python -m benchmarks.gpu [--library torch|cupy] [case ...]``. Each case has a
process of its own. The time is that of ``fit`` on arrays that are on the device, after
a small fit has loaded the libraries; the median of three is shown with the first.
"""

import argparse
import os
import resource
import subprocess
import sys

os.environ["SCIPY_ARRAY_API"] = "1"  # Must be set before SciPy is imported.

import numpy as np
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.datasets import make_friedman1

from benchmarks.clock import wall_timed
from sklearn_rkbs import BanachKernelRidge, BanachRegressor, BanachSVC

CASES = {
    "default": (20_000, BanachKernelRidge()),
    "nodes": (1_000_000, BanachKernelRidge(kernel="rbf", p=1.5, n_components=2048)),
    "exact": (16_000, BanachKernelRidge()),
    "regressor": (20_000, BanachRegressor()),
    "classifier": (20_000, BanachSVC()),
    "million": (1_000_000, BanachKernelRidge()),
}


def device_of(library):
    """Return the card's name, a function that copies to it, and its peak bytes."""
    if library == "cupy":
        import cupy

        name = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
        return name, cupy.asarray, cupy.get_default_memory_pool().total_bytes
    import torch

    def move(array):
        return torch.asarray(array, device="cuda")

    return torch.cuda.get_device_name(), move, torch.cuda.max_memory_allocated


def run(case, library, with_cpu):
    rows, model = CASES[case]
    X, y = make_friedman1(rows, 20, noise=1, random_state=0)
    y = y > np.median(y) if is_classifier(model) else y
    card, move, peak = device_of(library)
    with config_context(array_api_dispatch=True):
        clone(model).fit(move(X[:1000]), move(y[:1000]))
        # A fit ends by reading its results on the host, so the device is idle by then.
        times = [wall_timed(model.fit, move(X), move(y))[0] for _ in range(3)]
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    report = (
        f"{case}: {rows} rows, {library} on {card}: {np.median(times):.2f} s (first "
        f"{times[0]:.2f} s), {peak() / 2**30:.1f} GiB there and {host:.1f} GiB on the "
        f"host, n_components_ {model.n_components_}"
    )
    if with_cpu:
        seconds, local = wall_timed(clone(model).fit, X, y)
        report += (
            f"; {os.cpu_count()} CPU cores {seconds:.1f} s, objectives "
            f"differ by {abs(model.objective_ / local.objective_ - 1):.1e}"
        )
    print(report, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}")
    parser.add_argument("--library", choices=["torch", "cupy"], default="torch")
    parser.add_argument("--no-cpu", action="store_true", help="skip the CPU's fits")
    args = parser.parse_args()
    if len(args.cases) == 1:
        run(args.cases[0], args.library, not args.no_cpu)
        return
    options = ["--library", args.library, *["--no-cpu"] * args.no_cpu]
    for case in args.cases or CASES:
        command = [sys.executable, "-m", "benchmarks.gpu", case, *options]
        subprocess.run(command, check=True)


if __name__ == "__main__":
    main()
