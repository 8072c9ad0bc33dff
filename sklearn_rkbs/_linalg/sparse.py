"""Gram matrices of wide, sparse features, such as the words of texts.

A product costs one pass over the entries, and rows that share few features are nearly
orthogonal. So plain iterations converge long before a factor could be built.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sklearn_rkbs._backend.arrays import Array, Indices, Vector
from sklearn_rkbs._linalg.elementwise import squared_lengths
from sklearn_rkbs._linalg.gram import FeatureGram
from sklearn_rkbs._linalg.preconditioners import Attempt, DiagonalInverse

# With fewer columns, a factor in their space costs no more than iterating.
_WIDE = 1000
# With a larger share of its entries filled, dense products are about as fast.
_FULLEST = 0.2


def is_wide_and_sparse(matrix: Array) -> bool:
    """Tell whether a matrix on the host has many columns and is mostly 0."""
    is_sparse = sparse.issparse(matrix)
    if matrix.shape[1] <= _WIDE or not (is_sparse or isinstance(matrix, np.ndarray)):
        return False
    filled = matrix.nnz if is_sparse else np.count_nonzero(matrix)
    return bool(filled <= _FULLEST * matrix.shape[0] * matrix.shape[1])


def with_entries(matrix: Array, entries: Vector) -> Array:
    """Return a CSR matrix with other values in the same places."""
    return sparse.csr_array((entries, matrix.indices, matrix.indptr), matrix.shape)


def without_empty_columns(matrix: Array) -> tuple[Array, Indices]:
    """Return a CSR matrix less its empty columns, and the others' numbers."""
    used = np.zeros(matrix.shape[1], dtype=bool)
    used[matrix.indices] = used[0] = True  # A matrix needs a column.
    places = used.cumsum(dtype=matrix.indices.dtype) - 1
    parts = matrix.data, places[matrix.indices], matrix.indptr
    shape = matrix.shape[0], int(places[-1]) + 1
    return sparse.csr_array(parts, shape), np.flatnonzero(used)


class Roots(NamedTuple):
    """The matrix ``rows @ rows.T - outer(less, less)``."""

    rows: Array
    #: The transpose of ``rows``, on the same memory.
    columns: Array
    less: Vector


@dataclass
class SparseGram(FeatureGram):
    """A ``FeatureGram`` of stored CSR features, each of them a group of its own."""

    @cached_property
    def roots(self) -> Roots:
        """The matrix with its metric worked into the features."""
        matrix, (scales, axis, weight) = self.features.source, self.metric.split()
        rows = with_entries(matrix, matrix.data * scales[matrix.indices])
        return Roots(rows, rows.T, rows @ axis * (weight / (1 + weight)) ** 0.5)

    @cached_property
    def diagonal(self) -> Vector:
        """The entry of each row with itself."""
        return np.maximum(squared_lengths(self.roots.rows) - self.roots.less**2, 0)

    @cached_property
    def mean_diagonal(self) -> float:
        return float(self.diagonal.mean())

    def multiply(self, values: Vector, columns: Indices | None = None) -> Vector:
        if columns is not None:
            values = np.bincount(columns, values, self.size)
        rows, transposed, less = self.roots
        return rows @ (transposed @ values) - less * (less @ values)

    def inverses(self, ridge: Vector) -> Iterator[Attempt]:
        yield Attempt(DiagonalInverse(1 / (ridge + self.diagonal)))
        yield from super().inverses(ridge)
