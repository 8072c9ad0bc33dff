"""Positive semidefinite matrices on feature space, known by their roots."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from sklearn_rkbs._backend.arrays import Array, Vector, like
from sklearn_rkbs._linalg.elementwise import inner_products


class Metric(Protocol):
    """A positive semidefinite M = R R' on feature space, applied to rows."""

    def root(self, rows: Array) -> Array:
        """Return ``rows @ R``."""

    def root_transposed(self, rows: Array) -> Array:
        """Return ``rows @ R.T``."""

    def split(self) -> tuple[Vector, Vector, float]:
        """Return d, v and c with M = D inv(I + c v v') D, where D = diag(d)."""

    def products(self, left: Array, right: Array) -> Array:
        """Return ``left @ M @ right.T``, without making sparse rows dense."""


@dataclass(frozen=True)
class DiagonalMetric:
    """The metric whose root scales each feature; by default, the identity."""

    scales: Vector | None = None

    def root(self, rows: Array) -> Array:
        """Return ``rows @ R``."""
        return rows if self.scales is None else rows * like(self.scales, rows)

    root_transposed = root

    def split(self) -> tuple[Vector, Vector, float]:
        """As ``Metric.split``."""
        assert self.scales is not None
        return self.scales, np.zeros_like(self.scales), 0.0

    def products(self, left: Array, right: Array) -> Array:
        """As ``Metric.products``."""
        return inner_products(self.root(left), self.root(right))
