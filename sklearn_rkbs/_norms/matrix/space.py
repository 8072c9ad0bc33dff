"""What the spaces of matrices share: how the solver sees them through observations."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from sklearn_rkbs._backend.arrays import Indices, Vector
from sklearn_rkbs._backend.caching import cached_property
from sklearn_rkbs._linalg.gram import Attempt, FeatureGram, Gram
from sklearn_rkbs._linalg.intercepts import GroupwiseInverse
from sklearn_rkbs._linalg.rows import RowMatrix
from sklearn_rkbs._norms.matrix.observations import Entries, Observations
from sklearn_rkbs._solver import Element, Space

# Beyond these the Hessian is not factored, and conjugate gradients work alone.
_MOST_FEATURE_ENTRIES = 2**25
_MOST_COLUMNWISE_ENTRIES = 2**24
# The most iterations with one inverse, however dear the next is.
_MOST_ITERATIONS = 2000
# What Python's own work costs, in multiplications: for an iteration, and for a column.
_ITERATION_OVERHEAD, _COLUMN_OVERHEAD = 2e6, 3e5
# Woodbury's identity subtracts nearly equal terms, so it needs this relative ridge.
_LEAST_RIDGE = 1e-13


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

        inverse, _ = next(super().inverses(ridge))
        if isinstance(observations, Entries) and columnwise_cost(observations) < cost:
            yield inverse, 10 + budget(columnwise_cost(observations))
            inverse = ColumnwiseInverse(observations, element.row_gains(), ridge)
        yield inverse, budget(cost)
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
