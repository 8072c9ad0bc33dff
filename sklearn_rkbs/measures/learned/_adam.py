"""Arrays that are learned by stochastic gradient steps under a prior."""

from typing import NamedTuple

import numpy as np

from sklearn_rkbs._backend.arrays import Vector

# Adam's decay rates, lower than usual as there are only tens of steps.
_MOMENTUM, _MEMORY = 0.7, 0.95
# An array's entries share this much of their second moment, which keeps those with no
# signal from drifting as fast as the others do.
_POOLED = 0.9
# Adam's epsilon keeps a gradient of mere rounding from becoming a full step.
_EPSILON = 0.1


class Tuning(NamedTuple):
    """A step size and a prior.

    The prior is Student's, on each vector along the last axis as a whole. It holds a
    vector near 0 against noise and lets go of one that the data moves firmly.
    """

    learning_rate: float
    #: The prior's precision at 0.
    precision: float = 0.0
    #: The mean square of a vector at which the precision has halved.
    tail_scale: float = np.inf
    #: The precision of differences between neighbours in a vector.
    smoothness: float = 0.0


class Parameter:
    """An array that starts at 0, with its gradient and Adam's moments."""

    def __init__(self, shape: tuple[int, ...], tuning: Tuning) -> None:
        self.tuning = tuning
        self.value: Vector = np.zeros(shape)
        self.gradient: Vector = np.zeros(shape)
        self._mean: Vector = np.zeros(shape)
        self._square: Vector = np.zeros(shape)

    def prior_gradient(self) -> Vector:
        """Return the gradient of the negative log prior."""
        gradient = self.tuning.precision * self.value
        if self.tuning.smoothness:
            differences = self.tuning.smoothness * np.diff(self.value)
            gradient[..., 1:] += differences
            gradient[..., :-1] -= differences
        square = np.vecdot(self.value, self.value)[..., None] / self.value.shape[-1]
        return gradient / (1 + square / self.tuning.tail_scale)

    def descend(self, step: int, steps: int) -> None:
        """Take step number ``step`` of ``steps``, from 1, and clear the gradient."""
        gradient = self.gradient + self.prior_gradient()
        square = gradient**2
        square = (1 - _POOLED) * square + _POOLED * square.sum() / square.size
        self._mean += (1 - _MOMENTUM) * (gradient - self._mean)
        self._square += (1 - _MEMORY) * (square - self._square)
        scale = np.sqrt(self._square / (1 - _MEMORY**step)) + _EPSILON
        rate = self.tuning.learning_rate * min(1, 2 * (steps - step + 1) / steps)
        self.value -= rate / (1 - _MOMENTUM**step) * self._mean / scale
        self.gradient[...] = 0
