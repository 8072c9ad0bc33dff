"""Elementwise loops that BLAS cannot express, written so that LLVM vectorises them."""

import functools
import math
import pickle
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.extending import overload

from sklearn_rkbs._backend.arrays import TINY, Array

#: How many rows the distance loops take at a time.
STRIP = 256
# Sums move to float64 after this many terms, before float32 has lost digits.
_SHORT_SUM = 16
# Below this, the Taylor sum of sin(u) / u has all its digits.
_SMALL_ANGLE = 0.5
# A smaller factor counts as 0: subnormal products would slow every later step.
_NEGLIGIBLE = 1e-18

_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(7, -1, -1))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in range(8, 0, -1))


def compiled(
    function: Callable[..., Any], reordered: bool = False
) -> Callable[..., Any]:
    """Compile a loop that releases the GIL, and cache it on disk where possible.

    A sum or a maximum only vectorises if its finite terms may be ``reordered``. Call
    the result from Python; a loop's own helpers take ``numba.njit``.
    """
    options: dict[str, Any] = {
        "nogil": True,
        "fastmath": {"contract", "nsz", *("reassoc", "nnan") * reordered},
        "error_model": "numpy",
    }
    try:
        loop = numba.njit(cache=True, **options)(function)
    except (RuntimeError, OSError):  # Numba found no folder that it may write to.
        return numba.njit(**options)(function)

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        nonlocal loop
        try:
            return loop(*arguments, **keywords)
        except (OSError, EOFError, pickle.UnpicklingError):
            # The disk is full, or the cache is gone or cut short. Nothing has run yet.
            loop = numba.njit(**options)(function)
            return loop(*arguments, **keywords)

    return call


def scalar_decay(distance: float) -> float:
    """Return exp(-distance). In a compiled loop it vectorises."""
    return math.exp(-distance)


@overload(scalar_decay, jit_options={"fastmath": {"contract", "nsz"}})
def _polynomial_decay(distance):  # type: ignore[no-untyped-def]
    """Write exp(-x) as 2^k times a Taylor sum; libm's call would stay scalar."""
    real: Any
    real, integer, degree, cutoff = (
        # The cutoffs keep products of two results clear of slow subnormal numbers.
        (np.float32, np.int32, 6, 40.0)
        if distance.bitwidth == 32
        else (np.float64, np.int64, 12, 300.0)
    )
    taylor = np.array([1 / math.factorial(k) for k in range(degree, -1, -1)], real)
    shift, bias = np.finfo(real).nmant, np.finfo(real).maxexp - 1

    def decay(distance):  # type: ignore[no-untyped-def]
        x = -min(max(distance, real(0)), real(cutoff))
        k = np.rint(x * real(1 / math.log(2)))
        remainder = x - k * real(math.log(2))
        total = real(0)
        for i in range(degree + 1):
            total = total * remainder + taylor[i]
        return total * integer((np.int32(k) + bias) << shift).view(real)

    return decay


@compiled
def decay_in_place(distances: Array) -> None:
    """Replace each entry d of a flat array by exp(-max(d, 0))."""
    for j in range(distances.size):
        distances[j] = scalar_decay(distances[j])


@numba.njit(error_model="numpy")
def transposed_strip(X: Array, start: int) -> Array:
    """Return a strip of rows as columns, padded so that no loop has a remainder."""
    count = min(STRIP, X.shape[0] - start)
    strip = np.zeros(((X.shape[1] + 3) // 4 * 4, (count + 63) // 64 * 64), X.dtype)
    for j in range(count):
        for k in range(X.shape[1]):
            strip[k, j] = X[start + j, k]
    return strip


@numba.njit(inline="always")
def strip_distances(X: Array, i: int, strip: Array, squared: bool, out: Array) -> None:
    """Write the distances from row i of X to the columns of a strip."""
    left, zero = X.shape[1], X.dtype.type(0)
    # Four inputs a pass, so that loads and stores of the sums do not dominate.
    for k in range(0, strip.shape[0], 4):
        x0, x1 = X[i, k], X[i, k + 1] if left > 1 else zero
        x2, x3 = X[i, k + 2] if left > 2 else zero, X[i, k + 3] if left > 3 else zero
        y0, y1, y2, y3 = strip[k], strip[k + 1], strip[k + 2], strip[k + 3]
        for j in range(strip.shape[1]):
            d0, d1, d2, d3 = x0 - y0[j], x1 - y1[j], x2 - y2[j], x3 - y3[j]
            so_far = out[j] if k else zero
            if squared:
                out[j] = so_far + d0 * d0 + d1 * d1 + d2 * d2 + d3 * d3
            else:
                out[j] = so_far + abs(d0) + abs(d1) + abs(d2) + abs(d3)
        left -= 4


@numba.njit(fastmath={"contract", "nsz"}, error_model="numpy")
def gaussian_row(X: Array, i: int, columns: Array, out: Array) -> None:
    """Write exp(-|X[i] - x|^2) for each x of ``columns``, padded like a strip."""
    strip_distances(X, i, columns, True, out)
    for j in range(out.size):
        out[j] = scalar_decay(out[j])


@compiled
def sum_differences(A: Array, B: Array, squared: bool, out: Array) -> None:
    """Write the city-block or squared distances between the rows of A and of B."""
    line = np.zeros(STRIP, A.dtype)
    for start in range(0, B.shape[0], STRIP):
        strip = transposed_strip(B, start)
        for i in range(A.shape[0]):
            strip_distances(A, i, strip, squared, line)
            row = out[i, start : start + STRIP]
            for j in range(row.size):
                row[j] = line[j]


@functools.partial(compiled, reordered=True)
def sum_differences_by_pair(A: Array, B: Array, squared: bool, out: Array) -> None:
    """Do the same for so few rows of A that they would not repay transposing B."""
    for i in range(A.shape[0]):
        for j in range(B.shape[0]):
            total = A.dtype.type(0)
            for k in range(A.shape[1]):
                difference = A[i, k] - B[j, k]
                total += difference * difference if squared else abs(difference)
            out[i, j] = total


@compiled
def decayed_sums(A: Array, B: Array, squared: bool, weights: Array, out: Array) -> None:
    """Write ``exp(-distances) @ weights`` without ever leaving the fastest cache."""
    line, partial = np.zeros(STRIP, A.dtype), np.zeros(STRIP, A.dtype)
    unit = TINY  # Keeps the weights within the range of float32.
    for weight in weights:
        unit = max(unit, abs(weight))
    for start in range(0, A.shape[0], STRIP):
        strip, totals = transposed_strip(A, start), np.zeros(STRIP)
        for i in range(B.shape[0]):
            strip_distances(B, i, strip, squared, line)
            share = A.dtype.type(weights[i] / unit)
            for j in range(strip.shape[1]):
                partial[j] += share * scalar_decay(line[j])
            if i % _SHORT_SUM == _SHORT_SUM - 1 or i == B.shape[0] - 1:
                for j in range(STRIP):
                    totals[j] += partial[j]
                    partial[j] = 0
        for j in range(min(STRIP, A.shape[0] - start)):
            out[start + j] = unit * totals[j]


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
