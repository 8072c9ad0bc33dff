"""Ruling out, many columns at a time, those along which the targets are white noise."""

import numpy as np
from scipy import fft

from sklearn_rkbs._backend.arrays import TINY, Vector
from sklearn_rkbs._backend.threads import spans
from sklearn_rkbs.measures.learned._cycles.search import BULK

# The rows fall in so many bins each, over the bulk of a column and a bulk to each side.
_BINS_A_ROW = 12
# Noise passes this much beyond the logarithm of the rows in about one column of thirty.
_MARGIN = 5.0
# The bins of so many entries are transformed at once.
_ENTRIES = 2**17


def promising(X: Vector, y: Vector, weights: Vector) -> Vector:
    """Mark the columns along which a coarse periodogram of y has a peak.

    A trend counts as one, since it may hide a line.
    """
    size, bins = len(X), fft.next_fast_len(_BINS_A_ROW * len(X), real=True)
    terms = weights[:, None] * (y - weights @ y / weights.sum())
    terms /= np.maximum(np.linalg.norm(terms, axis=0), TINY)
    places = np.outer(BULK, np.count_nonzero(~np.isnan(X), axis=0)).astype(np.intp)
    low, high = np.take_along_axis(np.sort(X, axis=0), places, axis=0)
    tied, peaks = high == low, np.zeros(X.shape[1])
    for span in spans(X.shape[1], max(_ENTRIES // bins, 1)):
        shares = (
            (X[:, span] - low[span]) / np.where(tied, 1, high - low)[span] + 1
        ) / 3
        inside, count = (shares >= 0) & (shares < 1), shares.shape[1]
        cells = (np.where(inside, shares, 0) * (bins - 1)).astype(np.intp)
        cells = (cells + bins * np.arange(count)).ravel()
        for column in terms.T:
            sums = np.bincount(cells, (inside * column[:, None]).ravel(), bins * count)
            waves = fft.rfft(sums.reshape(count, bins).astype(np.float32))
            peaks[span] = np.maximum(peaks[span], np.abs(waves).max(axis=1))
    return tied | (peaks**2 > np.log(size) + _MARGIN)
