"""How the solver sees a space of matrices W: through observations u_j' W v_j."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from sklearn_rkbs._backend.arrays import Array, Indices, Vector
from sklearn_rkbs._backend.threads import block_entries, spans
from sklearn_rkbs._linalg.gram import FeatureGram, Gram
from sklearn_rkbs._linalg.intercepts import GroupwiseInverse
from sklearn_rkbs._linalg.preconditioners import Attempt
from sklearn_rkbs._linalg.rows import RowMatrix
from sklearn_rkbs._solver import Element, Space

# From this share of observed entries, BLAS on all of them beats gathering.
_DENSE_SHARE = 0.03
# Beyond these the Hessian is not factored, and conjugate gradients work alone.
_MOST_FEATURE_ENTRIES = 2**25
_MOST_COLUMNWISE_ENTRIES = 2**24
# The most iterations with one inverse, however dear the next is.
_MOST_ITERATIONS = 2000
# What Python's own work costs, in multiplications: for an iteration, and for a column.
_ITERATION_OVERHEAD, _COLUMN_OVERHEAD = 2e6, 3e5
# Woodbury's identity subtracts nearly equal terms, so it needs this relative ridge.
_LEAST_RIDGE = 1e-13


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
    def restrict(self, kept: Indices) -> Observations:
        """Return the given observations only."""

    @abstractmethod
    def factors(self) -> tuple[Vector, Vector]:
        """Return the u_j and the v_j, as rows."""

    @property
    def halved(self) -> Observations:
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

    def restrict(self, kept: Indices) -> Entries:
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


@dataclass(frozen=True)
class MatrixSpace(Space):
    """Matrices W under some norm. The dual vector a stands for A = sum_j a_j W_j."""

    observations: Observations

    def lift(self, a: Vector) -> Vector:
        return self.observations.lift(a)


class MatrixElement(Element):
    """The gradient of the energy with respect to A."""

    space: MatrixSpace
    matrix: Vector

    @abstractmethod
    def hessian_product(self, change: Vector) -> Vector:
        """Return the derivative of ``matrix`` along a change of A."""

    @abstractmethod
    def features(self, left: Vector, right: Vector) -> Vector:
        """Return F with F F' the Hessian, for the observations left_j' W right_j."""

    def row_gains(self) -> Vector:
        """Return a B for which ``B @ B.T @ change`` is roughly the Hessian product."""
        return np.eye(len(self.matrix))

    @property
    def width(self) -> int:
        """About the number of columns of ``features``."""
        return self.matrix.size

    @cached_property
    def values(self) -> Vector:
        return self.space.observations.read(self.matrix)

    def curvature(self, single: bool) -> Gram:
        observations = self.space.observations
        seen = observations.halved if single else observations
        return MatrixGram(seen, self, single=seen is not observations)


@dataclass
class MatrixGram(Gram):
    """The Hessian of the energy in a, applied through matrices of the size of W."""

    observations: Observations
    element: MatrixElement
    single: bool = False

    def __post_init__(self) -> None:
        self.size = self.observations.size

    def multiply(self, values: Vector, columns: Indices | None = None) -> Vector:
        if columns is not None:
            values = np.asarray(np.bincount(columns, values, self.size))
        change = self.element.hessian_product(self.observations.lift(values))
        return self.observations.read(change)

    def restrict(self, rows: Indices | None) -> Gram:
        if rows is None:
            return self
        return MatrixGram(self.observations.restrict(rows), self.element, self.single)

    @cached_property
    def mean_diagonal(self) -> float:
        signs = np.random.default_rng(0).choice([-1.0, 1.0], self.size)
        lifted = self.observations.lift(signs)
        trace = float(np.vdot(lifted, self.element.hessian_product(lifted)))
        return max(trace, 0.0) / self.size

    def inverses(self, ridge: Vector) -> Iterator[Attempt]:
        """Iterate with each inverse for as long as building the next would take."""
        observations, element = self.observations, self.element
        entries = self.size * element.width
        factorable = entries <= _MOST_FEATURE_ENTRIES
        cost = entries * (min(self.size, element.width) + 300) if factorable else np.inf

        def budget(multiplications: float) -> int:
            steps = multiplications / (3 * observations.work + _ITERATION_OVERHEAD)
            return int(min(steps, _MOST_ITERATIONS))

        inverse = next(super().inverses(ridge)).inverse
        if isinstance(observations, Entries) and columnwise_cost(observations) < cost:
            yield Attempt(inverse, 10 + budget(columnwise_cost(observations)))
            inverse = ColumnwiseInverse(observations, element.row_gains(), ridge)
        yield Attempt(inverse, budget(cost))
        if factorable:
            F = element.features(*observations.factors())
            yield from FeatureGram(RowMatrix(F, F.shape[1])).inverses(ridge)


def columnwise_cost(entries: Entries) -> float:
    """Return the multiplications that the inverse takes to build, if it serves."""
    width, count = entries.shape[0], entries.grid[1]
    if (
        entries.left is None
        or entries.entangled
        or count * width**2 > _MOST_COLUMNWISE_ENTRIES
    ):
        return np.inf
    return width**2 * (entries.size + 10 * count * width) + _COLUMN_OVERHEAD * count


class ColumnwiseInverse(GroupwiseInverse):
    """The inverse of the blocks within a column, for the Hessian dA -> B B' dA.

    It treats each column of the table as a ridge regression, which takes out the
    conditioning of the inputs, such as columns of X in different units.
    """

    def __init__(self, entries: Entries, root: Vector, ridge: Vector) -> None:
        assert entries.left is not None
        features, count = entries.left @ root, entries.grid[1]
        self._entries = replace(entries, left=features, right=None)
        right = entries.right
        gains = np.ones(count) if right is None else np.einsum("ij,ij->i", right, right)
        rounding = _LEAST_RIDGE * gains.max() * np.vdot(features, features)
        self._weights = 1 / np.maximum(ridge, rounding)
        order = np.argsort(entries.columns, kind="stable")
        ends = np.bincount(entries.columns, minlength=count).cumsum()
        roots = np.sqrt(self._weights * gains[entries.columns])
        moments = np.empty((count, root.shape[1], root.shape[1]))
        for moment, own in zip(moments, np.split(order, ends[:-1]), strict=True):
            scaled = features[entries.rows[own]] * roots[own, None]
            np.matmul(scaled.T, scaled, out=moment)
        moments += np.eye(root.shape[1])
        self._inverses = np.linalg.inv(moments) * gains[:, None, None]

    def __call__(self, values: Vector) -> Vector:
        sums = self._entries.lift(self._weights * values)
        fits = (self._inverses @ sums.T[:, :, None])[:, :, 0].T
        return self._weights * (values - self._entries.read(fits))


def outer_rows(left: Vector, right: Vector) -> Vector:
    """Return the flattened outer product of each pair of rows."""
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), -1)
