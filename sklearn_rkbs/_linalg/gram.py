"""Positive semidefinite operators with a row per observation."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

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
)
from sklearn_rkbs._backend.threads import STORED_BYTES, block_entries, spans
from sklearn_rkbs._linalg.elementwise import (
    diagonal_of,
    submatrix,
)
from sklearn_rkbs._linalg.factors import Cholesky
from sklearn_rkbs._linalg.metric import DiagonalMetric, Metric
from sklearn_rkbs._linalg.pairwise import Pairwise, kernel_matrix
from sklearn_rkbs._linalg.preconditioners import (
    Attempt,
    DiagonalInverse,
    nystroem,
    woodbury,
)
from sklearn_rkbs._linalg.rows import TALL_RATIO, RowMatrix

#: Some rows of a matrix; None for all.
type Places = Indices | slice | None

# The iterations that a factorisation gets. It is exact but for rounding: a guard.
_EXACT_ATTEMPT = 30
#: Up to this many rows, a Cholesky factor costs less than iterating would.
DIRECT_ROWS = 2000
# From so many rows on, a few landmarks precondition features whose diagonal is within
# this multiple of the ridge.
_FEW_ROWS, _MILD = 500, 40
# Landmarks that miss this multiple of the ridge may be too few. From the second on, so
# are as many as cost less than a factor.
_DOUBTFUL, _HOPELESS = 0.5, 100
# The mean of the diagonal only sets scales, so a few rows are enough.
_DIAGONAL_ROWS = 32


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
        yield Attempt(DiagonalInverse(1 / (ridge + self.mean_diagonal)))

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
            budget, rank = self._cost_of_factor(), self.usual_rank
            inverse, missed = nystroem(self, ridge, rank)
            more = (
                factorable and _DOUBTFUL < missed < _HOPELESS and 10 * rank < self.size
            )
            yield Attempt(inverse, budget // (1 + more), missed > _DOUBTFUL)
            del inverse
            if more:
                yield Attempt(
                    nystroem(self, ridge, 5 * rank // 2)[0], budget // 2, True
                )
            elif not factorable:
                rank = min(4 * rank, STORED_BYTES // (8 * self.size))
                yield Attempt(nystroem(self, ridge, rank)[0])
        if factorable:
            yield Attempt(Cholesky(self.block(None, None), ridge).solve, _EXACT_ATTEMPT)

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


@dataclass
class FeatureGram(BlockGram):
    """The matrix ``F @ M @ F.T`` of explicit features F under a metric M."""

    features: RowMatrix
    metric: Metric = field(default_factory=DiagonalMetric)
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
            trace = self.size * self.mean_diagonal
            yield Attempt(
                woodbury(self.features, self.metric, ridge, trace), _EXACT_ATTEMPT
            )
            return
        mild = self.mean_diagonal < _MILD * ridge.mean()
        if mild and self.single and _FEW_ROWS < self.size <= DIRECT_ROWS // 2:
            # Forming the matrix would cost as much as dozens of products.
            yield Attempt(
                nystroem(self, ridge, int(2.5 * self.size**0.5))[0], self.size // 30
            )
        yield from super().inverses(ridge)

    def _cost_of_factor(self) -> int:
        return self.size // 40  # The matrix itself has yet to be formed.

    def _reduce(self, values: Vector, rows: Indices | None = None) -> Vector:
        if self.features.compute is None:
            values, rows = _worth_gathering(values, rows, self.size)
        lifted = self.features.restrict(rows).transposed_dot(values)
        return self.metric.root(lifted[None, :])[0]

    def _expand(self, reduced: Vector) -> Vector:
        return self.features.dot(self.metric.root_transposed(reduced[None, :])[0])
