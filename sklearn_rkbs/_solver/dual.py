"""Proximal Newton on the dual of ``loss + strength * norm^2``.

The dual is to minimise h(a) + N(a)^2 / (4 strength) over a with design.T @ a = 0,
where h is the loss's conjugate. Each step replaces N^2 by its second-order model,
solves the Hilbert-space problem that results, and searches the line. The model may
be rounded to float32, as each step starts from values that are exact in float64.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, islice

import numpy as np

from sklearn_rkbs._backend.arrays import ROUNDOFF, Vector
from sklearn_rkbs._linalg.gram import DIRECT_ROWS, ZeroGram
from sklearn_rkbs._losses import Loss
from sklearn_rkbs._solver import (
    coordinates,
    dense_newton,
    feature_space,
    group_newton,
    interior_point,
    kernel_batches,
    kernel_rows,
    methods,
    newton,
    working_sets,
)
from sklearn_rkbs._solver.methods import Method
from sklearn_rkbs._solver.problem import (
    PROGRESS,
    ROUNDING,
    Options,
    Problem,
    Space,
    State,
    Subproblem,
)
from sklearn_rkbs._solver.records import Certified, Records, certify
from sklearn_rkbs._solver.solution import Iterate, Solution, Status

#: A solution is still a good start for a strength that is this factor away.
STRIDE = 30.0
#: The methods that descend the primal. They take a price on the norm, too.
PRIMAL_STEPS = {
    Method.GROUP_NEWTON: group_newton.steps,
    Method.INTERIOR_POINT: interior_point.steps,
}
_SMO_RUNS = {
    Method.KERNEL_ROWS: kernel_rows.descend,
    Method.KERNEL_BATCHES: kernel_batches.descend,
}
# With max_iter=-1. A guard: solves end well before, by their gap or their patience.
_MOST_STEPS = 1000
# So many steps in a row without progress show that rounding is in the way.
_PATIENCE = 10
# A solve also ends once this many steps have not taken a tenth off its gap.
_REVIEW_STEPS = 100
# Attempts to round multipliers to exact zeros, each with a threshold this much lower.
_MOST_ROUNDINGS, _THRESHOLD_DECAY = 6, 0.2
# The share of the gap that an inexact Newton step may leave: at first, and at least.
_FIRST_FORCING, _LEAST_FORCING = 0.01, 1e-4
# A subproblem may use this share of the allowed gap. The rest is for the model's error.
_SUBPROBLEM_SHARE = 0.4
# A full step must bring this share of the promised descent (Armijo's condition).
_SUFFICIENT_DESCENT = 0.3
# A start within this share of its objective is kept as it is.
_GOOD_START = 0.1
# Above this condition number, iterations on a float32 matrix stall.
_SINGLE_CONDITION = 2e8
# The lengths to try otherwise, down to about 1e-12.
_BACKTRACKING = 0.6 ** np.arange(1, 55)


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
        gram, goal = ZeroGram(len(zeros)), ROUNDOFF * problem.scale
        state = newton.descend(Subproblem(problem, gram, 0.0, lambda _: goal), state)
    return start_from(problem, state.a, state.offsets, math.inf)


def _first_iterate(problem: Problem, strength: float, start: Iterate | None) -> Iterate:
    if start is None:
        zeros = np.zeros(len(problem.design))
        return start_from(problem, zeros, problem.first_offsets, strength)
    if start.strength == strength:
        certified = certify(problem, start)
        if certified.gap < _GOOD_START * certified.objective:
            return start
    if (
        problem.space.hilbert
        and problem.loss.logistic
        and strength < start.strength < math.inf
    ):
        # Its steps descend the primal, for which the same f is the best start.
        a, lifted = (strength / start.strength * x for x in (start.a, start.lifted))
        return Iterate(
            a, lifted, problem.space.element(a, lifted), start.offsets, strength
        )
    point = replace(_in_space(start, start.element.loosened()), strength=strength)
    # At a lower strength, the same a would blow f up. Shrink it while that pays.
    zeros = np.zeros_like(point.a)
    origin = replace(point, a=zeros, lifted=np.zeros_like(point.lifted))
    origin = _in_space(origin, point.element.space)
    return _Line(origin, point.a, point.lifted, point.offsets).search(problem.loss)


def gap_rule(problem: Problem, options: Options) -> Callable[[float], float]:
    """Return the map from the objective to the gap that counts as converged."""
    return options.allowed_gap or partial(problem.allowed_gap, options.tol)


def minimize(
    problem: Problem, strength: float, options: Options, start: Iterate | None = None
) -> Solution:
    """Minimise ``loss + strength * norm^2``."""
    allowed = gap_rule(problem, options)
    first = certify(problem, _first_iterate(problem, strength, start))
    most_steps = _MOST_STEPS if options.max_iter < 0 else options.max_iter
    n_iter, attempts = 0, []
    short: Status = "stalled"
    used: list[Method] = []
    ended, primal = first, False
    for method in methods.for_steps(problem, first.point.element):
        # Should the primal steps stall, the dual ones do best if they start afresh.
        afresh, primal = primal and method not in PRIMAL_STEPS, method in PRIMAL_STEPS
        attempts.append(records := Records(first if afresh else ended, allowed))
        steps = _steps(method, problem, records)
        for inner in islice(steps, most_steps - n_iter):
            n_iter += 1
            used += [method, *inner]
            name = ", ".join([method, *inner])
            if options.report and options.report(
                records.best.objective, records.gap, name
            ):
                short = "stopped"
                break
        ended = records.latest
        stalled = short == "stalled" and n_iter != options.max_iter
        if n_iter and not records.converged and (stalled or primal):
            # The steps may have found eta, and yet left f too rough.
            earlier = records.best.point
            last = ended.point if primal else records.bound_point
            _solve_in(last.element.frozen(), problem, last, records)
            # Rounding spoils the eta of late steps, even while the bound still rises.
            if not (primal or records.converged or earlier is last):
                _solve_in(earlier.element.frozen(), problem, earlier, records)
        if records.converged or short == "stopped":
            break
    records = min(reversed(attempts), key=lambda records: records.gap)
    short = "max_iter" if n_iter == options.max_iter else short
    status = "converged" if records.converged else short
    best, gap = records.best, records.gap
    certificate = strength, best.objective, gap, n_iter, status
    return Solution(
        *certificate, best.point, tuple(used or [Method.DUAL]), records.bound_point
    )


def _steps(
    method: Method, problem: Problem, records: Records
) -> Iterator[list[Method]]:
    if method in PRIMAL_STEPS:
        return _primal_steps(method, problem, records)
    if method in _SMO_RUNS:
        return _smo_steps(method, problem, records)
    return _dual_steps(problem, records)


def _primal_steps(
    method: Method, problem: Problem, records: Records
) -> Iterator[list[Method]]:
    """Take the steps of a primal method, and pause after each."""
    points = PRIMAL_STEPS[method](problem, records.best.point)
    while not records.converged and (point := next(points, None)) is not None:
        records.offer(certify(problem, point))
        yield []


def _smo_steps(
    method: Method, problem: Problem, records: Records
) -> Iterator[list[Method]]:
    """Run SMO on all rows, which counts as one step."""
    if not records.converged:
        # A lower objective may keep at least this share of itself as its gap.
        most = min(records.best.objective, problem.scale) or 1.0
        point = _SMO_RUNS[method](
            problem, records.best.point, records.allowed(most) / most
        )
        records.offer(certify(problem, point))
        yield []


def _dual_steps(problem: Problem, records: Records) -> Iterator[list[Method]]:
    """Take proximal Newton steps while they bring progress.

    After each, yield the methods that solved its subproblem.
    """
    current, hilbert = records.best, problem.space.hilbert
    kinked = problem.loss.has_kinks
    single, forcing, misses, reviewed_gap = True, _FIRST_FORCING, 0, records.gap
    for number in count(1):
        # A few more steps are worth taking for exact zeros.
        done = records.converged and not 0 < misses < _MOST_ROUNDINGS
        if done or records.idle >= _PATIENCE:
            return
        previous = _sharpen(problem, current)
        slack = 0.0 if hilbert else forcing * records.distance(previous)
        current, inner = _step(problem, previous, single, _Goal(records.allowed, slack))
        records.update(current)
        if records.converged or current.space_gap <= records.allowed_gap:
            threshold = _THRESHOLD_DECAY**misses
            misses = 0 if _round(problem, current, records, threshold) else misses + 1
        if hilbert:
            single &= current.gap < 0.1 * previous.gap
        elif records.idle:
            # With kinks only working sets use float32, which is safe far from the end.
            single &= (
                kinked and records.idle <= 3 and current.gap > current.objective / 2
            )
            forcing = max(0.3 * forcing, _LEAST_FORCING)
        yield inner
        if number % _REVIEW_STEPS == 0:
            if records.gap > PROGRESS * reviewed_gap:
                return
            reviewed_gap = records.gap


@dataclass(frozen=True)
class _Goal:
    """How exactly to solve a subproblem: as the end result or the model asks."""

    allowed: Callable[[float], float]
    slack: float

    def __call__(self, objective: float) -> float:
        return max(self.slack, _SUBPROBLEM_SHARE * self.allowed(objective))


def _sharpen(problem: Problem, current: Certified) -> Certified:
    """Move to a closer stand-in for N once that, not the loss, limits the gap."""
    if current.loss_gap > current.space_gap:
        return current
    space = current.point.element.sharpened()
    return (
        current if space is None else certify(problem, _in_space(current.point, space))
    )


def _round(
    problem: Problem, current: Certified, records: Records, threshold: float
) -> bool:
    """Solve once with the space's multipliers rounded; tell whether that will do."""
    stiffness = problem.stiffness(current.point.factor)
    space = current.point.element.rounded(threshold, stiffness)
    return _solve_in(space, problem, current.point, records)


