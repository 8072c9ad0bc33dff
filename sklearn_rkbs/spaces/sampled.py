"""The space L^p(w; H_k) at n observations, as the solver sees it."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from sklearn_rkbs._linalg.arrays import Vector
from sklearn_rkbs._linalg.gram import Gram
from sklearn_rkbs._solver import Element, Space
from sklearn_rkbs.spaces.components import Components
from sklearn_rkbs.spaces.weighting import Fixed, Weighting, power_mean, weighting_for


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
        return cls(components, weights, p, weighting_for(weights, p, eta))

    @property
    def hilbert(self) -> bool:  # type: ignore[override]
        return isinstance(self.weighting, Fixed)

    def lift(self, a: Vector) -> Vector:
        return self.components.lift(a)

    def element(self, a: Vector, lifted: Vector) -> "SampledElement":
        return SampledElement(self, lifted, self.components.squares(a, lifted))


class SampledElement(Element):
    """The function sum_k eta_k K_k a."""

    space: SampledSpace

    def __init__(self, space: SampledSpace, lifted: Vector, squares: Vector) -> None:
        self.space, self.lifted, self.squares = space, lifted, squares
        self._energy, self.eta = space.weighting.weigh(squares)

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
        return weighting and replace(self.space, weighting=weighting)

    def loosened(self) -> Space:
        weighting = self.space.weighting.loosened(self.squares, self.eta)
        return replace(self.space, weighting=weighting)
