"""The duality map of a Schatten norm, as it acts on a spectrum.

A matrix A with spectrum s is dual to the W, with the same vectors, whose spectrum w
maximises s.w - |w|_p^2 / 2. That map has kinks at p = 1, is very steep near it, and
has infinite slope at 0 for p > 2. There W is also charged ``softness / 2`` times its
squared distance from a center, which bounds the slope by 1 / softness and keeps the
exact zeros of p = 1. Moving the center to W is the proximal point method.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.optimize import brentq

from sklearn_rkbs._backend.arrays import TINY, Vector
from sklearn_rkbs._linalg.gram import Gram
from sklearn_rkbs._norms.matrix.space import MatrixElement, MatrixSpace
from sklearn_rkbs._norms.weighting import power_mean

# From this p up to 2, Newton's method does well on the exact map.
_EASY_P = 1.15
# Each sharpening divides the softness by this. More would cost more Newton steps.
_SHARPENING = 3.0
# Rounding errors in w grow as 1 / softness.
_MOST_SHARPENINGS = 14
# Closer than this share of the largest, two values have no digits for a quotient.
_DISTINCT = 1e-11
# The softness stays while each move of the center leaves at most this of the defect.
_PROGRESS = 0.25
# In logarithms: how far rounding may put a root outside its bracket, and its last
# digit.
_BRACKET_SLACK, _ROOT_TOL = 1e-9, 1e-16
# Newton's method converges quadratically: after such a step, the next would be
# rounding.
_NEWTON_TOL, _MOST_NEWTON_STEPS = 1e-9, 100


def vector_norm(sizes: Vector, exponent: float) -> float:
    """Return the norm of a nonnegative vector, free of overflow."""
    return power_mean(sizes, np.ones(len(sizes)), exponent)


@dataclass(frozen=True)
class DualSpectrum:
    """The w >= 0 that maximises s.w - |w|_p^2 / 2 - softness |w|_2^2 / 2."""

    s: Vector
    p: float
    softness: float

    @cached_property
    def w(self) -> Vector:
        """The maximiser."""
        w, positive = np.zeros_like(self.s), self.s > 0
        if positive.any():
            largest = self.s.max()
            sizes = self.s[positive] / largest
            w[positive] = largest * _maximiser(sizes, self.p, self.softness)
        return w

    @cached_property
    def jacobian(self) -> Vector:
        """The matrix dw / ds."""
        if not self.w.any():
            return np.diag(self._slopes)
        gradient = (self.w / vector_norm(self.w, self.p)) ** (self.p - 1)
        scaled = self._slopes * gradient
        coupling = (2 - self.p) / (1 + (2 - self.p) * (gradient @ scaled))
        return np.asarray(np.diag(self._slopes) - coupling * np.outer(scaled, scaled))

    def jacobian_root(self) -> Vector:
        """Return a matrix B with B B' the Jacobian."""
        values, vectors = np.linalg.eigh(self.jacobian)
        return np.asarray(vectors * np.sqrt(np.maximum(values, 0)))

    def quotients(self, sign: float) -> Vector:
        """Return (w_i + sign w_j) / (s_i + sign s_j), or its limit at 0 / 0."""
        rise, run = self.w[:, None] + sign * self.w, self.s[:, None] + sign * self.s
        limits = (self._slopes[:, None] + abs(sign) * self._slopes) / (1 + abs(sign))
        apart = np.abs(run) > _DISTINCT * np.abs(self.s).max()
        return np.asarray(np.maximum(np.divide(rise, run, out=limits, where=apart), 0))

    @cached_property
    def _slopes(self) -> Vector:
        """Each dw_k / ds_k with the norm of w held fixed."""
        if not self.s.any():  # There is no derivative at 0: take the value at s = 1.
            slope = 1 / (self.softness + len(self.s) ** (2 / self.p - 1))
            return np.full_like(self.s, slope)
        if self.p == 1 or not self.w.any():
            return np.asarray((self.w > 0) / (self.softness or 1.0))
        shares = np.maximum(self.w / vector_norm(self.w, self.p), TINY)
        stiffness = self.softness + (self.p - 1) * shares ** (self.p - 2)
        return np.asarray((self.s >= 0) / stiffness)


def _maximiser(s: Vector, p: float, softness: float) -> Vector:
    """Return w for positive s whose largest entry is 1."""
    if p == 1:
        ordered = np.sort(s)[::-1]
        levels = ordered.cumsum() / (softness + np.arange(1, len(s) + 1))
        return np.asarray(np.maximum(s - levels.max(), 0) / softness)
    hard_norm = vector_norm(s, p / (p - 1))
    if not softness:
        return np.asarray(hard_norm * (s / hard_norm) ** (1 / (p - 1)))

    def shares(log_norm: float) -> Vector:
        return _solve_shares(np.log(s) - log_norm, p, softness)

    ends = -np.log1p(softness) - _BRACKET_SLACK, np.log(hard_norm) + _BRACKET_SLACK
    log_norm = brentq(lambda t: vector_norm(shares(t), p) - 1, *ends, xtol=_ROOT_TOL)
    return np.asarray(np.exp(log_norm) * shares(log_norm))


