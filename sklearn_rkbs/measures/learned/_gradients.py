"""Kernel matrices of embedded rows, each with its derivative in those rows.

Each function returns the matrix K and a function that takes a symmetric G and returns
the gradient of ``sum(G * K)``.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from sklearn_rkbs._backend.arrays import Vector
from sklearn_rkbs._linalg.compiled import compiled
from sklearn_rkbs._linalg.elementwise import (
    city_block_distances,
    decay,
    squared_distances,
)

Differentiated: TypeAlias = tuple[Vector, Callable[[Vector], Vector]]


def linear(rows: Vector) -> Differentiated:
    """The kernel of ``Linear``."""
    return rows @ rows.T.copy(), lambda G: 2 * (G @ rows)


def gaussian(rows: Vector) -> Differentiated:
    """The kernel of ``Gaussian``."""
    gram = decay(squared_distances(rows, rows))
    return gram, lambda G: -4 * _pulls(rows, G * gram)


def matern(rows: Vector) -> Differentiated:
    """The kernel of ``MaternKernel`` with nu = 1.5."""
    scaled = np.sqrt(3) * rows
    gram = squared_distances(scaled, scaled)
    np.sqrt(np.abs(gram, out=gram), out=gram)
    falling = decay(gram.copy())
    gram += 1
    gram *= falling
    return gram, lambda G: -6 * _pulls(rows, G * falling)


def laplacian(rows: Vector) -> Differentiated:
    """The kernel of ``Laplacian``."""
    gram = decay(city_block_distances(rows, rows))

    def gradient(G: Vector) -> Vector:
        out = np.zeros((rows.shape[1], len(rows)))
        _add_signed_sums(rows.T.copy(), G * gram, out)
        return -2 * out.T

    return gram, gradient


def _pulls(rows: Vector, strengths: Vector) -> Vector:
    """Return sum_j strengths[i, j] * (rows[i] - rows[j]) for each i."""
    return strengths.sum(axis=1)[:, None] * rows - strengths @ rows


@compiled
def _add_signed_sums(columns: Vector, strengths: Vector, out: Vector) -> None:
    """Add sum_i strengths[i, j] * sign(columns[k, j] - columns[k, i]) to out[k, j]."""
    width, size = columns.shape
    for i in range(size):
        row = strengths[i]
        for k in range(width):
            column, total = columns[k], out[k]
            pivot = column[i]
            for j in range(size):
                value, strength = column[j], row[j]
                above = strength if value > pivot else 0.0
                total[j] += above - (strength if value < pivot else 0.0)
