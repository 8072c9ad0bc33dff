"""The bands of a table, and the descent that learns them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sklearn_rkbs._backend.arrays import Indices, Vector
from sklearn_rkbs._backend.threads import map_blocks, spans
from sklearn_rkbs._backend.verbosity import announce
from sklearn_rkbs._linalg.compiled import weighted_sum
from sklearn_rkbs.measures.discrete import Bands
from sklearn_rkbs.measures.kernels import Gaussian, Laplacian, Linear, MaternKernel
from sklearn_rkbs.measures.learned._adam import Adam, Parameter, Tuning
from sklearn_rkbs.measures.learned._band import Band
from sklearn_rkbs.measures.learned._batches import (
    LARGE_TABLE,
    neighbourhoods,
    random_batches,
    schedule,
)
from sklearn_rkbs.measures.learned._curves import (
    Curve,
    Line,
    Segments,
    target_deviation,
)
from sklearn_rkbs.measures.learned._evidence import NOISE_RANGE, precision
from sklearn_rkbs.measures.learned._leave_one_out import kernel_gradient
from sklearn_rkbs.measures.learned._levels import Levels, gap_columns, repeats_levels
from sklearn_rkbs.measures.learned._screening import first_shares
from sklearn_rkbs.measures.learned._targets import Targets, varying
from sklearn_rkbs.measures.learned.warp import Warp

# For the logarithms of the weights and of the noise. The noise of a quantity may have
# orders of magnitude to fall. That of labels has not, and long steps overfit them.
_VARIANCES, _CLASS_VARIANCES = Tuning(0.35), Tuning(0.22)
_RELEVANCE = Tuning(0.15, precision=4, tail_scale=0.3)
# The linear band starts lighter than the others, so that curves get their chance.
_LINEAR_WEIGHT = 0.4
# The short band starts with this share of the other Laplacian's reach, and this weight.
_SHORT_REACH, _SHORT_WEIGHT = 0.25, 0.5
# Neighbours mean little until this share of the steps has found the relevant inputs.
# They are sought under the measure of at most this many steps ago.
_RANDOM_STEPS, _STALE_STEPS = 0.3, 5
# So many steps take up to a second.
_ANNOUNCED_STEPS = 20
# Just under the largest block that moves glibc's thresholds; see mallopt(3).
_HEAP_BYTES = 31 * 2**20


class Mixture:
    """The bands for a dense X, of which the ``categorical`` columns hold codes.

    A city-block band follows steps and sums of effects, as trees do, and a short one
    what close rows share. A Matern band follows oblique directions. A Gaussian band on
    unwarped inputs follows smooth functions, and a linear band carries trends beyond
    the data.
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
        line, trend = Line(self.segments), Line(self.segments)
        self.curves = [rough, smooth, line, trend]
        self.relevance = Parameter((len(self.numbers) + codes.shape[1],), _RELEVANCE)
        city_block, euclidean, radius = self._first_scales(X[:, self.numbers])
        short = city_block / _SHORT_REACH
        variances = _CLASS_VARIANCES if targets.classes else _VARIANCES
        band = partial(Band, levels, self.relevance, variances, radius=radius)
        self.bands = [
            band(Laplacian, rough, city_block),
            band(
                Laplacian,
                rough,
                short,
                radius=radius / _SHORT_REACH,
                weight=_SHORT_WEIGHT,
            ),
            band(MaternKernel, smooth, euclidean, mixed=True),
            band(Gaussian, line, euclidean, whitened=True),
            band(Linear, trend, euclidean, weight=_LINEAR_WEIGHT),
        ]
        if not len(self.numbers):  # On categories alone, those two repeat the first.
            del self.bands[2:4]
        self.segments.collinear = any(band.whitening for band in self.bands)
        self.log_noise = Parameter((1,), variances)
        self.parameters = [self.relevance, self.log_noise]
        self.parameters += rough.parameters + smooth.parameters
        self.parameters += [p for band in self.bands for p in band.parameters]
        self.parameters = [p for p in self.parameters if p.value.size]

    def _first_scales(self, numbers: Vector) -> tuple[Vector, Vector, Vector]:
        """Return city-block and Euclidean scales, and radii: for distances near 1."""
        levels, inputs = self.levels, np.hstack([numbers, self.levels.codes])
        coded = np.arange(inputs.shape[1]) >= numbers.shape[1]
        shares = first_shares(inputs, self.targets, coded)
        deviations = target_deviation(self.segments.mode_share)
        spreads = np.append(deviations**2, 2 * levels.differences)
        scales = shares / (shares @ spreads or 1)
        euclidean = shares / np.sqrt(2 * (shares**2 @ spreads or 1))
        return scales[~coded], euclidean[~coded], scales[coded][levels.categories]

    def learn(self, rng: np.random.Generator) -> None:
        """Descend the leave-one-out loss of small batches of the rows."""
        # glibc would return each step's matrices to the system, and fetch them anew at
        # a third of the step's cost. Once it has freed a large block, it keeps them.
        np.empty(_HEAP_BYTES, np.uint8)
        size = len(self.targets.values)
        batch, steps = schedule(size, len(self.relevance.value))
        batches, similarities = random_batches(size, batch, rng), None
        adam = Adam(self.parameters, steps)
        for step in range(1, steps + 1):
            if step % _ANNOUNCED_STEPS == 1:
                announce(f"learning the measure: step {step}/{steps}")
            late = size > LARGE_TABLE and step > _RANDOM_STEPS * steps
            if late and (similarities is None or step % _STALE_STEPS == 0):
                similarities = self.similarities()
            if similarities:
                second = neighbourhoods(similarities, size, batch, rng)
            else:
                second = next(batches)
            self.add_gradients(np.array([next(batches), second]))
            adam.descend()

    def similarities(self) -> Callable[[Indices], Vector]:
        """Return what gives the first band's kernel between some rows and all."""
        band, rows = self.bands[0], slice(None)
        A = band.forward(band.curve.values(rows), rows)[0]
        return lambda rows: band.form.block(A[rows], A)

    def add_gradients(self, batches: Indices) -> None:
        """Add to each parameter the gradient that batches estimate for all rows."""
        rows = batches.ravel()
        values = {curve: curve.values(rows) for curve in self.curves}
        embedded, backwards = zip(
            *(band.forward(values[band.curve], rows) for band in self.bands),
            strict=True,
        )
        parts = map_blocks(
            lambda span: self._slopes(rows[span], [A[span] for A in embedded]),
            spans(len(rows), batches.shape[1]),
        )
        by_noise, *by_band = zip(*parts, strict=True)
        factor = len(self.targets.values) / len(rows)
        self.log_noise.gradient += factor * sum(by_noise)
        by_curve = {curve: np.zeros_like(each) for curve, each in values.items()}
        for band, backward, slopes in zip(self.bands, backwards, by_band, strict=True):
            scale, (totals, gradients) = (
                factor * band.weight(),
                zip(*slopes, strict=True),
            )
            band.log_weight.gradient += scale * sum(totals)
            by_input, by_value = backward(scale * np.vstack(gradients))
            self.relevance.gradient += by_input
            by_curve[band.curve] += by_value
        for curve, gradient in by_curve.items():
            curve.add_gradient(gradient, rows)

    def _slopes(self, rows: Indices, embedded: list[Vector]) -> list[Any]:
        """Return a batch's slope in the noise, and in each band's weight and rows."""
        # In float32 this would be quicker, but a change of units would then show.
        targets, pairs = self.targets.take(rows), zip(self.bands, embedded, strict=True)
        grams, slopes = zip(
            *(b.form.differentiated_gram(A) for b, A in pairs), strict=True
        )
        weights = np.array([band.weight() for band in self.bands])
        ridge = np.exp(self.log_noise.value) / targets.weights
        inverse = precision(
            weighted_sum(weights, grams), ridge + NOISE_RANGE[0] * sum(weights)
        )
        outer = kernel_gradient(inverse, targets)
        return [outer.diagonal() @ ridge, *(slope(outer) for slope in slopes)]

    def finished(self, trends: Vector | bool = False) -> tuple[Bands, float]:
        """Return the bands, which work on raw inputs, and their noise.

        Beyond the data only the linear band goes on, at the ends that ``trends`` marks.
        """
        *bounded, trend = self.curves
        warp = self._warp(
            [*(curve.tables() for curve in bounded), trend.tables(trends)]
        )
        kernels = [band.finished(self.curves.index(band.curve)) for band in self.bands]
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
