"""Sequential minimal optimisation on all rows, with kernel rows on demand.

It is libsvm's method in one compiled loop. Each kernel row is computed in float64, and
mostly once, so a Gaussian needs no further pass. A step sweeps all rows, so a
problem that takes many steps for each row is left to ``working_sets``.

On many inputs, rows are cheap only in batches, as matrix products. The loop then moves
the entries whose rows it has, and the worst of the others make the next batch.
"""

from collections.abc import Callable

import numpy as np

from sklearn_rkbs._backend.arrays import Vector
from sklearn_rkbs._backend.threads import for_blocks, spans
from sklearn_rkbs._linalg.elementwise import decay, squared_distances, squared_lengths
from sklearn_rkbs._solver.methods import MANY_INPUTS
from sklearn_rkbs._solver.problem import Problem
from sklearn_rkbs._solver.smo import KernelRows, directional_slopes, room_for, smo
from sklearn_rkbs._solver.solution import Iterate
from sklearn_rkbs._solver.working_sets import worst_violators

# The rows that are kept have this many entries, 16 MiB: they stay in the last cache.
_KEPT_ENTRIES = 2**21
# The first run cuts the violation to this share, and the others by at least that one.
_FIRST_REDUCTION, _LEAST_REDUCTION = 3e-3, 0.5
# It may take so many steps, and sweep so many entries for each row of the support. If
# that is more, it may take a step for each so many inputs of such a row.
_FREE_STEPS, _ENTRIES_A_ROW, _INPUTS_A_STEP = 1000, 10_000, 12
# A batch has so many rows, or this share of those before it. Threads share its columns.
_LEAST_BATCH, _BATCH_SHARE, _BATCH_COLUMNS = 32, 0.25, 1000
# While batches are full, the next will undo any run that went further than this.
_BATCH_REDUCTION = 0.1


def descend(
    problem: Problem, start: Iterate, allowed: Callable[[float], float]
) -> Iterate:
    """Return a point with the gap that is allowed, or the last that came cheaply."""
    loss, kernel, factor = problem.loss.box, problem.space.row_kernel, start.factor
    assert loss is not None  # The table of methods sees to these.
    assert kernel is not None
    (size, inputs), paired = kernel.points.shape, problem.has_plain_intercept
    room = 0 if inputs > MANY_INPUTS else min(size, _KEPT_ENTRIES // size)
    rows = KernelRows.of(kernel, room)
    kept = room_for(room or size, size, kernel.points.dtype)
    batches = None if room else _Batches(rows, kept)
    a, values = start.a.copy(), factor * start.element.values
    ridge = np.zeros(size) if loss.ridge is None else loss.ridge
    box, reduction = (loss.lower, loss.upper, float(loss.epsilon)), _FIRST_REDUCTION
    taken, most, slopes = 0, _budget(a, inputs), values - loss.targets + ridge * a
    while True:
        bounds = box
        if batches:
            rising, falling, level, _ = directional_slopes(slopes, a, *box)
            if batches.add(level * paired - rising, falling - level * paired):
                reduction = _BATCH_REDUCTION
            held = rows.places >= 0
            bounds = np.where(held, box[0], a), np.where(held, box[1], a), box[2]
        steps, moves = smo(
            kept, factor, ridge, slopes, a, *bounds, paired, reduction, most, rows
        )
        taken, values = taken + steps, values + moves
        slopes = values - loss.targets + ridge * a
        offsets = np.full(int(paired), -directional_slopes(slopes, a, *box)[2])
        fit, conjugate = float(a @ values), loss.conjugate(a)
        gap = loss.value(values + offsets.sum()) + conjugate + fit
        goal = allowed(max(-conjugate - fit / 2, 0.0))
        if gap <= goal or not steps or (most := _budget(a, inputs) - taken) <= 0:
            break
        reduction = min(_LEAST_REDUCTION * goal / gap, _LEAST_REDUCTION)
        if batches:
            reduction = max(reduction, _BATCH_REDUCTION**2)
    # A polynomial's terms may cancel, so its certificate needs a sum of its own.
    lifted = problem.space.lift(a) if kernel.degree else values[None] / factor
    return Iterate(a, lifted, problem.space.element(a, lifted), offsets, start.strength)


def _budget(a: Vector, inputs: int) -> int:
    each = max(_ENTRIES_A_ROW / len(a), inputs / _INPUTS_A_STEP)
    return _FREE_STEPS + int(each * np.count_nonzero(a))


class _Batches:
    """Rows of a Gaussian kernel that are computed many at a time, and all kept."""

    def __init__(self, rows: KernelRows, kept: Vector) -> None:
        self.rows, self.points, self.kept = rows, rows.points, kept
        self.lengths, self.count = squared_lengths(rows.points), 0
        self.kept[0] = 0  # The sweeps start from this row, whatever it is.

    def add(self, up: Vector, down: Vector) -> bool:
        """Add the rows of the worst violators, and tell if there were enough."""
        wanted = int(max(_LEAST_BATCH, _BATCH_SHARE * self.count)) // 2
        missing, size = self.rows.places < 0, len(self.points)
        up, down = (np.where(missing & (v > 0), v, -np.inf) for v in (up, down))
        new = worst_violators(up, down, wanted)
        first, self.count = self.count, self.count + len(new)
        self.rows.places[new] = np.arange(first, self.count)
        left, out = self.points[new], self.kept[first : self.count]
        out[:, size:] = 0

        def fill(span: slice) -> None:
            right, lengths = self.points[span], self.lengths[span]
            out[:, span] = decay(squared_distances(left, right, lengths=lengths))

        for_blocks(fill, spans(size * bool(len(new)), _BATCH_COLUMNS))
        return len(new) >= wanted
