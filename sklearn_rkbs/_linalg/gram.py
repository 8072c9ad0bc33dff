"""Positive semidefinite operators with a row per observation, and their inverses."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import sparse

from sklearn_rkbs._backend.arrays import (
    Array,
    Indices,
    Vector,
    is_single,
    like,
    on_host,
    take,
    to_host,
    with_precision,
)
from sklearn_rkbs._backend.threads import STORED_BYTES, block_entries, spans
from sklearn_rkbs._linalg.elementwise import (
    diagonal_of,
    inner_products,
    squared_lengths,
    submatrix,
)
from sklearn_rkbs._linalg.factors import Cholesky
from sklearn_rkbs._linalg.intercepts import GroupwiseInverse
from sklearn_rkbs._linalg.lapack import multiply_by_transposed
from sklearn_rkbs._linalg.pairwise import Pairwise, kernel_matrix
from sklearn_rkbs._linalg.rows import TALL_RATIO, RowMatrix, systematic_sample

#: Applies an approximate inverse to a vector.
type Inverse = Callable[[Vector], Vector]
#: Some rows of a matrix; None for all.
type Places = Indices | slice | None
#: An approximate inverse, and the iterations to give it before building a better one.
type Attempt = tuple[Inverse, int]

#: The iterations that an inverse gets when there is no better one to build.
LAST_ATTEMPT = 300
# Those that a factorisation gets. It is exact but for rounding, so they are a guard.
_EXACT_ATTEMPT = 30
#: Up to this many rows, a Cholesky factor costs less than iterating would.
DIRECT_ROWS = 2000
# From so many rows on, a few landmarks precondition features whose diagonal is within
# this multiple of the ridge.
_FEW_ROWS, _MILD = 500, 40
# The mean of the diagonal only sets scales, so a few rows are enough.
_DIAGONAL_ROWS = 32
# What landmarks miss at a row is partly shared with its neighbours. This much is not.
_MISSED_SHARE = 0.3


@dataclass(frozen=True)
class DiagonalInverse(GroupwiseInverse):
    """An approximate inverse that scales each entry."""

    weights: Vector

    def __call__(self, values: Vector) -> Vector:
        return self.weights * values


class Gram(ABC):
    """A positive semidefinite matrix H that may be too large to write down."""

    size: int
    #: Whether products are rounded to float32.
    single: bool = False
    #: Whether ``block`` is cheap enough for a working-set method.
    suits_working_sets: bool = False

    @property
    def blockwise(self) -> BlockGram | None:
        """The operator as one whose entries can be computed, if it is that."""
        return None

    @property
    def factored(self) -> FeatureGram | None:
        """The operator as a product of explicit features, if it is that."""
        return None

    @property
    def entry_cost(self) -> int:
        """The inputs that the host reads to evaluate an entry; 0 if it does not."""
        return 0

    @abstractmethod
    def multiply(self, values: Vector, columns: Indices | None = None) -> Vector:
        """Return ``H[:, columns] @ values``. Whole kernels take a matrix of values."""

    @abstractmethod
    def restrict(self, rows: Indices | None) -> Gram:
        """Return ``H[rows][:, rows]``, ready for many products. None means all."""

    @property
    @abstractmethod
    def mean_diagonal(self) -> float:
        """The typical size of a diagonal entry."""

    def inverses(self, ridge: Vector) -> Iterator[Attempt]:
        """Yield ever better and dearer inverses of ``H + diag(ridge)``."""
        yield DiagonalInverse(1 / (ridge + self.mean_diagonal)), LAST_ATTEMPT

    def rotated(self, rotation: sparse.csr_array) -> Gram:
        """Return ``rotation @ H @ rotation.T``."""
        raise NotImplementedError


@dataclass
class ZeroGram(Gram):
    """The operator of a space that holds only f = 0."""

    size: int
    mean_diagonal = 0.0

    def multiply(self, values: Vector, columns: Indices | None = None) -> Vector:
        return np.zeros(self.size)

    def restrict(self, rows: Indices | None) -> Gram:
        return self if rows is None else ZeroGram(len(rows))

    def rotated(self, rotation: sparse.csr_array) -> Gram:
        return self


class BlockGram(Gram):
    """An operator whose entries can be computed."""

    @abstractmethod
    def block(self, rows: Indices | None, columns: Indices | None) -> Array:
        """Return ``H[rows][:, columns]`` where the data is. Do not write to it."""

    def multiply_at(self, rows: Indices, values: Vector, columns: Indices) -> Vector:
        """Return ``H[rows][:, columns] @ values``."""
        return self.multiply(values, columns)[rows]

    @property
    def blockwise(self) -> BlockGram:
        return self

    def rotated(self, rotation: sparse.csr_array) -> Gram:
        return _RotatedGram(self._written_out, rotation)

    @cached_property
    def _written_out(self) -> DenseGram:
        return DenseGram(self.block(None, None))

    @cached_property
    def mean_diagonal(self) -> float:
        rows = _evenly_spaced(self.size, _DIAGONAL_ROWS)
        return float(np.trace(to_host(self.block(rows, rows)))) / len(rows)

    def inverses(self, ridge: Vector) -> Iterator[Attempt]:
        itemsize = 4 if self.single else 8
        factorable = self.size**2 * itemsize <= STORED_BYTES
        if self.size > (DIRECT_ROWS // 2 if self.single else DIRECT_ROWS):
            most = STORED_BYTES // (8 * self.size)
            rank = self.usual_rank
            yield self._nystroem(ridge, rank), self._cost_of_factor()
            if not factorable:
                yield self._nystroem(ridge, min(4 * rank, most)), LAST_ATTEMPT
        if factorable:
            yield Cholesky(self.block(None, None), ridge).solve, _EXACT_ATTEMPT

    def _cost_of_factor(self) -> int:
        """Return about how many products cost as much as a Cholesky factor."""
        return self.size // 50

    @property
    def usual_rank(self) -> int:
        """That of a Nystroem approximation, which then costs a few dozen products."""
        return min(int(6 * self.size**0.5), STORED_BYTES // (8 * self.size))

    @property
    def stored_diagonal(self) -> Vector | None:
        """The diagonal, if it need only be read."""
        return None

    def nystroem_features(self, weights: Vector, rank: int) -> tuple[Array, Vector]:
        """Return F with H about ``F @ F.T``, and about what it misses of the diagonal.

        Where that is known row by row, a few landmarks show where the others are
        wanted, as in a randomly pivoted Cholesky factor.
        """
        if self.stored_diagonal is None:
            return self._features_at(systematic_sample(weights, rank)[0], weights)
        pilots = systematic_sample(weights, -(-rank // 4))[0]
        wanted = weights * self._features_at(pilots, weights)[1]
        count = rank - len(pilots)
        for _ in range(3):  # A few rows would otherwise take most of the draws.
            wanted = np.minimum(wanted, wanted.sum() / count)
        rows = np.union1d(pilots, systematic_sample(wanted, count)[0])
        return self._features_at(rows, weights)

    def _features_at(self, rows: Indices, weights: Vector) -> tuple[Array, Vector]:
        columns = self.block(rows, None).T
        rounding = (1e-6 if self.single else 1e-12) * (self.mean_diagonal or 1.0)
        factor = Cholesky(
            with_precision(take(columns, rows), False), len(rows) * rounding / 30
        )
        if self.single and on_host(columns):  # A product is faster than a solve.
            features = np.asfortranarray(columns)
            multiply_by_transposed(features, like(factor.inverse_root(), columns).T)
        else:
            features = factor.whiten(with_precision(columns, False))
        captured = squared_lengths(features)
        if (diagonal := self.stored_diagonal) is None:
            mean = self.mean_diagonal - np.average(captured, weights=weights)
            return features, np.full(self.size, max(mean, rounding))
        return features, np.maximum(_MISSED_SHARE * (diagonal - captured), rounding)

    def _nystroem(self, ridge: Vector, rank: int) -> Inverse:
        # A row with more ridge than kernel matters that much less to the system.
        weights = 1 / (ridge + self.mean_diagonal)
        features, missed = self.nystroem_features(weights, rank)
        # What the landmarks miss acts like more ridge.
        ridge, rank = ridge + missed, features.shape[1]
        # The ridge must be clear of what float32 adds to the moment.
        rounding = 3e-6 * self.size * self.mean_diagonal
        single = self.single and float(ridge.min()) > rounding
        matrix = RowMatrix(with_precision(features, single), rank, single=single)
        return FeatureGram(matrix).woodbury(ridge)


def _evenly_spaced(size: int, count: int) -> Indices:
    """Return evenly spaced row numbers."""
    count = min(count, size)
    return (2 * np.arange(count) + 1) * size // (2 * count)


@dataclass
class DenseGram(BlockGram):
    """A matrix held in memory."""

    matrix: Array
    suits_working_sets = True

    def __post_init__(self) -> None:
        self.size, self.single = self.matrix.shape[0], is_single(self.matrix)

    @cached_property
    def stored_diagonal(self) -> Vector:
        return diagonal_of(self.matrix)

    def multiply(self, values: Vector, columns: Indices | None = None) -> Vector:
        values, columns = _worth_gathering(values, columns, self.size)
        return to_host(take(self.matrix, columns).T @ like(values, self.matrix))

    def restrict(self, rows: Indices | None) -> Gram:
        return self if rows is None else DenseGram(self.block(rows, rows))

    def block(self, rows: Indices | None, columns: Indices | None) -> Array:
        return submatrix(self.matrix, rows, columns)


@dataclass
class _RotatedGram(Gram):
    """The matrix ``rotation @ matrix @ rotation.T``."""

    gram: DenseGram
    rotation: sparse.csr_array

    def __post_init__(self) -> None:
        self.size = self.gram.size

    def multiply(self, values: Vector, columns: Indices | None = None) -> Vector:
        rotation = self.rotation if columns is None else self.rotation[columns]
        return self.rotation @ self.gram.multiply(values @ rotation)

    def restrict(self, rows: Indices | None) -> Gram:
        rotation = self.rotation if rows is None else self.rotation[rows]
        return DenseGram(rotation @ (rotation @ self.gram.matrix).T)

    @property
    def mean_diagonal(self) -> float:
        return self.gram.mean_diagonal


def _worth_gathering(
    values: Vector, rows: Indices | None, size: int
) -> tuple[Vector, Indices | None]:
    """Pad with zeros where copying the rows would cost more than reading all."""
    if rows is None or 4 * len(rows) < size:
        return values, rows
    padded = np.zeros(size)
    padded[rows] = values
    return padded, None


@dataclass
class KernelGram(BlockGram):
    """A weighted sum of kernels, plus ``V @ diag(signs) @ V.T``, computed on demand."""

    #: A weight, a kernel and its embedded rows, for each band.
    bands: list[tuple[float, Pairwise, Array]]
    low_rank: Vector
    signs: Vector
    suits_working_sets = True

    def __post_init__(self) -> None:
        rows = self.bands[0][2]
        self.size, self.single = rows.shape[0], is_single(rows)

    @property
    def entry_cost(self) -> int:
        return sum(Z.shape[1] for *_, Z in self.bands if on_host(Z))

    def multiply(self, values: Vector, columns: Indices | None = None) -> Vector:
        return self.multiply_at(None, values, columns)

    def multiply_at(
        self, rows: Indices | None, values: Vector, columns: Indices | None
    ) -> Vector:
        out = np.zeros((self.size if rows is None else len(rows), *values.shape[1:]))
        for weight, kernel, Z in self.bands:
            out += kernel.product(take(Z, rows), take(Z, columns), weight * values)
        if self.signs.size:
            mixed = self.signs * (values @ take(self.low_rank, columns))
            out += take(self.low_rank, rows) @ mixed
        return out

    def restrict(self, rows: Indices | None) -> Gram:
        size = self.size if rows is None else len(rows)
        if size**2 * (4 if self.single else 8) <= STORED_BYTES:
            return DenseGram(self.block(rows, rows))
        bands = [(weight, kernel, take(Z, rows)) for weight, kernel, Z in self.bands]
        return KernelGram(bands, take(self.low_rank, rows), self.signs)

    def block(self, rows: Places, columns: Places) -> Array:
        terms = [
            (w, k.block, A := take(Z, rows), A if columns is rows else take(Z, columns))
            for w, k, Z in self.bands
        ]
        matrix = kernel_matrix(terms)
        if self.signs.size:
            left = like(take(self.low_rank, rows) * self.signs, matrix)
            right = like(take(self.low_rank, columns), matrix).T
            step = block_entries(matrix, in_cache=False) // max(matrix.shape[1], 1)
            for span in spans(matrix.shape[0], step):  # No second matrix of this size.
                matrix[span, :] += left[span, :] @ right
        return matrix


class Metric(Protocol):
    """A positive semidefinite M = R R' on feature space, applied to rows."""

    def root(self, rows: Array) -> Array:
        """Return ``rows @ R``."""

    def root_transposed(self, rows: Array) -> Array:
        """Return ``rows @ R.T``."""

    def split(self) -> tuple[Vector, Vector, float]:
        """Return d, v and c with M = D inv(I + c v v') D, where D = diag(d)."""

    def products(self, left: Array, right: Array) -> Array:
        """Return ``left @ M @ right.T``, without making sparse rows dense."""


