"""The training rows, sorted, with equal rows merged into weights.

A fit then depends neither on the order of the rows, nor on whether a row is
repeated or has an integer weight.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from sklearn_rkbs._backend.arrays import Array, Indices, Vector, take, to_host
from sklearn_rkbs._backend.streams import Stream, select_rows
from sklearn_rkbs._checks import check_magnitude
from sklearn_rkbs._columns import refuse_times
from sklearn_rkbs._fit.inputs import gathered
from sklearn_rkbs._linalg.sparse import is_wide_and_sparse

# Sparse input up to this size is fitted as dense, which is faster and more exact.
_DENSE_COLUMNS = 2000
_DENSE_ENTRIES = 2**24
# Unless it is wide and fills at most this share, as the commonest words of texts do.
_THIN = 0.05
_SORTED_ENTRIES = 2**16


def check_weights(sample_weight: Any, n_samples: int) -> Vector:
    """Return checked sample weights as a vector."""
    if sample_weight is None:
        return np.ones(n_samples)
    if isinstance(sample_weight, str):
        raise ValueError(
            f"sample_weight must be the weights themselves, got {sample_weight!r}."
        )
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_samples, sample_weight)
    sample_weight = gathered(sample_weight, "sample_weight")
    refuse_times(sample_weight, "sample_weight")
    weights = to_host(
        check_array(sample_weight, ensure_2d=False, input_name="sample_weight")
    )
    if weights.shape != (n_samples,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, expected ({n_samples},)."
        )
    if weights.min() < 0:
        raise ValueError("sample_weight must not be negative.")
    if not weights.any():
        raise ValueError("Every sample weight is zero: at least one must be positive.")
    check_magnitude(weights, "sample_weight")
    return weights


def canonical(X: Array) -> Array:
    """Return sparse input as dense if it is narrow, and else as tidy CSR."""
    if not sparse.issparse(X):
        return X
    entries = X.shape[0] * X.shape[1]
    small = X.shape[1] <= _DENSE_COLUMNS and entries <= max(_DENSE_ENTRIES, 4 * X.nnz)
    if small and not (is_wide_and_sparse(X) and X.nnz <= _THIN * entries):
        return X.toarray()
    X = sparse.csr_array(X, copy=True)
    X.sum_duplicates()
    X.eliminate_zeros()
    X.indices, X.indptr = sparse.safely_cast_index_arrays(X, np.int32)
    return X


@dataclass(frozen=True)
class TrainingRows:
    """Distinct rows of positive weight, and how they stand for the user's rows."""

    X: Array
    #: Shape (n_rows, n_targets); class numbers for a classifier.
    y: Vector
    weights: Vector
    #: The number of each row's input among the distinct inputs.
    inputs: Indices
    #: For each of the user's rows, its row here, or -1 if its weight is 0.
    positions: Indices
    #: For each of the user's rows, its part of the weight of its row here.
    shares: Vector
    #: For each target, the squared error of the user's rows about the rows here.
    scatter: Vector

    @classmethod
    def merge(cls, X: Array, y: Vector, weights: Vector) -> TrainingRows:
        """Merge the rows that have the same input and the same targets."""
        kept = np.flatnonzero(weights)
        inputs = _ranks(X, kept)
        ranks = _refine(inputs.copy(), y, kept)
        # Distinct keys make the fast sort stable.
        order = np.argsort(ranks * len(kept) + np.arange(len(kept)))
        starts = np.diff(ranks[order], prepend=-1) > 0
        first, positions = order[starts], np.full(len(weights), -1)
        positions[kept[order]] = starts.cumsum() - 1
        merged = np.bincount(positions[kept], weights[kept])
        inputs = (np.diff(inputs[first], prepend=-1) > 0).cumsum() - 1
        shares = weights / merged[positions]
        X, y = select_rows(X, kept[first]), y[kept[first]]
        for column in y.T:
            check_magnitude(column, "y")
        return cls(X, y, merged, inputs, positions, shares, np.zeros(y.shape[1]))

    def pooled(self) -> TrainingRows:
        """Return a row for each distinct input, with the mean of its targets.

        The squared loss changes only by a constant. Huge coefficients of opposite
        sign at one input, which would cancel in a prediction, never arise.
        """
        if self.inputs[-1] == len(self.inputs) - 1:
            return self
        first = np.flatnonzero(np.diff(self.inputs, prepend=-1))
        weights = np.add.reduceat(self.weights, first)
        parts = self.weights / weights[self.inputs]
        deviations = self.y - self.y[first][self.inputs]
        means = self.y[first] + np.add.reduceat(parts[:, None] * deviations, first)
        return TrainingRows(
            X=select_rows(self.X, first),
            y=means,
            weights=weights,
            inputs=np.arange(len(first)),
            positions=np.where(self.positions < 0, -1, self.inputs[self.positions]),
            shares=self.shares * parts[self.positions],
            scatter=self.weights @ (self.y - means[self.inputs]) ** 2,
        )

    def distribute(self, coefficients: Vector) -> Vector:
        """Share each row of coefficients among the user's rows that it stands for."""
        return coefficients[self.positions] * self.shares[:, None]


