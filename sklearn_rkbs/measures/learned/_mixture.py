"""Four bands on warped and scaled inputs, and the descent that learns them."""

from collections.abc import Callable

import numpy as np

from sklearn_rkbs._backend.arrays import Indices, Vector
from sklearn_rkbs._backend.threads import map_blocks
from sklearn_rkbs.measures._kernel import AffineKernel
from sklearn_rkbs.measures.discrete import Bands
from sklearn_rkbs.measures.kernels import Gaussian, Laplacian, Linear, MaternKernel
from sklearn_rkbs.measures.learned._adam import Parameter, Tuning
from sklearn_rkbs.measures.learned._curves import (
    Curve,
    Line,
    Segments,
    target_deviation,
)
from sklearn_rkbs.measures.learned._evidence import NOISE_RANGE, precision
from sklearn_rkbs.measures.learned._leave_one_out import kernel_gradient
from sklearn_rkbs.measures.learned._targets import Targets, varying
from sklearn_rkbs.measures.learned.warp import Warp

# With more inputs than this, a matrix that mixes them has too many entries to learn.
_MIXED_INPUTS = 300
# The more entries a parameter has, the less data each has and the firmer its prior.
_LOG_WEIGHT = _LOG_NOISE = Tuning(0.22)
_LOG_SCALE = Tuning(0.075, precision=1)
_RELEVANCE = Tuning(0.15, precision=4, tail_scale=0.3)
_LOG_SCALES = Tuning(0.15, precision=16, tail_scale=0.4)
_MIXING = Tuning(0.035, precision=240, tail_scale=0.25)
# The linear band starts lighter than the others, so that curves get their chance.
_LINEAR_WEIGHT = 0.4
# A step costs the cube of its batch. Only a large table repays more and larger steps:
# one for every so many rows.
_LARGE_TABLE, _LARGE_BATCH, _ROWS_PER_STEP, _MOST_STEPS = 3000, 512, 60, 150
_LEAST_BATCH, _SMALL_BATCH, _SMALL_TABLE_STEPS = 32, 384, 50


class Band:
    """A weighted kernel of curves of the inputs, each scaled, and perhaps mixed."""

    def __init__(
        self,
        kernel: type[AffineKernel],
        curve: Line,
        relevance: Parameter,
        scale: float,
        weight: float = 1.0,
        mixed: bool = False,
    ) -> None:
        width = len(relevance.value)
        self.kernel, self.curve, self.relevance = kernel, curve, relevance
        self.first_scale, self.first_weight = scale, weight
        self.log_weight = Parameter((1,), _LOG_WEIGHT)
        self.log_scale = Parameter((1,), _LOG_SCALE)
        self.log_scales = Parameter((width,), _LOG_SCALES)
        self.parameters = [self.log_weight, self.log_scale, self.log_scales]
        self.mixing = None
        if mixed:
            tuning = _MIXING._replace(tail_scale=_MIXING.tail_scale / width)
            self.mixing = Parameter((width, width), tuning)
            self.parameters.append(self.mixing)

    def weight(self) -> float:
        """Return the weight, before the weights are scaled to sum to 1."""
        return self.first_weight * float(np.exp(self.log_weight.value[0]))

    def scales(self) -> Vector:
        """Return the factor of each input."""
        logs = self.log_scale.value + self.log_scales.value + self.relevance.value
        return self.first_scale * np.exp(logs)

    def forward(self, rows: Indices) -> tuple[Vector, Callable[[Vector], Vector]]:
        """Return the kernel matrix of the rows, and what takes the sum's gradient.

        That returns its part of the gradient in ``relevance``, which all bands share.
        """
        warped, to_curve = self.curve.forward(rows)
        scales = self.scales()
        embedded = scaled = warped * scales
        if self.mixing:
            embedded = scaled + scaled @ self.mixing.value
        gram, to_rows = self.kernel().differentiated_gram(embedded)

        def backward(outer: Vector) -> Vector:
            self.log_weight.gradient += self.weight() * np.vdot(outer, gram)
            gradient = self.weight() * to_rows(outer)
            if self.mixing:
                self.mixing.gradient += scaled.T @ gradient
                gradient += gradient @ self.mixing.value.T
            by_input = np.einsum("ij,ij->j", gradient, scaled)
            self.log_scales.gradient += by_input
            self.log_scale.gradient += by_input.sum()
            to_curve(gradient * scales)
            return by_input

        return gram, backward

    def finished(self, place: int) -> AffineKernel:
        """Return the kernel, which reads curve number ``place`` of the warp."""
        scale = self.scales()
        if self.mixing:
            scale = np.diag(scale) + scale[:, None] * self.mixing.value
        return self.kernel(scale, columns=place * len(scale) + np.arange(len(scale)))


class Mixture:
    """The bands for a dense X of which at least one column varies.

    A city-block band follows steps and sums of effects, as trees do. A Matern band
    follows oblique directions. A Gaussian band on unwarped inputs follows smooth
    functions, and a linear band carries trends beyond the data.
    """

    def __init__(self, X: Vector, targets: Targets) -> None:
        self.n_features, self.columns, self.targets = X.shape[1], varying(X), targets
        self.segments = Segments(X[:, self.columns], targets.weights)
        rough, smooth = Curve(self.segments), Curve(self.segments)
        line = Line(self.segments)
        width = len(self.columns)
        self.relevance = relevance = Parameter((width,), _RELEVANCE)
        # These scales put two rows at a distance of about 1.
        deviations = target_deviation(self.segments.mode_share)
        city_block = 1 / np.sum(deviations**2)
        euclidean = np.sqrt(city_block / 2)
        self.bands = [
            Band(Laplacian, rough, relevance, city_block),
            Band(
                MaternKernel, smooth, relevance, euclidean, mixed=width <= _MIXED_INPUTS
            ),
            Band(Gaussian, line, relevance, euclidean),
            Band(Linear, line, relevance, euclidean, weight=_LINEAR_WEIGHT),
        ]
        self.log_noise = Parameter((1,), _LOG_NOISE)
        self.parameters = [relevance, self.log_noise]
        self.parameters += rough.parameters + smooth.parameters
        self.parameters += [p for band in self.bands for p in band.parameters]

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
        tables = [
            band.curve.tables(band.kernel is Linear and trends) for band in self.bands
        ]
        levels, slopes = zip(*tables, strict=True)
        warp = Warp(
            self.n_features,
            self.columns,
            self.segments.outer_starts(),
            np.array(levels),
            np.array(slopes),
        )
        kernels = [band.finished(place) for place, band in enumerate(self.bands)]
        weights = np.array([band.weight() for band in self.bands])
        noise = np.exp(self.log_noise.value[0]) / weights.sum() + NOISE_RANGE[0]
        return Bands(kernels, weights / weights.sum(), warp), float(noise)


def _schedule(size: int) -> tuple[int, int]:
    """Return the rows in a batch and the number of steps."""
    if size > _LARGE_TABLE:
        return _LARGE_BATCH, min(size // _ROWS_PER_STEP, _MOST_STEPS)
    # Steps on all the rows would fit their noise too closely; halves do not.
    batch = min(size, max(size // 2, _LEAST_BATCH), _SMALL_BATCH)
    return batch, min(size // 3, _SMALL_TABLE_STEPS)
