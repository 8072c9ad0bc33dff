"""Choosing the strength by walking down the path and scoring held-out observations."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from sklearn_rkbs._linalg.arrays import Array, Indices, Vector
from sklearn_rkbs._solver import (
    Iterate,
    Options,
    Problem,
    fit_offsets,
    solve,
    start_from,
)
from sklearn_rkbs.losses import Loss
from sklearn_rkbs.matrix.space import MatrixElement, MatrixSpace
from sklearn_rkbs.regularizers import Power

_STEP = 3.0
_MOST_STEPS = 40
_OPTIONS = Options(tol=3e-3, max_iter=30)
# From this many observations, one fold of five is steady enough.
_MANY = 2000


@dataclass(frozen=True)
class Task:
    """A problem from which observations can be held out."""

    space: MatrixSpace
    targets: Vector
    weights: Vector
    design: Array
    #: Gives the loss of some targets and weights.
    loss: Callable[[Vector, Vector], Loss]

    def problem(self) -> Problem:
        """Return the task as the solver takes it."""
        return Problem(self.space, self.loss(self.targets, self.weights), self.design)

    def restrict(self, kept: Indices) -> "Task":
        """Return the task on the given observations."""
        space = replace(self.space, observations=self.space.observations.restrict(kept))
        columns = self.targets[kept], self.weights[kept], self.design[kept]
        return Task(space, *columns, self.loss)

    def predict(self, point: Iterate) -> Vector:
        """Return the predictions of a point, which may come from other observations."""
        values = self.space.observations.read(matrix_of(point))
        return np.asarray(values + self.design @ point.offsets)

    def extend(self, point: Iterate, kept: Indices) -> Iterate:
        """Return a start from a point that was found on some of the observations."""
        a, space = np.zeros(len(self.targets)), point.element.loosened()
        a[kept] = point.a
        assert isinstance(space, MatrixSpace)
        space = replace(space, observations=self.space.observations)
        problem = replace(self, space=space).problem()
        return start_from(problem, a, point.offsets, point.strength)


def matrix_of(point: Iterate) -> Vector:
    """Return the matrix W of a point."""
    assert isinstance(point.element, MatrixElement)
    return point.factor * point.element.matrix


def held_out_folds(units: Indices, groups: Indices, random_state: Any) -> list[Array]:
    """Return masks of observations to hold out.

    Observations of one unit stay together. A group has an intercept of its own, so it
    is never held out whole.
    """
    units = np.unique(units, return_inverse=True)[1]
    folds = check_random_state(random_state).permutation(units.max() + 1)[units] % 5
    masks = []
    for fold in range(1 if len(units) >= _MANY else 5):
        remaining = np.bincount(groups, folds != fold)
        masks.append((folds == fold) & (remaining[groups] > 0))
    return [mask for mask in masks if mask.any()]


class Validated(NamedTuple):
    """A point on the path, and how it did on the held-out observations."""

    score: float
    strength: float
    start: Iterate | None
    errors: Vector


def validate(task: Task, folds: list[Array]) -> Validated:
    """Return the strength of least held-out loss."""
    problem = task.problem()
    # The penalty then leaves f almost no room: see the test for f = 0.
    slope = fit_offsets(problem).element.dual_norm if problem.scale > 0 else 0.0
    if not (slope > 0 and folds):
        strength = slope**2 / problem.scale if slope > 0 else 1.0
        return Validated(np.inf, strength, None, np.zeros(1))
    strength = slope**2 / problem.scale
    walks = [_Walk(task, held_out) for held_out in folds]
    best, worse = Validated(np.inf, strength, None, np.zeros(1)), 0
    for _ in range(_MOST_STEPS):
        fitted, score = np.sum([walk.step(strength) for walk in walks], axis=0)
        if score < best.score * (1 - 1e-4):
            errors = np.concatenate([walk.errors for walk in walks])
            best = Validated(score, strength, walks[0].point, errors)
        # Columns in very different units make flat stretches, which are not the end.
        worse = worse + 1 if score > best.score * (1 + 1e-3) else 0
        interpolating = fitted < 0.01 * score or score < 1e-8 * problem.scale
        if worse == 2 or score > 1.05 * best.score or interpolating:
            break
        strength /= _STEP
    assert best.start is not None
    return best._replace(start=task.extend(best.start, np.flatnonzero(~folds[0])))


class _Walk:
    """Warm-started fits of one fold."""

    def __init__(self, task: Task, held_out: Array) -> None:
        self.problem = task.restrict(np.flatnonzero(~held_out)).problem()
        self.rest = task.restrict(np.flatnonzero(held_out))
        self.point: Iterate | None = None
        self.errors = np.zeros(0)

    def step(self, strength: float) -> tuple[float, float]:
        """Return the loss on the fitted and on the held-out observations."""
        solution = solve(self.problem, Power(2), strength, _OPTIONS, self.point)
        self.point = solution.point
        predictions = self.rest.predict(self.point)
        self.errors = self.rest.targets - predictions
        fitted = solution.objective - strength * self.point.norm**2
        return fitted, self.rest.problem().loss.value(predictions)
