"""A warp that also hands on some inputs as they are."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from sklearn_rkbs._backend.arrays import Array, Vector, dense, namespace, take
from sklearn_rkbs.measures._chain_rule import InputMap


class Passthrough(BaseEstimator, InputMap):
    """The outputs of a warp, followed by some inputs, gaps included.

    Parameters
    ----------
    warp : Warp or Clip
    columns : ndarray of int
    encoding : dict, default=None
        As in :class:`~sklearn_rkbs.measures.learned.Warp`.
    """

    def __init__(self, warp: Any, columns: Any, encoding: Any = None) -> None:
        self.warp = warp
        self.columns = columns
        self.encoding = encoding

    def transform(self, X: Array) -> Array:
        warped = dense(self.warp.transform(X))
        parts = [warped, dense(take(X, self.columns, axis=1))]
        return namespace(warped).concat(parts, axis=1)

    def push_forward(self, X: Vector, U: Vector) -> Vector:
        moves = np.broadcast_to(U, X.shape)[:, self.columns]
        return np.hstack([self.warp.push_forward(X, U), moves])

    def pull_back(self, X: Array, gradient: Vector) -> Vector:
        warped, passed = np.split(gradient, [-len(self.columns)], axis=2)
        out = self.warp.pull_back(X, warped)
        out[..., self.columns] += passed
        return out
