"""Newton's method for a Hilbert-space problem with any convex loss.

The optimum has a = response(z), where z is linear in (a, b). Newton steps on that
equation descend the primal objective, and involve only the rows where the loss has
curvature. A loss with kinks is smoothed by a proximal term around the last dual
vector, which makes this a semismooth Newton augmented Lagrangian method.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq

from sklearn_rkbs._backend.arrays import TINY, Vector
from sklearn_rkbs._linalg.intercepts import is_separable
from sklearn_rkbs._linalg.systems import SaddleSystem
from sklearn_rkbs._losses import Axes, Loss
from sklearn_rkbs._solver.problem import PROGRESS, ROUNDING, State, Subproblem

# A guard: a subproblem ends well before, by its goal or its patience.
_MOST_STEPS = 300
# So many full steps in a row without progress show that rounding is in the way.
_PATIENCE = 12
# One short step in so many has its gap checked.
_CHECKED_STEPS = 5
# Linear systems are solved to the first. If that points uphill, down to the second.
_RTOL, _EXACT_RTOL = 1e-4, 1e-10
# Far from the optimum, a loss that is not quadratic makes more digits than these vain.
_FAR_RTOL = 0.02
# A row with less than this share of the curvature stays out of the linear system.
_FLAT = 1e-9
# Each solved smoothing narrows the next by this. More would cost more steps on it.
_SMOOTHING_DECAY = 0.2
# A start with this many times the loss of f = 0 may be worse than none.
_EXPLODED = 10
# The anchor moves once the error is this share of the distance that it would move.
_ANCHOR_ERROR = 0.3
# Wolfe's curvature condition: the share of the first slope that may be left at the end
# of a full step, and of a shorter one.
FULL_STEP_SLOPE, _SHORT_STEP_SLOPE = 0.05, 0.01


@dataclass(frozen=True)
class _SmoothedProblem:
    sub: Subproblem
    anchor: Vector
    smoothing: Vector | float

    def response(self, z: Vector) -> tuple[Vector, Vector]:
        return self.sub.problem.loss.response(z, self.anchor, self.smoothing)

    def predictions(self, state: State) -> Vector:
        return state.values + self.sub.problem.design @ state.offsets

    def step(self, state: State, rtol: float) -> tuple[State, float]:
        """Return the state after a damped Newton step, and the length of the step."""
        sub, design = self.sub, self.sub.problem.design
        z = self.predictions(state)
        wanted, curvature = self.response(z)
        free = curvature * (sub.factor * sub.gram.mean_diagonal) > _FLAT
        if design.size:  # However weak f is, the curvature still steers b.
            free |= curvature > _FLAT * curvature.max()
        # An offset is stuck when none of its rows has curvature.
        stuck = free @ design == 0 if is_separable(design) else not free.any()
        if (imbalance := stuck * (wanted @ design)).any():
            state = self._shift_offsets(state, imbalance)
            z = self.predictions(state)
            wanted, curvature = self.response(z)
            free = curvature > 0
        if axes := sub.problem.loss.axes(z, self.anchor, self.smoothing):
            move = self._rotated_direction(state, wanted - state.a, axes, rtol)
        else:
            move = self._direction(state, wanted - state.a, curvature, free, rtol)
        # Moves that leave f as it is look flat, and are needed all the same. But a
        # roughly solved system can point uphill, and throw every row out of its box.
        loss = sub.problem.loss
        rough = loss.has_bounds and loss.smooth and rtol > _EXACT_RTOL
        moved, length = self.follow(state, move, z, wanted, float(not rough))
        return self.step(state, rtol / 300) if rough and not length else (moved, length)

    def predict(self, state: State) -> State:
        """Take a step that keeps the rows which are inside their box free.

        Just after the anchor or the smoothing has changed, the response would send
        many of them to a bound, and later steps would fetch them back a few at a time.
        """
        loss, z = self.sub.problem.loss.box, self.predictions(state)
        if loss is None:
            return state
        a = self.anchor
        free = (loss.lower < a) & (a < loss.upper) & ((a != 0) | (loss.epsilon == 0))
        errors = loss.targets - z - loss.epsilon * np.sign(a)
        wanted = a + free * errors / self.smoothing
        move = self._direction(
            state, wanted - state.a, free / self.smoothing, free, _RTOL
        )
        return self.follow(state, move, z, self.response(z)[0], 0.0)[0]

    def follow(
        self, state: State, move: State, z: Vector, wanted: Vector, uphill: float
    ) -> tuple[State, float]:
        """Search along a move; one that does not descend gets the length ``uphill``."""
        change = self.predictions(move)
        fit, quadratic = float(state.a @ move.values), float(move.a @ move.values)
        initial, length = fit - float(wanted @ change), uphill
        if initial < 0:
            search = long_search if _is_curved(self.sub.problem.loss) else line_search
            length = search(
                lambda t: (
                    fit
                    + t * quadratic
                    - float(self.response(z + t * change)[0] @ change)
                ),
                initial,
            )
        moved = (x + length * d for x, d in zip(state, move, strict=True))
        return State(*moved), length

    def _direction(
        self, state: State, error: Vector, curvature: Vector, free: Vector, rtol: float
    ) -> State:
        sub, design = self.sub, self.sub.problem.design
        da, product = np.where(free, 0.0, error), np.zeros_like(error)
        if len(jumps := np.flatnonzero(da)):
            product = sub.gram.multiply(da[jumps], jumps)
        if not free.any():
            return State(da, sub.factor * product, np.zeros_like(state.offsets))
        rows = None if free.all() else np.flatnonzero(free)
        factor = sub.factor or 1.0
        ridge = 1 / (factor * curvature[free])
        right = ridge * error[free] - product[free]
        balance = -(state.a + da) @ design
        system = SaddleSystem(sub.gram, rows, ridge, design[free], right, balance)
        da[free], db, on_free = sub.problem.systems.solve(system, rtol)
        product += on_free if rows is None else sub.gram.multiply(da[free], rows)
        return State(da, sub.factor * product, factor * db)

    def _rotated_direction(
        self, state: State, error: Vector, axes: Axes, rtol: float
    ) -> State:
        """Return the direction for a curvature that is diagonal along other axes."""
        (rotation, curvature), sub = axes, self.sub
        problem = replace(sub.problem, design=rotation @ sub.problem.design)
        sub = replace(sub, problem=problem, gram=sub.gram.rotated(rotation))
        a, values, offsets = replace(self, sub=sub)._direction(
            state._replace(a=rotation @ state.a),
            rotation @ error,
            curvature,
            curvature > 1e-12 * curvature.max(),
            rtol,
        )
        return State(a @ rotation, values @ rotation, offsets)

    def _shift_offsets(self, state: State, imbalance: Vector) -> State:
        """Move b downhill where the loss is piecewise linear and Newton has no step."""
        problem, z = self.sub.problem, self.predictions(state)
        if is_separable(problem.design):
            return self._shift_each_offset(state, np.sign(imbalance))
        change = problem.design @ imbalance
        reach = 1e-6 * problem.scale / problem.loss.weights.sum() / np.abs(change).max()

        def slope(t: float) -> float:
            return float(-self.response(z + t * reach * change)[0] @ change)

        for _ in range(30):
            if slope(1.0) >= 0:
                break
            reach *= 8
        length = reach * line_search(slope, slope(0.0))
        return state._replace(offsets=state.offsets + length * imbalance)

    def _shift_each_offset(self, state: State, signs: Vector) -> State:
        """Bisect each of separate intercepts downhill, until it meets curvature."""
        problem, z = self.sub.problem, self.predictions(state)
        span = 2 * np.abs(problem.loss.targets - z).max()
        reach = signs * (span + np.max(self.smoothing * problem.loss.weights) * 2)
        shifts = np.zeros_like(signs)
        for _ in range(50):
            reach /= 2
            wanted, curvature = self.response(z + problem.design @ (shifts + reach))
            downhill = signs * (wanted @ problem.design) >= 0
            shifts += reach * downhill
            reach *= ~(downhill & (curvature @ problem.design > 0))
            if not reach.any():
                break
        return state._replace(offsets=state.offsets + shifts)


def _is_curved(loss: Loss) -> bool:
    """Tell whether the curvature changes along a step, and not just at kinks."""
    return not (loss.has_bounds or loss.quadratic)


def line_search(slope: Callable[[float], float], initial: float) -> float:
    """Return a step in (0, 1] near the root of an increasing slope."""
    if not initial < 0 or slope(1.0) <= -FULL_STEP_SLOPE * initial:
        return 1.0

    def flattened(t: float) -> float:
        value = slope(t) if t else initial
        return (
            0.0
            if abs(value) <= -_SHORT_STEP_SLOPE * initial
            else float(np.arcsinh(value / -initial))
        )

    return float(brentq(flattened, 0.0, 1.0, xtol=TINY, rtol=1e-10, disp=False))


def long_search(slope: Callable[[float], float], initial: float) -> float:
    """Return a step of up to 4: where rows lose curvature, Newton's falls short."""
    for reach in (1.0, 2.0, 4.0):
        if (end := slope(reach)) > 0.2 * initial:
            break
    if end <= -FULL_STEP_SLOPE * initial:
        return reach
    return reach * line_search(lambda t: slope(reach * t), initial)


