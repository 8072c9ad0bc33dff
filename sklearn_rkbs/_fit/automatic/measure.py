"""What ``kernel="auto"`` learns its measure from."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sklearn_rkbs._backend.arrays import Vector, take
from sklearn_rkbs._fit.automatic.leave_one_out import (
    Spectrum,
    hilbert_gram,
    quantile,
    root_mean_square,
)
from sklearn_rkbs._fit.automatic.subsample import Subsample, choose_rows
from sklearn_rkbs._fit.rows import TrainingRows
from sklearn_rkbs._fit.sample import Sample
from sklearn_rkbs._losses import LossChoice
from sklearn_rkbs.measures.discrete import Bands
from sklearn_rkbs.measures.learned import LearnedMeasure

_LEARNING_ROWS = 30_000
_SCREENED_ROWS = 400


@dataclass(frozen=True)
class Learned:
    """Bands that were fitted to the training rows, and the ridge that suits them."""

    bands_: Bands
    noise_: float


def learn_measure(
    rows: TrainingRows, loss: LossChoice, random_state: Any = 0
) -> Learned:
    """Return the measure; for a robust loss, one that gross outliers did not shape."""
    labels = rows.y[:, 0] if loss.classifies else None
    chosen = choose_rows(len(rows.y), _LEARNING_ROWS, labels)
    part = Subsample.of(rows, chosen, loss.classifies).moved_to_host()
    learned = _learn(part, random_state)
    if loss.classifies:  # The learned kernel has a variance of about 1.
        least = least_label_noise(rows.y[:, 0]) * part.unit
        return replace(learned, noise_=max(learned.noise_, least))
    if loss.robust and (cleaned := _screen(part, learned.bands_)) is not None:
        return _learn(cleaned, random_state)
    return learned


def least_label_noise(labels: Vector) -> float:
    """Return the least ridge for labels: so few rows cannot prove them purer."""
    # A few rows outside the largest class are easily set apart by chance.
    others = max(len(labels) - np.bincount(labels.astype(np.intp)).max(), 1)
    return float(min(max(75 / others**2, 3 / len(labels), 1e-3), 1))


def _learn(part: Subsample, random_state: Any) -> Learned:
    learned = LearnedMeasure(random_state).fit(part.X, part.y, part.weights)
    return Learned(learned.bands_, learned.noise_ * part.unit)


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
        gram = hilbert_gram(Sample(bands, take(part.X, rows), None))
        spectrum = Spectrum(gram, part.weights[rows], True, (1e-4, 1e3))
        for column, targets in enumerate(part.y[rows].T):
            at = rows, column
            y[at], errors[at], gross[at] = _screen_column(spectrum, targets)
        # A few blocks are enough to decide.
        if block == min(count - 1, 3):
            energy = part.weights[:, None] * errors**2
            if not ((energy * gross).sum(axis=0) > (energy * ~gross).sum(axis=0)).any():
                return None
    weights = part.weights * (1 - gross.mean(axis=1))
    kept = np.flatnonzero(weights)
    return replace(part, X=take(part.X, kept), y=y[kept], weights=weights[kept])


def _screen_column(
    spectrum: Spectrum, targets: Vector
) -> tuple[Vector, Vector, Vector]:
    """Return repaired targets, their errors, and which errors are gross."""
    center = quantile(targets, spectrum.weights, 0.5)
    y = targets[:, None] - center
    repaired, errors = spectrum.repair(y)
    # An outlier is gross if it is off by more than the spread of all the others.
    gross = (np.abs(y - repaired) > root_mean_square(repaired, spectrum.weights))[:, 0]
    return np.where(gross, center + repaired[:, 0], targets), errors[:, 0], gross