def _ranks(X: Array, rows: Indices) -> Indices:
    """Return numbers that sort the rows, and are equal for equal rows alone."""
    if not sparse.issparse(X):
        return _refine(np.zeros(len(rows), np.intp), X, rows)
    words = _sorting_words(X)
    keys = np.empty(len(rows), dtype=object)
    for k, row in enumerate(rows):
        keys[k] = words[X.indptr[row] : X.indptr[row + 1]].tobytes() + b"\x80"
    inverse = np.unique(keys, return_inverse=True)[1]
    return np.searchsorted(np.sort(inverse), inverse)


def _sorting_words(X: Array) -> Vector:
    """Return two words for each entry, whose bytes sort rows as dense rows sort.

    An early negative entry comes first and an early positive one last. The end of a
    row, which stands for zeros, belongs between them at the byte 0x80.
    """
    columns, bits = X.indices.astype(np.uint64), X.data.view(np.uint64)
    positive = X.data > 0
    words = [np.where(positive, ~columns, columns), np.where(positive, bits, ~bits)]
    return np.column_stack(words).astype(">u8")


def _refine(ranks: Indices, X: Array, rows: Indices) -> Indices:
    """Break ties by one column after another, looking only at rows that still tie.

    A rank is the number of rows that come strictly before.
    """
    tied, start = np.arange(len(rows)), 0
    while start < X.shape[1]:
        tied = tied[np.bincount(ranks[tied])[ranks[tied]] > 1]
        if not len(tied):
            break
        # The first column tells most rows apart. Few others can go all at once.
        stop = start + 1 + (start > 0) * (_SORTED_ENTRIES // len(tied))
        values = _entries(X, rows[tied], slice(start, min(stop, X.shape[1])))
        # Gaps are equal to each other, and sort last.
        keys = _sorting_keys(ranks[tied], np.fmin(values, np.finfo(np.float64).max))
        order, places, start = keys.argsort(), np.arange(len(tied)), stop
        tied, keys, old = tied[order], keys[order], ranks[tied[order]]
        new_rank = np.append(True, old[1:] != old[:-1])
        new_key = np.append(True, keys[1:] != keys[:-1])
        ranks[tied] += np.maximum.accumulate(places * new_key)
        ranks[tied] -= np.maximum.accumulate(places * new_rank)
    return ranks


def _sorting_keys(ranks: Indices, values: Vector) -> Vector:
    """Return a key for each row that sorts by its rank and then by its values."""
    if values.shape[1] == 1:  # Complex numbers sort by their real parts first.
        return ranks + 1j * values[:, 0] if ranks.any() else values[:, 0]
    bits = (values + 0.0).view(np.int64)  # The sum turns -0 into 0.
    words = np.empty((len(ranks), 1 + values.shape[1]), ">i8")
    words[:, 0], words[:, 1:] = ranks, bits ^ ((bits >> 63) | np.int64(-(2**63)))
    return words.view(f"S{8 * words.shape[1]}")[:, 0]


def _entries(X: Array, rows: Indices, columns: slice) -> Vector:
    """Return part of some columns on the host, and read no more than that."""
    if isinstance(X, Stream):
        return take(X.select(rows), columns, axis=1)
    part = take(X, columns, axis=1)
    return to_host(part[rows] if isinstance(X, np.ndarray) else take(part, rows))
