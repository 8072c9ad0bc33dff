"""``kernel_rows`` for a Gaussian on many inputs, whose rows are cheap only in batches.

A batch is a matrix product, and all are kept. The steps move the entries whose rows
they have, and the worst of the others make the next batch.
"""

import numpy as np

from sklearn_rkbs._backend.arrays import Vector
from sklearn_rkbs._backend.threads import for_blocks, spans
from sklearn_rkbs._linalg.elementwise import (
    decay,
    plain,
    squared_distances,
    squared_lengths,
)
from sklearn_rkbs._solver.kernel_rows import (
    ENTRIES_A_ROW,
    FREE_STEPS,
    LEAST_REDUCTION,
    objectives,
)
from sklearn_rkbs._solver.problem import Problem
from sklearn_rkbs._solver.smo import directional_slopes, none_kept, room_for, smo
from sklearn_rkbs._solver.solution import Iterate
from sklearn_rkbs._solver.working_sets import worst_violators

# A row of the support earns a step for each so many of its inputs.
_INPUTS_A_STEP = 12
# A batch has so many rows, or this share of those before it. Threads share its columns.
_LEAST_BATCH, _BATCH_SHARE, _BATCH_COLUMNS = 32, 0.25, 1000
# While batches are full, the next will undo any run that went further than this.
_BATCH_REDUCTION = 0.1


def descend(problem: Problem, start: Iterate, tol: float) -> Iterate:
    """Return a point with this relative gap, or the last that came cheaply."""
    loss, kernel, factor = problem.loss.box, problem.space.row_kernel, start.factor
    assert loss is not None  # The table of methods sees to these.
    assert kernel is not None
    batches, paired = _Batches(plain(kernel.scaled())), problem.has_plain_intercept
    a, values = start.a.copy(), factor * start.element.values
    targets, lower, upper, ridge = loss.table
    epsilon, taken = float(loss.epsilon), 0
    steps_a_row = max(ENTRIES_A_ROW / len(a), kernel.points.shape[1] / _INPUTS_A_STEP)
    while True:
        slopes = values - targets + ridge * a
        rising, falling, level, _ = directional_slopes(slopes, a, lower, upper, epsilon)
        level *= paired
        objective, bound = objectives(
            targets, ridge, lower, upper, epsilon, a, values, -level
        )
        gap, goal = objective - bound, tol * max(bound, 0.0)
        most = FREE_STEPS + int(steps_a_row * np.count_nonzero(a)) - taken
        if gap <= goal or most <= 0:
            break
        if batches.add(level - rising, falling - level):
            reduction = _BATCH_REDUCTION
        else:
            reduction = np.clip(
                LEAST_REDUCTION * goal / gap, _BATCH_REDUCTION**2, LEAST_REDUCTION
            )
        held = batches.rows.places >= 0
        box = np.where(held, lower, a), np.where(held, upper, a), epsilon
        steps, moves = smo(
            batches.kept,
            factor,
            ridge,
            slopes,
            a,
            *box,
            paired,
            reduction,
            most,
            batches.rows,
        )
        if not steps:
            break
        taken, values = taken + steps, values + moves
    lifted, offsets = values[None] / factor, np.full(int(paired), -level)
    return Iterate(a, lifted, problem.space.element(a, lifted), offsets, start.strength)


class _Batches:
    """Rows of a Gaussian kernel that are computed many at a time, and all kept."""

    def __init__(self, points: Vector) -> None:
        self.points, self.rows = points, none_kept(points, 0, 0.0, 0)
        self.kept = room_for(len(points), len(points), points.dtype)
        self.lengths, self.count = squared_lengths(points), 0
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
