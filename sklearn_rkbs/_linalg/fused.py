"""Kernels of numbers and categories that decay with a distance, in one pass.

Array operations would take a dozen passes over each block, and two exponentials.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numba
import numpy as np

from sklearn_rkbs._backend.arrays import TINY, Array, Vector, like
from sklearn_rkbs._backend.threads import map_blocks
from sklearn_rkbs._linalg import lanes
from sklearn_rkbs._linalg.compiled import compiled, differences_by_pair, inlined, mirror
from sklearn_rkbs._linalg.elementwise import FEW_ROWS, plain
from sklearn_rkbs._linalg.lanes import at
from sklearn_rkbs._linalg.tiles import distances, new_tile, read, transpose_into, write

# With more numbers than this, a matrix product gives the squared distances sooner.
_LOOP_NUMBERS = 96
# Sums move to float64 after this many terms, before float32 has lost digits.
_SHORT_SUM = 16
# An exponential is as much work as so many inputs. So much work repays two threads.
_EXPONENTIAL, _TASK_WORK = 12, 2**23
# A task has whole tiles of rows.
_MOST_TASKS, _TILE_ROWS = 64, lanes.BYTES // 4
# With so many inputs, an entry costs more to compute than to copy from its mirror.
_MIRRORED_INPUTS = 32
_BELOW, _EQUAL, _ABOVE, _ANY = range(4)


class Profile(IntEnum):
    """How a kernel depends on the numbers."""

    LAPLACIAN = 0
    GAUSSIAN = 1
    #: That of smoothness 3 / 2.
    MATERN = 2


# The derivative of K(a, b) + K(b, a) in a, over the exponential factor and over a - b
# or its sign.
_SLOPES = {Profile.LAPLACIAN: -2, Profile.GAUSSIAN: -4, Profile.MATERN: -6}
#: A Gram matrix K, and what maps a symmetric G to ``sum(G * K)`` and its gradient.
type Differentiated = tuple[Vector, Callable[[Vector], tuple[float, Vector]]]


@dataclass(frozen=True)
class Fused:
    """A profile, on rows that are embedded as ``measures.Categorical`` does."""

    profile: Profile
    categories: int = 0

    def serves(self, A: Array, B: Array) -> bool:
        """Tell whether these are many rows on the host, without a new level."""
        if not (isinstance(A, np.ndarray) and min(len(A), len(B)) > FEW_ROWS):
            return False
        if self.profile != Profile.LAPLACIAN and self._width(A) > _LOOP_NUMBERS:
            return False
        return not self.categories or all(self._codes(Z).min() >= 0 for Z in (A, B))

    def serves_alone(self, A: Array) -> bool:
        """Tell whether this is a single row of numbers in float64 on the host."""
        alone = isinstance(A, np.ndarray) and len(A) == 1 and not self.categories
        return alone and A.dtype == np.float64

    def row_product(self, A: Vector, B: Vector, weights: Vector) -> float:
        """Return ``product`` at such a row, which would not repay tiles."""
        arrays = plain(A), plain(like(B, A)), plain(like(weights, A))[None]
        return _sum_at_row(*arrays, int(self.profile))

    def block(self, A: Vector, B: Vector, decays: Vector | None = None) -> Vector:
        """Return the matrix. ``decays`` gets that of the exponential factor alone."""
        out = np.empty((len(A), len(B)), A.dtype)
        decays = out[:0] if decays is None else decays
        half = A is B and A.shape[1] >= _MIRRORED_INPUTS
        form = int(self.profile), self.categories
        _fill(plain(A), plain(B), *form, half, out, decays)
        for matrix in (out, decays):
            if half and matrix.size:
                mirror(matrix)
        return out

    def product(self, A: Vector, B: Vector, weights: Vector) -> Vector:
        """Return ``block(A, B) @ weights``. No entry leaves the registers."""
        symmetric = A is B and A.dtype == np.float64
        unit = np.abs(weights).max(initial=TINY)  # Keeps float32 in range.
        form = int(self.profile), self.categories, like(weights / unit, A)
        A, B, out = plain(A), plain(like(B, A)), np.zeros(len(A))
        work = A.size * len(B) + _EXPONENTIAL * len(A) * len(B)
        tasks = 2 * int((work / _TASK_WORK) ** 0.5) or 1
        if symmetric:  # Each returns what it adds to all earlier rows.
            tasks = min(tasks, _MOST_TASKS)
        step = _TILE_ROWS * -(-len(A) // (tasks * _TILE_ROWS))

        def fill(start: int) -> Vector:
            stop = min(start + step, len(A))
            mirrored = np.zeros(stop * symmetric)
            _sum(A[:stop], B, *form, start, out, mirrored)
            return mirrored

        for mirrored in map_blocks(fill, range(0, len(A), step)[::-1]):
            out[: len(mirrored)] += mirrored
        return unit * out

    def differentiated_gram(self, A: Vector) -> Differentiated:
        """As ``Kernel.differentiated_gram``."""
        width, count = self._width(A), self.categories
        decays = np.empty((len(A), len(A) * (self.profile == Profile.MATERN)))
        gram = self.block(A, A, decays)

        def gradient(G: Vector) -> tuple[float, Vector]:
            X, signed = plain(A[:, : width + count]), self.profile == Profile.LAPLACIAN
            sums, out = _row_sums(X, width, signed, G, gram, decays), np.zeros_like(A)
            out[:, :width] = _SLOPES[self.profile] * sums[:, :width]
            out[:, width + 2 * count :] = 2 * (sums[:, width:-1] - sums[:, -1:])
            return sums[:, -1].sum(), out

        return gram, gradient

    def _width(self, A: Vector) -> int:
        return int(A.shape[1] - 3 * self.categories)

    def _codes(self, A: Vector) -> Vector:
        return A[:, self._width(A) : self._width(A) + self.categories]


def matched_sums(codes: Vector, terms: Vector) -> Vector:
    """Return at (i, k) the sum of ``terms[i, j]`` where column k has the same code."""
    unused = np.zeros((0, 0))
    return _row_sums(plain(codes), 0, False, plain(terms), unused, unused)[:, :-1]


@numba.njit
def _radius_sums(X: Array, count: int) -> Array:
    sums = np.zeros((len(X), 1), X.dtype)
    for i in range(len(X) if count else 0):
        for k in range(X.shape[1] - count, X.shape[1]):
            sums[i, 0] += X[i, k]
    return sums


@inlined
def _entries(
    row: Any, tile: Any, radius: Any, radii: Any, profile: int, width: int, count: int
) -> tuple[Any, Any]:
    """Return the kernel between a row and a tile, and its exponential factor.

    If they shared no level, ``radius + radii`` would be their distance in categories.
    """
    squared = profile != Profile.LAPLACIAN
    apart = u = _exponent(distances(row, tile, width, squared), profile)
    if count:
        matched, stride = lanes.zeros(row), lanes.count(row)
        for k in range(width, width + count):
            codes, more = lanes.load(tile, k * stride), matched + row[k + 2 * count]
            matched = lanes.where_equal(codes, row[k], more, matched)
        apart += lanes.load(radii, 0) + radius - 2 * matched
    factor = lanes.decay(apart)
    return _kernel(factor, u, profile), factor


@inlined
def _exponent(distance: Any, profile: int) -> Any:
    return math.sqrt(3 * distance) if profile == Profile.MATERN else distance


@inlined
def _kernel(factor: Any, exponent: Any, profile: int) -> Any:
    return factor + exponent * factor if profile == Profile.MATERN else factor


@compiled
def _sum_at_row(A: Vector, B: Vector, weights: Vector, profile: int) -> float:
    apart, spare, sums = np.empty((1, len(B))), new_tile(1, A), lanes.zeros(A)
    differences_by_pair(A, B, profile != Profile.LAPLACIAN, apart)
    for j in range(0, len(B), spare.size):
        size, room = min(len(B) - j, spare.size), at(spare, 0, 0)
        u = _exponent(read(at(apart, 0, j), size, room), profile)
        values = _kernel(lanes.decay(u), u, profile)
        sums += values * read(at(weights, 0, j), size, room)
    return lanes.total(sums)


@compiled
def _fill(
    A: Array, B: Array, profile: int, count: int, half: bool, out: Array, decays: Array
) -> None:
    width = A.shape[1] - 3 * count
    form = profile, width, count
    tile, radii, spare = new_tile(width + count, A), new_tile(1, A), new_tile(1, A)
    left, right = _radius_sums(A, count), _radius_sums(B, count)
    for j in range(0, len(B), spare.size):
        size = transpose_into(tile, B, j)
        transpose_into(radii, right, j)
        for i in range(j + size if half else len(A)):
            values, factor = _entries(
                at(A, i, 0), at(tile, 0, 0), left[i, 0], at(radii, 0, 0), *form
            )
            write(at(out, i, j), values, size, at(spare, 0, 0))
            if decays.size:
                write(at(decays, i, j), factor, size, at(spare, 0, 0))


@compiled
def _sum(
    A: Array,
    B: Array,
    profile: int,
    count: int,
    weights: Array,
    first: int,
    out: Vector,
    mirrored: Vector,
) -> None:
    """Write the product at the rows of A from ``first`` on.

    Given ``mirrored``, A begins as B does, and only tiles up to the diagonal are
    computed. Their transposes' product is added to that.
    """
    width = A.shape[1] - 3 * count
    form = profile, width, count
    tile, radii, spare = new_tile(width + count, A), new_tile(1, A), new_tile(1, A)
    left, right = _radius_sums(A[first:], count), _radius_sums(B, count)
    totals = np.zeros(spare.size)
    for j in range(first, len(A), spare.size):
        size = transpose_into(tile, A, j)
        transpose_into(radii, left, j - first)
        before, stop = (j, j + size) if len(mirrored) else (0, len(B))
        for k in range(spare.size):
            spare[0, k] = weights[j + k] if before and k < size else 0
        own, sums = lanes.load(at(spare, 0, 0), 0), lanes.zeros(A)
        for i in range(stop):
            values, _ = _entries(
                at(B, i, 0), at(tile, 0, 0), right[i, 0], at(radii, 0, 0), *form
            )
            sums += values * weights[i]
            if i < before:
                mirrored[i] += lanes.total(values * own)
            if i == stop - 1 or (A.itemsize == 4 and i % _SHORT_SUM == 0):
                lanes.store(at(spare, 0, 0), sums)
                sums = lanes.zeros(A)
                for k in range(spare.size):
                    totals[k] += spare[0, k]
        for k in range(size):
            out[j + k], totals[k] = totals[k], 0


@compiled
def _row_sums(
    X: Vector, width: int, signed: bool, G: Vector, gram: Vector, decays: Vector
) -> Vector:
    """Sum each row of ``G * gram`` for each input, and then as it is.

    For the first ``width`` inputs, terms are times the difference or its sign, and have
    ``decays`` in place of ``gram``. For the others, those count whose rows are equal
    there. An empty matrix is left out. All are symmetric, so columns stand for rows.

    Equal values in different tiles take the sign of their rows' order, which spares a
    comparison. That too gives a subgradient, and it cancels where both move alike.
    """
    inputs, count = X.shape[1], lanes.count(X)
    tile, sums, spare = new_tile(inputs, X), new_tile(inputs + 1, X), new_tile(1, X)
    terms, out = new_tile(2 * count, X), np.empty((len(X), inputs + 1))
    for j in range(0, len(X), count):
        size = transpose_into(tile, X, j)
        sums[:] = 0
        for first in range(0, len(X), count):
            depth, total = min(count, len(X) - first), lanes.zeros(X)
            for i in range(depth):
                room, row = at(spare, 0, 0), first + i
                outer = term = read(at(G, row, j), size, room)
                if gram.size:
                    term = outer * read(at(gram, row, j), size, room)
                total += term
                lanes.store(at(terms, count + i, 0), term)
                if decays.size:
                    term = outer * read(at(decays, row, j), size, room)
                lanes.store(at(terms, i, 0), term)
            lanes.store(at(sums, inputs, 0), lanes.load(at(sums, inputs, 0), 0) + total)
            for k in range(inputs):
                block = at(terms, count * (k >= width), 0)
                column = (
                    lanes.load(at(tile, k, 0), 0),
                    at(X, first, k),
                    inputs,
                    block,
                    depth,
                )
                if k >= width:
                    part = _sum_where(_EQUAL, *column)
                elif not signed:
                    part = _sum_where(_ANY, *column)
                elif first < j:
                    part = total - 2 * _sum_where(_ABOVE, *column)
                elif first > j:
                    part = 2 * _sum_where(_BELOW, *column) - total
                else:
                    part = _sum_where(_BELOW, *column) - _sum_where(_ABOVE, *column)
                lanes.store(at(sums, k, 0), lanes.load(at(sums, k, 0), 0) + part)
        for i in range(size):
            for k in range(inputs + 1):
                out[j + i, k] = sums[k, i]
    return out


@inlined
def _sum_where(
    place: int, own: Any, others: Any, stride: int, terms: Any, depth: int
) -> Any:
    """Sum the terms whose other value has this place; or all, times the difference."""
    total, count = lanes.zeros(terms), lanes.count(terms)
    for i in range(depth):
        term, other = lanes.load(terms, i * count), others[i * stride]
        if place == _EQUAL:
            total += lanes.where_equal(own, other, term, 0)
        elif place == _BELOW:
            total += lanes.where_less(other, own, term, 0)
        elif place == _ABOVE:
            total += lanes.where_less(own, other, term, 0)
        else:
            total += term * (own - other)
    return total
