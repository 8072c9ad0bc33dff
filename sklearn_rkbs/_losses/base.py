"""What the solver needs of a convex loss, bound to its targets and sample weights.

A loss is a function of the vector z of predictions. Its dual variable a is minus a
subgradient, so a_j > 0 asks for a larger z_j.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from sklearn_rkbs._backend.arrays import Vector

#: An orthogonal matrix with an axis in each row, and a curvature for each axis.
type Axes = tuple[sparse.csr_array, Vector]


@dataclass(frozen=True)
class Loss(ABC):
    """What the solver needs of sum_j s_j L(z_j, y_j), which must be nonnegative."""

    targets: Vector
    #: Positive, and about the size of the dual variables.
    weights: Vector

    @property
    def smooth(self) -> bool:
        """Whether ``response`` works without smoothing."""
        return True

    @property
    def has_kinks(self) -> bool:
        """Whether the slope jumps, or changes so sharply as to act like that."""
        return not self.smooth

    @property
    def quadratic(self) -> bool:
        """Whether this is the squared error, whose dual variables have no bounds."""
        return False

    @property
    def logistic(self) -> bool:
        """Whether this is the log loss, whose conjugate is an entropy."""
        return False

    @property
    def box(self) -> BoxLoss | None:
        """The loss as a quadratic on a box in the dual, if it is one."""
        return None

    @property
    def has_bounds(self) -> bool:
        """Whether it is a box loss whose dual variables can rest at a bound."""
        return self.box is not None and not self.quadratic

    @property
    def has_margin(self) -> bool:
        """Whether the loss is 0 on a half-line or in a tube about each target."""
        box = self.box
        return box is not None and bool(box.epsilon or (box.upper == 0).any())

    @property
    def diagonal(self) -> bool:
        """Whether the curvature is diagonal, so that ``axes`` gives None."""
        return True

    @abstractmethod
    def value(self, z: Vector) -> float:
        """Return the loss."""

    @abstractmethod
    def conjugate(self, a: Vector) -> float:
        """Return h(a) = sum_j (s_j L_j)*(-a_j), for a within its domain."""

    @abstractmethod
    def project(self, a: Vector) -> Vector:
        """Return the nearest point of the domain of h."""

    @abstractmethod
    def response(
        self, z: Vector, anchor: Vector, smoothing: Vector | float
    ) -> tuple[Vector, Vector]:
        """Return the best a for these predictions, and the curvature -da/dz.

        That a minimises h(a) + a.z + sum_j smoothing_j (a_j - anchor_j)^2 / 2.
        """

    def axes(self, z: Vector, anchor: Vector, smoothing: Vector | float) -> Axes | None:
        """Return the axes of a curvature that is not diagonal, and its size on each."""
        return None

    def gap(self, z: Vector, a: Vector) -> float:
        """Return how far a is from being minus a subgradient at z."""
        return self.value(z) + self.conjugate(a) + float(a @ z)


@dataclass(frozen=True)
class BoxLoss(Loss):
    """A loss with h(a) = sum -y a + epsilon |a| + ridge a^2 / 2 on a box.

    ``ridge`` is None, or positive everywhere. Without it the box must be finite.
    """

    lower: Vector
    upper: Vector
    epsilon: float = 0.0
    ridge: Vector | None = None

    @property
    def smooth(self) -> bool:
        return self.ridge is not None

    @property
    def box(self) -> BoxLoss:
        return self

    @cached_property
    def quadratic(self) -> bool:
        return bool(np.isinf(self.lower).all() and np.isinf(self.upper).all())

    @property
    def table(self) -> Vector:
        """A row each for the targets, lower and upper bounds, and the ridge or 0."""
        ridge = np.zeros(len(self.targets)) if self.ridge is None else self.ridge
        return np.array([self.targets, self.lower, self.upper, ridge])

    def value(self, z: Vector) -> float:
        excess = self._excess(self.targets - z)
        if self.ridge is None:
            above = np.maximum(excess, 0)
            return float(self.upper @ above + self.lower @ (excess - above))
        a = self.project(excess / self.ridge)
        return float(a @ (excess - 0.5 * self.ridge * a))

    def conjugate(self, a: Vector) -> float:
        total = -float(a @ self.targets)
        if self.epsilon:
            total += self.epsilon * float(np.abs(a).sum())
        if self.ridge is not None:
            total += 0.5 * float(a @ (self.ridge * a))
        return total

    def project(self, a: Vector) -> Vector:
        return np.minimum(np.maximum(a, self.lower), self.upper)

    def response(
        self, z: Vector, anchor: Vector, smoothing: Vector | float
    ) -> tuple[Vector, Vector]:
        stiffness = smoothing if self.ridge is None else smoothing + self.ridge
        excess = self._excess(self.targets - z + smoothing * anchor)
        unbounded = excess / stiffness
        a = self.project(unbounded)
        free = a == unbounded
        if self.epsilon:
            free &= excess != 0
        return a, free / stiffness

    def _excess(self, errors: Vector) -> Vector:
        """Return the part of the errors outside the insensitive tube."""
        if not self.epsilon:
            return errors
        return errors - np.minimum(np.maximum(errors, -self.epsilon), self.epsilon)
