"""Rectangular and semidefinite matrices under the p-norm of the singular values."""

from functools import cached_property

import numpy as np

from sklearn_rkbs._backend.arrays import Vector
from sklearn_rkbs._norms.matrix.space import (
    MatrixElement,
    MatrixSpace,
    Observations,
    outer_rows,
)
from sklearn_rkbs._norms.matrix.spectrum import SpectralElement, SpectralSpace


def schatten_space(observations: Observations, p: float) -> MatrixSpace:
    """Return the space; it needs no decomposition where the norm is Euclidean."""
    if p == 2 or min(observations.shape) == 1:
        return FrobeniusSpace(observations)
    return SchattenSpace(observations, p)


class SchattenSpace(SpectralSpace):
    """N(a) is the Schatten q-norm of A."""

    def element(self, a: Vector, lifted: Vector) -> SchattenElement:
        return SchattenElement(self, lifted)


class SchattenElement(SpectralElement):
    """U diag(w) V'.

    Its derivative scales the symmetric and skew parts of U' dA V, and the part of dA
    outside the span of U or V, each by a quotient of w and s.
    """

    def _decompose(self, matrix: Vector) -> Vector:
        # LAPACK is faster on a tall matrix, and then V is square.
        self._flipped = matrix.shape[0] < matrix.shape[1]
        self._U, sizes, transposed = np.linalg.svd(self._tall(matrix), False)
        self._V = transposed.T
        return np.asarray(sizes)

    def _spectrum_of_lifted(self) -> Vector:
        return np.asarray(np.linalg.svdvals(self._tall(self.lifted)))

    def _tall(self, matrix: Vector) -> Vector:
        return matrix.T if self._flipped else matrix

    @cached_property
    def matrix(self) -> Vector:  # type: ignore[override]
        """The matrix W."""
        return self._tall((self._U * self.spectrum.w) @ self._V.T)

    @cached_property
    def _gains(self) -> tuple[Vector, Vector, Vector]:
        """The factors on an entry of U' dA V, on its mirror image, and outside."""
        symmetric, skew, outside = map(self.spectrum.quotients, (-1, 1, 0))
        return (symmetric + skew) / 2, (symmetric - skew) / 2, outside[:, 0]

    def hessian_product(self, change: Vector) -> Vector:
        own, mirrored, outside = self._gains
        rotated = self._tall(change) @ self._V
        core = self._U.T @ rotated
        scaled = own * core + mirrored * core.T
        np.fill_diagonal(scaled, self.spectrum.jacobian @ core.diagonal())
        total = self._U @ (scaled - core * outside) + rotated * outside
        return self._tall(total @ self._V.T)

    def features(self, left: Vector, right: Vector) -> Vector:
        long, short = (right, left) if self._flipped else (left, right)
        u, v, outside = long @ self._U, short @ self._V, self._gains[2]
        beyond = outer_rows(long - u @ self._U.T, (v * outside**0.5)[:, outside > 0])
        parts = self._symmetric_features(u, v), self._pair_features(u, v, 1), beyond
        return np.hstack(parts)

    def row_gains(self) -> Vector:
        own, _, outside = self._gains
        if self._flipped:
            share = len(self._V) / len(self._U)
            gains = share * own.mean(axis=1) + (1 - share) * outside
            return np.asarray(self._V * gains**0.5)
        beyond, U = outside.mean() ** 0.5, self._U
        within = (U * (own.mean(axis=1) ** 0.5 - beyond)) @ U.T
        return np.asarray(within + beyond * np.eye(len(U)))

    @property
    def width(self) -> int:
        rank = np.count_nonzero(self._gains[2])
        return int(len(self._V) + rank * (len(self._U) + 2 * len(self._V) - rank))


class FrobeniusSpace(MatrixSpace):
    """The Hilbert space of p = 2."""

    hilbert = True

    def element(self, a: Vector, lifted: Vector) -> FrobeniusElement:
        return FrobeniusElement(self, lifted)


class FrobeniusElement(MatrixElement):
    """A itself."""

    def __init__(self, space: FrobeniusSpace, lifted: Vector) -> None:
        self.space, self.matrix = space, lifted

    @property
    def energy(self) -> float:
        return self.norm**2 / 2

    @property
    def norm(self) -> float:
        return float(np.linalg.norm(self.matrix))

    @property
    def dual_norm(self) -> float:
        return self.norm

    def hessian_product(self, change: Vector) -> Vector:
        return change

    def features(self, left: Vector, right: Vector) -> Vector:
        return outer_rows(left, right)


class SemidefiniteSpace(SpectralSpace):
    """A cone, on which N(a) is the q-norm of the positive eigenvalues of (A + A') / 2.

    The solver only ever scales an element by a positive number, so it stays inside.
    """

    def lift(self, a: Vector) -> Vector:
        lifted = super().lift(a)
        return (lifted + lifted.T) / 2

    def element(self, a: Vector, lifted: Vector) -> SemidefiniteElement:
        return SemidefiniteElement(self, lifted)


class SemidefiniteElement(SpectralElement):
    """U diag(w) U'. Its derivative scales each entry of U' dA U by a quotient."""

    def _decompose(self, matrix: Vector) -> Vector:
        sizes, self._U = np.linalg.eigh(matrix)
        return np.asarray(sizes)

    def _spectrum_of_lifted(self) -> Vector:
        return np.asarray(np.linalg.eigvalsh(self.lifted))

    @cached_property
    def matrix(self) -> Vector:  # type: ignore[override]
        """The matrix Z."""
        return np.asarray((self._U * self.spectrum.w) @ self._U.T)

    @cached_property
    def _gains(self) -> Vector:
        return self.spectrum.quotients(-1)

    def hessian_product(self, change: Vector) -> Vector:
        core = self._U.T @ change @ self._U
        scaled = self._gains * (core + core.T) / 2
        np.fill_diagonal(scaled, self.spectrum.jacobian @ core.diagonal())
        return np.asarray(self._U @ scaled @ self._U.T)

    def features(self, left: Vector, right: Vector) -> Vector:
        return self._symmetric_features(left @ self._U, right @ self._U)

    @property
    def width(self) -> int:
        return int(len(self._U) + np.count_nonzero(self._gains) // 2)
