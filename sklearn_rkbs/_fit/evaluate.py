"""Evaluating fitted functions on validated inputs, in chunks, where those are."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from sklearn_rkbs._backend.arrays import Array, Vector, is_dask, take, with_precision
from sklearn_rkbs._backend.threads import spans
from sklearn_rkbs._fit.inputs import CHUNK_ENTRIES, map_lazily, row_numbers
from sklearn_rkbs._fit.rows import canonical
from sklearn_rkbs.measures.discrete import Bands
from sklearn_rkbs.measures.kernels import Precomputed
from sklearn_rkbs.spaces.expansions import Expansion

# A row counts as so many entries: wider input is sparse, and narrower gets embedded.
_ROW_ENTRIES = (16, 2000)


@dataclass(frozen=True)
class KnownOutputs:
    """The values of f + b on inputs that a scorer is about to ask for."""

    X: Array
    values: Vector


def evaluate(
    function: Expansion,
    offsets: Vector,
    X: Array,
    finish: Callable[[Vector], Vector] = np.asarray,
) -> Array:
    """Return f + b for each problem, passed through ``finish``; for Dask, lazily."""
    if is_dask(X):
        example = finish(np.zeros((1, len(offsets))))
        return map_lazily(
            X, partial(evaluate, function, offsets, finish=finish), example
        )
    width = max(len(offsets), min(max(X.shape[1], _ROW_ENTRIES[0]), _ROW_ENTRIES[1]))
    parts = []
    for span in spans(X.shape[0], CHUNK_ENTRIES // width):
        rows = canonical(with_precision(take(X, span), single=False))
        parts.append(finish(_values(function, rows) + offsets))
    return np.concatenate(parts)


def _values(function: Expansion, X: Array) -> Vector:
    bands = function.measure
    if isinstance(bands, Bands) and isinstance(bands.kernels[0], Precomputed):
        function = copy.copy(function)
        function.measure, X = Bands([Precomputed(X)]), row_numbers(X)
    return function(X)
