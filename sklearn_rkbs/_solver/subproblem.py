"""The Hilbert-space problem that each Newton step on the dual solves."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from sklearn_rkbs._backend.arrays import Vector
from sklearn_rkbs._linalg.gram import Gram
from sklearn_rkbs._solver.problem import Problem

#: A change in an objective by this share of its terms may be rounding alone.
ROUNDING = 1e-13


class State(NamedTuple):
    """A dual vector, the values of f that go with it, and the offsets b."""

    a: Vector
    values: Vector
    offsets: Vector


@dataclass(frozen=True)
class Subproblem:
    """The problem where a step d in a moves the values by ``factor * gram @ d``."""

    problem: Problem
    gram: Gram
    factor: float
    #: Gives the gap to reach, from an estimate of the least objective.
    goal: Callable[[float], float]

    def progress(self, state: State) -> tuple[float, float]:
        """Return the duality gap of a feasible state, and the gap to reach."""
        loss = self.problem.loss
        fit = float(state.a @ state.values)
        conjugate = loss.conjugate(state.a)
        value = loss.value(state.values + self.problem.design @ state.offsets)
        return value + conjugate + fit, self.goal(max(-conjugate - fit / 2, 0.0))

    def ascends(self, origin: State, state: State) -> bool:
        """Tell whether the dual objective is no worse than at the origin."""
        before, after = (self.problem.loss.conjugate(s.a) for s in (origin, state))
        cost = float((state.a - origin.a) @ (state.values + origin.values)) / 2
        return after + cost <= before + ROUNDING * (abs(before) + abs(after))
