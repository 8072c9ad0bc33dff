"""The quantiles of one target: held-out errors, in units of their local size."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import logit

from sklearn_rkbs._backend.arrays import TINY, Array, Vector
from sklearn_rkbs._fit.error_bars.local_scale import LocalScale
from sklearn_rkbs._fit.error_bars.posterior import FittedKernel

# The shape of the errors is taken at these ranks of the prediction, from a Gaussian
# window whose width holds so many rows. Every other row keeps a small weight.
_NODES, _WINDOW_ROWS, _OUTSIDE = np.linspace(0, 1, 41), 70, 0.02
# Each tail gets this share of the weight, over the root of the number of errors. It
# adds a quarter of a standard error to a coverage of 90%, so fewer tables fall short.
_MARGIN = 0.04


class Prediction(NamedTuple):
    """A mean, and the parts of its standard deviation."""

    mean: Vector
    #: That of the Gaussian process, and what is added beyond the range of the data.
    near: Vector
    far: Vector

    def scale(self, local: Vector | float = 1.0) -> Vector:
        """Return the deviation, where errors are ``local`` times their usual size."""
        return np.hypot(self.near * local, self.far)

    def column(self, target: int) -> Prediction:
        """Return that of one target."""
        return Prediction(*(part[:, target] for part in self))


@dataclass(frozen=True)
class Distribution:
    """Held-out errors over their scales, sorted, with the ranks of their rows."""

    local_scale: LocalScale
    #: The held-out predictions, in increasing order.
    predictions: Vector
    errors: Vector
    ranks: Vector
    weights: Vector

    @classmethod
    def fit(
        cls,
        kernel: FittedKernel,
        X: Array,
        y: Vector,
        weights: Vector,
        held: Prediction,
    ) -> Self:
        """Return the distribution, given predictions that have not seen these rows."""
        predictions, errors = np.sort(held.mean), y - held.mean
        ranks = _ranks(held.mean, predictions)
        standardized = errors / np.maximum(held.scale(), TINY)
        local_scale, local = LocalScale.fit(kernel, X, ranks, standardized, weights)
        errors = errors / np.maximum(held.scale(local), TINY)
        order = np.argsort(errors, kind="stable")
        return cls(
            local_scale, predictions, errors[order], ranks[order], weights[order]
        )

    def quantiles(self, X: Array, new: Prediction, levels: Vector) -> Vector:
        """Return shape (n_rows, n_levels). Each row is nondecreasing in the level."""
        ranks = _ranks(new.mean, self.predictions)
        shapes = np.array([self._shape(node, levels) for node in _NODES])
        errors = np.column_stack([np.interp(ranks, _NODES, each) for each in shapes.T])
        order = np.argsort(levels)  # Rounding must not make equal quantiles cross.
        errors[:, order] = np.maximum.accumulate(errors[:, order], axis=1)
        scales = new.scale(self.local_scale(X, ranks))
        return new.mean[:, None] + scales[:, None] * errors

    def _shape(self, rank: float, levels: Vector) -> Vector:
        """Return the quantiles of the errors whose predictions are near this rank."""
        distances = (self.ranks - rank) * _count(self.weights) / _WINDOW_ROWS
        weights = self.weights * (np.exp(-(distances**2)) + _OUTSIDE)
        shares = weights / weights.sum()
        # The first term puts error k of n at k / (n + 1), as conformal prediction does.
        tail = 0.5 / _count(weights) + _MARGIN / _count(self.weights) ** 0.5
        places = logit((shares.cumsum() - shares / 2 + tail) / (1 + 2 * tail))
        return _with_tails(logit(levels), places, self.errors)


def _with_tails(wanted: Vector, places: Vector, values: Vector) -> Vector:
    """Interpolate, and past each end go on at the mean slope from the middle to it."""
    middle = (places[0] + places[-1]) / 2
    slopes = (values[[0, -1]] - np.interp(middle, places, values)) / (
        places[[0, -1]] - middle
    )
    beyond = wanted - np.clip(wanted, places[0], places[-1])
    return np.interp(wanted, places, values) + beyond * np.where(beyond < 0, *slopes)


def _ranks(values: Vector, ordered: Vector) -> Vector:
    return np.interp(values, ordered, np.linspace(0, 1, len(ordered)))


def _count(weights: Vector) -> float:
    """Return the number of equal weights that would tell as much."""
    return float(1 / np.sum((weights / weights.sum()) ** 2))
