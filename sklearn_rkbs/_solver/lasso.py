"""The model of a primal step on sparse columns, by coordinate descent.

It never forms the Hessian, so its cost is the entries of the columns in use, however
many those are (Friedman, Hastie and Tibshirani, 2010).
"""

from functools import partial

import numpy as np

from sklearn_rkbs._backend.arrays import TINY, Array, Indices, Vector
from sklearn_rkbs._linalg.compiled import compiled

# The model is only local, so it is solved to this share, in at most so many sweeps.
_REDUCTION, _MOST_SWEEPS = 0.05, 300
# A column keeps this share of the curvature that it would have on average rows.
_LEAST_CURVATURE = 1e-8


def minimize(
    columns: Array,
    a: Vector,
    curvature: Vector,
    g: Vector,
    prices: tuple[float, float],
    fit_intercept: bool,
) -> tuple[Vector, float, float, Vector]:
    """Minimise the loss's model plus ``prices[0] |g|_1 + prices[1] |g|_1^2``.

    ``columns`` is a CSC matrix. Returns the new g, the move of the intercept, how far
    from optimal the old g was, and the diagonal of the Hessian.
    """
    moved, diagonal, parts = g.copy(), np.empty_like(g), (a.copy(), curvature)
    inverse = fit_intercept / (curvature.sum() or np.inf)
    matrix = columns.indptr, columns.indices, columns.data
    shift, violation = _sweeps(*matrix, *parts, inverse, *prices, moved, diagonal)
    return moved, shift, violation, diagonal


@partial(compiled, reordered=True)
def _sweeps(
    starts: Indices,
    rows: Indices,
    entries: Vector,
    a: Vector,
    curvature: Vector,
    inverse: float,
    price: float,
    strength: float,
    g: Vector,
    diagonal: Vector,
) -> tuple[float, float]:
    """Update g and a in place. The intercept stays at its best, as ``shift``."""
    weighted, totals = np.empty_like(entries), np.zeros_like(g)
    least = _LEAST_CURVATURE * curvature.mean()
    for j in range(g.size):
        total = square = length = 0.0
        for k in range(starts[j], starts[j + 1]):
            weighted[k] = entries[k] * curvature[rows[k]]
            total, square = total + weighted[k], square + weighted[k] * entries[k]
            length += entries[k] ** 2
        totals[j] = total
        diagonal[j] = max(square - inverse * total * total, least * length, TINY)
    norm, shift, first = np.abs(g).sum(), inverse * a.sum(), 0.0
    order, seed, whole = np.arange(g.size), np.uint64(1), True
    for sweep in range(_MOST_SWEEPS):
        worst = 0.0
        for place in range(g.size):
            # A fixed order crawls where all columns are alike, so shuffle on the way.
            seed = seed * np.uint64(6364136223846793005) + np.uint64(1)
            other = place + np.int64(seed >> np.uint64(33)) % (g.size - place)
            j, order[other] = order[other], order[place]
            order[place] = j
            if g[j] == 0 and not whole:
                continue
            at, column = rows[starts[j] : starts[j + 1]], entries[starts[j] :]
            wanted = diagonal[j] * g[j] - shift * totals[j]
            for k in range(at.size):
                wanted += column[k] * a[np.uintp(at[k])]
            level, stiffness = price + 2 * strength * (norm - abs(g[j])), 2 * strength
            wanted -= min(max(wanted, -level), level)
            wanted /= diagonal[j] + stiffness
            step = wanted - g[j]
            if step != 0:
                column = weighted[starts[j] :]
                for k in range(at.size):
                    a[np.uintp(at[k])] -= step * column[k]
                shift -= inverse * step * totals[j]
                norm += abs(wanted) - abs(g[j])
                g[j] = wanted
                worst = max(worst, abs(step) * (diagonal[j] + stiffness))
        first = first if sweep else worst
        if whole and worst <= _REDUCTION * first:
            break
        # Most sweeps skip the columns at 0.
        whole = worst <= _REDUCTION * first or sweep % 8 < 1
    return shift, first