def _solve_shares(logs: Vector, p: float, softness: float) -> Vector:
    """Solve softness x + x^(p - 1) = exp(logs) by Newton's method in log x.

    The left side's logarithm is convex, so the steps descend to the root from above.
    """
    shift = np.log(softness)
    x: Vector = np.minimum(logs - shift, logs / (p - 1))
    for _ in range(_MOST_NEWTON_STEPS):
        total = np.logaddexp(shift + x, (p - 1) * x)
        step = (total - logs) / (p - 1 + (2 - p) * np.exp(shift + x - total))
        x -= step
        if np.abs(step).max() < _NEWTON_TOL:
            break
    return np.exp(x)


@dataclass(frozen=True)
class SpectralSpace(MatrixSpace):
    """Matrices under a Schatten p-norm, with the state of the proximal point method."""

    p: float
    center: Vector | float = 0.0
    sharpenings: int = 0
    #: How far the center was from being dual to its A.
    defect: float = np.inf
    #: Until the next step: the A to which the center is exactly dual.
    guess: Vector | None = None

    @property
    def softness(self) -> float:
        """The weight of the distance from the center; 0 where none is needed."""
        if _EASY_P <= self.p <= 2:
            return 0.0
        # The squared norm of a matrix of half the full rank, over its sum of squares.
        natural = max(min(self.observations.shape) / 2, 1) ** max(2 / self.p - 1, 0)
        return float(natural / _SHARPENING**self.sharpenings)

    def moved(self, center: Vector, change: int, defect: float = np.inf) -> Self:
        """Return the space with another center, and softness changed by some steps."""
        count = min(max(self.sharpenings + change, 0), _MOST_SHARPENINGS)
        return replace(
            self, center=center, sharpenings=count, defect=defect, guess=None
        )


class SpectralElement(MatrixElement):
    """A matrix with the vectors of ``A + softness * center`` and the dual spectrum."""

    space: SpectralSpace
    spectrum: DualSpectrum

    def __init__(self, space: SpectralSpace, lifted: Vector) -> None:
        self.space, self.lifted = space, lifted
        sizes = self._decompose(lifted + space.softness * space.center)
        self.spectrum = DualSpectrum(sizes, space.p, space.softness)

    @abstractmethod
    def _decompose(self, matrix: Vector) -> Vector:
        """Keep the matrix's vectors and return its spectrum."""

    @abstractmethod
    def _spectrum_of_lifted(self) -> Vector:
        """Return the spectrum of A itself."""

    @property
    def energy(self) -> float:
        return float(self.spectrum.s @ self.spectrum.w) / 2

    @property
    def norm(self) -> float:
        return vector_norm(self.spectrum.w, self.space.p)

    @cached_property
    def dual_norm(self) -> float:
        p = self.space.p
        sizes = self._spectrum_of_lifted() if self.space.softness else self.spectrum.s
        return vector_norm(np.maximum(sizes, 0), p / (p - 1) if p > 1 else np.inf)

    def sharpened(self) -> SpectralSpace | None:
        if not self.space.softness:
            return None
        pairing = float(np.vdot(self.lifted, self.matrix))
        defect = self.norm**2 + self.dual_norm**2 - 2 * pairing
        # A softer map is easier for Newton's method: keep it while it makes progress.
        slow = defect > _PROGRESS * self.space.defect
        guess = self.lifted + self.space.softness * (self.space.center - self.matrix)
        return replace(self.space.moved(self.matrix, int(slow), defect), guess=guess)

    @cached_property
    def _model(self) -> SpectralElement:
        """The element at which Newton's method linearises.

        Just after the center has moved, this one would drop directions of W that
        later steps then fetch back a few at a time. The one at the guess keeps them.
        """
        assert self.space.guess is not None
        return type(self)(replace(self.space, guess=None), self.space.guess)

    @property
    def model_values(self) -> Vector:
        if self.space.guess is None:
            return self.values
        change = self._model.hessian_product(self.lifted - self.space.guess)
        return self.space.observations.read(self._model.matrix + change)

    def curvature(self, single: bool) -> Gram:
        if self.space.guess is None:
            return super().curvature(single)
        return self._model.curvature(single)

    def advance(self, a: Vector, lifted: Vector) -> tuple[float, SpectralSpace] | None:
        return None if self.space.guess is None else (1.0, self._model.space)

    def loosened(self) -> SpectralSpace:
        return self.space.moved(self.matrix, -2)

    def _symmetric_features(self, left: Vector, right: Vector) -> Vector:
        """Return the features of the symmetric part, given rows in the own basis."""
        diagonal = (left * right) @ self.spectrum.jacobian_root()
        return np.hstack([diagonal, self._pair_features(left, right, -1)])

    def _pair_features(self, left: Vector, right: Vector, sign: float) -> Vector:
        weights = np.triu(self.spectrum.quotients(sign), 1)
        i, j = np.nonzero(weights)
        pairs = left[:, i] * right[:, j] - sign * left[:, j] * right[:, i]
        return np.asarray(pairs * np.sqrt(weights[i, j] / 2))
