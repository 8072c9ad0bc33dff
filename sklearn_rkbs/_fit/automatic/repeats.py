"""Telling repeated observations from heavy ones, among merged rows.

Leaving out a merged row leaves out all its repeats. That is right for copies and for
importance weights. But in a table of a few factors the repeats are separate
observations, and the best guide to the next one at the same input. Such rows are split
again before anything is chosen from them. Whole weights are read after merging, so
they still equal repeats.
"""

from dataclasses import replace

import numpy as np

from sklearn_rkbs._backend.arrays import Vector, dense, take, to_host
from sklearn_rkbs._backend.streams import select_rows
from sklearn_rkbs._columns import Schema
from sklearn_rkbs._fit.rows import TrainingRows

# Copies agree. Repeats are observations once this share of them meet another target.
_CONFLICTING = 0.1
# From this share on, even the lightest row at an input is many observations: this many.
_EVERYWHERE, _MOST_IN_LIGHTEST = 0.9, 32
# Without conflicts, it takes a grid of few levels, well filled and often repeated.
_MOST_LEVELS, _MOST_ENTRIES, _LEAST_FILLED, _LEAST_REPEATS = 32, 2**16, 0.25, 4
# Splitting adds at most about this many rows.
_MOST_ADDED = 30_000
# Weights that differ by less than this share are the same but for rounding.
_ROUNDING = 1e-6


def split_repeats(rows: TrainingRows, weights: Vector, schema: Schema) -> TrainingRows:
    """Return a row for each observation. ``weights`` are free of class weights."""
    if _is_lookup_table(weights, schema):
        counts = weights.copy()
    elif np.ptp(weights) <= _ROUNDING * weights.min():
        return rows
    else:
        counts = _counts(rows, weights)
    counts *= min(1, _MOST_ADDED / max(counts.sum() - len(counts), 1))
    counts = np.maximum(np.rint(counts + _ROUNDING), 1).astype(np.intp)
    if counts.max() == 1:
        return rows
    index = np.arange(len(counts)).repeat(counts)
    return replace(
        rows,
        X=select_rows(rows.X, index),
        y=rows.y[index],
        weights=(rows.weights / counts)[index],
        inputs=rows.inputs[index],
    )


def _is_lookup_table(weights: Vector, schema: Schema) -> bool:
    """Tell whether a category's level settles the whole row, and levels come again.

    Merged, such rows would pass for a column of keys, which says nothing of the target.
    """
    sizes = [len(levels) for levels in schema.levels.values()]
    if len(sizes) < schema.width or len(weights) > max(sizes) + 1:  # One for a gap.
        return False
    repeated = schema.width == 1 or np.median(weights) > _LEAST_REPEATS - _ROUNDING
    return bool(repeated) and _whole(weights)


def _counts(rows: TrainingRows, weights: Vector) -> Vector:
    """Return about how many observations each row stands for."""
    steps = np.diff(np.sort(weights), prepend=0)
    step = steps[(steps > _ROUNDING * weights.min())].min()
    starts = np.flatnonzero(np.diff(rows.inputs, prepend=-1))
    conflicting = np.diff(starts, append=len(weights)) > 1
    if not conflicting.any():
        counts = weights / step
        return counts if _is_repeated_grid(rows, counts) else np.ones(len(weights))
    lightest = np.median(np.minimum.reduceat(weights, starts)[conflicting])
    repeats = np.maximum(np.add.reduceat(weights, starts) - lightest, 0)
    share = repeats[conflicting].sum() / repeats.sum()
    if share < _CONFLICTING - _ROUNDING:
        return np.ones(len(weights))
    given = (rows.shares * weights[rows.positions])[rows.positions >= 0]
    if share < _EVERYWHERE and not (_whole(given) or _whole(given / given.min())):
        return np.bincount(rows.positions + 1)[1:].astype(float)  # Importance weights.
    unit = max(step, lightest * max(2 * (1 - share), 1 / _MOST_IN_LIGHTEST))
    # A target that no other row has does not come again by chance.
    _, values, sizes = np.unique(
        rows.y, axis=0, return_inverse=True, return_counts=True
    )
    return np.where(sizes[values] > 1, weights / unit, 1.0)


def _whole(values: Vector) -> bool:
    return bool(np.allclose(values, np.rint(values), rtol=1e-9, atol=0))


def _is_repeated_grid(rows: TrainingRows, counts: Vector) -> bool:
    """Tell whether the inputs are so few that rows had to repeat, and did."""
    repeated = np.median(counts) > _LEAST_REPEATS - _ROUNDING
    small = len(counts) * rows.X.shape[1] <= _MOST_ENTRIES
    if not (small and repeated and _whole(counts)):
        return False
    X = np.sort(to_host(dense(take(rows.X, slice(None)))), axis=0)
    levels = 1 + np.count_nonzero(np.diff(X, axis=0), axis=0)
    filled = np.log(len(X)) - np.log(levels).sum()
    return bool(levels.max() <= _MOST_LEVELS and filled >= np.log(_LEAST_FILLED))
