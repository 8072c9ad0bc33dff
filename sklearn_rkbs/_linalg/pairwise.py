"""Kernel matrices and their products with vectors, tile by tile."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Protocol

import numpy as np

from sklearn_rkbs._backend.arrays import (
    Array,
    Vector,
    like,
    namespace,
    on_host,
    take,
    to_host,
)
from sklearn_rkbs._backend.threads import block_entries, for_blocks, map_blocks, spans
from sklearn_rkbs._linalg.elementwise import FEW_ROWS

#: Gives the kernel matrix between two sets of rows.
type Block = Callable[[Array, Array], Array]
#: A weight, a kernel, and the rows on its left and on its right.
type Term = tuple[float, Block, Array, Array]

# Threads repay their start above this many operations. An entry costs one for each
# input, and at least as many as its exponential does.
_THREADED_WORK, _COST_OF_ENTRY = 2**23, 16
# More inputs make each tile a matrix product, which wants size more than cache, and a
# nearly square shape.
_NARROW_INPUTS, _WIDE_TILE_COLUMNS, _DENSE_TILE_ROWS = 64, 2048, 640
# Other tiles are long, but with enough rows to share the work done for each column.
_TILE_ROWS, _TILE_COLUMNS = 128, 2**16
# Below this many rows, the tiles on the diagonal leave symmetry little to save.
_SYMMETRIC_ROWS = 1024


class Pairwise(Protocol):
    """A kernel on embedded rows."""

    def block(self, A: Array, B: Array) -> Array:
        """Return its matrix."""

    def product(self, A: Array, B: Array, weights: Vector) -> Vector:
        """Return its matrix times the weights."""


def _threaded(A: Array, B: Array, terms: int = 1) -> bool:
    work = terms * A.shape[0] * B.shape[0] * max(A.shape[1], _COST_OF_ENTRY)
    return on_host(A) and work > _THREADED_WORK


def _tile_size(A: Array) -> tuple[int, int]:
    """Return the entries of a tile, and its most columns."""
    if A.shape[1] <= _NARROW_INPUTS:
        return block_entries(A), _TILE_COLUMNS
    entries = block_entries(A, in_cache=False)
    if isinstance(A, np.ndarray):  # Threads need several tiles.
        return min(entries, _DENSE_TILE_ROWS**2), _DENSE_TILE_ROWS
    return entries, _WIDE_TILE_COLUMNS


def _tiles(A: Array, B: Array) -> tuple[list[slice], list[slice]]:
    entries, most = _tile_size(A)
    rows = min(max(A.shape[0], 1), _TILE_ROWS)
    most = most if rows > FEW_ROWS else _TILE_COLUMNS
    columns = max(1, min(B.shape[0], most, entries // rows))
    return spans(A.shape[0], entries // columns), spans(B.shape[0], columns)


def _square_tiles(A: Array) -> list[slice]:
    return spans(A.shape[0], int(_tile_size(A)[0] ** 0.5))


def kernel_matrix(terms: Sequence[Term]) -> Array:
    """Return the weighted sum of kernel matrices, where the rows are."""
    _, _, first, second = terms[0]
    row_spans, column_spans = _tiles(first, second)
    same_rows = all(A is B for *_, A, B in terms)
    symmetric = same_rows and on_host(first) and len(row_spans) > 2
    if symmetric:
        row_spans = column_spans = _square_tiles(first)

    def tile(rows: slice, columns: slice) -> Array:
        total = None
        for weight, block, A, B in terms:
            part = block(take(A, rows), take(B, columns))
            if weight != 1:
                part *= weight
            if total is None:
                total = part
            else:
                total += part
        return total

    if len(row_spans) == len(column_spans) == 1:
        return tile(row_spans[0], column_spans[0])
    out = namespace(first).empty(
        (first.shape[0], second.shape[0]),
        dtype=first.dtype,
        device=None if on_host(first) else first.device,
    )

    def fill(place: tuple[slice, slice]) -> None:
        out[place] = part = tile(*place)
        if symmetric and place[0] != place[1]:
            out[place[::-1]] = part.T

    places = [
        (rows, columns)
        for rows, columns in product(row_spans, column_spans)
        if not symmetric or columns.start <= rows.start
    ]
    for_blocks(fill, places, _threaded(first, second, len(terms)))
    return out


def kernel_product(block: Block, A: Array, B: Array, weights: Vector) -> Vector:
    """Return ``block(A, B) @ weights`` on the host, without forming the matrix."""
    if A is B and on_host(A) and weights.ndim == 1 and len(weights) >= _SYMMETRIC_ROWS:
        return _symmetric_product(block, A, weights)
    if isinstance(A, np.ndarray) and len(A) == 1 and len(weights) <= _TILE_COLUMNS:
        return to_host(block(A, B) @ like(weights, A))  # One tile, found sooner.
    out = np.zeros((A.shape[0], *weights.shape[1:]))
    row_spans, column_spans = _tiles(A, B)
    parts = [(take(B, span), like(weights[span], A)) for span in column_spans]

    def fill(rows: slice) -> None:
        left = take(A, rows)
        for right, part in parts:
            out[rows] += to_host(block(left, right) @ part)

    for_blocks(fill, row_spans, _threaded(A, B))
    return out


def _symmetric_product(block: Block, A: Array, weights: Vector) -> Vector:
    """Return ``block(A, A) @ weights`` from the tiles up to the diagonal."""
    size, tiles = A.shape[0], _square_tiles(A)
    parts = [(span, take(A, span), like(weights[span], A)) for span in tiles]

    def panel(index: int) -> Vector:
        (rows, left, own), out = parts[index], np.zeros(tiles[index].stop)
        for columns, right, other in parts[: index + 1]:
            tile = block(left, right)
            out[rows] += tile @ other
            if columns != rows:
                out[columns] += own @ tile
        return out

    total = np.zeros(size)
    for part in map_blocks(panel, range(len(tiles))):
        total[: len(part)] += part
    return total
