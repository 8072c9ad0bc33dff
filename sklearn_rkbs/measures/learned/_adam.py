"""Arrays that are learned by stochastic gradient steps under a prior."""

import numpy as np

from sklearn_rkbs._backend.arrays import Vector

_MOMENTUM, _MEMORY = 0.7, 0.95


class Parameter:
    """An array that starts at 0, with its gradient, its prior and Adam's moments.

    The prior is Student's, on each vector along the last axis as a whole. It holds a
    vector near 0 against noise and lets go of one that the data moves firmly.

    Parameters
    ----------
    shape : tuple of int
    rate : float
        The size of a step.
    stiffness : float, default=0
        The prior's precision at 0.
    reach : float, default=inf
        The mean square of a vector at which the precision has halved.
    smoothness : float, default=0
        The precision of differences between neighbours in a vector.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        rate: float,
        stiffness: float = 0.0,
        reach: float = np.inf,
        smoothness: float = 0.0,
    ) -> None:
        self.rate, self.stiffness = rate, stiffness
        self.reach, self.smoothness = reach, smoothness
        self.value: Vector = np.zeros(shape)
        self.gradient: Vector = np.zeros(shape)
        self._mean: Vector = np.zeros(shape)
        self._square: Vector = np.zeros(shape)

    def prior_gradient(self) -> Vector:
        """Return the gradient of the negative log prior."""
        pull = self.stiffness * self.value
        if self.smoothness:
            bends = self.smoothness * np.diff(self.value)
            pull[..., 1:] += bends
            pull[..., :-1] -= bends
        square = np.vecdot(self.value, self.value)[..., None] / self.value.shape[-1]
        return pull / (1 + square / self.reach)

    def descend(self, step: int, steps: int) -> None:
        """Take step number ``step`` of ``steps``, from 1, and clear the gradient."""
        gradient = self.gradient + self.prior_gradient()
        square = gradient**2
        # A mostly common scale keeps entries with no signal from drifting as fast as
        # the others do.
        square = 0.1 * square + 0.9 * square.sum() / square.size
        self._mean += (1 - _MOMENTUM) * (gradient - self._mean)
        self._square += (1 - _MEMORY) * (square - self._square)
        # The floor keeps a gradient of mere rounding from becoming a full step.
        scale = np.sqrt(self._square / (1 - _MEMORY**step)) + 0.1
        rate = self.rate * min(1, 2 * (steps - step + 1) / steps)
        self.value -= rate / (1 - _MOMENTUM**step) * self._mean / scale
        self.gradient[...] = 0
