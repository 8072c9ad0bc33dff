"""Sequential minimal optimisation on a working set, as branch-free compiled loops."""

from functools import partial
from typing import Any, NamedTuple

import numba
import numpy as np

from sklearn_rkbs._backend.arrays import Array, Indices, Vector
from sklearn_rkbs._linalg import lanes
from sklearn_rkbs._linalg.compiled import compiled, inlined
from sklearn_rkbs._linalg.lanes import at
from sklearn_rkbs._linalg.tiles import (
    distances,
    new_tile,
    powers,
    transpose_into,
)

# The slope toward a bound that is reached: finite, and so is its square.
_BLOCKED = 1e150
# Equal rows have no curvature between them, so their step goes to a bound.
_LEAST_CURVATURE = 1e-12
# Twice this curvature is still finite in float32.
_STEEP = 1e38
# The sweeps see slopes in units of the first violation, and at most so many of those.
_FAR = 1e15
# Exact steps zigzag in a narrow valley, so after this many they are over-relaxed.
_EXACT_STEPS, _OVER_RELAXATION = 50, 1.45
# Once the free rows do not all fit, each that makes room counts as so many steps.
_EVICTION = 32


@numba.njit(inline="always")
def _kinks(a: float, lower: float, upper: float, epsilon: float) -> tuple[float, float]:
    """Return what the box and epsilon |a| add to the slope, going up and going down."""
    rise, fall = epsilon if a >= 0 else -epsilon, epsilon if a > 0 else -epsilon
    return _BLOCKED if a >= upper else rise, -_BLOCKED if a <= lower else fall


@numba.njit(inline="always")
def _scaled(slope: float, rise: float, fall: float, unit: float) -> tuple[float, float]:
    return min((slope + rise) / unit, _FAR), max((slope + fall) / unit, -_FAR)


class KernelRows(NamedTuple):
    """What it takes to compute rows of a ``RowKernel``, and where they are kept."""

    points: Vector
    degree: int
    offset: float
    diagonal: Vector
    #: The points' transposes, one tile below the other.
    tiles: Vector
    #: The place of each row among the kept ones, or -1; and the row in each place.
    places: Indices
    owners: Indices
    #: The one place that was filled last; and how often a free row had to make room.
    last: Indices
    evictions: Indices


