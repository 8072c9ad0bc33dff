"""Increasing piecewise linear maps of each input."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from sklearn_rkbs._backend.arrays import (
    Array,
    Vector,
    dense,
    is_traced,
    like,
    look_up,
    may_hold,
    namespace,
    take,
)
from sklearn_rkbs.measures._chain_rule import InputMap

# Up to this many entries, a loop over the segments would be mostly overhead.
_FEW_ENTRIES = 1024


def locate(X: Array, starts: Array) -> tuple[Array, Array]:
    """Return each entry's segment, as a flat index into ``starts``, and its offset."""
    xp = namespace(X)
    width, count = starts.shape
    if is_traced(X) or X.shape[0] * width <= _FEW_ENTRIES:
        segments = xp.sum(xp.astype(starts[:, 1:] < X[:, :, None], xp.int32), axis=2)
    else:
        segments = xp.zeros(X.shape, dtype=xp.int8, device=X.device)
        for k in range(1, count):
            segments += xp.astype(starts[:, k] < X, xp.int8)
    cells = xp.astype(segments, xp.int64) + count * xp.arange(width, device=X.device)
    return cells, X - look_up(starts, cells)


class Warp(BaseEstimator, InputMap):
    """Maps each input through several piecewise linear curves.

    The first and last segments go on without end.

    Parameters
    ----------
    n_features : int
        The number of columns that X must have.
    columns : ndarray of shape (n_columns,)
        The inputs that are read. One may be read more than once.
    starts : ndarray of shape (n_columns, n_segments)
        Where each segment begins. Unused segments begin at infinity.
    levels, slopes : ndarray of shape (n_curves, n_columns, n_segments)
        Each curve's value at the start of each segment, and its slope there.
    gaps : ndarray of shape (n_curves, n_columns), default=None
        Each curve's value at NaN; 0 by default, which is the mean of a learned curve.
    encoding : dict, default=None
        The kinds and levels of the columns that it was learned from. An estimator
        reads X by them, so that each level keeps its code.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_rkbs.measures.learned import Warp
    >>> warp = Warp(1, [0], starts=[[0, 1]], levels=[[[0, 2]]], slopes=[[[2, 0.5]]])
    >>> warp.transform(np.array([[-1.0], [1.0], [5.0]])).ravel()
    array([-2.,  2.,  4.])
    """

    # Models that were stored earlier have neither.
    gaps: Any = None
    encoding: Any = None

    def __init__(
        self,
        n_features: int,
        columns: Any,
        starts: Any,
        levels: Any,
        slopes: Any,
        gaps: Any = None,
        encoding: Any = None,
    ) -> None:
        self.n_features = n_features
        self.columns = columns
        self.starts = starts
        self.levels = levels
        self.slopes = slopes
        self.gaps = gaps
        self.encoding = encoding

    def transform(self, X: Array) -> Array:
        """Return the curves side by side, shape (n_samples, n_curves * n_columns)."""
        _check_width(X, self.n_features)
        X = dense(take(X, np.asarray(self.columns), axis=1))
        cells, offsets = locate(X, like(self.starts, X))
        curves = [
            look_up(levels, cells) + look_up(slopes, cells) * offsets
            for levels, slopes in (
                (like(a, X), like(b, X))
                for a, b in zip(self.levels, self.slopes, strict=True)
            )
        ]
        xp = namespace(X)
        if may_hold(missing := xp.isnan(X)):
            gaps = np.zeros(len(curves)) if self.gaps is None else self.gaps
            pairs = zip(gaps, curves, strict=True)
            curves = [xp.where(missing, like(gap, X), curve) for gap, curve in pairs]
        return xp.concat(curves, axis=1)

    def push_forward(self, X: Vector, U: Vector) -> Vector:
        return (self.curve_slopes(X) * U[:, None, self.columns]).reshape(len(X), -1)

    def pull_back(self, X: Array, gradient: Vector) -> Vector:
        return self.along_curves(gradient, self.curve_slopes(X))

    def curve_slopes(self, X: Array) -> Vector:
        """Return shape (n, n_curves, n_columns); at a knot, the mean of both sides."""
        X = dense(take(X, np.asarray(self.columns), axis=1))
        table = np.reshape(self.slopes, (len(self.slopes), -1))
        starts, sides = np.array(self.starts), (X, np.nextafter(X, np.inf))
        left, right = (table[:, locate(side, starts)[0]] for side in sides)
        return ((left + right) * ~np.isnan(X)).transpose(1, 0, 2) / 2

    def along_curves(self, gradient: Vector, moves: Vector) -> Vector:
        """Return each output's change as each input moves its curves by ``moves``."""
        size, n_outputs, _ = gradient.shape
        by_curve = gradient.reshape(size, n_outputs, *moves.shape[1:])
        out = np.zeros((size, n_outputs, self.n_features))
        np.add.at(out.T, self.columns, (by_curve * moves[:, None]).sum(axis=2).T)
        return out


class Clip(BaseEstimator, InputMap):
    """Holds each input within bounds. Sparse input stays sparse.

    Parameters
    ----------
    low, high : ndarray of shape (n_features,)
    gaps : ndarray of shape (n_features,), default=None
        What NaN in dense input counts as; by default the middle of the bounds.
    encoding : dict, default=None
        As in :class:`Warp`.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_rkbs.measures.learned import Clip
    >>> Clip(np.zeros(2), np.ones(2)).transform(np.array([[0.5, 99.0]]))
    array([[0.5, 1. ]])
    """

    # Models that were stored earlier have neither.
    gaps: Any = None
    encoding: Any = None

    def __init__(
        self, low: Vector, high: Vector, gaps: Any = None, encoding: Any = None
    ) -> None:
        self.low = low
        self.high = high
        self.gaps = gaps
        self.encoding = encoding

    def transform(self, X: Array) -> Array:
        """Return the clipped inputs."""
        _check_width(X, len(self.low))
        if not sparse.issparse(X):
            xp = namespace(X)
            gaps = (self.low + self.high) / 2 if self.gaps is None else self.gaps
            X = xp.where(xp.isnan(X), like(gaps, X), X)
            return xp.minimum(xp.maximum(X, like(self.low, X)), like(self.high, X))
        X, zeros = sparse.csr_array(X, copy=True), np.clip(0, self.low, self.high)
        X.data = np.clip(X.data, self.low[X.indices], self.high[X.indices])
        if not zeros.any():
            return X
        X.data -= zeros[X.indices]
        ones = sparse.csr_array(np.ones((X.shape[0], 1)))
        return X + ones @ sparse.csr_array(zeros[None])

    def push_forward(self, X: Vector, U: Vector) -> Vector:
        return U * self._inside(X)

    def pull_back(self, X: Array, gradient: Vector) -> Vector:
        return gradient * self._inside(X)[:, None]

    def _inside(self, X: Array) -> Vector:
        X = dense(X)
        return (self.low <= X) & (self.high >= X)


def _check_width(X: Array, n_features: int) -> None:
    if X.shape[1] != n_features:
        raise ValueError(
            f"The measure was learned on {n_features} features, but X has {X.shape[1]}."
        )
