"""The rows that a measure is learned from, in a form free of units and order."""

from dataclasses import dataclass

import numpy as np

from sklearn_rkbs._backend.arrays import ROUNDOFF, Array, Indices, Vector
from sklearn_rkbs._outliers import at_majority

# A subsample keeps at least this many rows of each class that has them.
_ROWS_OF_RARE_CLASS = 50
# Keeps the ridge of a very light row finite.
_LEAST_WEIGHT = 1e-12


@dataclass(frozen=True)
class Targets:
    """Targets of shape (n, t) and row weights of mean 1.

    Classes are one-hot. Other targets have mean 0 and variance 1 in each column.
    """

    values: Vector
    weights: Vector
    classes: bool
    #: Which entries have the value of most of their column.
    majority: Vector

    @classmethod
    def of(cls, y: Vector, weights: Vector) -> Targets:
        """Standardise the columns of y that vary."""
        y = y[:, varying(y)]
        weights = np.maximum(weights / weights.mean(), _LEAST_WEIGHT)
        if (indicators := _indicators(y)) is not None:
            return cls(indicators.astype(np.float64), weights, True, y[:, :0] > 0)
        majority = at_majority(y, weights)
        y = (y - y[0]) / np.ptp(y, axis=0)
        y -= weights @ y / len(y)
        return cls(y / np.sqrt(weights @ y**2 / len(y)), weights, False, majority)

    def take(self, rows: Indices) -> Targets:
        """Return the targets of the given rows."""
        return Targets(
            self.values[rows], self.weights[rows], self.classes, self.majority[rows]
        )


def varying(X: Vector) -> Indices:
    """Return the columns that differ by more than rounding, gaps aside."""
    low, high = np.fmin.reduce(X), np.fmax.reduce(X)
    return np.flatnonzero(high - low > ROUNDOFF * np.maximum(high, -low))


def _indicators(y: Vector) -> Array | None:
    """Return y as one-hot booleans if it holds classes, as two values do."""
    high = y > y.min(axis=0)
    if y.shape[1] == 0 or (high & (y < y.max(axis=0))).any():
        return None
    if y.shape[1] == 1:
        return np.hstack([~high, high])
    return high if (high.sum(axis=1) == 1).all() else None


def draw_rows(
    y: Vector, weights: Vector, limit: int, rng: np.random.Generator
) -> Indices:
    """Return at most ``limit`` rows of positive weight, in increasing order."""
    rows = np.flatnonzero(weights > 0)
    if len(rows) <= limit:
        return rows
    priority = rng.random(len(weights)) + 2 * (weights <= 0)
    if (indicators := _indicators(y)) is not None:
        quota = min(_ROWS_OF_RARE_CLASS, limit // (2 * indicators.shape[1]))
        for members in map(np.flatnonzero, indicators.T):
            priority[members[np.argsort(priority[members])[:quota]]] -= 1
    return np.sort(np.argpartition(priority, limit)[:limit])
