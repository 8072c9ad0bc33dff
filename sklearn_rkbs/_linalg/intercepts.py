"""A design matrix with an intercept for each group of rows."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_rkbs._backend.arrays import Indices, Vector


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

    def __getitem__(self, rows: Any) -> "Intercepts":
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
        if (np.abs(rise - fall) <= 1e-14 * (rise + fall)).all():
            return a
        least = np.minimum(rise, fall)
        return up * (self @ ratio(least, rise)) - down * (self @ ratio(least, fall))


class GroupwiseInverse(ABC):
    """An approximate inverse that never mixes rows with different intercepts."""

    @abstractmethod
    def __call__(self, values: Vector) -> Vector:
        """Apply the inverse."""


def ratio(top: Vector, bottom: Vector) -> Vector:
    """Divide, with 0 wherever the divisor is 0."""
    return np.divide(top, bottom, out=np.zeros_like(top), where=bottom != 0)
