"""The learned measure on codes and NaN, below the estimators' reading of a table."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklearn_rkbs._backend.arrays import to_host
from sklearn_rkbs._columns import Schema
from sklearn_rkbs.measures._chain_rule import pull_back, push_forward
from sklearn_rkbs.measures._derivatives import add_gradient, kernel_derivative
from sklearn_rkbs.measures.categorical import AdditiveCategorical, Categorical
from sklearn_rkbs.measures.kernels import Gaussian, Laplacian, Linear
from sklearn_rkbs.measures.landmarks import choose_landmarks
from sklearn_rkbs.measures.learned import Warp
from sklearn_rkbs.measures.learned.measure import learn_bands


def gram(bands, X, Y):
    terms = zip(bands.masses(), bands.embed(X), bands.embed(Y), strict=True)
    return sum(float(w) * kernel.block(A, B) for w, (kernel, A), (_, B) in terms)


def learn(X, y, coded=()):
    schema = Schema(X.shape[1], levels={k: np.unique(X[:, k]) for k in coded}, raw=True)
    return learn_bands(X, y[:, None], np.ones(len(y)), schema, 0)


def ridge(X, y, coded=()):
    """Return the predictor of kernel ridge on the learned bands."""
    bands, noise = learn(X, y, coded)
    system = np.pad(
        gram(bands, X, X) + noise * np.eye(len(y)), (0, 1), constant_values=1
    )
    system[-1, -1] = 0
    *dual, intercept = np.linalg.solve(system, np.append(y, 0))
    return lambda Z: gram(bands, np.asarray(Z, float), X) @ dual + intercept


def table(size=400, levels=12):
    """Return a number and a category, the truth, and noisy targets."""
    rng = np.random.default_rng(0)
    codes, effects = rng.integers(levels, size=size), rng.normal(size=levels)
    X = np.c_[rng.uniform(-2, 2, size), codes]
    truth = X[:, 0] + effects[codes] - effects[codes].mean()
    return X, truth, truth + 0.2 * rng.normal(size=size)


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


@pytest.fixture(scope="module")
def mixed():
    X, _, y = table(120, 4)
    X[::9, 0] = np.nan
    return learn(X, y, [1])[0], X


def test_the_kernels_are_those_of_a_scaled_one_hot_code():
    X, radii = table(30, 3)[0], np.array([0.7, 0.2, 0.5, 1.1])
    X[:3, 1] = -1
    hot = X[:, 1:] == np.arange(-1, 3)
    for join, kernel, scale in [
        (Categorical, Laplacian, radii),
        (Categorical, Gaussian, radii**0.5),
        (AdditiveCategorical, Linear, radii**0.5),
    ]:
        joined = join(kernel(columns=[0]), [1], radii, 0 * radii, np.array([0, 4]))
        assert_allclose(joined(X), kernel()(np.c_[X[:, 0], hot * scale]), atol=1e-12)


@pytest.mark.parametrize(("levels", "bound"), [(2, 0.06), (12, 0.08), (80, 0.25)])
def test_levels_have_effects_however_they_are_numbered(levels, bound):
    X, truth, y = table(600, levels)
    renumbered = X.copy()
    renumbered[:, 1] = np.random.default_rng(1).permutation(levels)[X[:, 1].astype(int)]
    for Z in (X, renumbered):
        assert rmse(ridge(Z[:400], y[:400], [1])(Z[400:]), truth[400:]) < bound


def test_a_new_level_and_a_first_gap_are_neutral():
    X, _, y = table()
    predict = ridge(X, y, [1])
    assert_allclose(predict([[1, -1], [1, 999], [1, np.nan]]), 1, atol=0.25)
    level = X[:, 1] == 3
    assert predict([[np.nan, 3]]) == pytest.approx(
        (y - X[:, 0])[level].mean(), abs=0.15
    )


def test_a_new_level_is_the_mean_of_the_known_ones(mixed):
    bands, X = mixed
    shares = np.bincount(X[:, 1].astype(int)) / len(X)
    Z = np.c_[np.ones(6), [0, 1, 2, 3, -1, 7]]
    sections = gram(bands, Z, X)
    assert_allclose(sections[4:], [shares @ sections[:4]] * 2, atol=1e-12)
    assert_allclose(gram(bands, X, Z), sections.T, atol=1e-12)
    assert np.linalg.eigvalsh(gram(bands, np.r_[X, Z], np.r_[X, Z]))[0] > -1e-10


def test_a_gap_carries_information():
    X, _, y = table(levels=1)
    X[:60, 0], y[:60] = np.nan, 5 + y[:60] - X[:60, 0]
    assert_allclose(ridge(X, y)([[np.nan, 0], [0, 0], [1, 0]]), [5, 0, 1], atol=0.15)


def test_gaps_alone_and_categories_alone_are_enough():
    y = np.arange(60.0) % 2
    assert_allclose(
        ridge(np.where(y, np.nan, 1)[:, None], y)([[1], [np.nan]]), [0, 1], atol=0.01
    )
    assert_allclose(ridge(y[:, None], y, [0])([[0], [1], [-1]]), [0, 1, 0.5], atol=0.02)


def test_keys_and_empty_columns_change_nothing():
    X, _, y = table(200)
    more = np.c_[X, np.arange(200), np.full(200, np.nan)]
    assert_allclose(ridge(more, y, [1, 2])(more), ridge(X, y, [1])(X), atol=1e-6)
    assert_allclose(ridge(more[:, 2:], y, [0])([[5, np.nan], [-1, 3]]), y.mean())


def test_wide_input_has_categories_and_gaps_too():
    X, _, y = table(200, 4)
    X = np.c_[X, np.full((200, 1000), np.nan)]
    X[:5, 0] = np.nan
    predict = ridge(X[:150], y[:150], [1])
    assert rmse(predict(X[150:]), y[150:]) < 0.35


def test_slopes_follow_the_numbers_and_are_0_along_categories_and_gaps(mixed):
    bands, X = mixed
    Z, weights = X[:10] + np.array([1e-3, 0]), np.cos(np.arange(120.0))[:, None]
    step = np.array([1e-7, 0])
    expected = (gram(bands, Z + step, X) - gram(bands, Z - step, X)) @ weights / 2e-7
    (A, U), B = push_forward(bands.warp, Z, np.ones_like(Z)), bands.warp.transform(X)
    out, along = np.zeros((10, 1, A.shape[1])), 0
    for w, kernel in zip(bands.masses(), bands.kernels, strict=True):
        add_gradient(out, kernel, A, B, w * weights)
        along += w * kernel_derivative(kernel, A, U, B, None) @ weights
    gradient = pull_back(bands.warp, Z, out)[:, 0]
    assert_allclose(gradient, np.c_[expected, np.zeros(10)], atol=1e-5)
    assert_allclose(along, expected, atol=1e-5)


def test_landmarks_span_the_bands(mixed):
    bands, X = mixed
    landmarks = choose_landmarks(bands, X, np.ones(120), 1000, 0)
    features = landmarks.features(X) * landmarks.masses()[landmarks.groups()] ** 0.5
    assert_allclose(features @ features.T, gram(bands, X, X), atol=1e-5)


@pytest.mark.parametrize("library", ["array_api_strict", "torch"])
def test_other_arrays_give_the_same_kernel(mixed, library):
    bands, X = mixed
    Z = pytest.importorskip(library).asarray(X)
    assert_allclose(to_host(gram(bands, Z, Z)), gram(bands, X, X), atol=1e-7)


def test_a_warp_that_was_stored_without_gaps_takes_them():
    warp = Warp(1, [0], starts=[[0]], levels=[[[1]]], slopes=[[[2]]])
    del warp.gaps
    warp = pickle.loads(pickle.dumps(warp))
    assert_allclose(warp.transform(np.array([[1.0], [np.nan]])), [[3], [0]])
    assert warp.get_params()["gaps"] is None
