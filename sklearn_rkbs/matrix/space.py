"""What the spaces of matrices share: how the solver sees them through observations."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sklearn_rkbs._linalg.arrays import Indices, Vector
from sklearn_rkbs._linalg.gram import Attempt, FeatureGram, Gram
from sklearn_rkbs._linalg.rows import RowMatrix
from sklearn_rkbs._solver import Element, Space
from sklearn_rkbs.matrix.observations import Observations

# Beyond these the Hessian is not factored, and conjugate gradients work alone.
_MOST_FEATURE_ENTRIES = 2**25
_MOST_ITERATIONS = 2000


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
    def bend(self, change: Vector) -> Vector:
        """Return the derivative of ``matrix`` along a change of A."""

    @abstractmethod
    def features(self, left: Vector, right: Vector) -> Vector:
        """Return F with F F' the Hessian, for the observations left_j' W right_j."""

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
        change = self.element.bend(self.observations.lift(values))
        return self.observations.read(change)

    def restrict(self, rows: Indices | None) -> Gram:
        if rows is None:
            return self
        return MatrixGram(self.observations.restrict(rows), self.element, self.single)

    @cached_property
    def mean_diagonal(self) -> float:
        signs = np.random.default_rng(0).choice([-1.0, 1.0], self.size)
        lifted = self.observations.lift(signs)
        return max(float(np.vdot(lifted, self.element.bend(lifted))), 0.0) / self.size

    def inverses(self, ridge: Vector) -> Iterator[Attempt]:
        """Iterate for as long as a factorisation would take, and only then factor."""
        diagonal, _ = next(super().inverses(ridge))
        entries = self.size * self.element.width
        if entries > _MOST_FEATURE_ENTRIES:
            yield diagonal, _MOST_ITERATIONS
            return
        factoring = entries * (min(self.size, self.element.width) + 300)
        yield diagonal, int(factoring / (3 * self.observations.work + 2e6))
        features = self.element.features(*self.observations.factors())
        yield from FeatureGram(RowMatrix(features, features.shape[1])).inverses(ridge)


def outer_rows(left: Vector, right: Vector) -> Vector:
    """Return the flattened outer product of each pair of rows."""
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), -1)
