"""Predictive distributions on real tables, beside those of a Gaussian process.

Run ``python -m benchmarks.error_bars --help`` for the options. The score is the mean
pinball loss over the levels 0.05, 0.10, ... 0.95, divided by the Gaussian process's, in
the geometric mean over the tables. Lower is better. Seconds are those of the processor.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from joblib import Memory
from scipy.stats import norm
from sklearn.datasets import make_friedman1
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from sklearn.preprocessing import StandardScaler

from benchmarks import tables
from benchmarks.accuracy import GROUPS
from benchmarks.clock import cpu_timed
from sklearn_rkbs import BanachKernelRidge, BanachRegressor

LEVELS = np.arange(1, 20) / 20
TUNING_ROWS = 500
BASELINE = "gaussian_process"


def peer(X, y, X_test, tuning_rows=TUNING_ROWS):
    """Return the mean and deviation of a Matern process with a scale for each input."""
    scaler = StandardScaler().fit(X)
    X, X_test = scaler.transform(X), scaler.transform(X_test)
    scales = np.full(X.shape[1], X.shape[1] ** 0.5)
    kernel = ConstantKernel() * Matern(scales, nu=2.5) + WhiteKernel(0.1)
    model = GaussianProcessRegressor(kernel, normalize_y=True)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(X[:tuning_rows], y[:tuning_rows])
    if len(y) > tuning_rows:
        model.set_params(kernel=model.kernel_, optimizer=None).fit(X, y)
    return model.predict(X_test, return_std=True)


def normal(mean, std):
    return mean[:, None] + std[:, None] * norm.ppf(LEVELS)


def gaussian_process(X, y, X_test):
    return normal(*peer(X, y, X_test))


def ridge_std(X, y, X_test):
    return normal(*BanachKernelRidge().fit(X, y).predict(X_test, return_std=True))


def ridge(X, y, X_test):
    return BanachKernelRidge().fit(X, y).predict_quantiles(X_test, LEVELS)


def regressor(X, y, X_test):
    return BanachRegressor().fit(X, y).predict_quantiles(X_test, LEVELS)


METHODS = {f.__name__: f for f in (ridge, ridge_std, regressor, gaussian_process)}


def scores(y, quantiles):
    """Return the pinball loss, and the share of rows inside the 90% interval."""
    errors = y[:, None] - quantiles
    pinball = np.maximum(LEVELS * errors, (LEVELS - 1) * errors).mean()
    return pinball, np.mean((errors[:, 0] >= 0) & (errors[:, -1] <= 0))


def run(method, table, seed):
    X, y, X_test, y_test = tables.split(table, seed)
    seconds, quantiles = cpu_timed(METHODS[method], X, y, X_test)
    return method, table, *scores(y_test, quantiles), seconds


def report(runs):
    """Print each table's ratio and coverage, then their summary."""
    runs = pd.DataFrame(runs, columns=["method", "table", "loss", "inside", "seconds"])
    means = runs.groupby(["table", "method"], sort=False).mean().unstack(sort=False)
    ratios = means["loss"].div(means["loss"][BASELINE], axis=0)
    summary = {
        "score": np.exp(np.log(ratios).mean()),
        "inside": means["inside"].mean(),
        "least inside": means["inside"].min(),
        "seconds": means["seconds"].sum(),
    }
    by_table = pd.concat({"ratio": ratios, "inside": means["inside"]}, axis=1)
    for frame in (by_table, pd.DataFrame(summary)):
        print(frame.round(3).to_string(), end="\n\n")


def speed():
    """Print the time to fit 2,000 rows of 8 columns, and give 1,000 deviations."""
    X, y = make_friedman1(3000, n_features=8, noise=1, random_state=0)
    arguments = X[:2000], y[:2000], X[2000:]
    ours, _ = cpu_timed(ridge_std, *arguments)
    theirs, _ = cpu_timed(peer, *arguments, 2000)
    print(f"{ours:.2f} s against {theirs:.1f} s: {theirs / ours:.0f} times as fast")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--tables", nargs="+", default=[*GROUPS], choices=GROUPS)
    parser.add_argument("--methods", nargs="+", default=["ridge"], choices=METHODS)
    parser.add_argument("--speed", action="store_true", help="time return_std instead")
    parser.add_argument("--cache", help="a folder that keeps the peer's results")
    options = parser.parse_args()
    X, y = make_friedman1(100, random_state=0)
    ridge_std(X, y, X)  # Keeps compilation out of the timings.
    if options.speed:
        speed()
        return
    cached = Memory(options.cache, verbose=0).cache(run)
    for group in options.tables:
        runs = [
            (cached if method == BASELINE else run)(method, table, seed)
            for method in dict.fromkeys([*options.methods, BASELINE])
            for table in filter(tables.is_regression, GROUPS[group])
            for seed in options.seeds
        ]
        report(runs)


if __name__ == "__main__":
    main()