def _solve_in(
    space: Space | None, problem: Problem, point: Iterate, records: Records
) -> bool:
    """Solve once in a Hilbert space, if there is one; tell whether that will do."""
    if space is None:
        return True
    fixed = certify(problem, _in_space(point, space))
    fixed, _ = _step(problem, fixed, False, _Goal(records.allowed, 0.0), advance=False)
    records.offer(fixed)
    return records.converged and records.best is fixed


def _restart(problem: Problem, current: Certified) -> Iterate | None:
    """Return a better point to model N at, if f has blown up along a long column.

    Dual steps would only halve the error each time. The last subproblem's coefficients
    are sound, so this takes their dual element, although it is not that of a.
    """
    point, coefficients = current.point, problem.workspace.coefficients
    if coefficients is None or current.objective <= 2 * problem.scale:
        return None
    lifted = point.element.lift_of(coefficients / point.factor)
    if lifted is None:
        return None
    return _in_space(replace(point, lifted=lifted), point.element.space)


def _step(
    problem: Problem,
    current: Certified,
    single: bool,
    goal: _Goal,
    advance: bool = True,
) -> tuple[Certified, list[Method]]:
    """Take a proximal Newton step, and tell which methods solved its subproblem."""
    stiff = bool(np.any(problem.stiffness(current.point.factor)))
    restart = _restart(problem, current) if stiff else None
    point = restart or current.point
    element = point.element
    state = State(point.a, point.factor * element.model_values, point.offsets)
    # One exact factorisation is cheap, and as precise as users know.
    # A loss that is not quadratic needs several.
    most = DIRECT_ROWS if problem.loss.quadratic else DIRECT_ROWS // 2
    direct = problem.space.hilbert and problem.loss.smooth and len(point.a) <= most
    gram = element.curvature(single and not (stiff or direct))
    if gram.single and not problem.loss.has_bounds:
        condition = point.factor * problem.curvature * gram.size * gram.mean_diagonal
        gram = element.curvature(False) if condition > _SINGLE_CONDITION else gram
    sub = Subproblem(problem, gram, point.factor, goal)
    method = methods.for_subproblem(problem, gram, stiff)
    in_features = method in (Method.STIFF, Method.FEATURE_SPACE)
    used, done, lifted = [method], False, None
    if in_features:
        if end := feature_space.descend(sub, state, point if stiff else None):
            (state, lifted), done = end, True
    elif method is Method.WORKING_SETS:
        state, done = working_sets.descend(sub, state)
    elif method is Method.COORDINATES:
        state, done = coordinates.descend(sub, state)
    elif method is Method.DENSE_NEWTON:
        state, done = dense_newton.descend(sub, state)
    if restart and not done:  # Only feature space can start from there.
        problem.workspace.coefficients = None
        return _step(problem, current, single, goal, advance)
    if not done:
        if gram.single and problem.loss.has_kinks:  # Its systems are ill-conditioned.
            sub = replace(sub, gram=element.curvature(False))
        state = newton.descend(sub, state)
        used = used if method is Method.NEWTON else [method, Method.NEWTON]
    a = state.a
    if lifted is None:
        a = problem.feasible(a)
        lift = element.space.lift  # Tall features keep a running sum of their own.
        lifted = lift(a) if in_features else point.lifted + lift(a - point.a)
    line = _Line(point, a, lifted, state.offsets)
    chosen = (
        element.advance(a, lifted) if advance and not restart else (1.0, element.space)
    )
    if chosen:
        return certify(problem, line.at(*chosen)), used
    # Sampled curvature adds noise to the dual objective, up to the step's goal.
    noise = goal(max(current.bound, 0.0)) if in_features else 0.0
    return certify(problem, line.search(problem.loss, noise)), used


