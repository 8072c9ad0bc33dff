"""Kernels that also read categories, by whether two rows have the same level."""

from typing import Any, Self

import numpy as np
from scipy import sparse

from sklearn_rkbs._backend.arrays import (
    TINY,
    Array,
    Vector,
    like,
    look_up,
    matmul,
    may_hold,
    namespace,
    on_host,
    take,
)
from sklearn_rkbs._linalg.elementwise import FEW_ROWS, add_matches, decay
from sklearn_rkbs._linalg.fused import Differentiated, Fused, matched_sums
from sklearn_rkbs.measures._kernel import Kernel, fused_first


class Categorical(Kernel):
    """A kernel of the numeric inputs, times exp(-d) with d summed over categories.

    Each level has a radius. Equal levels are at distance 0, and two different ones at
    the sum of their radii: the city-block distance of a scaled one-hot code, which is
    never formed. An embedded row is that of ``kernel``, then its codes, their shifts
    and their radii.

    Parameters
    ----------
    kernel : Kernel
        The kernel of the numeric inputs.
    columns : ndarray of shape (n_categories,)
        The inputs that hold codes, from 0.
    radii : ndarray of shape (bounds[-1],)
        The radii of one category after another. The first of each is that of a new
        level, which is any code without a radius, and the rest follow the codes.
    shifts : ndarray of shape (bounds[-1],)
        What each level adds to the sum when the other row's level is new.
    bounds : ndarray of shape (n_categories + 1,)
        Where the entries of each category begin and end.
    """

    def __init__(
        self, kernel: Kernel, columns: Any, radii: Any, shifts: Any, bounds: Any
    ) -> None:
        self.kernel = kernel
        self.columns = columns
        self.radii = radii
        self.shifts = shifts
        self.bounds = bounds

    @classmethod
    def of(
        cls, kernel: Kernel, columns: Any, radii: Vector, shares: Vector, bounds: Any
    ) -> Self:
        """Return the kernel under which a new level is the mean of all the others.

        Any function's value there is the mean of its values, weighted by ``shares``.
        """
        radii, firsts = radii.copy(), bounds[:-1]
        radii[firsts], shifts = cls._new_level(radii, shares, bounds)
        shifts[firsts] = 0
        return cls(kernel, columns, radii, shifts, bounds)

    @property
    def fused(self) -> Fused | None:
        inner = self.kernel.fused
        if inner is None or inner.categories:
            return None
        return Fused(inner.profile, len(self.columns))

    def embed(self, X: Array) -> Array:
        xp, codes = namespace(X), take(X, self.columns, axis=1)
        codes = xp.where(codes < like(np.diff(self.bounds) - 1, X), codes, -1.0)
        codes = xp.where(codes >= 0, codes, -1.0)
        places = xp.astype(codes + like(self.bounds[:-1] + 1, X), xp.int64)
        found = [look_up(like(table, X), places) for table in (self.shifts, self.radii)]
        return xp.concat([self.kernel.embed(X), codes, *found], axis=1)

    @fused_first
    def block(self, A: Array, B: Array) -> Array:
        block = self.kernel.block(self._numbers(A), self._numbers(B))
        block *= self._factor(A, B)
        return block

    def embed_directions(self, U: Vector) -> Vector:
        return self._padded(self.kernel.embed_directions(U))

    def add_input_gradient(self, out: Vector, gradient: Vector) -> None:
        self.kernel.add_input_gradient(out, self._numbers(gradient))

    def is_smooth(self, A: Vector) -> bool:
        return self.kernel.is_smooth(self._numbers(A))

    def derivative(self, A: Vector, U: Vector, B: Vector, V: Vector | None) -> Vector:
        a, u, b = map(self._numbers, (A, U, B))
        v = None if V is None else self._numbers(V)
        return self.kernel.derivative(a, u, b, v) * self._factor(A, B)

    def gradient(self, A: Array, B: Array, weights: Vector) -> Vector:
        rows, b = self._numbers(A)[:, None], self._numbers(B)
        slopes = [
            self.kernel.gradient(a, b, factor[:, None] * weights)
            for a, factor in zip(rows, self._factor(A, B), strict=True)
        ]
        return self._padded(np.concatenate(slopes))

    @staticmethod
    def _new_level(radii: Vector, shares: Vector, bounds: Any) -> tuple[Any, Vector]:
        """Return the radius of each category's mean level, and the shifts."""
        near = np.exp(-radii)
        means = np.add.reduceat(shares * near, bounds[:-1]).repeat(np.diff(bounds))
        kernel = shares * (1 - near**2) + near * means
        return 0, -np.log(kernel + TINY) - radii

    def _numbers(self, A: Array) -> Array:
        return A[..., : A.shape[-1] - 3 * len(self.columns)]

    def _levels(self, A: Array) -> list[Array]:
        """Return the codes of embedded rows, their shifts and their radii."""
        count, width = len(self.columns), A.shape[1]
        return [A[:, k : k + count] for k in range(width - 3 * count, width, count)]

    def _padded(self, slopes: Vector) -> Vector:
        """Append a slope of 0 along all that belongs to the levels."""
        zeros = np.zeros((*slopes.shape[:-1], 3 * len(self.columns)))
        return np.concatenate([slopes, zeros], axis=-1)

    def _add_levels(self, total: Array, A: Array, B: Array, match: float) -> Array:
        """Add ``match`` times the radii of shared levels, and shifts at new ones."""
        (a, left, radii), (b, right, _) = self._levels(A), self._levels(B)
        xp = namespace(A)
        if may_hold(a < 0):
            total += matmul(xp.astype(a < 0, A.dtype), right.T)
        if may_hold(b < 0):
            total += matmul(left, xp.astype(b < 0, A.dtype).T)
        return add_matches(total, a, b, match * radii)

    def _factor(self, A: Array, B: Array) -> Array:
        left, right = (namespace(Z).sum(self._levels(Z)[2], axis=1) for Z in (A, B))
        return decay(self._add_levels(left[:, None] + right, A, B, -2.0))


