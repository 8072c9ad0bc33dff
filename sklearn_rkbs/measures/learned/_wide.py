"""Bands for input with too many columns to learn a curve and a scale for each."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from sklearn.utils.sparsefuncs import mean_variance_axis

from sklearn_rkbs._backend.arrays import ROUNDOFF, Array, Vector, dense
from sklearn_rkbs._backend.threads import spans
from sklearn_rkbs.measures.discrete import Bands
from sklearn_rkbs.measures.kernels import Gaussian, Linear
from sklearn_rkbs.measures.learned._curves import target_deviation
from sklearn_rkbs.measures.learned._levels import Levels, repeats_levels
from sklearn_rkbs.measures.learned.warp import Clip

# The moments are summed over blocks of 32 MiB, to spare a copy of X.
_BLOCK_ENTRIES = 2**22
# Each band's kernel, and the square of its scale.
_BANDS = [(Linear, 2), (Gaussian, 1), (Gaussian, 3)]


def wide_bands(X: Array, weights: Vector, categorical: Vector) -> Bands:
    """Return a linear and two Gaussian bands on scaled columns. X stays sparse."""
    # Every row counts here, since a subsample would miss the rare columns.
    means, variances, filled = _moments(X, weights / weights.sum())
    varies = (variances > (ROUNDOFF * means) ** 2) & ~categorical
    deviations = target_deviation(1 - filled) * varies
    coded = np.flatnonzero(categorical)
    coded = coded[[repeats_levels(X[:, j]) for j in coded]]
    levels = Levels(dense(X[:, coded]), weights)
    unit = 1 / (2 * np.sum(deviations**2) + 4 * levels.differences.sum() or 1)
    scales = deviations * np.sqrt(unit) / np.sqrt(np.where(varies, variances, 1))
    center = None if sparse.issparse(X) else means
    radii = np.full(levels.bounds[-1], 2 * unit)
    kernels = [
        levels.joined(kind(np.sqrt(square) * scales, center), coded, square * radii)
        for kind, square in _BANDS
    ]
    # One input among so many matters little, until it is far beyond its range.
    low, high = _ranges(X)
    clip = Clip(2.0 * low - high, 2.0 * high - low, np.where(categorical, -1, means))
    return Bands(kernels, np.full(3, 1 / 3), clip)


def _ranges(X: Array) -> tuple[Vector, Vector]:
    """Return each column's least and greatest value; 0 where it has only gaps."""
    if sparse.issparse(X):
        return np.ravel(dense(X.min(axis=0))), np.ravel(dense(X.max(axis=0)))
    return np.nan_to_num(np.fmin.reduce(X)), np.nan_to_num(np.fmax.reduce(X))


def _moments(X: Array, shares: Vector) -> tuple[Vector, Vector, Vector]:
    """Return each column's mean, variance and share of nonzero entries, gaps aside."""
    if sparse.issparse(X):
        means, variances = mean_variance_axis(X, axis=0, weights=shares)
        return means, variances, shares @ (X != 0)
    blocks = spans(len(X), _BLOCK_ENTRIES // X.shape[1])
    known = np.asarray(sum(shares[rows] @ ~np.isnan(X[rows]) for rows in blocks))

    def mean(term: Callable[[Vector], Vector]) -> Vector:
        total = sum(shares[rows] @ np.nan_to_num(term(X[rows])) for rows in blocks)
        return total / np.where(known > 0, known, 1)

    # Taken out so that a constant column comes out exact.
    first = np.nan_to_num(X[np.argmax(shares)])
    means = first + mean(lambda x: x - first)
    return means, mean(lambda x: (x - means) ** 2), mean(lambda x: np.abs(x) > 0)
