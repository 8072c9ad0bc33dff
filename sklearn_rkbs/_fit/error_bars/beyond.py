"""The variance that a learned measure hides beyond the range of its training rows.

Its kernels level off there, so a far row looks like one at the edge. Each end of each
input therefore gets a further term, of unknown sign, that grows from the edge.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sklearn_rkbs._backend.arrays import Array, Indices, Vector, dense, take
from sklearn_rkbs._fit.rows import TrainingRows

# A straight line changes by this many of its standard deviations over its range.
_RANGE = 12**0.5
# This share of the variance is spread evenly: any input may matter where no row is.
_EVEN_SHARE = 0.1
# New rows like the old pass their extremes by a few mean spacings.
_SPACINGS = 2


@dataclass(frozen=True)
class Beyond:
    """Terms whose products, times a target's variance, add to its covariance."""

    columns: Indices
    low: Vector
    high: Vector
    #: The root of the share of each column in the variance.
    roots: Vector
    margin: float

    @classmethod
    def of(cls, rows: TrainingRows, importances: Vector, numeric: Vector) -> Self:
        """Return the terms of the columns that ``numeric`` marks."""
        columns = np.flatnonzero(numeric)
        X = dense(take(rows.X, columns, axis=1))
        low, high = np.fmin.reduce(X, axis=0), np.fmax.reduce(X, axis=0)
        shares = importances**2 / (importances @ importances)
        shares = (1 - _EVEN_SHARE) * shares + _EVEN_SHARE / len(shares)
        varies = low < high
        roots = np.sqrt(shares[columns[varies]])
        return cls(
            columns[varies], low[varies], high[varies], roots, _SPACINGS / len(X)
        )

    def terms(self, X: Array) -> Vector:
        """Return a row for each row of X: 0 within the range, and at a gap."""
        X, ranges = dense(take(X, self.columns, axis=1)), self.high - self.low
        excess = np.stack([self.low - X, X - self.high], axis=1) / ranges
        # The logarithm keeps a sentinel from swamping the interval.
        terms = _RANGE * self.roots * np.log1p(np.fmax(excess - self.margin, 0))
        return terms.reshape(len(X), -1)
