"""The one-pass kernels, against the array operations that they stand in for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from sklearn_rkbs._linalg import fused
from sklearn_rkbs._linalg.elementwise import decay
from sklearn_rkbs.measures.categorical import AdditiveCategorical, Categorical
from sklearn_rkbs.measures.kernels import Gaussian, Laplacian, Linear, MaternKernel

PROFILES = {
    Laplacian: lambda X: np.exp(-cdist(X, X, "cityblock")),
    Gaussian: lambda X: np.exp(-cdist(X, X, "sqeuclidean")),
    MaternKernel: lambda X: (1 + (u := 3**0.5 * cdist(X, X))) * np.exp(-u),
}


def joined(cls, inner, numbers, count, rng):
    """Return a kernel of numbers and of categories of three levels, and 300 rows."""
    X = np.c_[rng.normal(size=(300, numbers)) / 6, rng.integers(3, size=(300, count))]
    shares, bounds = np.tile([0, 0.5, 0.3, 0.2], count), 4 * np.arange(count + 1)
    columns, radii = numbers + np.arange(count), rng.random(4 * count) / count
    return cls.of(inner(columns=np.arange(numbers)), columns, radii, shares, bounds), X


@pytest.mark.parametrize("inner", PROFILES)
@pytest.mark.parametrize(("numbers", "count"), [(0, 5), (3, 1), (30, 6)])
def test_values_and_gradients(inner, numbers, count):
    rng = np.random.default_rng(0)
    kernel, X = joined(Categorical, inner, numbers, count, rng)
    A = kernel.embed(X)
    codes, radii = X[:, numbers:], A[:, -count:]
    apart = ((codes[:, None] != codes) * (radii[:, None] + radii)).sum(axis=2)
    expected = PROFILES[inner](np.c_[X[:, :numbers], np.zeros(300)]) * np.exp(-apart)
    assert kernel.fused.serves(A, A)
    assert_allclose(kernel.block(A, A), expected, atol=1e-7)
    assert_allclose(kernel.block(*[A.astype(np.float32)] * 2), expected, atol=1e-5)

    G, U = rng.normal(size=(300, 300)), np.zeros_like(A)
    U[:, :numbers], U[:, -count:] = rng.normal(size=(300, numbers)), radii
    ends = [np.vdot(G + G.T, kernel.block(A + t * U, A + t * U)) for t in (1e-7, -1e-7)]
    slope = np.vdot(kernel.differentiated_gram(A)[1](G + G.T)[1], U)
    assert slope == pytest.approx((ends[0] - ends[1]) / 2e-7, rel=1e-3)


def test_the_city_block_slope_where_equal_values_move_alike():
    rng = np.random.default_rng(0)
    A, G = rng.integers(4, size=(150, 40)) / 40, rng.normal(size=(150, 150))
    U, kernel = np.sin(200 * A + np.arange(40)), PROFILES[Laplacian]
    ends = [np.vdot(G + G.T, kernel(A + t * U)) for t in (1e-6, -1e-6)]
    slope = np.vdot(Laplacian().differentiated_gram(A)[1](G + G.T)[1], U)
    assert slope == pytest.approx((ends[0] - ends[1]) / 2e-6, rel=1e-6)


@pytest.mark.parametrize("inner", PROFILES)
@pytest.mark.parametrize("shape", [(1,), (32,), (70, 1), (70, 2)])
def test_the_product_at_one_row(inner, shape):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(shape[0] + 1, 7)) / 3, rng.normal(size=shape)
    found, expected = inner().product(X[:1], X[1:], weights), PROFILES[inner](X)[:1, 1:]
    assert_allclose(found, expected @ weights, atol=1e-13, strict=True)


@pytest.mark.parametrize("shape", [(300,), (300, 2)])
def test_sums_by_level_equal_the_matrix_even_at_new_levels(shape):
    rng = np.random.default_rng(0)
    kernel, X = joined(AdditiveCategorical, Linear, 2, 3, rng)
    X[::7, -1] = X[::5, -2] = -1
    A, weights = kernel.embed(X), rng.normal(size=shape)
    assert_allclose(
        kernel.product(A[:40], A, weights), kernel.block(A[:40], A) @ weights
    )


@pytest.mark.parametrize("inner", PROFILES)
@pytest.mark.parametrize("rows", [3, 32, 65, 300])
def test_products_equal_the_matrix_at_any_number_of_rows(inner, rows, monkeypatch):
    monkeypatch.setattr(fused, "_TASK_WORK", 2**12)
    rng = np.random.default_rng(0)
    kernel, X = joined(Categorical, inner, 5, 2, rng)
    B, weights = kernel.embed(X), 1e50 * rng.normal(size=300)
    A, matrix = B[:rows], kernel.block(B, B)
    expected = matrix[:rows] @ weights
    assert_allclose(kernel.product(A, B, weights), expected, atol=1e37)
    assert_allclose(
        kernel.product(A.astype("f"), B.astype("f"), weights), expected, atol=1e45
    )
    own = weights[:rows]
    assert_allclose(kernel.product(A, A, own), matrix[:rows, :rows] @ own, atol=1e37)


@pytest.mark.parametrize(("dtype", "most"), [(np.float32, 40), (np.float64, 300)])
def test_the_exponential_has_all_its_digits(dtype, most):
    x = np.linspace(0, most, 10_001, dtype=dtype)
    errors = np.abs(decay(x.copy()) / np.exp(-x.astype(np.float64)) - 1)
    assert (errors < np.finfo(dtype).eps * (3 + x)).all()
    ends = decay(np.array([0, -1e-9, np.inf, np.nan], dtype))
    assert_allclose(ends, [1, 1, 0, np.nan], rtol=0, atol=1e-17)
