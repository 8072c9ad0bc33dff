"""One band while it is learned."""

from collections.abc import Callable

import numpy as np

from sklearn_rkbs._backend.arrays import Indices, Vector
from sklearn_rkbs.measures._kernel import AffineKernel, Kernel
from sklearn_rkbs.measures.learned._adam import Parameter, Tuning
from sklearn_rkbs.measures.learned._curves import Line
from sklearn_rkbs.measures.learned._levels import Levels

#: Takes a loss's gradient in a band's embedded rows, and returns those in what bands
#: share: the relevance, and the values of the curve.
type Backward = Callable[[Vector], tuple[Vector, Vector]]

# With more inputs than this, a matrix that mixes them has too many entries to learn.
_MIXED_INPUTS = 300
# The more entries a parameter has, the less data each has and the firmer its prior.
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
    each category. ``scale`` is where the former start, and ``radius`` the levels.
    """

    def __init__(
        self,
        levels: Levels,
        relevance: Parameter,
        weight_tuning: Tuning,
        kernel: type[AffineKernel],
        curve: Line,
        scale: Vector,
        radius: Vector,
        weight: float = 1.0,
        mixed: bool = False,
        whitened: bool = False,
    ) -> None:
        self.levels, self.relevance = levels, relevance
        self.kernel, self.curve = kernel, curve
        self.first_scale, self.first_radius, self.first_weight = scale, radius, weight
        self.width = width = len(curve.start)
        self.log_weight = Parameter((1,), weight_tuning)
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
        #: The kernel between embedded rows, which no parameter changes.
        self.form = self.finished(0)

    def weight(self) -> float:
        """Return the weight, before the weights are scaled to sum to 1."""
        return self.first_weight * float(np.exp(self.log_weight.value[0]))

    def scales(self) -> tuple[Vector, Vector]:
        """Return the factor of each number, and the radius of each level."""
        logs = self.log_scale.value + self.log_scales.value + self.relevance.value
        levels = logs[self.width + self.levels.categories] + self.log_radii.value[:, 0]
        numbers = self.first_scale * np.exp(logs[: self.width])
        return numbers, self.first_radius * np.exp(levels)

    def forward(self, values: Vector, rows: Indices | slice) -> tuple[Vector, Backward]:
        """Embed rows as ``form`` reads them, given the curve's values there."""
        (scales, radii), whitened = self.scales(), values
        if self.whitening:
            whitening, derivative = self.whitening.matrices()
            whitened = values @ whitening
        numbers = scaled = whitened * scales
        if self.mixing:
            numbers = scaled + scaled @ self.mixing.value
        codes, radii = self.levels.codes[rows], radii.take(self.levels.places[rows])

        def backward(gradient: Vector) -> tuple[Vector, Vector]:
            by_radius = gradient[:, self.width + 2 * codes.shape[1] :] * radii
            by_level = self.levels.totals(by_radius, rows)
            self.log_radii.gradient[:, 0] += by_level * self.levels.common
            gradient = gradient[:, : self.width]
            if self.mixing:
                self.mixing.gradient += scaled.T @ gradient
                gradient = gradient + gradient @ self.mixing.value.T
            by_number = np.einsum("ij,ij->j", gradient, scaled)
            by_input = np.concatenate([by_number, np.einsum("ij->j", by_radius)])
            self.log_scales.gradient += by_input
            self.log_scale.gradient += by_input.sum()
            gradient = gradient * scales
            if self.whitening:
                self.whitening.power.gradient += np.vdot(gradient, values @ derivative)
                gradient = gradient @ whitening
            return by_input, gradient

        # No level is new, so the shifts are never read.
        return np.concatenate([numbers, codes, codes, radii], axis=1), backward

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
