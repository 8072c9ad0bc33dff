"""What X may be, and where results go: memory, a mapped file, a device or a cluster."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from array_api_compat import is_array_api_obj
from sklearn import get_config
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import check_array, check_consistent_length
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
from sklearn_rkbs._columns import (
    Kinds,
    as_numbers,
    check_kinds,
    fitted_columns,
    refuse_times,
    validate_columns,
)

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
    estimator: BaseEstimator, X: Any, y: Any, **options: Any
) -> tuple[Array, Any]:
    """Return checked X where it is, and checked y on the host."""
    y = gathered(y, "y")
    if not (is_dask(X) or _on_device(X)):
        dtype = _dtype(X)
        X, y = validate_columns(
            estimator, X, y, accept_sparse="csr", dtype=dtype, **options
        )
        check_magnitude(X, "X")
        return X, y
    if not is_classifier(estimator):
        refuse_times(y, "y")
    y = validate_data(estimator, y=y, **options)
    checked = entries = validate_inputs(estimator, X, reset=True)
    check_consistent_length(range(checked.shape[0]), y)
    if is_dask(X):
        from sklearn_rkbs._backend.cluster import pinned

        checked, entries = pinned(checked, getattr(X, "dtype", checked.dtype))
    check_magnitude(entries, "X")
    return checked, y


def validate_inputs(estimator: BaseEstimator, X: Any, reset: bool = False) -> Array:
    """Return checked X. The values of a Dask array are checked as they are read."""
    if not is_dask(X):
        X, dtype = detached(X), _dtype(X)
        return validate_columns(
            estimator, X, accept_sparse="csr", dtype=dtype, reset=reset
        )
    from sklearn_rkbs._backend.cluster import by_rows

    rows = by_rows(X)
    # An empty frame has the names of the columns, and needs no computing.
    example = X._meta if hasattr(X, "columns") else rows
    validate_data(estimator, example, skip_check_array=True, reset=reset)
    if reset:  # The type of an array of objects does not tell what they are.
        first = rows[:1].compute() if rows.dtype.kind in "mMO" else rows._meta
        estimator._column_kinds = as_numbers(first, fitted_columns(estimator)[1])[1]
    checked = partial(_checked_chunk, *fitted_columns(estimator))
    return rows.map_blocks(checked, meta=np.zeros((0, 0)))


def _checked_chunk(fitted: Kinds | None, labels: Any, chunk: Any) -> Vector:
    if not len(chunk):
        return np.zeros(chunk.shape)
    chunk, kinds = as_numbers(chunk, labels)
    check_kinds(kinds, fitted, labels)
    return check_array(chunk, dtype=np.float64, input_name="X")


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
