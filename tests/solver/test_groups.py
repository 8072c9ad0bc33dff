"""The primal steps at p = 1, on far more components than a solution uses."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import least_objective, make_data, make_estimator
from scipy import sparse
from sklearn.datasets import make_friedman1
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso

from sklearn_rkbs import BanachKernelRidge, BanachSVC
from sklearn_rkbs._linalg import rows
from sklearn_rkbs._linalg.rows import RowMatrix
from sklearn_rkbs._solver import dual, group_newton, interior_point
from sklearn_rkbs._solver.methods import Method
from sklearn_rkbs.measures import Nodes

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:cvxpy")

SMOOTH = ["squared_error", "huber", "squared_hinge", "log_loss", "exponential"]


@pytest.fixture
def primal_only(monkeypatch):
    monkeypatch.setattr(dual, "_dual_steps", lambda *_: iter(()))


@pytest.mark.usefixtures("primal_only")
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("loss", SMOOTH)
def test_many_nodes_match_cvxpy(loss, fit_intercept, monkeypatch):
    X, y, s = make_data(loss, n=60)
    frequencies = np.random.default_rng(0).normal(size=(150, X.shape[1]))
    nodes = Nodes(frequencies, np.ones(150))
    settings = {"kernel": nodes, "p": 1, "fit_intercept": fit_intercept}
    least = least_objective(X, y, s, loss=loss, alpha=0.2, **settings)
    for stored_bytes in (rows.STORED_BYTES, 0):
        monkeypatch.setattr(rows, "STORED_BYTES", stored_bytes)
        model = make_estimator(loss, 0.2, tol=1e-8, **settings).fit(X, y, s)
        assert model.objective_ == pytest.approx(least, rel=1e-6)
        assert np.count_nonzero(model.measure_.eta_) < 40


@pytest.mark.usefixtures("primal_only")
@pytest.mark.parametrize("convert", [sparse.csr_array, sparse.csr_array.toarray])
def test_wide_input_matches_the_lasso(convert):
    rng = np.random.default_rng(0)
    X = sparse.random_array((200, 3000), density=0.1, format="csr", rng=rng)
    y = X[:, :10] @ rng.normal(size=10) + 0.05 * rng.normal(size=200)
    model = BanachKernelRidge(
        0.5, kernel="linear", p=1, regularizer="linear", tol=1e-12
    )
    peer = Lasso(0.5 / (2 * len(y)), tol=1e-13, max_iter=100_000).fit(X.toarray(), y)
    assert_allclose(model.fit(convert(X), y).coef_, peer.coef_, atol=1e-5)
    assert_array_equal(model.coef_ != 0, peer.coef_ != 0)


@pytest.mark.usefixtures("primal_only")
@pytest.mark.parametrize("regularizer", ["squared", "linear"])
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("loss", SMOOTH)
def test_sparse_columns_match_cvxpy(loss, fit_intercept, regularizer, monkeypatch):
    X, y, s = make_data(loss, n=60)
    noise = sparse.random_array((60, 80), density=0.1, rng=0)
    X = sparse.hstack([X, noise, sparse.csr_array((60, 2000))], format="csr")
    settings = {"kernel": "linear", "p": 1, "fit_intercept": fit_intercept}
    settings["regularizer"] = regularizer
    used = X[:, :-2000].toarray()
    least = least_objective(used, y, s, loss=loss, alpha=0.3, **settings)
    monkeypatch.setattr(group_newton, "_LEAST_JOINING", 0)  # No Hessian is cheap.
    if loss != "squared_hinge":  # Its few rows with curvature may need the Hessian.
        monkeypatch.setattr(RowMatrix, "moment", None)
    model = make_estimator(loss, 0.3, tol=1e-7, **settings).fit(X, y, s)
    assert model.objective_ == pytest.approx(least, rel=1e-6)


def test_the_lasso_needs_no_search(monkeypatch):
    monkeypatch.setattr(dual, "minimize", None)
    X, y = make_friedman1(100, noise=1, random_state=0)
    model = BanachKernelRidge(20, kernel="linear", p=1, regularizer="linear")
    peer = Lasso(20 / (2 * len(y)), tol=1e-10).fit(X, y)
    assert_allclose(model.fit(X, y).coef_, peer.coef_, atol=1e-2)


def test_dual_steps_finish_what_the_primal_ones_cannot():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 60))
    model = BanachSVC(1e-5, kernel="linear", loss="squared_hinge", p=1, tol=1e-7)
    model.fit(X, np.sin(2 * X[:, 0]) + X[:, -1] > 0)
    assert model.dual_gap_ <= model.tol * model.objective_


def test_a_fit_that_is_cut_short_keeps_its_progress():
    X, y = make_friedman1(400, noise=1, random_state=0)
    objectives = [np.sum((y - y.mean()) ** 2)]
    for max_iter in (1, 2, 3):
        model = BanachKernelRidge(1e-3, kernel="rbf", p=1, max_iter=max_iter)
        with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
            objectives.append(model.fit(X, y).objective_)
    assert (np.diff(objectives) < 0).all()


@pytest.mark.parametrize("regularizer", ["squared", "linear"])
@pytest.mark.parametrize("columns", [4, 150])
@pytest.mark.parametrize("loss", ["hinge", "epsilon_insensitive", "quantile"])
def test_interior_points_match_cvxpy(loss, columns, regularizer, monkeypatch):
    X, y, s = make_data(loss, n=60)
    X = np.c_[X, np.random.default_rng(0).normal(size=(60, columns))]
    X[:, -1] *= 1e-3
    settings = {"kernel": "linear", "p": 1, "regularizer": regularizer}
    settings["fit_intercept"] = columns < 100 or regularizer == "linear"
    least = least_objective(X, y, s, loss=loss, alpha=3, **settings)
    monkeypatch.setattr(dual, "_step", None)  # No other method may finish the job.
    # Most columns must then join on the way.
    monkeypatch.setattr(interior_point, "_FIRST_SHARE", 0.99)
    model = make_estimator(loss, 3, tol=1e-7, **settings).fit(X, y, s)
    assert model.objective_ == pytest.approx(least, rel=1e-6)
    assert np.ravel(model.coef_)[-1] == 0


@pytest.mark.parametrize("regularizer", ["squared", "linear"])
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("columns", [4, 300])
@pytest.mark.parametrize("loss", ["squared_error", "huber", "squared_hinge"])
def test_interior_points_take_over_smooth_losses(
    loss, columns, storage, regularizer, monkeypatch
):
    X, y, s = make_data(loss, n=40)
    X = np.c_[X, np.random.default_rng(0).normal(size=(40, columns))]
    settings = {"kernel": "linear", "p": 1, "regularizer": regularizer}
    least = least_objective(X, y, s, loss=loss, alpha=0.05, **settings)
    monkeypatch.setattr(dual, "_step", None)
    monkeypatch.setitem(dual.PRIMAL_STEPS, Method.GROUP_NEWTON, lambda *_: iter(()))
    model = make_estimator(loss, 0.05, tol=1e-6, **settings).fit(storage(X), y, s)
    assert model.objective_ == pytest.approx(least, rel=2e-6)
    assert (model.coef_ != 0).sum() < len(y)


@pytest.mark.usefixtures("primal_only")
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("regularizer", ["squared", "linear"])
def test_few_steps_on_correlated_columns_that_outnumber_the_rows(
    loss, regularizer, monkeypatch
):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 900)) + 0.5 * rng.normal(size=(150, 1))
    y = X[:, :30] @ rng.normal(size=30) > rng.normal(size=150)
    monkeypatch.setattr(interior_point, "_MOST_STEPS", 35)
    model = BanachSVC(0.01, kernel="linear", p=1, loss=loss, regularizer=regularizer)
    assert model.fit(X, y).n_iter_ <= 12
    assert model.dual_gap_ <= 1e-4 * model.objective_


def test_a_column_that_is_constant_where_the_loss_has_curvature():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=20), np.where(np.arange(20) < 12, 0.1, 1.0)]
    curvature = np.where(np.arange(20) < 12, rng.uniform(size=20), 0)
    model = group_newton.LossModel(RowMatrix(X, 2), np.ones((20, 1)), curvature)
    variance = np.cov(X[:, 0], aweights=curvature, bias=True)
    assert_allclose(model.hessian, [[variance * curvature.sum(), 0], [0, 0]], atol=0)
