"""Moving arrays between the host and the device that holds the data.

Matrices stay where the data is. Vectors with an entry per row are float64 NumPy
arrays on the host, so losses and the solver never see another array library.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from array_api_compat import (
    array_namespace,
    is_cupy_array,
    is_ndonnx_array,
    is_torch_array,
)
from numpy.typing import NDArray
from scipy import sparse

#: A matrix in any array API library, or a SciPy CSR array.
type Array = Any
type Vector = NDArray[Any]
type Indices = NDArray[np.intp]
#: Stands in for 0 in a divisor or under a logarithm.
TINY = 1e-300
#: Relative errors of float64: a few units in the last place, and what a sum or a short
#: computation may leave.
ULPS, ROUNDOFF = 1e-15, 1e-14


class Lazy(ABC):
    """A float64 matrix that is read on demand. ``take`` gives parts as NumPy arrays."""

    dtype = np.dtype(np.float64)

    @abstractmethod
    def gather(self, indices: Indices | slice, axis: int = 0) -> Vector:
        """Read the given rows (or columns)."""


def on_host(array: Array) -> bool:
    """Tell whether NumPy and SciPy work on the array, or on what is read of it."""
    # A union would be built anew at each of this function's many calls.
    return isinstance(array, (np.ndarray, Lazy)) or sparse.issparse(array)


def is_dask(array: Any) -> bool:
    """Tell whether this is a Dask collection, without importing Dask."""
    return hasattr(type(array), "__dask_graph__")


def is_traced(array: Array) -> bool:
    """Tell whether the array is a node of an ONNX graph, with any number of rows."""
    return not isinstance(array, np.ndarray) and is_ndonnx_array(array)


def may_hold(mask: Array) -> bool:
    """Tell whether any entry is true, or could be once a traced graph gets its rows."""
    return mask.shape[0] is None or bool(namespace(mask).any(mask))


def namespace(array: Array) -> Any:
    """Return the array API namespace; NumPy for a sparse array."""
    return np if on_host(array) else array_namespace(array)


def to_host(array: Array) -> Vector:
    """Return a dense array as a float64 NumPy array."""
    return np.asarray(to_numpy(array), dtype=np.float64)


def to_numpy(array: Array) -> Vector:
    """Return a dense array as a NumPy array, of the same type if NumPy has it."""
    if isinstance(array, np.ndarray):
        return array
    if isinstance(array, Lazy):
        return array.gather(slice(None))
    if str(array.dtype).endswith("bfloat16"):  # NumPy has no such type.
        array = with_precision(array, single=True)
    # Many releases of these two cannot hand a GPU's array to the host by DLPack.
    if is_torch_array(array):
        return array.numpy(force=True)
    if is_cupy_array(array):
        return array.get()
    return np.from_dlpack(array, device="cpu")


def detached(array: Any) -> Any:
    """Return a tensor without its record of gradients, and anything else unchanged."""
    return array.detach() if is_torch_array(array) else array


def like(values: Any, reference: Array) -> Array:
    """Return host values in the library, device and precision of the reference."""
    if on_host(reference):
        return np.asarray(values, dtype=reference.dtype)
    # Libraries that share memory with NumPy want it writable and evenly strided.
    return namespace(reference).asarray(
        np.array(values, order="C"), dtype=reference.dtype, device=reference.device
    )


def is_single(array: Array) -> bool:
    """Tell whether the array holds float32."""
    return bool(array.dtype == namespace(array).float32)


def with_precision(array: Array, single: bool) -> Array:
    """Return the array as float32 or float64, without a needless copy."""
    if on_host(array):
        return array.astype(np.float32 if single else np.float64, copy=False)
    xp = namespace(array)
    return xp.astype(array, xp.float32 if single else xp.float64, copy=False)


def take(array: Array, indices: Indices | slice | None, axis: int = 0) -> Array:
    """Return the given rows (or columns) of a matrix; None means all."""
    if indices is None:
        return array
    if isinstance(array, np.ndarray) and not isinstance(indices, slice):
        if axis == 0 and not array.flags.c_contiguous:  # NumPy would copy it all.
            return array[indices]
        return array.take(indices, axis=axis)
    if isinstance(array, Lazy):
        return array.gather(indices, axis)
    if isinstance(indices, slice) or sparse.issparse(array) or is_dask(array):
        return array[indices, :] if axis == 0 else array[:, indices]
    xp = namespace(array)
    return xp.take(array, xp.asarray(np.array(indices), device=array.device), axis=axis)


def look_up(table: Array, places: Array) -> Array:
    """Return the entries of a table at a matrix of flat indices."""
    if isinstance(table, np.ndarray):
        return table.take(places)
    xp = namespace(table)
    found = xp.take(xp.reshape(table, (-1,)), xp.reshape(places, (-1,)))
    return xp.reshape(found, (places.shape[0] or -1, places.shape[1]))


def matmul(A: Array, B: Array) -> Array:
    """Return ``A @ B``. Traced, it is one node, where ndonnx's own would be ninety."""
    if not is_traced(A):
        return A @ B
    from spox.opset.ai.onnx import v21

    xp = namespace(A)
    return xp.asarray(v21.matmul(A.unwrap_spox(), xp.asarray(B).unwrap_spox()))


def dense(array: Array) -> Array:
    """Return a sparse array as a dense one, and any other unchanged."""
    return array.toarray() if sparse.issparse(array) else array
