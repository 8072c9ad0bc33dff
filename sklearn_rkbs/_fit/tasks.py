"""The single-output problems that a fit consists of, for quantities and for classes."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from sklearn_rkbs._backend.arrays import Indices, Vector
from sklearn_rkbs._fit.rows import TrainingRows
from sklearn_rkbs._fit.sample import Fit, Sample
from sklearn_rkbs._linalg.systems import SystemSolver
from sklearn_rkbs._losses import (
    Loss,
    LossChoice,
)
from sklearn_rkbs._norms.sampled import SampledSpace
from sklearn_rkbs._solver import (
    Iterate,
    Problem,
    Solution,
    start_from,
)

MOST_CLASSES = 1000
# The margin by which a class without weight loses: a probability of 4e-18.
_WALKOVER = 40.0


@dataclass(frozen=True)
class Task:
    """A loss on some of the training rows: one target, or one pair of classes."""

    loss: Loss
    #: None for all rows.
    rows: Indices | None = None
    #: Taken off the targets, and added back to the intercept.
    shift: float = 0.0
    #: The part of the user's loss that no function can change.
    constant: float = 0.0

    def problem(
        self,
        space: SampledSpace,
        fit_intercept: bool,
        systems: SystemSolver | None = None,
    ) -> Problem:
        """Return the task as a problem in a space at its rows."""
        design = np.ones((len(self.loss.targets), int(fit_intercept)))
        return Problem(space, self.loss, design, systems or SystemSolver())

    def record(self, sample: Sample, solution: Solution) -> Fit:
        """Return a solution as a fit of the user's own targets."""
        fit = sample.record(solution, self.rows)
        objective = fit.objective + self.constant
        return replace(fit, offsets=fit.offsets + self.shift, objective=objective)

    def resume(self, problem: Problem, previous: Fit) -> Iterate | None:
        """Return an earlier fit as a start, if it can be one. The data may differ."""
        size = len(problem.design)
        support = previous.support
        if self.rows is not None:
            support = np.searchsorted(self.rows, support)
        if not len(support) or support.max() >= size:
            return None
        a = np.zeros(size)
        a[support] = 2 * previous.strength * previous.dual_coef
        offsets = previous.offsets - self.shift
        if offsets.shape != problem.first_offsets.shape:
            offsets = problem.first_offsets
        start = start_from(problem, a, offsets, previous.strength)
        fits = previous.proof is not None and len(previous.proof) == size
        return replace(start, proof=previous.proof) if fits else start


class Targets(Protocol):
    """How a kind of target turns into tasks, and their fits into outputs."""

    def sample_weights(self, rows: TrainingRows) -> Vector:
        """Return the rows' weights without any class weights."""

    def tasks(
        self, rows: TrainingRows, loss: LossChoice, epsilons: list[float], centred: bool
    ) -> list[Task]:
        """Return the problems to solve. ``centred`` if they have intercepts."""

    def largest_task(self, rows: TrainingRows) -> int:
        """Return the most rows that one task has."""
        return int(np.sort(np.bincount(self.layout(rows)[0]))[-2:].sum())

    def outputs(self, sample: Sample, fits: list[Fit]) -> list[Fit]:
        """Return a fit for each output, given those of the tasks."""

    def layout(self, rows: TrainingRows) -> tuple[Indices, Indices]:
        """Return each row's group, and for each group the outputs that it serves."""


@dataclass(frozen=True)
class Quantities(Targets):
    """A task for each column of the targets."""

    def sample_weights(self, rows: TrainingRows) -> Vector:
        return rows.weights

    def tasks(
        self, rows: TrainingRows, loss: LossChoice, epsilons: list[float], centred: bool
    ) -> list[Task]:
        tasks = []
        for y, epsilon, scatter in zip(rows.y.T, epsilons, rows.scatter, strict=True):
            # Centred targets keep the certificate's digits under a large offset.
            shift = float(np.median(y)) if centred else 0.0
            bound = loss.bind(y - shift, rows.weights, epsilon)
            tasks.append(Task(bound, None, shift, float(scatter)))
        return tasks

    def outputs(self, sample: Sample, fits: list[Fit]) -> list[Fit]:
        return fits

    def layout(self, rows: TrainingRows) -> tuple[Indices, Indices]:
        return np.zeros(len(rows.y), np.intp), np.arange(rows.y.shape[1])[None]


