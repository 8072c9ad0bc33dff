"""The path function and the alpha at which the solution vanishes."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.linear_model import lasso_path

from sklearn_rkbs import (
    BanachKernelRidge,
    BanachKernelRidgeCV,
    BanachRegressor,
    BanachSVC,
    regularization_path,
    vanishing_alpha,
)
from sklearn_rkbs.regularizers import Ivanov, Power

RNG = np.random.default_rng(0)
X = RNG.normal(size=(41, 4))
Y = X @ [2, -1, 0, 0] + np.sin(3 * X[:, 0]) + 0.3 * RNG.normal(size=41)
WEIGHTS = RNG.uniform(0.5, 2, size=41)
LABELS = np.digitize(Y, [-1, 1])


@pytest.mark.parametrize("regularizer", ["squared", "linear", "log"])
@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (BanachKernelRidge(kernel="rbf", p=1.3, n_components=32), np.c_[Y, Y**2]),
        (BanachKernelRidge(kernel="rbf", p=2), Y),
        (BanachRegressor(kernel="linear", p=1, epsilon=0.2), Y),
        (BanachSVC(kernel="linear", p=3), LABELS),
        (BanachSVC(kernel="rbf", p=1.5, n_components=32, loss="log_loss"), LABELS),
    ],
)
def test_path_equals_separate_fits(estimator, y, regularizer):
    estimator = clone(estimator).set_params(regularizer=regularizer, tol=1e-7)
    alphas = [0.3, 3, 0.03, 1, 0.1]
    models = regularization_path(estimator, X, y, alphas=alphas, sample_weight=WEIGHTS)
    assert not hasattr(estimator, "n_features_in_")
    for alpha, model in zip(alphas, models, strict=True):
        assert model.alpha == model.alpha_ == alpha
        cold = clone(model).fit(X, y, WEIGHTS)
        assert_allclose(model.objective_, cold.objective_, rtol=1e-6)
        assert model.score(X, y) == pytest.approx(cold.score(X, y), abs=2e-3)


def test_path_is_that_of_the_lasso():
    alphas, expected, _ = lasso_path(X, Y, alphas=8, tol=1e-12)
    lasso = BanachKernelRidge(
        kernel="linear", p=1, regularizer="linear", fit_intercept=False, tol=1e-10
    )
    models = regularization_path(lasso, X, Y, alphas=2 * len(X) * alphas)
    assert_allclose([model.coef_ for model in models], expected.T, atol=1e-4)
    assert vanishing_alpha(lasso, X, Y) == pytest.approx(2 * len(X) * alphas[0])


@pytest.mark.parametrize("regularizer", ["squared", "linear", Power(3)])
def test_a_count_is_centred_on_the_automatic_strength(regularizer):
    estimator = BanachKernelRidge(kernel="rbf", regularizer=regularizer, tol=1e-9)
    models = regularization_path(estimator, X, Y, alphas=5)
    assert models[2].alpha_ == pytest.approx(clone(estimator).fit(X, Y).alpha_, 1e-3)
    assert (np.diff([model.norm_ for model in models]) > 0).all()
    for model in models:
        assert_allclose(clone(model).fit(X, Y).predict(X), model.predict(X), atol=1e-2)


def test_path_ends_in_interpolation_and_replaces_the_given_strength():
    estimator = BanachKernelRidge(5.0, kernel="rbf", gamma=1.0, tol=1e-8)
    models = regularization_path(estimator, X, Y, alphas=[0, 1])
    assert_allclose(models[0].predict(X), Y, atol=1e-5)
    svc = BanachSVC(C=3, kernel="rbf")
    assert regularization_path(svc, X, LABELS, alphas=[2.0])[0].alpha_ == 2


def test_warm_starts_save_steps():
    estimator = BanachKernelRidge(kernel="rbf", p=1.2, n_components=64)
    models = regularization_path(estimator, X, Y, alphas=np.geomspace(10, 1e-2, 20))
    cold = sum(clone(model).fit(X, Y).n_iter_ for model in models)
    assert sum(model.n_iter_ for model in models) < 0.6 * cold


@pytest.mark.parametrize("p", [1.2, 3])
@pytest.mark.parametrize("estimator", [BanachKernelRidge, BanachSVC])
def test_a_fine_path_is_certified_at_every_point(estimator, p):
    # These are the paths that extrapolate, or keep a Hessian between steps.
    estimator = estimator(kernel="rbf", p=p, n_components=64, tol=1e-8)
    models = regularization_path(estimator, X, LABELS, alphas=np.geomspace(9, 0.01, 15))
    for model in models:
        cold = clone(model).fit(X, LABELS)
        assert_allclose(model.objective_, cold.objective_, rtol=2e-8)


def least_dual_norm(lower, upper, p, balanced=True):
    a = cp.Variable(len(X))
    norm = cp.norm(X.T @ a, "inf" if p == 1 else p / (p - 1))
    constraints = [a >= lower, a <= upper] + [cp.sum(a) == 0] * balanced
    return cp.Problem(cp.Minimize(norm), constraints).solve(solver="CLARABEL")


@pytest.mark.parametrize("p", [1, 1.5, 2, 4])
@pytest.mark.parametrize("level", [1.0, 2.5])
def test_hinge_vanishes_at_the_least_subgradient(p, level):
    # The best intercept is -1, which puts the whole larger class on the kink.
    positive = level < Y
    assert WEIGHTS[positive].sum() < WEIGHTS[~positive].sum()
    lower, upper = np.where(positive, WEIGHTS, -WEIGHTS), WEIGHTS * positive
    svc = BanachSVC(kernel="linear", p=p, regularizer="linear", tol=1e-7)
    alpha = vanishing_alpha(svc, X, positive, sample_weight=WEIGHTS)
    assert alpha == pytest.approx(least_dual_norm(lower, upper, p), rel=1e-5)


@pytest.mark.parametrize("p", [1, 1.5])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("unit", [1e-8, 1, 1e8])
def test_absolute_error_with_ties_vanishes_at_the_least_subgradient(
    p, fit_intercept, unit
):
    y = np.round(Y / 3)
    signs = np.sign(y - fit_intercept * np.median(y))
    expected = least_dual_norm(
        signs - (signs == 0), signs + (signs == 0), p, fit_intercept
    )
    model = BanachRegressor(
        kernel="linear", loss="absolute_error", p=p, regularizer="linear", tol=1e-7
    ).set_params(fit_intercept=fit_intercept)
    assert vanishing_alpha(model, X, unit * y) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (BanachKernelRidge(), np.c_[Y, -3 * Y]),
        (BanachRegressor(epsilon=1.0), np.round(Y)),
        (BanachRegressor(loss="huber", epsilon=0.5), Y),
        (BanachRegressor(loss="quantile", quantile=0.8), np.round(Y)),
        (BanachRegressor(loss="power", power=1.3), Y),
        (BanachSVC(), LABELS),
        (BanachSVC(loss="squared_hinge"), LABELS),
        (BanachSVC(loss="log_loss"), LABELS),
        (BanachSVC(loss="exponential"), LABELS),
    ],
)
def test_solution_vanishes_just_there(estimator, y):
    estimator = clone(estimator).set_params(
        kernel="rbf", p=1.5, n_components=32, regularizer="linear", tol=1e-9
    )
    alpha = vanishing_alpha(estimator, X, y)
    assert np.all(estimator.set_params(alpha=1.01 * alpha).fit(X, y).norm_ == 0)
    assert np.all(estimator.set_params(alpha=0.99 * alpha).fit(X, y).norm_ > 0)


def test_vanishing_alpha_divides_by_the_slope_of_phi():
    linear = BanachKernelRidge(kernel="rbf", regularizer="linear")
    steeper = clone(linear).set_params(regularizer=lambda t: 1 + 4 * t + t * t)
    expected = vanishing_alpha(linear, X, Y) / 4
    assert vanishing_alpha(steeper, X, Y) == pytest.approx(expected, rel=1e-6)


def test_vanishing_alpha_is_zero_where_no_function_helps():
    ridge = BanachKernelRidge(kernel="rbf", regularizer="linear")
    assert vanishing_alpha(ridge, X, np.ones(len(X))) == 0
    # A few rows in the midst of the other class: no line beats a constant.
    inner = np.linalg.norm(X, axis=1) < 1.2
    assert least_dual_norm(np.where(inner, 1, -1), 1.0 * inner, 2) < 1e-7
    svc = BanachSVC(kernel="linear", regularizer="linear")
    assert vanishing_alpha(svc, X, inner) == 0


@pytest.mark.parametrize("phi", ["squared", "log", Power(0.5), Power(1.1), Ivanov(1)])
def test_vanishing_alpha_refuses_other_regularizers(phi):
    with pytest.raises(ValueError, match=r"convex regularizer with phi'\(0\) > 0"):
        vanishing_alpha(BanachKernelRidge(regularizer=phi), X, Y)


@pytest.mark.parametrize("alphas", [0, True, 0.5, [], [-1], [np.nan], [[1]], "auto"])
def test_bad_alphas_are_named(alphas):
    with pytest.raises(ValueError, match="alphas"):
        regularization_path(BanachKernelRidge(), X, Y, alphas=alphas)


def test_a_search_has_no_path():
    with pytest.raises(TypeError, match="estimator must be"):
        regularization_path(BanachKernelRidgeCV(), X, Y)
