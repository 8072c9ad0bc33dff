"""What ``kernel="auto"`` learns its measure from."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sklearn_rkbs._backend.arrays import Vector, take
from sklearn_rkbs._columns import Schema
from sklearn_rkbs._fit.automatic.leave_one_out import (
    RidgePath,
)
from sklearn_rkbs._fit.automatic.subsample import Subsample, choose_rows
from sklearn_rkbs._fit.rows import TrainingRows
from sklearn_rkbs._fit.sample import Sample
from sklearn_rkbs._losses import LossChoice
from sklearn_rkbs._outliers import quantile, root_mean_square
from sklearn_rkbs.measures.discrete import Bands
from sklearn_rkbs.measures.learned._smooth import smooth_measure
from sklearn_rkbs.measures.learned.measure import learn_bands

# More rows than this would not reach the learner, which draws its own sample.
_LEARNING_ROWS = 30_000
# Outliers are sought in blocks of this many rows, of which a few are enough to tell
# whether they matter, and at strengths within these multiples of the kernel's variance.
_SCREENED_ROWS, _TELLING_BLOCKS, _LIMITS = 400, 4, (1e-4, 1e3)
# The ridge for n labels, m of them outside the largest class, is at least _IMPURE / n
# and _CHANCE / m^2, within this range: a few rows are easily set apart by chance.
_IMPURE, _CHANCE, _LABEL_NOISE = 3, 75, (1e-3, 1.0)
# Many classes that are well apart do best nearer to the hard margin: at this share of
# the ridge. Up to so many rows, calibration makes up for that in their odds.
_WEAKENING, _CALIBRATED_ROWS = 1 / 8, 4000


@dataclass(frozen=True)
class Learned:
    """Bands that were fitted to the training rows, and the ridge that suits them."""

    bands: Bands
    noise: float
    #: The share of the rows that has come or gone since, in warm starts.
    turnover: float = 0.0


def learn_measure(
    rows: TrainingRows, loss: LossChoice, schema: Schema, random_state: Any
) -> Learned:
    """Return the measure; for a robust loss, one that gross outliers did not shape."""
    labels = rows.y[:, 0] if loss.classifies else None
    chosen = choose_rows(len(rows.y), _LEARNING_ROWS, labels)
    part = Subsample.of(rows, chosen, loss.classifies).moved_to_host()
    learned = _learn(part, schema, random_state)
    if loss.classifies:  # The learned kernel has a variance of about 1.
        least = least_label_noise(rows.y[:, 0]) * part.unit
        if not loss.gives_odds:
            return replace(learned, noise=max(learned.noise, least))
        noise = max(learned.noise * _balance(rows), least)
        # The ridge of text has been lowered for its pairs already.
        many = part.y.shape[1] > 2 and not learned.bands.is_linear
        if many and len(rows.y) <= _CALIBRATED_ROWS:
            noise *= (_WEAKENING * part.unit + noise) / (part.unit + noise)
        return replace(learned, noise=noise)
    if loss.robust and (cleaned := _screen(part, learned.bands)) is not None:
        part, learned = cleaned, _learn(cleaned, schema, random_state)
    if schema.categorical.any():
        return learned
    data = part.X, part.y, part.weights * part.unit
    mixture = learned.bands, learned.noise
    return Learned(*smooth_measure(*data, *mixture, loss.squared, random_state))


def least_label_noise(labels: Vector) -> float:
    """Return the least ridge for labels: so few rows cannot prove them purer."""
    others = max(len(labels) - int(np.bincount(labels.astype(np.intp)).max()), 1)
    return float(
        np.clip(max(_CHANCE / others**2, _IMPURE / len(labels)), *_LABEL_NOISE)
    )


def _balance(rows: TrainingRows) -> float:
    """Return the factor on the ridge of two classes: 1 if they are equally common.

    A rare class's log odds vary more than its probability does. To first order that
    asks for the square of this, which is too little where its risk is concentrated.
    """
    totals = np.bincount(rows.y[:, 0].astype(np.intp), rows.weights)
    totals = totals[totals > 0]
    return float(2 * np.sqrt(totals.prod()) / totals.sum()) if len(totals) == 2 else 1.0


def _learn(part: Subsample, schema: Schema, random_state: Any) -> Learned:
    bands, noise = learn_bands(part.X, part.y, part.weights, schema, random_state)
    return Learned(bands, noise * part.unit)


def _screen(part: Subsample, bands: Bands) -> Subsample | None:
    """Return the rows less their gross outliers; None if those do not dominate."""
    size = len(part.y)
    count = -(-size // _SCREENED_ROWS)
    y, errors, gross = (
        part.y.copy(),
        np.zeros(part.y.shape),
        np.zeros(part.y.shape, bool),
    )
    for block in range(count):
        rows = np.arange(block, size, count)
        gram = Sample(bands, take(part.X, rows), None).gram(bands.masses())
        ridge = RidgePath(gram, part.weights[rows], True, _LIMITS)
        for column, targets in enumerate(part.y[rows].T):
            at = rows, column
            y[at], errors[at], gross[at] = _screen_column(ridge, targets)
        if block + 1 == min(count, _TELLING_BLOCKS):
            energy = part.weights[:, None] * errors**2
            if not ((energy * gross).sum(axis=0) > (energy * ~gross).sum(axis=0)).any():
                return None
    weights = part.weights * (1 - gross.mean(axis=1))
    kept = np.flatnonzero(weights)
    return replace(part, X=take(part.X, kept), y=y[kept], weights=weights[kept])


def _screen_column(ridge: RidgePath, targets: Vector) -> tuple[Vector, Vector, Vector]:
    """Return repaired targets, their errors, and which errors are gross."""
    center = quantile(targets, ridge.weights, 0.5)
    y = targets[:, None] - center
    repaired, predicted = ridge.repair(y)
    # An outlier is gross if it is off by more than the size of all the others.
    gross = (np.abs(y - repaired) > root_mean_square(repaired, ridge.weights))[:, 0]
    return (
        np.where(gross, center + repaired[:, 0], targets),
        (y - predicted)[:, 0],
        gross,
    )
