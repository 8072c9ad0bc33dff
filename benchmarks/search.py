"""The time of a CV estimator beside ``GridSearchCV`` over the plain estimator.

Run ``python -m benchmarks.search``. Both score the same 20 strengths by 3 values of p
on the same folds, with one job, and then refit.
"""

import argparse
import time

import numpy as np
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import scale

from benchmarks import tables
from sklearn_rkbs import BanachKernelRidge, BanachKernelRidgeCV, BanachSVC, BanachSVCCV

ALPHAS, PS = np.geomspace(1e-3, 1e1, 20), [2, 1.5, 1.2]


def timed(estimator, X, y):
    start = time.process_time()
    return estimator.fit(X, y), time.process_time() - start


def compare(name, kernel, rows, cv):
    """Return the peer's time, ours, and the largest difference in a mean score."""
    X, y, _, _ = tables.split(name, seed=0)
    X, y = scale(X[:rows]), y[:rows]
    plain, search = (BanachSVC, BanachSVCCV)
    if tables.is_regression(name):
        plain, search = (BanachKernelRidge, BanachKernelRidgeCV)
    plain(1.0, kernel=kernel, p=1.5).fit(X, y)  # Loads the compiled loops.
    ours, our_time = timed(search(ALPHAS, ps=PS, kernel=kernel, cv=cv), X, y)
    grid = {"alpha": ALPHAS, "p": PS}
    peer, peer_time = timed(GridSearchCV(plain(kernel=kernel), grid, cv=cv), X, y)
    scores = [each.cv_results_["mean_test_score"] for each in (ours, peer)]
    return peer_time, our_time, np.abs(scores[0] - scores[1]).max()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--tables", nargs="+", default=["concrete", "wizmir", "phoneme", "vehicle"]
    )
    parser.add_argument("--kernels", nargs="+", default=["auto", "rbf"])
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--cv", type=int, default=3)
    args = parser.parse_args()
    print("table        kernel  GridSearchCV    ours   ratio  score difference")
    ratios = []
    for kernel in args.kernels:
        for name in args.tables:
            peer, ours, difference = compare(name, kernel, args.rows, args.cv)
            ratios.append(peer / ours)
            print(
                f"{name:12} {kernel:6} {peer:11.1f} s {ours:5.1f} s {ratios[-1]:7.1f} "
                f"{difference:17.1e}",
                flush=True,
            )
    print(f"geometric mean of the ratios: {np.exp(np.log(ratios).mean()):.1f}")


if __name__ == "__main__":
    main()
