"""Features that mix kernel sections K(x, z) at a few points z.

The mixing is folded into the vector of a product, so a pass over the rows costs
only the kernel entries.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from sklearn_rkbs._backend.arrays import Array, Indices, Vector, like, namespace
from sklearn_rkbs._backend.streams import map_rows, sum_rows
from sklearn_rkbs._backend.threads import block_entries, spans
from sklearn_rkbs._linalg.pairwise import kernel_matrix
from sklearn_rkbs._linalg.rows import LEAST_BLOCK_ROWS, RowMatrix

#: Gives each band's kernel, with a block of rows as that kernel reads them.
type Embedding = Callable[[Array], list[tuple[Any, Array]]]

# Panels this wide skip most of a triangle's zeros, and are still fast products.
_PANEL_COLUMNS = 384
# Embedding a row takes room for its inputs and a few more numbers. Very wide rows
# are mostly sparse.
_EXTRA_ENTRIES, _MOST_ROW_ENTRIES = 16, 256


class LandmarkColumns(NamedTuple):
    """The matrix with a column K_k(x, z) for each embedded point z of each band k."""

    embed: Embedding
    points: list[Array]

    @property
    def columns(self) -> list[slice]:
        """The columns of each band."""
        ends = np.cumsum([0, *(Z.shape[0] for Z in self.points)]).tolist()
        return list(map(slice, ends[:-1], ends[1:], strict=True))

    def matrices(self, X: Array) -> list[Array]:
        """Return the columns of each band at these rows."""
        return [kernel_matrix([(1.0, k.block, A, Z)]) for k, A, Z in self._bands(X)]

    def dot(self, X: Array, coefficients: Vector) -> Vector:
        """Return the matrix at these rows, times the coefficients."""
        parts = zip(self._bands(X), self.columns, strict=True)
        return np.sum([k.product(A, Z, coefficients[c]) for (k, A, Z), c in parts], 0)

    def transposed_dot(self, X: Array, values: Vector) -> Vector:
        """Return the transposed matrix at these rows, times the values."""
        return np.concatenate([k.product(Z, A, values) for k, A, Z in self._bands(X)])

    def _bands(self, X: Array) -> list[tuple[Any, Array, Array]]:
        return [(*band, Z) for band, Z in zip(self.embed(X), self.points, strict=True)]


class _PanelProduct:
    """Computes the kernel columns times each band's upper triangle."""

    def __init__(self, landmarks: LandmarkColumns, triangles: list[Vector]) -> None:
        self.landmarks = landmarks
        self.panels = [
            [
                like(np.ascontiguousarray(triangle[: span.stop, span]), Z)
                for span in spans(len(triangle), _PANEL_COLUMNS)
            ]
            for triangle, Z in zip(triangles, landmarks.points, strict=True)
        ]

    def __call__(self, X: Array) -> Array:
        parts = [
            matrix[:, : panel.shape[0]] @ panel
            for matrix, panels in zip(
                self.landmarks.matrices(X), self.panels, strict=True
            )
            for panel in panels
        ]
        return namespace(parts[0]).concat(parts, axis=1)


@dataclass(frozen=True, kw_only=True)
class NystroemFeatures(RowMatrix):
    """Each band's kernel columns times an upper triangular matrix, side by side."""

    landmarks: LandmarkColumns
    triangles: list[Vector]
    #: The columns that are left after ``select``; None for all.
    kept: Indices | None = None

    _in_cache = False

    @classmethod
    def of(
        cls, X: Array, landmarks: LandmarkColumns, triangles: list[Vector]
    ) -> RowMatrix:
        """Return the features of the rows of X."""
        width, compute = sum(map(len, triangles)), _PanelProduct(landmarks, triangles)
        return cls(X, width, compute, landmarks=landmarks, triangles=triangles)

    def select(self, columns: Indices) -> RowMatrix:
        selected = super().select(columns)
        if not isinstance(selected, NystroemFeatures):
            return selected
        kept = columns if self.kept is None else self.kept[columns]
        return replace(selected, kept=kept)

    def dot(self, coefficients: Vector) -> Vector:
        landmarks = self.landmarks
        if self.kept is not None:
            full = np.zeros((landmarks.columns[-1].stop, *coefficients.shape[1:]))
            full[self.kept], coefficients = coefficients, full
        mixed = np.concatenate([T @ coefficients[c] for T, c in self._bands()])
        step = embedding_step(self.source)
        return map_rows(self.source, lambda X: landmarks.dot(X, mixed), step)

    def _sum_of_rows(self, values: Vector) -> Vector:
        step = embedding_step(self.source)
        sums = sum_rows(self.source, self.landmarks.transposed_dot, step, values)
        mixed = np.concatenate([T.T @ sums[c] for T, c in self._bands()])
        return mixed if self.kept is None else mixed[self.kept]

    def _bands(self) -> list[tuple[Vector, slice]]:
        return list(zip(self.triangles, self.landmarks.columns, strict=True))


def embedding_step(X: Array) -> int:
    """Return how many rows to embed at a time."""
    width = min(X.shape[1] + _EXTRA_ENTRIES, _MOST_ROW_ENTRIES)
    return max(block_entries(X) // width, LEAST_BLOCK_ROWS)
