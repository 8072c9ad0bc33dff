"""Which inputs have a linear trend that the data supports up to an end of its range."""

import numpy as np

from sklearn_rkbs._backend.arrays import Indices, Vector
from sklearn_rkbs._linalg.factors import Cholesky
from sklearn_rkbs.measures.discrete import Bands
from sklearn_rkbs.measures.learned._targets import Targets

# A slope counts from this many standard errors: by chance, in one input of 15,000.
_STANDARD_ERRORS = 4.0
# An end of the range is this share of an input's distinct values.
_END = 0.2
# An input's effect is averaged over this many rows.
_PROBES = 12


def supported_trends(
    bands: Bands, width: int, X: Vector, targets: Targets, gram: Vector, noise: float
) -> Vector:
    """Return whether each number's trend goes on downward and upward, (width, 2).

    The last band is linear in the warp's first ``width`` inputs, and ``gram`` is the
    sum of all at X. A trend goes on if its slope is significant under that Gaussian
    process, and the fit is at least half as steep at that end as overall. Any class can
    support it; of several targets all must, or one of them would follow mere noise.
    """
    embedded, masses = bands.embed(X), bands.masses()
    linear = masses[-1] ** 0.5 * embedded[-1][1][:, :width]
    dual, slopes, errors = _posterior(gram, noise, linear, targets)
    significant = np.abs(slopes) > _STANDARD_ERRORS * errors
    agreed = np.any if targets.classes else np.all
    probes = X[:: -(-len(X) // _PROBES)]
    trends = np.zeros((linear.shape[1], 2), bool)
    for j in np.flatnonzero(agreed(significant, axis=1)):
        if len(rows := _ends(linear[:, j])):
            grid, column = probes.repeat(len(rows), axis=0), bands.warp.columns[j]
            grid[:, column] = np.tile(X[rows, column], len(probes))
            terms = zip(masses, bands.embed(grid), embedded, strict=True)
            fitted = sum(w * k.product(A, B, dual) for w, (k, A), (_, B) in terms)
            effect = np.reshape(fitted, (len(probes), len(rows), -1)).mean(axis=0)
            secants = np.diff(effect, axis=0) / np.diff(linear[rows, j])[:, None]
            low, middle, high = secants * np.sign(slopes[j])
            steep = np.array([low, high]) > np.maximum(middle, np.abs(slopes[j])) / 2
            trends[j] = agreed(steep & significant[j], axis=1)
    return trends


def _posterior(
    gram: Vector, noise: float, linear: Vector, targets: Targets
) -> tuple[Vector, Vector, Vector]:
    """Return the dual solution, and the linear band's slopes with standard errors."""
    factor = Cholesky(gram, noise / targets.weights)
    one = factor.whiten(np.ones((1, len(gram))))[0]
    y, x = (factor.whiten(columns.T) for columns in (targets.values, linear))
    intercepts = y @ one / (one @ one)
    y, x = y - np.outer(intercepts, one), x - np.outer(x @ one / (one @ one), one)
    dual = np.column_stack([factor.solve(v) for v in (targets.values - intercepts).T])
    variances = np.outer(np.abs(1 - np.vecdot(x, x)), np.vecdot(y, y) / len(gram))
    return dual, x @ y.T, np.sqrt(variances)


def _ends(column: Vector) -> Indices:
    """Return the rows at which the two ends begin and finish, in increasing order."""
    rows = np.unique(column, return_index=True)[1]
    depth = max(int(_END * len(rows)), 1)
    # A few values may lie on a line whatever the effect.
    return rows[[0, depth, -1 - depth, -1]] if len(rows) > 3 else rows[:0]
