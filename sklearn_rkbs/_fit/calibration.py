"""Platt's sigmoids, which turn the decision values of each pair into log odds.

They are fitted to values that cross-validation gives, with the measure and the
strength of the whole fit.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from sklearn_rkbs._backend.arrays import Indices, Vector
from sklearn_rkbs._checks import generator
from sklearn_rkbs._fit.choose import Plan
from sklearn_rkbs._fit.rows import TrainingRows
from sklearn_rkbs._fit.sample import Fit
from sklearn_rkbs._fit.tasks import Task
from sklearn_rkbs._solver import warn_if_short

_FOLDS = 5


def fit_sigmoids(plan: Plan, solve: Callable[[Plan], list[Fit]]) -> Vector:
    """Return a slope and an offset for each task, as the rows of a matrix."""
    # Class weights move the boundary, but not how often a class occurs.
    weights = plan.data.targets.sample_weights(plan.rows)
    rng = generator(plan.settings.measure.random_state)
    labels = plan.rows.y[:, 0].astype(np.intp)
    counts = _observations(plan.rows, weights)
    held = _deal(counts, labels, rng)
    # A class of one observation cannot be spared.
    kept = np.where(np.bincount(labels, counts)[labels] > 1, 1 - held, 1.0)
    members = [_rows_of(task) for task in plan.tasks]
    values = [np.empty((_FOLDS, len(rows))) for rows in members]
    for fold, shares in enumerate(kept):
        tasks = [_reweighted(plan, task, shares) for task in plan.tasks]
        fits = solve(replace(plan, tasks=tasks))
        warn_if_short(fits, plan.settings.options.tol)
        for task, fit, z in zip(plan.tasks, fits, values, strict=True):
            c = fit.coefficients(task.rows, z.shape[1])
            z[fold] = plan.sample.values(c, fit.eta, task.rows) + fit.offsets.sum()
    return np.array(
        [
            _sigmoid(z, task.loss.targets, held[:, rows] * weights[rows], counts[rows])
            for z, task, rows in zip(values, plan.tasks, members, strict=True)
        ]
    )


def _observations(rows: TrainingRows, weights: Vector) -> Vector:
    """Return how many observations each row stands for. Whole weights are counts."""
    whole = np.round(weights)
    if np.allclose(weights, whole, rtol=1e-12, atol=0):
        return whole
    return np.bincount(rows.positions[rows.positions >= 0]).astype(np.float64)


def _deal(counts: Vector, labels: Indices, rng: np.random.Generator) -> Vector:
    """Deal each class's observations out in turn. Return each fold's share of a row."""
    order = np.lexsort([rng.random(len(labels)), labels])
    rounds, extra = np.divmod(counts, _FOLDS)
    first = np.empty(len(labels))
    first[order] = extra[order].cumsum() - extra[order]
    turns = (np.arange(_FOLDS)[:, None] - first) % _FOLDS
    return (rounds + (turns < extra)) / counts


def _rows_of(task: Task) -> Indices:
    return np.arange(len(task.loss.targets)) if task.rows is None else task.rows


def _reweighted(plan: Plan, task: Task, shares: Vector) -> Task:
    """Return the task with a share of each row's weight."""
    rows = _rows_of(task)
    weights = task.loss.weights * shares[rows]
    kept = weights > 0
    loss = plan.settings.loss.bind(task.loss.targets[kept], weights[kept])
    return Task(loss, rows[kept])


def _sigmoid(values: Vector, signs: Vector, weights: Vector, counts: Vector) -> Vector:
    """Return the most likely slope, which is not negative, and offset."""
    # Platt's targets stop short of 0 and 1, which keeps separable classes finite.
    positives, negatives = counts[signs > 0].sum(), counts[signs < 0].sum()
    targets = np.where(signs > 0, 1 - 1 / (positives + 2), 1 / (negatives + 2))
    weights = weights / weights.sum()
    center = np.vdot(weights, values)
    spread = np.vdot(weights, (values - center) ** 2) ** 0.5 or 1.0
    scaled = (values - center) / spread

    def loss(line: Vector) -> tuple[float, Vector]:
        odds = line[0] * scaled + line[1]
        errors = weights * (expit(odds) - targets)
        value = np.vdot(weights, np.logaddexp(0, odds) - targets * odds)
        return float(value), np.array([np.vdot(errors, scaled), errors.sum()])

    bounds = [(0, None), (None, None)]
    slope, offset = minimize(loss, np.zeros(2), jac=True, bounds=bounds, tol=1e-13).x
    return np.array([slope / spread, offset - slope * center / spread])
