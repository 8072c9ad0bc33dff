"""What a line must stand out from: white noise plus a random walk.

Its precision matrix is the weights less a tridiagonal solve, so all here is linear in
the rows.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import lapack
from scipy.ndimage import median_filter

from sklearn_rkbs._backend.arrays import TINY, Vector

# Rows that are closer than this share of the mean spacing count as so far apart.
_LEAST_GAP = 1e-3
# The stiffnesses that are tried begin where the walk is all, and grow by this factor.
_LEAST_STIFFNESS, _STIFFNESS_STEP = 0.03, 8.0
# A periodogram has this many points in each cycle per span; a long one has half.
_OVERSAMPLING, _LONG = 4, 2**18
# Enough digits to choose a peak, which is then refined on the rows themselves.
_TRANSFORM_TOLERANCE = 1e-3
# The level around a frequency is a median over so many cycles per span to a side.
_WINDOW = 16
# The counts of harmonics that a comb may have, and the points that it may reach over.
_TEETH, _COMB_POINTS = (8, 16, 32, 64, 128), 2**15
# A shape that occurs r times gives its harmonics a mean gain of up to r, and outliers
# may line up by chance three times. No tooth counts for more than the second number.
_LEAST_MEAN_GAIN, _MOST_GAIN = 3.5, 10.0


@dataclass(frozen=True)
class Background:
    """The noise at increasing times that span 1, with weights of mean 1."""

    times: Vector
    weights: Vector
    #: The variance of the white noise over that of the walk in a mean spacing.
    stiffness: float
    factor: tuple[Vector, Vector]
    log_determinant: float

    @classmethod
    def of(cls, times: Vector, weights: Vector, stiffness: float) -> Self:
        """Factor the smoother of the walk."""
        links = stiffness / np.maximum(np.diff(times) * len(times), _LEAST_GAP)
        diagonal = weights.copy()
        diagonal[1:] += links
        diagonal[:-1] += links
        pivots, lower, _ = lapack.dpttrf(diagonal, -links)
        determinant = np.log(pivots[:-1] / links).sum() + np.log(pivots[-1])
        return cls(times, weights, stiffness, (pivots, lower), float(determinant))

    @classmethod
    def likeliest(cls, times: Vector, weights: Vector, y: Vector) -> Self:
        """Return the background that explains y best."""
        count = int(np.log(len(y) ** 2 / _LEAST_STIFFNESS) / np.log(_STIFFNESS_STEP))
        grid = _LEAST_STIFFNESS * _STIFFNESS_STEP ** np.arange(count + 1)
        return min((cls.of(times, weights, s) for s in grid), key=lambda b: b.loss(y))

    def precision(self, rows: Vector) -> Vector:
        """Multiply a vector, or each row of a matrix, by the inverse covariance."""
        smooth, _ = lapack.dpttrs(*self.factor, (rows * self.weights).T)
        return (rows - smooth.T) * self.weights

    def loss(self, y: Vector) -> float:
        """Return the negative log likelihood of y, at the best variance."""
        energy = max(float(y @ self.precision(y)), TINY)
        return float((len(y) - 1) * np.log(energy) + self.log_determinant) / 2

    def periodogram(self, y: Vector, highest: float) -> tuple[Vector, Vector]:
        """Return frequencies, and about what a line at each adds to the likelihood."""
        import finufft

        density = _OVERSAMPLING if highest < _LONG else _OVERSAMPLING // 2
        half = int(highest * density / 2) + 1
        dual, angles = self.precision(y), 2 * np.pi / density * self.times
        # The shift puts all the modes at positive frequencies.
        shifted = dual * np.exp(1j * half * angles)
        sums = finufft.nufft1d1(
            angles, shifted, 2 * half + 1, eps=_TRANSFORM_TOLERANCE, nthreads=1
        )
        frequencies = np.arange(1, 2 * half + 1) / density
        # The share of a wave that the walk leaves, were the rows evenly spaced.
        bends = (2 * np.sin(np.pi * np.minimum(frequencies / len(y), 0.5))) ** 2
        passed = 1 - 1 / (1 + self.stiffness * bends)
        return frequencies, np.abs(sums[1:]) ** 2 / (passed * max(y @ dual, TINY))


def local_levels(frequencies: Vector, gains: Vector, peaks: Vector) -> Vector:
    """Return by what factor the spectrum around each peak exceeds the background."""
    density = round(1 / frequencies[0])
    # Both sides count, so that a slope is no peak. Each begins past the main lobe.
    offsets, last = np.arange(density, _WINDOW * density), len(gains) - 1
    levels = np.ones(len(peaks))
    for k, peak in enumerate(peaks):
        below, above = peak - offsets, peak + offsets
        for side in (below[below >= peak // 3], above[above <= last]):
            if len(side):  # The gains of noise are exponential, with a mean of 1.
                levels[k] = max(levels[k], np.median(gains[side]) / np.log(2))
    return levels


def best_comb(
    frequencies: Vector, gains: Vector, lowest: float
) -> tuple[Vector, float]:
    """Return the harmonics that stand out most as a whole, and their gain.

    Those of a spike or a sawtooth are so many that none stands out by itself.
    """
    gains, window = gains[:_COMB_POINTS], 2 * _WINDOW * round(1 / frequencies[0])
    levels = median_filter(gains, window, mode="nearest") / np.log(2)
    gains = np.minimum(gains / np.maximum(levels, 1), _MOST_GAIN)
    best = np.zeros(0), 0.0
    for count in _TEETH:
        # The last tooth goes from point to point, so that no tooth skips a peak.
        lasts = 1 + np.flatnonzero(frequencies[: len(gains)] >= count * lowest)
        shares = np.arange(1, count + 1) / count
        sums = sum(
            gains[np.rint(share * lasts).astype(np.intp) - 1] for share in shares
        )
        if (mean := np.max(sums, initial=0) / count) > _LEAST_MEAN_GAIN:
            gain = count * (mean - 1 - np.log(mean))  # The exponential likelihood.
            if gain > best[1]:
                best = shares * frequencies[lasts[np.argmax(sums)] - 1], float(gain)
    return best
