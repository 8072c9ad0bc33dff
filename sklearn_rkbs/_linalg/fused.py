"""Kernels of numbers and categories that decay with a distance, in one pass.

Array operations would take a dozen passes over each block, and two exponentials.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import partial

import numba
import numpy as np

from sklearn_rkbs._backend.arrays import Array, Vector
from sklearn_rkbs._linalg.compiled import (
    STRIP,
    compiled,
    scalar_decay,
    strip_distances,
    transposed_strip,
)
from sklearn_rkbs._linalg.elementwise import FEW_ROWS, plain, squared_distances

# With more numbers than this, a matrix product gives the squared distances sooner.
_LOOP_NUMBERS = 24


class Profile(IntEnum):
    """How a kernel depends on the numbers."""

    LAPLACIAN = 0
    GAUSSIAN = 1
    #: That of smoothness 3 / 2.
    MATERN = 2


@dataclass(frozen=True)
class Fused:
    """A profile, on rows that are embedded as ``measures.Categorical`` does."""

    profile: Profile
    categories: int = 0

    def serves(self, A: Array, B: Array) -> bool:
        """Tell whether these are many rows on the host, without a new level."""
        if not (isinstance(A, np.ndarray) and min(len(A), len(B)) > FEW_ROWS):
            return False
        return all(self._codes(Z).min(initial=0) >= 0 for Z in (A, B))

    def block(self, A: Vector, B: Vector, decays: Vector | None = None) -> Vector:
        """Return the matrix. ``decays`` gets that of the exponential factor alone."""
        width = self._width(A)
        by_product = self.profile != Profile.LAPLACIAN and width > _LOOP_NUMBERS
        if by_product:
            out = squared_distances(A[:, :width], B[:, :width])
        else:
            out = np.empty((len(A), len(B)), A.dtype)
        decays = out[:0] if decays is None else decays
        form = int(self.profile), self.categories, by_product
        _fill(plain(A), plain(B), *form, out, decays)
        return out

    def differentiated_gram(
        self, A: Vector
    ) -> tuple[Vector, Callable[[Vector], Vector]]:
        """As ``Kernel.differentiated_gram``."""
        matern, width = self.profile == Profile.MATERN, self._width(A)
        decays = np.empty((len(A), len(A)), A.dtype) if matern else None
        gram, numbers = self.block(A, A, decays), A[:, :width]

        def gradient(G: Vector) -> Vector:
            out, terms = np.zeros_like(A), G * gram
            if self.categories:
                totals = terms @ np.ones((len(A), 1), A.dtype)
                matched = matched_sums(self._codes(A), terms)
                out[:, -self.categories :] = 2 * (matched - totals)
            if self.profile == Profile.LAPLACIAN:
                out[:, :width] = -2 * _row_sums(plain(numbers.T), terms, True)
                return out
            terms = terms if decays is None else np.multiply(G, decays, out=terms)
            sums = terms @ np.hstack([numbers, np.ones((len(A), 1), A.dtype)])
            differences = sums[:, -1:] * numbers - sums[:, :-1]
            out[:, :width] = (-6 if matern else -4) * differences
            return out

        return gram, gradient

    def _width(self, A: Vector) -> int:
        return int(A.shape[1] - 3 * self.categories)

    def _codes(self, A: Vector) -> Vector:
        return A[:, self._width(A) : self._width(A) + self.categories]


def matched_sums(codes: Vector, terms: Vector) -> Vector:
    """Return at (i, k) the sum of ``terms[i, j]`` where column k has the same code."""
    return _row_sums(plain(codes.T), plain(terms), False)


@numba.njit(inline="always")
def _add_matches(codes: Array, gains: Array, strip: Array, out: Array) -> None:
    """Add to each entry the gains of the codes that its column of the strip shares."""
    for k in range(0, strip.shape[0], 4):  # Four a pass, as in ``strip_distances``.
        x0, x1, x2, x3 = codes[k], codes[k + 1], codes[k + 2], codes[k + 3]
        g0, g1, g2, g3 = gains[k], gains[k + 1], gains[k + 2], gains[k + 3]
        y0, y1, y2, y3 = strip[k], strip[k + 1], strip[k + 2], strip[k + 3]
        for j in range(strip.shape[1]):
            total = out[j]
            total = total + g0 if y0[j] == x0 else total
            total = total + g1 if y1[j] == x1 else total
            total = total + g2 if y2[j] == x2 else total
            out[j] = total + g3 if y3[j] == x3 else total


@compiled
def _fill(
    A: Array,
    B: Array,
    profile: int,
    count: int,
    given: bool,
    out: Array,
    decays: Array,
) -> None:
    """Write the kernel to ``out``, which holds the numbers' distances if ``given``."""
    real, width = A.dtype.type, A.shape[1] - 3 * count
    numbers, radii = A[:, :width], A[:, width + 2 * count :]
    near, apart = np.zeros(STRIP, real), np.zeros(STRIP, real)
    far = np.zeros(STRIP, real)
    codes, gains = np.zeros(count + 3, real), np.zeros(count + 3, real)
    for start in range(0, B.shape[0], STRIP):
        strip = transposed_strip(B[:, : 0 if given else width], start)
        levels = transposed_strip(B[:, width : width + count], start)
        size, padded = min(STRIP, B.shape[0] - start), levels.shape[1]
        for j in range(size):
            far[j] = 0
            for k in range(width + 2 * count, B.shape[1]):
                far[j] += B[start + j, k]
        for i in range(A.shape[0]):
            row, own = out[i, start : start + size], real(0)
            strip_distances(numbers, i, strip, profile != Profile.LAPLACIAN, near)
            for j in range(0 if len(strip) else size):
                near[j] = row[j] if given else real(0)
            for k in range(count):
                codes[k], gains[k] = A[i, width + k], real(-2) * radii[i, k]
                own += radii[i, k]
            for j in range(padded):
                apart[j] = own + far[j]
            _add_matches(codes, gains, levels, apart)
            if profile == Profile.MATERN:
                for j in range(padded):
                    u = np.sqrt(real(3) * abs(near[j]))
                    apart[j] = scalar_decay(u + apart[j])
                    near[j] = (real(1) + u) * apart[j]
            else:
                for j in range(padded):
                    near[j] = scalar_decay(near[j] + apart[j])
            for j in range(size):
                row[j] = near[j]
            if len(decays):
                row = decays[i, start : start + size]
                for j in range(size):
                    row[j] = apart[j]


@partial(compiled, reordered=True)
def _row_sums(columns: Array, terms: Array, signed: bool) -> Array:
    """Sum each row's terms where a column matches, or by the sign of its difference."""
    zero = terms.dtype.type(0)
    out = np.empty((terms.shape[0], columns.shape[0]), terms.dtype)
    for i in range(terms.shape[0]):
        row = terms[i]
        for k in range(columns.shape[0]):
            column, own, total = columns[k], columns[k, i], zero
            if signed:
                for j in range(row.size):
                    term = row[j] if column[j] < own else -row[j]
                    total += zero if column[j] == own else term
            else:
                for j in range(row.size):
                    term = row[j]
                    total += term if column[j] == own else zero
            out[i, k] = total
    return out
