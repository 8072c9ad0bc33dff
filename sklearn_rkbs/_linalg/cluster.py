"""Dask arrays as streams. Only this module imports Dask, which is optional."""

import operator
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import dask
import numpy as np

from sklearn_rkbs._linalg.arrays import Array, Vector
from sklearn_rkbs._linalg.streams import RowFunction, Stream, read_and_call


def by_rows(X: Any) -> Any:
    """Return a Dask array or frame as an array with known chunks of whole rows."""
    if hasattr(X, "to_dask_array"):
        X = X.to_dask_array(lengths=True)
    if X.ndim != 2:
        raise ValueError(f"Expected a 2D array for X, got one of shape {X.shape}.")
    if np.isnan(X.shape).any():
        X = X.copy().compute_chunk_sizes()
    return X.rechunk({1: -1})


def map_chunks(X: Any, function: Callable[[Vector], Vector]) -> Any:
    """Return the lazy results of a function that gives a row for each row of X."""
    example = function(np.zeros((1, X.shape[1])))
    empty = example[:0]
    return X.map_blocks(
        _call_unless_empty,
        dask.delayed(function, traverse=False),
        empty,
        drop_axis=[1] if example.ndim == 1 else None,
        chunks=(X.chunks[0], *((size,) for size in example.shape[1:])),
        meta=empty,
    )


def _call_unless_empty(chunk: Vector, function: RowFunction, empty: Vector) -> Vector:
    return function(chunk) if len(chunk) else empty


@dataclass(frozen=True)
class DaskStream(Stream):
    """Rows that stay on the workers.

    No state is kept there, so the scheduler can recompute whatever a worker loses.
    """

    remote = True

    @classmethod
    def of(cls, X: Any) -> Self:
        """Return all the rows of an array from ``by_rows``."""
        bounds = np.cumsum([0, *X.chunks[0]])
        return cls(list(X.to_delayed()[:, 0]), bounds, X.shape[1], np.arange(len(X)))

    def each(self, function: RowFunction, vectors: Iterable[Vector]) -> Iterator[Array]:
        return iter(_compute(self._tasks(function, vectors)))

    def total(self, function: RowFunction, vectors: Iterable[Vector]) -> Array:
        terms, add = self._tasks(function, vectors), dask.delayed(operator.add)
        while len(terms) > 1:  # A tree, so that no machine holds all the terms.
            odd = terms[-1:] if len(terms) % 2 else []
            terms = [*map(add, terms[0::2], terms[1::2]), *odd]
        return np.array(_compute(terms)[0])

    def _tasks(self, function: RowFunction, vectors: Iterable[Vector]) -> list[Any]:
        sent_once = dask.delayed(_Opaque(function), traverse=False)
        return [
            dask.delayed(read_and_call)(
                sent_once, self.chunks[chunk], rows, *(v[positions] for v in vectors)
            )
            for chunk, rows, positions in self.visits
        ]


class _Opaque:
    """A function that Dask passes on as data, without looking into it."""

    def __init__(self, function: RowFunction) -> None:
        self.function = function

    def __call__(self, *arguments: Any) -> Array:
        return self.function(*arguments)


def _compute(tasks: list[Any]) -> Any:
    with warnings.catch_warnings():
        # Each pass sends a number or two for each row, and is meant to.
        warnings.filterwarnings("ignore", "Sending large graph")
        return dask.compute(*tasks)
