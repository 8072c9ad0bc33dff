"""Linear fits on columns in their own units are certified, and right."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import CLASSIFICATION, LOSSES, make_estimator, outputs, total_loss
from scipy import sparse
from sklearn.base import clone

#: The means and the deviations of the last three columns.
UNITS = {
    "income": ([0, 0, 6e4], [1, 1, 3e4]),
    "seconds": ([0, 0, 1.7e9], [1, 1, 3e7]),
    "nanoseconds": ([0, 0, 1.7e18], [1, 1, 3e16]),
    "mixed": ([0, 1e6, 1e9], [1e-3, 1e6, 1e8]),
}


def table(units, loss, n=200):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 6))
    y = X[:, 0] + np.sin(2 * X[:, 1]) + 0.5 * X[:, 5] + 0.3 * rng.normal(size=n)
    means, deviations = UNITS[units]
    X[:, 3:] = means + deviations * X[:, 3:]
    return X, np.sign(y) if loss in CLASSIFICATION else y


def least_objective(X, y, loss, p, alpha):
    """Return the minimum, over unknowns on a scale that the conic solver can take."""
    scales = np.hypot(X.std(axis=0), alpha**0.5)
    v = cp.Variable(X.shape[1])
    z = (X - X.mean(axis=0)) / scales @ v + cp.Variable()
    norm = cp.Variable(nonneg=True)
    objective = total_loss(loss, y, z, np.ones(len(y))) + norm**2
    bound = cp.pnorm(cp.multiply(alpha**0.5 / scales, v), p) <= norm
    problem = cp.Problem(cp.Minimize(objective), [bound])
    return problem.solve("CLARABEL", max_step_fraction=0.9)


def assert_optimal(model, X, y, least):
    """Check the fit's own objective, and that its certificate brackets the least."""
    losses = total_loss(model.loss, y, outputs(model, X), np.ones(len(y))).value
    penalty = model.alpha_ * np.linalg.norm(np.ravel(model.coef_), model.p) ** 2
    assert_allclose(losses + penalty, model.objective_, rtol=1e-8)
    assert model.dual_gap_ <= model.tol * model.objective_
    assert model.objective_ - model.dual_gap_ <= least * (1 + 1e-6)
    assert model.objective_ >= least * (1 - 1e-6)


@pytest.mark.parametrize("p", [1, 1.5, 2])
@pytest.mark.parametrize("loss", LOSSES)
def test_raw_columns_agree_with_cvxpy(loss, p):
    for units, alpha in zip(UNITS, [0.5, "auto", 50, 0.005], strict=True):
        X, y = table(units, loss)
        model = make_estimator(loss, alpha, kernel="linear", p=p).fit(X, y)
        assert_optimal(model, X, y, least_objective(X, y, loss, p, model.alpha_))


@pytest.mark.parametrize("p", [1, 1.5, 2])
@pytest.mark.parametrize(
    ("loss", "alpha"), [("hinge", 0.5), ("log_loss", 0.005), ("quantile", 1e17)]
)
def test_many_raw_rows_are_certified(loss, alpha, p):
    X, y = table("mixed", loss, 20_000)
    model = make_estimator(loss, alpha, kernel="linear", p=p).fit(X, y)
    assert model.dual_gap_ <= model.tol * model.objective_


@pytest.mark.parametrize("p", [1, 1.5, 2])
def test_sparse_input_and_a_warm_start_find_the_same_fit(p):
    X, y = table("seconds", "hinge")
    model = make_estimator("hinge", 5.0, kernel="linear", p=p, warm_start=True)
    least = least_objective(X, y, "hinge", p, 0.5)
    for data in (X, sparse.csr_array(X)):
        model.set_params(alpha=5.0).fit(data, y).set_params(alpha=0.5).fit(data, y)
        assert_allclose(model.objective_, least, rtol=model.tol)


def test_another_phi_on_a_raw_column():
    X, y = table("income", "log_loss", 300)
    squared = make_estimator("log_loss", 0.5, kernel="linear", p=1.5, tol=1e-8)
    squared.fit(X, y)
    # At this alpha the two penalties have one slope, and so one minimiser.
    linear = clone(squared).set_params(alpha=squared.norm_, regularizer="linear")
    assert_allclose(linear.fit(X, y).norm_, squared.norm_, rtol=1e-3)


def test_a_long_column_survives_the_rounding_to_exact_zeros():
    X, y = table("nanoseconds", "huber")
    model = make_estimator("huber", 20.0, kernel="linear", p=1).fit(X, y)
    assert list(model.coef_[0, 2:] != 0) == [False, False, False, True]
