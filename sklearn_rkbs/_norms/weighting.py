"""How the L^p norm weighs its components: N^2 / 2 as a function of each r_k^2."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sklearn_rkbs._backend.arrays import Vector

# From a cold start, Newton's method is quick up to about this q.
_EASY_EXPONENT = 12.0
# Each stage of the continuation multiplies q by this, or divides the padding by that.
_EXPONENT_GROWTH, _PADDING_DECAY = 3, 30
# Above this p, eta is so steep at r_k = 0 that the padding must start large.
_STEEP_P, _LARGE_PADDING, _SMALL_PADDING = 8, 1e-4, 1e-14
# A padding below this changes no digit of the norm that the gap could show.
_LEAST_PADDING = 1e-24
# An interior-point step stops short of the boundary, where the barrier is infinite.
_FRACTION_TO_BOUNDARY = 0.95
# So few components add little to a step, and save the steps that would find them.
_LEAST_JOINING = 64
# A step aims at a share of the last gap: this at first, and never less than that.
_FIRST_CENTRING, _LEAST_CENTRING = 0.3, 0.1
# A multiplier times its slack is lifted to this share of the mean before the first
# step. One below this share of an even split, with a clear slack, is dropped.
_SMALL_MULTIPLIER = 0.1
# Shares of the largest square that keep a square, and the gap, away from 0.
_LEAST_SQUARE, _LEAST_GAP = 1e-30, 1e-12


def power_mean(sizes: Vector, weights: Vector, exponent: float) -> float:
    """Return (sum_k w_k sizes_k^exponent)^(1 / exponent), free of overflow."""
    largest = float(sizes.max(initial=0.0))
    if largest == 0 or exponent == np.inf:
        return largest
    return largest * float(weights @ (sizes / largest) ** exponent) ** (1 / exponent)


class HessianTerms(NamedTuple):
    """The Hessian, less sum_k eta_k K_k, in terms of u_k = K_k a.

    It is sum_k each_k u_k u_k' + overall v v', with v = sum_k mixture_k u_k. As N is
    homogeneous, overall times the sum of mixture_k^2 / each_k is -1.
    """

    each: Vector
    overall: float
    mixture: Vector


class Weighting(ABC):
    """A smooth convex function of the squares r_k^2 that is, or nears, N^2 / 2."""

    @abstractmethod
    def weigh(self, squares: Vector) -> tuple[float, Vector]:
        """Return the energy and eta, twice its gradient."""

    def hessian_terms(self, squares: Vector, eta: Vector) -> HessianTerms | None:
        """Return the second derivative, or None where it is 0."""
        return None

    def model_eta(self, squares: Vector, eta: Vector) -> Vector:
        """Return the eta that a Newton step starts from."""
        return eta

    def sharpened(self, squares: Vector, eta: Vector) -> Weighting | None:
        """Return a closer stand-in, or None if this is N^2 / 2 itself."""
        return None

    def loosened(self, squares: Vector, eta: Vector) -> Weighting:
        """Return a stand-in from which a nearby problem is quickly solved."""
        return self


@dataclass(frozen=True)
class _Linear(Weighting):
    """An energy whose eta does not depend on the squares."""

    eta: Vector

    def weigh(self, squares: Vector) -> tuple[float, Vector]:
        return float(self.eta @ squares) / 2, self.eta


class Fixed(_Linear):
    """A Hilbert space."""


@dataclass(frozen=True)
class Frozen(_Linear):
    """The eta that another weighting gave, held still for one solve."""

    origin: Weighting

    def sharpened(self, squares: Vector, eta: Vector) -> Weighting:
        return self.origin

    def loosened(self, squares: Vector, eta: Vector) -> Weighting:
        return self.origin.loosened(squares, eta)


@dataclass(frozen=True)
class PowerMean(Weighting):
    """The q-mean, by continuation where q is large or near 1."""

    weights: Vector
    q: float
    final_q: float
    #: For q < 2, the share of the mean square added to each square to keep eta finite.
    padding: float = 0.0

    @classmethod
    def first(cls, weights: Vector, p: float, warm: bool) -> PowerMean:
        """Return the first stand-in for L^p. A warm start skips the continuation."""
        q = p / (p - 1)
        if p > 2:
            return cls(
                weights, q, q, _LARGE_PADDING if p > _STEEP_P else _SMALL_PADDING
            )
        return cls(weights, q if warm else min(q, _EASY_EXPONENT), q)

    def weigh(self, squares: Vector) -> tuple[float, Vector]:
        if not squares.any():
            return 0.0, self.weights
        sizes = np.sqrt(self._padded(squares))
        norm = power_mean(sizes, self.weights, self.q)
        eta = self.weights * (sizes / norm) ** (self.q - 2)
        return norm**2 / 2, eta + self.padding * eta.sum() * self._shares

    def hessian_terms(self, squares: Vector, eta: Vector) -> HessianTerms | None:
        if not squares.any():
            return None
        padded = np.maximum(self._padded(squares), _LEAST_SQUARE * squares.max())
        eta = eta - self.padding * eta.sum() / (1 + self.padding) * self._shares
        excess = self.q - 2
        mixture = eta / np.sqrt(eta @ padded)
        return HessianTerms(excess * eta / padded, -excess, mixture)

    def sharpened(self, squares: Vector, eta: Vector) -> Weighting | None:
        if self.q < self.final_q:
            return replace(self, q=min(_EXPONENT_GROWTH * self.q, self.final_q))
        if self.padding > _LEAST_PADDING:
            return replace(self, padding=self.padding / _PADDING_DECAY)
        return None

    def loosened(self, squares: Vector, eta: Vector) -> Weighting:
        return replace(
            self, q=max(self.q / _EXPONENT_GROWTH**2, min(self.q, _EASY_EXPONENT))
        )

    @property
    def _shares(self) -> Vector:
        return self.weights / self.weights.sum()

    def _padded(self, squares: Vector) -> Vector:
        return squares + self.padding * (self._shares @ squares)


class Multipliers(_Linear):
    """A guess at eta for p = 1. One Hilbert-space solve shows how good it is.

    N is then the largest r_k, and eta is not a function of the dual vector. It is the
    multiplier of the constraints r_k^2 <= level, so a primal-dual interior-point
    method carries it from step to step. Rounding it gives exact zeros.
    """

    def loosened(self, squares: Vector, eta: Vector) -> Weighting:
        return Multipliers(eta)

    def rounded(
        self, squares: Vector, threshold: float, stiffness: Vector | float
    ) -> Multipliers:
        """Return eta without the entries that are small beside their slack."""
        slack = 1 - squares / (squares.max() or 1.0)
        small = self.eta < threshold * slack * self.eta.max()
        # A long column needs only a tiny eta. Without it, r_k would rise by this much.
        rise = stiffness * self.eta * np.sqrt(squares)
        eta = np.where(small & (rise <= 10 * squares.max() ** 0.5), 0.0, self.eta)
        return Multipliers(eta / eta.sum())

    def advance(
        self, squares: Vector, linear: Vector, quadratic: Vector
    ) -> tuple[float, Weighting]:
        """Return a step length t, and the state after it.

        The step turns the squares into ``squares + t linear + t^2 quadratic``.
        """
        squares = np.maximum(squares + linear + quadratic, 0)
        if not squares.any():
            return 1.0, self
        gap = max(squares.max() - self.eta @ squares, _LEAST_GAP * squares.max())
        level = squares.max() + _FIRST_CENTRING * gap
        slack = level - squares
        least = _SMALL_MULTIPLIER * gap / np.count_nonzero(self.eta) / slack
        eta = np.maximum(self.eta, least) * self._working_set(slack)
        eta /= eta.sum()
        return 1.0, _Interior.around(eta, slack, level, _FIRST_CENTRING, may_drop=True)

    def _working_set(self, slack: Vector) -> Vector:
        """Mark the components in use and the tightest others; all, if that is many."""
        chosen = (self.eta > 0) & (not self.eta.all())
        count = int(chosen.sum())
        more = max(count // 2, _LEAST_JOINING)
        if len(slack) <= 2 * (count + more):
            return np.ones_like(chosen)
        return chosen | _least_outside(slack, chosen, more)


def _least_outside(scores: Vector, inside: Vector, count: int) -> Vector:
    """Mark the entries of least score among those that are not inside."""
    marked = np.zeros_like(inside)
    marked[np.argsort(np.where(inside, np.inf, scores))[:count]] = True
    return marked & ~inside


@dataclass(frozen=True)
class _Interior(Multipliers):
    """Steps on a working set, the components with eta_k > 0, which makes them cheap.

    Those that are clearly slack leave it. If a step runs into one outside, the set
    doubles, and from then on only grows.
    """

    #: Tends to level - r_k^2.
    slack: Vector
    level: float
    #: What the next step aims each eta_k slack_k at.
    barrier: float
    may_drop: bool

    @classmethod
    def around(
        cls, eta: Vector, slack: Vector, level: float, centring: float, may_drop: bool
    ) -> _Interior:
        count, gap = np.count_nonzero(eta), float(eta @ slack)
        if may_drop:
            far = slack**2 > 10 * gap * level
            far &= eta * count * level < _SMALL_MULTIPLIER * slack
            eta = np.where(far & (eta < eta.max()), 0.0, eta)
        return cls(eta / eta.sum(), slack, level, centring * gap / count, may_drop)

    def hessian_terms(self, squares: Vector, eta: Vector) -> HessianTerms:
        rates = self.eta / self.slack
        return HessianTerms(2 * rates, -2 / rates.sum(), rates)

    def model_eta(self, squares: Vector, eta: Vector) -> Vector:
        return self._newton(squares)[0]

    def advance(
        self, squares: Vector, linear: Vector, quadratic: Vector
    ) -> tuple[float, Weighting]:
        kept = self.eta > 0
        eta, level = self._newton(squares + linear)
        # For a dropped component this is a chord, which lies below the true slack.
        slack = level - squares - linear - ~kept * quadratic
        falls = 1 - slack / self.slack
        inside = max(falls[kept].max(), (1 - eta[kept] / self.eta[kept]).max())
        outside = falls[~kept].max(initial=0.0)
        t = _FRACTION_TO_BOUNDARY / max(inside, outside, _FRACTION_TO_BOUNDARY)
        eta = self.eta + t * (eta - self.eta)
        slack = self.slack + t * (slack - self.slack)
        level = self.level + t * (level - self.level)
        true_slack = level - squares - t * linear - t * t * quadratic
        slack = np.where(kept, slack, np.maximum(slack, true_slack))
        blocked = outside > max(inside, _FRACTION_TO_BOUNDARY)
        if blocked:
            joining = _least_outside(-falls, kept, max(int(kept.sum()), _LEAST_JOINING))
            eta = np.where(joining, eta @ slack / kept.sum() / slack, eta)
        centring = max((1 - t) ** 2, _LEAST_CENTRING)
        return t, self.around(
            eta, slack, level, centring, self.may_drop and not blocked
        )

    def _newton(self, squares: Vector) -> tuple[Vector, float]:
        """Return eta and the level that solve the linearised conditions."""
        rates = self.eta / self.slack
        eta = self.eta + (self.eta > 0) * (self.barrier / self.slack)
        eta += rates * (squares - self.level)
        rise = (eta.sum() - 1) / rates.sum()
        return eta - rates * rise, self.level + rise
