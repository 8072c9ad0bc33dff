"""Test error and fit time of the default estimators and their peers on real tables.

Run ``python -m benchmarks.accuracy --help`` for the options. A method's score is its
test error, averaged over the seeds and divided by that of ``rbf_grid``, in the
geometric mean over the tables. Lower is better.
"""

import argparse
import time

import numpy as np
import pandas as pd
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks import tables

BASELINE = "rbf_grid"
GROUPS = {"arena": tables.ARENA, "further": tables.FURTHER, "unseen": tables.UNSEEN}


def banach(regression, n_features):
    from sklearn_rkbs import BanachKernelRidge, BanachSVC

    return BanachKernelRidge() if regression else BanachSVC()


def rbf_grid(regression, n_features):
    gammas = np.array([0.03, 0.1, 0.3, 1, 3]) / n_features
    if regression:
        grid = {"gamma": gammas, "alpha": np.logspace(-4, 1, 6)}
        search = GridSearchCV(
            KernelRidge(kernel="rbf"), grid, cv=3, scoring="neg_mean_squared_error"
        )
        model = TransformedTargetRegressor(search, transformer=StandardScaler())
    else:
        model = GridSearchCV(SVC(), {"gamma": gammas, "C": np.logspace(-1, 3, 5)}, cv=3)
    return make_pipeline(StandardScaler(), model)


def hist_gb(regression, n_features):
    if regression:
        return HistGradientBoostingRegressor(random_state=0)
    return HistGradientBoostingClassifier(random_state=0)


def catboost(regression, n_features):
    from catboost import CatBoostClassifier, CatBoostRegressor

    model = CatBoostRegressor if regression else CatBoostClassifier
    return model(verbose=0, allow_writing_files=False)


METHODS = {method.__name__: method for method in (banach, rbf_grid, hist_gb, catboost)}


def run(method, table, seed):
    """Return the test error and the fit's wall-clock seconds."""
    X, y, X_test, y_test = tables.split(table, seed)
    model = METHODS[method](tables.is_regression(table), X.shape[1])
    start = time.perf_counter()
    model.fit(X, y)
    seconds = time.perf_counter() - start
    return tables.error(table, y_test, np.ravel(model.predict(X_test))), seconds


def warm_up(method):
    """Keep imports and compilation out of the timings."""
    X = np.random.default_rng(0).normal(size=(300, 4))
    METHODS[method](True, 4).fit(X, X[:, 0])
    METHODS[method](False, 4).fit(X, (X[:, 0] > 0).astype(int))


def report(runs):
    """Print the error ratio of each table, then the scores and the summed seconds."""
    means = runs.groupby(["table", "method"], sort=False).mean()
    errors = means["error"].unstack(sort=False)
    ratios = errors.div(errors[BASELINE], axis=0)
    regression = np.array([tables.is_regression(name) for name in ratios.index])
    summary = {
        "score": np.exp(np.log(ratios).mean()),
        "regression": np.exp(np.log(ratios[regression]).mean()),
        "classification": np.exp(np.log(ratios[~regression]).mean()),
        "worst ratio": ratios.max(),
        "fit seconds a seed": means["seconds"].unstack(sort=False).sum(),
    }
    print(ratios.round(3).to_string(), end="\n\n")
    print(pd.DataFrame(summary).round(3).to_string())


def parse_options(description, option, choices):
    """Return the seeds, the names of the tables, and the values of one more option."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument(
        "--tables",
        nargs="+",
        default=["arena"],
        choices=[*GROUPS, *tables.ARENA, *tables.FURTHER, *tables.UNSEEN],
    )
    parser.add_argument(f"--{option}", nargs="+", default=[*choices], choices=choices)
    options = parser.parse_args()
    names = [name for item in options.tables for name in GROUPS.get(item, [item])]
    return options.seeds, names, getattr(options, option)


def main():
    seeds, names, methods = parse_options(__doc__, "methods", METHODS)
    runs = []
    for method in dict.fromkeys([*methods, BASELINE]):
        warm_up(method)
        runs += [
            (method, name, *run(method, name, seed)) for name in names for seed in seeds
        ]
    report(pd.DataFrame(runs, columns=["method", "table", "error", "seconds"]))


if __name__ == "__main__":
    main()
