"""The compiled loops and the threads around them, against plain NumPy."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.datasets import make_classification
from threadpoolctl import threadpool_info, threadpool_limits

from sklearn_rkbs import BanachSVC
from sklearn_rkbs._linalg.elementwise import decay, waves
from sklearn_rkbs.measures.kernels import Gaussian, Laplacian


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 5e-6), (np.float64, 1e-14)])
def test_exponential(dtype, rtol):
    distances = np.linspace(0, 39, 10_001, dtype=dtype)
    expected = np.exp(-distances.astype(np.float64))
    assert_allclose(decay(distances), expected, rtol=rtol)


def test_waves():
    phases = np.random.default_rng(0).normal(size=(7, 301)) * 30
    assert_allclose(waves(phases), np.c_[np.cos(phases), np.sin(phases)], atol=1e-13)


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


def test_threads_and_concurrent_fits_change_nothing():
    X, y = make_classification(6000, random_state=0)

    def fit(_):
        return BanachSVC(C=1, kernel="rbf", tol=1e-8).fit(X, y).decision_function(X)

    with threadpool_limits(1):
        expected = fit(None)
    with threadpool_limits(2), ThreadPoolExecutor(3) as pool:
        before = threadpool_info()
        for scores in [fit(None), *pool.map(fit, range(3))]:
            assert_allclose(scores, expected, atol=1e-4)
        assert threadpool_info() == before
