"""Moving arrays between the host and the device that holds the data.

Matrices stay where the data is. Vectors with an entry per row are float64 NumPy
arrays on the host, so losses and the solver never see another array library.
"""

from typing import Any, TypeAlias

import numpy as np
from array_api_compat import array_namespace
from numpy.typing import NDArray
from scipy import sparse

#: A matrix in any array API library, or a SciPy CSR array.
Array: TypeAlias = Any
Vector: TypeAlias = NDArray[Any]
Indices: TypeAlias = NDArray[np.intp]


def on_host(array: Array) -> bool:
    """Tell whether NumPy and SciPy can work on the array as it is."""
    return isinstance(array, np.ndarray) or sparse.issparse(array)


def namespace(array: Array) -> Any:
    """Return the array API namespace; NumPy for a sparse array."""
    return np if on_host(array) else array_namespace(array)


def to_host(array: Array) -> Vector:
    """Return a dense array as a float64 NumPy array."""
    if not isinstance(array, np.ndarray):
        array = np.from_dlpack(array, device="cpu")
    return np.asarray(array, dtype=np.float64)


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
    if isinstance(indices, slice) or sparse.issparse(array):
        return array[indices, :] if axis == 0 else array[:, indices]
    if isinstance(array, np.ndarray):
        return array.take(indices, axis=axis)
    xp = namespace(array)
    return xp.take(array, xp.asarray(np.array(indices), device=array.device), axis=axis)


def dense(array: Array) -> Array:
    """Return a sparse array as a dense one, and any other unchanged."""
    return array.toarray() if sparse.issparse(array) else array
