"""Dask arrays as streams. Only this module imports Dask, which is optional."""

import operator
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import dask
import dask.array as da
import numpy as np
from dask.utils import key_split

from sklearn_rkbs._backend.arrays import Array, Vector
from sklearn_rkbs._backend.streams import RowFunction, Stream, read_and_call

# The steps of a frame's shuffle that join rows in the order in which they arrive.
_UNORDERED_STEPS = {"diskshuffle", "shuffle-transfer", "hash-join-transfer"}
# Sums in another order may differ in the last quarter of their digits.
_STABLE_DIGITS = 0.75
_CHANGED = "gave other rows, or another order, when it was computed again"


def _order_error(name: str, cause: str) -> ValueError:
    return ValueError(
        f"{name} {cause}, so its rows cannot be matched with other data. Call "
        "persist() on the frame or array that it comes from, and only then take X, y "
        "and sample_weight from that."
    )


def as_array(collection: Any, name: str) -> Any:
    """Return a Dask collection as an array, unless Dask leaves its order open.

    Comparing passes would not find that: two selections from one shuffled frame can
    each keep an order, and not the same one.
    """
    frame = hasattr(collection, "to_dask_array")
    array = collection.to_dask_array() if frame else collection
    if not _UNORDERED_STEPS.isdisjoint(map(key_split, array.__dask_graph__())):
        raise _order_error(
            name, "comes from a shuffle or a merge, whose order Dask does not fix"
        )
    return array


def computed(values: Any, name: str) -> Any:
    """Return targets or weights in memory, if two passes agree on them."""
    as_array(values, name)
    result = values.compute()
    first, second = np.asarray(result), np.asarray(values.compute())
    if first.dtype.kind == "f" and first.shape == second.shape:
        largest = np.abs(first).max(initial=0, where=np.isfinite(first))
        slack = _rounding(first.dtype) * largest
        same = np.allclose(first, second, rtol=0, atol=slack, equal_nan=True)
    else:  # As text, a missing label equals itself, and is left to the usual checks.
        same = np.array_equal(first.astype(str), second.astype(str))
    if not same:
        raise _order_error(name, _CHANGED)
    return result


def pinned(X: Any, source: np.dtype) -> tuple[Any, Vector]:
    """Return X, made to raise on any pass that differs from a first one.

    Also return each chunk's largest magnitude. ``source`` is the type X had at first.
    """
    chunks = X.to_delayed()[:, 0]
    summaries = np.array(_compute([dask.delayed(_summary)(each) for each in chunks]))
    records = da.from_array(summaries.reshape(len(chunks), -1), chunks=(1, -1))
    checked = da.map_blocks(
        _unchanged,
        X,
        records,
        _rounding(source),
        chunks=X.chunks,
        meta=np.zeros((0, 0)),
    )
    return checked, summaries[:, 1].max(axis=1, initial=0)


def _rounding(dtype: np.dtype) -> float:
    """Return by how much, relatively, rounding may make two passes differ."""
    return float(
        np.finfo(dtype if dtype.kind == "f" else np.float64).eps ** _STABLE_DIGITS
    )


def _fingerprint(chunk: Vector) -> Vector:
    """Return a number for each column that depends on every value and on its place."""
    factors = np.random.default_rng(len(chunk)).standard_normal(len(chunk))
    return factors @ np.nan_to_num(chunk)


def _summary(chunk: Vector) -> Vector:
    return np.stack(
        [_fingerprint(chunk), np.fmax.reduce(np.abs(chunk), axis=0, initial=0)]
    )


def _unchanged(chunk: Vector, record: Vector, rounding: float) -> Vector:
    fingerprint, largest = record.reshape(2, -1)
    slack = rounding * np.sqrt(len(chunk)) * largest
    if (np.abs(_fingerprint(chunk) - fingerprint) > slack).any():
        raise _order_error("X", _CHANGED)
    return chunk


def by_rows(X: Any) -> Any:
    """Return a Dask array or frame as an array with known chunks of whole rows."""
    X = as_array(X, "X")
    if X.ndim != 2:
        raise ValueError(f"Expected a 2D array for X, got one of shape {X.shape}.")
    if np.isnan(X.shape).any():
        X = X.copy().compute_chunk_sizes()
    return X.rechunk({1: -1})


def map_chunks(X: Any, function: Callable[[Vector], Vector], example: Vector) -> Any:
    """Return the lazy results of a function that gives rows like the example's."""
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
            terms = [*map(add, terms[0::2], terms[1::2], strict=False), *odd]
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
