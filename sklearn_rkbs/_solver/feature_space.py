"""Newton's method in feature space, for far more rows than features or a stiff problem.

With H = F R R' F', a subproblem's values are ``start.values + F R u``. Passes over
the rows are what costs, so a step takes at most two: one for the gradient in u and
one for the values. Its curvature comes from a sample of rows that each stand for many.
Kinks are smoothed by an augmented Lagrangian, and rows far from them are left out.

Correcting the dual vector on the sampled rows alone makes it agree exactly with the
new u, so a step can end in a certificate however rough the curvature is.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sklearn_rkbs._backend.arrays import TINY, Indices, Vector, like, take
from sklearn_rkbs._linalg.factors import Cholesky, equilibrated_inverse
from sklearn_rkbs._linalg.gram import FeatureGram
from sklearn_rkbs._linalg.intercepts import as_matrix
from sklearn_rkbs._linalg.metric import DiagonalMetric
from sklearn_rkbs._linalg.preconditioners import Inverse
from sklearn_rkbs._linalg.running import RunningSum
from sklearn_rkbs._solver.newton import Damping, long_search
from sklearn_rkbs._solver.problem import ROUNDING, Problem, State, Subproblem
from sklearn_rkbs._solver.row_sampling import SampledRows, Sampler, Screen
from sklearn_rkbs._solver.solution import Iterate
from sklearn_rkbs._solver.stiff import Coordinates

# A guard: a subproblem ends well before, by its goal or its patience.
_MOST_STEPS = 300
# After so many steps whose descent is mere rounding, ``newton`` takes over.
_PATIENCE = 3
# A subset gets up to so many steps, until one gains this share of what chance would.
_SUBSET_STEPS, _CHANCE = 8, 0.5


class End(NamedTuple):
    """The solution of a subproblem."""

    state: State
    #: On a stiff problem, the lift of a, with the digits that rounding a has lost.
    lifted: Vector | None = None


class _Model(NamedTuple):
    """The dual vector, taken to be ``wanted - curvature * (change in z)``."""

    wanted: Vector
    curvature: Vector


class _Move(NamedTuple):
    du: Vector
    db: Vector
    #: The derivative of the objective along the move.
    slope: float


@dataclass(frozen=True)
class _Hessian:
    """The Hessian in (u, b) for some curvature, with u eliminated."""

    curvature: Vector
    inner: Inverse
    #: How u makes up for each offset.
    coupling: Vector
    schur: Vector

    def solve(self, residual: Vector, imbalance: Vector) -> _Move:
        db = np.linalg.solve(self.schur, imbalance - self.coupling @ residual)
        du = self.inner(residual) - db @ self.coupling
        return _Move(du, db, -float(residual @ du + imbalance @ db))


class _Descent:
    """The steps on one subproblem, in the unknowns u and b."""

    def __init__(
        self,
        sub: Subproblem,
        gram: FeatureGram,
        start: State,
        progress: SampledRows,
        stiff: Coordinates | None,
    ) -> None:
        self.sub, self.start, self.progress = sub, start, progress
        self.loss, self.design = sub.problem.loss, as_matrix(sub.problem.design)
        self.features, self.metric = gram.features, gram.metric
        if progress.features is not self.features:
            progress.features = self.features
            progress.sums = [
                RunningSum(self.features.sparse_sum) for _ in self.design.T
            ]
        self.stiff = stiff
        self.lifted = stiff.lifted if stiff else self.features.transposed_dot(start.a)
        if stiff:
            self.metric = DiagonalMetric(stiff.scales)
        self.u, self.b = np.zeros(self.features.width), start.offsets
        self.widest, self.idle = _width(sub.problem, math.inf), 0
        self.hessian: _Hessian | None = None
        self.damping = Damping(self.features.size)
        #: How far the start is from the predictions that the first model is taken at.
        self.lag: Vector = start.values + self.design @ self.b - progress.z

    def response(self, z: Vector) -> tuple[Vector, Vector]:
        progress = self.progress
        smoothing = 0.0 if self.loss.smooth else progress.width / self.loss.weights
        return self.loss.response(z, progress.anchor, smoothing)

    def objective(self, z: Vector, u: Vector) -> float:
        penalty = self.start.a @ self.start.values / 2 + u @ self.penalty_hessian(u) / 2
        return float(self.loss.value(z) + penalty + self.reduced(self.lifted) @ u)

    def penalty_hessian(self, u: Vector) -> Vector:
        """Return the Hessian of the penalty times u."""
        return self.stiff.penalty_hessian(u) if self.stiff else u / self.sub.factor

    def goal(self, z: Vector, u: Vector, gap: float) -> float:
        """Return the gap to reach, given a point and its gap."""
        least = min(self.objective(z, u) - gap, self.sub.problem.scale)
        return self.sub.goal(max(least, 0.0))

    def reduced(self, lifted: Vector) -> Vector:
        return self.metric.root(lifted[None, :])[0]

    def sampled(self, curvature: Vector, share: float = 1.0) -> Vector:
        """Return a rough curvature whose Hessian is cheap to get from the last."""
        drawn = self.progress.sampler.sample(curvature, share)
        return self.features.running_moment.cheaper(drawn)

    def direction(self, model: _Model) -> _Move:
        """Return the move to the minimum of the model."""
        a = model.wanted - model.curvature * self.lag
        lifted = self.features.transposed_dot(a) - self.lifted
        residual = self.reduced(lifted) - self.penalty_hessian(self.u)
        if not (
            self.hessian and np.array_equal(self.hessian.curvature, model.curvature)
        ):
            self.hessian = None  # Free the old factor before building the next.
            self.hessian = self.factored(model.curvature)
        return self.hessian.solve(residual, a @ self.design)

    def factored(self, curvature: Vector) -> _Hessian:
        root, ridge = self.metric.root, 1 / self.sub.factor
        moment = root(root(self.features.running_moment(curvature)).T)
        if stiff := self.stiff:
            rank_one = np.outer(ridge * stiff.axis_weight * stiff.axis, stiff.axis)
            moment += like(rank_one, moment)
            inner = equilibrated_inverse(moment, ridge)
        else:
            inner = Cholesky(moment, ridge).solve
        weighted = self.design.T * curvature
        sums = zip(self.progress.sums, weighted, strict=True)
        shape = (len(weighted), self.features.width)
        cross = np.reshape([self.reduced(total(row)) for total, row in sums], shape)
        coupling = np.reshape([inner(row) for row in cross], shape)
        schur = weighted @ self.design - cross @ coupling.T
        # With no curvature at all, b gets a huge step that the line search cuts.
        least = 1e-15 * curvature.sum() + 1e-12 * self.sub.problem.curvature
        schur += least * np.eye(len(schur))
        return _Hessian(curvature, inner, coupling, schur)

    def values(self, u: Vector, rows: Indices | None = None) -> Vector:
        coefficients = self.metric.root_transposed(u[None, :])[0]
        return self.features.restrict(rows).dot(coefficients)

    def change(self, move: _Move, rows: Indices | None) -> Vector:
        """Return the change in z at some rows, and 0 at the others."""
        change, at = np.zeros(self.features.size), slice(None) if rows is None else rows
        change[at] = (
            self.values(move.du, rows) + self.design[at] @ move.db + self.lag[at]
        )
        return change

    def certified(
        self, model: _Model, move: _Move, change: Vector, rows: Indices | None
    ) -> End | None:
        """Return the end of the move, if a dual vector there reaches the goal.

        The gap is an estimate unless ``change`` is known at all rows.
        """
        most = np.count_nonzero(model.curvature) / 20 + 8
        while True:
            z, a = self.progress.z + change, model.wanted - model.curvature * change
            inside = self.loss.project(a)
            gap, clipped = self.loss.gap(z, inside), inside != a
            count = np.count_nonzero(clipped)
            if count > most or not gap <= self.goal(z, self.u + move.du, gap):
                return None
            if not count:
                b = self.b + move.db
                state = State(self.balanced(a, model.curvature), z - self.design @ b, b)
                return self.end(state, self.u + move.du)
            # Leave those rows at their bounds, and let the others make up for it.
            wanted = np.where(clipped, inside, model.wanted)
            model, most = _Model(wanted, model.curvature * ~clipped), 0.7 * count
            move = self.direction(model)
            change = self.change(move, rows)

    def end(self, state: State, u: Vector) -> End | None:
        """Return the solution, unless a stiff problem's u and a do not agree yet."""
        if not self.stiff:
            return End(state)
        a = self.sub.problem.feasible(state.a)
        lifted = self.stiff.lift(a, u)
        return None if lifted is None else End(state._replace(a=a), lifted)

    def balanced(self, a: Vector, curvature: Vector) -> Vector:
        """Remove the imbalance that rounding left, and touch only the sampled rows."""
        weighted = self.design.T * curvature
        shift = np.linalg.lstsq(weighted @ self.design, a @ self.design)[0]
        return a - shift @ weighted

    def length(self, wanted: Vector, move: _Move, change: Vector) -> float:
        """Return how far to go along the move."""
        z, quadratic = self.progress.z, move.du @ self.penalty_hessian(move.du)

        def slope(t: float) -> float:
            fall = wanted - self.response(z + t * change)[0]
            return float(move.slope + t * quadratic + fall @ change)

        return long_search(slope, move.slope)

    def solve_subset(self, share: float) -> None:
        """Fit a share of the rows, about as closely as they agree with the others."""
        progress, chosen = self.progress, self.progress.sampler.draws < share
        rows = np.flatnonzero(chosen)
        progress.z[rows] = self.predictions(rows)
        for _ in range(_SUBSET_STEPS):
            wanted, curvature = (each * chosen for each in self.response(progress.z))
            move = self.direction(_Model(wanted, self.sampled(curvature, share)))
            change = self.change(move, rows)
            length = self.length(wanted, move, change)
            self.u, self.b = self.u + length * move.du, self.b + length * move.db
            progress.z += length * change
            # By chance alone, each feature explains the noise of about one row.
            chance = self.features.width * (wanted @ wanted)
            if -move.slope * curvature.sum() < _CHANCE * chance:
                return

    def predictions(self, rows: Indices | None = None) -> Vector:
        at = slice(None) if rows is None else rows
        return (
            self.start.values[at] + self.values(self.u, rows) + self.design[at] @ self.b
        )

    def step(self, may_estimate: bool) -> End | None:
        """Take a step, and return the solution if it is found."""
        progress = self.progress
        wanted, curvature = self.response(progress.z)
        damped = self.damping.added_to(curvature)
        model = _Model(wanted, self.sampled(damped))
        move = self.direction(model)
        screen = progress.screen if may_estimate else None
        rows = seen = screen.rows if screen else None
        if may_estimate and not screen and self.sample_shows_gap(model.curvature):
            seen = np.flatnonzero(model.curvature)
        change = self.change(move, seen)
        trusted = screen.share(change) if screen else math.inf
        if trusted >= 1 and (solution := self.certified(model, move, change, seen)):
            if model.curvature is damped:
                progress.z = progress.z + change
            return solution
        if seen is not rows:
            change = self.change(move, rows)
        if self.lag.any():
            self.resume(move, change, rows)
            return None
        length = min(self.length(wanted, move, change), trusted)
        assumed = model.curvature @ change**2 + move.du @ self.penalty_hessian(move.du)
        progress.sampler.review(curvature * change**2, assumed)
        self.damping.learn(self.response, progress.z, wanted, change, length)
        self.advance(move, change, length, rows)
        self.idle = 0 if -move.slope > 1e-15 * self.sub.problem.scale else self.idle + 1
        self.adapt_smoothing(-move.slope, length)
        return None

    def sample_shows_gap(self, curvature: Vector) -> bool:
        """Tell whether the sampled rows show the gap, and cost less than a pass."""
        count, features = int(np.count_nonzero(curvature)), self.features
        return bool(features.compute) and 8 * features.width < count < features.size / 4

    def resume(self, move: _Move, change: Vector, rows: Indices | None) -> None:
        """Go where the last subproblem's model points, unless the start is better."""
        progress, z = self.progress, self.progress.z + self.lag
        before, self.lag = self.objective(z, self.u), np.zeros_like(z)
        distance = float(np.abs(take(change[:, None], rows)).mean())
        self.advance(move, change, 1.0, rows)
        if not self.objective(progress.z, self.u) <= before:
            self.u, self.b = np.zeros_like(self.u), self.start.offsets
            progress.z, progress.screen = z, None
        if distance < 0.3 * progress.width:
            self.adapt_smoothing(0.0, 1.0)
        else:  # A far move blurs what is known about the kinks.
            progress.width = max(progress.width, min(distance, self.widest))

    def advance(
        self, move: _Move, change: Vector, length: float, rows: Indices | None
    ) -> None:
        """Move, and renew the screen if the predictions have drifted too far."""
        progress, change = self.progress, length * change
        self.u, self.b = self.u + length * move.du, self.b + length * move.db
        progress.z = progress.z + change
        if rows is not None and progress.screen and progress.screen.holds(progress.z):
            return
        if progress.screen:
            progress.z = self.predictions()
        if self.features.compute:
            progress.screen = Screen.around(progress.z, change, self.response)

    def adapt_smoothing(self, decrement: float, length: float) -> None:
        """Smooth the kinks less if that limits the gap, and more if steps are tiny."""
        if self.loss.smooth:
            return
        progress, wanted = self.progress, self.response(self.progress.z)[0]
        cost = self.loss.gap(progress.z, wanted)
        goal = self.goal(progress.z, self.u, cost)
        if decrement * max(length, length**-3) < 5 * cost and cost > 0.7 * goal:
            progress.anchor = wanted
            progress.width *= min(max(0.3 * goal / cost, 0.1), 0.4) ** 0.5
        elif length < 0.2 and decrement * length > 10 * max(cost, goal):
            progress.width = min(3 * progress.width, self.widest)