class AdditiveCategorical(Categorical):
    """A kernel of the numeric inputs, plus the radii of the levels that two rows share.

    So each level has an effect of its own, as a one-hot code has under a linear kernel.
    The parameters are those of :class:`Categorical`.
    """

    fused = None

    def block(self, A: Array, B: Array) -> Array:
        block = self.kernel.block(self._numbers(A), self._numbers(B))
        return self._add_levels(block, A, B, 1.0)

    def product(self, A: Array, B: Array, weights: Vector) -> Vector:
        if not on_host(A) or len(A) <= FEW_ROWS:
            return super().product(A, B, weights)
        # The weights of a level are summed once, for all the rows that have it.
        (a, left, radii), (b, right, _) = self._levels(A), self._levels(B)
        out = self.kernel.product(self._numbers(A), self._numbers(B), weights)
        out += self._by_level(a, radii) @ (self._by_level(b, 1.0).T @ weights)
        return out + (a < 0) @ (right.T @ weights) + left @ ((b < 0).T @ weights)

    def _by_level(self, codes: Vector, values: Vector | float) -> sparse.csr_array:
        """Return the one-hot code, with these values in place of ones."""
        places = codes.astype(np.intp) + self.bounds[:-1] + 1
        starts = np.arange(len(codes) + 1) * codes.shape[1]
        parts = np.broadcast_to(values, codes.shape).flatten(), places.ravel(), starts
        return sparse.csr_array(parts, shape=(len(codes), self.bounds[-1]))

    def differentiated_gram(self, A: Vector) -> Differentiated:
        gram, to_numbers = self.kernel.differentiated_gram(self._numbers(A))
        codes, _, radii = self._levels(A)

        def gradient(G: Vector) -> tuple[float, Vector]:
            (total, by_number), by_radius = to_numbers(G), matched_sums(codes, G)
            slopes = np.hstack([by_number, 0 * codes, 0 * codes, by_radius])
            return total + float(np.vdot(by_radius, radii)), slopes

        return self._add_levels(gram, A, A, 1.0), gradient

    @staticmethod
    def _new_level(radii: Vector, shares: Vector, bounds: Any) -> tuple[Any, Vector]:
        return np.add.reduceat(shares**2 * radii, bounds[:-1]), shares * radii

    def _factor(self, A: Array, B: Array) -> Array:
        """The levels leave the derivatives in the numbers as they are."""
        return np.ones((len(A), len(B)))
