"""Elementwise loops that BLAS cannot express, written so that LLVM vectorises them."""

import functools
import inspect
import math
import pickle
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np

from sklearn_rkbs._backend.arrays import Array

# Below this, the Taylor sum of sin(u) / u has all its digits.
_SMALL_ANGLE = 0.5
# A smaller factor counts as 0: subnormal products would slow every later step.
_NEGLIGIBLE = 1e-18

_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(7, -1, -1))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in range(8, 0, -1))


#: For the helpers of an inner loop, which take pointers and lanes.
inlined = numba.njit(forceinline=True, error_model="numpy")

#: For helpers whose sums may be taken in any order, and so vectorise.
summing = numba.njit(fastmath={"contract", "reassoc", "nsz"}, error_model="numpy")


def compiled(
    function: Callable[..., Any], reordered: bool = False
) -> Callable[..., Any]:
    """Compile a loop that releases the GIL, and cache it on disk where possible.

    A sum or a maximum only vectorises if its finite terms may be ``reordered``. Call
    the result from Python, or through ``nested``; a loop's helpers take ``numba.njit``.
    """
    options: dict[str, Any] = {
        "nogil": True,
        "fastmath": {"contract", "nsz", *("reassoc", "nnan") * reordered},
        "error_model": "numpy",
    }
    try:
        loop = numba.njit(cache=True, **options)(function)
    except RuntimeError, OSError:  # Numba found no folder that it may write to.
        return numba.njit(**options)(function)

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        nonlocal loop
        try:
            return loop(*arguments, **keywords)
        except OSError, EOFError, pickle.UnpicklingError:
            # The disk is full, or the cache is gone or cut short. Nothing has run yet.
            loop = numba.njit(**options)(function)
            return loop(*arguments, **keywords)

    return call


def nested(loop: Callable[..., Any]) -> Callable[..., Any]:
    """Return a ``compiled`` loop as a helper of another."""
    return numba.njit(
        inspect.unwrap(loop), fastmath={"contract", "nsz"}, error_model="numpy"
    )


@summing
def differences_by_pair(A: Array, B: Array, squared: bool, out: Array) -> None:
    """Write the distances from so few rows of A that they would not repay tiles."""
    for i in range(A.shape[0]):
        for j in range(B.shape[0]):
            total = A.dtype.type(0)
            for k in range(A.shape[1]):
                difference = A[i, k] - B[j, k]
                total += difference * difference if squared else abs(difference)
            out[i, j] = total


@compiled
def sum_differences_by_pair(A: Array, B: Array, squared: bool, out: Array) -> None:
    """Run ``differences_by_pair`` from Python."""
    differences_by_pair(A, B, squared, out)


@numba.njit(inline="always")
def _horner(x: float, c: Array) -> float:
    total = ((c[0] * x + c[1]) * x + c[2]) * x + c[3]
    return (((total * x + c[4]) * x + c[5]) * x + c[6]) * x + c[7]


@numba.njit(inline="always")
def _quarter_angle(phase: float) -> float:
    """Return an angle that suits Taylor sums, and doubled twice gives the phase."""
    cycles = phase * (0.5 / math.pi)
    return 0.5 * math.pi * (cycles - np.rint(cycles))


@compiled
def shifted_cosines_in_place(phases: Array, shifts: Array) -> None:
    """Replace a matrix by ``cos(phases + shifts)``."""
    for i in range(phases.shape[0]):
        row = phases[i]
        for j in range(row.size):
            x = _quarter_angle(row[j] + shifts[j])
            square = (x * _horner(x * x, _SINE)) ** 2
            row[j] = 1 - 8 * square * (1 - square)


@compiled
def cosines_and_sines(phases: Array, out: Array) -> None:
    """Write [cos(phases), sin(phases)], side by side, to the rounding of the phases."""
    size = phases.shape[1]
    for i in range(phases.shape[0]):
        row, cosines, sines = phases[i], out[i, :size], out[i, size:]
        for j in range(size):
            x = _quarter_angle(row[j])
            sine, cosine = (
                x * _horner(x * x, _SINE),
                1 + x * x * _horner(x * x, _COSINE),
            )
            sine, cosine = 2 * sine * cosine, 1 - 2 * sine * sine
            cosines[j], sines[j] = 1 - 2 * sine * sine, 2 * sine * cosine


@compiled
def multiply_sincs(A: Array, columns: Array, out: Array) -> None:
    """Multiply ``out[i, j]`` by sin(u) / u for each ``u = A[i, k] - columns[k, j]``.

    sin(a - b) needs only each row's own sine and cosine. Near u = 0 that formula
    cancels, and a Taylor sum takes over.
    """
    real = A.dtype.type
    sines, cosines = np.sin(columns), np.cos(columns)
    taylor = np.array(_SINE, real)
    for i in range(A.shape[0]):
        row = out[i]
        for k in range(A.shape[1]):
            x, sine, cosine = A[i, k], np.sin(A[i, k]), np.cos(A[i, k])
            y, sines_y, cosines_y = columns[k], sines[k], cosines[k]
            for j in range(row.size):
                u = x - y[j]
                near = _horner(u * u, taylor)
                far = sine * cosines_y[j] - cosine * sines_y[j]
                product = row[j] * (near if abs(u) < real(_SMALL_ANGLE) else far / u)
                row[j] = product if abs(product) > real(_NEGLIGIBLE) else real(0)


@compiled
def add_matched_weights(A: Array, columns: Array, weights: Array, out: Array) -> None:
    """Add ``weights[i, k]`` to ``out[i, j]`` wherever ``A[i, k] == columns[k, j]``."""
    zero = out.dtype.type(0)
    for i in range(A.shape[0]):
        row = out[i]
        for k in range(A.shape[1]):
            code, weight, column = A[i, k], weights[i, k], columns[k]
            for j in range(row.size):
                row[j] += weight if column[j] == code else zero


def weighted_sum(weights: Array, matrices: Sequence[Array]) -> Array:
    """Return the sum of matrices times their weights, without their products."""
    total = np.multiply(weights[0], matrices[0], order="C")  # Flat without a copy.
    for weight, matrix in zip(weights[1:], matrices[1:], strict=True):
        _add_multiple(total.reshape(-1), weight, matrix.ravel())
    return total


@compiled
def _add_multiple(total: Array, weight: float, values: Array) -> None:
    for j in range(total.size):
        total[j] += weight * values[j]


@compiled
def gather(matrix: Array, rows: Array, columns: Array, out: Array) -> None:
    """Write some rows and columns. Their numbers are not checked."""
    for i, row in enumerate(rows):
        for j, column in enumerate(columns):
            out[i, j] = matrix[row, column]


@compiled
def mirror(upper: Array) -> None:
    """Copy the upper triangle to the lower, by bands of rows that stay in cache."""
    for start in range(0, len(upper), 8):
        stop = min(start + 8, len(upper))
        for j in range(stop):
            for i in range(max(start, j + 1), stop):
                upper[i, j] = upper[j, i]


@compiled
def clear_lower(matrix: Array) -> None:
    """Write zeros below the diagonal."""
    for i in range(len(matrix)):
        matrix[i, :i] = 0
