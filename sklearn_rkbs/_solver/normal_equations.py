"""The linear system of an interior-point step, by its rows or by its columns.

With features F, a design Z, a curvature for each row and a rate for each column, it is

    da = pushes - curvature * (F dg + Z db),
    dg = rates * (F' da + pulls),
    Z' da = -imbalance.

Eliminating da leaves a matrix with a row for each column, and eliminating dg one with a
row for each row. The smaller is factored.
"""

from collections.abc import Callable

import numpy as np

from sklearn_rkbs._backend.arrays import Vector, to_host
from sklearn_rkbs._linalg.factors import equilibrated_inverse
from sklearn_rkbs._linalg.rows import RowMatrix
from sklearn_rkbs._solver.group_newton import LossModel

#: Maps the pushes, the pulls and the imbalance to dg, db and ``F dg + Z db``.
type Solve = Callable[[Vector, Vector, Vector], tuple[Vector, Vector, Vector]]


def factor(
    features: RowMatrix, design: Vector, curvature: Vector, rates: Vector
) -> Solve:
    """Return what solves the system."""
    eliminate = _by_rows if features.size < features.width else _by_columns
    return eliminate(features, design, curvature, rates)


def _by_columns(
    features: RowMatrix, design: Vector, curvature: Vector, rates: Vector
) -> Solve:
    model = LossModel(features, design, curvature)
    inverse = _inverse(model.hessian, 1 / rates)

    def solve(
        pushes: Vector, pulls: Vector, imbalance: Vector
    ) -> tuple[Vector, Vector, Vector]:
        descent, shift = model.descent(pushes, imbalance)
        dg = inverse(descent + pulls)
        db = shift - model.coupling @ dg
        return dg, db, features.dot(dg) + design @ db

    return solve


def _by_rows(
    features: RowMatrix, design: Vector, curvature: Vector, rates: Vector
) -> Solve:
    inverse = _inverse(to_host(features.transposed.moment(rates)), 1 / curvature)
    cross = np.reshape([inverse(column) for column in design.T], design.T.shape)
    complement = np.linalg.pinv(cross @ design, hermitian=True)

    def solve(
        pushes: Vector, pulls: Vector, imbalance: Vector
    ) -> tuple[Vector, Vector, Vector]:
        da = inverse(pushes / curvature - features.dot(rates * pulls))
        db = complement @ (da @ design + imbalance)
        da -= db @ cross
        dg = rates * (features.transposed_dot(da) + pulls)
        # The product with dg would carry its rounding errors, times the curvature.
        return dg, db, (pushes - da) / curvature

    return solve


def _inverse(matrix: Vector, diagonal: Vector) -> Callable[[Vector], Vector]:
    matrix.flat[:: len(matrix) + 1] += diagonal
    return equilibrated_inverse(matrix, 0.0)
