"""Sums over rows that are updated for the rows that changed, not taken afresh.

Each replaces its state in one assignment, so threads may share it.
"""

from collections.abc import Callable

import numpy as np

from sklearn_rkbs._backend.arrays import Array, Vector

# Start afresh before subtracting large terms has cost more than this factor in digits.
_CANCELLATION = 1e3
# A smaller relative change of a weight is the rounding of the common factor.
_ROUNDING = 1e-15


class RunningSum:
    """A linear function whose cost is the number of nonzero entries of its argument."""

    def __init__(self, function: Callable[[Vector], Vector]) -> None:
        self._function = function
        self._last: tuple[Vector, Vector, float] | None = None

    def __call__(self, values: Vector) -> Vector:
        size = float(np.linalg.norm(values))
        if self._last is not None:
            earlier, total, peak = self._last
            change = values - earlier
            fewer = np.count_nonzero(change) < np.count_nonzero(values)
            if fewer and peak < _CANCELLATION * size:
                total = total + self._function(change)
                self._last = values.copy(), total, max(peak, size)
                return total
        total = self._function(values)
        self._last = values.copy(), total, size
        return total


class RunningMoment:
    """A weighted sum of outer products, where most weights change by one factor."""

    def __init__(self, moment: Callable[[Vector], Array]) -> None:
        self._moment = moment
        self._last: tuple[Vector, Array, float] | None = None

    def __call__(self, weights: Vector) -> Array:
        """Return the moment, which the caller must leave as it is."""
        self._last = state = self._updated(weights) or (
            weights,
            self._moment(weights),
            float(weights.sum()),
        )
        return state[1]

    def _updated(self, weights: Vector) -> tuple[Vector, Array, float] | None:
        if self._last is None:
            return None
        earlier, matrix, peak = self._last
        if np.array_equal(earlier, weights):
            return self._last
        common = np.flatnonzero((earlier > 0) & (weights > 0))
        if not len(common):
            return None
        ratios = weights[common] / earlier[common]
        factor = float(np.partition(ratios, len(ratios) // 2)[len(ratios) // 2])
        change = weights - factor * earlier
        change[np.abs(change) <= _ROUNDING * weights] = 0
        peak = max(factor * peak, float(weights.sum()))
        fewer = np.count_nonzero(change) < np.count_nonzero(weights)
        if not fewer or peak > _CANCELLATION * weights.sum():
            return None
        matrix = matrix * factor
        if change.max() > 0:
            matrix += self._moment(np.maximum(change, 0))
        if change.min() < 0:
            matrix -= self._moment(np.maximum(-change, 0))
        return weights, matrix, peak
