"""Kernels that are exact within the cells of a partition, and 0 between cells."""

from typing import Any

import numpy as np

from sklearn_rkbs._backend.arrays import (
    TINY,
    Array,
    Indices,
    Vector,
    is_traced,
    namespace,
    take,
    to_host,
)
from sklearn_rkbs._checks import generator
from sklearn_rkbs._linalg.panels import MOST_ENTRIES, rows_by_cell
from sklearn_rkbs.measures.categorical import Categorical
from sklearn_rkbs.measures.discrete import Bands, gram_matrix
from sklearn_rkbs.measures.kernels import Kernel, as_kernel

# Once the rows must be split at all, larger cells cost more time than they repay.
_CELL_ROWS = 8192
# A split is judged on so many of the cell's rows, at these quantiles of each input.
_JUDGED_ROWS, _LEVELS = 1000, np.linspace(0.1, 0.9, 9)
# Each side gets at least this share of them.
_LEAST_SHARE = 0.15
# This power of the kernel leaves mostly near neighbours, which a split should not part.
_SHARPNESS = 4


class Local(Categorical):
    """A kernel between rows of the same cell, and 0 between others.

    All rows start in cell 0. Split number i then moves the rows of one cell whose input
    lies in (low, high] to cell i + 1. An embedded row is that of ``kernel``, and its
    cell.

    A default fit with the squared error or the log loss does without landmarks if 512
    of them leave out over a tenth of the learned kernel's variance. Above 23,170 rows
    they must also miss more than the noise, and it then takes cells of at most 8,192
    rows. Each split is along one input, where it parts the fewest neighbours.

    Parameters
    ----------
    kernel : Kernel
        The kernel within a cell.
    splits : ndarray of shape (n_splits, 4)
        The cell, the input, low and high.
    """

    fused = None

    def __init__(self, kernel: Kernel, splits: Any) -> None:
        self.kernel = kernel
        self.splits = splits

    def embed(self, X: Array) -> Array:
        cells = _cells(X, self.splits)[:, None]
        return namespace(X).concat([self.kernel.embed(X), cells], axis=1)

    def cells(self, A: Array) -> Vector:
        """Return the cell of each embedded row."""
        return to_host(A[:, -1])

    def block(self, A: Array, B: Array) -> Array:
        if not is_traced(A):
            cells = np.append(self.cells(A), self.cells(B))
            if (cells == cells[:1]).all():
                return self.kernel.block(self._numbers(A), self._numbers(B))
        return super().block(A, B)

    def product(self, A: Array, B: Array, weights: Vector) -> Vector:
        out = np.zeros((A.shape[0], *weights.shape[1:]))
        for rows, a, b, part in self._by_cell(A, B, weights):
            out[rows] = self.kernel.product(a, a if A is B else b, part)
        return out

    def gradient(self, A: Array, B: Array, weights: Vector) -> Vector:
        out = np.zeros((A.shape[0], weights.shape[1], A.shape[1]))
        for rows, a, b, part in self._by_cell(A, B, weights):
            out[rows, :, :-1] = self.kernel.gradient(a, b, part)
        return out

    def _by_cell(
        self, A: Array, B: Array, weights: Vector
    ) -> list[tuple[Indices, Array, Array, Vector]]:
        """Return, for each cell that both have, its rows of A and its part of each."""
        left, right, parts = self.cells(A), self.cells(B), []
        for rows in rows_by_cell(left):
            if len(columns := np.flatnonzero(right == left[rows[0]])):
                a, b = take(self._numbers(A), rows), take(self._numbers(B), columns)
                parts.append((rows, a, b, weights[columns]))
        return parts

    def _numbers(self, A: Array) -> Array:
        return A[..., :-1]

    def _padded(self, slopes: Vector) -> Vector:
        return np.concatenate([slopes, np.zeros((*slopes.shape[:-1], 1))], axis=-1)

    def _factor(self, A: Array, B: Array) -> Array:
        return namespace(A).astype(A[:, -1:] == B[:, -1], A.dtype)


def _cells(X: Array, splits: Any) -> Array:
    xp = namespace(X)
    cells = xp.zeros_like(X[:, 0])
    for new, (cell, column, low, high) in enumerate(np.asarray(splits).tolist(), 1):
        values = X[:, int(column)]
        moved = (cells == cell) & (low < values) & (values <= high)
        cells = xp.where(moved, float(new), cells)
    return cells


def shared_cells(bands: list[tuple[Kernel, Array]]) -> Vector | None:
    """Return the cell of each embedded row, if all the kernels have the same cells."""
    first, A = bands[0]
    if isinstance(first, Local) and all(
        isinstance(kernel, Local) and np.array_equal(kernel.splits, first.splits)
        for kernel, _ in bands
    ):
        return first.cells(A)
    return None


def localize(bands: Bands, X: Array, random_state: Any) -> Bands | None:
    """Split the largest cell until the kernel matrix can be kept; None if none can.

    The bands must have a warp, whose outputs the splits read.
    """
    rng, warped = generator(random_state), bands.warp.transform(to_host(X))
    kernels = [
        k.kernel if isinstance(k, Local) else as_kernel(k) for k in bands.kernels
    ]
    splits = list(getattr(bands.kernels[0], "splits", []))
    while True:
        cells = _cells(warped, splits).astype(np.intp)
        sizes = np.bincount(cells)
        if sizes @ sizes <= MOST_ENTRIES and not (splits and sizes.max() > _CELL_ROWS):
            break
        rows = rng.permutation(np.flatnonzero(cells == sizes.argmax()))[:_JUDGED_ROWS]
        gram = gram_matrix(Bands(kernels, bands.weights), warped[rows])
        if (split := _least_cut(warped[rows], gram)) is None:
            return None
        splits.append((sizes.argmax(), *split))
    if splits:
        kernels = [Local(kernel, np.array(splits, float)) for kernel in kernels]
    return Bands(kernels, bands.weights, bands.warp)


def _least_cut(X: Vector, gram: Vector) -> tuple[int, float, float] | None:
    """Return the input and the interval of least normalised cut (Shi and Malik)."""
    affinities = (gram / gram.diagonal().mean()) ** _SHARPNESS
    np.fill_diagonal(affinities, 0)
    degrees, least, best = affinities.sum(axis=1), np.inf, None
    for column, values in enumerate(X.T):
        lows, highs = _intervals(values)
        inside = (lows[:, None] < values) & (values <= highs[:, None])
        links, volumes = inside @ affinities, inside @ degrees
        cuts = (links * ~inside).sum(axis=1)
        cuts *= 1 / (volumes + TINY) + 1 / (degrees.sum() - volumes + TINY)
        cuts[np.abs(inside.mean(axis=1) - 0.5) > 0.5 - _LEAST_SHARE] = np.inf
        if cuts[k := cuts.argmin()] < least:
            least, best = cuts[k], (column, lows[k], highs[k])
    return best


def _intervals(values: Vector) -> tuple[Vector, Vector]:
    """Return the intervals up to a few quantiles, and those of each quantile alone.

    They end halfway between values, where no rounding can move a row across.
    """
    distinct = np.unique(values)
    ends = np.concatenate([[-np.inf], (distinct[:-1] + distinct[1:]) / 2, [np.inf]])
    places = distinct.searchsorted(np.quantile(values, _LEVELS, method="lower"))
    places = np.unique(places)
    return ends[np.append(0 * places, places)], ends[np.tile(places + 1, 2)]