@dataclass(frozen=True)
class DiagonalMetric:
    """The metric whose root scales each feature; by default, the identity."""

    scales: Vector | None = None

    def root(self, rows: Array) -> Array:
        """Return ``rows @ R``."""
        return rows if self.scales is None else rows * like(self.scales, rows)

    root_transposed = root

    def split(self) -> tuple[Vector, Vector, float]:
        """As ``Metric.split``."""
        assert self.scales is not None
        return self.scales, np.zeros_like(self.scales), 0.0

    def products(self, left: Array, right: Array) -> Array:
        """As ``Metric.products``."""
        return inner_products(self.root(left), self.root(right))


@dataclass
class FeatureGram(BlockGram):
    """The matrix ``F @ M @ F.T`` of explicit features F under a metric M."""

    features: RowMatrix
    metric: Metric = DiagonalMetric()
    #: Which of the space's features these are; None for all.
    columns: Indices | None = None

    def __post_init__(self) -> None:
        self.size, self.single = self.features.size, self.features.single
        # Coordinate steps crawl on a tall problem, where Newton steps are cheap.
        self._tall = self.size > 1.5 * self.features.width
        self.suits_working_sets = self.features.compute is None and (
            self.size <= TALL_RATIO * self.features.width
        )

    @property
    def factored(self) -> FeatureGram:
        return self

    def multiply(self, values: Vector, columns: Indices | None = None) -> Vector:
        return self._expand(self._reduce(values, columns))

    def restrict(self, rows: Indices | None) -> Gram:
        if rows is None:
            return self
        return replace(self, features=self.features.restrict(rows).stored())

    def block(self, rows: Indices | None, columns: Indices | None) -> Array:
        left = self.features.rows(rows)
        right = left if columns is rows else self.features.rows(columns)
        return self.metric.products(left, right)

    def inverses(self, ridge: Vector) -> Iterator[Attempt]:
        if self._tall and self.features.width**2 * 8 <= STORED_BYTES:
            yield self.woodbury(ridge), _EXACT_ATTEMPT
            return
        mild = self.mean_diagonal < _MILD * ridge.mean()
        if mild and self.single and _FEW_ROWS < self.size <= DIRECT_ROWS // 2:
            # Forming the matrix would cost as much as dozens of products.
            yield self._nystroem(ridge, int(2.5 * self.size**0.5)), self.size // 30
        yield from super().inverses(ridge)

    def _cost_of_factor(self) -> int:
        return self.size // 40  # The matrix itself has yet to be formed.

    def woodbury(self, ridge: Vector) -> Inverse:
        """Return about the inverse of ``H + diag(ridge)``, factored by the features."""
        # The identity subtracts nearly equal terms, so it needs some ridge.
        rounding = (1e-6 if self.single else 1e-15) * self.size * self.mean_diagonal
        weights = self.features.running_moment.cheaper(1 / np.maximum(ridge, rounding))
        moment = self.features.running_moment(weights)
        moment = self.metric.root(self.metric.root(moment).T)
        factor = Cholesky(with_precision(moment, self.single and on_host(moment)), 1.0)

        def solve(values: Vector) -> Vector:
            fitted = self._expand(factor.solve(self._reduce(weights * values)))
            return weights * (values - fitted)

        return solve

    def _reduce(self, values: Vector, rows: Indices | None = None) -> Vector:
        if self.features.compute is None:
            values, rows = _worth_gathering(values, rows, self.size)
        lifted = self.features.restrict(rows).transposed_dot(values)
        return self.metric.root(lifted[None, :])[0]

    def _expand(self, reduced: Vector) -> Vector:
        return self.features.dot(self.metric.root_transposed(reduced[None, :])[0])
