"""A lone linear band on wide, sparse rows, whose matrix is never written down."""

import numpy as np

from sklearn_rkbs._backend.arrays import Array, Indices, Vector
from sklearn_rkbs._linalg.gram import Gram
from sklearn_rkbs._linalg.metric import DiagonalMetric
from sklearn_rkbs._linalg.rows import RowMatrix
from sklearn_rkbs._linalg.sparse import SparseGram, without_empty_columns
from sklearn_rkbs._norms.components import Components
from sklearn_rkbs._norms.weighting import HessianTerms


class LinearComponent(Components):
    """The one kernel ``rows @ rows.T``, for a CSR matrix."""

    def __init__(self, rows: Array) -> None:
        # A pair of classes uses few of the words.
        self.rows, self.size = without_empty_columns(rows)[0], rows.shape[0]

    def lift(self, a: Vector) -> Vector:
        return self.rows.T @ a

    def squares(self, a: Vector, lifted: Vector) -> Vector:
        return np.array([lifted @ lifted])

    def values(self, lifted: Vector, eta: Vector) -> Vector:
        return eta[0] * (self.rows @ lifted)

    def curvature(
        self, lifted: Vector, eta: Vector, terms: HessianTerms | None, single: bool
    ) -> Gram:
        metric = DiagonalMetric(np.full(len(lifted), eta[0] ** 0.5))
        return SparseGram(RowMatrix(self.rows, len(lifted)), metric)

    def restrict(self, rows: Indices | None) -> Components:
        return self if rows is None else LinearComponent(self.rows[rows])
