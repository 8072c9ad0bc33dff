"""What a kernel is: its values, and the derivatives that follow from its form.

A kernel first embeds each row, and all its other methods work on embedded rows. Only
``block`` is required. A radial or a product kernel adds the derivatives of one function
of a number, and any other gets central differences.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from sklearn_rkbs._backend.arrays import (
    Array,
    Vector,
    dense,
    like,
    matmul,
    on_host,
    take,
)
from sklearn_rkbs._linalg.fused import Differentiated, Fused, Profile
from sklearn_rkbs._linalg.pairwise import kernel_matrix, kernel_product
from sklearn_rkbs._linalg.tiles import RowKernel
from sklearn_rkbs.measures._chain_rule import central_difference

# A difference step moves a row by up to this relative squared distance in feature
# space. Near the root of the machine precision, rounding and bias are balanced.
_STEP_DISTANCE = 2e-8
# Steps are powers of 2, and at least this share of the input, to survive rounding.
_TRIAL_STEPS, _LEAST_STEP = 2.0 ** np.arange(-44, 40), 1e-14
# Relative squared distances in feature space are known to about this much.
_DISTANCE_ROUNDING = 1e-11


class Kernel(BaseEstimator, ABC):
    """Base class of the built-in kernels. Calling one gives its matrix."""

    #: Whether the kernel is positive semidefinite by construction.
    definite = True
    #: Whether float32 rows give the kernel to about float32 precision.
    tolerates_single = True

    @property
    def fused(self) -> Fused | None:
        """The kernel as one compiled loop, if it has that form."""
        return None

    def row_kernel(self, Z: Vector) -> RowKernel | None:
        """Return it on embedded rows, in the form that SMO computes, if it has that."""
        return RowKernel(Z) if self.fused == Fused(Profile.GAUSSIAN) else None

    def embed(self, X: Array) -> Array:
        """Return what ``block`` needs of each row of X, as a matrix."""
        return X

    @abstractmethod
    def block(self, A: Array, B: Array) -> Array:
        """Return a new matrix of the kernel between embedded rows."""

    def product(self, A: Array, B: Array, weights: Vector) -> Vector:
        """Return ``block(A, B) @ weights`` on the host, in bounded memory."""
        fused = self.fused if weights.size == len(weights) else None
        if fused and fused.serves_alone(A):
            value = fused.row_product(A, B, weights.ravel())
            return np.array(value, ndmin=weights.ndim)
        if fused and fused.serves(A, B):
            return fused.product(A, B, weights.ravel()).reshape(-1, *weights.shape[1:])
        return kernel_product(self.block, A, B, weights)

    def condensed(self, B: Array, weights: Vector) -> tuple[Array, Vector]:
        """Return embedded rows and weights with the same products, and maybe fewer."""
        return B, weights

    def __call__(self, X: Array, Y: Array | None = None) -> Array:
        A = self.embed(_real(X))
        B = A if Y is None else self.embed(_real(Y))
        return kernel_matrix([(1.0, self.block, A, B)])

    def embed_directions(self, U: Vector) -> Vector:
        """Return how the embedded rows move as the rows move along U."""
        return U

    def add_input_gradient(self, out: Vector, gradient: Vector) -> None:
        """Add a gradient in the embedded rows to one in the inputs."""
        out += gradient

    def is_smooth(self, A: Vector) -> bool:
        """Tell whether K has a mixed second derivative where a = b."""
        # The squared distance in feature space must grow as the step squared.
        steps = np.diag(self._steps(A))
        near, far = (self._distances(A, scale * steps) for scale in (1, 4))
        return bool((far >= 15 * near - _DISTANCE_ROUNDING).all())

    def derivative(self, A: Vector, U: Vector, B: Vector, V: Vector | None) -> Vector:
        """Return the derivative of K(a, b) along U in a, and then along V in b."""
        steps = self._steps(B)

        def left(B: Vector) -> Vector:
            return central_difference(lambda A: self.block(A, B), A, U, steps)

        if V is None:
            return left(B)
        return central_difference(lambda B: left(B).T, B, V, steps).T

    def gradient(self, A: Array, B: Array, weights: Vector) -> Vector:
        """Return the gradient of ``K(A, B) @ weights``, shape (n, n_outputs, d)."""
        A, B = dense(A), dense(B)
        steps = self._steps(B)
        slopes = [
            central_difference(lambda A: self.product(A, B, weights), A, axis, steps)
            for axis in np.eye(A.shape[1])[:, None]
        ]
        return np.stack(slopes, axis=2)

    def differentiated_gram(self, A: Vector) -> Differentiated:
        """Return the Gram matrix of A with its derivative in A, to learn a measure."""
        if self.fused:
            return self.fused.differentiated_gram(A)

        gram = self.block(A, A)

        def gradient(G: Vector) -> tuple[float, Vector]:
            pairs = zip(A[:, None], G[:, :, None], strict=True)
            slopes = [self.gradient(a, A, g)[0, 0] for a, g in pairs]
            return float(np.vdot(G, gram)), 2 * np.array(slopes)

        return gram, gradient

    def _distances(self, A: Vector, shifts: Vector) -> Vector:
        """Return relative squared distances in feature space, about a row of A."""
        anchor = A[np.abs(A).sum(axis=1).argmax()]
        rows = np.vstack([anchor, anchor + shifts])
        gram = self.block(rows, rows)
        return (np.diag(gram)[1:] - 2 * gram[0, 1:] + gram[0, 0]) / (gram[0, 0] or 1)

    def _steps(self, A: Vector) -> Vector:
        """Return a step along each input that balances rounding against bias."""
        trials, steps = _TRIAL_STEPS, []
        for axis, size in zip(np.eye(A.shape[1]), np.abs(A).max(axis=0), strict=True):
            usable = trials[(trials >= _LEAST_STEP * size) & (trials <= (size or 1))]
            close = self._distances(A, np.outer(usable, axis)) <= _STEP_DISTANCE
            steps.append(usable[max(np.append(close, False).argmin() - 1, 0)])
        return np.array(steps)


def fused_first[K: Kernel](block: Callable[[K, Array, Array], Array]) -> Any:
    """Make a ``block`` leave to the kernel's compiled loop the rows that it serves."""

    @wraps(block)
    def either(kernel: K, A: Array, B: Array) -> Array:
        if (fused := kernel.fused) and fused.serves(A, B):
            return fused.block(A, B)
        return block(kernel, A, B)

    return either


