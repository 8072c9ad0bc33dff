"""Kernel matrices and their products with vectors, tile by tile."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Protocol, TypeAlias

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
from sklearn_rkbs._backend.threads import block_entries, for_blocks, spans

#: Gives the kernel matrix between two sets of rows.
Block: TypeAlias = Callable[[Array, Array], Array]
#: A weight, a kernel, and the rows on its left and on its right.
Term: TypeAlias = tuple[float, Block, Array, Array]


class Pairwise(Protocol):
    """A kernel on embedded rows."""

    def block(self, A: Array, B: Array) -> Array:
        """Return its matrix."""

    def product(self, A: Array, B: Array, weights: Vector) -> Vector:
        """Return its matrix times the weights."""


def _threaded(A: Array, B: Array) -> bool:
    return on_host(A) and A.shape[0] * B.shape[0] * max(A.shape[1], 16) > 2**23


def _tiles(A: Array, B: Array) -> tuple[list[slice], list[slice]]:
    # Wide rows make each tile a matrix product, which wants size more than cache.
    entries = block_entries(A, in_cache=A.shape[1] <= 64)
    columns = max(1, min(B.shape[0], entries // min(max(A.shape[0], 1), 128), 2**16))
    if A.shape[1] > 64:
        columns = min(columns, 2048)
    return spans(A.shape[0], entries // columns), spans(B.shape[0], columns)


def kernel_matrix(terms: Sequence[Term]) -> Array:
    """Return the weighted sum of kernel matrices, where the rows are."""
    _, _, first, second = terms[0]
    row_spans, column_spans = _tiles(first, second)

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
        out[place] = tile(*place)

    for_blocks(fill, list(product(row_spans, column_spans)), _threaded(first, second))
    return out


def kernel_product(block: Block, A: Array, B: Array, weights: Vector) -> Vector:
    """Return ``block(A, B) @ weights`` on the host, without forming the matrix."""
    out = np.zeros((A.shape[0], *weights.shape[1:]))
    row_spans, column_spans = _tiles(A, B)
    parts = [(take(B, span), like(weights[span], A)) for span in column_spans]

    def fill(rows: slice) -> None:
        left = take(A, rows)
        for right, part in parts:
            out[rows] += to_host(block(left, right) @ part)

    for_blocks(fill, row_spans, _threaded(A, B))
    return out
