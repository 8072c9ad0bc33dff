"""The duality gap of an iterate, and the best bounds that a solve has found."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from sklearn_rkbs._solver.problem import PROGRESS, Problem
from sklearn_rkbs._solver.solution import Iterate


@dataclass(frozen=True)
class Certified:
    """An iterate with its objective and its gap, split by cause."""

    point: Iterate
    objective: float
    #: The dual objective, a lower bound on every other.
    bound: float
    loss_gap: float
    #: What a stand-in for N costs; 0 where the space uses N itself.
    space_gap: float

    @property
    def gap(self) -> float:
        return max(self.loss_gap + self.space_gap, 0.0)

    @property
    def stand_in_gap(self) -> float:
        """The space's gap, or infinity where it is mere rounding."""
        return self.space_gap if self.space_gap > 1e-12 * abs(self.bound) else math.inf


def certify(problem: Problem, point: Iterate) -> Certified:
    """Return the point with its primal and its dual objective."""
    element, factor = point.element, point.factor
    values = factor * element.values
    loss = problem.loss.value(values + problem.design @ point.offsets)
    fit, penalty = float(point.a @ values), factor * element.norm**2 / 2
    conjugate, energy = (
        problem.loss.conjugate(point.a),
        factor * element.dual_norm**2 / 2,
    )
    gaps = loss + conjugate + fit, penalty + energy - fit
    return Certified(point, loss + penalty, -conjugate - energy, *gaps)


class Records:
    """The best primal point and lower bound so far, and how long they have stood."""

    def __init__(self, first: Certified, allowed: Callable[[float], float]) -> None:
        self.best, self.bound, self.allowed = first, first.bound, allowed
        self.bound_point, self.latest = first.point, first
        self.own_gap, self.space_gap, self.idle = first.gap, math.inf, 0

    @property
    def gap(self) -> float:
        return max(self.best.objective - self.bound, 0.0)

    @property
    def allowed_gap(self) -> float:
        return self.allowed(max(self.bound, 0.0))

    @property
    def converged(self) -> bool:
        return self.gap <= self.allowed_gap

    def update(self, current: Certified) -> None:
        noise = 1e-4 * self.distance(current) + 1e-14 * abs(current.bound)
        improved = (
            current.gap < PROGRESS * self.own_gap
            or current.stand_in_gap < PROGRESS * self.space_gap
            or current.bound - self.bound > noise
            or current.objective < self.best.objective - 0.01 * self.gap - noise
        )
        self.idle = 0 if improved else self.idle + 1
        self.own_gap = min(self.own_gap, current.gap)
        self.space_gap = min(self.space_gap, current.stand_in_gap)
        self.offer(current)

    def offer(self, current: Certified) -> None:
        """Keep the better point; the newer one if it is good enough."""
        self.latest = current
        if current.bound > self.bound:
            self.bound, self.bound_point = current.bound, current.point
        if current.objective < max(self.best.objective, self.bound + self.allowed_gap):
            self.best = current

    def distance(self, current: Certified) -> float:
        """Estimate how far the dual is from its optimum; the primal often lags."""
        return min(self.gap, current.gap, current.stand_in_gap)
