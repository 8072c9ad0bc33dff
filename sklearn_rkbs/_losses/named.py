"""The losses that have a name. Each class holds all that depends on its loss."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.special import expit, ndtri, xlogy

from sklearn_rkbs._backend.arrays import Vector
from sklearn_rkbs._checks import check_choice
from sklearn_rkbs._losses.base import BoxLoss, Loss

# A margin loss is flat below this slope. Newton's method divides by the curvature.
_FLAT = 1e-100
# A share of 1 would make the entropy 0 times the logarithm of 0.
_BELOW_ONE = 1 - 1e-16
# Values are held below these, so that their squares and sums stay finite.
_HUGE, _HUGE_EXPONENT = 1e100, 200
# Below this power, the loss turns so sharply at 0 that it acts like a kink.
_ROUNDED_POWER = 1.5
# Newton's method for one row converges quadratically: its next step would be rounding.
_NEWTON_TOLERANCE, _MOST_NEWTON_STEPS = 1e-9, 100

#: Every subclass of ``NamedLoss`` that sets a name enters itself here.
LOSSES: dict[str, type[NamedLoss]] = {}
#: The range of each parameter, as arguments of ``check_number``.
LIMITS: dict[str, dict[str, Any]] = {
    "epsilon": {"at_least": 0},
    "quantile": {"above": 0, "below": 1},
    "power": {"at_least": 1},
}


class Parameters(NamedTuple):
    """The numbers that a loss may read."""

    epsilon: float
    quantile: float
    power: float


class NamedLoss(Loss):
    """A loss that the parameter ``loss`` can ask for.

    The class answers what is asked before there are targets, and an instance is the
    loss of some targets.

    A subclass is convex and nonnegative, and gives its ``name`` and ``curvature``. If
    its conjugate is a quadratic on a box it also inherits ``BoxLoss``, which gets the
    fast working sets. Otherwise it writes ``value``, ``conjugate``, ``project`` and
    ``response``.
    """

    name: ClassVar[str]
    #: The parameters that it reads.
    reads: ClassVar[tuple[str, ...]] = ()
    limits: ClassVar[dict[str, dict[str, Any]]] = LIMITS
    #: Whether the targets are -1 and 1.
    classifies: ClassVar[bool] = False
    #: Whether a prediction is the log odds of the target 1.
    gives_odds: ClassVar[bool] = False
    #: Whether some predictions have no loss at all, as alpha=0 asks.
    reaches_zero: ClassVar[bool] = True
    #: ``epsilon="auto"``, in standard deviations of the noise.
    automatic_width: ClassVar[float] = 0.0

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            LOSSES[cls.name] = cls

    @classmethod
    def of(cls, y: Vector, s: Vector, parameters: Parameters) -> Loss:
        """Return the loss of the targets y with the weights s."""
        return cls(y, s)

    @classmethod
    @abstractmethod
    def curvature(cls, parameters: Parameters, noise: float) -> float:
        """Return half the second derivative, which ``alpha="auto"`` scales by.

        It is the mean under Gaussian noise, or for classes the value at a margin of 0.
        """

    @classmethod
    def is_squared(cls, parameters: Parameters) -> bool:
        """Tell whether this is the squared error."""
        return False

    @classmethod
    def resists_outliers(cls, parameters: Parameters) -> bool:
        """Tell whether it is a regression loss that grows more slowly than a square."""
        return not (cls.classifies or cls.is_squared(parameters))

    @classmethod
    def level(cls, parameters: Parameters) -> float | None:
        """Return the quantile that the loss estimates, if it is made for that."""
        return None


class EpsilonInsensitive(NamedLoss, BoxLoss):
    """max(|y - z| - epsilon, 0)."""

    name, reads = "epsilon_insensitive", ("epsilon",)
    automatic_width = 0.34  # About a quarter of Gaussian errors fall in the tube.

    @classmethod
    def of(cls, y: Vector, s: Vector, parameters: Parameters) -> Loss:
        return cls(y, s, -s, s, parameters.epsilon)

    @classmethod
    def curvature(cls, parameters: Parameters, noise: float) -> float:
        noise = max(noise, parameters.epsilon)  # A wide tube makes errors of its size.
        return _density(parameters.epsilon / noise) / noise


class SquaredError(NamedLoss, BoxLoss):
    """(y - z) ** 2."""

    name = "squared_error"

    @classmethod
    def of(cls, y: Vector, s: Vector, parameters: Parameters) -> Loss:
        return cls(y, s, -np.inf * s, np.inf * s, ridge=0.5 / s)

    @classmethod
    def curvature(cls, parameters: Parameters, noise: float) -> float:
        return _power_curvature(2, noise)

    @classmethod
    def is_squared(cls, parameters: Parameters) -> bool:
        return True


class AbsoluteError(NamedLoss, BoxLoss):
    """|y - z|."""

    name = "absolute_error"

    @classmethod
    def of(cls, y: Vector, s: Vector, parameters: Parameters) -> Loss:
        return cls(y, s, -s, s)

    @classmethod
    def curvature(cls, parameters: Parameters, noise: float) -> float:
        return _power_curvature(1, noise)


class Huber(NamedLoss, BoxLoss):
    """The squared error up to epsilon, and its tangent beyond."""

    name, reads = "huber", ("epsilon",)
    limits = LIMITS | {"epsilon": {"above": 0}}
    automatic_width = 1.345  # 95% as efficient as least squares on Gaussian noise.

    @classmethod
    def of(cls, y: Vector, s: Vector, parameters: Parameters) -> Loss:
        slope = 2 * parameters.epsilon * s
        return cls(y, s, -slope, slope, ridge=0.5 / s)

    @classmethod
    def curvature(cls, parameters: Parameters, noise: float) -> float:
        return math.erf(parameters.epsilon / noise / 2**0.5)


class Quantile(NamedLoss, BoxLoss):
    """The pinball loss."""

    name, reads = "quantile", ("quantile",)

    @classmethod
    def of(cls, y: Vector, s: Vector, parameters: Parameters) -> Loss:
        return cls(y, s, (parameters.quantile - 1) * s, parameters.quantile * s)

    @classmethod
    def curvature(cls, parameters: Parameters, noise: float) -> float:
        return _density(ndtri(parameters.quantile)) / (2 * noise)

    @classmethod
    def level(cls, parameters: Parameters) -> float:
        return parameters.quantile


@dataclass(frozen=True)
class PowerLoss(NamedLoss):
    """|y - z| ** power."""

    name, reads = "power", ("power",)

    power: float

    @classmethod
    def of(cls, y: Vector, s: Vector, parameters: Parameters) -> Loss:
        if parameters.power in (1, 2):  # The solver has faster methods for these.
            plain = AbsoluteError if parameters.power == 1 else SquaredError
            return plain.of(y, s, parameters)
        return cls(y, s, parameters.power)

    @classmethod
    def curvature(cls, parameters: Parameters, noise: float) -> float:
        return _power_curvature(parameters.power, noise)

    @classmethod
    def is_squared(cls, parameters: Parameters) -> bool:
        return parameters.power == 2

    @classmethod
    def resists_outliers(cls, parameters: Parameters) -> bool:
        return parameters.power < 2

    @property
    def smooth(self) -> bool:
        return self.power >= 2

    @property
    def has_kinks(self) -> bool:
        return self.power < _ROUNDED_POWER

    def value(self, z: Vector) -> float:
        with np.errstate(over="ignore"):
            return float(self.weights @ np.abs(self.targets - z) ** self.power)

    def conjugate(self, a: Vector) -> float:
        with np.errstate(over="ignore"):
            errors = self._error_of(np.abs(a))
            return float((1 - 1 / self.power) * (np.abs(a) @ errors) - a @ self.targets)

    def project(self, a: Vector) -> Vector:
        limit = self._slope_of(_HUGE ** (1 / self.power))  # Keeps h finite.
        return np.clip(a, -limit, limit)

    def response(
        self, z: Vector, anchor: Vector, smoothing: Vector | float
    ) -> tuple[Vector, Vector]:
        signed = self.targets - z + smoothing * anchor
        errors = np.clip(np.abs(signed), 1 / _HUGE, _HUGE ** (1 / self.power))
        size = self._slope_of(errors)
        if self.smooth:
            return np.copysign(size, signed), (self.power - 1) * size / errors
        # Newton on a convex increasing function descends to its root from above.
        size = np.minimum(size, errors / smoothing)
        for _ in range(_MOST_NEWTON_STEPS):
            explained = self._error_of(size)
            curvature = 1 / (smoothing + explained / ((self.power - 1) * size))
            step = (explained + smoothing * size - errors) * curvature
            size = np.maximum(size - step, _HUGE**-2)
            if (step <= _NEWTON_TOLERANCE * size).all():
                break
        return np.copysign(size, signed), curvature

    def _slope_of(self, errors: Vector | float) -> Vector:
        return self.power * self.weights * errors ** (self.power - 1)

    def _error_of(self, slopes: Vector) -> Vector:
        return (slopes / (self.power * self.weights)) ** (1 / (self.power - 1))


class Hinge(NamedLoss, BoxLoss):
    """max(1 - y z, 0)."""

    name, classifies = "hinge", True

    @classmethod
    def of(cls, y: Vector, s: Vector, parameters: Parameters) -> Loss:
        return cls(y, s, np.minimum(y * s, 0), np.maximum(y * s, 0))

    @classmethod
    def curvature(cls, parameters: Parameters, noise: float) -> float:
        return 0.5  # It has none. This makes C the reciprocal of the ridge.


class SquaredHinge(NamedLoss, BoxLoss):
    """max(1 - y z, 0) ** 2."""

    name, classifies = "squared_hinge", True

    @classmethod
    def of(cls, y: Vector, s: Vector, parameters: Parameters) -> Loss:
        bound = y * np.inf
        return cls(y, s, np.minimum(bound, 0), np.maximum(bound, 0), ridge=0.5 / s)

    @classmethod
    def curvature(cls, parameters: Parameters, noise: float) -> float:
        return 1.0


class _MarginLoss(NamedLoss):
    """A smooth, decreasing function of y z."""

    classifies, reaches_zero = True, False

    def _share(self, a: Vector) -> Vector:
        return np.maximum(self.targets * a / self.weights, 0)


class LogLoss(_MarginLoss):
    """log(1 + exp(-y z))."""

    name, gives_odds = "log_loss", True

    @classmethod
    def curvature(cls, parameters: Parameters, noise: float) -> float:
        return 1 / 8

    @property
    def logistic(self) -> bool:
        return True

    def value(self, z: Vector) -> float:
        return float(self.weights @ np.logaddexp(0, -self.targets * z))

    def conjugate(self, a: Vector) -> float:
        share = np.minimum(self._share(a), _BELOW_ONE)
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

    name = "exponential"

    @classmethod
    def curvature(cls, parameters: Parameters, noise: float) -> float:
        return 1 / 2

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
        share = np.exp(np.minimum(-self.targets * z, _HUGE_EXPONENT))
        size = self.weights * share
        return self.targets * size, size * (share > _FLAT)


def _density(z: float) -> float:
    return math.exp(-z * z / 2) / (2 * math.pi) ** 0.5


def _power_curvature(k: float, noise: float) -> float:
    """Return k E|e|^k / (2 noise^2), through its logarithm since k may be large."""
    moment = k / 2 * math.log(2) + math.lgamma((k + 1) / 2) - math.lgamma(0.5)
    return k / 2 * math.exp(min(max(moment + (k - 2) * math.log(noise), -500), 500))


def loss_names(classifies: bool) -> tuple[str, ...]:
    """Return the names of the losses for classes, or of those for numbers."""
    return tuple(name for name, kind in LOSSES.items() if kind.classifies == classifies)


def readers(parameter: str) -> tuple[str, ...]:
    """Return the names of the losses that read a parameter."""
    return tuple(name for name, kind in LOSSES.items() if parameter in kind.reads)


def loss_class(name: str) -> type[NamedLoss]:
    """Return the class of a name."""
    check_choice(name, "loss", tuple(LOSSES))
    return LOSSES[name]


def make_loss(
    name: str,
    targets: Vector,
    weights: Vector,
    *,
    epsilon: float = 0.1,
    quantile: float = 0.5,
    power: float = 1.5,
) -> Loss:
    """Return the named loss of these targets, which are -1 and 1 for classes."""
    return loss_class(name).of(targets, weights, Parameters(epsilon, quantile, power))
