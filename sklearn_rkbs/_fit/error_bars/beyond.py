"""The variance that a learned measure hides at values that it has never seen.

Its kernels level off beyond the data, so a far row looks like one at the edge. Each end
of each input therefore gets a further term, of unknown sign, that grows from the edge.
A new level or a first gap counts as the column's mean, and is off by its whole effect.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sklearn_rkbs._backend.arrays import Array, Vector, dense
from sklearn_rkbs.measures.learned.warp import Clip, Warp
from sklearn_rkbs.measures.passthrough import Passthrough

# A straight line changes by this many of its standard deviations over its range.
_RANGE = 12**0.5
# This share of the variance is spread evenly: any input may matter where no row is.
_EVEN_SHARE = 0.1
# New rows like the old pass their extremes by a few mean spacings.
_SPACINGS = 2


@dataclass(frozen=True)
class Beyond:
    """A further covariance, in units of a target's variance. It has a part a column."""

    #: Where the terms begin, and the range of the rows.
    low: Vector
    high: Vector
    ranges: Vector
    #: The share of each column in the variance, and in that of the growing terms.
    shares: Vector
    growing: Vector
    categorical: Vector
    complete: Vector

    @classmethod
    def of(cls, X: Array, warp: Any, shares: Vector, categorical: Vector) -> Self:
        """Return it for a measure that was learned from X and reads it by ``warp``."""
        X = dense(X)
        low, high = np.fmin.reduce(X, axis=0), np.fmax.reduce(X, axis=0)
        ranges = np.where((low < high) & ~categorical, high - low, np.nan)
        margins, edges = ranges * _SPACINGS / len(X), _edges(warp)
        low, high = np.fmin(low - margins, edges[0]), np.fmax(high + margins, edges[1])
        growing = (1 - _EVEN_SHARE) * shares + _EVEN_SHARE / len(shares)
        if isinstance(warp, Passthrough):
            # The bands of a series have their own trends, but take its frequencies as
            # exact. Their errors cost about as much as that of a slope.
            growing[warp.columns] = 1 / len(X)
        complete = ~np.isnan(X).any(axis=0)
        return cls(low, high, ranges, shares, growing, categorical, complete)

    def variance(self, X: Array) -> Vector:
        """Return it for each row: 0 if all its values are like those of the rows."""
        terms, unknown = self._parts(dense(X))
        return np.vecdot(terms, terms) + unknown

    def covariance(self, X: Array) -> Vector:
        """Return it for each pair of rows."""
        terms, unknown = self._parts(dense(X))
        return terms @ terms.T + np.diag(unknown)

    def _parts(self, X: Vector) -> tuple[Vector, Vector]:
        excess = np.stack([self.low - X, X - self.high], axis=1) / self.ranges
        # The logarithm keeps a sentinel from swamping the interval.
        terms = _RANGE * np.sqrt(self.growing) * np.log1p(np.fmax(excess, 0))
        unknown = np.where(self.categorical, X < 0, np.isnan(X) & self.complete)
        return terms.reshape(len(X), -1), unknown @ self.shares


def _edges(warp: Warp | Clip | Passthrough) -> Vector:
    """Return the two values of each input from which the bands are level, or NaN."""
    if isinstance(warp, Passthrough):
        edges = _edges(warp.warp)
        edges[:, warp.columns] = np.nan
        return edges
    if isinstance(warp, Clip):
        return np.array([warp.low, warp.high], float)
    edges = np.full((2, warp.n_features), np.nan)
    starts = np.where(np.isfinite(warp.starts), warp.starts, np.nan)[:, 1:]
    np.fmin.at(edges[0], warp.columns, starts[:, 0])
    np.fmax.at(edges[1], warp.columns, np.fmax.reduce(starts, axis=1))
    return edges
