"""Distances and exponentials for a tile of rows at a time, one row in each lane."""

from typing import Any, NamedTuple

import numba
import numpy as np

from sklearn_rkbs._backend.arrays import Array, Indices, take
from sklearn_rkbs._linalg import lanes
from sklearn_rkbs._linalg.compiled import compiled, inlined
from sklearn_rkbs._linalg.lanes import at


class RowKernel(NamedTuple):
    """exp(-|x - y|^2) on scaled points; or, given a degree, (x.y + offset)^degree."""

    #: In float64, on the host.
    points: Array
    degree: int = 0
    offset: float = 0.0
    #: One for all inputs, or one for each; None for 1.
    scales: Array = None

    def scaled(self, rows: Indices | None = None) -> Array:
        """Return some of the points as the formula reads them; None for all."""
        points = take(self.points, rows)
        return points if self.scales is None else points * self.scales


@numba.njit
def new_tile(rows: int, like: Array) -> Array:
    """Return zeros whose rows are lanes, each on whole lines of the cache."""
    count = lanes.count(like)
    room = np.zeros((rows + 1) * count, like.dtype)
    first = -np.intp(room.ctypes.data) // like.itemsize % count
    return room[first : first + rows * count].reshape(rows, count)


@numba.njit
def transpose_into(tile: Array, X: Array, start: int) -> int:
    """Write rows of X from ``start`` on as the columns of a tile. Return how many."""
    size = min(tile.shape[1], len(X) - start)
    for j in range(size):
        for k in range(len(tile)):
            tile[k, j] = X[start + j, k]
    return size


@inlined
def read(source: Any, size: int, spare: Any) -> Any:
    """Return the first lanes at a pointer, and then zeros."""
    if size == lanes.count(source):
        return lanes.load(source, 0)
    lanes.store(spare, lanes.zeros(spare))
    for k in range(size):
        spare[k] = source[k]
    return lanes.load(spare, 0)


@inlined
def write(out: Any, values: Any, size: int, spare: Any) -> None:
    """Write the first lanes at a pointer. If not all, by way of room for all."""
    if size == lanes.count(out):
        lanes.store(out, values)
    else:
        lanes.store(spare, values)
        for k in range(size):
            out[k] = spare[k]


@inlined
def distances(row: Any, tile: Any, width: int, squared: bool) -> Any:
    """Return those from a row to a tile's columns, over their first inputs."""
    total, other, stride = lanes.zeros(row), lanes.zeros(row), lanes.count(row)
    if width % 2:
        difference = row[0] - lanes.load(tile, 0)
        total = difference * difference if squared else abs(difference)
    # Two sums, so that neither waits for its last term.
    if squared:
        for k in range(width % 2, width, 2):
            difference = row[k] - lanes.load(tile, k * stride)
            total += difference * difference
            difference = row[k + 1] - lanes.load(tile, (k + 1) * stride)
            other += difference * difference
    else:
        for k in range(width % 2, width, 2):
            total += abs(row[k] - lanes.load(tile, k * stride))
            other += abs(row[k + 1] - lanes.load(tile, (k + 1) * stride))
    return total + other


@inlined
def powers(row: Any, tile: Any, width: int, offset: float, degree: int) -> Any:
    """Return (x.y + offset)^degree between a row and a tile's columns."""
    base, stride = lanes.zeros(row) + offset, lanes.count(row)
    for k in range(width):
        base += row[k] * lanes.load(tile, k * stride)
    power = base
    for _ in range(degree - 1):
        power *= base
    return power


@compiled
def decay_in_place(row: Array) -> None:
    """Replace each entry d of a matrix of one row by exp(-max(d, 0))."""
    spare = new_tile(1, row)
    for j in range(0, row.size, spare.size):
        size, room = min(row.size - j, spare.size), at(spare, 0, 0)
        write(at(row, 0, j), lanes.decay(read(at(row, 0, j), size, room)), size, room)


@compiled
def sum_differences(A: Array, B: Array, squared: bool, out: Array) -> None:
    """Write the city-block or squared distances between the rows of A and of B."""
    tile, spare = new_tile(A.shape[1], A), new_tile(1, A)
    for j in range(0, len(B), spare.size):
        size = transpose_into(tile, B, j)
        for i in range(len(A)):
            row = distances(at(A, i, 0), at(tile, 0, 0), len(tile), squared)
            write(at(out, i, j), row, size, at(spare, 0, 0))
