"""Kernels that are exact within cells, and the rule that chooses them."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.kernel_ridge import KernelRidge

from sklearn_rkbs import BanachKernelRidge, BanachRegressor, BanachSVC
from sklearn_rkbs._linalg import gram, panels
from sklearn_rkbs._linalg.pairwise import kernel_product
from sklearn_rkbs.measures import Bands, Landmarks, _choice, local
from sklearn_rkbs.measures.kernels import Gaussian, Laplacian, Linear
from sklearn_rkbs.measures.landmarks import choose_landmarks, unexplained_variance
from sklearn_rkbs.measures.learned import Clip
from sklearn_rkbs.measures.local import Local, localize

rng = np.random.default_rng(0)
X, QUERIES = rng.uniform(-1, 1, (700, 3)), rng.uniform(-1, 1, (200, 3))
SPLITS = np.array([[0, 0, -np.inf, 0.0], [1, 1, -0.5, 0.5]])
KERNELS = [Laplacian(2.0), Gaussian(1.0), Linear()]


def rough(X):
    return np.sin(7 * X[:, 0]) * np.cos(6 * X[:, 1]) + np.sin(5 * X[:, 2] * X[:, 0])


def masked(kernel):
    """Return the kernel on the cells of SPLITS, written out by hand."""

    def cells(X):
        return (X[:, 0] <= 0) * (1 + (np.abs(X[:, 1]) < 0.5))

    return lambda A, B: kernel(A, B) * (cells(A)[:, None] == cells(B))


@pytest.fixture
def little_memory(monkeypatch):
    """Treat 700 rows as many: 500 fit whole, and a cell has at most 300."""
    for module in (panels, local, _choice):
        monkeypatch.setattr(module, "MOST_ENTRIES", 500**2)
    monkeypatch.setattr(local, "_CELL_ROWS", 300)
    monkeypatch.setattr(_choice, "MANY_ROWS", 350)
    monkeypatch.setattr(_choice, "_LANDMARKS", 32)
    monkeypatch.setattr(_choice, "_TRIAL_LANDMARKS", 16)


def test_symmetric_product_equals_the_matrix_times_the_vector():
    A, weights = np.vstack([X, 2 * X]), np.cos(np.arange(1400))
    expected = Laplacian()(A) @ weights
    assert_allclose(
        kernel_product(Laplacian().block, A, A, weights), expected, atol=1e-11
    )


@pytest.mark.parametrize("rows", [None, np.arange(0, 700, 3)])
def test_stored_cells_multiply_and_invert_as_the_matrix(monkeypatch, rows):
    monkeypatch.setattr(gram, "DIRECT_ROWS", 200)  # Only the largest cell iterates.
    monkeypatch.setattr(panels, "DIRECT_ROWS", 200)
    kernel, low_rank = Local(Laplacian(), SPLITS), X[:, :2]
    Z = kernel.embed(X)
    operator = panels.CellGram([(2.0, kernel, Z)], low_rank, np.ones(2), Z[:, -1])
    part, at = operator.restrict(rows), slice(None) if rows is None else rows
    blocks, v = 2 * masked(Laplacian())(X[at], X[at]), X[at, 2]
    assert_allclose(part.multiply(v), (blocks + low_rank[at] @ low_rank[at].T) @ v)
    matrix = 2 * masked(Laplacian())(X, X) + low_rank @ low_rank.T
    assert_allclose(operator.multiply(v[:9], np.arange(9)), matrix[:, :9] @ v[:9])
    *_, (inverse, *_) = part.inverses(np.ones(len(v)))
    assert_allclose(inverse(v), np.linalg.solve(blocks + np.eye(len(v)), v))


def test_columns_of_a_triangle_are_those_of_the_matrix():
    whole = gram.KernelGram([(2.0, Laplacian(), X)], X[:, :0], np.zeros(0))
    columns = np.array([699, 0, 300, 116, 117])
    expected = 2 * Laplacian()(X, X[columns])
    assert_allclose(panels._Triangle(whole).block(None, columns), expected)
    assert_allclose(panels._Triangle(whole).block(columns, None), expected.T)


def test_ridge_in_cells_is_kernel_ridge_on_the_masked_kernel():
    bands = Bands([Local(Laplacian(), SPLITS)])
    model = BanachKernelRidge(0.1, kernel=bands, fit_intercept=False, tol=1e-10)
    kernel = masked(Laplacian())
    expected = KernelRidge(0.1, kernel="precomputed").fit(kernel(X, X), rough(X))
    assert_allclose(
        model.fit(X, rough(X)).predict(QUERIES),
        expected.predict(kernel(QUERIES, X)),
        atol=1e-6,
    )


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (BanachKernelRidge(0.1), rough(X)),
        (BanachRegressor(1.0, epsilon=0.1), rough(X)),
        (BanachSVC(0.1, loss="log_loss"), np.digitize(rough(X), [-1.2, 0])),
    ],
)
def test_bands_in_cells_equal_the_masked_bands(estimator, y):
    def objective(kernels):
        estimator.set_params(kernel=Bands(kernels), tol=1e-7)
        return estimator.fit(X, y).objective_

    expected = objective([masked(kernel) for kernel in KERNELS])
    assert_allclose(objective([Local(k, SPLITS) for k in KERNELS]), expected, rtol=1e-6)


def test_gradient_within_a_cell_is_the_slope():
    bands = Bands([Local(Gaussian(), SPLITS)])
    function = BanachKernelRidge(0.1, kernel=bands).fit(X, rough(X)).function_
    steps = 1e-6 * np.eye(3)
    slopes = [(function(QUERIES + h) - function(QUERIES - h)) / 2e-6 for h in steps]
    assert_allclose(function.gradient(QUERIES), np.stack(slopes, axis=2), atol=1e-6)


def test_the_split_follows_the_input_that_parts_the_rows_anyway(little_memory):
    rows = np.column_stack([X, np.arange(700) % 3])
    bands = Bands([Laplacian([1, 1, 1, 9])], None, Clip(np.full(4, -9), np.full(4, 9)))
    found = localize(bands, rows, 0).kernels[0]
    assert len(found.splits) == 2
    assert_allclose(found(rows), bands.kernels[0](rows), atol=np.exp(-9))


def test_rows_that_no_input_parts_get_no_cells(little_memory):
    bands = Bands([Laplacian()], None, Clip(np.zeros(3), np.zeros(3)))
    assert localize(bands, X, 0) is None


def test_rough_targets_get_cells_which_beat_landmarks(little_memory):
    model = BanachKernelRidge().fit(X, rough(X))
    assert isinstance(model.measure_.kernels[0], Local)
    assert model.n_components_ is None
    few = BanachKernelRidge(n_components=32).fit(X, rough(X))
    assert model.score(QUERIES, rough(QUERIES)) > few.score(QUERIES, rough(QUERIES))
    predictions = model.predict(QUERIES)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(QUERIES), predictions)
    again = BanachKernelRidge(model.alpha_, kernel=model.measure_).fit(X, rough(X))
    assert_allclose(again.predict(QUERIES), predictions, atol=1e-3)


def test_rough_targets_stay_whole_while_their_triangle_fits(little_memory):
    measure = BanachKernelRidge().fit(X[:500], rough(X[:500])).measure_
    assert isinstance(measure, Bands)
    assert not isinstance(measure.kernels[0], Local)


def test_smooth_targets_get_landmarks(little_memory):
    y = X[:, 0] + np.random.default_rng(1).normal(size=700) / 3
    assert isinstance(BanachKernelRidge().fit(X, y).measure_, Landmarks)


def test_unexplained_variance_is_what_the_features_leave_of_the_diagonal():
    bands, ones = Bands(KERNELS[:2]), np.ones(700)
    features = choose_landmarks(bands, X, ones, 40, 0).features(X)
    expected = 1 - (features**2).sum(axis=1).mean() / 2
    assert_allclose(unexplained_variance(bands, X, ones, 40, 0), expected, rtol=1e-6)


def test_more_noise_needs_fewer_landmarks():
    counts = [
        len(choose_landmarks(Bands(KERNELS), X, np.ones(700), 600, 0, noise).groups())
        for noise in (0, 0.5, 5)
    ]
    assert 600 == counts[0] > counts[1] > counts[2]