@dataclass(frozen=True)
class Classes(Targets):
    """A task for each pair of classes that both have weight."""

    labels: Vector
    weights: Vector
    #: For each pair, whether its positive and its negative class have weight.
    present: Vector

    @classmethod
    def encode(
        cls, y: Vector, weights: Vector, class_weight: Any
    ) -> tuple[Classes, Vector, Vector]:
        """Return the classes, a column of their numbers, and the rows' full weights."""
        labels, numbers = np.unique(y, return_inverse=True)
        if len(labels) > MOST_CLASSES:
            raise ValueError(
                f"y has {len(labels)} classes, and a model is fitted for each pair, so "
                f"the limit is {MOST_CLASSES}. If y is a quantity, use BanachRegressor."
            )
        factors = _class_weights(class_weight, labels, y, np.bincount(numbers, weights))
        weights = weights * factors[numbers]
        if (present := np.bincount(numbers, weights) > 0).sum() < 2:
            raise ValueError(
                "At least 2 classes must have rows of positive weight, but the data "
                "has at most 1 class that does."
            )
        classes = cls(labels, factors, present[class_pairs(len(labels))])
        return classes, numbers[:, None].astype(np.float64), weights

    def sample_weights(self, rows: TrainingRows) -> Vector:
        return rows.weights / self.weights[rows.y[:, 0].astype(np.intp)]

    @property
    def contested(self) -> Vector:
        """Mark the pairs that have a task."""
        return np.asarray(self.present.all(axis=1))

    def tasks(
        self, rows: TrainingRows, loss: LossChoice, epsilons: list[float], centred: bool
    ) -> list[Task]:
        y, tasks = rows.y[:, 0], []
        members = [np.flatnonzero(y == k) for k in range(len(self.labels))]
        for positive, negative in class_pairs(len(members))[self.contested]:
            both = np.sort(np.concatenate([members[positive], members[negative]]))
            bound = loss.bind(
                np.where(y[both] == positive, 1.0, -1.0), rows.weights[both]
            )
            tasks.append(Task(bound, both if len(both) < len(y) else None))
        return tasks

    def outputs(self, sample: Sample, fits: list[Fit]) -> list[Fit]:
        solved = iter(fits)
        return [
            next(solved) if i and j else _constant(sample, _WALKOVER * (i - j), fits[0])
            for i, j in self.present.astype(float).tolist()
        ]

    def layout(self, rows: TrainingRows) -> tuple[Indices, Indices]:
        return rows.y[:, 0].astype(np.intp), pairs_of_classes(len(self.labels))[0]


def class_pairs(n_classes: int) -> Indices:
    """Return the positive and the negative class of each problem, as ``SVC`` does."""
    if n_classes == 2:
        return np.array([[1, 0]])
    return np.argwhere(np.arange(n_classes)[:, None] < np.arange(n_classes))


def pairs_of_classes(n_classes: int) -> tuple[Indices, Vector]:
    """Return each class's problems, in order, and the sign that favours it in each."""
    order = np.argsort(class_pairs(n_classes).ravel(), kind="stable").reshape(
        n_classes, -1
    )
    return order // 2, 1.0 - 2 * (order % 2)


def _class_weights(given: Any, labels: Vector, y: Vector, totals: Vector) -> Vector:
    if given is None:
        return np.ones(len(totals))
    if isinstance(given, str) and given == "balanced":
        share = totals.sum() / np.count_nonzero(totals)
        return np.divide(share, totals, out=np.zeros(len(totals)), where=totals > 0)
    weights = compute_class_weight(given, classes=labels, y=y)
    if not (np.isfinite(weights).all() and weights.min() >= 0):
        raise ValueError("class_weight must be finite and not negative.")
    return weights


def _constant(sample: Sample, value: float, like: Fit) -> Fit:
    """Return f = 0 with a given intercept, for a pair that has nothing to learn."""
    return Fit(
        alpha=like.alpha,
        objective=0.0,
        gap=0.0,
        n_iter=0,
        status="converged",
        support=np.zeros(0, np.intp),
        dual_coef=np.zeros(0),
        eta=sample.masses,
        coef=np.zeros_like(like.coef),
        offsets=np.array([value]),
        norm=0.0,
        strength=np.inf,
    )
