"""Kernels that also read categories, by whether two rows have the same level."""

from typing import Any

import numpy as np

from sklearn_rkbs._backend.arrays import Array, Vector, like, namespace, take
from sklearn_rkbs._linalg.elementwise import add_matches, decay, matched_sums
from sklearn_rkbs.measures._kernel import Differentiated, Kernel


class Categorical(Kernel):
    """A kernel of the numeric inputs, times exp(-d) with d summed over categories.

    Each level has a radius. Equal levels are at distance 0, and two different ones at
    the sum of their radii: the city-block distance of a scaled one-hot code, which is
    never formed. An embedded row is that of ``kernel``, its codes and their radii.

    Parameters
    ----------
    kernel : Kernel
        The kernel of the numeric inputs.
    columns : ndarray of shape (n_categories,)
        The inputs that hold codes, from 0.
    radii : ndarray of shape (bounds[-1],)
        The radii of one category after another. The first of each is that of all codes
        which have none, such as -1, and the others belong to the codes in order.
    bounds : ndarray of shape (n_categories + 1,)
        Where the radii of each category begin and end.
    """

    def __init__(self, kernel: Kernel, columns: Any, radii: Any, bounds: Any) -> None:
        self.kernel = kernel
        self.columns = columns
        self.radii = radii
        self.bounds = bounds

    def embed(self, X: Array) -> Array:
        xp, codes = namespace(X), take(X, self.columns, axis=1)
        known = (codes >= 0) & (codes < like(np.diff(self.bounds) - 1, X))
        places = xp.where(known, codes + 1, 0) + like(self.bounds[:-1], X)
        places = xp.reshape(xp.astype(places, xp.int64), (-1,))
        radii = xp.reshape(xp.take(like(self.radii, X), places), codes.shape)
        return xp.concat([self.kernel.embed(X), codes, radii], axis=1)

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

    def differentiated_gram(self, A: Vector) -> Differentiated:
        numeric, to_numbers = self.kernel.differentiated_gram(self._numbers(A))
        codes, factor = self._levels(A)[0], self._factor(A, A)
        gram = numeric * factor

        def gradient(G: Vector) -> Vector:
            terms = G * gram
            radii = 2 * (matched_sums(codes, terms) - terms.sum(axis=1)[:, None])
            return np.hstack([to_numbers(G * factor), np.zeros_like(codes), radii])

        return gram, gradient

    def _numbers(self, A: Array) -> Array:
        return A[..., : A.shape[-1] - 2 * len(self.columns)]

    def _levels(self, A: Array) -> tuple[Array, Array]:
        """Return the codes of embedded rows, and their radii."""
        count, width = len(self.columns), A.shape[1]
        return A[:, width - 2 * count : width - count], A[:, width - count :]

    def _padded(self, slopes: Vector) -> Vector:
        """Append a slope of 0 along each code and each radius."""
        zeros = np.zeros((*slopes.shape[:-1], 2 * len(self.columns)))
        return np.concatenate([slopes, zeros], axis=-1)

    def _factor(self, A: Array, B: Array) -> Array:
        xp, (a, radii), (b, others) = namespace(A), self._levels(A), self._levels(B)
        distances = xp.sum(radii, axis=1)[:, None] + xp.sum(others, axis=1)
        return decay(add_matches(distances, a, b, -2 * radii))


class AdditiveCategorical(Categorical):
    """A kernel of the numeric inputs, plus the radii of the levels that two rows share.

    So each level has an effect of its own, as a one-hot code has under a linear kernel.
    The parameters are those of :class:`Categorical`.
    """

    def block(self, A: Array, B: Array) -> Array:
        block = self.kernel.block(self._numbers(A), self._numbers(B))
        codes, radii = self._levels(A)
        return add_matches(block, codes, self._levels(B)[0], radii)

    def differentiated_gram(self, A: Vector) -> Differentiated:
        gram, to_numbers = self.kernel.differentiated_gram(self._numbers(A))
        codes, radii = self._levels(A)

        def gradient(G: Vector) -> Vector:
            by_radius = matched_sums(codes, G)
            return np.hstack([to_numbers(G), np.zeros_like(codes), by_radius])

        return add_matches(gram.copy(), codes, codes, radii), gradient

    def _factor(self, A: Array, B: Array) -> Array:
        """The levels leave the derivatives in the numbers as they are."""
        return np.ones((len(A), len(B)))