class Damping:
    """Stands in for the curvature at rows that have none."""

    def __init__(self, size: int) -> None:
        self.secants = np.zeros(size)

    def added_to(self, curvature: Vector) -> Vector:
        """Return the curvature for the next step."""
        return np.where(curvature > 0, curvature, self.secants)

    def learn(
        self,
        response: Callable[[Vector], tuple[Vector, Vector]],
        z: Vector,
        wanted: Vector,
        change: Vector,
        length: float,
    ) -> None:
        """Give the rows that cut a step short the curvature of their secants.

        Otherwise each step would learn of just the first few kinks in its way.
        """
        self.secants *= 0.7 if length < 0.9 else 0.0
        if length < 0.7:
            ahead = min(10 * length, 1.0) * change
            rise = np.abs(response(z + ahead)[0] - wanted)
            secants = rise / np.maximum(np.abs(ahead), TINY)
            self.secants = np.maximum(self.secants, secants)


def descend(sub: Subproblem, state: State) -> State:
    """Return a state that reaches the goal, or the best that rounding allows."""
    loss = sub.problem.loss
    origin, state = state, _sound_start(sub, state)
    gap, goal = sub.progress(state)
    best, best_gap, idle = state, gap, 0
    # The smoothing rounds each kink over this width, in the units of z.
    width = min(gap, sub.problem.scale) / loss.weights.sum()
    smoothed, fresh = _smooth(sub, state.a, width), bool(state.a.any())
    wide = 1e-3 * sub.factor * sub.gram.mean_diagonal * loss.weights.mean()
    for step in range(_MOST_STEPS):
        # A small gap alone does not make the step one of ascent for the dual.
        if (gap <= goal and sub.ascends(origin, best)) or idle >= _PATIENCE:
            break
        if fresh and not loss.smooth:
            state, fresh = smoothed.predict(state), False
        rtol = min(max(0.1 * (goal / gap) ** 0.5, _RTOL), 0.1) if gap > 0 else _RTOL
        if _is_curved(loss) and gap > 0:
            rtol = max(rtol, min(_FAR_RTOL, (gap / sub.problem.scale) ** 0.5))
        state, length = smoothed.step(state, rtol if loss.smooth else _RTOL)
        if not np.isfinite(state.values).all():
            break
        # With kinks a gap costs as much as a step, and a short step seldom closes it.
        if loss.smooth or length >= 1 or not step % _CHECKED_STEPS:
            candidate = within_domain(sub, state)
            gap, goal = sub.progress(candidate)
            idle = 0 if gap < PROGRESS * best_gap else idle + (length >= 1)
            if gap < best_gap:
                best, best_gap = candidate, gap
        if loss.smooth:
            continue
        if step == 0 and length < 0.1 and width < wide:
            # Too many rows must change sides for kinks so sharp: start again.
            state, width = origin, wide
            smoothed, fresh = _smooth(sub, state.a, width), bool(state.a.any())
            continue
        wanted = smoothed.response(smoothed.predictions(state))[0]
        error, stride = (np.linalg.norm(wanted - a) for a in (state.a, smoothed.anchor))
        if error <= _ANCHOR_ERROR * stride:
            width *= _SMOOTHING_DECAY
            smoothed, fresh = _smooth(sub, wanted, width), True
    return best