@compiled
def none_kept(points: Vector, degree: int, offset: float, room: int) -> KernelRows:
    """Return the rows of a kernel, with room for so many.

    With no room, the caller places rows, and must hold the other entries still.
    """
    (size, width), count = points.shape, lanes.count(points)
    tiled, diagonal = size if room else 0, np.ones(size)
    tiles = new_tile(-(-tiled // count) * width, points)
    for j in range(0, tiled, count):
        transpose_into(tiles[j // count * width :][:width], points, j)
    for i in range(size if degree else 0):
        base = offset
        for k in range(width):
            base += points[i, k] ** 2
        diagonal[i] = base**degree
    places, owners, last = np.full(size, -1), np.full(room, -1), np.full(1, -1)
    return KernelRows(
        points, degree, offset, diagonal, tiles, places, owners, last, np.full(1, 0)
    )


def room_for(rows: int, size: int, dtype: np.dtype) -> Vector:
    """Return room for a matrix that ``smo`` sweeps: aligned rows of whole lanes."""
    count = lanes.BYTES // dtype.itemsize
    # Rows a power of 2 apart would compete for the same lines of the cache.
    width = count * (-(-size // count) | 1)
    room = np.empty(rows * width + count, dtype)
    first = -room.ctypes.data % lanes.BYTES // dtype.itemsize
    return room[first : first + rows * width].reshape(rows, width)


@numba.njit
def _new_row(H: Array, i: int, rows: Any, other: int, slopes: Vector) -> int:
    """Compute a row of H in the place of one that is at a bound. Return that place."""
    if rows is None:
        return i
    if not rows.tiles.size:  # This entry cannot move, so any row will do.
        return 0
    place = rows.last[0]
    for tried in range(2 * len(H)):
        place = (place + 1) % len(H)
        old = rows.owners[place]
        if old < 0 or (
            old != other and (slopes[0, old] != slopes[1, old] or tried > len(H))
        ):
            break
    if old >= 0:
        rows.places[old] = -1
        rows.evictions[0] += tried > len(H)
    rows.places[i], rows.owners[place], rows.last[0] = place, i, place
    points, tiles = rows.points, rows.tiles
    width, count = points.shape[1], lanes.count(H)
    for j in range(0, len(points), count):
        tile = at(tiles, j // count * width, 0)
        if rows.degree:
            values = powers(at(points, i, 0), tile, width, rows.offset, rows.degree)
        else:
            values = lanes.decay(distances(at(points, i, 0), tile, width, True))
        lanes.store(at(H, place, j), values)
    return place


@inlined
def _place_of_largest(values: Any, starts: Any, counting: Any) -> int:
    """Return the index of the largest value, given where each lane found its own."""
    places = starts + lanes.load(counting, 0)
    return int(
        lanes.largest(lanes.where_equal(values, lanes.largest(values), places, 0))
    )


@compiled
def smo(
    H: Array,
    factor: float,
    ridge: Vector,
    slopes: Vector,
    a: Vector,
    lower: Vector,
    upper: Vector,
    epsilon: float,
    paired: bool,
    reduction: float,
    most_steps: int,
    rows: KernelRows | None = None,
) -> tuple[int, Vector]:
    """Minimise a quadratic plus epsilon |a| on a box, in place.

    The Hessian is ``factor * H + diag(ridge)`` and ``slopes`` the gradient. Given
    ``rows``, H is only the room to keep some. It is from ``room_for``, and the sweeps
    take its precision. With ``paired`` the sum of a is kept.
    Stops once the worst violation of optimality has fallen by ``reduction``. Returns
    the number of steps, and the change in ``factor * H @ a``.
    """
    n, first, count = a.size, a.copy(), lanes.count(H)
    assert H.shape[1] >= n + -n % count
    least, most = _BLOCKED, -_BLOCKED
    for k in range(n):
        rise, fall = _kinks(a[k], lower[k], upper[k], epsilon)
        least, most = min(least, slopes[k] + rise), max(most, slopes[k] + fall)
    center = (least + most) / 2 if paired else 0.0
    unit = max(most - center, center - least)
    if not unit > 0:
        return 0, np.zeros(n)
    # The slopes for raising and for lowering each entry, less the moves; the moves; and
    # the diagonal over the factor.
    swept = new_tile(4 * (-(-n // count) | 1), H).reshape(4, -1)
    rises, falls, moves, diagonal = swept[0], swept[1], swept[2], swept[3]
    rises[n:], falls[n:], counting = _FAR, -_FAR, new_tile(1, H)
    for k in range(n):
        rise, fall = _kinks(a[k], lower[k], upper[k], epsilon)
        rises[k], falls[k] = _scaled(slopes[k] - center, rise, fall, unit)
        diagonal[k] = min(
            (H[k, k] if rows is None else rows.diagonal[k]) + ridge[k] / factor, _STEEP
        )
    for k in range(count):
        counting[0, k] = k
    places = np.arange(n) if rows is None else rows.places
    up = down = goal = 0.0
    before = 0 if rows is None else rows.evictions[0]
    row_i = row_j = places[0] if places[0] >= 0 else _new_row(H, 0, rows, 0, swept)
    for step in range(most_steps + 1):
        # Apply the last step and find the next entry to raise in one sweep.
        best, starts = lanes.zeros(H) - 2 * _FAR, lanes.zeros(H)
        for k in range(0, n, count):
            one, other = lanes.load(at(H, row_i, k), 0), lanes.load(at(H, row_j, k), 0)
            # Close rows have a long step, whose two terms would cancel.
            move = lanes.load(at(swept, 2, k), 0) + down * (one - other)
            move += (up - down) * one
            lanes.store(at(swept, 2, k), move)
            score = 0 - move - lanes.load(at(swept, 0, k), 0)
            starts = lanes.where_less(best, score, k, starts)
            best = lanes.where_less(best, score, score, best)
        i = min(_place_of_largest(best, starts, at(counting, 0, 0)), n - 1)
        least = float(moves[i] + rises[i])
        row_i = places[i] if places[i] >= 0 else _new_row(H, i, rows, i, swept)

        # Its partner gains most in a second-order model (Fan, Chen and Lin, 2005).
        best, starts = lanes.zeros(H), lanes.zeros(H)
        level, shared, own = least * paired, 2.0 * paired, float(diagonal[i]) * paired
        for k in range(0, n, count):
            gain = (
                lanes.load(at(swept, 2, k), 0) + lanes.load(at(swept, 1, k), 0) - level
            )
            curve = own + lanes.load(at(swept, 3, k), 0)
            curve -= shared * lanes.load(at(H, row_i, k), 0)
            curve = lanes.where_less(curve, _LEAST_CURVATURE, _LEAST_CURVATURE, curve)
            score = gain * abs(gain) / curve
            starts = lanes.where_less(best, score, k, starts)
            best = lanes.where_less(best, score, score, best)
        j = min(_place_of_largest(best, starts, at(counting, 0, 0)), n - 1)
        excess = float(moves[j] + falls[j]) - level

        violation = excess if paired else max(excess, -least)
        if step == 0:
            goal = reduction * violation
        spent = (
            step if rows is None else step + _EVICTION * (rows.evictions[0] - before)
        )
        if not violation > max(goal, 0.0) or spent >= most_steps:
            break

        ceiling = min(upper[i], 0.0) if epsilon > 0 and a[i] < 0 else upper[i]
        floor = max(lower[j], 0.0) if epsilon > 0 and a[j] > 0 else lower[j]
        length = unit / factor
        stride = length * (_OVER_RELAXATION if step >= _EXACT_STEPS else 1.0)
        if paired:
            curvature = max(own + diagonal[j] - shared * H[row_i, j], _LEAST_CURVATURE)
            up = down = min(stride * excess / curvature, ceiling - a[i], a[j] - floor)
        elif excess > -least:
            up, down = 0.0, min(stride * excess / diagonal[j], a[j] - floor)
        else:
            up, down = min(stride * -least / diagonal[i], ceiling - a[i]), 0.0
        if up > 0:  # Bounds are met exactly, so that rows leave the support.
            a[i] = ceiling if up >= ceiling - a[i] else a[i] + up
        if down > 0:
            a[j] = floor if down >= a[j] - floor else a[j] - down
            row_j = places[j] if places[j] >= 0 else _new_row(H, j, rows, i, swept)
        up, down = up / length, down / length
        for k in (i, j):
            rise, fall = _kinks(a[k], lower[k], upper[k], epsilon)
            slope = slopes[k] - center + ridge[k] * (a[k] - first[k])
            rises[k], falls[k] = _scaled(slope, rise, fall, unit)
    return spent, unit * moves[:n].astype(np.float64)


@partial(compiled, reordered=True)
def directional_slopes(
    slopes: Vector, a: Vector, lower: Vector, upper: Vector, epsilon: float
) -> tuple[Vector, Vector, float, int]:
    """Return the slopes for raising and for lowering each entry, and the level.

    At the optimum no rising slope is below the level and no falling slope above it,
    and minus the level is the intercept. Also counts the entries that are free.
    """
    rising, falling = np.empty(a.size), np.empty(a.size)
    total, free, least, most = 0.0, 0, _BLOCKED, -_BLOCKED
    for k in range(a.size):
        rise, fall = _kinks(a[k], lower[k], upper[k], epsilon)
        up, down = slopes[k] + rise, slopes[k] + fall
        rising[k], falling[k] = up, down
        least, most = up if up < least else least, down if down > most else most
        total += up if rise == fall else 0.0
        free += rise == fall
    if least > _BLOCKED / 2 or most < -_BLOCKED / 2:
        return rising, falling, most if least > _BLOCKED / 2 else least, free
    return rising, falling, total / free if free else (least + most) / 2, free
