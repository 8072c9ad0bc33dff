"""Nondecreasing functions phi of the norm.

Any phi but the square is a search along the path of the square's solutions. The gap is
from the global minimum, with these provisos.

- A phi that is not convex can have its minimum at an end of the path, where f is 0 or
  interpolates the noise. With ``alpha="auto"`` it gives a model near that of the convex
  ones, if need be by leaving larger norms out of the search and of its certificate.
- Such a phi, or a callable, may never outgrow the loss. The search ends at 1e-8 of its
  first strength, or at 1e-4 of it if a solve there falls short. The gap then covers
  only the norms up to the largest that was reached.
- A callable is known only by its values. The bound relies on phi never decreasing,
  which is checked only where it is evaluated. If a tight ``tol`` leaves more than 1,000
  intervals of norms open, only the 20 best are refined.

Rounding may stop the search short of ``tol``, with a warning: near a relative gap of
1e-10 at p = 1 with a kinked loss; in an ``Ivanov`` ball far wider than the fit needs;
and if a phi that is not convex has a penalty under 1e-8 of the loss.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from sklearn_rkbs._backend.arrays import Vector
from sklearn_rkbs._backend.threads import OneAtATime
from sklearn_rkbs._checks import check_number

__all__ = ["Ivanov", "Power"]

#: phi is probed at this multiple of the norm, to tell the boundary of a ball.
JUST_OUTSIDE = 1.001
# The relative step of a forward difference; at a norm of 0, its square.
_DIFFERENCE_STEP = 1e-6
# Branch and bound quarters its intervals so many times, which exhausts float64.
_MOST_REFINEMENTS = 30
# Only a tight tol leaves more intervals open. Then the few best samples are trusted.
_MOST_INTERVALS, _TRUSTED_INTERVALS = 1000, 20
# A user's phi is first checked at ordinary norms, for a fall that exceeds rounding.
_CHECKED_NORMS, _ROUNDING = np.append(0.0, np.geomspace(1e-3, 1e2, 16)), 1e-12


@dataclass(frozen=True)
class LossBound:
    """A lower bound max_i (heights_i - slopes_i t) on the loss at any norm t >= 0.

    The line 0 must be among them.
    """

    heights: Vector
    slopes: Vector
    #: The largest norm to consider.
    reach: float = math.inf

    def __call__(self, norms: Vector) -> Vector:
        return (self.heights - self.slopes * norms[:, None]).max(axis=1)

    @cached_property
    def knots(self) -> Vector:
        """0 and the norms where two lines cross, up to where the bound reaches 0."""
        rise = self.slopes[:, None] - self.slopes
        drop = self.heights[:, None] - self.heights
        crossing = (rise > 0) & (drop > 0)
        return np.minimum(np.append(0.0, drop[crossing] / rise[crossing]), self.reach)


class Regularizer(BaseEstimator, ABC):
    """What the solver needs of phi."""

    #: A convex phi has one best point on the path, which ``imbalance`` locates.
    convex = False
    #: Whether ``alpha`` changes the solution.
    scalable = True
    #: Whether phi(t) = t^2, whose solutions are the path itself.
    squared = False
    #: Whether phi(t) = t.
    linear = False

    @abstractmethod
    def __call__(self, norm: Any) -> Any:
        """Return phi of a norm, or of an array of them."""

    def derivative(self, norm: float) -> float:
        """Return the right derivative of phi."""
        step = _DIFFERENCE_STEP * norm or _DIFFERENCE_STEP**2
        return float(self(norm + step) - self(norm)) / step

    def imbalance(self, norm: float, slope: float, alpha: float) -> float:
        """Return a number that is positive where the norm should grow, else negative.

        ``slope`` is how fast the loss falls as the norm grows.
        """
        return math.log(slope / (alpha * self.derivative(norm)))

    def least(self, loss: LossBound, alpha: float, slack: float) -> tuple[float, float]:
        """Return a lower bound on min_t loss(t) + alpha phi(t), and the t there.

        The bound may be low by ``slack``.
        """
        norms = self._candidates(loss, alpha)
        with np.errstate(over="ignore"):
            totals = loss(norms) + alpha * self(norms)
        best = int(totals.argmin())
        return float(totals[best]), float(norms[best])

    def _candidates(self, loss: LossBound, alpha: float) -> Vector:
        # A concave phi plus a line is least at an end of the line.
        return loss.knots

    def _check(self) -> None:
        """Raise if a parameter is invalid."""


class Power(Regularizer):
    """phi(t) = t ** exponent, which is convex from an exponent of 1.

    Parameters
    ----------
    exponent : float, default=2.0
        Positive. ``"squared"`` is 2 and ``"linear"`` is 1.

    Examples
    --------
    >>> from sklearn_rkbs.regularizers import Power
    >>> Power(3)(2.0)
    8.0
    """

    def __init__(self, exponent: float = 2.0) -> None:
        self.exponent = exponent

    @property
    def convex(self) -> bool:  # type: ignore[override]
        """Whether phi is convex."""
        return self.exponent >= 1

    @property
    def squared(self) -> bool:  # type: ignore[override]
        """Whether phi(t) = t^2."""
        return self.exponent == 2

    @property
    def linear(self) -> bool:  # type: ignore[override]
        """Whether phi(t) = t."""
        return self.exponent == 1

    def __call__(self, norm: Any) -> Any:
        return norm**self.exponent

    def derivative(self, norm: float) -> float:
        if norm == 0 and self.exponent < 1:
            return math.inf
        return self.exponent * norm ** (self.exponent - 1)

    def imbalance(self, norm: float, slope: float, alpha: float) -> float:
        growth = (self.exponent - 1) * math.log(norm)
        return math.log(slope / (alpha * self.exponent)) - growth

    def _candidates(self, loss: LossBound, alpha: float) -> Vector:
        if self.exponent <= 1:
            return loss.knots
        with np.errstate(over="ignore"):
            ratios = loss.slopes / (alpha * self.exponent)
            stationary = ratios ** (1 / (self.exponent - 1))
        return np.append(loss.knots, np.minimum(stationary, loss.knots.max()))

    def _check(self) -> None:
        check_number(self.exponent, "exponent", above=0)


class Ivanov(Regularizer):
    """The constraint ``||f|| <= radius``: phi is 0 up to the radius, then infinite.

    A ball that is larger than it need be gives the minimiser of least norm. Any
    positive ``alpha`` gives the same fit.

    Parameters
    ----------
    radius : float, default=1.0
        Nonnegative.

    Examples
    --------
    >>> from sklearn_rkbs.regularizers import Ivanov
    >>> float(Ivanov(2.0)(1.5)), float(Ivanov(2.0)(2.5))
    (0.0, inf)
    """

    convex = True
    scalable = False

    def __init__(self, radius: float = 1.0) -> None:
        self.radius = radius

    def __call__(self, norm: Any) -> Any:
        return np.where(norm <= self.radius, 0.0, np.inf)

    def derivative(self, norm: float) -> float:
        return 0.0 if norm < self.radius else math.inf

    def imbalance(self, norm: float, slope: float, alpha: float) -> float:
        return math.log(self.radius / norm)

    def _candidates(self, loss: LossBound, alpha: float) -> Vector:
        return np.array([self.radius], dtype=np.float64)

    def _check(self) -> None:
        check_number(self.radius, "radius", at_least=0)


class _Log(Regularizer):
    def __call__(self, norm: Any) -> Any:
        return np.log1p(norm)

    def derivative(self, norm: float) -> float:
        return 1 / (1 + norm)


class _Monotone(Regularizer):
    """A user's function, of which we know only that it never decreases."""

    def __init__(self, function: Callable[[float], float]) -> None:
        self.function = OneAtATime(function)

    def __call__(self, norm: Any) -> Any:
        values = np.array([self.function(t) for t in np.ravel(norm)], dtype=np.float64)
        if np.isnan(values).any():
            raise ValueError("The callable regularizer returned NaN.")
        return values.reshape(np.shape(norm))

    def least(self, loss: LossBound, alpha: float, slack: float) -> tuple[float, float]:
        """Branch and bound: on [u, v] the sum is at least loss(v) + alpha phi(u)."""
        starts, width = np.zeros(1), loss.knots.max()
        best, where = math.inf, 0.0
        for _ in range(_MOST_REFINEMENTS):
            grid = starts[:, None] + width * np.linspace(0, 1, 5)
            penalties, width = alpha * self(grid), width / 4
            if (penalties[:, 1:] < penalties[:, :-1] - slack).any():
                raise ValueError("The callable regularizer must be nondecreasing.")
            losses = loss(grid.ravel()).reshape(grid.shape)
            totals = losses + penalties
            if totals.min() < best:
                best, where = float(totals.min()), float(grid.flat[totals.argmin()])
            live = losses[:, 1:] + penalties[:, :-1] < best - slack
            starts = grid[:, :-1][live]
            if len(starts) > _MOST_INTERVALS:
                starts = starts[np.argsort(totals[:, :-1][live])[:_TRUSTED_INTERVALS]]
            if not len(starts):
                break
        return best - slack, where

    def _check(self) -> None:
        probes = self(_CHECKED_NORMS)
        if not np.isfinite(probes[0]):
            raise ValueError("The callable regularizer must be finite at 0.")
        if (probes[1:] < probes[:-1] - _ROUNDING * abs(probes[0])).any():
            raise ValueError("The callable regularizer must be nondecreasing.")


def as_regularizer(regularizer: Any) -> Regularizer:
    """Return the checked ``Regularizer`` that a ``regularizer`` parameter names."""
    named = {"squared": Power(2.0), "linear": Power(1.0), "log": _Log()}
    if isinstance(regularizer, str) and regularizer in named:
        return named[regularizer]
    if not callable(regularizer) or isinstance(regularizer, type):
        raise ValueError(
            "regularizer must be 'squared', 'linear', 'log', Power(exponent), "
            f"Ivanov(radius) or a nondecreasing function, got {regularizer!r}."
        )
    if not isinstance(regularizer, Regularizer):
        regularizer = _Monotone(regularizer)
    regularizer._check()
    return regularizer
