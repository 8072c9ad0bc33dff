"""Sequential minimal optimisation on all rows, with Gaussian kernel rows on demand.

It is libsvm's method in one compiled loop. Each kernel row is computed in float64, and
mostly once, so the certificate needs no further pass. A step sweeps all rows, so a
problem that takes many steps for each row is left to ``working_sets``.
"""

from collections.abc import Callable

import numpy as np

from sklearn_rkbs._backend.arrays import Vector
from sklearn_rkbs._solver.problem import Problem
from sklearn_rkbs._solver.smo import KernelRows, directional_slopes, room_for, smo
from sklearn_rkbs._solver.solution import Iterate

# The rows that are kept have this many entries, 16 MiB: they stay in the last cache.
_KEPT_ENTRIES = 2**21
# The first run cuts the violation to this share, and the others by at least that one.
_FIRST_REDUCTION, _LEAST_REDUCTION = 3e-3, 0.5
# It may take so many steps, and sweep so many entries for each row of the support.
_FREE_STEPS, _ENTRIES_A_ROW = 1000, 10_000


def descend(
    problem: Problem, start: Iterate, allowed: Callable[[float], float]
) -> Iterate:
    """Return a point with the gap that is allowed, or the last that came cheaply."""
    loss, points, factor = problem.loss.box, problem.space.gaussian_rows, start.factor
    assert loss is not None  # The table of methods sees to these.
    assert points is not None
    size, paired = len(points), problem.has_plain_intercept
    rows = KernelRows.of(points, min(size, _KEPT_ENTRIES // size))
    kept = room_for(len(rows.owners), size, points.dtype)
    a, values = start.a.copy(), factor * start.element.values
    ridge = np.zeros(size) if loss.ridge is None else loss.ridge
    box, reduction = (loss.lower, loss.upper, float(loss.epsilon)), _FIRST_REDUCTION
    taken, most, slopes = 0, _budget(a), values - loss.targets + ridge * a
    while True:
        steps, moves = smo(
            kept, factor, ridge, slopes, a, *box, paired, reduction, most, rows
        )
        taken, values = taken + steps, values + moves
        slopes = values - loss.targets + ridge * a
        offsets = np.full(int(paired), -directional_slopes(slopes, a, *box)[2])
        fit, conjugate = float(a @ values), loss.conjugate(a)
        gap = loss.value(values + offsets.sum()) + conjugate + fit
        goal = allowed(max(-conjugate - fit / 2, 0.0))
        if gap <= goal or not steps or (most := _budget(a) - taken) <= 0:
            break
        reduction = min(_LEAST_REDUCTION * goal / gap, _LEAST_REDUCTION)
    lifted = values[None] / factor
    return Iterate(a, lifted, problem.space.element(a, lifted), offsets, start.strength)


def _budget(a: Vector) -> int:
    return _FREE_STEPS + _ENTRIES_A_ROW * int(np.count_nonzero(a)) // len(a)
