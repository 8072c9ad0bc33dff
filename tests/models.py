"""Small data for any estimator of the package, and ways to look at its fit."""

import tracemalloc

import numpy as np
import pytest
from sklearn.base import is_classifier

from sklearn_rkbs import (
    BanachKernelRidge,
    BanachKernelRidgeCV,
    BanachMetricLearner,
    BanachMultiTaskRegressor,
    BanachPairwiseRegressor,
    BanachRegressor,
    BanachRegressorCV,
    BanachSVC,
    BanachSVCCV,
)

CORE = [BanachKernelRidge, BanachRegressor, BanachSVC]
SEARCHES = [BanachKernelRidgeCV, BanachRegressorCV, BanachSVCCV]
MATRICES = [BanachMultiTaskRegressor, BanachMetricLearner, BanachPairwiseRegressor]


def small_search(cls, **params):
    return cls(**{"alphas": 2, "ps": [1.5], "cv": 2} | params)


def one_of_each():
    return [cls() for cls in CORE + MATRICES] + [small_search(cls) for cls in SEARCHES]


def peak_bytes(function, *arguments):
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def name_of(value):
    """Return a test id, if the value is an estimator."""
    return "".join(repr(value).split())[:90] if hasattr(value, "_repr_html_") else None


def each_model(*groups):
    """Run a test on a fresh copy of each model."""
    models = [model for group in groups for model in group]
    return pytest.mark.parametrize("model", models, ids=name_of, indirect=True)


def takes_labels(model):
    return is_classifier(model) or isinstance(model, BanachMetricLearner)


def data_for(model, n=30, seed=0, classes=3):
    """Return noisy rows of three inputs; for the pairwise regressor, cells."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    y = np.sin(X[:, 0]) + X[:, 1] + 0.3 * rng.normal(size=n)
    if isinstance(model, BanachPairwiseRegressor):
        X = np.column_stack(np.divmod(rng.permutation(2 * n)[:n], 6)).astype(float)
        return X, np.cos(X[:, 0]) * (X[:, 1] - 2) + 0.1 * y
    return X, y.argsort().argsort() * classes // n if takes_labels(model) else y


def outputs(model, X):
    """Return what the model computes, as numbers that vary continuously with it."""
    if isinstance(model, BanachMetricLearner):  # Its axes have no fixed sign.
        embedded = model.transform(X)
        return np.linalg.norm(embedded - embedded[0], axis=1)
    return model.decision_function(X) if is_classifier(model) else model.predict(X)


def assert_same(actual, expected, tolerance=1e-9):
    """Compare on the scale of the largest expected value."""
    assert np.isfinite(expected).all()
    atol = tolerance * np.abs(expected).max()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=atol, strict=True)


def assert_certified(model, X):
    """Check a fit that gave no ConvergenceWarning, which the tests make an error."""
    assert np.isfinite(outputs(model, X)).all()
    for value in (model.norm_, model.objective_, model.dual_gap_):
        assert np.isfinite(value).all()
    assert np.all(model.dual_gap_ >= 0)
