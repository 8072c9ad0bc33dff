"""Maps and sums over the rows of a matrix, wherever the rows are.

Everything that reads all the rows goes through ``map_rows`` or ``sum_rows``, so an
array in memory, on a device, in a file or on a cluster is served by the same code.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from sklearn_rkbs._backend.arrays import (
    Array,
    Indices,
    Lazy,
    Vector,
    namespace,
    on_host,
    take,
)
from sklearn_rkbs._backend.threads import block_threads, for_blocks, map_blocks, spans

#: Takes a block of rows, then the same rows of each vector that goes with them.
type RowFunction = Callable[..., Array]

# A chunk is copied to float64 as it is read, which takes 64 MiB.
_CHUNK_ENTRIES = 2**23
# A sum holds this many terms at once: enough to keep the threads busy between waits.
_HELD_TERMS = 64


class Visit(NamedTuple):
    """Some rows of one chunk of a stream."""

    chunk: int
    rows: Indices
    #: Where those rows are in the stream.
    positions: Indices


@dataclass(frozen=True)
class Stream(Lazy):
    """The rows ``index`` of a matrix that is read chunk by chunk, in its own order."""

    #: Whether the chunks are on other machines.
    remote: ClassVar[bool] = False

    chunks: list[Any]
    #: The first row of each chunk, and the end of the last.
    bounds: Indices
    n_columns: int
    index: Indices

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the matrix."""
        return len(self.index), self.n_columns

    def select(self, rows: Indices | slice) -> Self:
        """Return the stream of the given rows, without reading any."""
        return replace(self, index=self.index[rows])

    def gather(self, indices: Indices | slice, axis: int = 0) -> Vector:
        if axis == 0:
            return map_rows(self.select(indices), np.asarray, _CHUNK_ENTRIES)
        return map_rows(self, partial(take, indices=indices, axis=1), _CHUNK_ENTRIES)

    @cached_property
    def visits(self) -> list[Visit]:
        """The chunks that hold any of the rows; the first chunk if there are none."""
        order = np.argsort(self.index)
        ordered = self.index[order]
        cuts = np.searchsorted(ordered, self.bounds)
        return [
            Visit(k, ordered[part] - self.bounds[k], order[part])
            for k, part in enumerate(map(slice, cuts[:-1], cuts[1:], strict=True))
            if part.stop > part.start
        ] or [Visit(0, order, order)]

    @abstractmethod
    def each(self, function: RowFunction, vectors: Iterable[Vector]) -> Iterator[Array]:
        """Yield the function's result for each of ``visits``."""

    def total(self, function: RowFunction, vectors: Iterable[Vector]) -> Array:
        """Return the sum of the function's results."""
        return _sum(self.each(function, vectors))


@dataclass(frozen=True)
class ArrayStream(Stream):
    """A NumPy array that is too large to copy, and may be mapped from a file."""

    @classmethod
    def of(cls, X: Vector) -> Self:
        """Return all the rows of X, which may hold any type of real number."""
        parts = spans(len(X), _CHUNK_ENTRIES // X.shape[1])
        bounds = np.array([0, *(part.stop for part in parts)])
        return cls([X[part] for part in parts], bounds, X.shape[1], np.arange(len(X)))

    def each(self, function: RowFunction, vectors: Iterable[Vector]) -> Iterator[Array]:
        for chunk, rows, positions in self.visits:
            parts = [vector[positions] for vector in vectors]
            yield read_and_call(function, self.chunks[chunk], rows, *parts)


def read_and_call(
    function: RowFunction, chunk: Vector, rows: Indices, *vectors: Vector
) -> Array:
    """Call the function on some rows of a chunk, as float64."""
    whole = np.array_equal(rows, np.arange(len(chunk)))
    return function(
        np.asarray(chunk if whole else chunk[rows], dtype=np.float64), *vectors
    )


def is_remote(X: Array) -> bool:
    """Tell whether the rows are on other machines."""
    return isinstance(X, Stream) and X.remote


def select_rows(X: Array, rows: Indices | None) -> Array:
    """Return the given rows, leaving those of a stream unread. None means all."""
    if isinstance(X, Stream) and rows is not None:
        return X.select(rows)
    return take(X, rows)


def map_rows(X: Array, function: RowFunction, step: int) -> Array:
    """Return the function's results on blocks of at most ``step`` rows, stacked."""
    if isinstance(X, Stream):
        out: Array = None
        parts = X.each(partial(map_rows, function=function, step=step), [])
        for visit, part in zip(X.visits, parts, strict=True):
            out = _stack_for(part, X) if out is None else out
            out[visit.positions, ...] = part
        return out
    if X.shape[0] <= step:
        return function(X)
    first, *others = spans(X.shape[0], step)

    def fill(rows: slice) -> None:
        out[rows, ...] = function(take(X, rows))

    with block_threads() if on_host(X) else nullcontext():
        out = _stack_for(part := function(take(X, first)), X)
        out[first, ...] = part
        for_blocks(fill, others, on_host(X))
    return out


def _stack_for(part: Array, X: Array) -> Array:
    """Return room for results like this part, at all the rows of X."""
    shape = (X.shape[0], *part.shape[1:])
    return namespace(part).empty(shape, dtype=part.dtype, device=part.device)


def sum_rows(
    X: Array, function: RowFunction, step: int, values: Vector, threaded: bool = True
) -> Array:
    """Return the sum of ``function(X[rows], values[rows])`` over blocks of rows."""
    if isinstance(X, Stream):
        return X.total(
            lambda chunk, part: sum_rows(chunk, function, step, part, threaded),
            [values],
        )
    if X.shape[0] <= step:
        return function(X, values)
    blocks = spans(X.shape[0], step)

    def term(rows: slice) -> Array:
        return function(take(X, rows), values[rows])

    if not (threaded and on_host(X)):
        return _sum(map(term, blocks))
    with block_threads():
        batches = (map_blocks(term, blocks[s]) for s in spans(len(blocks), _HELD_TERMS))
        return _sum(chain.from_iterable(batches))


def _sum(parts: Iterator[Array]) -> Array:
    total = next(parts)
    for part in parts:
        total += part
    return total
