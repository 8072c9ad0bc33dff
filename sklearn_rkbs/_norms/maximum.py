"""p = 1, where N is the largest r_k and eta is not a function of the dual vector.

eta is the multiplier of the constraints r_k^2 <= level, so a primal-dual
interior-point method carries it from step to step. Rounding it gives exact zeros.
"""

from dataclasses import dataclass

import numpy as np

from sklearn_rkbs._backend.arrays import Vector
from sklearn_rkbs._norms.weighting import Bend, Weighting

_FRACTION_TO_BOUNDARY = 0.95
_LEAST_JOINING = 64


@dataclass(frozen=True)
class Multipliers(Weighting):
    """A guess at eta. One Hilbert-space solve shows how good it is."""

    eta: Vector

    def weigh(self, squares: Vector) -> tuple[float, Vector]:
        return float(self.eta @ squares) / 2, self.eta

    def loosened(self, squares: Vector, eta: Vector) -> Weighting:
        return Multipliers(eta)

    def rounded(
        self, squares: Vector, boldness: float, stiffness: Vector | float
    ) -> "Multipliers":
        """Return eta without the entries that are small beside their slack."""
        slack = 1 - squares / (squares.max() or 1.0)
        small = self.eta < boldness * slack * self.eta.max()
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
        gap = max(squares.max() - self.eta @ squares, 1e-12 * squares.max())
        level = squares.max() + 0.3 * gap
        slack = level - squares
        eta = np.maximum(self.eta, 0.1 * gap / np.count_nonzero(self.eta) / slack)
        eta = eta * self._working_set(slack)
        return 1.0, _Interior.around(eta / eta.sum(), slack, level, 0.3, may_drop=True)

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
    ) -> "_Interior":
        count, gap = np.count_nonzero(eta), float(eta @ slack)
        if may_drop:
            far = (slack**2 > 10 * gap * level) & (eta * count * level < 0.1 * slack)
            eta = np.where(far & (eta < eta.max()), 0.0, eta)
        return cls(eta / eta.sum(), slack, level, centring * gap / count, may_drop)

    def bend(self, squares: Vector, eta: Vector) -> Bend:
        rates = self.eta / self.slack
        return Bend(2 * rates, -2 / rates.sum(), rates)

    def aim(self, squares: Vector, eta: Vector) -> Vector:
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
        eta, slack = (
            self.eta + t * (eta - self.eta),
            self.slack + t * (slack - self.slack),
        )
        level = self.level + t * (level - self.level)
        true_slack = level - squares - t * linear - t * t * quadratic
        slack = np.where(kept, slack, np.maximum(slack, true_slack))
        blocked = outside > max(inside, _FRACTION_TO_BOUNDARY)
        if blocked:
            joining = _least_outside(-falls, kept, max(kept.sum(), _LEAST_JOINING))
            eta = np.where(joining, eta @ slack / kept.sum() / slack, eta)
        centring = max((1 - t) ** 2, 0.1)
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
