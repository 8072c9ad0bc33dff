"""Entries of the Gram matrix that one working set leaves for the next.

Free rows stay in the set and move in every round, so their entries are worth keeping.
"""

import numpy as np

from sklearn_rkbs._backend.arrays import Indices, Vector, on_host, to_host
from sklearn_rkbs._backend.threads import for_blocks, spans
from sklearn_rkbs._linalg.compiled import compiled
from sklearn_rkbs._linalg.elementwise import plain
from sklearn_rkbs._linalg.gram import BlockGram

# A smaller matrix is computed anew faster than its rows are replaced.
_WORTH_HOLDING = 400
# The memory for held columns, about the size of libsvm's cache.
_COLUMN_BYTES = 2**27


class HeldBlock:
    """The matrix of a working set, in which new rows take the places of old ones."""

    def __init__(self, gram: BlockGram) -> None:
        self.gram, self.rows = gram, np.zeros(0, np.intp)
        #: Its top left corner belongs to ``rows``.
        self.matrix: Vector = np.zeros((0, 0))

    def hold(self, wanted: Indices) -> None:
        """Make ``rows`` the wanted ones, in some order."""
        size, old = len(wanted), self.rows[: len(wanted)]
        if size >= _WORTH_HOLDING:
            stays = np.isin(old, wanted, kind="table")
            if 3 * np.count_nonzero(stays) >= 2 * size:
                self._replace(stays, wanted[~np.isin(wanted, old, kind="table")])
                return
        rows = wanted if size < self.gram.size else None
        self.rows, self.matrix = wanted, self._block(rows, rows)

    def _replace(self, stays: Vector, fresh: Indices) -> None:
        """Put the fresh rows where the old ones do not stay, and then after them."""
        known, size = len(stays), int(stays.sum()) + len(fresh)
        if size > len(self.matrix):
            # Rows a power of 2 apart would compete for the same lines of the cache.
            corner, room = self.matrix[:known, :known], (size + size // 4) | 16
            self.matrix = np.empty((room, room), corner.dtype)
            self.matrix[:known, :known] = corner
        places = np.append(np.flatnonzero(~stays), np.arange(known, size))
        self.rows = np.resize(self.rows, size)
        self.rows[places] = fresh
        if len(fresh):
            _write_cross(self.matrix, places, self._block(self.rows, fresh))

    def _block(self, rows: Indices | None, columns: Indices | None) -> Vector:
        block = self.gram.block(rows, columns)
        return plain(block if on_host(block) else to_host(block))


@compiled
def _write_cross(matrix: Vector, places: Indices, columns: Vector) -> None:
    """Write columns and their mirror images, by bands of rows that stay in cache."""
    for start in range(0, len(columns), 16):
        for k, place in enumerate(places):
            for i in range(start, min(start + 16, len(columns))):
                matrix[i, place] = matrix[place, i] = columns[i, k]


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
