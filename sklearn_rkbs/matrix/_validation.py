"""Holding out observations of a matrix, to choose the strength by."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from sklearn_rkbs._backend.arrays import Array, Indices, Vector
from sklearn_rkbs._fit.automatic.held_out import Fold, first_strength, validate
from sklearn_rkbs._losses import Loss
from sklearn_rkbs._norms.matrix.space import MatrixElement, MatrixSpace
from sklearn_rkbs._solver import Iterate, Problem, start_from

_FOLDS = 5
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

    def restrict(self, kept: Indices) -> MatrixTask:
        """Return the task on the given observations."""
        space = replace(self.space, observations=self.space.observations.restrict(kept))
        columns = self.targets[kept], self.weights[kept], self.design[kept]
        return MatrixTask(space, *columns, self.loss)

    def part(self, shares: Vector) -> MatrixTask:
        """Return the task on a share of each observation's weight."""
        shared = replace(self, weights=self.weights * shares)
        return shared.restrict(np.flatnonzero(shares))

    def score(self, point: Iterate) -> tuple[float, Vector]:
        """Return the loss and the errors of a point from other observations."""
        z = self.space.observations.read(matrix_of(point)) + self.design @ point.offsets
        return self.loss(self.targets, self.weights).value(z), self.targets - z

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


class Best(NamedTuple):
    """The strength of least held-out loss, with a start for the whole task there."""

    score: float
    strength: float
    start: Iterate | None
    errors: Vector


def best_strength(
    task: MatrixTask, folds: list[Vector], disparity: float = 1.0
) -> Best:
    """Validate on the folds of ``held_out_folds``."""
    first = first_strength(task.problem())
    if not (first > 0 and folds):
        return Best(np.inf, first or 1.0, None, np.zeros(1))
    parts = [
        Fold(task.part(1 - held).problem(), task.part(held).score) for held in folds
    ]
    best = min(validate(parts, first, disparity), key=lambda each: each.score)
    start = task.extend(best.point, np.flatnonzero(folds[0] < 1))
    return Best(best.score, best.strength, start, best.errors)
