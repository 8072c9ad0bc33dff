"""Matrices under the two-sided norm |Q F| + |F R|, in Frobenius norms.

Let Q'Q and R R' be the inverses of kernels with eigenvalues k_i and l_j, and write
F = Kr^(1/2) W Kc^(1/2) in their eigenvectors. The two terms are then the roots of
sum W_ij^2 l_j and sum W_ij^2 k_i. As (x + y)^2 is the least of x^2 / t + y^2 / (1 - t),

    N(a)^2 = max over 0 < t < 1 of sum A_ij^2 h_ij(t),
    h_ij(t) = t (1 - t) / (l_j (1 - t) + k_i t),

which is smooth in A and concave in the one number t.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import brentq

from sklearn_rkbs._backend.arrays import TINY, Vector
from sklearn_rkbs._norms.matrix.space import MatrixElement, MatrixSpace, outer_rows


@dataclass(frozen=True)
class TwoSidedSpace(MatrixSpace):
    """The space, given the positive eigenvalues of the two kernels."""

    row_spectrum: Vector
    column_spectrum: Vector

    def element(self, a: Vector, lifted: Vector) -> TwoSidedElement:
        return TwoSidedElement(self, lifted)


class TwoSidedElement(MatrixElement):
    """The entrywise product of A with h at the best t."""

    def __init__(self, space: TwoSidedSpace, lifted: Vector) -> None:
        self.space, self.lifted = space, lifted
        self._k, self._l = space.row_spectrum[:, None], space.column_spectrum
        squares = lifted**2 if lifted.any() else np.ones_like(lifted)
        self._t = brentq(lambda t: np.vdot(squares, self._slope(t)), 0, 1, xtol=TINY)
        self._gains = self._t * (1 - self._t) / self._mixture(self._t)
        self.matrix = self._gains * lifted

    def _mixture(self, t: float) -> Vector:
        return self._l * (1 - t) + self._k * t

    def _slope(self, t: float) -> Vector:
        """Return dh / dt."""
        return (self._l * (1 - t) ** 2 - self._k * t**2) / self._mixture(t) ** 2

    @cached_property
    def _rank_one(self) -> Vector:
        """The v whose v v' is what the movement of t adds to the Hessian."""
        second_derivatives = self._k * self._l / self._mixture(self._t) ** 3
        concavity = float(np.vdot(self.lifted**2, second_derivatives))
        return np.asarray(self._slope(self._t) * self.lifted / (concavity or 1) ** 0.5)

    @property
    def energy(self) -> float:
        return float(np.vdot(self.lifted, self.matrix)) / 2

    @property
    def dual_norm(self) -> float:
        return float(np.sqrt(2 * self.energy))

    @property
    def norm(self) -> float:
        squares = self.matrix**2
        return float(sum(np.sum(squares * side) ** 0.5 for side in (self._k, self._l)))

    def hessian_product(self, change: Vector) -> Vector:
        along = float(np.vdot(self._rank_one, change))
        return np.asarray(self._gains * change + along * self._rank_one)

    def row_gains(self) -> Vector:
        return np.diag(np.sqrt(self._gains @ self._l / self._l.sum()))

    def features(self, left: Vector, right: Vector) -> Vector:
        pairs = outer_rows(left, right)
        scaled = pairs * np.sqrt(self._gains).ravel()
        return np.column_stack([scaled, pairs @ self._rank_one.ravel()])
