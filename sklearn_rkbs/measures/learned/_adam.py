"""Arrays that are learned by stochastic gradient steps under a prior."""

from typing import NamedTuple

import numpy as np

from sklearn_rkbs._backend.arrays import Indices, Vector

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
    """An array that starts at 0, with its gradient."""

    def __init__(self, shape: tuple[int, ...], tuning: Tuning) -> None:
        self.tuning = tuning
        self.value: Vector = np.zeros(shape)
        self.gradient: Vector = np.zeros(shape)


class Adam:
    """Steps on some parameters, whose arrays become views of two long ones."""

    def __init__(self, parameters: list[Parameter], steps: int) -> None:
        self.steps, self.taken = steps, 0
        self.sizes = np.array([each.value.size for each in parameters])
        self.value = np.concatenate([each.value.ravel() for each in parameters])
        self.gradient, self.mean, self.square = np.zeros((3, len(self.value)))
        for each, stop in zip(parameters, self.sizes.cumsum(), strict=True):
            part, shape = slice(stop - each.value.size, stop), each.value.shape
            each.value = self.value[part].reshape(shape)
            each.gradient = self.gradient[part].reshape(shape)
        self.tuning = Tuning(
            *np.repeat([p.tuning for p in parameters], self.sizes, 0).T
        )
        lengths = [each.value.shape[-1] for each in parameters]
        #: Of each vector along a last axis.
        self.lengths = np.repeat(lengths, self.sizes // lengths)
        self.links = np.array(self.tuning.smoothness)
        self.links[self.lengths.cumsum() - 1] = 0

    def prior_gradient(self) -> Vector:
        """Return the gradient of the negative log prior."""
        gradient = self.tuning.precision * self.value
        differences = self.links[:-1] * np.diff(self.value)
        gradient[1:] += differences
        gradient[:-1] -= differences
        square = _run_means(self.value**2, self.lengths)
        return gradient / (1 + square / self.tuning.tail_scale)

    def descend(self) -> None:
        """Take the next step, and clear the gradient."""
        self.taken = step = self.taken + 1
        gradient = self.gradient + self.prior_gradient()
        square = gradient**2
        square = (1 - _POOLED) * square + _POOLED * _run_means(square, self.sizes)
        self.mean += (1 - _MOMENTUM) * (gradient - self.mean)
        self.square += (1 - _MEMORY) * (square - self.square)
        scale = np.sqrt(self.square / (1 - _MEMORY**step)) + _EPSILON
        decay = min(1, 2 * (self.steps - step + 1) / self.steps)
        rate = decay / (1 - _MOMENTUM**step) * self.tuning.learning_rate
        self.value -= rate * self.mean / scale
        self.gradient[:] = 0


def _run_means(values: Vector, lengths: Indices) -> Vector:
    """Return at each entry the mean of its run."""
    sums = np.add.reduceat(values, lengths.cumsum() - lengths)
    return np.repeat(sums / lengths, lengths)
