"""SMO on Gaussian rows that are computed on demand, against the written matrix."""

from itertools import combinations

import numpy as np
import pytest
from reference import make_data, make_estimator
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import rbf_kernel

from sklearn_rkbs import BanachSVC
from sklearn_rkbs._fit import pairs
from sklearn_rkbs._solver import dual, kernel_batches, kernel_rows, methods

LOSSES = ["hinge", "squared_hinge", "epsilon_insensitive", "huber", "quantile"]


def objectives(loss, fit_intercept, monkeypatch, alone):
    X, y, s = make_data(loss, n=90)
    settings = {"fit_intercept": fit_intercept, "tol": 1e-10}
    peer = make_estimator(loss, 0.3, kernel="precomputed", **settings)
    peer.fit(rbf_kernel(X, gamma=1.5), y, s)
    if alone:
        monkeypatch.setattr(dual, "_dual_steps", None)
    model = make_estimator(loss, 0.3, kernel="rbf", gamma=1.5, **settings)
    return model.fit(X, y, s), peer


@pytest.mark.parametrize("kept_rows", [3, 90])
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("loss", LOSSES)
def test_rows_on_demand_give_the_optimum(loss, fit_intercept, kept_rows, monkeypatch):
    monkeypatch.setattr(kernel_rows, "_KEPT_ENTRIES", 90 * kept_rows)
    monkeypatch.setattr(kernel_rows, "FREE_STEPS", 10**7)
    model, peer = objectives(loss, fit_intercept, monkeypatch, alone=True)
    assert model.objective_ == pytest.approx(peer.objective_, rel=1e-9)
    assert model.norm_ == pytest.approx(peer.norm_, rel=1e-4)


@pytest.mark.parametrize("loss", LOSSES)
def test_dual_steps_go_on_from_where_it_stops(loss, monkeypatch):
    monkeypatch.setattr(kernel_rows, "FREE_STEPS", 20)
    monkeypatch.setattr(kernel_rows, "ENTRIES_A_ROW", 0)
    model, peer = objectives(loss, True, monkeypatch, alone=False)
    assert np.min(model.n_iter_) > 1
    assert model.objective_ == pytest.approx(peer.objective_, rel=1e-9)


@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("loss", LOSSES)
def test_rows_in_batches_give_the_optimum(loss, fit_intercept, warm, monkeypatch):
    X, y, s = make_data(loss, n=300)
    rng = np.random.default_rng(0)
    X = np.tanh(X @ rng.normal(size=(X.shape[1], 130))) + rng.normal(size=(300, 130))
    X[:2] += 1e4  # A matrix product would lose the distance between these.
    settings = {"fit_intercept": fit_intercept, "tol": 1e-9}
    peer = make_estimator(loss, 0.3, kernel="precomputed", **settings)
    peer.fit(np.exp(-cdist(X, X, "sqeuclidean") / 200), y, s)
    monkeypatch.setattr(dual, "_dual_steps", None)
    monkeypatch.setattr(kernel_batches, "_BATCH_COLUMNS", 110)
    monkeypatch.setattr(kernel_batches, "FREE_STEPS", 10**5)
    model = make_estimator(loss, 0.3, kernel="rbf", gamma=1 / 200, **settings)
    if warm:
        model.set_params(warm_start=True).fit(X[:250], y[:250], s[:250])
    assert model.fit(X, y, s).objective_ == pytest.approx(peer.objective_, rel=1e-8)
    assert model.norm_ == pytest.approx(peer.norm_, rel=1e-4)


@pytest.mark.parametrize("degree", [None, 1, 3])
@pytest.mark.parametrize("loss", LOSSES)
def test_polynomial_rows_give_the_optimum(loss, degree, monkeypatch):
    X, y, s = make_data(loss, n=90)
    K = (0.4 * X @ X.T + 0.5) ** degree if degree else X @ X.T
    peer = make_estimator(loss, 3, kernel="precomputed", tol=1e-9).fit(K, y, s)
    monkeypatch.setattr(dual, "_dual_steps", None)
    monkeypatch.setattr(kernel_rows, "FREE_STEPS", 10**6)
    poly = {"kernel": "poly", "gamma": 0.4, "coef0": 0.5, "degree": degree}
    model = make_estimator(
        loss, 3, tol=1e-9, **poly if degree else {"kernel": "linear"}
    )
    assert model.fit(X, y, s).objective_ == pytest.approx(peer.objective_, rel=1e-8)


@pytest.mark.parametrize("limit", [None, "steps", "rows"])
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_pairs_that_are_solved_together_have_true_certificates(
    loss, fit_intercept, limit, monkeypatch
):
    rng = np.random.default_rng(0)
    y = rng.choice(6, 300, p=[0.5, 0.2, 0.1, 0.1, 0.09, 0.01])
    X, s = rng.normal(size=(300, 3)) + y[:, None] % [2, 3, 4], rng.uniform(1, 3, 300)
    settings = {
        "alpha": np.geomspace(0.05, 2, 15),
        "loss": loss,
        "fit_intercept": fit_intercept,
    }
    K = rbf_kernel(X, gamma=0.5)
    peer = BanachSVC(kernel="precomputed", tol=1e-11, **settings).fit(K, y, s)
    monkeypatch.setattr(pairs, "_CALL_ROWS", 400)
    if limit == "steps":
        monkeypatch.setattr(kernel_rows, "FREE_STEPS", 30)
        monkeypatch.setattr(kernel_rows, "ENTRIES_A_ROW", 0)
    elif limit == "rows":
        monkeypatch.setattr(methods, "_SWEPT_ROWS", 150)
    else:
        monkeypatch.setattr(dual, "minimize", None)
    model = BanachSVC(kernel="rbf", gamma=0.5, tol=1e-3, **settings).fit(X, y, s)
    assert (model.dual_gap_ <= 1e-3 * model.objective_).all()
    assert (model.objective_ - model.dual_gap_ <= peer.objective_ * (1 + 1e-12)).all()
    values = model.set_params(decision_function_shape="ovo").decision_function(X)
    for k, (first, second) in enumerate(combinations(range(6), 2)):
        signs = 1.0 * (y == first) - (y == second)
        errors = np.maximum(1 - signs * values[:, k], 0) * np.abs(signs)
        penalty = settings["alpha"][k] * model.norm_[k] ** 2
        objective = s @ errors ** (1 if loss == "hinge" else 2) + penalty
        assert model.objective_[k] == pytest.approx(objective, rel=1e-10)
    assert model.norm_ == pytest.approx(peer.norm_, rel=0.05)


def test_free_rows_that_do_not_all_fit_are_left_to_working_sets(monkeypatch):
    X, y, s = make_data("huber", n=90)
    model = make_estimator("huber", 0.3, kernel="rbf", gamma=2.0, tol=1e-8)
    objective = model.fit(X, y, s).objective_
    assert model.n_iter_ == 1
    monkeypatch.setattr(kernel_rows, "_KEPT_ENTRIES", 90 * 5)

    assert model.fit(X, y, s).n_iter_ > 1
    assert model.objective_ == pytest.approx(objective, rel=1e-7)
