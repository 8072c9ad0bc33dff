"""A tall matrix whose rows are a function of the rows of the data."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
from scipy import sparse

from sklearn_rkbs._linalg.arrays import (
    Array,
    Indices,
    Vector,
    dense,
    like,
    namespace,
    on_host,
    take,
    to_host,
    with_precision,
)
from sklearn_rkbs._linalg.blocks import STORED_BYTES, block_entries, map_blocks, spans

T = TypeVar("T")


@dataclass(frozen=True)
class RowMatrix:
    """The matrix ``compute(source)``, or ``source`` itself if ``compute`` is None.

    Only a block of computed rows exists at a time.
    """

    source: Array
    width: int
    compute: Callable[[Array], Array] | None = None
    single: bool = False

    @property
    def size(self) -> int:
        """The number of rows."""
        return int(self.source.shape[0])

    def stored(self) -> "RowMatrix":
        """Return the matrix computed once and for all, if it is small enough."""
        size = self.size * self.width * (4 if self.single else 8)
        if self.compute is None or size > STORED_BYTES:
            return self
        first = self.rows(slice(0, 1))
        out = namespace(first).empty(
            (self.size, self.width), dtype=first.dtype, device=first.device
        )

        def fill(block: Array, rows: slice) -> None:
            out[rows, :] = block

        list(self._map(fill))
        return RowMatrix(out, self.width, None, self.single)

    @cached_property
    def halved(self) -> "RowMatrix":
        """The same matrix in float32."""
        if self.compute is None:
            return RowMatrix(with_precision(self.source, True), self.width, None, True)
        return replace(self, single=True).stored()

    def rows(self, rows: Indices | slice | None) -> Array:
        """Return the given rows as an array."""
        block = take(self.source, rows)
        return with_precision(
            self.compute(block) if self.compute else block, self.single
        )

    def restrict(self, rows: Indices | None) -> "RowMatrix":
        """Return the matrix of the given rows."""
        return self if rows is None else replace(self, source=take(self.source, rows))

    def select(self, columns: Indices) -> "RowMatrix":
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
        parts = self._map(lambda block, _: to_host(block @ like(coefficients, block)))
        return np.concatenate(list(parts))

    def transposed_dot(self, values: Vector) -> Vector:
        """Return ``matrix.T @ values``."""
        parts = self._map(
            lambda block, rows: to_host(block.T @ like(values[rows], block))
        )
        return sum(parts, start=np.zeros((self.width, *values.shape[1:])))

    def moment(self, weights: Vector) -> Array:
        """Return ``matrix.T @ diag(weights) @ matrix``, where the data is."""

        def part(block: Array, rows: slice) -> Array:
            scaled = block * like(np.sqrt(weights[rows, None]), block)
            return with_precision(dense(scaled.T @ scaled), False)

        parts = self._map(part, heavy=True)
        total = next(parts)
        for other in parts:
            total += other
        return total

    def _map(
        self, function: Callable[[Array, slice], T], heavy: bool = False
    ) -> Iterator[T]:
        """Yield ``function(block, rows)``. Heavy functions get large blocks."""
        if self.compute is None and (not heavy or sparse.issparse(self.source)):
            return iter([function(self.source, slice(None))])
        entries = block_entries(self.source, in_cache=not heavy)
        return map_blocks(
            lambda rows: function(self.rows(rows), rows),
            spans(self.size, max(entries // max(self.width, 1), 32)),
            threaded=on_host(self.source),
        )
