"""Sequential minimal optimisation on a working set, as branch-free compiled loops."""

from functools import partial
from typing import Any, NamedTuple

import numba
import numpy as np

from sklearn_rkbs._backend.arrays import Array, Indices, Vector
from sklearn_rkbs._linalg import lanes
from sklearn_rkbs._linalg.compiled import compiled, distances
from sklearn_rkbs._linalg.elementwise import plain
from sklearn_rkbs._linalg.lanes import at

# The low bits of a packed score hold its index.
_INDEX_BITS = 0xFFF
# The slope toward a bound that is reached: finite, and so is its square.
_BLOCKED = 1e150
# Equal rows have no curvature between them, so their step goes to a bound.
_LEAST_CURVATURE = 1e-12
_LANES = lanes.BYTES // 8


@numba.njit(inline="always")
def _tagged(score: float, index: int) -> Any:
    """Pack a score and its index into an integer that sorts like the score.

    A maximum over integers vectorises, and an argmax over floats does not.
    """
    bits = np.float64(score).view(np.int64)
    ordered = bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)
    return (ordered & ~_INDEX_BITS) | index


@numba.njit(inline="always")
def _kinks(a: float, lower: float, upper: float, epsilon: float) -> tuple[float, float]:
    """Return what the box and epsilon |a| add to the slope, going up and going down."""
    rise, fall = epsilon if a >= 0 else -epsilon, epsilon if a > 0 else -epsilon
    return _BLOCKED if a >= upper else rise, -_BLOCKED if a <= lower else fall


class KernelRows(NamedTuple):
    """What it takes to compute rows of a Gaussian kernel, and where they are kept."""

    points: Vector
    #: Their transpose, padded to whole lanes. So are the kept rows.
    columns: Vector
    #: The place of each row among the kept ones, or -1; and the row in each place.
    places: Indices
    owners: Indices
    #: The one place that was filled last.
    last: Indices

    @classmethod
    def of(cls, points: Vector, room: int) -> "KernelRows":
        """Return the rows with none kept yet."""
        size, width = points.shape
        columns = np.zeros((width, size + -size % _LANES))
        columns[:, :size] = points.T
        unset = np.full(size, -1), np.full(room, -1), np.full(1, -1)
        return cls(plain(points), columns, *unset)


@numba.njit
def _row(H: Array, i: int, rows: Any, other: int, rises: Vector, falls: Vector) -> Any:
    """Return a row of H. A new one takes the place of one that is at a bound."""
    if rows is None:
        return H[i]
    if rows.places[i] < 0:
        place = rows.last[0]
        for tried in range(2 * len(H)):
            place = (place + 1) % len(H)
            old = rows.owners[place]
            if old < 0 or (
                old != other and (rises[old] != falls[old] or tried > len(H))
            ):
                break
        if old >= 0:
            rows.places[old] = -1
        rows.places[i], rows.owners[place], rows.last[0] = place, i, place
        points, columns = rows.points, rows.columns
        width, size = columns.shape
        for j in range(0, size, _LANES):
            squares = distances(at(points, i, 0), at(columns, 0, j), size, width, True)
            lanes.store(at(H, place, j), lanes.decay(squares))
    return H[rows.places[i]]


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
    """Minimise a quadratic plus epsilon |a| on a box of at most 4096 entries, in place.

    The Hessian is ``factor * H + diag(ridge)`` and ``slopes`` the gradient. Given
    ``rows``, H is only the room to keep some. With ``paired`` the sum of a is kept.
    Stops once the worst violation of optimality has fallen by ``reduction``. Returns
    the number of steps, and the change in ``factor * H @ a``.
    """
    n, first = a.size, a.copy()
    # The slopes for raising and for lowering each entry, less the moves.
    rises, falls, diagonal, moves = np.empty(n), np.empty(n), np.empty(n), np.zeros(n)
    for k in range(n):
        rise, fall = _kinks(a[k], lower[k], upper[k], epsilon)
        rises[k], falls[k] = slopes[k] + rise, slopes[k] + fall
        diagonal[k] = factor * (H[k, k] if rows is None else 1.0) + ridge[k]
    up = down = goal = 0.0
    flat = _LEAST_CURVATURE * factor
    row_i = row_j = _row(H, 0, rows, 0, rises, falls)
    for step in range(most_steps + 1):
        # Apply the last step and find the next entry to raise in one sweep.
        best = -0x7FFFFFFFFFFFFFFF
        for k in range(n):
            move = moves[k] + up * row_i[k] - down * row_j[k]
            moves[k] = move
            best = max(best, _tagged(-move - rises[k], k))
        i = best & _INDEX_BITS
        least, row_i = moves[i] + rises[i], _row(H, i, rows, i, rises, falls)

        # Its partner gains most in a second-order model (Fan, Chen and Lin, 2005).
        best = 0
        level, shared, own = (
            (least, 2 * factor, diagonal[i]) if paired else (0.0, 0.0, 0.0)
        )
        for k in range(n):
            gain = max(moves[k] + falls[k] - level, 0.0)
            curvature = max(own + diagonal[k] - shared * row_i[k], flat)
            best = max(best, _tagged(gain * gain / curvature, k))
        j = best & _INDEX_BITS
        excess = moves[j] + falls[j] - level

        violation = excess if paired else max(excess, -least)
        if step == 0:
            goal = reduction * violation
        if violation <= goal or violation <= 0 or step == most_steps:
            break

        ceiling = min(upper[i], 0.0) if epsilon > 0 and a[i] < 0 else upper[i]
        floor = max(lower[j], 0.0) if epsilon > 0 and a[j] > 0 else lower[j]
        if paired:
            curvature = max(own + diagonal[j] - shared * row_i[j], flat)
            up = down = min(excess / curvature, ceiling - a[i], a[j] - floor)
        elif excess > -least:
            up, down = 0.0, min(excess / diagonal[j], a[j] - floor)
        else:
            up, down = min(-least / diagonal[i], ceiling - a[i]), 0.0
        if up > 0:  # Bounds are met exactly, so that rows leave the support.
            a[i] = ceiling if up >= ceiling - a[i] else a[i] + up
        if down > 0:
            a[j] = floor if down >= a[j] - floor else a[j] - down
            row_j = _row(H, j, rows, i, rises, falls)
        up, down = factor * up, factor * down
        for k in (i, j):
            rise, fall = _kinks(a[k], lower[k], upper[k], epsilon)
            slope = slopes[k] + ridge[k] * (a[k] - first[k])
            rises[k], falls[k] = slope + rise, slope + fall
    return step, moves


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
