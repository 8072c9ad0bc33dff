"""Tall matrices whose rows are a function of the rows of the data."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar

import numpy as np
from scipy import sparse

from sklearn_rkbs._backend.arrays import (
    Array,
    Indices,
    Lazy,
    Vector,
    like,
    take,
    to_host,
    with_precision,
)
from sklearn_rkbs._backend.streams import (
    RowFunction,
    is_remote,
    map_rows,
    select_rows,
    sum_rows,
)
from sklearn_rkbs._backend.threads import STORED_BYTES, blas_threads, block_entries
from sklearn_rkbs._linalg.elementwise import cosines_and_sines, shifted_cosines
from sklearn_rkbs._linalg.running import RunningMoment, RunningSum
from sklearn_rkbs._linalg.sparse_moment import SparseMoment

#: Beyond this many rows, a kernel matrix in float32 is too large to keep.
MANY_ROWS = int((STORED_BYTES / 4) ** 0.5)
#: Up to this many rows a column, working sets on a stored matrix are the faster.
TALL_RATIO = 40
# Work in the space of the columns holds about five square matrices of this order.
_MOST_COLUMNS = 2**13
# A square matrix of this order is factored in some tens of milliseconds.
_FEW_COLUMNS = 1500
#: A block of fewer rows is mostly overhead.
LEAST_BLOCK_ROWS = 32
# Wider products keep BLAS's own threads busy, and their results are large.
_THREADED_COLUMNS = 512
# Skipping rows pays up to this share of nonzero values. A computed row costs far more
# than gathering its source; a stored one is faster read in place.
_SKIP_COMPUTED, _SKIP_STORED = 0.9, 0.1


@dataclass(frozen=True)
class RowMatrix:
    """The matrix ``compute(source)``, or ``source`` itself if ``compute`` is None.

    Only a block of computed rows exists at a time. A source that is a stream needs
    a ``compute``.
    """

    source: Array
    width: int
    compute: Callable[[Array], Array] | None = None
    single: bool = False

    #: Whether ``compute`` is fastest on blocks that fit the cache.
    _in_cache: ClassVar[bool] = True

    @property
    def size(self) -> int:
        """The number of rows."""
        return int(self.source.shape[0])

    @property
    def tall(self) -> bool:
        """Whether work in the space of the columns is cheap beside a pass."""
        storable = 4 * self.size * self.width <= STORED_BYTES
        many = self.size > max(MANY_ROWS, (TALL_RATIO if storable else 2) * self.width)
        return self.width <= _MOST_COLUMNS and (many or is_remote(self.source))

    @property
    def narrow(self) -> bool:
        """Whether work in the space of the columns is affordable at all."""
        return self.width <= min(max(2 * self.size, _FEW_COLUMNS), _MOST_COLUMNS)

    @property
    def is_sparse(self) -> bool:
        """Whether it is stored as a sparse matrix."""
        return self.compute is None and sparse.issparse(self.source)

    def stored(self) -> RowMatrix:
        """Return the matrix computed once and for all, if it is small enough."""
        size = self.size * self.width * (4 if self.single else 8)
        if self.compute is None or size > STORED_BYTES or is_remote(self.source):
            return self
        return RowMatrix(self.rows(None), self.width, None, self.single)

    @cached_property
    def halved(self) -> RowMatrix:
        """The same matrix in float32; a tall one needs all its digits."""
        if self.tall:
            return self
        if self.compute is None:
            return RowMatrix(with_precision(self.source, True), self.width, None, True)
        return replace(self, single=True).stored()

    @cached_property
    def by_columns(self) -> Array:
        """A stored, sparse matrix in CSC form."""
        return sparse.csc_array(self.source)

    @cached_property
    def transposed(self) -> RowMatrix:
        """The transpose of a stored matrix."""
        source = self.by_columns if self.is_sparse else self.source
        return RowMatrix(source.T, self.size, None, self.single)

    @cached_property
    def running_sum(self) -> RunningSum:
        """``transposed_dot``, for vectors that each differ little from the last."""
        return RunningSum(replace(self).sparse_sum)  # A copy makes no cycle.

    @cached_property
    def running_moment(self) -> RunningMoment:
        """``moment``, for weights that each differ little from the last."""
        return RunningMoment(replace(self).moment)

    def rows(self, rows: Indices | slice | None) -> Array:
        """Return the given rows as an array."""
        source = self.source
        if isinstance(source, Lazy) and not isinstance(rows, slice):
            source = select_rows(source, rows)
        else:
            source = take(source, rows)
        if self.compute is None or source.shape[0] == 0:
            return self._block(source)
        return map_rows(source, self._block, self._step(self._in_cache))

    def restrict(self, rows: Indices | None) -> RowMatrix:
        """Return the matrix of the given rows."""
        if rows is None:
            return self
        return replace(self, source=select_rows(self.source, rows))

    def select(self, columns: Indices) -> RowMatrix:
        """Return the matrix of the given columns."""
        compute = self.compute
        if compute is None:
            source = take(self.source, columns, axis=1)
            return replace(self, source=source, width=len(columns))
        return replace(
            self,
            compute=lambda block: take(compute(block), columns, axis=1),
            width=len(columns),
        ).stored()

    def dot(self, coefficients: Vector) -> Vector:
        """Return ``matrix @ coefficients``."""
        block = self._block
        coefficients = like(coefficients, self._block_like())
        return to_host(
            map_rows(self.source, lambda X: block(X) @ coefficients, self._light_step)
        )

    def transposed_dot(self, values: Vector) -> Vector:
        """Return ``matrix.T @ values``."""
        if self.tall and values.ndim == 1:
            return self.running_sum(values)
        return self._sum_of_rows(values)

    def moment(self, weights: Vector) -> Array:
        """Return ``matrix.T @ diag(weights) @ matrix``, where the data is."""
        if self.is_sparse:
            rows = np.flatnonzero(weights)
            kept = self if len(rows) == self.size else self.restrict(rows)
            return kept._sparse_moment(weights[rows])
        block = self._block

        def part(X: Array, weights: Vector) -> Array:
            if sparse.issparse(rows := block(X)):
                return SparseMoment(rows)(weights)
            scaled = rows * like(np.sqrt(weights[:, None]), rows)
            return with_precision(scaled.T @ scaled, False)

        # Each block's result is mirrored, converted and added, which a short one would
        # not repay.
        source, step = self.source, max(self._step(in_cache=False), 2 * self.width)
        if not weights.all() and weights.any():
            support = np.flatnonzero(weights)
            if self.compute is None:
                # Gather stored rows a block at a time, so as not to copy them all.
                numbers = support[:, None]
                return sum_rows(
                    numbers,
                    lambda rows, w: part(take(source, rows[:, 0]), w),
                    step,
                    weights[support],
                    threaded=False,
                )
            source, weights = select_rows(source, support), weights[support]
        if threaded := self.width < _THREADED_COLUMNS:
            step = min(step, max(self.size // 2 + 1, 2 * self.width))
        with nullcontext() if threaded else blas_threads():
            return sum_rows(source, part, step, weights, threaded)

    def column_lengths(self) -> Vector:
        """Return the Euclidean length of each column."""
        block = self._block

        def part(X: Array, ones: Vector) -> Array:
            rows = block(X)
            return (rows * rows).T @ like(ones, rows)

        step, ones = self._step(in_cache=False), np.ones(self.size)
        if self.is_sparse:
            step = self.size
        return np.sqrt(to_host(sum_rows(self.source, part, step, ones)))

    def sparse_sum(self, values: Vector) -> Vector:
        """Return ``matrix.T @ values``, skipping rows of value 0 where that pays."""
        support = np.flatnonzero(values)
        if not len(support):
            return np.zeros(self.width)
        if (
            len(support)
            < (_SKIP_COMPUTED if self.compute else _SKIP_STORED) * self.size
        ):
            return self.restrict(support)._sum_of_rows(values[support])
        return self._sum_of_rows(values)

    def _sum_of_rows(self, values: Vector) -> Vector:
        block = self._block

        def part(X: Array, values: Vector) -> Array:
            rows = block(X)
            return with_precision(rows.T @ like(values, rows), False)

        return to_host(sum_rows(self.source, part, self._light_step, values))

    @cached_property
    def _sparse_moment(self) -> SparseMoment:
        return SparseMoment(self.source)

    @property
    def _block(self) -> RowFunction:
        """The function of a block of the source. It holds no data, so it can travel."""
        return partial(_block, self.compute, self.single)

    def _block_like(self) -> Array:
        """Return an array with the library, device and precision of a block."""
        if isinstance(self.source, Lazy) or sparse.issparse(self.source):
            return with_precision(np.zeros(0), self.single)
        return with_precision(take(self.source, slice(0, 0)), self.single)

    @property
    def _light_step(self) -> int:
        return self.size if self.compute is None else self._step(in_cache=True)

    def _step(self, in_cache: bool) -> int:
        entries = block_entries(self.source, in_cache)
        return max(entries // max(self.width, 1), LEAST_BLOCK_ROWS)


def _block(compute: Callable[[Array], Array] | None, single: bool, X: Array) -> Array:
    return with_precision(compute(X) if compute else X, single)


#: Gives the phases of a block of rows at the given frequencies.
type Phases = Callable[[Vector, Array], Array]


@dataclass(frozen=True, kw_only=True)
class FourierFeatures(RowMatrix):
    """The cosines of ``phases(frequencies, source)`` beside their sines.

    a cos(u) + b sin(u) is one shifted cosine, so a product with a vector needs half
    the features, and none of a pair whose coefficients are 0.
    """

    phases: Phases
    frequencies: Vector

    @classmethod
    def of(cls, X: Array, phases: Phases, frequencies: Vector) -> FourierFeatures:
        """Return the features of the rows of X."""
        compute = partial(_fourier_features, phases, frequencies)
        return cls(
            X, 2 * len(frequencies), compute, phases=phases, frequencies=frequencies
        )

    def select(self, columns: Indices) -> RowMatrix:
        cosines, sines = np.array_split(columns, 2)
        if not np.array_equal(cosines + len(self.frequencies), sines):
            return super().select(columns)
        kept = self.of(self.source, self.phases, self.frequencies[cosines])
        return replace(kept, single=self.single).stored()

    def dot(self, coefficients: Vector) -> Vector:
        if coefficients.size != self.width:
            return super().dot(coefficients)
        a, b = coefficients.reshape(2, -1)
        used = np.flatnonzero(sizes := np.hypot(a, b))
        phases = partial(self.phases, self.frequencies[used])
        shifts, sizes = -np.arctan2(b, a)[used], sizes[used]

        def values(X: Array) -> Array:
            cosines = shifted_cosines(phases(X), shifts)
            return cosines @ like(sizes, cosines)

        total = to_host(map_rows(self.source, values, self._light_step))
        return total.reshape(-1, *coefficients.shape[1:])


def _fourier_features(phases: Phases, frequencies: Vector, X: Array) -> Array:
    return cosines_and_sines(phases(frequencies, X))


def systematic_sample(weights: Vector, count: int) -> tuple[Indices, Vector]:
    """Return at most ``count`` rows that stand for all, and the share of each."""
    if len(weights) <= count:
        return np.arange(len(weights)), weights / weights.sum()
    levels = (np.arange(count) + 0.5) / count * weights.sum()
    rows, repeats = np.unique(weights.cumsum().searchsorted(levels), return_counts=True)
    return rows, repeats / count
