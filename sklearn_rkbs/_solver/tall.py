"""Newton's method in feature space, for far more rows than features.

With H = F R R' F', a subproblem's values are ``start.values + F R u``. Passes over
the rows are what costs, so a step takes at most two: one for the gradient in u and
one for the values. Its curvature comes from a sample of rows that each stand for many.
Kinks are smoothed by an augmented Lagrangian, and rows far from them are left out.

Correcting the dual vector on the sampled rows alone makes it agree exactly with the
new u, so a step can end in a certificate however rough the curvature is.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sklearn_rkbs._linalg.arrays import Indices, Vector
from sklearn_rkbs._linalg.factors import Cholesky
from sklearn_rkbs._linalg.gram import FeatureGram, Gram
from sklearn_rkbs._linalg.rows import RowMatrix
from sklearn_rkbs._linalg.running import RunningSum
from sklearn_rkbs._solver.newton import line_search
from sklearn_rkbs._solver.problem import Problem
from sklearn_rkbs._solver.subproblem import State, Subproblem
from sklearn_rkbs._solver.thinning import Sampler, Screen

_MOST_STEPS = 300
_PATIENCE = 3
import os
DEBUG = os.environ.get("TALL")


def applies(problem: Problem, gram: Gram) -> bool:
    """Tell whether the problem has explicit features, and far more rows."""
    plain = isinstance(problem.design, np.ndarray)
    return plain and isinstance(gram, FeatureGram) and gram.features.tall


@dataclass
class _Progress:
    """What one subproblem hands on to the next, whose solution is close by."""

    sampler: Sampler
    #: A loss with kinks is smoothed over this width, around this dual vector.
    width: float
    anchor: Vector
    #: The predictions; only roughly, outside the screen.
    z: Vector
    screen: Screen | None = None
    #: The gap that the last subproblem began with.
    gap: float = math.inf
    #: The products of these features with each column of the weighted design.
    features: RowMatrix | None = None
    sums: list[RunningSum] = field(default_factory=list)


class _Model(NamedTuple):
    """The dual vector, taken to be ``wanted - curvature * (change in z)``."""

    wanted: Vector
    curvature: Vector


class _Move(NamedTuple):
    du: Vector
    db: Vector
    #: The derivative of the objective along the move.
    slope: float


class _Descent:
    """The steps on one subproblem, in the unknowns u and b."""

    def __init__(self, sub: Subproblem, start: State, progress: _Progress) -> None:
        assert isinstance(sub.gram, FeatureGram)
        self.sub, self.start, self.progress = sub, start, progress
        self.loss, self.design = sub.problem.loss, sub.problem.design
        self.features, self.metric = sub.gram.features, sub.gram.metric
        if progress.features is not self.features:
            progress.features = self.features
            progress.sums = [RunningSum(self.features.sparse_sum) for _ in self.design.T]
        self.lifted = self.features.transposed_dot(start.a)
        self.u, self.b = np.zeros(self.features.width), start.offsets
        #: How far the start is from the predictions that the first model is taken at.
        self.lag: Vector = start.values + self.design @ self.b - progress.z

    def response(self, z: Vector) -> tuple[Vector, Vector]:
        progress = self.progress
        smoothing = 0.0 if self.loss.smooth else progress.width / self.loss.weights
        return self.loss.response(z, progress.anchor, smoothing)

    def goal(self, z: Vector, u: Vector, gap: float) -> float:
        """Return the gap to reach, given a point and its gap."""
        start, sub = self.start, self.sub
        penalty = start.a @ start.values / 2 + u @ u / (2 * sub.factor)
        objective = self.loss.value(z) + penalty + self.reduced(self.lifted) @ u
        return sub.goal(max(min(objective - gap, sub.problem.scale), 0.0))

    def reduced(self, lifted: Vector) -> Vector:
        return self.metric.root(lifted[None, :])[0]

    def direction(self, model: _Model) -> _Move:
        """Return the move to the minimum of the model."""
        factor, curvature = self.sub.factor, model.curvature
        a = model.wanted - curvature * self.lag
        lifted = self.features.transposed_dot(a) - self.lifted
        pull, imbalance = self.reduced(lifted) - self.u / factor, a @ self.design
        moment = self.features.running_moment(curvature)
        hessian = Cholesky(self.metric.root(self.metric.root(moment).T), 1 / factor)
        du, db = hessian.solve(pull), np.zeros(0)
        if self.design.size:
            weighted = self.design.T * curvature
            sums = zip(self.progress.sums, weighted, strict=True)
            cross = np.array([self.reduced(total(row)) for total, row in sums])
            spread = np.array([hessian.solve(row) for row in cross])
            schur = weighted @ self.design - cross @ spread.T
            schur += np.eye(len(schur)) * (1e-15 * curvature.sum() + 1e-12 / factor)
            db = np.linalg.solve(schur, imbalance - cross @ du)
            du = du - db @ spread
        return _Move(du, db, -float(pull @ du + imbalance @ db))

    def values(self, u: Vector, rows: Indices | None = None) -> Vector:
        coefficients = self.metric.root_transposed(u[None, :])[0]
        return self.features.restrict(rows).dot(coefficients)

    def change(self, move: _Move, rows: Indices | None) -> Vector:
        """Return the change in z at some rows, and 0 at the others."""
        change, at = np.zeros(self.features.size), slice(None) if rows is None else rows
        change[at] = self.values(move.du, rows) + self.design[at] @ move.db + self.lag[at]
        return change

    def certified(
        self, model: _Model, move: _Move, change: Vector, rows: Indices | None
    ) -> State | None:
        """Return the end of the move, if a dual vector there reaches the goal.

        The gap is an estimate unless ``change`` is known at all rows.
        """
        most = np.count_nonzero(model.curvature) / 20 + 8
        while True:
            z, a = self.progress.z + change, model.wanted - model.curvature * change
            inside = self.loss.project(a)
            gap, clipped = self.loss.gap(z, inside), inside != a
            count = np.count_nonzero(clipped)
            if DEBUG: print("      cert gap %.3g goal %.3g clipped %d"%(gap, self.goal(z, self.u + move.du, gap), count), rows is None or len(rows))
            if count > most or not gap <= self.goal(z, self.u + move.du, gap):
                return None
            if not count:
                b = self.b + move.db
                return State(a, z - self.design @ b, b)
            # Leave those rows at their bounds, and let the others make up for it.
            wanted = np.where(clipped, inside, model.wanted)
            model, most = _Model(wanted, model.curvature * ~clipped), 0.7 * count
            move = self.direction(model)
            change = self.change(move, rows)

    def length(self, wanted: Vector, move: _Move, change: Vector) -> float:
        """Return how far to go along the move."""
        z, bend = self.progress.z, move.du @ move.du / self.sub.factor

        def slope(t: float) -> float:
            turned = wanted - self.response(z + t * change)[0]
            return float(move.slope + t * bend + turned @ change)

        # Where rows lose their curvature along the way, Newton's step falls short.
        for reach in (1.0, 2.0, 4.0):
            if (end := slope(reach)) > 0.2 * move.slope:
                break
        if end <= -0.05 * move.slope:
            return reach
        return reach * line_search(lambda t: slope(reach * t), move.slope)

    def step(self, may_estimate: bool) -> tuple[State | None, float]:
        """Return the solution if this step finds it, and else about what it gains."""
        progress, lazy = self.progress, self.features.compute is not None
        wanted, curvature = self.response(progress.z)
        model = _Model(wanted, progress.sampler.thin(curvature))
        move = self.direction(model)
        rows = seen = progress.screen.rows if progress.screen else None
        count = np.count_nonzero(model.curvature)
        telling = 8 * self.features.width < count < len(wanted) / 4
        if not may_estimate:
            rows = seen = None
        elif rows is None and telling and lazy:
            seen = np.flatnonzero(model.curvature)
        change = self.change(move, seen)
        if (solution := self.certified(model, move, change, seen)) is not None:
            if model.curvature is curvature:
                progress.z = progress.z + change
            return solution, 0.0
        if seen is not rows:
            change = self.change(move, rows)
        length, gain = 1.0, curvature @ change**2
        if not self.lag.any():
            length = self.length(wanted, move, change)
            gain = -move.slope * max(length, length**-3)
            assumed = model.curvature @ change**2 + move.du @ move.du / self.sub.factor
            progress.sampler.review(curvature * change**2, assumed)
        elif curvature.any():  # A far move blurs what is known about the kinks.
            progress.width = max(progress.width, np.abs(change[curvature > 0]).mean())
        if DEBUG: print("   step len %.3g gain %.3g free %d sampled %d width %.3g pinned %d"%(length,-move.slope*length/2,np.count_nonzero(curvature),np.count_nonzero(model.curvature),self.progress.width,progress.sampler.pinned.sum()))
        self.u, self.b = self.u + length * move.du, self.b + length * move.db
        self.lag = np.zeros_like(self.lag)
        self.follow(length * change, everywhere=rows is None)
        return None, gain

    def follow(self, change: Vector, everywhere: bool) -> None:
        """Update the predictions, and the screen if they have drifted too far."""
        progress = self.progress
        z = progress.z + change
        if not everywhere and progress.screen and not progress.screen.holds(z):
            z = self.start.values + self.values(self.u) + self.design @ self.b
            everywhere = True
        if everywhere and self.features.compute is not None:
            progress.screen = Screen.around(z, change, self.response)
        progress.z = z

    def sharpen(self, gain: float) -> None:
        """Smooth the kinks less, if the smoothing is what now limits the gap."""
        progress, z = self.progress, self.progress.z
        wanted = self.response(z)[0]
        cost = self.loss.gap(z, wanted)
        if gain < 5 * cost and cost > 0.3 * self.goal(z, self.u, cost):
            progress.anchor, progress.width = wanted, 0.3 * progress.width


def descend(sub: Subproblem, state: State) -> tuple[State, bool]:
    """Improve the state, and tell whether it reached the goal."""
    problem, gap = sub.problem, sub.progress(state)[0]
    assert isinstance(sub.gram, FeatureGram)
    if "tall" not in problem.notes:
        sampler = Sampler(sub.gram.size, sub.gram.features.width)
        excess = max(min(gap, problem.scale), 1e-13 * problem.scale)
        width = 2 * excess / problem.loss.weights.sum()
        z = state.values + problem.design @ state.offsets
        problem.notes["tall"] = _Progress(sampler, width, state.a, z)
    progress: _Progress = problem.notes["tall"]
    # A gap that hardly moved shows that the last estimate of it was wrong.
    may_estimate = not 0.5 * progress.gap < gap < 2 * progress.gap
    descent, progress.gap, idle = _Descent(sub, state, progress), gap, 0
    if DEBUG: print("descend gap %.3g"%gap)
    for _ in range(_MOST_STEPS):
        solution, gain = descent.step(may_estimate)
        if solution is not None:
            return solution, True
        if not problem.loss.smooth:
            descent.sharpen(gain)
        idle = 0 if gain > 1e-15 * problem.scale else idle + 1
        if idle > _PATIENCE:
            break
    del problem.notes["tall"]
    return state, False
