"""The routines that work in place on blocks, against NumPy's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklearn_rkbs._linalg import lapack


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    sizes = {"_SMALL_TRIANGLE": 4, "_THREADED": 12, "_PANEL": 5, "_STRIP": 6}
    for name, size in sizes.items():
        monkeypatch.setattr(lapack, name, size)


@pytest.mark.parametrize("size", [1, 2, 11, 47])
def test_a_block_is_inverted_and_its_surroundings_are_left(size):
    roots = np.random.default_rng(0).normal(size=(size, 2 * size))
    whole = np.full((size + 3, size + 3), 7.0, order="F")
    block = whole[1:-2, 2:-1]
    block[:] = 0
    lapack.add_square(block, 0.5, np.asfortranarray(roots))
    assert lapack.factor(block)
    assert_allclose(np.tril(block), np.linalg.cholesky(roots @ roots.T / 2), atol=1e-12)
    lapack.invert_factored(block)
    expected = np.linalg.inv(roots @ roots.T / 2)
    assert_allclose(np.tril(block), np.tril(expected), atol=1e-12)
    block[:] = 7
    assert (whole == 7).all()
