"""Bands for input with too many columns to learn a curve and a scale for each."""

import numpy as np
from scipy import sparse
from sklearn.utils.sparsefuncs import mean_variance_axis

from sklearn_rkbs._backend.arrays import Array, Vector, dense
from sklearn_rkbs._backend.threads import spans
from sklearn_rkbs.measures.discrete import Bands
from sklearn_rkbs.measures.kernels import Gaussian, Linear
from sklearn_rkbs.measures.learned._curves import spread
from sklearn_rkbs.measures.learned.warp import Clip


def wide_bands(X: Array, weights: Vector) -> Bands:
    """Return a linear and two Gaussian bands on scaled columns. X stays sparse."""
    # Every row counts here, since a subsample would miss the rare columns.
    means, variances, filled = _moments(X, weights / weights.sum())
    varies = variances > (1e-14 * means) ** 2
    deviations = spread(1 - filled) * varies
    scales = deviations / np.sqrt(np.where(varies, variances, 1))
    scales /= np.sqrt(2 * np.sum(deviations**2)) or 1
    center = None if sparse.issparse(X) else means
    kernels = [
        Linear(np.sqrt(2) * scales, center),
        Gaussian(scales, center),
        Gaussian(np.sqrt(3) * scales, center),
    ]
    low, high = (np.ravel(dense(end)) for end in (X.min(axis=0), X.max(axis=0)))
    # One input among so many matters little, until it is far beyond its range.
    return Bands(kernels, np.full(3, 1 / 3), Clip(2.0 * low - high, 2.0 * high - low))


def _moments(X: Array, shares: Vector) -> tuple[Vector, Vector, Vector]:
    """Return each column's mean, variance and share of nonzero entries."""
    if sparse.issparse(X):
        means, variances = mean_variance_axis(X, axis=0, weights=shares)
        return means, variances, shares @ (X != 0)
    blocks = spans(len(X), 2**22 // X.shape[1])
    first = X[np.argmax(shares)]  # Taken out so that a constant column comes out exact.
    means = first + sum(shares[rows] @ (X[rows] - first) for rows in blocks)
    variances = sum(shares[rows] @ (X[rows] - means) ** 2 for rows in blocks)
    filled = sum(shares[rows] @ (X[rows] != 0) for rows in blocks)
    return means, np.asarray(variances), np.asarray(filled)
