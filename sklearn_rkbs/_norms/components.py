"""The components of a measure at n observations: products with each kernel K_k."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import sparse

from sklearn_rkbs._backend.arrays import (
    TINY,
    Array,
    Indices,
    Vector,
    dense,
    like,
    on_host,
    take,
    to_host,
    with_precision,
)
from sklearn_rkbs._linalg.elementwise import inner_products
from sklearn_rkbs._linalg.factors import lower_factor
from sklearn_rkbs._linalg.gram import DIRECT_ROWS, DenseGram, FeatureGram, Gram
from sklearn_rkbs._linalg.nufft import TransformedFeatures
from sklearn_rkbs._linalg.pairwise import Pairwise, kernel_matrix
from sklearn_rkbs._linalg.panels import CellGram
from sklearn_rkbs._linalg.rows import RowMatrix
from sklearn_rkbs._linalg.sparse import SparseGram, is_wide_and_sparse
from sklearn_rkbs._linalg.tiles import RowKernel
from sklearn_rkbs._norms.nodes import NodeGram, NodeTerms
from sklearn_rkbs._norms.weighting import HessianTerms
from sklearn_rkbs.exceptions import IndefiniteKernelError

# Below this many entries float32 saves too little to be worth a second step.
_SINGLE_FEATURES = 2**17
# More entries than this are recomputed, unless a row has more inputs than that.
_STORED_FEATURES, _CHEAP_INPUTS = 2**23, 64
# Band matrices are kept while all of them together have at most this many entries.
_STACKED_ENTRIES = 2**21
# With more rows, solves read too few entries for the whole matrices to pay.
_STACKED_ROWS = 512
# Definiteness is checked on so many rows, whose factor costs little beside a fit.
_CHECKED_ROWS = 1500
# A component with this share of the largest eta adds only rounding to the Hessian.
_NEGLIGIBLE_ETA = 1e-14


class BandKernel(Pairwise, Protocol):
    """The kernel of a band."""

    @property
    def definite(self) -> bool:
        """Whether it is positive semidefinite by construction."""

    def row_kernel(self, Z: Vector) -> RowKernel | None:
        """Return it on these rows, if it has that form."""

    @property
    def tolerates_single(self) -> bool:
        """Whether its rows may be rounded to float32."""


class Components(ABC):
    """Positive semidefinite n-by-n matrices K_k, one for each component."""

    size: int
    #: As ``Space.computes_kernels``.
    computes_kernels = False

    @property
    def lengths(self) -> Vector | None:
        """As ``Space.lengths``."""
        return None

    def row_kernel(self, weights: Vector) -> RowKernel | None:
        """Return ``Space.row_kernel`` for these weights."""
        return None

    @property
    def explicit(self) -> FeatureComponents | None:
        """The components as groups of explicit features, if they are that."""
        return None

    @abstractmethod
    def lift(self, a: Vector) -> Vector:
        """Return an array, linear in a, from which the methods below are cheap."""

    def lifts(self, duals: Vector) -> Vector:
        """Return the ``lift`` of each row, where that ``computes_kernels``."""
        raise NotImplementedError

    @abstractmethod
    def squares(self, a: Vector, lifted: Vector) -> Vector:
        """Return a' K_k a for each k."""

    @abstractmethod
    def values(self, lifted: Vector, eta: Vector) -> Vector:
        """Return sum_k eta_k K_k a."""

    @abstractmethod
    def curvature(
        self, lifted: Vector, eta: Vector, terms: HessianTerms | None, single: bool
    ) -> Gram:
        """Return sum_k eta_k K_k plus the rank-one summands of ``terms``."""

    @abstractmethod
    def restrict(self, rows: Indices | None) -> Components:
        """Return the components at some of the observations."""


def _is_double(matrix: Array) -> bool:
    return isinstance(matrix, np.ndarray) and matrix.dtype == np.float64


def _significant(eta: Vector) -> Indices:
    return np.flatnonzero(eta > _NEGLIGIBLE_ETA * min(eta.max(), 1.0))


