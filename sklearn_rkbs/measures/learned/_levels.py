"""The categories of the rows that a measure is learned from.

Whether a number is missing is a category too, of two levels.
"""

import numpy as np

from sklearn_rkbs._backend.arrays import Indices, Vector
from sklearn_rkbs.measures.categorical import AdditiveCategorical, Categorical
from sklearn_rkbs.measures.kernels import Kernel, Linear

# A level learns its own radius from this many rows on. With fewer, the radius would
# only serve to set aside the rows that are hard to predict.
_ROWS_OF_OWN_RADIUS = 30
# A column is one of keys if no more than this share of its rows repeat a level.
_REPEATED_KEYS = 0.01


def repeats_levels(codes: Vector) -> bool:
    """Tell whether a column has levels to compare, and not a key for each row."""
    count = len(np.unique(codes))
    return 1 < count < (1 - _REPEATED_KEYS) * len(codes)


def gap_columns(X: Vector) -> Indices:
    """Return a column for each pattern of gaps that tells some rows from others."""
    gaps = np.isnan(X)
    columns = np.flatnonzero(gaps.any(axis=0) & ~gaps.all(axis=0))
    first = {gaps[:, j].tobytes(): j for j in columns[::-1]}
    return np.array(sorted(first.values()), np.intp)


class Levels:
    """The codes of some categories, and their places in a flat table of levels.

    Each category's part of the table begins with a place for the levels not seen here.
    """

    def __init__(self, codes: Vector, weights: Vector) -> None:
        self.codes = codes
        sizes = codes.max(axis=0).astype(np.intp) + 2
        self.bounds = np.append(0, sizes.cumsum())
        self.places = codes.astype(np.intp) + 1 + self.bounds[:-1]
        #: The category of each place.
        self.categories = np.arange(len(sizes)).repeat(sizes)
        self.common = self.totals(np.ones(codes.shape)) >= _ROWS_OF_OWN_RADIUS
        self.shares = self.totals(
            np.outer(weights / weights.sum(), np.ones(len(sizes)))
        )
        #: The chance that two rows differ in each category.
        self.differences = 1 - np.bincount(self.categories, self.shares**2, len(sizes))

    def joined(self, kernel: Kernel, columns: Indices, radii: Vector) -> Kernel:
        """Return a kernel of numbers as one that also reads these categories."""
        if not len(columns):
            return kernel
        join = AdditiveCategorical if isinstance(kernel, Linear) else Categorical
        return join.of(kernel, columns, radii, self.shares, self.bounds)

    def totals(self, values: Vector, rows: Indices | slice = slice(None)) -> Vector:
        """Sum values, one for each of the rows' codes, at their places."""
        return np.bincount(self.places[rows].ravel(), values.ravel(), self.bounds[-1])
