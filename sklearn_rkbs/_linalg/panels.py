"""Kernel matrices too large to keep whole, kept as the lower triangle of each cell.

The cells are a partition of the rows, and the kernels are 0 between them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from sklearn_rkbs._backend.arrays import Array, Indices, Vector, like, take, to_host
from sklearn_rkbs._backend.threads import STORED_BYTES, spans
from sklearn_rkbs._linalg.gram import (
    DIRECT_ROWS,
    Attempt,
    BlockGram,
    Gram,
    Inverse,
    KernelGram,
)

#: The squared sizes of the cells may sum to this: their triangles fit in float32.
MOST_ENTRIES = 2 * STORED_BYTES // 4
# A panel of this many rows is still in the cache when its transpose is applied.
_PANEL_ROWS = 128
# A row with this many times the ridge of the others has no say.
_ABSENT = 1e12


def rows_by_cell(cells: Vector) -> list[Indices]:
    """Return the rows of each cell, given the cell of each row."""
    return [np.flatnonzero(cells == cell) for cell in np.unique(cells)]


class _Triangle(BlockGram):
    """A symmetric matrix, held as panels of rows that end at the diagonal."""

    def __init__(self, gram: KernelGram) -> None:
        self.gram, self.size, self.single = gram, gram.size, gram.single
        numbers = np.arange(self.size)
        self.panels = [
            (span, gram.block(numbers[span], numbers[: span.stop]))
            for span in spans(self.size, _PANEL_ROWS)
        ]

    def multiply(self, values: Vector, columns: Indices | None = None) -> Vector:
        if columns is not None:
            return self.gram.multiply(values, columns)
        out, x = np.zeros(self.size), like(values, self.panels[0][1])
        for span, panel in self.panels:
            out[span] += to_host(panel @ x[: span.stop])
            out[: span.start] += to_host(x[span] @ panel)[: span.start]
        return out

    def restrict(self, rows: Indices | None) -> Gram:
        return self if rows is None else self.gram.restrict(rows)

    def block(self, rows: Indices | None, columns: Indices | None) -> Array:
        first = self.panels[0][1]
        if rows is not None or columns is None or not isinstance(first, np.ndarray):
            return self.gram.block(rows, columns)
        # Above the diagonal, a column is read from the row of the same number.
        out = np.empty((len(columns), self.size), first.dtype)
        for span, panel in self.panels:
            before = np.flatnonzero(columns < span.stop)
            out[before, span] = panel.take(columns[before], axis=1).T
            own = before[columns[before] >= span.start]
            out[own, : span.start] = panel[columns[own] - span.start, : span.start]
        return out.T


class _StoredCells(Gram):
    """The triangle of each cell, plus the low-rank term that joins the cells."""

    def __init__(self, gram: "CellGram") -> None:
        self.gram, self.size, self.single = gram, gram.size, gram.single
        self.parts = [
            (rows, _Triangle(gram.of_cell(rows))) for rows in rows_by_cell(gram.cells)
        ]

    @property
    def mean_diagonal(self) -> float:
        return self.gram.mean_diagonal

    def multiply(self, values: Vector, columns: Indices | None = None) -> Vector:
        if columns is not None:
            values = np.bincount(columns, values, self.size)
        out = self.gram.low_rank @ (self.gram.signs * (values @ self.gram.low_rank))
        for rows, triangle in self.parts:
            out[rows] += triangle.multiply(values[rows])
        return out

    def restrict(self, rows: Indices | None) -> Gram:
        return self if rows is None else _Submatrix(self, rows)

    def inverses(self, ridge: Vector) -> Iterator[Attempt]:
        # The low-rank term is left to the iteration, at about a step for each band.
        ladders = [triangle.inverses(ridge[rows]) for rows, triangle in self.parts]
        attempts = [next(ladder) for ladder in ladders]
        while True:
            inverses, budgets = zip(*attempts, strict=True)
            yield self._joined(inverses), max(budgets)
            better = [next(ladder, None) for ladder in ladders]
            if not any(better):
                return
            attempts = [new or old for new, old in zip(better, attempts, strict=True)]

    def _joined(self, inverses: tuple[Inverse, ...]) -> Inverse:
        cells = [rows for rows, _ in self.parts]  # An inverse outlives the triangles.

        def solve(values: Vector) -> Vector:
            out = np.empty_like(values)
            for rows, inverse in zip(cells, inverses, strict=True):
                out[rows] = inverse(values[rows])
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
        for inverse, budget in self.gram.inverses(padded):
            yield partial(_on_rows, inverse, self.rows, len(padded)), budget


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
        if count <= DIRECT_ROWS or smaller or entries > MOST_ENTRIES:
            return super().restrict(rows)
        # The rows that have curvature change from step to step, so all are kept.
        self._stored = self._stored or _StoredCells(replace(self))  # No cycle.
        return self._stored.restrict(rows)

    def of_cell(self, rows: Indices) -> KernelGram:
        """Return the sum of the kernels at these rows, less the low-rank term."""
        bands = [(weight, kernel, take(Z, rows)) for weight, kernel, Z in self.bands]
        return KernelGram(bands, np.zeros((len(rows), 0)), np.zeros(0))
