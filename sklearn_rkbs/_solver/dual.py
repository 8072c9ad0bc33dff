"""Proximal Newton on the dual of ``loss + strength * norm^2``.

The dual is to minimise h(a) + N(a)^2 / (4 strength) over a with design.T @ a = 0,
where h is the loss's conjugate. Each step replaces N^2 by its second-order model,
solves the Hilbert-space problem that results, and searches the line. The model may
be rounded to float32, as each step starts from values that are exact in float64.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sklearn_rkbs._linalg.arrays import Vector
from sklearn_rkbs._linalg.gram import ZeroGram
from sklearn_rkbs._solver import newton, working_sets
from sklearn_rkbs._solver.problem import Options, Problem, Space
from sklearn_rkbs._solver.solution import Iterate, Solution, Status
from sklearn_rkbs._solver.subproblem import State, Subproblem

_MOST_STEPS = 1000
_PATIENCE = 6


@dataclass(frozen=True)
class _Certified:
    """An iterate with its objective and its gap, split by cause."""

    point: Iterate
    objective: float
    loss_gap: float
    #: What a stand-in for N costs; 0 where the space uses N itself.
    space_gap: float

    @property
    def gap(self) -> float:
        return max(self.loss_gap + self.space_gap, 0.0)


def _certify(problem: Problem, point: Iterate) -> _Certified:
    element, factor = point.element, point.factor
    values = factor * element.values
    loss = problem.loss.value(values + problem.design @ point.offsets)
    fit, penalty = float(point.a @ values), factor * element.norm**2 / 2
    loss_gap = loss + problem.loss.conjugate(point.a) + fit
    space_gap = penalty + factor * element.dual_norm**2 / 2 - fit
    return _Certified(point, loss + penalty, loss_gap, space_gap)


def _in_space(point: Iterate, space: Space) -> Iterate:
    return replace(point, element=space.element(point.a, point.lifted))


def start_from(
    problem: Problem, a: Vector, offsets: Vector, strength: float
) -> Iterate:
    """Return a feasible iterate near a guess at the dual vector."""
    a = problem.feasible(a)
    lifted = problem.space.lift(a)
    return Iterate(a, lifted, problem.space.element(a, lifted), offsets, strength)


def fit_offsets(problem: Problem) -> Iterate:
    """Return f = 0 with the best b, and minus a subgradient of the loss there."""
    zeros = np.zeros(len(problem.design))
    state = State(zeros, zeros, problem.first_offsets)
    if problem.scale > 0:
        gram, goal = ZeroGram(len(zeros)), 1e-15 * problem.scale
        state = newton.descend(Subproblem(problem, gram, 0.0, lambda _: goal), state)
    return start_from(problem, state.a, state.offsets, math.inf)


def _first_iterate(problem: Problem, strength: float, start: Iterate | None) -> Iterate:
    if start is None:
        zeros = np.zeros(len(problem.design))
        return start_from(problem, zeros, problem.first_offsets, strength)
    if start.strength == strength:
        certified = _certify(problem, start)
        if certified.gap < 0.1 * certified.objective:
            return start
    point = replace(_in_space(start, start.element.loosened()), strength=strength)
    # At a lower strength, the same a would blow f up. Shrink it while that pays.
    zeros = np.zeros_like(point.a)
    origin = replace(point, a=zeros, lifted=np.zeros_like(point.lifted))
    origin = _in_space(origin, point.element.space)
    return _search_line(problem, origin, point.a, point.lifted, point.offsets)[0]


def minimize(
    problem: Problem,
    strength: float,
    options: Options,
    start: Iterate | None = None,
    allowed: Callable[[float], float] | None = None,
) -> Solution:
    """Minimise ``loss + strength * norm^2``.

    ``allowed`` maps the objective to the gap to reach, in place of ``options.tol``.
    """
    allowed = allowed or (lambda value: options.allowed_gap(value, problem.scale))
    best = current = _certify(problem, _first_iterate(problem, strength, start))
    most_steps = _MOST_STEPS if options.max_iter < 0 else options.max_iter
    single, forcing, idle, n_iter = True, 0.01, 0, 0
    status: Status = "converged"
    while not best.gap <= allowed(best.objective - best.gap):
        if n_iter >= most_steps or idle >= _PATIENCE:
            status = "max_iter" if n_iter == options.max_iter else "stalled"
            break
        current = _sharpen(problem, current)
        slack = (
            0.0 if problem.space.hilbert else forcing * min(current.loss_gap, best.gap)
        )
        point, gain = _step(
            problem,
            current.point,
            single,
            lambda value, slack=slack: max(slack, 0.5 * allowed(value)),
        )
        previous, current = current, _certify(problem, point)
        n_iter += 1
        gained = gain > 1e-3 * previous.loss_gap > 0
        if not gained and not current.loss_gap < 0.5 * previous.loss_gap:
            single, forcing = False, 0.1 * forcing
        elif problem.space.hilbert and not current.gap < 0.1 * previous.gap:
            single = False
        moving = (
            current.gap < 0.9 * best.gap
            or gain > 1e-6 * best.gap + 1e-14 * best.objective
        )
        idle = 0 if moving else idle + 1
        best = current if current.gap < best.gap or math.isinf(best.gap) else best
        if options.report:
            options.report(best.objective, best.gap)
    return Solution(strength, best.objective, best.gap, n_iter, status, best.point)


def _sharpen(problem: Problem, current: _Certified) -> _Certified:
    """Move to a closer stand-in for N once that, not the loss, limits the gap."""
    if current.loss_gap > current.space_gap:
        return current
    space = current.point.element.sharpened()
    return (
        current if space is None else _certify(problem, _in_space(current.point, space))
    )


def _step(
    problem: Problem, point: Iterate, single: bool, goal: Callable[[float], float]
) -> tuple[Iterate, float]:
    """Return the next iterate, and how much the dual objective improved."""
    state = State(point.a, point.factor * point.element.values, point.offsets)
    gram, done = point.element.curvature(single), False
    if working_sets.applies(problem, gram):
        sub = Subproblem(problem, gram, point.factor, goal)
        state, done = working_sets.descend(sub, state)
    if not done:
        if gram.single and not problem.loss.smooth:  # Its systems are ill-conditioned.
            gram = point.element.curvature(False)
        state = newton.descend(Subproblem(problem, gram, point.factor, goal), state)
    a = problem.feasible(state.a)
    lifted = point.lifted + point.element.space.lift(a - point.a)
    return _search_line(problem, point, a, lifted, state.offsets)


def _search_line(
    problem: Problem, start: Iterate, a: Vector, lifted: Vector, offsets: Vector
) -> tuple[Iterate, float]:
    """Return a good point between an iterate and a proposal, and the dual's gain."""
    space, loss = start.element.space, problem.loss

    def at(t: float) -> tuple[float, Iterate]:
        x, y = a, lifted
        if t < 1:
            x, y = (
                start.a + t * (a - start.a),
                start.lifted + t * (lifted - start.lifted),
            )
        b = start.offsets + t * (offsets - start.offsets)
        point = Iterate(x, y, space.element(x, y), b, start.strength)
        return loss.conjugate(x) + start.factor * point.element.energy, point

    conjugate = loss.conjugate(start.a)
    initial = conjugate + start.factor * start.element.energy
    value, point = at(1.0)
    # Near the optimum the dual is flat to rounding while the primal still improves.
    noise = 1e-13 * (abs(conjugate) + abs(initial))
    slope = start.factor * float(start.element.values @ (a - start.a))
    predicted = conjugate - loss.conjugate(a) - slope
    if initial - value >= 0.3 * predicted - noise or (
        space.hilbert and value <= initial
    ):
        return point, initial - value
    t = 1.0
    while t > 1e-12:
        t *= 0.6
        shorter_value, shorter = at(t)
        if shorter_value >= value - noise and value <= initial + noise:
            break
        value, point = shorter_value, shorter
    return point, initial - value
