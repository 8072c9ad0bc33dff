"""How the L^p norm weighs its components: N^2 / 2 as a function of each r_k^2."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sklearn_rkbs._backend.arrays import Vector

# From a cold start, Newton's method is quick up to about this q.
_EASY_EXPONENT = 12.0


def power_mean(sizes: Vector, weights: Vector, exponent: float) -> float:
    """Return (sum_k w_k sizes_k^exponent)^(1 / exponent), free of overflow."""
    largest = float(sizes.max(initial=0.0))
    if largest == 0 or exponent == np.inf:
        return largest
    return largest * float(weights @ (sizes / largest) ** exponent) ** (1 / exponent)


class Bend(NamedTuple):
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

    def bend(self, squares: Vector, eta: Vector) -> Bend | None:
        """Return the second derivative, or None where it is 0."""
        return None

    def aim(self, squares: Vector, eta: Vector) -> Vector:
        """Return the eta that a Newton step starts from."""
        return eta

    def sharpened(self, squares: Vector, eta: Vector) -> "Weighting | None":
        """Return a closer stand-in, or None if this is N^2 / 2 itself."""
        return None

    def loosened(self, squares: Vector, eta: Vector) -> "Weighting":
        """Return a stand-in from which a nearby problem is quickly solved."""
        return self


@dataclass(frozen=True)
class Fixed(Weighting):
    """A Hilbert space."""

    eta: Vector

    def weigh(self, squares: Vector) -> tuple[float, Vector]:
        return float(self.eta @ squares) / 2, self.eta


@dataclass(frozen=True)
class Frozen(Weighting):
    """The eta that another weighting gave, held still for one solve."""

    eta: Vector
    origin: Weighting

    def weigh(self, squares: Vector) -> tuple[float, Vector]:
        return float(self.eta @ squares) / 2, self.eta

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
    def first(cls, weights: Vector, p: float, warm: bool) -> "PowerMean":
        """Return the first stand-in for L^p. A warm start skips the continuation."""
        q = p / (p - 1)
        if p > 2:
            return cls(weights, q, q, 1e-4 if p > 8 else 1e-14)
        return cls(weights, q if warm else min(q, _EASY_EXPONENT), q)

    def weigh(self, squares: Vector) -> tuple[float, Vector]:
        if not squares.any():
            return 0.0, self.weights
        sizes = np.sqrt(self._padded(squares))
        norm = power_mean(sizes, self.weights, self.q)
        eta = self.weights * (sizes / norm) ** (self.q - 2)
        return norm**2 / 2, eta + self.padding * eta.sum() * self._shares

    def bend(self, squares: Vector, eta: Vector) -> Bend | None:
        if not squares.any():
            return None
        padded = np.maximum(self._padded(squares), 1e-30 * squares.max())
        eta = eta - self.padding * eta.sum() / (1 + self.padding) * self._shares
        excess = self.q - 2
        mixture = eta / np.sqrt(eta @ padded)
        return Bend(excess * eta / padded, -excess, mixture)

    def sharpened(self, squares: Vector, eta: Vector) -> Weighting | None:
        if self.q < self.final_q:
            return replace(self, q=min(3 * self.q, self.final_q))
        return (
            replace(self, padding=self.padding / 30) if self.padding > 1e-24 else None
        )

    def loosened(self, squares: Vector, eta: Vector) -> Weighting:
        return replace(self, q=max(self.q / 9, min(self.q, _EASY_EXPONENT)))

    @property
    def _shares(self) -> Vector:
        return self.weights / self.weights.sum()

    def _padded(self, squares: Vector) -> Vector:
        return squares + self.padding * (self._shares @ squares)