def _width(problem: Problem, gap: float) -> float:
    """Return a smoothing under which Newton's method closes this gap quickly."""
    excess = max(min(gap, problem.scale), ROUNDING * problem.scale, TINY)
    return 2 * excess / float(problem.loss.weights.sum())


def descend(sub: Subproblem, state: State, stiff_at: Iterate | None) -> End | None:
    """Return a state that reaches the goal, if one is found.

    A stiff problem gives the point that its Newton step starts from.
    """
    problem, gram, stiff = sub.problem, sub.gram.factored, None
    assert gram is not None  # The table of methods sees to that.
    if stiff_at:
        stiff = Coordinates.of(sub, gram, stiff_at)
        state = state._replace(values=gram.features.dot(stiff.origin))
    gap, workspace = sub.progress(state)[0], problem.workspace
    cold = workspace.rows is None and not state.a.any()
    if workspace.rows is None:
        sampler = Sampler(gram.size, gram.features.width)
        z = state.values + problem.design @ state.offsets
        workspace.rows = SampledRows(sampler, _width(problem, gap), state.a, z)
    progress = workspace.rows
    # A gap that hardly moved shows that the last estimate of it was wrong.
    may_estimate = not (stiff or 0.5 * progress.gap < gap < 2 * progress.gap)
    descent, progress.gap = _Descent(sub, gram, state, progress, stiff), gap
    if cold and gram.features.compute and problem.loss.smooth and not stiff:
        for share in progress.sampler.growing_shares():
            descent.solve_subset(share)
        progress.z = descent.predictions()
    for _ in range(_MOST_STEPS):
        if solution := descent.step(may_estimate):
            return solution
        if descent.idle > _PATIENCE:
            break
    workspace.rows = None
    return None
