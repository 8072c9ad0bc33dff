"""What turns the decision values of each pair into log odds.

Platt's sigmoids are fitted to values that cross-validation gives, with the measure and
the strength of the whole fit. The log loss needs at most a temperature.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit

from sklearn_rkbs._backend.arrays import ROUNDOFF, Indices, Vector
from sklearn_rkbs._checks import generator
from sklearn_rkbs._fit.choose import Plan
from sklearn_rkbs._fit.rows import TrainingRows
from sklearn_rkbs._fit.sample import Fit
from sklearn_rkbs._fit.tasks import Task
from sklearn_rkbs._solver import Strength, warn_if_short
from sklearn_rkbs.measures.learned._evidence import precision

_FOLDS = 5
# Leverages come from the rows that hold this share of a pair's curvature. If they are
# more than so many, the pair is large and noisy, and its odds are right as they are.
_HELD_CURVATURE, _MOST_ROWS = 0.98, 1200
# The hardest pairs show the temperature. Together they have so many kernel entries,
# where each costs at least as much as one of these rows.
_ENTRIES, _FEW_ROWS = 2**22, 256
# The logarithm of the slope has a normal prior of this width, and these limits.
_PRIOR_WIDTH, _LOG_SLOPES = 0.3, (-1.0, 1.0)


@dataclass(frozen=True)
class Calibration:
    """How decision values become probabilities."""

    #: Each task's slope and offset to log odds, as the rows of a matrix.
    sigmoids: Vector
    #: What is added to each class's probability, before they are scaled to sum to 1.
    floor: float = 0.0


def calibrate(
    plan: Plan, fits: list[Fit], solve: Callable[[Plan], list[Fit]]
) -> Calibration | None:
    """Return the calibration of these fits; None if their values are the log odds."""
    if not plan.settings.loss.gives_odds:
        strengths = [Strength(fit.alpha) for fit in fits]
        return Calibration(_sigmoids(replace(plan, strengths=strengths), solve))
    if len(fits) == 1:
        return None
    # Pairs of many classes are often separable, so that the strength alone sets their
    # odds. But n rows cannot show that a mistake is rarer than about 1 / n.
    counts = _observations(plan.rows, plan.data.targets.sample_weights(plan.rows))
    floor = 1 / (counts.sum() * len(np.unique(plan.rows.y)))
    slope = _common_slope(plan, fits, counts)
    return Calibration(np.tile([slope, 0.0], (len(fits), 1)), float(floor))


def _common_slope(plan: Plan, fits: list[Fit], counts: Vector) -> float:
    """Return the factor on the values with the least leave-one-out log loss."""
    margins, weights, entries = np.zeros(0), np.zeros(0), 0
    for k in np.argsort([-fit.objective for fit in fits], kind="stable"):
        task, rows = plan.tasks[k], _rows_of(plan.tasks[k])
        if entries > _ENTRIES or (z := _left_out(plan, task, fits[k], counts)) is None:
            break
        margins = np.append(margins, task.loss.targets * z)
        shares = task.loss.weights * counts[rows].sum() / task.loss.weights.sum()
        weights, entries = (
            np.append(weights, shares),
            entries + max(len(rows), _FEW_ROWS) ** 2,
        )

    def loss(log_slope: float) -> float:
        prior = (log_slope / _PRIOR_WIDTH) ** 2 / 2
        return float(weights @ np.logaddexp(0, -np.exp(log_slope) * margins) + prior)

    return float(np.exp(minimize_scalar(loss, bounds=_LOG_SLOPES).x))


def _left_out(plan: Plan, task: Task, fit: Fit, counts: Vector) -> Vector | None:
    """Return each row's value after a Newton step that drops one observation of it."""
    rows, sample = _rows_of(task), plan.sample
    if not (c := fit.coefficients(task.rows, len(rows))).any():
        return None
    a = np.abs(2 * fit.strength * c)
    curvature = np.maximum(a * (1 - a / task.loss.weights), 0)
    order = np.argsort(-curvature, kind="stable")
    held = curvature[order].cumsum().searchsorted(_HELD_CURVATURE * curvature.sum())
    if not 1 < held < _MOST_ROWS:
        return None
    kept = np.sort(order[: held + 1])
    ridge = 2 * fit.strength / curvature[kept]
    inverse = precision(sample.gram(fit.eta, rows[kept]), ridge)
    leverages = np.clip(1 - ridge * inverse.diagonal(), 0, 1 - ROUNDOFF)
    z = sample.values(c, fit.eta, task.rows) + fit.offsets.sum()
    z[kept] -= c[kept] * ridge * leverages / (counts[rows[kept]] - leverages)
    return z


def _sigmoids(plan: Plan, solve: Callable[[Plan], list[Fit]]) -> Vector:
    """Return Platt's slope and offset for each task."""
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
