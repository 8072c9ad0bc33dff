"""The compiled loops and the threads around them, against plain NumPy."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import make_classification
from sklearn.kernel_ridge import KernelRidge
from threadpoolctl import threadpool_info, threadpool_limits

from sklearn_rkbs import BanachKernelRidge, BanachSVC
from sklearn_rkbs._backend.threads import for_blocks
from sklearn_rkbs._fit.rows import TrainingRows
from sklearn_rkbs._linalg.elementwise import cosines_and_sines, decay, submatrix
from sklearn_rkbs._linalg.factors import Cholesky
from sklearn_rkbs._linalg.gram import DenseGram, KernelGram
from sklearn_rkbs._linalg.panels import CellGram
from sklearn_rkbs._linalg.preconditioners import nystroem_features
from sklearn_rkbs._linalg.systems import SaddleSystem, SystemSolver
from sklearn_rkbs._solver.working_sets import HeldBlock, HeldColumns
from sklearn_rkbs.measures import Nodes
from sklearn_rkbs.measures.kernels import Gaussian, Laplacian, Polynomial, Sinc


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 5e-6), (np.float64, 1e-14)])
def test_exponential(dtype, rtol):
    distances = np.linspace(0, 39, 10_001, dtype=dtype)
    expected = np.exp(-distances.astype(np.float64))
    assert_allclose(decay(distances), expected, rtol=rtol)


def test_waves():
    phases = np.random.default_rng(0).normal(size=(7, 301)) * 30
    assert_allclose(
        cosines_and_sines(phases), np.c_[np.cos(phases), np.sin(phases)], atol=1e-13
    )


def test_products_and_columns_of_nodes():
    rng = np.random.default_rng(0)
    X, nodes = rng.normal(size=(700, 3)), Nodes(9 * rng.normal(size=(200, 3)))
    matrix, expected = nodes.matrix(X, X[0]), nodes.features(X - X[0])
    coef = rng.normal(size=(400, 2)) * (rng.random((400, 2)) < 0.5)
    for columns in (coef, coef[:, :1], coef[:, 0], np.zeros(400)):
        assert_allclose(matrix.dot(columns), expected @ columns, atol=1e-11)
    for kept in map(np.array, ([3, 7, 203, 207], [3, 7, 204])):
        assert_allclose(matrix.select(kept).rows(None), expected[:, kept], atol=1e-13)


@pytest.mark.parametrize(("dtype", "atol"), [(np.float32, 2e-6), (np.float64, 1e-14)])
def test_sinc_near_and_far(dtype, atol):
    rng = np.random.default_rng(0)
    X = (50 + rng.normal(size=(99, 3)) * np.geomspace(1e-9, 9, 99)[:, None]).astype(
        dtype
    )
    differences = X[:, None].astype(np.float64) - X
    assert_allclose(Sinc()(X), np.sinc(differences / np.pi).prod(axis=2), atol=atol)


@pytest.mark.parametrize("scale", [1e-60, 1.0, 1e60])
def test_long_float32_products_keep_their_digits(scale):
    X = np.random.default_rng(0).random((20_000, 5), dtype=np.float32)
    expected = scale * np.exp(-cdist(X[:40], X, "sqeuclidean")).sum(axis=1)
    product = Gaussian().product(X[:40], X, np.full(len(X), scale))
    assert_allclose(product, expected, rtol=3e-7)


def test_held_entries_are_those_of_the_matrix():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 20)) / 5
    gram = KernelGram([(1.0, Gaussian(), X)], np.zeros((900, 0)), np.zeros(0))
    block, columns, K = HeldBlock(gram), HeldColumns(gram), Gaussian()(X)
    liking = rng.random(900)
    for size in (450, 450, 520, 700, 640, 100, 800, 900):
        wanted = np.sort(np.argsort(liking + 0.1 * rng.random(900))[:size])
        block.hold(wanted)
        assert_array_equal(np.sort(block.rows), wanted)
        assert_allclose(block.matrix[:size, :size], K[np.ix_(block.rows, block.rows)])
        values, free = rng.normal(size=size), rng.random(size) < 0.5
        product = columns.multiply(values, wanted, free)
        assert_allclose(product, K[:, wanted] @ values, atol=1e-11)


@pytest.mark.parametrize("shape", [(300, 9), (100_000, 8)])
def test_rows_sort_and_merge_as_numpy_does(shape):
    rng = np.random.default_rng(0)
    X = rng.choice([-2.5, -1e-300, -0.0, 0.0, 3.0], shape)
    merged = TrainingRows.merge(X, np.zeros((len(X), 1)), np.ones(len(X)))
    expected, counts = np.unique(X + 0.0, axis=0, return_counts=True)
    assert_array_equal(merged.X, expected)
    assert_array_equal(merged.weights, counts)


@pytest.mark.parametrize("failing", range(4))
def test_an_error_in_any_thread_reaches_the_caller(failing):
    def work(block):
        np.sort(np.random.default_rng(0).random(100_000))
        if block == failing:
            raise KeyError(block)

    with threadpool_limits(2), pytest.raises(KeyError):
        for_blocks(work, range(50))


@pytest.mark.parametrize("width", [1, 4, 7, 40, 70])
@pytest.mark.parametrize("rows", [1, 33, 257])
@pytest.mark.parametrize(
    ("kernel", "metric"), [(Gaussian(), "sqeuclidean"), (Laplacian(), "cityblock")]
)
def test_kernels_and_products_at_every_remainder(kernel, metric, rows, width):
    rng = np.random.default_rng(0)
    A, B = (rng.random((n, width)) / width for n in (rows, 600))
    expected, weights = np.exp(-cdist(A, B, metric)), rng.normal(size=(600, 3))
    assert_allclose(kernel(A, B), expected, atol=1e-14)
    for columns in (weights, weights[:, :1], weights[:, 0]):
        assert_allclose(kernel.product(A, B, columns), expected @ columns, atol=1e-12)


@pytest.mark.parametrize("size", [6000, 10_500])
def test_threads_and_concurrent_fits_change_nothing(size):
    X, y = make_classification(size, random_state=0)

    def fit(_):
        return BanachSVC(C=1, kernel="rbf", tol=1e-8).fit(X, y).decision_function(X)

    with threadpool_limits(1):
        expected = fit(None)
    with threadpool_limits(2), ThreadPoolExecutor(3) as pool:
        before = threadpool_info()
        for scores in [fit(None), *pool.map(fit, range(3))]:
            assert_allclose(scores, expected, atol=1e-4)
        assert threadpool_info() == before


def test_wide_rows_far_from_the_centre_keep_their_digits():
    A = np.random.default_rng(0).random((50, 40)) / 6
    A[::2, 3] += 9_999_999
    assert_allclose(Gaussian()(A), np.exp(-cdist(A, A, "sqeuclidean")), atol=1e-13)


@pytest.mark.parametrize("triangle", [False, True])
def test_landmarks_find_the_rows_that_the_others_miss(triangle):
    X = np.random.default_rng(0).normal(size=(2100, 12)) * np.where(
        np.arange(2100)[:, None] % 50 == 7, 8, [1, 1, *[0.03] * 10]
    )
    kernel, ones = Polynomial(0.1, 3, 1.0), np.ones(len(X))
    K = kernel(X)
    cells = CellGram([(1.0, kernel, X)], np.zeros((len(X), 0)), np.zeros(0), 0 * ones)
    gram = cells.restrict(None).blockwise if triangle else DenseGram(K)
    assert_allclose(gram.stored_diagonal, K.diagonal())
    features, _ = nystroem_features(gram, ones, 240)
    # Evenly spaced landmarks would miss most of the far rows, and of the trace.
    assert np.trace(K) - np.sum(features**2) < 1e-5 * np.trace(K)


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_submatrix_has_numpy_s_entries_and_checks(order):
    matrix = np.arange(35.0).reshape((5, 7), order=order)
    rows, columns = np.array([4, 0, -2]), np.array([6, 6, 1, 0])
    assert_allclose(submatrix(matrix, rows, columns), matrix[np.ix_(rows, columns)])
    with pytest.raises(IndexError):
        submatrix(matrix, columns, rows)


def test_a_product_at_some_rows():
    rng = np.random.default_rng(0)
    X, low_rank = rng.normal(size=(2, 40, 3))
    signs, values = np.array([1.0, -1, 1]), rng.normal(size=8)
    K = 0.5 * Gaussian()(X) + (low_rank * signs) @ low_rank.T
    rows, columns = np.arange(3, 40, 2), np.arange(0, 40, 5)
    for gram in KernelGram([(0.5, Gaussian(), X)], low_rank, signs), DenseGram(K):
        found = gram.multiply_at(rows, values, columns)
        assert_allclose(found, K[np.ix_(rows, columns)] @ values)


@pytest.mark.parametrize("entry", [0.0, 1.0])
def test_landmarks_of_a_constant_kernel(entry):
    K, y = np.full((2100, 2100), entry), np.arange(2100.0)
    model = BanachKernelRidge(1, kernel="precomputed").fit(K, y)
    assert model.objective_ == pytest.approx(len(y) * y.var(), rel=model.tol)


@pytest.mark.parametrize(("inputs", "factored"), [(3, False), (7, True)])
def test_a_weak_ridge_soon_gets_a_better_inverse(inputs, factored, monkeypatch):
    X = np.random.default_rng(0).normal(size=(3700, inputs))
    K, y = Gaussian(0.6)(X), np.sin(X.sum(axis=1))
    ridge, dense, products, factors = np.full(len(X), 1e-6), DenseGram(K), [], []
    monkeypatch.setattr(dense, "multiply", lambda v: products.append(1) or K @ v)
    monkeypatch.setattr(
        "sklearn_rkbs._linalg.gram.Cholesky",
        lambda *a: factors.append(1) or Cholesky(*a),
    )
    noisy = y + np.random.default_rng(1).normal(size=len(y))
    system = SaddleSystem(dense, None, ridge, np.zeros((len(X), 0)), noisy, np.zeros(0))
    x, *_ = SystemSolver().solve(system, 1e-4)
    assert np.linalg.norm(K @ x + ridge * x - noisy) <= 1e-4 * np.linalg.norm(noisy)
    assert (len(products) < 50, bool(factors)) == (True, factored)


def test_a_ridge_on_many_inputs_computes_its_matrix_once(monkeypatch):
    X = np.random.default_rng(0).normal(size=(700, 120))
    peer = KernelRidge(0.1, kernel="rbf").fit(X, X[:, 0])
    monkeypatch.setattr(Gaussian, "product", None)
    model = BanachKernelRidge(0.1, kernel="rbf", fit_intercept=False).fit(X, X[:, 0])
    assert_allclose(model.dual_coef_, peer.dual_coef_, atol=1e-10)
