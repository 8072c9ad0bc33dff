"""One band while it is learned."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from sklearn_rkbs._backend.arrays import Indices, Vector
from sklearn_rkbs.measures._kernel import AffineKernel, Kernel
from sklearn_rkbs.measures.learned._adam import Parameter, Tuning
from sklearn_rkbs.measures.learned._curves import Line
from sklearn_rkbs.measures.learned._levels import Levels

#: Takes a loss's gradient in the sum of all bands' matrices, and returns those in what
#: bands share: the relevance, and the values of the curve.
Backward: TypeAlias = Callable[[Vector], tuple[Vector, Vector]]

# With more inputs than this, a matrix that mixes them has too many entries to learn.
_MIXED_INPUTS = 300
# The more entries a parameter has, the less data each has and the firmer its prior.
_LOG_WEIGHT = Tuning(0.22)
_LOG_SCALE = Tuning(0.075, precision=1)
_LOG_SCALES = Tuning(0.15, precision=16, tail_scale=0.4)
_LOG_RADII = Tuning(0.15, precision=4, tail_scale=1)
_MIXING = Tuning(0.035, precision=240, tail_scale=0.25)
_WHITENING = Tuning(0.06, precision=30)
# Inputs are collinear if most directions have under this share of the mean variance.
# Whitening other inputs mostly stretches noise.
_COLLINEAR = 0.01
# The stretch is greatest at this share of the mean variance. It falls to none where the
# rows do not vary at all, as they say nothing about that direction.
_LEAST_VARIANCE = 1e-6


class Whitening:
    """A power of the covariance, scaled to keep the total variance.

    A power of 0 changes nothing, and at 1 all directions vary alike. In collinear
    inputs, such as spectra, the signal often lies in those that vary least.
    """

    def __init__(self, values: Vector, shares: Vector) -> None:
        variances, self.axes = np.linalg.eigh(values.T * shares @ values)
        self.variances = np.maximum(variances, 0) / variances.mean()
        floored = self.variances + _LEAST_VARIANCE
        self.logs = np.log((self.variances + _LEAST_VARIANCE**2) / floored**2) / 2
        self.power = Parameter((1,), _WHITENING)

    def matrices(self) -> tuple[Vector, Vector]:
        """Return the symmetric matrix, and its derivative in the power."""
        factors = np.exp(self.power.value * self.logs)
        variances = self.variances * factors**2
        stretched = self.axes * (factors / np.sqrt(variances.mean()))
        rates = self.logs - np.average(self.logs, weights=variances)
        return stretched @ self.axes.T, (stretched * rates) @ self.axes.T


class Band:
    """A weighted kernel of categories and of scaled curves, perhaps whitened or mixed.

    ``relevance``, which all bands share, has an entry for each number and then one for
    each category. ``scale`` is where the former start, and ``radius`` the latter.
    """

    def __init__(
        self,
        levels: Levels,
        relevance: Parameter,
        kernel: type[AffineKernel],
        curve: Line,
        scale: float,
        radius: float,
        weight: float = 1.0,
        mixed: bool = False,
        whitened: bool = False,
    ) -> None:
        self.levels, self.relevance = levels, relevance
        self.kernel, self.curve = kernel, curve
        self.first_scale, self.first_radius, self.first_weight = scale, radius, weight
        self.width = width = len(curve.start)
        self.log_weight = Parameter((1,), _LOG_WEIGHT)
        self.log_scale = Parameter((1,), _LOG_SCALE)
        self.log_scales = Parameter(relevance.value.shape, _LOG_SCALES)
        self.log_radii = Parameter((levels.bounds[-1], 1), _LOG_RADII)
        self.parameters = [self.log_weight, self.log_scale, self.log_scales]
        self.parameters.append(self.log_radii)
        self.mixing = None
        if mixed and 0 < width <= _MIXED_INPUTS:
            tuning = _MIXING._replace(tail_scale=_MIXING.tail_scale / width)
            self.mixing = Parameter((width, width), tuning)
            self.parameters.append(self.mixing)
        self.whitening = None
        # Fewer rows than inputs show no covariance that new rows would share.
        if whitened and 1 < width <= min(_MIXED_INPUTS, len(levels.codes) - 1):
            whitening = Whitening(curve.values(slice(None)), curve.segments.shares)
            if np.median(whitening.variances) < _COLLINEAR:
                self.whitening = whitening
                self.parameters.append(whitening.power)

    def weight(self) -> float:
        """Return the weight, before the weights are scaled to sum to 1."""
        return self.first_weight * float(np.exp(self.log_weight.value[0]))

    def scales(self) -> tuple[Vector, Vector]:
        """Return the factor of each number, and the radius of each level."""
        logs = self.log_scale.value + self.log_scales.value + self.relevance.value
        numbers, categories = np.split(logs, [self.width])
        levels = categories[self.levels.categories] + self.log_radii.value[:, 0]
        return self.first_scale * np.exp(numbers), self.first_radius * np.exp(levels)

    def embedded(self, rows: Indices | slice) -> tuple[Kernel, Vector]:
        """Return the kernel, and the rows as it embeds them."""
        kernel = self.finished(0)
        warped = np.hstack([self.curve.values(rows), self.levels.codes[rows]])
        return kernel, kernel.embed(warped)

    def forward(self, rows: Indices) -> tuple[Vector, Backward]:
        """Return the kernel matrix of the rows, and what takes the sum's gradient."""
        kernel, embedded = self.embedded(rows)
        gram, to_rows = kernel.differentiated_gram(embedded)
        radii = slice(embedded.shape[1] - self.levels.codes.shape[1], None)

        def backward(outer: Vector) -> tuple[Vector, Vector]:
            self.log_weight.gradient += self.weight() * np.vdot(outer, gram)
            gradient = self.weight() * to_rows(outer)
            by_number, by_value = self._through_numbers(gradient[:, : self.width], rows)
            by_radius = gradient[:, radii] * embedded[:, radii]
            by_level = self.levels.totals(by_radius, rows)
            self.log_radii.gradient[:, 0] += by_level * self.levels.common
            by_input = np.append(by_number, by_radius.sum(axis=0))
            self.log_scales.gradient += by_input
            self.log_scale.gradient += by_input.sum()
            return by_input, by_value

        return gram, backward

    def finished(self, place: int) -> Kernel:
        """Return the kernel, which reads curve number ``place`` of the warp."""
        (scale, radii), inputs = self.scales(), len(self.relevance.value)
        if self.mixing or self.whitening:
            scale = np.diag(scale)
        if self.mixing:
            scale += scale @ self.mixing.value
        if self.whitening:
            scale = self.whitening.matrices()[0] @ scale
        numbers, codes = np.split(place * inputs + np.arange(inputs), [self.width])
        return self.levels.joined(self.kernel(scale, columns=numbers), codes, radii)

    def _through_numbers(
        self, gradient: Vector, rows: Indices
    ) -> tuple[Vector, Vector]:
        """Pull a gradient back to the logarithms of the scales, and to the curves."""
        whitened = values = self.curve.values(rows)
        scales = self.scales()[0]
        if self.whitening:
            matrix, derivative = self.whitening.matrices()
            whitened = values @ matrix
        if self.mixing:
            self.mixing.gradient += (whitened * scales).T @ gradient
            gradient = gradient + gradient @ self.mixing.value.T
        gradient = gradient * scales
        by_number = np.einsum("ij,ij->j", gradient, whitened)
        if self.whitening:
            self.whitening.power.gradient += np.vdot(gradient, values @ derivative)
            gradient = gradient @ matrix
        return by_number, gradient
