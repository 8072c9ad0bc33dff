"""One band while it is learned."""

from collections.abc import Callable

import numpy as np

from sklearn_rkbs._backend.arrays import Indices, Vector
from sklearn_rkbs.measures._kernel import AffineKernel, Kernel
from sklearn_rkbs.measures.categorical import AdditiveCategorical, Categorical
from sklearn_rkbs.measures.kernels import Linear
from sklearn_rkbs.measures.learned._adam import Parameter, Tuning
from sklearn_rkbs.measures.learned._curves import Line
from sklearn_rkbs.measures.learned._levels import Levels

# With more inputs than this, a matrix that mixes them has too many entries to learn.
_MIXED_INPUTS = 300
# The more entries a parameter has, the less data each has and the firmer its prior.
_LOG_WEIGHT = Tuning(0.22)
_LOG_SCALE = Tuning(0.075, precision=1)
_LOG_SCALES = Tuning(0.15, precision=16, tail_scale=0.4)
_LOG_RADII = Tuning(0.15, precision=4, tail_scale=1)
_MIXING = Tuning(0.035, precision=240, tail_scale=0.25)


class Band:
    """A weighted kernel of categories, and of curves that are scaled and perhaps mixed.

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

    def weight(self) -> float:
        """Return the weight, before the weights are scaled to sum to 1."""
        return self.first_weight * float(np.exp(self.log_weight.value[0]))

    def scales(self) -> tuple[Vector, Vector]:
        """Return the factor of each number, and the radius of each level."""
        logs = self.log_scale.value + self.log_scales.value + self.relevance.value
        numbers, categories = np.split(logs, [self.width])
        levels = categories[self.levels.categories] + self.log_radii.value[:, 0]
        return self.first_scale * np.exp(numbers), self.first_radius * np.exp(levels)

    def forward(self, rows: Indices) -> tuple[Vector, Callable[[Vector], Vector]]:
        """Return the kernel matrix of the rows, and what takes the sum's gradient.

        That returns its part of the gradient in ``relevance``.
        """
        warped, to_curve = self.curve.forward(rows)
        (scales, table), levels = self.scales(), self.levels
        mixed = scaled = warped * scales
        if self.mixing:
            mixed = scaled + scaled @ self.mixing.value
        radii = table[levels.places[rows]]
        embedded = np.hstack([mixed, levels.codes[rows], radii])
        gram, to_rows = self._with_levels(self.kernel()).differentiated_gram(embedded)

        def backward(outer: Vector) -> Vector:
            self.log_weight.gradient += self.weight() * np.vdot(outer, gram)
            gradient, _, by_radius = np.hsplit(
                self.weight() * to_rows(outer), [self.width, len(self.relevance.value)]
            )
            by_radius *= radii
            by_level = levels.totals(by_radius, rows)
            self.log_radii.gradient[:, 0] += by_level * levels.common
            if self.mixing:
                self.mixing.gradient += scaled.T @ gradient
                gradient += gradient @ self.mixing.value.T
            by_input = np.hstack([gradient * scaled, by_radius]).sum(axis=0)
            self.log_scales.gradient += by_input
            self.log_scale.gradient += by_input.sum()
            to_curve(gradient * scales)
            return by_input

        return gram, backward

    def finished(self, place: int) -> Kernel:
        """Return the kernel, which reads curve number ``place`` of the warp."""
        scale, start = self.scales()[0], place * len(self.relevance.value)
        if self.mixing:
            scale = np.diag(scale) + scale[:, None] * self.mixing.value
        kernel = self.kernel(scale, columns=start + np.arange(self.width))
        return self._with_levels(kernel, start)

    def _with_levels(self, kernel: Kernel, start: int = 0) -> Kernel:
        columns = start + np.arange(self.width, len(self.relevance.value))
        if not len(columns):
            return kernel
        join = AdditiveCategorical if self.kernel is Linear else Categorical
        return join(kernel, columns, self.scales()[1], self.levels.bounds)