@dataclass
class BandComponents(Components):
    """Whole kernels, each with the rows as it reads them."""

    bands: Sequence[tuple[BandKernel, Array]]
    #: The cell of each row; the kernels are 0 between cells. None if there is one.
    cells: Vector | None = None
    computes_kernels = True

    def __post_init__(self) -> None:
        self.size = self.bands[0][1].shape[0]

    def row_kernel(self, weights: Vector) -> RowKernel | None:
        (kernel, Z), *others = self.bands
        alone = not others and weights[0] == 1
        return kernel.row_kernel(Z) if alone and _is_double(Z) else None

    def check_definite(self) -> None:
        """Raise if a kernel that we cannot vouch for is found not to be one."""
        rows = np.arange(0, self.size, -(-self.size // _CHECKED_ROWS))
        for kernel, Z in self.bands:
            if kernel.definite:
                continue
            matrix = to_host(kernel.block(take(Z, rows), take(Z, rows)))
            # Wide enough for a matrix that was computed in float32.
            noise = 1e-6 * np.abs(matrix).max() + TINY
            ridge = np.full(len(rows), noise * len(rows) ** 0.5)
            asymmetric = np.abs(matrix - matrix.T).max() > 10 * noise
            if asymmetric or lower_factor(matrix, ridge) is None:
                raise IndefiniteKernelError

    def lift(self, a: Vector) -> Vector:
        support = np.flatnonzero(a)
        if not len(support):
            return np.zeros((len(self.bands), self.size))
        if self._stack is not None:
            return self._stack @ a
        # On all the rows, a product needs only half the entries.
        at = slice(None) if 2 * len(support) > self.size else support
        lifted = np.array(
            [
                kernel.product(Z, take(Z, at) if at is support else Z, a[at])
                for kernel, Z in self.bands
            ]
        )
        # Catch the rows that ``check_definite`` skipped.
        for k in np.flatnonzero(lifted @ a < 0).tolist():
            kernel, Z = self.bands[k]
            row = take(Z, support[:8])
            noise = 1e-4 * np.abs(to_host(kernel.block(row, row))).max() * (a @ a)
            if not kernel.definite and lifted[k] @ a < -noise:
                raise IndefiniteKernelError
        return lifted

    def lifts(self, duals: Vector) -> Vector:
        return np.stack([k.product(Z, Z, duals.T).T for k, Z in self.bands], axis=1)

    def squares(self, a: Vector, lifted: Vector) -> Vector:
        return np.maximum(lifted @ a, 0)

    def values(self, lifted: Vector, eta: Vector) -> Vector:
        return eta @ lifted

    def curvature(
        self, lifted: Vector, eta: Vector, terms: HessianTerms | None, single: bool
    ) -> Gram:
        low_rank, signs = np.zeros((self.size, 0)), np.zeros(0)
        if terms is not None:
            kept = np.flatnonzero(terms.each)
            each, mixture = terms.each[kept], terms.mixture[kept]
            # The last term only centres the others. Subtracting it from their sum would
            # cancel most digits near p = 1, and leave an indefinite matrix.
            mean = -terms.overall * (mixture @ lifted[kept])
            centred = lifted[kept] - np.outer(mixture / each, mean)
            low_rank, signs = centred.T * np.sqrt(np.abs(each)), np.sign(each)
        (_, rows), *others = self.bands
        costly = not others and on_host(rows) and rows.shape[1] > _CHEAP_INPUTS
        if costly and self.size <= DIRECT_ROWS and not single and self._stack is None:
            self._stack = self._matrices()  # It is about to be factored in any case.
        if self._stack is not None:
            matrix = (
                np.tensordot(eta, self._stack, 1) if len(eta) > 1 else self._stack[0]
            )
            if terms is not None:
                matrix += (low_rank * signs) @ low_rank.T
            return DenseGram(matrix)
        bands = self._halved if single else self.bands
        summands: list[tuple[float, Pairwise, Array]] = [
            (float(eta[k]), bands[k][0], bands[k][1]) for k in _significant(eta)
        ]
        cells = np.zeros(self.size) if self.cells is None else self.cells
        return CellGram(summands, low_rank, signs, cells)

    def restrict(self, rows: Indices | None) -> Components:
        if rows is None:
            return self
        bands = [(kernel, take(Z, rows)) for kernel, Z in self.bands]
        return BandComponents(bands, None if self.cells is None else self.cells[rows])

    @cached_property
    def _stack(self) -> Vector | None:
        """Every band's matrix, on a small problem."""
        small = (
            self.size <= _STACKED_ROWS
            and len(self.bands) * self.size**2 <= _STACKED_ENTRIES
        )
        return self._matrices() if small else None

    def _matrices(self) -> Vector:
        return np.array(
            [to_host(kernel_matrix([(1.0, k.block, Z, Z)])) for k, Z in self.bands]
        )

    @cached_property
    def _halved(self) -> Sequence[tuple[BandKernel, Array]]:
        if not all(kernel.tolerates_single for kernel, _ in self.bands):
            return self.bands
        return [(kernel, with_precision(Z, True)) for kernel, Z in self.bands]


@dataclass
class FeatureComponents(Components):
    """Kernels K_k = F_k F_k', with F_k the columns of ``features`` in group k."""

    features: RowMatrix
    #: The component of each column.
    groups: Indices

    def __post_init__(self) -> None:
        features, self.size = self.features, self.features.size
        # Most fits read a large matrix in float32 but for a few passes, and those cost
        # less to compute than the memory costs to fill.
        large = self.size * features.width > _STORED_FEATURES
        if features.tall or not large or features.source.shape[1] > _CHEAP_INPUTS:
            self.store()

    @property
    def explicit(self) -> FeatureComponents:
        return self

    def row_kernel(self, weights: Vector) -> RowKernel | None:
        source = self.features.source
        if self.features.compute or not _is_double(source):
            return None
        return RowKernel(source, 1, 0.0, np.sqrt(weights)[self.groups])

    def store(self) -> RowMatrix:
        """Keep the features in float64 from now on, if they fit, and return them."""
        self.features = self.features.stored()
        return self.features

    @cached_property
    def lengths(self) -> Vector | None:
        single = len(self.groups) == self.groups.max() + 1 and self.tiled
        return self.features.column_lengths() if single else None

    @property
    def tiled(self) -> bool:
        """Whether the columns run through the components in order, once or twice."""
        return _is_tiled(self.groups)

    def lift(self, a: Vector) -> Vector:
        support = np.flatnonzero(a)
        if not len(support):
            return np.zeros(self.features.width)
        if 4 * len(support) > self.size or self.features.tall:
            return self.features.transposed_dot(a)
        return self.features.restrict(support).transposed_dot(a[support])

    def squares(self, a: Vector, lifted: Vector) -> Vector:
        return np.bincount(self.groups, lifted * lifted)

    def values(self, lifted: Vector, eta: Vector) -> Vector:
        if not lifted.any():
            return np.zeros(self.size)
        return self.features.dot(eta[self.groups] * lifted)

    def curvature(
        self, lifted: Vector, eta: Vector, terms: HessianTerms | None, single: bool
    ) -> FeatureGram:
        groups, kept, columns = self.groups, _significant(eta), None
        if (lengths := self.lengths) is not None:
            # On a long column, a tiny weight still matters.
            kept = np.union1d(kept, _significant(eta * lengths**2))
        few = 2 * len(kept) <= len(eta)
        features = self.features if single and not few else self.store()
        if few:
            columns = np.flatnonzero(np.isin(groups, kept))
            features, lifted = features.select(columns), lifted[columns]
            groups, eta = np.searchsorted(kept, groups[columns]), eta[kept]
            terms = terms and HessianTerms(
                terms.each[kept], terms.overall, terms.mixture[kept]
            )
        metric, source = _GroupMetric(groups, lifted, eta, terms), features.source
        written = self.size <= (_STACKED_ROWS if single else DIRECT_ROWS)
        if features.is_sparse and is_wide_and_sparse(source) and not written:
            return SparseGram(features, metric, columns)
        small = features.size * features.width <= _STORED_FEATURES
        if features.is_sparse and few and small:
            # The columns in use are the common ones, whose sparse products are slow.
            features = RowMatrix(dense(source), features.width)
        if single and features.size * features.width > _SINGLE_FEATURES:
            features = features.halved
        if isinstance(features, TransformedFeatures):
            return NodeGram(features, metric, columns, NodeTerms(lifted, eta, terms))
        return FeatureGram(features, metric, columns)

    def restrict(self, rows: Indices | None) -> Components:
        if rows is None:
            return self
        return FeatureComponents(self.features.restrict(rows), self.groups)


def _is_tiled(groups: Indices) -> bool:
    count, places = int(groups.max()) + 1, np.arange(len(groups))
    return len(groups) in (count, 2 * count) and np.array_equal(groups, places % count)


class _GroupMetric:
    """The Hessian in feature space, M = D (I - shrink w w')^2 D.

    D is block diagonal: it stretches each group along its own coefficients by one
    amount, and across them by another.
    """

    def __init__(
        self, groups: Indices, lifted: Vector, eta: Vector, terms: HessianTerms | None
    ) -> None:
        self.groups, self.across = groups, np.sqrt(eta)[groups]
        self.stretch: Vector | None = None
        self.shrink, self.axis = 0.0, np.zeros_like(lifted)
        if terms is None:
            return
        squares = np.bincount(groups, lifted * lifted)
        along = np.sqrt(np.maximum(eta + terms.each * squares, TINY))[groups]
        if len(groups) == len(eta):
            self.across = along
        else:
            self.unit = lifted / np.sqrt(np.maximum(squares, TINY))[groups]
            self.stretch = (along - self.across) * self.unit
            self.tiled = _is_tiled(groups)
        self.axis = terms.mixture[groups] * lifted / along
        length = float(self.axis @ self.axis)
        if length > 0:
            self.axis /= length**0.5
            self.shrink = 1 - max(1 + float(terms.overall) * length, 0.0) ** 0.5

    def root(self, rows: Array) -> Array:
        return self._deflate(self._scale(rows))

    def root_transposed(self, rows: Array) -> Array:
        return self._scale(self._deflate(rows))

    def split(self) -> tuple[Vector, Vector, float]:
        assert self.stretch is None
        return self.across, self.axis, max(1 - self.shrink, 1e-7) ** -2 - 1

    def products(self, left: Array, right: Array) -> Array:
        if left.shape[0] > 2 * right.shape[0] and not sparse.issparse(right):
            return left @ self.root_transposed(self.root(right)).T
        A = self._scale(left)
        B = A if right is left else self._scale(right)
        matrix = inner_products(A, B)
        if self.shrink:
            axis = like(self.axis, A)
            matrix -= (A @ axis)[:, None] * (
                (B @ axis) * (self.shrink * (2 - self.shrink))
            )
        return matrix

    def _deflate(self, rows: Array) -> Array:
        if not self.shrink:
            return rows
        axis = like(self.axis, rows)
        return rows - (rows @ axis)[:, None] * (axis * self.shrink)

    def _scale(self, rows: Array) -> Array:
        if sparse.issparse(rows):  # Only single inputs are sparse, and have no stretch.
            return sparse.csr_array(rows.multiply(like(self.across, rows)))
        scaled = rows * like(self.across, rows)
        if self.stretch is None:
            return scaled
        count = int(self.groups.max()) + 1
        if self.tiled:
            unit, stretch = like(self.unit, rows), like(self.stretch, rows)
            along = rows[:, :count] * unit[:count]
            along += rows[:, count:] * unit[count:]
            scaled[:, :count] += along * stretch[:count]
            scaled[:, count:] += along * stretch[count:]
            return scaled
        member = self.groups[:, None] == np.arange(count)
        along = rows @ like(member * self.unit[:, None], rows)
        return scaled + along @ like(member.T * self.stretch, rows)
