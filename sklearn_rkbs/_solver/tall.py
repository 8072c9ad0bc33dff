"""Newton's method in feature space, for far more rows than features.

With H = F R R' F', a subproblem's values are ``start.values + F R u``. Passes over
the rows are what costs, so each step takes two: one for the gradient in u and one
for the values. Its curvature comes from a sample of the rows, each standing for many.

Correcting the dual vector on the sampled rows alone makes it agree exactly with the
new u, so every step ends in a certificate, however rough the curvature is.
"""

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

_MOST_STEPS = 200
_PATIENCE = 8
_ROWS_PER_FEATURE = 16
import os

DEBUG = os.environ.get("TALL")


def applies(problem: Problem, gram: Gram) -> bool:
    """Tell whether the problem has explicit features, and far more rows."""
    plain = isinstance(problem.design, np.ndarray)
    return plain and isinstance(gram, FeatureGram) and gram.features.tall


class _Point(NamedTuple):
    u: Vector
    values: Vector
    offsets: Vector


@dataclass(frozen=True)
class _Model:
    """The response near the predictions z: ``wanted - curvature * (change in z)``."""

    z: Vector
    wanted: Vector
    curvature: Vector


class _Sampler:
    """Keeps a row with a chance that is in proportion to its curvature."""

    def __init__(self, size: int, width: int) -> None:
        # A few hundred features cost as much to multiply as to compute.
        self.count = max(_ROWS_PER_FEATURE * width, 200 * size // width)
        # Reusing the draws means that few rows enter or leave between steps.
        self.draws = np.random.default_rng(0).random(size)
        self.pinned = np.zeros(size, dtype=bool)

    def thin(self, curvature: Vector) -> Vector:
        """Return an unbiased estimate of the curvature that is 0 on most rows."""
        if np.count_nonzero(curvature) <= 2 * self.count:
            return curvature
        level = np.inf
        for _ in range(3):
            level = np.minimum(curvature, level).sum() / self.count
        drawn = np.maximum(curvature, level) * (curvature > level * self.draws)
        return np.where(self.pinned, curvature, drawn)

    def review(self, true: Vector, assumed: float) -> None:
        """Take more rows if a step met more curvature than the sample showed."""
        if true.sum() > 1.3 * assumed:
            self.pinned |= true > true.sum() / self.count
            self.count += self.count // 2


@dataclass
class _Progress:
    """What one subproblem hands to the next, whose solution is close by."""

    sampler: _Sampler
    #: A loss with kinks is smoothed over this width, around this dual vector.
    width: float
    anchor: Vector
    z: Vector | None = None
    gap: float = np.inf
    #: The products of these features with each column of the weighted design.
    features: RowMatrix | None = None
    sums: list[RunningSum] = field(default_factory=list)


class _Descent:
    """The steps on one subproblem."""

    def __init__(self, sub: Subproblem, start: State, progress: _Progress) -> None:
        assert isinstance(sub.gram, FeatureGram)
        self.sub, self.start, self.progress = sub, start, progress
        self.loss, self.design = sub.problem.loss, sub.problem.design
        self.features, self.metric = sub.gram.features, sub.gram.metric
        self.lifted = self.features.transposed_dot(start.a)
        if progress.features is not self.features:
            progress.features = self.features
            progress.sums = [RunningSum(self.features.sparse_sum) for _ in self.design.T]
        self.point = _Point(np.zeros(len(self.lifted)), start.values, start.offsets)

    def response(self, z: Vector) -> tuple[Vector, Vector]:
        progress = self.progress
        smoothing = 0.0 if self.loss.smooth else progress.width / self.loss.weights
        return self.loss.response(z, progress.anchor, smoothing)

    def predictions(self, point: _Point) -> Vector:
        return point.values + self.design @ point.offsets

    def direction(self, model: _Model, everywhere: bool) -> _Point:
        """Return the move to the model's minimum.

        Unless ``everywhere``, its values are right only where the model has curvature.
        """
        factor, curvature = self.sub.factor, model.curvature
        a = model.wanted - curvature * (self.predictions(self.point) - model.z)
        lifted = self.features.transposed_dot(a) - self.lifted
        pull = self.metric.root(lifted[None, :])[0] - self.point.u / factor
        moment = self.features.running_moment(curvature)
        hessian = Cholesky(self.metric.root(self.metric.root(moment).T), 1 / factor)
        du, db = hessian.solve(pull), np.zeros(0)
        if self.design.size:
            weighted = self.design.T * curvature
            cross = np.array([s(row) for s, row in zip(self.progress.sums, weighted, strict=True)])
            cross = self.metric.root(cross)
            spread = np.array([hessian.solve(row) for row in cross])
            schur = weighted @ self.design - cross @ spread.T
            schur += np.eye(len(schur)) * (1e-15 * curvature.sum() + 1e-12 / factor)
            db = np.linalg.solve(schur, a @ self.design - cross @ du)
            du = du - db @ spread
        rows = None if everywhere else np.flatnonzero(curvature)
        return _Point(du, self.values(du, rows), db)

    def values(self, u: Vector, rows: Indices | None = None) -> Vector:
        coefficients = self.metric.root_transposed(u[None, :])[0]
        if rows is None:
            return self.features.dot(coefficients)
        values = np.zeros(self.features.size)
        values[rows] = self.features.restrict(rows).dot(coefficients)
        return values

    def certified(self, model: _Model, move: _Point, everywhere: bool) -> State | None:
        """Return the end of the move, if a dual vector there reaches the goal."""
        for _ in range(_PATIENCE):
            end = _Point(*map(np.add, self.point, move))
            z = self.predictions(end)
            if not everywhere:
                z = np.where(model.curvature > 0, z, model.z)
            a = model.wanted - model.curvature * (z - model.z)
            inside = self.loss.project(a)
            state = State(inside, z - self.design @ end.offsets, end.offsets)
            if DEBUG:
                print(
                    "      cert gap %.3g goal %.3g clipped %d"
                    % (
                        self.loss.gap(z, inside),
                        self.sub.progress(state)[1],
                        (inside != a).sum(),
                    )
                )
            if not self.loss.gap(z, inside) <= self.sub.progress(state)[1]:
                return None
            if not (clipped := inside != a).any():
                return state
            # Leave those rows at their bounds, and let the others make up for it.
            wanted = np.where(clipped, inside, model.wanted)
            model = _Model(model.z, wanted, model.curvature * ~clipped)
            move = self.direction(model, everywhere)
        return None

    def step_length(self, model: _Model, move: _Point) -> tuple[float, float]:
        """Return how far to go along the move, and about how much that gains."""
        change, factor = self.predictions(move), self.sub.factor
        pull = self.start.a @ move.values + self.point.u @ move.u / factor
        bend, initial = move.u @ move.u / factor, pull - model.wanted @ change
        length = line_search(
            lambda t: pull + t * bend - self.response(model.z + t * change)[0] @ change,
            initial,
        )
        return length, -length * initial / 2

    def step(self, z: Vector, estimate: bool) -> tuple[State | None, float]:
        """Take a step from a model at z. Return the solution if found, and the gain.

        With ``estimate``, a gap that is estimated from the sample may end the search,
        which saves a pass.
        """
        sampler, (wanted, curvature) = self.progress.sampler, self.response(z)
        model = _Model(z, wanted, sampler.thin(curvature))
        few = 5 * np.count_nonzero(model.curvature) < len(z)
        everywhere = not (estimate and few and self.features.compute is not None)
        move = self.direction(model, everywhere)
        state = self.certified(model, move, everywhere)
        if state is not None:
            exact = everywhere and model.curvature is curvature
            self.progress.z = state.values + self.design @ state.offsets if exact else z
            return state, 0.0
        if not everywhere:
            move = move._replace(values=self.values(move.u))
        length, gain = 1.0, np.inf
        if z is not self.progress.z:
            length, gain = self.step_length(model, move)
            squares = self.predictions(move) ** 2
            assumed = model.curvature @ squares + move.u @ move.u / self.sub.factor
            sampler.review(curvature * squares, assumed)
        self.point = _Point(
            *(x + length * d for x, d in zip(self.point, move, strict=True))
        )
        if DEBUG:
            print(
                "   step len %.3g gain %.3g free %d sampled %d width %.3g pinned %d"
                % (
                    length,
                    gain,
                    np.count_nonzero(curvature),
                    np.count_nonzero(model.curvature),
                    self.progress.width,
                    sampler.pinned.sum(),
                )
            )
        return None, gain / length**4

    def sharpen(self, z: Vector, gain: float) -> bool:
        """Smooth the kinks less, if the smoothing is what now limits the gap."""
        progress, wanted = self.progress, self.response(z)[0]
        cost = self.loss.gap(z, wanted)
        goal = self.sub.progress(State(wanted, *self.point[1:]))[1]
        if not (gain < 3 * cost and cost > 0.3 * goal):
            return False
        progress.anchor, progress.width = wanted, 0.25 * progress.width
        return True


def descend(sub: Subproblem, state: State) -> tuple[State, bool]:
    """Improve the state, and tell whether it reached the goal."""
    problem, gap = sub.problem, sub.progress(state)[0]
    assert isinstance(sub.gram, FeatureGram)
    if "tall" not in problem.notes:
        width = max(min(gap, problem.scale), 1e-13 * problem.scale)
        sampler = _Sampler(sub.gram.size, sub.gram.features.width)
        width /= problem.loss.weights.sum()
        problem.notes["tall"] = _Progress(sampler, width, state.a)
    progress: _Progress = problem.notes["tall"]
    # A gap that did not fall shows that the last estimate of it was wrong.
    estimate, progress.gap = gap < 0.5 * progress.gap, gap
    descent = _Descent(sub, state, progress)
    z = descent.predictions(descent.point) if progress.z is None else progress.z
    least, idle = np.inf, 0
    if DEBUG:
        print("descend gap %.3g" % gap)
    for _ in range(_MOST_STEPS):
        solution, gain = descent.step(z, estimate)
        if solution is not None:
            return solution, True
        z = descent.predictions(descent.point)
        if not problem.loss.smooth and descent.sharpen(z, gain):
            least = np.inf
        least, idle = min(least, gain), (idle + 1) * (gain < 1e-15 * problem.scale)
        if idle >= 3:
            break
    del problem.notes["tall"]
    return state, False
