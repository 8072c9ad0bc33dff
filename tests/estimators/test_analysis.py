"""Gradients, importances and diagnostics of fitted estimators."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import make_friedman1
from sklearn.decomposition import PCA
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.gaussian_process.kernels import RBF, RationalQuadratic
from sklearn.inspection import permutation_importance
from sklearn.svm import SVC

from sklearn_rkbs import (
    BanachKernelRidge,
    BanachKernelRidgeCV,
    BanachRegressor,
    BanachSVC,
)
from sklearn_rkbs.estimators import _influence
from sklearn_rkbs.inspection import influential_rows
from sklearn_rkbs.measures import Bands, Matern
from sklearn_rkbs.regularizers import Ivanov

RNG = np.random.default_rng(0)
X, QUERIES = RNG.normal(1, 1, (60, 3)), RNG.normal(1, 1, (7, 3))
Y = np.sin(2 * X[:, 0]) + X[:, 1] + 0.1 * RNG.normal(size=60)
LABELS = np.digitize(Y, [0.5, 1.5])
MEASURES = {
    "auto": {},
    "auto landmarks": {"n_components": 40},
    "rbf": {"kernel": "rbf"},
    "rbf nodes": {"kernel": "rbf", "p": 1.5, "n_components": 64},
    "few nodes": {"kernel": "rbf", "p": 1, "n_components": 64},
    "laplacian": {"kernel": "laplacian"},
    "sinc": {"kernel": "sinc", "p": 2, "gamma": 2.0},
    "linear": {"kernel": "linear", "p": 1},
    "poly": {"kernel": "poly"},
    **{f"matern {nu}": {"kernel": Matern([1, 2, 3], nu)} for nu in (0.5, 0.8, 2.5)},
    "callables": {"kernel": Bands([RBF(2.0), RationalQuadratic()])},
    "warped": {"kernel": Bands([RBF()], warp=PCA(2).fit(X))},
}


def differences(function, X):
    steps = 1e-6 * np.eye(X.shape[1])
    return np.stack([(function(X + h) - function(X - h)) / 2e-6 for h in steps], -1)


@pytest.mark.parametrize("name", MEASURES)
def test_gradient_and_function_of_a_regressor(name):
    model = BanachKernelRidge(0.1, tol=1e-8, **MEASURES[name]).fit(X, Y)
    expected = differences(model.predict, QUERIES)
    assert_allclose(model.gradient(QUERIES), expected, atol=1e-5)
    f = model.as_function()
    assert_allclose(f(QUERIES), model.predict(QUERIES), atol=1e-7)
    assert_allclose(f.gradient(QUERIES), expected, atol=1e-5)
    assert f.space.norm(f) == pytest.approx(model.norm_, rel=1e-6)
    assert f.space.semi_inner(f, f) == pytest.approx(model.norm_**2, rel=1e-6)
    assert model.characterization_residual(X, Y) < 1e-3
    importances = model.feature_importances_
    assert importances.sum() == pytest.approx(1)
    assert importances.min() >= 0
    assert importances[1] > importances[2] or name == "warped"


@pytest.mark.parametrize("name", ["auto", "auto landmarks", "rbf nodes", "linear"])
def test_a_classifier_has_a_function_for_each_pair(name):
    model = BanachSVC(C=1, decision_function_shape="ovo", tol=1e-8, **MEASURES[name])
    model.fit(X, LABELS)
    expected = differences(model.decision_function, QUERIES)
    assert_allclose(model.gradient(QUERIES), expected, atol=1e-5)
    for pair, values in enumerate(model.decision_function(QUERIES).T):
        assert_allclose(model.as_function(pair)(QUERIES), values, atol=1e-7)
    assert (model.characterization_residual(X, LABELS) < 1e-3).tolist() == [True] * 3
    with pytest.raises(ValueError, match="problem must be an integer"):
        model.as_function()


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "poly", "linear"])
def test_wide_sparse_input_gives_the_dense_result(kernel):
    wide = sparse.random_array((30, 2100), density=0.01, rng=0, format="csr")
    model = BanachKernelRidge(0.1, kernel=kernel, gamma=0.1, tol=1e-10)
    first, second = (clone(model).fit(A, Y[:30]) for A in (wide, wide.toarray()))
    assert_allclose(first.gradient(wide[:3]), second.gradient(wide[:3]), atol=1e-7)
    assert_allclose(first.feature_importances_, second.feature_importances_, atol=1e-7)


def test_linear_importances_are_shares_of_the_variance():
    weights = np.linspace(0.1, 1, 60)
    model = BanachKernelRidge(1.0, kernel="linear").fit(X, Y, weights)
    sizes = model.coef_**2 * np.diag(np.cov(X.T, aweights=weights))
    assert_allclose(model.feature_importances_, sizes / sizes.sum())


def test_importances_are_free_of_units():
    units, targets = np.array([1e-3, 1, 1e4]), np.column_stack([Y, X[:, 2]])
    for first, second in [("auto", "auto"), (Matern(), Matern(units))]:
        plain = BanachKernelRidge(kernel=first).fit(X, Y)
        scaled = BanachKernelRidge(kernel=second).fit(X * units, 1e3 * Y)
        assert_allclose(
            scaled.feature_importances_, plain.feature_importances_, atol=1e-2
        )
    model = BanachKernelRidge(0.1, kernel="rbf")
    plain, scaled = (clone(model).fit(X, targets * scale) for scale in (1, [1, 1e6]))
    assert_allclose(scaled.feature_importances_, plain.feature_importances_, atol=1e-4)


def test_selectors_find_the_inputs_that_matter():
    A, y = make_friedman1(300, n_features=10, noise=0.5, random_state=0)
    A[:, 9] = np.exp(20 * A[:, 9])  # Skewed noise must not look important.
    model = BanachKernelRidge()
    for selector in (
        SelectFromModel(model, threshold=-np.inf, max_features=5),
        RFE(model, n_features_to_select=5, step=3),
    ):
        assert selector.fit(A, y).get_support(indices=True).tolist() == [0, 1, 2, 3, 4]


def test_a_constant_model_has_equal_importances():
    model = BanachRegressor(kernel="rbf").fit(X, np.ones(60))
    assert_allclose(model.feature_importances_, 1 / 3)
    assert not model.gradient(QUERIES).any()
    assert_allclose(model.as_function()(QUERIES), 1)


def test_a_precomputed_kernel_has_no_inputs():
    model = BanachKernelRidge(1.0, kernel="precomputed").fit(X @ X.T, Y)
    assert not hasattr(model, "feature_importances_")
    assert not hasattr(BanachKernelRidge(), "feature_importances_")
    with pytest.raises(ValueError, match="needs the inputs"):
        model.gradient(X @ X.T)
    assert model.characterization_residual(X @ X.T, Y) < 1e-3


@pytest.mark.parametrize(
    "parameters",
    [
        {"loss": "huber", "regularizer": "linear"},
        {"loss": "quantile", "quantile": 0.8},
        {"loss": "power", "regularizer": "log"},
        {"loss": "epsilon_insensitive", "regularizer": Ivanov(2.0)},
        {"loss": "squared_error", "alpha": 0},
    ],
    ids=str,
)
def test_the_residual_is_small_only_on_the_fitted_problem(parameters):
    model = BanachRegressor(0.1, kernel="rbf", gamma=1.0, p=1.5, tol=1e-10)
    model.set_params(**parameters).fit(X, Y)
    assert model.characterization_residual(X, Y) < 1e-3
    assert model.characterization_residual(X, Y[::-1]) > 0.05
    with pytest.raises(ValueError, match="must be those of the fit"):
        model.characterization_residual(X[:40], Y[:40])


@pytest.mark.parametrize(
    ("coarse", "fine"),
    [
        ({"kernel": "rbf", "p": 2, "n_components": 16}, {"n_components": "auto"}),
        ({"kernel": RBF(), "n_components": 16}, {"n_components": "auto"}),
        ({"kernel": "rbf", "p": 1.5, "n_components": 32}, {"n_components": 4096}),
    ],
    ids=["nodes", "landmarks", "banach"],
)
def test_the_discretization_error_is_about_the_true_one(coarse, fine):
    model = BanachKernelRidge(0.1, **coarse).fit(X, Y)
    exact, between = clone(model).set_params(**fine).fit(X, Y), (X + X[::-1]) / 2
    before, truth = model.predict(between), exact.predict(between)
    error = np.sqrt(np.mean((before - truth) ** 2)) / truth.std()
    assert error / 3 < model.discretization_error(X, Y) < 3 * error
    assert exact.discretization_error(X, Y) < error / 10
    assert np.array_equal(model.predict(between), before)


def test_a_search_is_inspected_as_its_winner():
    search = BanachKernelRidgeCV(
        [0.1, 1.0], ps=[1.5], regularizers=["linear"], kernel="rbf", n_components=64
    ).fit(X, Y)
    assert search.characterization_residual(X, Y) < 0.02
    assert 0 < search.discretization_error(X, Y) < 0.5
    assert search.feature_importances_.argmin() == 2


@pytest.mark.parametrize(
    ("model", "scoring"),
    [
        (BanachKernelRidge(), "neg_mean_squared_error"),
        (BanachSVC(), "neg_log_loss"),
        (BanachSVC(loss="hinge"), "accuracy"),
    ],
)
def test_importances_agree_with_shuffling_new_rows(model, scoring):
    rng = np.random.default_rng(0)
    A = rng.normal(size=(1500, 6))
    A[:, 1] = rng.integers(0, 5, 1500)
    y = 1.5 * np.sign(A[:, 0]) + np.array([0, 2, -2, 1, -1])[A[:, 1].astype(int)]
    y += A[:, 2] / 2 + 0.5 * rng.normal(size=1500)
    y = y if isinstance(model, BanachKernelRidge) else np.digitize(y, [-1, 1])
    model.set_params(categorical_features=[1]).fit(A[:500], y[:500])
    drops = permutation_importance(
        model, A[500:], y[500:], scoring=scoring, random_state=0
    )
    shares = drops.importances_mean / drops.importances_mean.sum()
    assert_allclose(model.feature_importances_, shares, atol=0.07)


@pytest.mark.parametrize("name", [*MEASURES, "precomputed"])
@pytest.mark.parametrize("cls", [BanachKernelRidge, BanachRegressor, BanachSVC])
def test_the_terms_of_all_rows_add_up_to_the_prediction(cls, name, monkeypatch):
    monkeypatch.setattr(_influence, "_ROWS", 25)
    model = cls(0.1, **MEASURES.get(name, {"kernel": name}))
    A, B = (RBF()(X), RBF()(QUERIES, X)) if name == "precomputed" else (X, QUERIES)
    if cls is BanachSVC:
        model.set_params(decision_function_shape="ovo").fit(A, LABELS)
        expected = model.decision_function(B)
    else:
        expected = model.fit(A, Y).predict(B)
    every, few = (influential_rows(model, B, count) for count in (None, 3))
    assert_allclose(every.terms.sum(axis=-1) + every.intercept, expected, atol=1e-6)
    assert (np.diff(np.abs(every.terms)) <= 0).all()
    assert np.array_equal(few.rows, every.rows[..., :3])


def test_a_term_is_a_coefficient_times_the_kernel():
    theirs = SVC(C=1, gamma=0.5, tol=1e-9).fit(X, Y > 1)
    terms = np.zeros((len(QUERIES), len(X)))
    terms[:, theirs.support_] = theirs.dual_coef_ * RBF()(
        QUERIES, theirs.support_vectors_
    )
    result = influential_rows(
        BanachSVC(C=1, gamma=0.5, tol=1e-10).fit(X, Y > 1), QUERIES
    )
    assert np.array_equal(result.rows, np.argsort(-np.abs(terms))[:, :5])
    assert_allclose(result.terms, np.take_along_axis(terms, result.rows, 1), atol=1e-4)
