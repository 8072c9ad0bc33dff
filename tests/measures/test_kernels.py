"""Each kernel's and each warp's closed forms, against differences of its values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from sklearn_rkbs.measures import kernels
from sklearn_rkbs.measures._chain_rule import as_input_map
from sklearn_rkbs.measures.learned import Clip, Warp

SMOOTH = [
    kernels.Gaussian(),
    kernels.Linear(),
    kernels.Sinc(),
    *(kernels.MaternKernel(nu=nu) for nu in (1.5, 2.5, 3.2)),
    kernels.Polynomial(0.5),
    kernels.Cosine(),
    kernels.ChiSquared(),
    kernels.as_kernel(lambda X, Y: np.exp(X @ Y.T / 4)),
]
ROUGH = [kernels.Laplacian(), kernels.MaternKernel(nu=0.5)]
A, B, U, V = np.random.default_rng(0).uniform(0.5, 2, (4, 6, 3))


def slope(function, step=1e-4):
    return (function(step) - function(-step)) / (2 * step)


@pytest.mark.parametrize("kernel", SMOOTH + ROUGH, ids=lambda k: type(k).__name__)
def test_first_derivatives_follow_the_values(kernel):
    expected = slope(lambda t: kernel.block(A + t * U, B))
    assert_allclose(kernel.derivative(A, U, B, None), expected, atol=1e-5)
    along = np.vecdot(kernel.gradient(A, B, V), U[:, None])
    assert_allclose(along, expected @ V, atol=1e-5)

    gram, gradient = kernel.differentiated_gram(A)
    G = B @ B.T
    assert_allclose(gram, kernel.block(A, A))
    change = slope(lambda t: np.vdot(G, kernel.block(A + t * U, A + t * U)))
    assert gradient(G)[0] == pytest.approx(np.vdot(G, gram))
    assert np.vdot(gradient(G)[1], U) == pytest.approx(change, rel=1e-5)
    assert kernel.is_smooth(A) == (kernel in SMOOTH)


@pytest.mark.parametrize("kernel", SMOOTH + ROUGH, ids=lambda k: type(k).__name__)
def test_integers_give_the_matrix_of_floats(kernel):
    whole = np.abs(3 * A).astype(int)
    assert_allclose(kernel(whole), kernel(whole.astype(float)))


def test_directions_count_as_further_columns():
    scale, columns, directions = np.array([2.0, 0.5]), np.array([0, 2]), V[:2]
    kernel = kernels.Linear(scale, columns=columns, directions=directions)
    matrix = np.diag(scale) @ np.c_[np.eye(2), directions]
    same = kernels.Linear(matrix, columns=columns)
    assert_allclose(kernel(A, B), same(A, B))
    assert_allclose(kernel.embed(sparse.csr_array(A)).toarray(), same.embed(A))
    slopes, (found, expected) = same.embed(U), np.zeros((2, *A.shape))
    kernel.add_input_gradient(found, slopes)
    same.add_input_gradient(expected, slopes)
    assert_allclose(found, expected)


@pytest.mark.parametrize("kernel", SMOOTH, ids=lambda k: type(k).__name__)
def test_mixed_derivatives_follow_the_values(kernel):
    expected = slope(lambda s: slope(lambda t: kernel.block(A + t * U, B + s * V)))
    assert_allclose(kernel.derivative(A, U, B, V), expected, atol=1e-4)


class Squares:
    def transform(self, X):
        return np.c_[X**2, X[:, 0] * X[:, 1]]


@pytest.mark.parametrize(
    "warp",
    [
        Warp(3, [0, 2], [[0, 1]] * 2, [[[0, 2], [0, 1]]], [[[2, 0.5], [1, 3]]]),
        Clip(np.ones(3), np.full(3, 1.5)),
        Squares(),
    ],
    ids=lambda warp: type(warp).__name__,
)
def test_warps_carry_their_derivative(warp):
    warp = as_input_map(warp)
    moved = slope(lambda t: warp.transform(A + t * U))
    assert_allclose(warp.push_forward(A, U), moved, atol=1e-7)
    along = np.vecdot(warp.pull_back(A, moved[:, None])[:, 0], U)
    assert_allclose(along, np.vecdot(moved, moved), atol=1e-6)
