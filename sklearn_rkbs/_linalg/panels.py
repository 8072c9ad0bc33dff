"""Kernel matrices too large to keep whole, kept as the lower triangle of each cell.

The cells are a partition of the rows, and the kernels are 0 between them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from sklearn_rkbs._backend.arrays import (
    Array,
    Indices,
    Vector,
    like,
    on_host,
    take,
    to_numpy,
)
from sklearn_rkbs._backend.threads import STORED_BYTES, for_blocks, map_blocks, spans
from sklearn_rkbs._linalg.compiled import compiled
from sklearn_rkbs._linalg.elementwise import diagonal_of
from sklearn_rkbs._linalg.gram import DIRECT_ROWS, BlockGram, Gram, KernelGram
from sklearn_rkbs._linalg.preconditioners import Attempt, Inverse

#: The squared sizes of the cells may sum to this: their triangles fit in float32.
MOST_ENTRIES = 2 * STORED_BYTES // 4
# The rows of a panel. Two threads share the panels of each of so many rows.
_PANEL_ROWS, _GROUP_ROWS = 128, 4096
# A row with this many times the ridge of the others has no say.
_ABSENT = 1e12


def rows_by_cell(cells: Vector) -> list[Indices]:
    """Return the rows of each cell, given the cell of each row."""
    return [np.flatnonzero(cells == cell) for cell in np.unique(cells)]


class _Triangle(BlockGram):
    """A symmetric matrix, held as panels of rows that end at the diagonal."""

    def __init__(self, gram: KernelGram) -> None:
        self.gram, self.size, self.single = gram, gram.size, gram.single
        self.spans = spans(self.size, _PANEL_ROWS)[::-1]  # The longest goes first.
        self.on_host = on_host(gram.bands[0][2])
        self.panels = map_blocks(
            lambda span: gram.block(span, slice(span.stop)), self.spans, self.on_host
        )

    @cached_property
    def stored_diagonal(self) -> Vector:
        parts = zip(self.panels[::-1], self.spans[::-1], strict=True)
        return np.concatenate([diagonal_of(panel, span.start) for panel, span in parts])

    def multiply(self, values: Vector, columns: Indices | None = None) -> Vector:
        if columns is not None:
            return self.gram.multiply(values, columns)
        x, count = like(values, self.panels[0]), 2 * (self.size // _GROUP_ROWS + 1)

        def group(first: int) -> Vector:
            out = np.zeros(values.shape)
            parts = self.spans[first::count], self.panels[first::count]
            for span, panel in zip(*parts, strict=True):
                if self.on_host and x.ndim == 1:
                    _add_both_products(panel, x, out)
                else:
                    out[span] += to_numpy(panel @ x[: span.stop, ...])
                    out[: span.start] += to_numpy(panel.T @ x[span, ...])[: span.start]
            return out

        return np.sum(map_blocks(group, range(count), self.on_host), axis=0)

    def restrict(self, rows: Indices | None) -> Gram:
        return self if rows is None else self.gram.restrict(rows)

    def block(self, rows: Indices | None, columns: Indices | None) -> Array:
        if columns is not None or rows is None or not self.on_host:
            return self.gram.block(rows, columns)
        out = np.empty((len(rows), self.size), self.panels[0].dtype)
        for_blocks(lambda panel: _copy_rows(panel, rows, out), self.panels)
        return out


@partial(compiled, reordered=True)
def _add_both_products(panel: Vector, x: Vector, out: Vector) -> None:
    """Add the products of a panel and of its mirror image, reading it once."""
    (rows, stop), zero = panel.shape, panel.dtype.type(0)
    start, mirrored = stop - rows, np.zeros(stop, panel.dtype)
    for i in range(0, rows, 2):  # Two at a time halve the work on ``mirrored``.
        k = min(i + 1, rows - 1)
        first, second, a, b = zero, zero, x[start + i], x[start + k] if k > i else zero
        for j in range(stop):
            first, second = first + panel[i, j] * x[j], second + panel[k, j] * x[j]
            mirrored[j] += a * panel[i, j] + b * panel[k, j]
        out[start + i] += first
        out[start + k] += second if k > i else zero
    for j in range(start):
        out[j] += mirrored[j]


@compiled
def _copy_rows(panel: Vector, rows: Indices, out: Vector) -> None:
    """Write what a panel holds of some rows: as its own rows, and as its columns."""
    height, stop = panel.shape
    start = stop - height
    for k, row in enumerate(rows):
        if row < start:
            for i in range(height):
                out[k, start + i] = panel[i, row]
        elif row < stop:
            for j in range(stop):
                out[k, j] = panel[row - start, j]


class _StoredCells(Gram):
    """The triangle of each cell, plus the low-rank term that joins the cells."""

    def __init__(self, gram: CellGram) -> None:
        self.gram, self.size, self.single = gram, gram.size, gram.single
        self.parts = [
            (rows, _Triangle(gram.of_cell(rows))) for rows in rows_by_cell(gram.cells)
        ]
        self.threaded = self.parts[0][1].on_host

    @property
    def mean_diagonal(self) -> float:
        return self.gram.mean_diagonal

    def multiply(self, values: Vector, columns: Indices | None = None) -> Vector:
        if columns is not None:
            values = np.bincount(columns, values, self.size)
        out = (self.gram.low_rank * self.gram.signs) @ (self.gram.low_rank.T @ values)
        for rows, triangle in self.parts:
            out[rows] += triangle.multiply(values[rows])
        return out

    def restrict(self, rows: Indices | None) -> Gram:
        return self if rows is None else _Submatrix(self, rows)

    @property
    def blockwise(self) -> BlockGram | None:
        (_, triangle), *others = self.parts
        return None if others or self.gram.signs.size else triangle

    def inverses(self, ridge: Vector) -> Iterator[Attempt]:
        # The low-rank term is left to the iteration, at about a step for each band.
        ladders = [triangle.inverses(ridge[rows]) for rows, triangle in self.parts]
        attempts = map_blocks(next, ladders, self.threaded)
        while True:
            inverses, budgets, doubts = zip(*attempts, strict=True)
            yield Attempt(self._joined(inverses), max(budgets), all(doubts))
            better = [next(ladder, None) for ladder in ladders]
            if not any(better):
                return
            attempts = [new or old for new, old in zip(better, attempts, strict=True)]

    def _joined(self, inverses: tuple[Inverse, ...]) -> Inverse:
        # An inverse outlives the triangles.
        cells, threaded = [rows for rows, _ in self.parts], self.threaded

        def solve(values: Vector) -> Vector:
            out = np.empty_like(values)

            def fill(k: int) -> None:
                out[cells[k]] = inverses[k](values[cells[k]])

            for_blocks(fill, range(len(cells)), threaded)
            return out

        return solve


class _Submatrix(Gram):
    """Some rows and the same columns of an operator, which is not copied."""

    def __init__(self, gram: Gram, rows: Indices) -> None:
        self.gram, self.rows, self.size, self.single = (
            gram,
            rows,
            len(rows),
            gram.single,
        )

    @property
    def mean_diagonal(self) -> float:
        return self.gram.mean_diagonal

    def multiply(self, values: Vector, columns: Indices | None = None) -> Vector:
        at = self.rows if columns is None else self.rows[columns]
        return self.gram.multiply(values, at)[self.rows]

    def restrict(self, rows: Indices | None) -> Gram:
        return self if rows is None else _Submatrix(self.gram, self.rows[rows])

    def inverses(self, ridge: Vector) -> Iterator[Attempt]:
        # A large enough ridge takes the other rows out of the system.
        padded = np.full(self.gram.size, _ABSENT * (ridge.max() + self.mean_diagonal))
        padded[self.rows] = ridge
        for attempt in self.gram.inverses(padded):
            inverse = partial(_on_rows, attempt.inverse, self.rows, len(padded))
            yield attempt._replace(inverse=inverse)


def _on_rows(inverse: Inverse, rows: Indices, size: int, values: Vector) -> Vector:
    return inverse(np.bincount(rows, values, size))[rows]


@dataclass
class CellGram(KernelGram):
    """A ``KernelGram`` whose kernels are 0 between rows of different cells."""

    #: The cell of each row.
    cells: Vector
    _stored: Gram | None = field(default=None, init=False, repr=False)

    def multiply(self, values: Vector, columns: Indices | None = None) -> Vector:
        if self._stored is None:
            return super().multiply(values, columns)
        return self._stored.multiply(values, columns)

    def restrict(self, rows: Indices | None) -> Gram:
        sizes = np.unique(self.cells, return_counts=True)[1]
        entries = sizes @ sizes * (1 if self.single else 2)
        count = self.size if rows is None else len(rows)
        # Only a triangle of one cell could be larger than the whole of these rows.
        smaller = len(sizes) == 1 and 2 * count**2 < self.size**2 <= MOST_ENTRIES / 2
        if self.size <= DIRECT_ROWS and (self._stored or 2 * count**2 > self.size**2):
            self._stored = self._stored or super().restrict(None)
        elif count <= DIRECT_ROWS or smaller or entries > MOST_ENTRIES:
            return super().restrict(rows)
        # The rows that have curvature change from step to step, so all are kept.
        self._stored = self._stored or _StoredCells(replace(self))  # No cycle.
        return self._stored.restrict(rows)

    def of_cell(self, rows: Indices) -> KernelGram:
        """Return the sum of the kernels at these rows, less the low-rank term."""
        bands = [(weight, kernel, take(Z, rows)) for weight, kernel, Z in self.bands]
        return KernelGram(bands, np.zeros((len(rows), 0)), np.zeros(0))