def _sound_start(sub: Subproblem, state: State) -> State:
    """Return the state, or a = 0 if the loss has exploded and is lower there."""
    problem = sub.problem

    def loss(state: State) -> float:
        return problem.loss.value(state.values + problem.design @ state.offsets)

    if problem.loss.box or loss(state) <= _EXPLODED * problem.scale:
        return state
    values = state.values - sub.factor * sub.gram.multiply(state.a)
    return min(state, State(0 * state.a, values, problem.first_offsets), key=loss)


def _smooth(sub: Subproblem, anchor: Vector, width: float) -> _SmoothedProblem:
    loss = sub.problem.loss
    if loss.smooth:
        return _SmoothedProblem(sub, anchor, 0.0)
    # Any less, and the Newton systems would be singular to working precision.
    least = ROUNDING * sub.gram.size * sub.factor * sub.gram.mean_diagonal
    width = max(width, ROUNDING * sub.problem.scale / loss.weights.sum())
    return _SmoothedProblem(sub, anchor, np.maximum(width / loss.weights, least))


def within_domain(sub: Subproblem, state: State) -> State:
    """Return a state nearby whose dual vector is feasible."""
    a = sub.problem.feasible(state.a)
    moved = np.flatnonzero(a != state.a)
    if not len(moved):
        return state
    product = sub.gram.multiply((a - state.a)[moved], moved)
    return State(a, state.values + sub.factor * product, state.offsets)
