"""Decomposition for box losses: exact steps on a few hundred rows at a time."""

from contextlib import nullcontext

import numpy as np

from sklearn_rkbs._backend.arrays import Indices, Vector
from sklearn_rkbs._backend.threads import block_threads
from sklearn_rkbs._solver.kernel_cache import HeldBlock, HeldColumns
from sklearn_rkbs._solver.methods import WHOLE_ROWS
from sklearn_rkbs._solver.problem import State, Subproblem
from sklearn_rkbs._solver.smo import directional_slopes, smo

# The matrix of a larger set no longer stays in the cache.
_MOST_ROWS = 2048
# With fewer new rows, a round would not repay its pass over all of them.
_LEAST_TURNOVER = 64
# From here on, kernel columns are long enough to be worth the threads.
_THREADED_ROWS = 3000
# A partial set is solved to this share of its violation, as the others will move it.
_PARTIAL_REDUCTION = 0.05


def descend(sub: Subproblem, state: State) -> tuple[State, bool]:
    """Improve the state, and tell whether it reached the goal.

    Gives up once it has cost as much as Newton's method on the free rows would.
    """
    computed = sub.gram.computes_kernels and sub.gram.size > _THREADED_ROWS
    with block_threads() if computed else nullcontext():
        return _rounds(sub, state)


def _rounds(sub: Subproblem, state: State) -> tuple[State, bool]:
    loss, gram = sub.problem.loss.box, sub.gram.blockwise
    assert loss is not None  # The table of methods sees to these.
    assert gram is not None
    paired = sub.problem.has_plain_intercept
    a, values, n = state.a.copy(), state.values.copy(), gram.size
    ridge = np.zeros(n) if loss.ridge is None else loss.ridge
    epsilon, least = float(loss.epsilon), _least_size(n)
    block, work = HeldBlock(gram), 0.0
    columns = HeldColumns(gram) if HeldColumns.pays(gram) else None
    origin, farthest = state, 1e6 * sub.problem.scale**0.5
    while True:
        slopes = values - loss.targets + ridge * a
        rising, falling, level, free = directional_slopes(
            slopes, a, loss.lower, loss.upper, epsilon
        )
        level = level if paired else 0.0
        state = State(a, values, np.array([-level] if paired else []))
        gap, goal = sub.progress(state)
        if gap <= goal or work > _newton_work(n, free, int(np.count_nonzero(a))):
            return state, gap <= goal
        if len(block.rows) < n:
            # Free rows move together: sets that cannot hold them all zigzag.
            size = min(least + free, _MOST_ROWS)
            # Those that it cannot hold take turns.
            turnover = max(min(least + free - size, size // 2), _LEAST_TURNOVER)
            violations = level - rising, falling - level
            block.hold(_select(*violations, block.rows, size, turnover))
        rows, size, moved = block.rows, len(block.rows), a[block.rows]
        reduction = _PARTIAL_REDUCTION if size < n else min(max(goal / gap, 1e-3), 0.3)
        bounds = loss.lower[rows], loss.upper[rows], epsilon
        quadratic = block.matrix, sub.factor, ridge[rows], slopes[rows]
        steps = smo(*quadratic, moved, *bounds, paired, reduction, 20 * size)
        # Without an upper bound, a block that rounding made indefinite lets a run off.
        if not (np.abs(moved) * np.sqrt(ridge[rows])).max() <= farthest:
            return origin, False
        change = moved - a[rows]
        changed = np.flatnonzero(change)
        if not len(changed):
            return state, False
        a[rows] = moved
        moves = sub.factor * change[changed], rows[changed]
        if size == n:
            matrix = block.matrix[:n, :n]
            values[rows] += sub.factor * (change.astype(matrix.dtype) @ matrix)
        elif columns:
            inside = (bounds[0] < moved) & (moved < bounds[1]) & (moved != 0)
            values += columns.multiply(*moves, inside[changed])
        else:
            values += gram.multiply(*moves)
        work += 3e5 + 2 * steps * size + (size < n) * (size * size + n * len(changed))


def _least_size(n: int) -> int:
    return n if n <= WHOLE_ROWS else min(max(int(3 * n**0.5), 192), 1024)


def _newton_work(n: int, free: int, support: int) -> float:
    """Estimate the cost of finishing by Newton steps, in kernel entries."""
    return 20.0 * n * support + 15 * (4e5 + 3 * n * free + free**3 / 40)


def _select(
    up: Vector, down: Vector, previous: Indices, size: int, turnover: int
) -> Indices:
    """Return the worst violators in each direction, and some of the previous set."""
    if size >= len(up):
        return np.arange(len(up))
    # Rows that are free, or nearly, stay, which stops the sets from undoing each other.
    closeness = np.maximum(up[previous], down[previous])
    fresh = max(0.8 * (size - np.count_nonzero(closeness >= 0)), turnover)
    kept = previous[np.argsort(-closeness)[: size - int(fresh)]]
    count = (size - len(kept)) // 2
    chosen = [kept]
    for violations in (up, down):
        violations[np.concatenate(chosen)] = -np.inf
        chosen.insert(0, np.argpartition(violations, -count)[-count:])
    return np.concatenate(chosen)
