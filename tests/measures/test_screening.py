"""Tables in which most columns say nothing about the target."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.datasets import make_friedman1
from sklearn.metrics import log_loss

from sklearn_rkbs import BanachKernelRidge, BanachSVC
from sklearn_rkbs.measures.learned import Clip
from sklearn_rkbs.measures.learned._screening import (
    _ranked,
    first_shares,
    telling_columns,
)
from sklearn_rkbs.measures.learned._targets import Targets


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def targets_of(y):
    return Targets.of(np.reshape(y, (len(y), -1)).astype(float), np.ones(len(y)))


def test_the_order_for_classes_is_that_of_pearson_s_test(rng):
    X, y = rng.integers(3, size=(300, 40)), rng.integers(4, size=300)
    X[:60, :10] = y[:60, None] % 3
    columns, _ = _ranked(X.astype(float), targets_of(np.eye(4)[y]), np.ones(40, bool))
    statistics = [stats.chi2_contingency(pd.crosstab(x, y))[0] for x in X.T]
    assert_array_equal(columns, np.argsort(statistics)[::-1])


def test_a_product_of_two_inputs_is_found(rng):
    X = rng.uniform(-1, 1, (900, 1200))
    y = X[:, 3] * X[:, 1100]
    assert BanachKernelRidge().fit(X[:600], y[:600]).score(X[600:], y[600:]) > 0.98


@pytest.mark.parametrize("kind", ["heavy tails", "two classes", "five classes"])
def test_about_a_fifth_of_the_discoveries_are_false_at_most(kind, rng):
    X = np.hstack([rng.normal(size=(600, 1000)), rng.random((600, 1000)) < 0.1])
    f = X[:, :30].sum(axis=1)
    y = {
        "heavy tails": np.sinh(f),
        "two classes": f > 4,
        "five classes": np.eye(5)[np.digitize(f, [-4, -1, 1, 4])],
    }[kind]
    found = telling_columns(X, targets_of(y), np.zeros(2000, bool))
    assert (found < 30).sum() >= 2
    assert (found >= 30).sum() <= 3 + 0.3 * len(found)


def test_units_offsets_and_storage_change_no_share(rng):
    X = rng.normal(size=(200, 30)) * (rng.random((200, 30)) < np.geomspace(1, 0.01, 30))
    targets, numbers = targets_of(X[:, 0] + X[:, 8] ** 2), np.zeros(30, bool)
    shares = first_shares(X, targets, numbers)
    assert shares[0] == pytest.approx(1)
    assert np.median(shares) < 0.5
    assert_allclose(first_shares(7 * X + 3, targets, numbers), shares)
    assert_allclose(
        _ranked(sparse.csr_array(X), targets, numbers), _ranked(X, targets, numbers)
    )


@pytest.mark.parametrize("width", [400, 1001, 2000])
def test_accuracy_has_no_step_in_the_columns(width):
    X, y = make_friedman1(1000, width, noise=1, random_state=0)
    model = BanachKernelRidge().fit(X[:500], y[:500])
    assert model.score(X[500:], y[500:]) > 0.92  # Noise leaves 0.96.
    assert model.feature_importances_[:5].sum() > 0.95


def test_irrelevant_columns_do_not_make_a_classifier_sure_of_noise(rng):
    X = rng.normal(size=(2200, 150))
    chances = 1 / (1 + np.exp(-1.5 * X[:, 0] - np.abs(X[:, 1]) + 1))
    y = rng.random(len(X)) < chances
    found = BanachSVC().fit(X[:200], y[:200]).predict_proba(X[200:])
    assert log_loss(y[200:], found) < 1.15 * log_loss(y[200:], chances[200:])


def test_many_small_effects_keep_all_the_columns(rng):
    X = rng.normal(size=(400, 1200))
    model = BanachKernelRidge().fit(X, X[:, :600].sum(axis=1))
    assert isinstance(model.measure_.warp, Clip)


def test_a_wide_frame_keeps_its_telling_categories_and_gaps(rng):
    X = pd.DataFrame(rng.normal(size=(600, 1100))).add_prefix("x")
    X["kind"], gaps = rng.choice(list("abcdef"), 600), rng.random(600) < 0.3
    X.loc[gaps, "x7"] = np.nan
    y = (
        np.abs(X["x900"])
        + X["kind"].isin(["b", "e"])
        + gaps
        + rng.normal(size=600) / 10
    )
    model = pickle.loads(pickle.dumps(BanachKernelRidge().fit(X[:300], y[:300])))
    low, high = model.predict_interval(X[300:], 0.9).T
    assert model.score(X[300:], y[300:]) > 0.95
    assert 0.82 < np.mean((low < y[300:]) & (y[300:] < high)) < 0.98


def test_wide_sparse_input_is_screened_as_dense_input_is(rng):
    X = rng.random((300, 1300)) * (rng.random((300, 1300)) < 0.3)
    y = X[:, 5] + X[:, 1200] ** 2
    dense, thin = (BanachKernelRidge().fit(A, y) for A in (X, sparse.csr_matrix(X)))
    assert len(dense.measure_.warp.columns) < 10
    assert_allclose(thin.predict(sparse.csr_matrix(X)), dense.predict(X), atol=1e-8)
