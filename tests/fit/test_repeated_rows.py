"""Repeats of an input are observations in a table of factors, and copies elsewhere."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from sklearn_rkbs import BanachKernelRidge, BanachRegressor, BanachSVC


def factors(rows, flipped, shape=(5, 5)):
    """Return rows with noisy labels, and each cell with its true label."""
    rng = np.random.default_rng(0)
    truth = rng.random(shape) > 0.5
    X = rng.integers(0, shape, (rows, len(shape)))
    y = truth[tuple(X.T)] ^ (rng.random(rows) < flipped)
    return X, y, np.argwhere(np.ones(shape)), truth.ravel()


@pytest.mark.parametrize(
    "model",
    [
        BanachSVC(),
        BanachSVC(loss="hinge"),
        BanachSVC(class_weight="balanced"),
        BanachSVC(gamma=2),
        BanachKernelRidge(),
        BanachKernelRidge(gamma=2),
        BanachRegressor(),
    ],
    ids=repr,
)
@pytest.mark.parametrize(("rows", "flipped"), [(1000, 0.2), (1000, 0.02), (1000, 0)])
def test_each_cell_of_a_table_of_factors_gets_its_majority(model, rows, flipped):
    X, y, cells, truth = factors(rows, flipped)
    assert np.array_equal(model.fit(X, y).predict(cells) > 0.5, truth)


@pytest.mark.parametrize("total", [50_000, 1])
def test_a_table_of_counts_is_its_rows(total):
    X, y, cells, truth = factors(50_000, 0.2)
    table, counts = np.unique(np.c_[X, y], axis=0, return_counts=True)
    counted = BanachSVC().fit(table[:, :2], table[:, 2], counts * total / 50_000)
    chances = counted.predict_proba(cells)
    assert_allclose(chances[:, 1], 0.2 + 0.6 * truth, atol=0.03)
    assert_allclose(chances, BanachSVC().fit(X, y).predict_proba(cells), atol=1e-3)


@pytest.mark.parametrize("discrete", [True, False])
def test_importance_weights_are_not_taken_for_repeats(discrete):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 4, (2000, 5)) if discrete else rng.uniform(0, 3, (2000, 5))
    chances = expit(X[:, 0] - 1.5 + np.sin(2 * X[:, 1]))
    y = rng.random(1000) < chances[:1000]
    weights = (
        rng.uniform(0.1, 1, 1000).round(2) if discrete else rng.integers(1, 6, 1000)
    )
    plain, weighted = (
        np.abs(model.predict_proba(X[1000:])[:, 1] - chances[1000:]).mean()
        for model in (BanachSVC().fit(X[:1000], y, w) for w in (None, weights))
    )
    assert weighted < 1.4 * plain


def test_soft_labels_as_two_weighted_rows():
    X = np.random.default_rng(0).normal(size=(700, 3))
    chances = expit(3 * np.sin(2 * X[:, 0]))
    model = BanachSVC().fit(
        np.r_[X[:200], X[:200]],
        np.repeat([1, 0], 200),
        np.r_[chances[:200], 1 - chances[:200]],
    )
    assert np.abs(model.predict_proba(X[200:])[:, 1] - chances[200:]).mean() < 0.02
