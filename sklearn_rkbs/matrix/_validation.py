"""Choosing the strength by walking down the path and scoring held-out observations."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from sklearn_rkbs._backend.arrays import Array, Indices, Vector
from sklearn_rkbs._losses import Loss
from sklearn_rkbs._norms.matrix.space import MatrixElement, MatrixSpace
from sklearn_rkbs._solver import (
    Iterate,
    Options,
    Problem,
    Strength,
    fit_offsets,
    solve,
    start_from,
)
from sklearn_rkbs.regularizers import Power

_FOLDS = 5
_STEP = 3.0
_RANGE = 1e-10
_OPTIONS = Options(tol=3e-3, max_iter=30)
# From this many observations, one fold of five is steady enough.
_MANY = 2000


@dataclass(frozen=True)
class MatrixTask:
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

    def restrict(self, kept: Indices) -> "MatrixTask":
        """Return the task on the given observations."""
        space = replace(self.space, observations=self.space.observations.restrict(kept))
        columns = self.targets[kept], self.weights[kept], self.design[kept]
        return MatrixTask(space, *columns, self.loss)

    def part(self, shares: Vector) -> "MatrixTask":
        """Return the task on a share of each observation's weight."""
        shared = replace(self, weights=self.weights * shares)
        return shared.restrict(np.flatnonzero(shares))

    def predict(self, point: Iterate) -> Vector:
        """Return the predictions of a point, which may come from other observations."""
        values = self.space.observations.read(matrix_of(point))
        return np.asarray(values + self.design @ point.offsets)

    def extend(self, point: Iterate, kept: Indices) -> Iterate:
        """Return a start from a point that was found on the observations kept."""
        a = np.bincount(kept, point.a, len(self.targets)).astype(np.float64)
        space = point.element.loosened()
        assert isinstance(space, MatrixSpace)
        space = replace(space, observations=self.space.observations)
        problem = replace(self, space=space).problem()
        return start_from(problem, a, point.offsets, point.strength)


def matrix_of(point: Iterate) -> Vector:
    """Return the matrix W of a point."""
    assert isinstance(point.element, MatrixElement)
    return point.factor * point.element.matrix


def held_out_folds(
    units: Indices, groups: Indices, random_state: Any, repeats: Indices | None = None
) -> list[Vector]:
    """Return for each fold the share of each observation's weight that it holds out.

    Observations of one unit stay together, unless they have ``repeats``: that many
    equal parts are dealt out one by one. A group has an intercept of its own, so it is
    never held out whole.
    """
    rng, units = check_random_state(random_state), np.unique_inverse(units)[1]
    folds = rng.permutation(units.max() + 1)[units] % _FOLDS
    left = np.zeros_like(units) if repeats is None else repeats
    dealt, shares = left > 0, []
    totals = left = left[dealt]
    for fold in range(1 if len(units) >= _MANY else _FOLDS):
        share, drawn = 1.0 * (folds == fold), rng.binomial(left, 1 / (_FOLDS - fold))
        share[dealt], left = drawn / totals, left - drawn
        shares.append(share * (np.bincount(groups, 1 - share)[groups] > 0))
    return [share for share in shares if share.any()]


class Validated(NamedTuple):
    """A point on the path, and how it did on the held-out observations."""

    score: float
    strength: float
    start: Iterate | None
    errors: Vector


def validate(
    task: MatrixTask, folds: list[Vector], disparity: float = 1.0
) -> Validated:
    """Return the strength of least held-out loss.

    ``disparity`` is the ratio of the largest input's variance to the smallest's.
    """
    problem = task.problem()
    slope = fit_offsets(problem).element.dual_norm if problem.scale > 0 else 0.0
    # At this strength f can remove only a small part of the loss.
    first = slope**2 / problem.scale if slope > 0 else 1.0
    best = Validated(np.inf, first, None, np.zeros(1))
    if not (slope > 0 and folds):
        return best
    worse, patience = 0, 4
    for result in _walk(
        [_Fold(task, held_out) for held_out in folds], first, disparity
    ):
        if result.score < best.score:
            # Until something has been learned, a rise may be a large, useless column.
            patience = 2 if result.score < 0.98 * best.score < np.inf else patience
            best, worse = result, 0
            continue
        worse += 2 if result.score > 1.05 * best.score else 1
        if worse >= patience:
            break
    assert best.start is not None
    return best._replace(start=task.extend(best.start, np.flatnonzero(folds[0] < 1)))


def _walk(folds: list["_Fold"], first: float, disparity: float) -> Iterator[Validated]:
    """Yield points of ever less strength, as long as the path leads anywhere new."""
    strength, last, last_score = first, np.inf, np.inf
    while strength > _RANGE * first / disparity:
        fitted, score = np.sum([fold.step(strength) for fold in folds], axis=0)
        moved = fitted < (1 - 1e-3) * last
        if moved:
            errors = np.concatenate([fold.errors for fold in folds])
            yield Validated(score, strength, folds[0].point, errors)
            # The next steps are the dearest, and this one mostly fitted noise.
            overfits = fitted < 0.75 * last and score > 0.98 * last_score
            if overfits and strength < first / disparity:
                return
            last, last_score = fitted, score
        # Inputs in very different units make flat stretches, which are not the end.
        elif strength < 1e-3 * first / disparity:
            return
        exact = fitted < max(0.01 * score, 1e-9 * folds[0].problem.scale)
        if exact or any(fold.stalled for fold in folds):
            return
        strength /= _STEP if moved else _STEP**2


class _Fold:
    """Warm-started fits that leave some observations out."""

    def __init__(self, task: MatrixTask, held_out: Vector) -> None:
        self.problem = task.part(1 - held_out).problem()
        self.rest = task.part(held_out)
        self.point: Iterate | None = None
        self.errors, self.stalled = np.zeros(0), False

    def step(self, strength: float) -> tuple[float, float]:
        """Return the loss on the fitted and on the held-out observations."""
        solution = solve(
            self.problem, Power(2), Strength(strength), _OPTIONS, self.point
        )
        self.point, self.stalled = solution.point, solution.status == "stalled"
        predictions = self.rest.predict(self.point)
        self.errors = self.rest.targets - predictions
        fitted = solution.objective - strength * self.point.norm**2
        return fitted, self.rest.problem().loss.value(predictions)