class AffineKernel(Kernel):
    """A kernel of ``(X[:, columns] - center) * scale``.

    Parameters
    ----------
    scale : float or ndarray of shape (n_columns,) or (n_columns, k), default=1.0
        A factor, a factor per column, or a matrix that multiplies from the right.
    center : ndarray of shape (n_columns,), default=None
        Subtracted from dense input, which keeps the digits of small distances.
    columns : ndarray of int, default=None
        The inputs that the kernel reads; all by default.
    """

    def __init__(self, scale: Any = 1.0, center: Any = None, columns: Any = None):
        self.scale = scale
        self.center = center
        self.columns = columns

    def embed(self, X: Array) -> Array:
        X = take(X, self.columns, axis=1)
        if self.center is not None:
            X = dense(X) - like(self.center, X)
        return self._scaled(X)

    def embed_directions(self, U: Vector) -> Vector:
        return self._scaled(take(U, self.columns, axis=1))

    def add_input_gradient(self, out: Vector, gradient: Vector) -> None:
        scale = np.asarray(self.scale)
        columns = slice(None) if self.columns is None else self.columns
        out[..., columns] += gradient @ scale.T if scale.ndim == 2 else gradient * scale

    def _scaled(self, X: Array) -> Array:
        scale = like(self.scale, X)
        if scale.ndim == 2:
            return matmul(X, scale)
        return sparse.csr_array(X.multiply(scale)) if sparse.issparse(X) else X * scale


class RadialKernel(AffineKernel):
    """A function of the squared Euclidean distance between scaled rows."""

    @abstractmethod
    def _profile_derivative(self, A: Array, B: Array, order: int) -> Vector:
        """Return that function's first or second derivative; 0 where it is infinite."""

    def is_smooth(self, A: Vector) -> bool:
        return True

    def derivative(self, A: Vector, U: Vector, B: Vector, V: Vector | None) -> Vector:
        A, B = A - B[0], B - B[0]
        first = self._profile_derivative(A, B, 1)
        left = np.vecdot(A, U)[:, None] - U @ B.T
        if V is None:
            return 2 * first * left
        second, right = self._profile_derivative(A, B, 2), A @ V.T - np.vecdot(B, V)
        return -2 * first * (U @ V.T) - 4 * second * left * right

    def gradient(self, A: Array, B: Array, weights: Vector) -> Vector:
        slopes = 2 * self._profile_derivative(A, B, 1)
        own = (slopes @ weights)[:, :, None] * dense(A)[:, None, :]
        return own - row_combinations(slopes, B, weights)


class ProductKernel(AffineKernel):
    """A product over the inputs of one even function of the difference."""

    @abstractmethod
    def _factor(self, u: Vector, order: int) -> Vector:
        """Return a derivative of that function."""

    @abstractmethod
    def _log_derivative(self, u: Vector) -> Vector:
        """Return the derivative of its logarithm."""

    def derivative(self, A: Vector, U: Vector, B: Vector, V: Vector | None) -> Vector:
        value, left, right, both = np.reshape([1.0, 0, 0, 0], (4, 1, 1))
        for k in range(A.shape[1]):  # The product rule, an input at a time.
            u = A[:, k, None] - B[:, k]
            level, slope = self._factor(u, 0), self._factor(u, 1)
            if V is not None:
                both = both * level + slope * (right * U[:, k, None] - left * V[:, k])
                both = both - value * self._factor(u, 2) * U[:, k, None] * V[:, k]
                right = right * level - value * slope * V[:, k]
            left = left * level + value * slope * U[:, k, None]
            value = value * level
        return left if V is None else both

    def gradient(self, A: Array, B: Array, weights: Vector) -> Vector:
        terms = self.block(A, B)[:, None, :] * weights.T
        pairs = zip(dense(A), terms, strict=True)
        return np.array([self._row_gradient(a, B, row) for a, row in pairs])

    def _row_gradient(self, a: Vector, B: Array, terms: Vector) -> Vector:
        if not sparse.issparse(B):
            return terms @ self._log_derivative(a - B)
        at_zero, changes = self._log_derivative(a), B.copy()
        changes.data = self._log_derivative(a[B.indices] - B.data)
        changes.data -= at_zero[B.indices]
        return np.outer(terms.sum(axis=1), at_zero) + terms @ changes


def _real(X: Array) -> Array:
    """Return integers as floats: the scales take the type of the rows."""
    whole = on_host(X) and X.dtype not in (np.float32, np.float64)
    return X.astype(np.float64) if whole else X


def row_combinations(slopes: Vector, B: Array, weights: Vector) -> Vector:
    """Return sum_j slopes_ij weights_jo B_j, shape (n, n_outputs, d)."""
    scaled = (slopes[:, None, :] * weights.T).reshape(-1, B.shape[0])
    return (scaled @ B).reshape(len(slopes), weights.shape[1], -1)
