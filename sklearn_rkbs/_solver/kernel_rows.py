"""Sequential minimal optimisation on all rows, with kernel rows on demand.

It is libsvm's method in one compiled loop. Each kernel row is computed in float64, and
mostly once, so a Gaussian needs no further pass. A step sweeps all rows, so a
problem that takes many steps for each row is left to ``working_sets``.

The loop takes several problems at a time: many classes make hundreds, and each costs
less than Python's part of a solve would.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sklearn_rkbs._backend.arrays import Indices, Vector
from sklearn_rkbs._linalg.compiled import compiled, nested
from sklearn_rkbs._linalg.elementwise import plain
from sklearn_rkbs._linalg.tiles import RowKernel
from sklearn_rkbs._losses import BoxLoss
from sklearn_rkbs._solver.problem import Problem
from sklearn_rkbs._solver.smo import directional_slopes, none_kept, room_for, smo
from sklearn_rkbs._solver.solution import Iterate

# The rows that are kept have this many entries, 16 MiB: they stay in the last cache.
_KEPT_ENTRIES = 2**21
# The first run cuts the violation to this share.
_FIRST_REDUCTION = 3e-3
#: The others cut it to at least this one.
LEAST_REDUCTION = 0.5
#: It may take so many steps, and sweep so many entries for each row of the support.
FREE_STEPS, ENTRIES_A_ROW = 1000, 10_000

_smo, _directional_slopes, _none_kept = map(
    nested, (smo, directional_slopes, none_kept)
)


class Part(NamedTuple):
    """A problem on some of a kernel's points, with f = ``factor * K @ a``."""

    rows: Indices
    loss: BoxLoss
    factor: float


class End(NamedTuple):
    """Where the steps on a part ended."""

    a: Vector
    #: Those of f.
    values: Vector
    intercept: float
    #: The primal objective, and the dual one.
    objective: float
    bound: float


def descend(problem: Problem, start: Iterate, tol: float) -> Iterate:
    """Return a point with this relative gap, or the last that came cheaply."""
    loss, kernel, factor = problem.loss.box, problem.space.row_kernel, start.factor
    assert loss is not None  # The table of methods sees to these.
    assert kernel is not None
    part, paired = (
        Part(np.arange(len(start.a)), loss, factor),
        problem.has_plain_intercept,
    )
    first = start.a.copy(), factor * start.element.values
    (end,) = descend_parts(kernel, [part], paired, tol, first)
    # A polynomial's terms may cancel, so its certificate needs a sum of its own.
    lifted = problem.space.lift(end.a) if kernel.degree else end.values[None] / factor
    element, offsets = (
        problem.space.element(end.a, lifted),
        np.full(int(paired), end.intercept),
    )
    return Iterate(end.a, lifted, element, offsets, start.strength)


def descend_parts(
    kernel: RowKernel,
    parts: Sequence[Part],
    paired: bool,
    tol: float,
    first: tuple[Vector, Vector] | None = None,
) -> list[End]:
    """Step from a and the values, or from 0, while that is cheap, to a relative gap.

    The losses are of one kind. With ``paired`` each part has an intercept.
    """
    members, losses, factors = zip(*parts, strict=True)
    sizes, rows = [len(each) for each in members], np.concatenate(members)
    edges, size = np.cumsum([0, *sizes]), max(sizes)
    box = np.concatenate([each.table for each in losses], axis=1)
    a, values = first or np.zeros((2, len(rows)))
    points, room = plain(kernel.scaled(rows)), min(size, _KEPT_ENTRIES // size)
    ends = _descend_each(
        points,
        (int(kernel.degree), float(kernel.offset)),
        room_for(room, size, points.dtype),
        edges,
        (box, float(losses[0].epsilon), bool(paired)),
        np.array(factors),
        (float(tol), FREE_STEPS, ENTRIES_A_ROW),
        a,
        values,
    )
    spans = map(slice, edges[:-1].tolist(), edges[1:].tolist(), strict=True)
    return [
        End(a[s], values[s], *end) for s, end in zip(spans, ends.tolist(), strict=True)
    ]


@compiled
def _descend_each(
    points: Vector,
    form: tuple[int, float],
    kept: Vector,
    edges: Indices,
    losses: tuple[Vector, float, bool],
    factors: Vector,
    limits: tuple[float, int, int],
    duals: Vector,
    all_values: Vector,
) -> Vector:
    """Move the duals and the values in place, and return the rest of each ``End``."""
    (table, epsilon, paired), (tol, free_steps, entries) = losses, limits
    ends = np.empty((len(factors), 3))
    for k in range(len(factors)):
        first, stop = edges[k], edges[k + 1]
        a, values = duals[first:stop], all_values[first:stop]
        targets, ridge = table[0][first:stop], table[3][first:stop]
        box = table[1][first:stop], table[2][first:stop], epsilon
        rows = _none_kept(points[first:stop], *form, len(kept))
        slopes, moves, taken = np.empty(len(a)), np.zeros(len(a)), 0
        while True:
            support = 0
            for i in range(len(a)):
                values[i] += moves[i]
                slopes[i] = values[i] - targets[i] + ridge[i] * a[i]
                support += a[i] != 0
            b = -_directional_slopes(slopes, a, *box)[2] if paired else 0.0
            objective, bound = _objectives(targets, ridge, *box, a, values, b)
            gap, goal = objective - bound, tol * max(bound, 0.0)
            most = free_steps + entries * support // len(a) - taken
            if not gap > goal or most <= 0:
                break
            reduction = LEAST_REDUCTION * goal / gap if taken else _FIRST_REDUCTION
            steps, moves = _smo(
                kept, factors[k], ridge, slopes, a, *box, paired, reduction, most, rows
            )
            if not steps:
                break
            taken += steps
        ends[k, 0], ends[k, 1], ends[k, 2] = b, objective, bound
    return ends


@compiled
def objectives(
    targets: Vector,
    ridges: Vector,
    lower: Vector,
    upper: Vector,
    epsilon: float,
    a: Vector,
    values: Vector,
    intercept: float,
) -> tuple[float, float]:
    """Return the primal and the dual objective under a ``BoxLoss``."""
    loss = conjugate = penalty = 0.0
    for i in range(len(a)):
        target, ridge = targets[i], ridges[i]
        error = target - values[i] - intercept
        excess = error - min(max(error, -epsilon), epsilon)
        best = excess / ridge if ridge else math.copysign(math.inf, excess)
        best = min(max(best, lower[i]), upper[i])
        loss += best * (excess - ridge * best / 2)
        conjugate += epsilon * abs(a[i]) + a[i] * (ridge * a[i] / 2 - target)
        penalty += a[i] * values[i] / 2
    return loss + penalty, -conjugate - penalty


_objectives = nested(objectives)
