"""The bands of a table, and the descent that learns them."""

from functools import partial

import numpy as np

from sklearn_rkbs._backend.arrays import Indices, Vector
from sklearn_rkbs._backend.threads import map_blocks
from sklearn_rkbs.measures.discrete import Bands
from sklearn_rkbs.measures.kernels import Gaussian, Laplacian, Linear, MaternKernel
from sklearn_rkbs.measures.learned._adam import Parameter, Tuning
from sklearn_rkbs.measures.learned._band import Band
from sklearn_rkbs.measures.learned._curves import (
    Curve,
    Line,
    Segments,
    target_deviation,
)
from sklearn_rkbs.measures.learned._evidence import NOISE_RANGE, precision
from sklearn_rkbs.measures.learned._leave_one_out import kernel_gradient
from sklearn_rkbs.measures.learned._levels import Levels, gap_columns, repeats_levels
from sklearn_rkbs.measures.learned._targets import Targets, varying
from sklearn_rkbs.measures.learned.warp import Warp

_LOG_NOISE = Tuning(0.22)
_RELEVANCE = Tuning(0.15, precision=4, tail_scale=0.3)
# The linear band starts lighter than the others, so that curves get their chance.
_LINEAR_WEIGHT = 0.4
# A step costs the cube of its batch. Only a large table repays more and larger steps:
# one for every so many rows.
_LARGE_TABLE, _LARGE_BATCH, _ROWS_PER_STEP, _MOST_STEPS = 3000, 512, 60, 150
_LEAST_BATCH, _SMALL_BATCH, _SMALL_TABLE_STEPS = 32, 384, 50


class Mixture:
    """The bands for a dense X, of which the ``categorical`` columns hold codes.

    A city-block band follows steps and sums of effects, as trees do. A Matern band
    follows oblique directions. A Gaussian band on unwarped inputs follows smooth
    functions, and a linear band carries trends beyond the data.
    """

    def __init__(self, X: Vector, targets: Targets, categorical: Vector) -> None:
        self.n_features, self.targets = X.shape[1], targets
        numeric, coded = np.flatnonzero(~categorical), np.flatnonzero(categorical)
        #: The columns that are read as numbers, as codes, and for their gaps.
        self.numbers = numeric[varying(X[:, numeric])]
        self.coded = coded[[repeats_levels(X[:, j]) for j in coded]]
        self.gapped = numeric[gap_columns(X[:, numeric])]
        self.segments = Segments(X[:, self.numbers], targets.weights)
        codes = np.hstack([X[:, self.coded], np.isnan(X[:, self.gapped])])
        self.levels = levels = Levels(codes, targets.weights)
        rough, smooth = Curve(self.segments), Curve(self.segments)
        line = Line(self.segments)
        self.relevance = Parameter((len(self.numbers) + codes.shape[1],), _RELEVANCE)
        # These scales put two rows at a distance of about 1.
        deviations = target_deviation(self.segments.mode_share)
        city_block = 1 / (np.sum(deviations**2) + 2 * levels.differences or 1)
        euclidean = np.sqrt(city_block / 2)
        band = partial(Band, levels, self.relevance, radius=city_block)
        self.bands = [
            band(Laplacian, rough, city_block),
            band(MaternKernel, smooth, euclidean, mixed=True),
            band(Gaussian, line, euclidean),
            band(Linear, line, euclidean, weight=_LINEAR_WEIGHT),
        ]
        self.log_noise = Parameter((1,), _LOG_NOISE)
        self.parameters = [self.relevance, self.log_noise]
        self.parameters += rough.parameters + smooth.parameters
        self.parameters += [p for band in self.bands for p in band.parameters]
        self.parameters = [p for p in self.parameters if p.value.size]

    def learn(self, rng: np.random.Generator) -> None:
        """Descend the leave-one-out loss of small random batches of the rows."""
        size = len(self.targets.values)
        batch, steps = _schedule(size)
        waiting = np.arange(0)
        for step in range(1, steps + 1):
            if len(waiting) < batch:
                waiting = rng.permutation(size)
            rows, waiting = waiting[:batch], waiting[batch:]
            self.add_gradients(rows)
            for parameter in self.parameters:
                parameter.descend(step, steps)

    def add_gradients(self, rows: Indices) -> None:
        """Add to each parameter the gradient that these rows estimate for all rows."""
        targets = self.targets.take(rows)
        passes = map_blocks(lambda band: band.forward(rows), self.bands)
        grams, backwards = zip(*passes, strict=True)
        weights = [band.weight() for band in self.bands]
        total = weights[0] * grams[0]
        for weight, gram in zip(weights[1:], grams[1:], strict=True):
            total += weight * gram
        ridge = np.exp(self.log_noise.value) / targets.weights
        inverse = precision(total, ridge + NOISE_RANGE[0] * sum(weights))
        outer = kernel_gradient(inverse, targets)
        outer *= len(self.targets.values) / len(rows)
        self.log_noise.gradient += outer.diagonal() @ ridge
        for by_input in map_blocks(lambda backward: backward(outer), backwards):
            self.relevance.gradient += by_input

    def finished(self, trends: Vector | bool = False) -> tuple[Bands, float]:
        """Return the bands, which work on raw inputs, and their noise.

        Beyond the data only the linear band goes on, at the ends that ``trends`` marks.
        """
        warp = self._warp(
            [band.curve.tables(band.kernel is Linear and trends) for band in self.bands]
        )
        kernels = [band.finished(place) for place, band in enumerate(self.bands)]
        weights = np.array([band.weight() for band in self.bands])
        noise = np.exp(self.log_noise.value[0]) / weights.sum() + NOISE_RANGE[0]
        return Bands(kernels, weights / weights.sum(), warp), float(noise)

    def _warp(self, tables: list[tuple[Vector, Vector]]) -> Warp:
        """Return the curves of the numbers, each followed by the codes."""
        columns = np.concatenate([self.numbers, self.coded, self.gapped])
        first, last = len(self.numbers), len(self.numbers) + len(self.coded)
        more = [(0, 0), (0, len(columns) - first), (0, 0)]
        levels, slopes = (np.pad(table, more) for table in zip(*tables, strict=True))
        starts = np.pad(self.segments.outer_starts(), more[1:], constant_values=np.inf)
        # A code passes through as it is. That of a gap is 1, and of any number 0.
        gaps = np.zeros(levels.shape[:2])
        starts[first:, 0], slopes[:, first:last, 0] = 0, 1
        gaps[:, first:last], gaps[:, last:] = -1, 1
        return Warp(self.n_features, columns, starts, levels, slopes, gaps)


def _schedule(size: int) -> tuple[int, int]:
    """Return the rows in a batch and the number of steps."""
    if size > _LARGE_TABLE:
        return _LARGE_BATCH, min(size // _ROWS_PER_STEP, _MOST_STEPS)
    # Steps on all the rows would fit their noise too closely; halves do not.
    batch = min(size, max(size // 2, _LEAST_BATCH), _SMALL_BATCH)
    return batch, min(size // 3, _SMALL_TABLE_STEPS)
