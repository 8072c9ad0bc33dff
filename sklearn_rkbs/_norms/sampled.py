"""The space L^p(w; H_k) at n observations, as the solver sees it."""

from dataclasses import dataclass, field, replace

import numpy as np

from sklearn_rkbs._backend.arrays import Vector
from sklearn_rkbs._backend.caching import cached_property
from sklearn_rkbs._linalg.gram import Gram
from sklearn_rkbs._norms.components import Components, FeatureComponents
from sklearn_rkbs._norms.maximum import Multipliers
from sklearn_rkbs._norms.weighting import (
    Fixed,
    Frozen,
    PowerMean,
    Weighting,
    power_mean,
)
from sklearn_rkbs._solver import Element, Groups, Space


@dataclass(frozen=True)
class SampledSpace(Space):
    """Components with positive weights under the L^p norm."""

    components: Components
    weights: Vector
    p: float
    weighting: Weighting
    _grams: dict[bool, Gram] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        components: Components,
        weights: Vector,
        p: float,
        eta: Vector | None = None,
    ) -> "SampledSpace":
        """Return the space. The ``eta`` of a nearby solution saves steps."""
        weighting: Weighting
        if p == 2 or len(weights) == 1:
            weighting = Fixed(weights)
        elif p == 1:
            guess = weights if eta is None or not eta.any() else eta
            weighting = Multipliers(guess / guess.sum())
        else:
            weighting = PowerMean.first(weights, p, warm=eta is not None)
        return cls(components, weights, p, weighting)

    @property
    def hilbert(self) -> bool:  # type: ignore[override]
        return isinstance(self.weighting, Fixed)

    @property
    def lengths(self) -> Vector | None:
        return self.components.lengths

    def lift(self, a: Vector) -> Vector:
        return self.components.lift(a)

    def element(self, a: Vector, lifted: Vector) -> "SampledElement":
        return SampledElement(self, a, lifted)


class SampledElement(Element):
    """The function sum_k eta_k K_k a."""

    space: SampledSpace

    def __init__(self, space: SampledSpace, a: Vector, lifted: Vector) -> None:
        self.space, self.a, self.lifted = space, a, lifted
        self.squares = space.components.squares(a, lifted)
        self._energy, self.eta = space.weighting.weigh(self.squares)

    @property
    def energy(self) -> float:
        return self._energy

    @cached_property
    def dual_norm(self) -> float:
        if self.space.hilbert:
            return (2 * self._energy) ** 0.5
        p = self.space.p
        q = p / (p - 1) if p > 1 else np.inf
        return power_mean(np.sqrt(self.squares), self.space.weights, q)

    @cached_property
    def norm(self) -> float:
        if self.space.hilbert:
            return self.dual_norm
        sizes = self.eta / self.space.weights * np.sqrt(self.squares)
        return power_mean(sizes, self.space.weights, self.space.p)

    @cached_property
    def values(self) -> Vector:
        return self.space.components.values(self.lifted, self.eta)

    @property
    def model_values(self) -> Vector:
        aim = self.space.weighting.aim(self.squares, self.eta)
        if aim is self.eta:
            return self.values
        return self.space.components.values(self.lifted, aim)

    @property
    def model_coefficients(self) -> Vector:
        return self.space.weighting.aim(self.squares, self.eta) * self.lifted

    def lift_of(self, coefficients: Vector) -> Vector | None:
        weighting = self.space.weighting
        if not isinstance(weighting, PowerMean):
            return None
        sizes, p = np.abs(coefficients) / weighting.weights, 1 + 1 / (weighting.q - 1)
        norm = power_mean(sizes, weighting.weights, p) or 1.0
        return np.copysign(norm * (sizes / norm) ** (p - 1), coefficients)

    def advance(self, a: Vector, lifted: Vector) -> tuple[float, Space] | None:
        space = self.space
        if not isinstance(space.weighting, Multipliers):
            return None
        quadratic = space.components.squares(a - self.a, lifted - self.lifted)
        linear = space.components.squares(a, lifted) - self.squares - quadratic
        t, weighting = space.weighting.advance(self.squares, linear, quadratic)
        return t, replace(space, weighting=weighting)

    def rounded(self, boldness: float, stiffness: Vector | float) -> Space | None:
        weighting = self.space.weighting
        if not isinstance(weighting, Multipliers):
            return None
        rounded = weighting.rounded(self.squares, boldness, stiffness)
        return replace(self.space, weighting=rounded)

    def frozen(self) -> Space | None:
        weighting = self.space.weighting
        if isinstance(weighting, PowerMean):
            return replace(self.space, weighting=Frozen(self.eta, weighting))
        return self.rounded(0.0, 0.0)

    def groups(self) -> Groups | None:
        space, count = self.space, len(self.eta)
        components = space.components
        if not isinstance(space.weighting, Multipliers):
            return None
        if not (isinstance(components, FeatureComponents) and components.tiled):
            return None
        return Groups(
            components.store(),
            self.eta * self.lifted.reshape(-1, count),
            lambda sizes: SampledSpace.of(components, space.weights, 1, sizes),
        )

    def curvature(self, single: bool) -> Gram:
        space = self.space
        # A Hilbert space has one Hessian, and its identity lets factors be reused.
        grams = space._grams if space.hilbert else {}
        if single not in grams:
            bend = space.weighting.bend(self.squares, self.eta)
            grams[single] = space.components.curvature(
                self.lifted, self.eta, bend, single
            )
        return grams[single]

    def sharpened(self) -> Space | None:
        weighting = self.space.weighting.sharpened(self.squares, self.eta)
        return None if weighting is None else replace(self.space, weighting=weighting)

    def loosened(self) -> Space:
        weighting = self.space.weighting.loosened(self.squares, self.eta)
        return replace(self.space, weighting=weighting)
