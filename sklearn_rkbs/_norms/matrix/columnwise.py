"""A preconditioner that treats each column of the table as a ridge regression.

It takes out the conditioning of the inputs, such as columns of X in different units.
"""

from dataclasses import replace

import numpy as np

from sklearn_rkbs._backend.arrays import Vector
from sklearn_rkbs._linalg.intercepts import GroupwiseInverse
from sklearn_rkbs._norms.matrix.observations import Entries

_MOST_ENTRIES = 2**24


def columnwise_cost(entries: Entries) -> float:
    """Return the multiplications that the inverse takes to build, if it serves."""
    width, count = entries.shape[0], entries.grid[1]
    if entries.left is None or entries.entangled or count * width**2 > _MOST_ENTRIES:
        return np.inf
    return float(width**2 * (entries.size + 10 * count * width) + 3e5 * count)


class ColumnwiseInverse(GroupwiseInverse):
    """The inverse of the blocks within a column, for the Hessian dA -> B B' dA."""

    def __init__(self, entries: Entries, root: Vector, ridge: Vector) -> None:
        assert entries.left is not None
        features, count = entries.left @ root, entries.grid[1]
        self._entries = replace(entries, left=features, right=None)
        right = entries.right
        gains = np.ones(count) if right is None else np.einsum("ij,ij->i", right, right)
        # Woodbury's identity subtracts nearly equal terms, so it needs some ridge.
        rounding = 1e-13 * gains.max() * np.vdot(features, features)
        self._weights = 1 / np.maximum(ridge, rounding)
        order = np.argsort(entries.columns, kind="stable")
        ends = np.bincount(entries.columns, minlength=count).cumsum()
        roots = np.sqrt(self._weights * gains[entries.columns])
        moments = np.empty((count, root.shape[1], root.shape[1]))
        for moment, own in zip(moments, np.split(order, ends[:-1]), strict=True):
            scaled = features[entries.rows[own]] * roots[own, None]
            np.matmul(scaled.T, scaled, out=moment)
        moments += np.eye(root.shape[1])
        self._inverses = np.linalg.inv(moments) * gains[:, None, None]

    def __call__(self, values: Vector) -> Vector:
        sums = self._entries.lift(self._weights * values)
        fits = (self._inverses @ sums.T[:, :, None])[:, :, 0].T
        return self._weights * (values - self._entries.read(fits))
