"""Landmarks, and when they take the place of whole bands."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import make_friedman1
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern
from sklearn.linear_model import Ridge

from sklearn_rkbs import BanachKernelRidge, BanachRegressor, BanachSVC
from sklearn_rkbs.measures import Bands, Landmarks, _choice

X, y = make_friedman1(300, 6, noise=0.5, random_state=0)
QUERIES = make_friedman1(50, 6, random_state=1)[0]
BANDS = Bands([Matern(1.0, nu=0.5), RBF(1.0), DotProduct(0.0)], [1, 2, 1])


def nystroem(measure, A, B):
    """Each band's projected kernel, from its definition."""
    return [
        kernel(A, Z) @ np.linalg.solve(kernel(Z, Z), kernel(Z, B))
        for kernel, Z in zip(measure.kernels, measure.points, strict=True)
    ]


@pytest.mark.parametrize("p", [1, 1.5, 2, 3])
def test_fit_is_the_exact_fit_of_the_projected_kernels(p):
    model = BanachKernelRidge(0.1, kernel=BANDS, p=p, n_components=60, tol=1e-10)
    measure = model.fit(X, y).measure_
    kernels = [
        lambda A, B, k=k: nystroem(measure, A, B)[k] for k in range(len(BANDS.kernels))
    ]
    exact = BanachKernelRidge(0.1, kernel=Bands(kernels, [1, 2, 1]), p=p, tol=1e-8)
    exact.fit(X, y)
    assert (model.n_components_, exact.n_components_) == (60, None)
    assert_allclose(model.objective_, exact.objective_, rtol=1e-6)
    assert_allclose(model.predict(QUERIES), exact.predict(QUERIES), atol=5e-3)


def test_dual_coefficients_give_the_predictions():
    model = BanachKernelRidge(0.1, kernel=BANDS, n_components=40).fit(X, y)
    gram = np.tensordot(model.measure_.eta_, nystroem(model.measure_, QUERIES, X), 1)
    expected = gram @ model.dual_coef_ + model.intercept_
    assert_allclose(model.predict(QUERIES), expected, atol=1e-5)


def test_a_band_of_low_rank_gets_no_more_than_its_rank():
    measure = BanachKernelRidge(kernel=BANDS, n_components=200).fit(X, y).measure_
    rough, smooth, linear = map(len, measure.points)
    assert linear == X.shape[1]
    assert rough > smooth
    assert rough + smooth + linear == 200


def test_enough_landmarks_give_the_exact_model():
    exact = BanachRegressor(0.1, epsilon=0.2, tol=1e-8).fit(X, y)
    full = BanachRegressor(0.1, epsilon=0.2, tol=1e-8, n_components=10_000).fit(X, y)
    assert_allclose(full.objective_, exact.objective_, rtol=1e-4)


def test_fitted_measure_is_a_kernel_and_the_model_pickles():
    labels = np.digitize(y, [12, 17])
    model = BanachSVC(C=1, n_components=30, tol=1e-8).fit(X, labels)
    again = BanachSVC(C=1, kernel=model.measure_, tol=1e-8).fit(X, labels)
    assert isinstance(model.measure_, Landmarks)
    assert_allclose(again.objective_, model.objective_, rtol=1e-6)
    loaded = pickle.loads(pickle.dumps(model))
    assert_allclose(loaded.decision_function(QUERIES), model.decision_function(QUERIES))


def test_weights_equal_repeats_in_any_order():
    counts = np.random.default_rng(0).integers(0, 3, len(y))
    rows = np.repeat(np.arange(len(y)), counts)[::-1]
    weighted = BanachKernelRidge(n_components=25).fit(X, y, counts)
    repeated = BanachKernelRidge(n_components=25).fit(X[rows], y[rows])
    assert_allclose(weighted.predict(QUERIES), repeated.predict(QUERIES), rtol=1e-9)


def test_wide_sparse_input_equals_dense():
    wide = sparse.random_array((120, 3000), density=0.02, format="csr", rng=0)
    wide.data -= 0.5
    model = BanachKernelRidge(0.1, kernel="poly", gamma=0.1, n_components=30)
    expected = model.fit(wide.toarray(), y[:120]).predict(wide.toarray())
    assert_allclose(model.fit(wide, y[:120]).predict(wide), expected, rtol=1e-6)


@pytest.mark.parametrize("inputs", [np.zeros((20, 2)), np.ones((1, 2))])
def test_degenerate_inputs_give_a_constant(inputs):
    targets = y[: len(inputs)]
    model = BanachKernelRidge(kernel=Bands([DotProduct(0.0)]), n_components=5)
    assert_allclose(model.fit(inputs, targets).predict(inputs), targets.mean())


def test_an_indefinite_kernel_is_refused():
    model = BanachKernelRidge(
        1.0, kernel=lambda A, B: np.tanh(A @ B.T - 1), n_components=50
    )
    with pytest.raises(ValueError, match="positive semidefinite"):
        model.fit(X, y)


@pytest.mark.parametrize(
    ("parameters", "rows", "expected"),
    [
        ({}, 200, None),
        ({}, 201, 32),
        ({"p": 2}, 201, 32),
        ({"kernel": BANDS}, 201, 32),
        ({"kernel": "rbf"}, 300, None),
        ({"kernel": "poly"}, 300, None),
        ({"kernel": RBF()}, 300, None),
        ({"kernel": "rbf", "n_components": 20}, 100, 20),
        ({"kernel": "poly", "n_components": 20}, 100, 20),
    ],
)
def test_switch_depends_on_the_shape_alone(monkeypatch, parameters, rows, expected):
    monkeypatch.setattr(_choice, "MANY_ROWS", 200)
    monkeypatch.setattr(_choice, "_LANDMARKS", 32)
    model = BanachKernelRidge(1.0, **parameters).fit(X[:rows], y[:rows])
    assert model.n_components_ == expected


def test_many_rows_equal_ridge_on_the_features():
    X, y = make_friedman1(20_000, 6, noise=1, random_state=0)
    model = BanachKernelRidge(0.5, kernel=Bands([RBF(0.7)]), n_components=100, tol=1e-9)
    features = model.fit(X, y).measure_.features
    expected = Ridge(0.5).fit(features(X), y).predict(features(QUERIES))
    assert_allclose(model.predict(QUERIES), expected, atol=1e-6)


def test_landmarks_of_a_kernel_that_is_rounded_to_float32():
    X = np.random.default_rng(0).normal(size=(600, 2))
    y = np.sin(X[:, 0])
    model = BanachKernelRidge(
        0.01, kernel=lambda A, B: RBF()(A, B).astype(np.float32), n_components=200
    )
    assert model.fit(X, y).score(X, y) > 0.999
