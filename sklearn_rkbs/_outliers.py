"""Robust summaries of weighted values, and the one way that outliers are moved in."""

from collections.abc import Callable

import numpy as np

from sklearn_rkbs._backend.arrays import TINY, Vector

# Four fifths of Gaussian errors are within this many standard deviations.
_BULK, _BULK_WIDTH = 0.8, 1.2816
# Each round shrinks the influence of gross outliers about tenfold.
_MOST_ROUNDS = 40
# A round that moves no target by this share of the errors' size is the last.
_SETTLED = 0.1
# Keeps rounding in the weights from breaking a tie.
_TIE = 1e-9


def quantile(values: Vector, weights: Vector, level: float) -> float:
    """Return a weighted quantile that moves continuously with the weights."""
    order = np.argsort(values, axis=None, kind="stable")
    shares = weights[order] / weights.sum()
    return float(np.interp(level, shares.cumsum() - shares / 2, values.ravel()[order]))


def root_mean_square(values: Vector, weights: Vector) -> Vector:
    """Return the weighted size of each column, free of overflow."""
    largest = np.maximum(np.abs(values).max(axis=0), TINY)
    return largest * np.sqrt(weights @ (values / largest) ** 2 / weights.sum())


def at_majority(y: Vector, weights: Vector) -> Vector:
    """Mark the entries that have the value of most of their column, as 0 may.

    The others are then the signal, however few they are, and not outliers.
    """
    marks = np.zeros(y.shape, bool)
    for column, marked in zip(y.T, marks.T, strict=True):
        _, values = np.unique(column, return_inverse=True)
        shares = np.bincount(values, weights) / weights.sum()
        marked[:] = (shares[values] > 0.5 + _TIE) & (len(shares) > 1)
    return marks


def robust_deviations(errors: Vector, weights: Vector, majority: Vector) -> Vector:
    """Return the standard deviation of the bulk of each column of errors.

    Those ``at_majority`` do not count, unless there are no others.
    """
    counted = ~majority | majority.all(axis=0)
    sizes = [
        quantile(np.abs(column[rows]), weights[rows], _BULK)
        for column, rows in zip(errors.T, counted.T, strict=True)
    ]
    return np.array(sizes) / _BULK_WIDTH


def repair(
    y: Vector,
    predict: Callable[[Vector], Vector],
    weights: Vector,
    majority: Vector,
    tolerated: float,
) -> tuple[Vector, Vector]:
    """Return columns with their outliers moved near the fit, and that fit.

    ``predict`` gives each row's prediction from the others. An outlier is off by more
    than ``tolerated`` standard deviations. This is an M-estimate by
    pseudo-observations.
    """
    repaired, predicted = y, predict(y)
    for _ in range(_MOST_ROUNDS):
        errors = y - predicted
        signal = root_mean_square(predicted - predicted.mean(axis=0), weights)
        noise = robust_deviations(errors, weights, majority)
        limit = np.maximum(np.maximum(tolerated * noise, signal / 2), TINY)
        # The farther out an error is, the less of it stays.
        kept = (limit / np.maximum(np.abs(errors), limit)) ** 4
        proposal = np.where(kept < 1, predicted + kept * errors, y)
        change = np.abs(proposal - repaired).max(axis=0)
        moves = change > _SETTLED * root_mean_square(proposal - predicted, weights)
        if not moves.any():
            break
        # Unlike a steep part of the signal, outliers are of no help in predicting.
        better = predict(proposal)
        near = np.clip(y, np.minimum(predicted, better), np.maximum(predicted, better))
        moves &= weights @ (np.abs(near - better) - np.abs(near - predicted)) <= 0
        if not moves.any():
            break
        repaired = np.where(moves, proposal, repaired)
        predicted = np.where(moves, better, predicted)
    return repaired, predicted
