"""The curves of the warp while they are learned."""

import numpy as np

from sklearn_rkbs._backend.arrays import TINY, Indices, Vector
from sklearn_rkbs.measures.learned._adam import Parameter, Tuning
from sklearn_rkbs.measures.learned.warp import locate

# Chebyshev points resolve the tails. With a prime count they are irrational, so no
# share of the rows ties with one and lets rounding choose the knot.
_SEGMENTS = 17
_QUANTILES = (1 - np.cos(np.linspace(0, np.pi, _SEGMENTS + 1)[1:-1])) / 2
# Densities count up to this logarithm above and below the usual one of their column.
_MOST_LOG_DENSITY = 5.0
# New rows often lie a little beyond the old ones: by this share of the end segment.
_MARGIN = 0.5
# A column that varies keeps a positive scale, however light its other rows are.
_MOST_MODE_SHARE = 1 - 1e-12
# The more entries a parameter has, the less data each has and the firmer its prior.
_COMMON_POWER = Tuning(0.05, precision=4)
_POWERS = Tuning(0.05, precision=16)
_LOG_FACTORS = Tuning(0.15, precision=3, tail_scale=0.1, smoothness=8)


def target_deviation(mode_share: Vector) -> Vector:
    """Return the standard deviation to give columns, from the share of their mode.

    A column that is nearly constant stays small, or its few other rows would lie far
    from all the rest. One with two values gets a range of 2.
    """
    share = np.maximum(mode_share, 0.5)
    return 2 * np.sqrt(share * (1 - share))


class Segments:
    """Each column of X cut at its quantiles, and where each row falls.

    Tables have shape (n_columns, n_segments). A gap lies at the mean of every curve.
    """

    def __init__(self, X: Vector, weights: Vector) -> None:
        shape = (X.shape[1], _SEGMENTS)
        self.shares = weights / weights.sum()
        self.starts = np.full(shape, np.inf)
        self.widths, self.log_density = np.zeros(shape), np.zeros(shape)
        #: Collinear columns go on for a whole range beyond the data. Levelling off a
        #: few of them would take a row out of the thin space in which the others lie.
        self.collinear = False
        self.mode_share = np.zeros(X.shape[1])
        for j, column in enumerate(X.T):
            self._cut(j, column)
        self.known = ~np.isnan(X)
        filled = np.where(self.known, X, self.starts[:, 0])
        self.cells, self.offsets = locate(filled, self.starts)
        shares = self.shares[:, None] * self.known
        #: The gradient of each curve's mean in its slopes.
        self.mean_gradient = self._pull_back(shares / shares.sum(axis=0), slice(None))

    def _cut(self, j: int, column: Vector) -> None:
        known = ~np.isnan(column)
        values, inverse = np.unique(column[known], return_inverse=True)
        masses = np.bincount(inverse, self.shares[known]) / self.shares[known].sum()
        below = np.cumsum(masses)
        knots = np.unique([0, *np.searchsorted(below, _QUANTILES), len(values) - 1])
        widths = np.diff(values[knots])
        used = slice(len(widths))
        self.starts[j, used], self.widths[j, used] = values[knots[:-1]], widths
        density = np.diff((below - masses / 2)[knots]) / widths
        log_density = np.log(np.maximum(density * np.median(widths), TINY))
        self.log_density[j, used] = log_density - np.median(log_density)
        self.mode_share[j] = min(masses.max(), _MOST_MODE_SHARE)

    def outer_starts(self) -> Vector:
        """Return the starts with one more segment at each end, for values far out."""
        columns, count = np.arange(len(self.starts)), (self.widths > 0).sum(axis=1)
        last = columns, count - 1
        below, above = _MARGIN * self.widths[:, 0], _MARGIN * self.widths[last]
        if self.collinear:
            below = above = self.widths.sum(axis=1)
        starts = np.pad(self.starts, [(0, 0), (1, 1)], constant_values=np.inf)
        starts[:, :2] = (self.starts[:, 0] - below)[:, None]
        starts[columns, count + 1] = self.starts[last] + self.widths[last] + above
        return starts

    def levels(self, slopes: Vector) -> Vector:
        """Return the value at each segment's start of curves with a mean of 0."""
        rises, means = slopes * self.widths, np.vecdot(slopes, self.mean_gradient)
        return np.cumsum(rises, axis=1) - rises - means[:, None]

    def evaluate(self, slopes: Vector, rows: Indices | slice) -> Vector:
        """Return the curves with these slopes at the given rows."""
        cells, offsets = self.cells[rows], self.offsets[rows]
        values = self.levels(slopes).take(cells) + slopes.take(cells) * offsets
        return values * self.known[rows]

    def slope_gradient(self, gradient: Vector, rows: Indices) -> Vector:
        """Turn a gradient in the result of ``evaluate`` into one in the slopes."""
        gradient = gradient * self.known[rows]
        shifts = gradient.sum(axis=0)[:, None] * self.mean_gradient
        return self._pull_back(gradient, rows) - shifts

    def _pull_back(self, gradient: Vector, rows: Indices | slice) -> Vector:
        """Do the same for curves that begin at 0."""
        cells = self.cells[rows].ravel()
        within, partial = (
            np.bincount(cells, part.ravel(), self.widths.size).reshape(-1, _SEGMENTS)
            for part in (gradient, gradient * self.offsets[rows])
        )
        beyond = within.sum(axis=1, keepdims=True) - np.cumsum(within, axis=1)
        return beyond * self.widths + partial

    def standardised(self, slopes: Vector) -> Vector:
        """Scale each column's slopes to give it its ``target_deviation``."""
        slopes = slopes / self.widths.sum(axis=1, keepdims=True)
        squares = self.shares @ self.evaluate(slopes, slice(None)) ** 2
        deviations = np.sqrt(squares / (self.shares @ self.known))
        return slopes * (target_deviation(self.mode_share) / deviations)[:, None]