@dataclass(frozen=True)
class _Line:
    """The segment from an iterate to a proposed dual vector and offsets."""

    start: Iterate
    a: Vector
    lifted: Vector
    offsets: Vector

    def at(self, t: float, space: Space) -> Iterate:
        start = self.start
        ends = [
            (start.a, self.a),
            (start.lifted, self.lifted),
            (start.offsets, self.offsets),
        ]
        a, lifted, offsets = (y if t == 1 else x + t * (y - x) for x, y in ends)
        return Iterate(a, lifted, space.element(a, lifted), offsets, start.strength)

    def search(self, loss: Loss, noise: float = 0.0) -> Iterate:
        """Return the far end if it is nearly as good as promised, else the best."""
        start, space = self.start, self.start.element.space

        def cost(point: Iterate) -> float:
            return loss.conjugate(point.a) + point.factor * point.element.energy

        point = self.at(1.0, space)
        initial, value = cost(start), cost(point)
        if space.hilbert and value <= initial:
            return point
        # Near the optimum the dual is flat to rounding while the primal still improves.
        noise += ROUNDING * (abs(initial) + start.factor * start.element.energy)
        slope = start.factor * float(start.element.values @ (self.a - start.a))
        promised = loss.conjugate(start.a) - loss.conjugate(self.a) - slope
        if (
            initial - value >= _SUFFICIENT_DESCENT * promised - noise
            and value <= initial + noise
        ):
            return point
        for t in _BACKTRACKING:
            shorter = self.at(t, space)
            shorter_value = cost(shorter)
            if shorter_value >= value - noise and value <= initial + noise:
                break
            value, point = shorter_value, shorter
        return point
