"""Weighted sums of outer products of sparse rows. SciPy's product takes far longer."""

import numpy as np
from scipy import sparse

from sklearn_rkbs._backend.arrays import Array, Indices, Vector
from sklearn_rkbs._backend.threads import for_blocks, spans
from sklearn_rkbs._linalg.compiled import compiled, mirror

# So many entries repay threads, which take so many rows of the result at a time.
_THREADED_ENTRIES, _BLOCK_ROWS = 20_000, 64


class SparseMoment:
    """The map from weights to ``matrix.T @ diag(weights) @ matrix``, which is dense."""

    def __init__(self, matrix: Array) -> None:
        self.rows = rows = sparse.csr_array(matrix).sorted_indices()
        numbered = np.arange(rows.nnz, dtype=rows.indptr.dtype), rows.indices
        #: For each entry of each column, its place among the entries of ``rows``.
        self.places = sparse.csr_array((*numbered, rows.indptr), rows.shape).tocsc()

    def __call__(self, weights: Vector) -> Vector:
        rows, places, width = self.rows, self.places, self.rows.shape[1]
        by_column = places.indptr, places.indices, places.data
        by_row = rows.indptr, rows.indices, rows.data, np.array(weights)
        out = np.zeros((width, width))
        for_blocks(
            lambda span: _add_squares(*by_column, *by_row, span.start, out[span]),
            spans(width, _BLOCK_ROWS),
            rows.nnz > _THREADED_ENTRIES,
        )
        mirror(out)
        return out


@compiled
def _add_squares(
    column_starts: Indices,
    rows: Indices,
    places: Indices,
    starts: Indices,
    columns: Indices,
    entries: Vector,
    weights: Vector,
    first: int,
    upper: Vector,
) -> None:
    """Fill rows of the upper triangle one at a time, so that each stays in cache."""
    for j, out in enumerate(upper, first):
        for entry in range(column_starts[j], column_starts[j + 1]):
            i, place = rows[entry], places[entry]
            factor = weights[i] * entries[place]
            # Unsigned places need no check for counting from the end.
            for k in range(np.uintp(place), np.uintp(starts[i + 1])):
                out[np.uintp(columns[k])] += factor * entries[k]
