"""How a default fit grows with rows, columns, classes, targets and folds."""

from functools import partial

import numpy as np
from scipy.stats import gmean
from sklearn.datasets import make_classification, make_friedman1
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)

from benchmarks import tables
from benchmarks.speed.timing import Comparison, standardised, timed
from sklearn_rkbs import BanachKernelRidge, BanachKernelRidgeCV, BanachSVC, BanachSVCCV


def classes(rows, count):
    return make_classification(
        rows,
        n_informative=10,
        n_classes=count,
        n_clusters_per_class=1,
        class_sep=2,
        random_state=0,
    )


def targets(rows, count):
    """Return mixtures of Friedman's function and its inputs, with unequal noise."""
    rng = np.random.default_rng(0)
    X, y = make_friedman1(rows, random_state=0)
    signals = np.c_[y / 5, np.sin(4 * X[:, :5])] @ rng.normal(size=(6, count))
    return X, signals + rng.normal(size=signals.shape) * rng.uniform(0.1, 1, count)


def seconds(model, X, y):
    if not hasattr(model, "cv"):  # Loads the compiled loops.
        model.fit(X[:600], y[:600])
    return timed(partial(model.fit, X, y))[0]


def many_targets():
    for rows, count in [(4000, 40), (5000, 100)]:
        one, many = (
            seconds(BanachKernelRidge(), *targets(rows, k)) for k in (1, count)
        )
        print(f"{count} targets, {rows} rows: {many:.1f} s, {many / one:.1f} times one")


def irrelevant_columns():
    """Real tables of 1,000 rows, padded with shuffled copies of their columns."""
    BanachSVC().fit(*standardised("phoneme", 600))
    for width in (150, 1000, 2000):
        comparison, ratios = Comparison(f"HistGradientBoosting, {width} columns"), []
        for name in ("compactiv", "winequality_white", "puma32h", "phoneme", "magic"):
            X, y = standardised(name, 3000)
            copies = X[:, np.arange(X.shape[1], width) % X.shape[1]]
            X = np.hstack([X, np.random.default_rng(0).permuted(copies, axis=0)])
            models = BanachSVC(), HistGradientBoostingClassifier()
            if tables.is_regression(name):
                models = BanachKernelRidge(), HistGradientBoostingRegressor()
            times = [timed(partial(m.fit, X[:1000], y[:1000]))[0] for m in models]
            errors = 1 - np.array([m.score(X[1000:], y[1000:]) for m in models])
            errors **= 0.5 if tables.is_regression(name) else 1
            ratios.append(errors[0] / errors[1])
            comparison.add(f"{name}, errors {errors.round(3)}", *times)
        comparison.close()
        print(f"  our RMSE or error rate over theirs: {gmean(ratios):.2f}")


def ten_classes():
    for rows in (16_384, 16_385, 24_576):
        print(
            f"10 classes, {rows} rows: {seconds(BanachSVC(), *classes(rows, 10)):.1f} s"
        )


def default_searches():
    for title, plain, search, data in [
        ("3,000 rows", BanachKernelRidge(), BanachKernelRidgeCV(), targets(3000, 1)),
        ("2 classes, 3,000 rows", BanachSVC(), BanachSVCCV(), classes(3000, 2)),
        ("30 classes, 900 rows", BanachSVC(), BanachSVCCV(), classes(900, 30)),
    ]:
        one, all_folds = seconds(plain, *data), seconds(search, *data)
        print(f"search, {title}: {all_folds:.1f} s, {all_folds / one:.1f} default fits")
