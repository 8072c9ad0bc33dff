"""How much each column matters: the loss that shuffling it would add, were f right.

That needs no targets, so a model's own training rows can stand in for new ones.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from sklearn_rkbs._backend.arrays import TINY, Array, Vector
from sklearn_rkbs._fit.evaluate import evaluate
from sklearn_rkbs.measures.discrete import Inputs
from sklearn_rkbs.spaces.expansions import Expansion

# Each column is shuffled for so many predictions, within about this many operations.
_PREDICTIONS, _OPERATIONS = (128, 4096), 2e9
# With more columns than this, slopes take the place of shuffles.
_MOST_SHUFFLED = 300

#: Gives the loss of some values of f + b where others are right, a column a target.
Divergence = Callable[[Vector, Vector], Vector]


def importances(
    function: Expansion,
    offsets: Vector,
    divergence: Divergence,
    X: Array,
    shares: Vector,
    deviations: Vector,
    most: int = _PREDICTIONS[1],
) -> Vector:
    """Return each column's share of the added loss, on rows with these ``shares``.

    A column is shuffled for at ``most`` so many predictions.
    """
    wide = sparse.issparse(X) or X.shape[1] > _MOST_SHUFFLED
    if wide or isinstance(function.measure, Inputs):
        slopes = np.nan_to_num(function.gradient(X) * deviations)
        slopes /= np.abs(slopes).max(axis=(0, 2), keepdims=True, initial=TINY)
        losses = np.tensordot(shares, slopes**2, 1).T
    else:
        losses = _shuffled(function, offsets, divergence, X, shares, most)
    totals = losses.sum(axis=0)
    if not totals.any():
        return np.full(len(losses), 1 / len(losses))
    return np.mean(losses[:, totals > 0] / totals[totals > 0], axis=1)


def _shuffled(
    function: Expansion,
    offsets: Vector,
    divergence: Divergence,
    X: Vector,
    shares: Vector,
    most: int,
) -> Vector:
    """Return the loss that each column adds to each target."""
    rng, width = np.random.default_rng(0), X.shape[1]
    work = width * max(len(function.coef), 1) * (width + function.coef.shape[1])
    count = min(int(max(_OPERATIONS / work, _PREDICTIONS[0])), most)
    rows = np.searchsorted(shares.cumsum(), (np.arange(count) + 0.5) / count)
    donors, X = rng.permutation(count), X[np.minimum(rows, len(X) - 1)]
    right, losses = evaluate(function, offsets, X), []
    for j in range(width):
        shuffled = X.copy()
        shuffled[:, j] = X[donors, j]
        losses.append(
            divergence(right, evaluate(function, offsets, shuffled)).mean(axis=0)
        )
    return np.maximum(losses, 0)
