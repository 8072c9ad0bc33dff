"""Positive semidefinite matrices under the Schatten p-norm."""

import numpy as np

from sklearn_rkbs._backend.arrays import Vector
from sklearn_rkbs._backend.caching import cached_property
from sklearn_rkbs._norms.matrix.spectrum import SpectralElement, SpectralSpace


class SemidefiniteSpace(SpectralSpace):
    """A cone, on which N(a) is the q-norm of the positive eigenvalues of (A + A') / 2.

    The solver only ever scales an element by a positive number, so it stays inside.
    """

    def lift(self, a: Vector) -> Vector:
        lifted = super().lift(a)
        return (lifted + lifted.T) / 2

    def element(self, a: Vector, lifted: Vector) -> "SemidefiniteElement":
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
