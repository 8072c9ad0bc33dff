"""SciPy's BLAS and LAPACK, in place on blocks of a matrix and without the GIL.

The wrappers in ``scipy.linalg`` hold the GIL, so threads would take turns, and they
copy a block. Here every matrix is stored by columns, as the transpose of a NumPy array
is, and a symmetric or triangular one is read and written in its lower triangle.

SciPy's BLAS has a pool of threads of its own, which would fight with NumPy's. So it
runs on one thread, and ours share out the blocks.
"""

import ctypes
import functools
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address

from sklearn_rkbs._backend.arrays import Vector
from sklearn_rkbs._backend.threads import (
    block_threads,
    for_blocks,
    one_blas_thread,
    spans,
)

_PREFIXES = {np.dtype(np.float32): "s", np.dtype(np.float64): "d"}
# LAPACK inverts a triangle at a third of the speed of a product, so it gets small ones.
_SMALL_TRIANGLE = 128
# A matrix of this order repays threads. They share a panel of columns, by strips.
_THREADED, _PANEL, _STRIP = 1000, 128, 768


@functools.cache
def _routine(library: str, name: str, count: int) -> Any:
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * count)(address)


def _call(library: str, name: str, *arguments: Any) -> int:
    """Call a routine, with the stride after each matrix, and return its ``info``."""
    dtype = next(each.dtype for each in arguments if isinstance(each, np.ndarray))
    real = ctypes.c_double if dtype == np.float64 else ctypes.c_float
    pointers: list[Any] = []
    for each in arguments:
        if isinstance(each, np.ndarray):
            rows, stride = len(each), each.strides[1] // each.itemsize
            assert each.dtype == dtype
            assert rows < 2 or not each.size or each.strides[0] == each.itemsize
            leading = ctypes.c_int(max(stride, rows, 1))
            pointers += [each.ctypes.data, ctypes.byref(leading)]
        elif isinstance(each, bytes):
            pointers.append(each)
        else:
            kind = real if isinstance(each, float) else ctypes.c_int
            pointers.append(ctypes.byref(kind(each)))
    info = ctypes.c_int(0)
    pointers += [ctypes.byref(info)] * (library == "lapack")
    _routine(library, _PREFIXES[dtype] + name, len(pointers))(*pointers)
    return info.value


def factor(matrix: Vector) -> bool:
    """Replace a matrix by its Cholesky factor, and tell whether it has one.

    A large one goes by panels, which threads can share and Ctrl-C can interrupt.
    """
    if len(matrix) < _THREADED:
        with one_blas_thread():
            return not _call("lapack", "potrf", b"L", len(matrix), matrix)
    with block_threads():
        return all(_factor_panel(matrix, span) for span in spans(len(matrix), _PANEL))


def _factor_panel(matrix: Vector, span: slice) -> bool:
    done, panel = matrix[span.start :, : span.start], matrix[span.start :, span]
    width = panel.shape[1]

    def update(rows: slice) -> None:
        sizes = *panel[rows].shape, span.start
        terms = -1.0, done[rows], done[:width], 1.0, panel[rows]
        _call("blas", "gemm", b"N", b"T", *sizes, *terms)

    for_blocks(update, _strips(len(panel)))
    if found := factor(panel[:width]):
        _by_triangle("trsm", panel[width:], panel[:width], b"T")
    return found


def _strips(size: int) -> list[slice]:
    """Cut a range into an even number of parts, as there mostly is of threads."""
    if size < _PANEL * 2:
        return [slice(size)]
    return spans(size, -(-size // (2 * (size // (2 * _STRIP) + 1))))


def _by_triangle(name: str, rows: Vector, lower: Vector, form: bytes) -> None:
    """Multiply (trmm) or divide (trsm) some rows from the right."""

    def apply(span: slice) -> None:
        part = rows[span]
        _call("blas", name, b"R", b"L", form, b"N", *part.shape, 1.0, lower, part)

    for_blocks(apply, _strips(len(rows)), rows.size >= _THREADED**2 / 4)


def multiply_by_transposed(rows: Vector, lower: Vector) -> None:
    """Replace some rows by ``rows @ lower.T``."""
    with block_threads():
        _by_triangle("trmm", rows, lower, b"T")


def invert_triangle(lower: Vector) -> None:
    """Replace a triangular matrix by its inverse."""
    with block_threads():
        _invert_triangle(lower)


def _invert_triangle(lower: Vector) -> None:
    if len(lower) <= _SMALL_TRIANGLE:
        _call("lapack", "trtri", b"L", b"N", len(lower), lower)
        return
    half, threaded = len(lower) // 2, len(lower) >= _THREADED
    first, corner, last = lower[:half, :half], lower[half:, :half], lower[half:, half:]

    def from_left(span: slice) -> None:
        part = corner[:, span]
        _call("blas", "trmm", b"L", b"L", b"N", b"N", *part.shape, -1.0, last, part)

    for_blocks(_invert_triangle, [first, last], threaded)
    _by_triangle("trmm", corner, first, b"N")
    for_blocks(from_left, _strips(half), threaded)


def invert_factored(lower: Vector) -> None:
    """Replace a Cholesky factor by the inverse of its matrix."""
    with block_threads():
        _invert_triangle(lower)
        _call("lapack", "lauum", b"L", len(lower), lower)


def add_square(total: Vector, scale: float, columns: Vector) -> None:
    """Add ``scale * columns @ columns.T`` to a matrix."""
    with one_blas_thread():
        _call("blas", "syrk", b"L", b"N", *columns.shape, scale, columns, 1.0, total)
