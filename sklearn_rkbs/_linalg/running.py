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
# From this width on, a moment costs more than the steps that stale weights add. They
# stay within this factor of the true ones.
_COSTLY_WIDTH, _STALE = 600, 1.5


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

    def cheaper(self, weights: Vector) -> Vector:
        """Return weights near these that change few rows, for a rough Hessian."""
        if (last := self._last) is None or last[1].shape[0] < _COSTLY_WIDTH:
            return weights
        scaled = _common_factor(weights, last[0]) * last[0]
        near = (weights < _STALE * scaled) & (scaled < _STALE * weights)
        stale = near & (np.abs(weights - scaled) > _ROUNDING * weights)
        return np.where(stale, scaled, weights) if stale.any() else weights

    def _updated(self, weights: Vector) -> tuple[Vector, Array, float] | None:
        if self._last is None:
            return None
        earlier, matrix, peak = self._last
        if np.array_equal(earlier, weights):
            return self._last
        factor = _common_factor(weights, earlier)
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


def _common_factor(weights: Vector, earlier: Vector) -> float:
    """Return the median ratio over the rows that have both; 0 if there are none."""
    common = np.flatnonzero((earlier > 0) & (weights > 0))
    ratios, middle = weights[common] / earlier[common], len(common) // 2
    return float(np.partition(ratios, middle)[middle]) if len(common) else 0.0
