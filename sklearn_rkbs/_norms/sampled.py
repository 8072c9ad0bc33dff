"""The space L^p(w; H_k) at n observations, as the solver sees it."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from sklearn_rkbs._backend.arrays import Indices, Vector
from sklearn_rkbs._backend.threads import STORED_BYTES
from sklearn_rkbs._linalg.gram import DIRECT_ROWS, DenseGram, Gram
from sklearn_rkbs._linalg.tiles import RowKernel
from sklearn_rkbs._norms.components import BandComponents, Components, FeatureComponents
from sklearn_rkbs._norms.weighting import (
    Fixed,
    Frozen,
    HessianTerms,
    Multipliers,
    PowerMean,
    Weighting,
    power_mean,
)
from sklearn_rkbs._solver import Element, Groups, Space

# A Hessian is rebuilt after this many steps, or once this share of eta has moved.
_MOST_USES = 8
_MOST_DRIFT = 0.3
# Outside these exponents the Hessian changes too fast to be worth keeping.
_EXPONENTS = (1.15, 4.0)
# With more rows, writing the Hessian out costs more than it saves.
_MOST_ROWS = 2000
# Up to here a float64 triangle takes at most half of what may be stored.
_SUMMED_ROWS = int((STORED_BYTES / 8) ** 0.5)
# A product with so many features takes a fraction of a millisecond.
_SMALL = 2**20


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
    ) -> SampledSpace:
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

    @property
    def computes_kernels(self) -> bool:
        return self.components.computes_kernels

    @property
    def is_small(self) -> bool:
        explicit = self.components.explicit
        return bool(explicit and explicit.size * explicit.features.width <= _SMALL)

    @property
    def row_kernel(self) -> RowKernel | None:
        return self.components.row_kernel(self.weights) if self.hilbert else None

    def reusing_curvature(self) -> SampledSpace:
        explicit = self.components.explicit
        if self.hilbert or not (explicit and _EXPONENTS[0] <= self.p <= _EXPONENTS[1]):
            return self
        # With far more features than rows, building the matrix is most of a step.
        wide = explicit.size <= min(explicit.features.width / 2, _MOST_ROWS)
        return replace(self, components=_ReusedCurvature(explicit)) if wide else self

    def summed(self) -> SampledSpace:
        """Return the space for many solves: at p = 2, with its bands added up once."""
        components = self.components
        several = isinstance(components, BandComponents) and len(self.weights) > 1
        if not (self.hilbert and several and components.size <= _SUMMED_ROWS):
            return self
        return replace(self, components=_SummedBands(components, self.weights))

    def lift(self, a: Vector) -> Vector:
        return self.components.lift(a)

    def lifts(self, duals: Vector) -> Vector:
        return self.components.lifts(duals)

    def element(self, a: Vector, lifted: Vector) -> SampledElement:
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
        model_eta = self.space.weighting.model_eta(self.squares, self.eta)
        if model_eta is self.eta:
            return self.values
        return self.space.components.values(self.lifted, model_eta)

    @property
    def model_coefficients(self) -> Vector:
        return self.space.weighting.model_eta(self.squares, self.eta) * self.lifted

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

    def rounded(self, threshold: float, stiffness: Vector | float) -> Space | None:
        weighting = self.space.weighting
        if not isinstance(weighting, Multipliers):
            return None
        rounded = weighting.rounded(self.squares, threshold, stiffness)
        return replace(self.space, weighting=rounded)

    def frozen(self) -> Space | None:
        weighting = self.space.weighting
        if isinstance(weighting, PowerMean):
            return replace(self.space, weighting=Frozen(self.eta, weighting))
        return self.rounded(0.0, 0.0)

    @property
    def has_groups(self) -> bool:
        explicit = self.space.components.explicit
        return isinstance(self.space.weighting, Multipliers) and bool(
            explicit and explicit.tiled
        )

    def groups(self) -> Groups:
        space, count = self.space, len(self.eta)
        components = space.components.explicit
        assert components is not None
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
            terms = space.weighting.hessian_terms(self.squares, self.eta)
            grams[single] = space.components.curvature(
                self.lifted, self.eta, terms, single
            )
        return grams[single]

    def sharpened(self) -> Space | None:
        weighting = self.space.weighting.sharpened(self.squares, self.eta)
        return None if weighting is None else replace(self.space, weighting=weighting)

    def loosened(self) -> Space:
        weighting = self.space.weighting.loosened(self.squares, self.eta)
        return replace(self.space, weighting=weighting)


class _SummedBands(Components):
    """The weighted sum of the bands as one stored matrix, shared evenly among them."""

    computes_kernels = True

    def __init__(self, bands: Components, weights: Vector) -> None:
        self.bands, self.weights, self.size = bands, weights, bands.size

    def lift(self, a: Vector) -> Vector:
        return self._matrix.multiply(a) if a.any() else np.zeros(self.size)

    def lifts(self, duals: Vector) -> Vector:
        return self._matrix.multiply(duals.T).T.copy()

    def squares(self, a: Vector, lifted: Vector) -> Vector:
        return np.full(len(self.weights), max(a @ lifted, 0) / self.weights.sum())

    def values(self, lifted: Vector, eta: Vector) -> Vector:
        return lifted

    def restrict(self, rows: Indices | None) -> Components:
        return _SummedBands(self.bands.restrict(rows), self.weights)

    def curvature(
        self, lifted: Vector, eta: Vector, terms: HessianTerms | None, single: bool
    ) -> Gram:
        if self.size <= DIRECT_ROWS:
            return self._matrix
        return self.bands.curvature(lifted, eta, None, True) if single else self._exact

    @cached_property
    def _exact(self) -> Gram:
        return self.bands.curvature(np.zeros(0), self.weights, None, False)

    @cached_property
    def _matrix(self) -> Gram:
        return self._exact.restrict(None)


class _ReusedCurvature(Components):
    """One Hessian for several Newton steps, along a path of nearby solutions.

    Every step starts from exact values and searches its line, so an old Hessian costs
    a few more cheap steps and no accuracy.
    """

    def __init__(self, components: FeatureComponents) -> None:
        self.components, self.size = components, components.size
        self.gram: Gram | None = None
        self.eta, self.uses = np.zeros(0), 0

    def lift(self, a: Vector) -> Vector:
        return self.components.lift(a)

    def squares(self, a: Vector, lifted: Vector) -> Vector:
        return self.components.squares(a, lifted)

    def values(self, lifted: Vector, eta: Vector) -> Vector:
        return self.components.values(lifted, eta)

    def restrict(self, rows: Indices | None) -> Components:
        return self.components.restrict(rows)

    def curvature(
        self, lifted: Vector, eta: Vector, terms: HessianTerms | None, single: bool
    ) -> Gram:
        if not single:  # The solver asks for float64 once rough steps stop helping.
            return self.components.curvature(lifted, eta, terms, single)
        if self.gram is None or self._is_stale(eta):
            gram = self.components.curvature(lifted, eta, terms, single)
            self.gram, self.eta, self.uses = DenseGram(gram.block(None, None)), eta, 0
        self.uses += 1
        return self.gram

    def _is_stale(self, eta: Vector) -> bool:
        drift = np.abs(eta - self.eta).sum() / eta.sum()
        return bool(self.uses >= _MOST_USES or drift > _MOST_DRIFT)
