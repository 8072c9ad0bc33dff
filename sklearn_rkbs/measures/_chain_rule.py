"""Derivatives of the map that ``Bands`` applies to the inputs before its kernels."""

from typing import Any

import numpy as np

from sklearn_rkbs._backend.arrays import Array, Vector, dense, take
from sklearn_rkbs.measures._derivatives import central_difference
from sklearn_rkbs.measures.learned.warp import Clip, Warp, locate


def difference_steps(X: Vector) -> Vector:
    """Return a step along each input, for a function of unknown form near X."""
    sizes = np.abs(X).max(axis=0)
    steps = 1e-5 * np.ptp(X, axis=0)
    return np.where(steps > 1e-11 * sizes, steps, 1e-5 * np.where(sizes, sizes, 1))


def push_forward(warp: Any, X: Vector, U: Vector | None) -> tuple[Vector, Any]:
    """Return the warped points, and the warped directions if there are any."""
    if warp is None:
        return X, U
    if U is None:
        return warp.transform(X), None
    if isinstance(warp, Warp):
        moved = curve_slopes(warp, X) * U[:, None, warp.columns]
        return warp.transform(X), moved.reshape(len(X), -1)
    if isinstance(warp, Clip):
        return warp.transform(X), U * _inside(warp, X)
    moved = central_difference(warp.transform, X, U, difference_steps(X))
    return warp.transform(X), moved


def pull_back(warp: Any, X: Array, gradient: Vector) -> Vector:
    """Return a gradient in the warped inputs as one in X, shape (n, n_outputs, d)."""
    if warp is None:
        return gradient
    if isinstance(warp, Warp):
        return along_curves(warp, gradient, curve_slopes(warp, X))
    if isinstance(warp, Clip):
        return gradient * _inside(warp, X)[:, None]
    slopes = [
        np.vecdot(gradient, push_forward(warp, dense(X), axis[None])[1][:, None])
        for axis in np.eye(X.shape[1])
    ]
    return np.stack(slopes, axis=2)


def _inside(clip: Clip, X: Array) -> Vector:
    X = dense(X)
    return (clip.low <= X) & (clip.high >= X)


def curve_slopes(warp: Warp, X: Array) -> Vector:
    """Return shape (n, n_curves, n_columns); at a knot, the mean of both sides."""
    X, starts = dense(take(X, np.asarray(warp.columns), axis=1)), np.array(warp.starts)
    table = np.reshape(warp.slopes, (len(warp.slopes), -1))
    left, right = (table[:, locate(Z, starts)[0]] for Z in (X, np.nextafter(X, np.inf)))
    return (left + right).transpose(1, 0, 2) / 2


def along_curves(warp: Warp, gradient: Vector, moves: Vector) -> Vector:
    """Return the change of each output as each input moves its curves by ``moves``."""
    size, n_outputs, _ = gradient.shape
    by_curve = gradient.reshape(size, n_outputs, *moves.shape[1:])
    out = np.zeros((size, n_outputs, warp.n_features))
    out[:, :, warp.columns] = (by_curve * moves[:, None]).sum(axis=2)
    return out
