"""Elementwise loops that BLAS cannot express, written so that LLVM vectorises them."""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.extending import overload

from sklearn_rkbs._linalg.arrays import Array

_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(7, -1, -1))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in range(8, 0, -1))


def compiled(function: Callable[..., Any], *fastmath: str) -> Callable[..., Any]:
    """Compile a loop that releases the GIL, and cache it on disk where possible."""
    options: dict[str, Any] = {
        "nogil": True,
        "fastmath": {"contract", "nsz", *fastmath},
        "error_model": "numpy",
    }
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # Numba found no folder that it may write to.
        return numba.njit(**options)(function)


def _decay(distance: float) -> float:
    return math.exp(-distance)


@overload(_decay, jit_options={"fastmath": {"contract", "nsz"}})
def _polynomial_decay(distance):  # type: ignore[no-untyped-def]
    """Write exp(-x) as 2^k times a Taylor sum; libm's call would stay scalar."""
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
        distances[j] = _decay(distances[j])


@compiled
def sum_differences(A: Array, Bt: Array, squared: bool, out: Array) -> None:
    """Write the city-block or squared distances from A's rows to Bt's columns."""
    width, size = Bt.shape
    for i in range(A.shape[0]):
        row = out[i]
        for j in range(size):
            row[j] = 0
        # Four inputs a sweep, so that loads and stores of the row do not dominate.
        for k in range(0, width - 3, 4):
            a0, a1, a2, a3 = A[i, k], A[i, k + 1], A[i, k + 2], A[i, k + 3]
            b0, b1, b2, b3 = Bt[k], Bt[k + 1], Bt[k + 2], Bt[k + 3]
            for j in range(size):
                d0, d1, d2, d3 = a0 - b0[j], a1 - b1[j], a2 - b2[j], a3 - b3[j]
                if squared:
                    row[j] = row[j] + d0 * d0 + d1 * d1 + d2 * d2 + d3 * d3
                else:
                    row[j] += abs(d0) + abs(d1) + abs(d2) + abs(d3)
        for k in range(width - width % 4, width):
            a0, b0 = A[i, k], Bt[k]
            for j in range(size):
                d0 = a0 - b0[j]
                row[j] += d0 * d0 if squared else abs(d0)


@numba.njit(inline="always")
def _horner(x: float, c: tuple[float, ...]) -> float:
    total = ((c[0] * x + c[1]) * x + c[2]) * x + c[3]
    return (((total * x + c[4]) * x + c[5]) * x + c[6]) * x + c[7]


@compiled
def cosines_and_sines(phases: Array, out: Array) -> None:
    """Write [cos(phases), sin(phases)], side by side, to the rounding of the phases."""
    size = phases.shape[1]
    for i in range(phases.shape[0]):
        row, cosines, sines = phases[i], out[i, :size], out[i, size:]
        for j in range(size):
            # Taylor sums at a quarter of the reduced angle, which is doubled twice.
            turns = row[j] * (0.5 / math.pi)
            x = 0.5 * math.pi * (turns - np.rint(turns))
            sine, cosine = (
                x * _horner(x * x, _SINE),
                1 + x * x * _horner(x * x, _COSINE),
            )
            sine, cosine = 2 * sine * cosine, 1 - 2 * sine * sine
            cosines[j], sines[j] = 1 - 2 * sine * sine, 2 * sine * cosine