class Line:
    """The straight curve that standardises each column."""

    def __init__(self, segments: Segments) -> None:
        self.segments = segments
        self.start = segments.standardised(np.ones_like(segments.widths))
        self.parameters: list[Parameter] = []

    def slopes(self) -> Vector:
        """Return the slope on each segment."""
        return self.start

    def values(self, rows: Indices | slice) -> Vector:
        """Return the centred values at the rows."""
        return self.segments.evaluate(self.slopes(), rows)

    def tables(self, trends: Vector | bool = False) -> tuple[Vector, Vector]:
        """Return the centred levels and the slopes at ``segments.outer_starts``.

        Beyond the data a curve levels off, except at the ends that ``trends`` marks.
        """
        segments, slopes = self.segments, self.slopes()
        starts = segments.outer_starts()
        used = np.isfinite(starts)
        cells, offsets = locate(np.where(used, starts, 0).T, segments.starts)
        levels = segments.levels(slopes).take(cells) + slopes.take(cells) * offsets
        outer = np.pad(slopes, [(0, 0), (1, 1)])
        columns, last = np.arange(len(slopes)), used.sum(axis=1) - 1
        ends = np.column_stack([slopes[:, 0], outer[columns, last - 1]]) * trends
        outer[:, 0], outer[columns, last] = ends.T
        return levels.T * used, outer * used

    def add_gradient(self, gradient: Vector, rows: Indices) -> None:
        """Take a gradient in ``values(rows)``. A line has nothing to learn."""


class Curve(Line):
    """A curve whose slope is a power of the density of the rows, times free factors.

    Power 0 gives the column itself and power 1 its ranks. It starts halfway.
    """

    def __init__(self, segments: Segments) -> None:
        self.segments = segments
        self.log_density = np.clip(
            segments.log_density, -_MOST_LOG_DENSITY, _MOST_LOG_DENSITY
        )
        # However far off a few values lie, they leave room for the others.
        shrinkage = np.minimum(segments.log_density + _MOST_LOG_DENSITY, 0)
        self.start = segments.standardised(np.exp(self.log_density / 2 + shrinkage))
        self.common_power = Parameter((1,), _COMMON_POWER)
        self.powers = Parameter((len(self.start), 1), _POWERS)
        self.log_factors = Parameter(self.start.shape, _LOG_FACTORS)
        self.parameters = [self.common_power, self.powers, self.log_factors]

    def slopes(self) -> Vector:
        powers = self.common_power.value + self.powers.value
        return self.start * np.exp(self.log_factors.value + powers * self.log_density)

    def add_gradient(self, gradient: Vector, rows: Indices) -> None:
        log_factors = self.segments.slope_gradient(gradient, rows) * self.slopes()
        powers = np.vecdot(log_factors, self.log_density)
        self.log_factors.gradient += log_factors
        self.powers.gradient += powers[:, None]
        self.common_power.gradient += powers.sum()
