"""The maps that ``Bands`` applies to the inputs, and the chain rule through them."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from sklearn_rkbs._backend.arrays import Array, Vector, dense
from sklearn_rkbs._backend.threads import OneAtATime

# Near the cube root of the machine precision, rounding and bias are balanced.
_RELATIVE_STEP = 1e-5
# A step under this share of an input's size would be mostly rounding.
_LEAST_STEP = 1e-11


class InputMap(ABC):
    """A map of the inputs, with its derivative. Several threads may call it."""

    @abstractmethod
    def transform(self, X: Array) -> Array:
        """Return the mapped rows."""

    @abstractmethod
    def push_forward(self, X: Vector, U: Vector) -> Vector:
        """Return how the mapped rows move as the rows of X move along U."""

    @abstractmethod
    def pull_back(self, X: Array, gradient: Vector) -> Vector:
        """Return a gradient in the mapped rows as one in X, shape (n, n_outputs, d)."""


class _UserMap(InputMap):
    """Any object with a ``transform``, differentiated by central differences."""

    def __init__(self, warp: Any) -> None:
        self._call = OneAtATime(warp.transform)

    def transform(self, X: Array) -> Array:
        return self._call(X)

    def push_forward(self, X: Vector, U: Vector) -> Vector:
        return central_difference(self.transform, X, U, difference_steps(X))

    def pull_back(self, X: Array, gradient: Vector) -> Vector:
        slopes = [
            np.vecdot(gradient, self.push_forward(dense(X), axis[None])[:, None])
            for axis in np.eye(X.shape[1])
        ]
        return np.stack(slopes, axis=2)


def as_input_map(warp: Any) -> InputMap:
    """Return any object with a ``transform`` as an ``InputMap``."""
    return warp if isinstance(warp, InputMap) else _UserMap(warp)


def push_forward(warp: Any, X: Vector, U: Vector | None) -> tuple[Vector, Any]:
    """Return the warped points, and the warped directions if there are any."""
    if warp is None:
        return X, U
    warp = as_input_map(warp)
    return warp.transform(X), None if U is None else warp.push_forward(X, U)


def pull_back(warp: Any, X: Array, gradient: Vector) -> Vector:
    """Return a gradient in the warped inputs as one in X, shape (n, n_outputs, d)."""
    return gradient if warp is None else as_input_map(warp).pull_back(X, gradient)


def central_difference(function: Any, X: Vector, U: Vector, steps: Vector) -> Vector:
    """Differentiate a function with a row for each row of X, along the rows of U."""
    lengths = np.linalg.norm(U / steps, axis=1, keepdims=True)
    shifts = np.divide(U, lengths, out=np.zeros_like(U), where=lengths > 0)
    return (function(X + shifts) - function(X - shifts)) * (lengths / 2)


def difference_steps(X: Vector) -> Vector:
    """Return a step along each input, for a function of unknown form near X."""
    sizes = np.abs(X).max(axis=0)
    steps = _RELATIVE_STEP * np.ptp(X, axis=0)
    by_size = _RELATIVE_STEP * np.where(sizes, sizes, 1)
    return np.where(steps > _LEAST_STEP * sizes, steps, by_size)
