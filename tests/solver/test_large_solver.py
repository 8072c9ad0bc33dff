"""Newton's method in feature space, against the method for few rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import make_estimator
from sklearn.base import clone, is_classifier
from sklearn.datasets import make_friedman1
from sklearn.linear_model import LogisticRegression

from sklearn_rkbs import BanachKernelRidge, BanachRegressor, BanachSVC
from sklearn_rkbs._linalg import rows, running
from sklearn_rkbs._linalg.rows import RowMatrix
from sklearn_rkbs._losses import CLASSIFICATION_LOSSES, REGRESSION_LOSSES
from sklearn_rkbs._solver import feature_space, group_newton, row_sampling
from sklearn_rkbs.regularizers import Ivanov

X, y = make_friedman1(3000, 5, noise=1, random_state=0)
WEIGHTS = np.random.default_rng(0).lognormal(size=len(y))
NODES = {"kernel": "rbf", "gamma": 1.0, "n_components": 12}


@pytest.fixture
def compare(monkeypatch):
    """Fit as usual, and then as if the rows were many and the features not stored."""
    descend = feature_space.descend

    def check(model, targets=y):
        targets = targets > 14 if is_classifier(model) else targets
        usual, outcomes = clone(model).fit(X, targets, WEIGHTS), []

        def spy(*arguments):
            outcomes.append(descend(*arguments))
            return outcomes[-1]

        monkeypatch.setattr(feature_space, "descend", spy)
        monkeypatch.setattr(group_newton, "_MOST_COLUMNS", 0)  # As with many in use.
        monkeypatch.setattr(rows, "MANY_ROWS", 0)
        monkeypatch.setattr(rows, "STORED_BYTES", 0)
        monkeypatch.setattr(row_sampling, "_CHEAP_WIDTH", 0)
        model.fit(X, targets, WEIGHTS)
        assert outcomes
        assert all(outcomes)
        assert np.all(model.dual_gap_ <= model.tol * model.objective_)
        slack = 1e-11 * usual.objective_
        assert np.all(model.objective_ - usual.objective_ <= model.dual_gap_ + slack)
        assert np.all(usual.objective_ - model.objective_ <= usual.dual_gap_ + slack)

    return check


@pytest.mark.parametrize(("p", "tol"), [(1, 1e-4), (1.5, 1e-4), (2, 1e-8)])
@pytest.mark.parametrize("loss", REGRESSION_LOSSES + CLASSIFICATION_LOSSES)
def test_every_loss(compare, loss, p, tol):
    kind = BanachRegressor if loss in REGRESSION_LOSSES else BanachSVC
    width = {"epsilon": 0.5} if loss in ("epsilon_insensitive", "huber") else {}
    compare(kind(0.05, loss=loss, p=p, tol=tol, **width, **NODES))


@pytest.mark.parametrize(
    "model",
    [
        BanachKernelRidge(0.1, p=4, fit_intercept=False, **NODES),
        BanachKernelRidge(30, p=1, kernel="linear", regularizer="linear"),
        BanachKernelRidge(1e-6, n_components=40),
        BanachRegressor(regularizer=Ivanov(20.0), epsilon=0.5, p=1.5, **NODES),
        BanachRegressor(1e6, loss="quantile", quantile=0.95, **NODES),
        BanachRegressor(0.1, epsilon=10.0, **NODES),
        BanachSVC(C=1e3, n_components=40),
        BanachSVC(0.1, p=1, n_components=40, fit_intercept=False),
    ],
    ids=repr,
)
def test_other_settings(compare, model):
    compare(model)


@pytest.mark.parametrize(("p", "tol"), [(1, 1e-4), (1.5, 1e-6), (2, 1e-9)])
@pytest.mark.parametrize("loss", ["log_loss", "power", "hinge"])
def test_stale_curvature_leads_to_the_same_optimum(compare, monkeypatch, loss, p, tol):
    model = make_estimator(loss, 0.05, p=p, tol=tol, **NODES)
    targets = y > 14 if is_classifier(model) else y
    exact = clone(model).fit(X, targets, WEIGHTS)
    monkeypatch.setattr(running, "_COSTLY_WIDTH", 0)
    compare(model)
    assert model.objective_ == pytest.approx(exact.objective_, rel=tol)


def test_a_cheaper_moment_changes_only_the_rows_that_moved_far():
    rng = np.random.default_rng(0)
    moment, first = running.RunningMoment(lambda _: np.eye(600)), 1 + rng.random(500)
    moment(first)
    wanted = 3 * first * rng.uniform(0.9, 1.1, 500)
    wanted[:10] *= [0, 0, 0, 0.5, 0.5, 0.5, 2, 2, 2, 1e6]
    found = moment.cheaper(wanted)
    assert_allclose(found[:10], wanted[:10])
    assert_allclose(found[10:], found[-1] / first[-1] * first[10:])
    assert_allclose(found, wanted, rtol=0.15)


def test_targets_of_any_scale_share_the_running_sums(compare):
    targets = np.column_stack([1e8 * y, 1e-8 * np.sin(y), y])
    compare(BanachKernelRidge(0.1, p=1.5, **NODES), targets)


def test_log_loss_equals_scikit_learn():
    X, y = make_friedman1(20_000, 5, noise=3, random_state=0)
    model = BanachSVC(C=1, kernel="linear", loss="log_loss", tol=1e-10).fit(X, y > 14)
    peer = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(X, y > 14)
    assert_allclose(model.coef_, peer.coef_, atol=1e-5)


def test_running_sums_equal_fresh_ones():
    rng = np.random.default_rng(0)
    matrix = RowMatrix(X, 5, np.cos)
    weights = rng.random(len(X)) * (rng.random(len(X)) < 0.5)
    for factor in [1, 1, 3, 1e-9, 1, 1e12]:
        weights = factor * weights
        weights[rng.integers(len(X), size=20)] = 0
        weights[rng.integers(len(X), size=20)] = weights.max()
        weighted = np.cos(X).T * weights
        assert_allclose(matrix.running_sum(weights), weighted.sum(axis=1), rtol=1e-11)
        assert_allclose(
            matrix.running_moment(weights), weighted @ np.cos(X), rtol=1e-11
        )


@pytest.mark.parametrize("loss", ["squared_error", "log_loss"])
def test_a_start_from_growing_subsets_is_near_the_solution(loss, monkeypatch):
    monkeypatch.setattr(rows, "STORED_BYTES", 0)
    X, y = make_friedman1(20_000, 5, noise=1, random_state=0)
    y = y > 14 if loss == "log_loss" else y
    model = make_estimator(loss, 0.01, kernel="rbf", n_components=200, tol=1e-6)
    monkeypatch.setattr(row_sampling, "_CHEAP_WIDTH", 1)
    steps, step = [], feature_space._Descent.step
    monkeypatch.setattr(
        feature_space._Descent, "step", lambda *a: steps.append(1) or step(*a)
    )
    objective, count = model.fit(X, y).objective_, len(steps)
    monkeypatch.setattr(row_sampling.Sampler, "growing_shares", lambda _: [])
    assert model.fit(X, y).objective_ == pytest.approx(objective, rel=2e-6)
    assert count < len(steps) - count
