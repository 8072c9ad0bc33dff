"""What X may be, and where results go: memory, a mapped file, a device or a cluster."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from array_api_compat import is_array_api_obj
from sklearn import get_config
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import check_consistent_length
from sklearn.utils.validation import validate_data

from sklearn_rkbs._backend.arrays import (
    Array,
    Indices,
    Vector,
    detached,
    is_dask,
    like,
    namespace,
    on_host,
    take,
    to_host,
    to_numpy,
    with_precision,
)
from sklearn_rkbs._backend.streams import ArrayStream
from sklearn_rkbs._checks import check_magnitude
from sklearn_rkbs._columns import Schema, read_training, refuse_times

# A NumPy array beyond this size is read in chunks, and never converted or copied.
_COPIED_BYTES = 2**27
#: Predictions and gradients go through in chunks of about this many entries.
CHUNK_ENTRIES = 2**22


def _is_large(X: Any) -> bool:
    return isinstance(X, np.ndarray) and 8 * X.size > _COPIED_BYTES


def _on_device(X: Any) -> bool:
    foreign = not on_host(X) and is_array_api_obj(X) and not is_dask(X)
    return foreign and get_config()["array_api_dispatch"]


def is_external(X: Array) -> bool:
    """Tell whether the rows are in a large file or a cluster, and must stay there."""
    owner = X
    while isinstance(owner, np.ndarray) and not isinstance(owner, np.memmap):
        owner = owner.base
    return is_dask(X) or (_is_large(X) and isinstance(owner, np.memmap))


def owned(X: Array) -> Array:
    """Return a copy that the user's later changes cannot reach, unless X is large."""
    if not on_host(X):
        return namespace(X).asarray(X, copy=True)
    return X if _is_large(X) else X.copy()


def gathered(values: Any, name: str) -> Any:
    """Return targets or weights on the host, if they are on a device or a cluster."""
    if is_dask(values):
        from sklearn_rkbs._backend.cluster import computed

        return computed(values, name)
    return to_numpy(values) if _on_device(values) else values


def validate_training(
    estimator: BaseEstimator, X: Any, y: Any, multi_output: bool, **columns: Any
) -> tuple[Array, Any, Schema]:
    """Return checked X where it is, checked y on the host, and the record of X.

    ``columns`` are the options of ``read_training``.
    """
    X, y = detached(X), gathered(y, "y")
    options = {"accept_sparse": "csr", "dtype": _dtype(X), **columns}
    if not (is_dask(X) or _on_device(X)):
        (X, y), schema = read_training(
            estimator, X, y, multi_output=multi_output, **options
        )
        check_magnitude(X, "X")
        return X, y, schema
    if not is_classifier(estimator):
        refuse_times(y, "y")
    y = validate_data(copy.copy(estimator), y=y, multi_output=multi_output)
    if is_dask(X):
        from sklearn_rkbs._backend.cluster import by_rows, pinned

        rows = by_rows(X)
        # A row of objects shows the kinds of the columns, but not their levels.
        plain = rows.dtype.kind not in "mMO"
        first = np.zeros((1, rows.shape[1])) if plain else rows[:1].compute()
        names = _dask_names(copy.copy(estimator), X, rows, reset=True)
        schema = replace(read_training(estimator, first, **options)[1], names=names)
        if schema.levels:
            raise ValueError("Categories need X in memory, not in a Dask collection.")
        source = getattr(X, "dtype", np.dtype(np.float64))
        X, entries = pinned(_checked_lazily(rows, schema), source)
    else:
        X, schema = read_training(estimator, X, **options)
        entries = X
    check_consistent_length(range(X.shape[0]), y)
    check_magnitude(entries, "X")
    return X, y, schema


def validate_inputs(estimator: BaseEstimator, X: Any) -> Array:
    """Return checked X. The values of a Dask array are checked as they are read."""
    schema = Schema.of(estimator)
    if not is_dask(X):
        return schema.read(estimator, detached(X), accept_sparse="csr", dtype=_dtype(X))
    from sklearn_rkbs._backend.cluster import by_rows

    rows = by_rows(X)
    _dask_names(estimator, X, rows, reset=False)
    return _checked_lazily(rows, schema)


def _dask_names(estimator: BaseEstimator, X: Any, rows: Array, reset: bool) -> Any:
    """Record or check the columns' names and number, and return the names, if any."""
    # This frame has the names of the columns, and needs no computing.
    example = X.columns.to_frame().T if hasattr(X, "columns") else rows
    validate_data(estimator, example, skip_check_array=True, reset=reset)
    return vars(estimator).get("feature_names_in_")


def _checked_lazily(rows: Array, schema: Schema) -> Array:
    return rows.map_blocks(partial(_checked_chunk, schema), meta=np.zeros((0, 0)))


def _checked_chunk(schema: Schema, chunk: Any) -> Vector:
    if not len(chunk):
        return np.zeros(chunk.shape)
    return schema.read(BaseEstimator(), chunk, dtype=np.float64)


def _dtype(X: Any) -> Any:
    if not _on_device(X):
        return "numeric" if _is_large(X) else np.float64
    xp = namespace(X)
    try:
        xp.zeros(1, dtype=xp.float64, device=X.device)
    except (TypeError, ValueError, RuntimeError) as error:  # Each library has its own.
        raise ValueError(
            f"The device {X.device} has no float64, which the duality gap needs. Move "
            "X to the CPU, or to a device that has it."
        ) from error
    return xp.float64


def streamed(X: Array) -> Array:
    """Return checked X as a stream, if it is not to be copied."""
    if not is_dask(X):
        return ArrayStream.of(X) if _is_large(X) else X
    from sklearn_rkbs._backend.cluster import DaskStream

    return DaskStream.of(X)


def host_rows(X: Array, rows: Indices | slice) -> Array:
    """Return some rows in memory, in float64."""
    block = np.asarray(X[rows]) if is_dask(X) else take(X, rows)
    return block.astype(np.float64, copy=False) if on_host(block) else to_host(block)


def row_numbers(X: Array) -> Array:
    """Return what stands for the rows of a precomputed kernel matrix."""
    return like(np.arange(X.shape[0])[:, None], with_precision(X[:0, :], single=False))


def map_lazily(X: Array, function: Callable[[Array], Vector], example: Vector) -> Array:
    """Return a Dask array of the function's results on the chunks of checked X."""
    from sklearn_rkbs._backend.cluster import map_chunks

    return map_chunks(X, function, example)


def beside(values: Vector, X: Array) -> Array:
    """Return host values on X's device. Text, which no device holds, stays."""
    if not _on_device(X) or values.dtype.kind not in "biuf":
        return values
    return namespace(X).asarray(np.array(values, order="C"), device=X.device)


def check_same_device(X: Array, fitted: Array, method: str) -> None:
    """Raise unless X is where a fitted attribute is, as scikit-learn does."""
    here, there = _place(X), _place(fitted)
    if here != there:
        raise ValueError(
            f"Inputs passed to {method}() must use the same namespace and the same "
            f"device as those passed to fit(), but got {here} after {there}."
        )


def _place(X: Array) -> str:
    return f"{namespace(X).__name__} on {X.device}" if _on_device(X) else "NumPy"
