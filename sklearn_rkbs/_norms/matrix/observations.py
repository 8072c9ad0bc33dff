"""Observations u_j' W v_j of a matrix W, and their adjoint."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from sklearn_rkbs._backend.arrays import Array, Indices, Vector
from sklearn_rkbs._backend.caching import cached_property
from sklearn_rkbs._backend.threads import block_entries, spans

# From this share of observed entries, BLAS on all of them beats gathering.
_DENSE_SHARE = 0.03


class Observations(ABC):
    """A linear map from matrices to vectors, with a rank-one matrix W_j per entry."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of observations."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The shape of W."""

    @property
    @abstractmethod
    def work(self) -> float:
        """The cost of one ``read``, in multiplications at the speed of BLAS."""

    @abstractmethod
    def read(self, matrix: Vector) -> Vector:
        """Return u_j' W v_j for each j."""

    @abstractmethod
    def lift(self, a: Vector) -> Vector:
        """Return sum_j a_j u_j v_j'."""

    @abstractmethod
    def restrict(self, kept: Indices) -> "Observations":
        """Return the given observations only."""

    @abstractmethod
    def factors(self) -> tuple[Vector, Vector]:
        """Return the u_j and the v_j, as rows."""

    @property
    def halved(self) -> "Observations":
        """The same map in float32, where that pays."""
        return self


@dataclass(frozen=True)
class Entries(Observations):
    """Some entries of ``left @ W @ right.T``. A factor of None is the identity."""

    left: Vector | None
    right: Vector | None
    rows: Indices
    columns: Indices
    #: The shape of the product.
    grid: tuple[int, int]
    #: Whether ``right`` is so far from the identity that no column stands alone.
    entangled: bool = False

    @property
    def size(self) -> int:
        return len(self.rows)

    @property
    def shape(self) -> tuple[int, int]:
        return (
            self.grid[0] if self.left is None else self.left.shape[1],
            self.grid[1] if self.right is None else self.right.shape[1],
        )

    @property
    def work(self) -> float:
        entries = min(self.grid[0] * self.grid[1], self.size / _DENSE_SHARE)
        on_right = 0 if self.right is None else self.right.size
        return self.shape[0] * (entries + on_right)

    def read(self, matrix: Vector) -> Vector:
        half = matrix if self.right is None else matrix @ self.right.T
        if self.left is None:
            return half.take(self._positions)
        if self._is_dense:
            return (self.left @ half).take(self._positions)
        half = np.ascontiguousarray(half.T)
        return paired_products(self.left, self.rows, half, self.columns)

    def lift(self, a: Vector) -> Vector:
        if self.left is None or self._is_dense:
            cells = self.grid[0] * self.grid[1]
            table: Array = np.bincount(self._positions, a, cells).reshape(self.grid)
        else:
            table = sparse.coo_array((a, (self.rows, self.columns)), self.grid)
        half: Vector = table if self.left is None else (table.T @ self.left).T
        return half if self.right is None else half @ self.right

    def restrict(self, kept: Indices) -> "Entries":
        return replace(self, rows=self.rows[kept], columns=self.columns[kept])

    def factors(self) -> tuple[Vector, Vector]:
        return (
            _rows_of(self.left, self.rows, self.grid[0]),
            _rows_of(self.right, self.columns, self.grid[1]),
        )

    @cached_property
    def _positions(self) -> Indices:
        return self.rows * self.grid[1] + self.columns

    @property
    def _is_dense(self) -> bool:
        return self.size >= _DENSE_SHARE * self.grid[0] * self.grid[1]


def paired_products(
    left: Vector, rows: Indices, right: Vector, columns: Indices
) -> Vector:
    """Return ``(left @ right.T)[rows, columns]`` without forming the product."""
    parts = [
        np.einsum("ij,ij->i", left.take(rows[span], 0), right.take(columns[span], 0))
        for span in spans(len(rows), block_entries(left) // (4 * left.shape[1] + 1))
    ]
    return np.concatenate(parts)


def _rows_of(factor: Vector | None, indices: Indices, size: int) -> Vector:
    if factor is None:
        return np.asarray(indices[:, None] == np.arange(size), dtype=np.float64)
    return factor[indices]
