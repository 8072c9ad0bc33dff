"""The unpenalised terms: a matrix, or an intercept for each group of rows."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, TypeGuard

import numpy as np

from sklearn_rkbs._backend.arrays import Indices, Vector

# An imbalance of this share of its terms is the rounding of their sum.
_BALANCED = 1e-14
# A dual vector that must shrink by more than this to balance is mere noise.
_MOST_SHRINKAGE = 1e-6


@dataclass(frozen=True)
class Intercepts:
    """The matrix with a 1 in column ``groups[j]`` of row j, never written down.

    Its columns do not overlap, so every system in the offsets is diagonal.
    """

    groups: Indices
    count: int

    # Makes ``vector @ self`` come here rather than go to NumPy.
    __array_ufunc__ = None

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the matrix."""
        return len(self.groups), self.count

    @property
    def size(self) -> int:
        """The number of entries of the matrix."""
        return len(self.groups) * self.count

    def __len__(self) -> int:
        return len(self.groups)

    def __getitem__(self, rows: Any) -> Intercepts:
        return Intercepts(self.groups[rows], self.count)

    def __matmul__(self, offsets: Vector) -> Vector:
        return offsets[self.groups]

    def __rmatmul__(self, values: Vector) -> Vector:
        return np.asarray(np.bincount(self.groups, values, self.count), np.float64)

    def dense(self) -> Vector:
        """Return the matrix."""
        return np.asarray(self.groups[:, None] == np.arange(self.count), np.float64)

    def means(self, values: Vector, weights: Vector) -> Vector:
        """Return the weighted mean of each group; 0 for an empty one."""
        return ratio((weights * values) @ self, weights @ self)

    def balanced(self, a: Vector) -> Vector:
        """Return a with each group's heavier sign shrunk, so that it sums to 0."""
        up, down = np.maximum(a, 0), np.maximum(-a, 0)
        rise, fall = up @ self, down @ self
        if (np.abs(rise - fall) <= _BALANCED * (rise + fall)).all():
            return a
        least = np.minimum(rise, fall)
        return up * (self @ ratio(least, rise)) - down * (self @ ratio(least, fall))


#: The unpenalised terms, of shape (n, k). A column of ones is an intercept.
type Design = Vector | Intercepts


def is_separable(design: Design) -> TypeGuard[Intercepts]:
    """Tell whether each row has one offset, so that each can be found on its own."""
    return isinstance(design, Intercepts)


def as_matrix(design: Design) -> Vector:
    """Return the design written out."""
    return design.dense() if isinstance(design, Intercepts) else design


def least_squares(design: Design, targets: Vector, weights: Vector) -> Vector:
    """Return the offsets of the weighted least-squares fit."""
    if isinstance(design, Intercepts):
        return design.means(targets, weights)
    weighted = design.T * weights
    return np.linalg.lstsq(weighted @ design, weighted @ targets)[0]


def balanced(design: Design, a: Vector) -> Vector:
    """Return a with entries shrunk toward 0, so that ``a @ design`` is 0."""
    if isinstance(design, Intercepts):
        return design.balanced(a)
    sizes, imbalance = np.abs(a), a @ design
    if (np.abs(imbalance) <= _BALANCED * (sizes @ np.abs(design))).all():
        return a
    shift = np.linalg.lstsq((design.T * sizes) @ design, imbalance)[0]
    factors = 1 - np.sign(a) * (design @ shift)
    if factors.min() < 0 or factors[sizes > 0].max() < _MOST_SHRINKAGE:
        return np.zeros_like(a)
    return a * (factors / factors[sizes > 0].max())


class GroupwiseInverse(ABC):
    """An approximate inverse that never mixes rows with different intercepts."""

    @abstractmethod
    def __call__(self, values: Vector) -> Vector:
        """Apply the inverse."""


def ratio(top: Vector, bottom: Vector) -> Vector:
    """Divide, with 0 wherever the divisor is 0."""
    return np.divide(top, bottom, out=np.zeros_like(top), where=bottom != 0)
