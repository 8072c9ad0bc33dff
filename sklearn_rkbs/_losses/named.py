"""Convex losses, each bound to its targets and sample weights.

A loss is a function of the vector z of predictions. Its dual variable a is minus a
subgradient, so a_j > 0 asks for a larger z_j.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy import sparse
from scipy.special import expit, xlogy

from sklearn_rkbs._backend.arrays import Vector
from sklearn_rkbs._backend.caching import cached_property

REGRESSION_LOSSES = (
    "epsilon_insensitive",
    "squared_error",
    "absolute_error",
    "huber",
    "quantile",
    "power",
)
CLASSIFICATION_LOSSES = ("hinge", "squared_hinge", "log_loss", "exponential")

# A margin loss is flat below this slope. Newton's method divides by the curvature.
_FLAT = 1e-100

#: An orthogonal matrix with an axis in each row, and a curvature for each axis.
Axes: TypeAlias = tuple[sparse.csr_array, Vector]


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

    @cached_property
    def quadratic(self) -> bool:
        """Whether this is the squared error."""
        return bool(np.isinf(self.lower).all() and np.isinf(self.upper).all())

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


@dataclass(frozen=True)
class PowerLoss(Loss):
    """|y - z| ** power, for a power above 1."""

    power: float

    @property
    def smooth(self) -> bool:
        return self.power >= 2

    def value(self, z: Vector) -> float:
        with np.errstate(over="ignore"):
            return float(self.weights @ np.abs(self.targets - z) ** self.power)

    def conjugate(self, a: Vector) -> float:
        with np.errstate(over="ignore"):
            errors = self._error_of(np.abs(a))
            return float((1 - 1 / self.power) * (np.abs(a) @ errors) - a @ self.targets)

    def project(self, a: Vector) -> Vector:
        limit = self._slope_of(1e100 ** (1 / self.power))  # Keeps h finite.
        return np.clip(a, -limit, limit)

    def response(
        self, z: Vector, anchor: Vector, smoothing: Vector | float
    ) -> tuple[Vector, Vector]:
        signed = self.targets - z + smoothing * anchor
        errors = np.clip(np.abs(signed), 1e-100, 1e100 ** (1 / self.power))
        size = self._slope_of(errors)
        if self.smooth:
            return np.copysign(size, signed), (self.power - 1) * size / errors
        # Newton on a convex increasing function descends to its root from above.
        size = np.minimum(size, errors / smoothing)
        for _ in range(100):
            explained = self._error_of(size)
            curvature = 1 / (smoothing + explained / ((self.power - 1) * size))
            step = (explained + smoothing * size - errors) * curvature
            size = np.maximum(size - step, 1e-200)
            if (step <= 1e-9 * size).all():
                break
        return np.copysign(size, signed), curvature

    def _slope_of(self, errors: Vector | float) -> Vector:
        return self.power * self.weights * errors ** (self.power - 1)

    def _error_of(self, slopes: Vector) -> Vector:
        return (slopes / (self.power * self.weights)) ** (1 / (self.power - 1))


class _MarginLoss(Loss):
    """A smooth, decreasing function of y z, for targets of -1 and 1."""

    def _share(self, a: Vector) -> Vector:
        return np.maximum(self.targets * a / self.weights, 0)


class LogLoss(_MarginLoss):
    """log(1 + exp(-y z))."""

    def value(self, z: Vector) -> float:
        return float(self.weights @ np.logaddexp(0, -self.targets * z))

    def conjugate(self, a: Vector) -> float:
        share = np.minimum(self._share(a), 1 - 1e-16)
        entropy = xlogy(share, share) + (1 - share) * np.log1p(-share)
        return float(self.weights @ entropy)

    def project(self, a: Vector) -> Vector:
        return self.targets * np.clip(self.targets * a, 0, self.weights)

    def response(
        self, z: Vector, anchor: Vector, smoothing: Vector | float
    ) -> tuple[Vector, Vector]:
        share = expit(-self.targets * z)
        size = self.weights * share
        return self.targets * size, size * (1 - share) * (share > _FLAT)


class ExponentialLoss(_MarginLoss):
    """exp(-y z)."""

    def value(self, z: Vector) -> float:
        with np.errstate(over="ignore"):
            return float(self.weights @ np.exp(-self.targets * z))

    def conjugate(self, a: Vector) -> float:
        share = self._share(a)
        return float(self.weights @ (xlogy(share, share) - share))

    def project(self, a: Vector) -> Vector:
        return self.targets * np.maximum(self.targets * a, 0)

    def response(
        self, z: Vector, anchor: Vector, smoothing: Vector | float
    ) -> tuple[Vector, Vector]:
        share = np.exp(np.minimum(-self.targets * z, 200))
        size = self.weights * share
        return self.targets * size, size * (share > _FLAT)


def make_loss(
    name: str,
    targets: Vector,
    weights: Vector,
    *,
    epsilon: float = 0.1,
    quantile: float = 0.5,
    power: float = 1.5,
) -> Loss:
    """Return the named loss of these targets.

    Parameters
    ----------
    name : str
        A ``loss`` of ``BanachRegressor`` or ``BanachSVC``.
    targets : ndarray of shape (n_samples,)
        Real numbers, or -1 and 1 for a classification loss.
    weights : ndarray of shape (n_samples,)
        Positive sample weights.
    epsilon, quantile, power : float
        As in ``BanachRegressor``.

    Examples
    --------
    >>> import numpy as np
    >>> make_loss("hinge", np.array([1.0, -1.0]), np.ones(2)).value(np.zeros(2))
    2.0
    """
    y, s = targets, weights
    if name == "power":
        name = {1: "absolute_error", 2: "squared_error"}.get(power, name)  # type: ignore[call-overload]
    match name:
        case "epsilon_insensitive":
            return BoxLoss(y, s, -s, s, epsilon)
        case "absolute_error":
            return BoxLoss(y, s, -s, s)
        case "quantile":
            return BoxLoss(y, s, (quantile - 1) * s, quantile * s)
        case "squared_error":
            return BoxLoss(y, s, -np.inf * s, np.inf * s, ridge=0.5 / s)
        case "huber":
            return BoxLoss(y, s, -2 * epsilon * s, 2 * epsilon * s, ridge=0.5 / s)
        case "power":
            return PowerLoss(y, s, power)
        case "hinge":
            return BoxLoss(y, s, np.minimum(y * s, 0), np.maximum(y * s, 0))
        case "squared_hinge":
            bound = y * np.inf
            return BoxLoss(y, s, np.minimum(bound, 0), np.maximum(bound, 0), 0, 0.5 / s)
        case "log_loss":
            return LogLoss(y, s)
        case "exponential":
            return ExponentialLoss(y, s)
    raise ValueError(
        f"loss must be one of {REGRESSION_LOSSES + CLASSIFICATION_LOSSES}, "
        f"got {name!r}."
    )
