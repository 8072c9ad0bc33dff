"""Decomposition for box losses: exact steps on a few hundred rows at a time.

Free rows stay in the set and move in every round, so their entries are kept.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from sklearn_rkbs._backend.arrays import Indices, Vector, on_host, to_host
from sklearn_rkbs._backend.threads import for_blocks, spans
from sklearn_rkbs._linalg import lanes
from sklearn_rkbs._linalg.compiled import compiled
from sklearn_rkbs._linalg.elementwise import plain
from sklearn_rkbs._linalg.gram import BlockGram
from sklearn_rkbs._solver.methods import WHOLE_ROWS
from sklearn_rkbs._solver.problem import State, Subproblem
from sklearn_rkbs._solver.smo import directional_slopes, room_for, smo

# The matrix of a larger set no longer stays in the cache.
_MOST_ROWS = 2048
# With fewer new rows, a round would not repay its pass over all of them.
_LEAST_TURNOVER = 64
# A partial set is solved to this share of its violation, as the others will move it.
_PARTIAL_REDUCTION = 0.05
# The whole problem is solved to the share of its gap that is asked for, within these.
_LEAST_REDUCTION, _MOST_REDUCTION = 1e-3, 0.3
# New rows get this share of the places that no free or violating row holds.
_FRESH_SHARE = 0.8
# One row in so many shows how large the worst violations are.
_SAMPLED = 7
# A set with this share of the rows is worth leaving out of a product.
_LARGE_SHARE = 0.2
# A dual vector this many times the size that the loss allows has run off.
_RUNAWAY = 1e6
# What Python's own work in a round, and in a Newton step, costs in kernel entries.
_ROUND_OVERHEAD, _NEWTON_OVERHEAD = 3e5, 4e5
# Newton's method takes about so many steps, and so many products with the support.
_NEWTON_STEPS, _NEWTON_PRODUCTS = 15, 20
# A smaller matrix is computed anew faster than its rows are replaced.
_WORTH_HOLDING = 400
# New columns are written by bands that stay in cache; so many entries, on threads.
_BAND_ROWS, _THREADED_ENTRIES = 256, 2**17
# The memory for held columns, about the size of libsvm's cache.
_COLUMN_BYTES = 2**27


def descend(sub: Subproblem, state: State) -> tuple[State, bool]:
    """Improve the state, and tell whether it reached the goal.

    Gives up once it has cost as much as Newton's method on the free rows would.
    """
    loss, gram = sub.problem.loss.box, sub.gram.blockwise
    assert loss is not None  # The table of methods sees to these.
    assert gram is not None
    paired = sub.problem.has_plain_intercept
    a, values, n = state.a.copy(), state.values.copy(), gram.size
    ridge = np.zeros(n) if loss.ridge is None else loss.ridge
    epsilon, least = float(loss.epsilon), _least_size(n)
    block, work = HeldBlock(gram), 0.0
    columns = HeldColumns(gram) if HeldColumns.pays(gram) else None
    origin, farthest = state, _RUNAWAY * sub.problem.scale**0.5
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
        whole = min(max(goal / gap, _LEAST_REDUCTION), _MOST_REDUCTION)
        reduction = _PARTIAL_REDUCTION if size < n else whole
        bounds = loss.lower[rows], loss.upper[rows], epsilon
        quadratic = block.matrix, sub.factor, ridge[rows], slopes[rows]
        steps, within = smo(*quadratic, moved, *bounds, paired, reduction, 20 * size)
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
        elif size > _LARGE_SHARE * n:
            others = np.delete(np.arange(n), rows)
            values[rows] += within
            values[others] += gram.multiply_at(others, *moves)
        else:
            values += gram.multiply(*moves)
        work += _ROUND_OVERHEAD + 2 * steps * size
        work += (size < n) * (size * size + n * len(changed))


def _least_size(n: int) -> int:
    return n if n <= WHOLE_ROWS else min(max(int(3 * n**0.5), 280), 1024)


def _newton_work(n: int, free: int, support: int) -> float:
    """Estimate the cost of finishing by Newton steps, in kernel entries."""
    step = _NEWTON_OVERHEAD + 3 * n * free + free**3 / 40
    return _NEWTON_PRODUCTS * n * support + _NEWTON_STEPS * step


def _select(
    up: Vector, down: Vector, previous: Indices, size: int, turnover: int
) -> Indices:
    """Return the worst violators in each direction, and some of the previous set."""
    if size >= len(up):
        return np.arange(len(up))
    # Rows that are free, or nearly, stay, which stops the sets from undoing each other.
    closeness = np.maximum(up[previous], down[previous])
    fresh = max(_FRESH_SHARE * (size - np.count_nonzero(closeness >= 0)), turnover)
    kept = previous[np.argsort(-closeness)[: size - int(fresh)]]
    up[kept] = down[kept] = -np.inf
    return np.append(worst_violators(up, down, (size - len(kept)) // 2), kept)


def worst_violators(up: Vector, down: Vector, count: int) -> Indices:
    """Return so many rows for each direction, of those above minus infinity."""
    rising = _largest(up, count)
    down[rising] = -np.inf
    return np.append(_largest(down, count), rising)


def _largest(values: Vector, count: int) -> Indices:
    """Return the places of so many of the largest values, or rarely of fewer.

    A partition is slow on the many equal values of rows at a bound. A sample shows
    which few are worth sorting.
    """
    sample = np.sort(values[::_SAMPLED])
    least = sample[max(len(sample) - 2 * count // _SAMPLED - 2, 0)]
    places = np.flatnonzero((values >= least) & (values > -np.inf))
    return places[np.argsort(-values[places])[:count]]


class HeldBlock:
    """The matrix of a working set, in which new rows take the places of old ones."""

    def __init__(self, gram: BlockGram) -> None:
        self.gram, self.rows = gram, np.zeros(0, np.intp)
        #: Its top left corner belongs to ``rows``.
        self.matrix: Vector = np.zeros((0, 0))

    def hold(self, wanted: Indices) -> None:
        """Make ``rows`` the wanted ones, in some order."""
        size, old = len(wanted), self.rows[: len(wanted)]
        marks = np.zeros(self.gram.size, bool)
        marks[wanted] = True
        stays, marks[old] = marks[old], False
        if size >= _WORTH_HOLDING and 3 * np.count_nonzero(stays) >= 2 * size:
            self._replace(stays, wanted[marks[wanted]])
        else:
            self._renew(wanted)
        # The sweeps read on to the end of their lanes.
        self.matrix[:size, size : size + lanes.BYTES // 4] = 0

    def _renew(self, wanted: Indices) -> None:
        size = len(wanted)
        rows = wanted if size < self.gram.size else None
        self.rows, block = wanted, self._block(rows, rows)
        if not self.matrix.size:  # Memory that no set reaches is never touched.
            room = min(_MOST_ROWS, self.gram.size)
            self.matrix = room_for(room, room, block.dtype)
        self.matrix[:size, :size] = block

    def _replace(self, stays: Vector, fresh: Indices) -> None:
        """Put the fresh rows where the old ones do not stay, and then after them."""
        known, size = len(stays), int(stays.sum()) + len(fresh)
        places = np.append(np.flatnonzero(~stays), np.arange(known, size))
        self.rows = np.resize(self.rows, size)
        self.rows[places] = fresh
        if not len(fresh):
            return
        columns = self._block(self.rows, fresh)
        bands = spans(size, _BAND_ROWS)

        def write(loop: Callable[..., None], band: slice) -> None:
            loop(self.matrix, places, columns[band], band.start)

        # In turn, as both write where the fresh rows meet.
        for loop in (_write_columns, _write_rows):
            for_blocks(partial(write, loop), bands, columns.size > _THREADED_ENTRIES)

    def _block(self, rows: Indices | None, columns: Indices | None) -> Vector:
        block = self.gram.block(rows, columns)
        return plain(block if on_host(block) else to_host(block))


@compiled
def _write_columns(matrix: Vector, places: Indices, band: Vector, first: int) -> None:
    """Write a band of some columns, from the row ``first`` on."""
    for i in range(len(band)):
        row, entries = matrix[first + i], band[i]
        for k in range(len(places)):
            row[np.uintp(places[k])] = entries[k]


@compiled
def _write_rows(matrix: Vector, places: Indices, band: Vector, first: int) -> None:
    """Write its mirror image."""
    for k, place in enumerate(places):
        row = matrix[place, first:]
        for i in range(len(band)):
            row[i] = band[i, k]


class HeldColumns:
    """Products with a Gram matrix that keep the columns of the free rows."""

    def __init__(self, gram: BlockGram) -> None:
        self.gram, dtype = gram, np.dtype(np.float32 if gram.single else np.float64)
        room = min(gram.size, _COLUMN_BYTES // (dtype.itemsize * gram.size))
        self.columns = np.empty((room, gram.size), dtype)
        #: The place of each row's column, or -1; and which places are taken.
        self.places, self.taken = np.full(gram.size, -1), np.zeros(room, dtype=bool)

    @staticmethod
    def pays(gram: BlockGram) -> bool:
        """Tell whether a column costs much more to compute than to store and read."""
        return gram.entry_cost > max(32, gram.size / 500)

    def multiply(self, values: Vector, rows: Indices, free: Vector) -> Vector:
        """Return ``gram.multiply(values, rows)``, and keep what the free rows need."""
        joining = rows[free & (self.places[rows] < 0)]
        vacant = np.flatnonzero(~self.taken)[: len(joining)]
        if len(vacant):
            joining = joining[: len(vacant)]
            self.columns[vacant] = self.gram.block(joining, None)
            self.places[joining], self.taken[vacant] = vacant, True
        places = self.places[rows]
        held = places >= 0
        product = np.zeros(self.gram.size)
        terms = self.columns, places[held], values[held]
        for_blocks(
            lambda span: _add_rows(*terms, span.start, product[span]),
            spans(len(product), 2048),
            threaded=len(product) * len(terms[1]) > 2**21,
        )
        if not held.all():
            product += self.gram.multiply(values[~held], rows[~held])
        self.taken[places[held & ~free]], self.places[rows[~free]] = False, -1
        return product


@compiled
def _add_rows(
    matrix: Vector, rows: Indices, weights: Vector, start: int, out: Vector
) -> None:
    """Add ``weights @ matrix[rows, start:]``, as far as ``out`` goes, with no copy."""
    for k in range(rows.size):
        row, weight = matrix[rows[k], start:], weights[k]
        for j in range(out.size):
            out[j] += weight * row[j]
