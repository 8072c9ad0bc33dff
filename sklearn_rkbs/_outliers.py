"""Robust summaries of weighted values, and the moving in of their outliers."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from sklearn_rkbs._backend.arrays import ROUNDOFF, TINY, Array, Indices, Vector
from sklearn_rkbs._backend.threads import block_entries, spans

# Four fifths of Gaussian errors are within this many standard deviations.
_BULK, _BULK_WIDTH = 0.8, 1.2816
# Each round shrinks the influence of gross outliers about tenfold.
_MOST_ROUNDS = 40
# A round that moves no target by this share of the errors' size is the last.
_SETTLED = 0.1
# Keeps rounding in the weights from breaking a tie.
_TIE = 1e-9
# In median deviations from the median. Only gross errors are beyond it. At 20, columns
# with heavy tails stay so wide that a metric takes three times as long to learn.
_FENCE = 50.0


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
    if counted.all() and not np.ptp(weights):  # One quick sort gives the same.
        place = min(_BULK * len(errors) - 0.5, len(errors) - 1)
        sizes, below = np.sort(np.abs(errors.T), axis=1), int(place)
        low, high = sizes[:, below], sizes[:, min(below + 1, len(errors) - 1)]
        return (low + (place - below) * (high - low)) / _BULK_WIDTH
    bulks = [
        quantile(np.abs(column[rows]), weights[rows], _BULK)
        for column, rows in zip(errors.T, counted.T, strict=True)
    ]
    return np.array(bulks) / _BULK_WIDTH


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


def winsorized(values: Vector, weights: Vector, groups: Indices) -> Vector:
    """Return the values, with each group's outliers moved in to a fence.

    Unlike ``repair`` it needs no fit, and so it can only tell gross errors.
    """
    medians = _medians(values, weights, groups)
    distances = np.abs(values - medians)
    # Where most values are equal, as zeros often are, the others are no outliers.
    differs = distances > ROUNDOFF * np.abs(medians)
    reach = _FENCE * _medians(distances, weights * differs, groups)
    return np.clip(values, medians - reach, medians + reach)


def _medians(values: Vector, weights: Vector, groups: Indices) -> Vector:
    """Return the lower weighted median of each value's group; 0 if it has no weight."""
    kept, count = np.flatnonzero(weights > 0), groups.max() + 1
    # Faster than lexsort: only the second sort is stable, and its keys are short.
    order = kept[np.argsort(values[kept])]
    keys = groups[order].astype(np.min_scalar_type(count))
    order = order[np.argsort(keys, kind="stable")]
    totals = np.bincount(groups[order], weights[order], count)
    present = np.flatnonzero(totals)
    shares = weights[order] / totals[groups[order]]  # Each group's sum to 1.
    places = np.searchsorted(shares.cumsum(), np.arange(len(present)) + 0.5 - _TIE)
    medians = np.zeros(count)
    medians[present] = values[order[places]]
    return medians[groups]


def moments(
    values: Vector, weights: Vector, groups: Indices, count: int, centred: bool
) -> tuple[Vector, Vector]:
    """Return each group's mean, or 0, and the root mean square deviation from it.

    The deviation is exactly 0 for a group that is constant up to rounding.
    """
    means, totals = np.zeros(count), np.bincount(groups, weights, count)
    totals[totals == 0] = 1
    if centred:
        means[groups] = values  # Starting from a member keeps the digits.
        means += np.bincount(groups, weights * (values - means[groups]), count) / totals
    squares = np.bincount(groups, weights * (values - means[groups]) ** 2, count)
    deviations = np.sqrt(squares / totals)
    return means, deviations * (deviations > ROUNDOFF * np.abs(means))


def column_deviations(X: Array, weights: Vector) -> Vector:
    """Return the standard deviation of each column, which no far cell inflates."""
    width = X.shape[1] if sparse.issparse(X) else block_entries(X) // len(X) + 1
    blocks = (sparse.coo_array(X[:, span]) for span in spans(X.shape[1], width))
    return np.concatenate([_column_deviations(block, weights) for block in blocks])


def _column_deviations(X: Array, weights: Vector) -> Vector:
    size, count = X.shape
    # One entry stands for all the zeros of a column.
    sparser = np.flatnonzero(np.bincount(X.col, minlength=count) < size)
    rest = weights.sum() - np.bincount(X.col, weights[X.row], count)[sparser]
    values, weights = np.append(X.data, 0 * rest), np.append(weights[X.row], rest)
    columns = np.append(X.col, sparser)
    typical = winsorized(values, weights, columns)
    return moments(typical, weights, columns, count, True)[1]
