"""Positive semidefinite kernels, each split into per-row work and a block of pairs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse, special
from sklearn.base import BaseEstimator
from sklearn.gaussian_process.kernels import RBF, Matern
from sklearn.metrics.pairwise import additive_chi2_kernel
from sklearn.utils.validation import check_non_negative

from sklearn_rkbs._backend.arrays import (
    Array,
    Vector,
    dense,
    like,
    namespace,
    take,
    to_host,
)
from sklearn_rkbs._backend.user_code import OneAtATime
from sklearn_rkbs._linalg.elementwise import (
    city_block_distances,
    decay,
    decayed_product,
    sinc_products,
    squared_distances,
)
from sklearn_rkbs._linalg.pairwise import kernel_matrix, kernel_product


class Kernel(BaseEstimator, ABC):
    """Base class of the built-in kernels. Calling one gives its matrix."""

    #: Whether the kernel is positive semidefinite by construction.
    definite = True
    #: Whether float32 rows give the kernel to about float32 precision.
    tolerates_single = True

    def embed(self, X: Array) -> Array:
        """Return what ``block`` needs of each row of X, as a matrix."""
        return X

    @abstractmethod
    def block(self, A: Array, B: Array) -> Array:
        """Return a new matrix of the kernel between embedded rows."""

    def product(self, A: Array, B: Array, weights: Vector) -> Vector:
        """Return ``block(A, B) @ weights`` on the host, in bounded memory."""
        return kernel_product(self.block, A, B, weights)

    def __call__(self, X: Array, Y: Array | None = None) -> Array:
        A = self.embed(X)
        return kernel_matrix([(1.0, self.block, A, A if Y is None else self.embed(Y))])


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
        scale = like(self.scale, X)
        if scale.ndim == 2:
            return X @ scale
        return sparse.csr_array(X.multiply(scale)) if sparse.issparse(X) else X * scale


class _Decaying(AffineKernel):
    """exp(-d) of a distance that is a sum over the inputs."""

    _squared: bool

    def product(self, A: Array, B: Array, weights: Vector) -> Vector:
        fused = decayed_product(A, B, self._squared, weights)
        return super().product(A, B, weights) if fused is None else fused


class Gaussian(_Decaying):
    """exp(-d^2), with d the Euclidean distance between scaled rows."""

    _squared = True

    def block(self, A: Array, B: Array) -> Array:
        return decay(squared_distances(A, B))


class Laplacian(_Decaying):
    """exp(-d), with d the city-block distance between scaled rows."""

    _squared = False

    def block(self, A: Array, B: Array) -> Array:
        return decay(city_block_distances(A, B))


class Exponential(AffineKernel):
    """exp(-d), with d the Euclidean distance between scaled rows."""

    def block(self, A: Array, B: Array) -> Array:
        return decay(namespace(A).sqrt(squared_distances(A, B, exact=True)))


class Linear(AffineKernel):
    """The inner product of scaled rows."""

    def block(self, A: Array, B: Array) -> Array:
        return dense(A @ B.T)

    def product(self, A: Array, B: Array, weights: Vector) -> Vector:
        return to_host(A @ (B.T @ like(weights, B)))


class Sinc(AffineKernel):
    """The product over the inputs of sin(u) / u, with u the scaled difference."""

    def block(self, A: Array, B: Array) -> Array:
        return sinc_products(dense(A), dense(B))


class MaternKernel(AffineKernel):
    """The Matern kernel of smoothness ``nu`` of the distance between scaled rows."""

    def __init__(
        self, scale: Any = 1.0, center: Any = None, columns: Any = None, nu: float = 1.5
    ):
        super().__init__(scale, center, columns)
        self.nu = nu

    def block(self, A: Array, B: Array) -> Array:
        xp, squared = namespace(A), squared_distances(A, B, exact=self.nu < 1.5)
        u = xp.sqrt(xp.abs(squared) * (2 * self.nu))
        closed_forms = {
            0.5: lambda: 1.0,
            1.5: lambda: 1 + u,
            2.5: lambda: 1 + u + u * u / 3,
        }
        if self.nu in closed_forms:
            return closed_forms[self.nu]() * decay(u)
        v = np.maximum(to_host(u), 1e-300)
        logarithm = (
            (1 - self.nu) * math.log(2)
            - special.gammaln(self.nu)
            + self.nu * np.log(v)
            + np.log(special.kve(self.nu, v))
            - v
        )
        # The Bessel function overflows only so near 0 that the series is exact.
        series = 1 - v * v / (4 * max(self.nu - 1, 1))
        return like(np.where(np.isfinite(logarithm), np.exp(logarithm), series), A)


class Polynomial(Kernel):
    """(gamma x.y + coef0) ** degree."""

    tolerates_single = False

    def __init__(self, gamma: float = 1.0, degree: float = 3, coef0: float = 1.0):
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0

    @property
    def definite(self) -> bool:  # type: ignore[override]
        """Whether the kernel is positive semidefinite by construction."""
        return self.coef0 >= 0 and self.degree == int(self.degree)

    def block(self, A: Array, B: Array) -> Array:
        base = dense((A * self.gamma) @ B.T)
        base += self.coef0
        if self.degree != int(self.degree) or self.degree == 0:
            return base**self.degree
        power = base
        for _ in range(int(self.degree) - 1):  # Many times faster than pow.
            power = power * base
        return power


class Cosine(Kernel):
    """The cosine of the angle between rows; 0 for a row of zeros."""

    tolerates_single = False  # Its rows are not scaled, so their squares may overflow.

    def block(self, A: Array, B: Array) -> Array:
        return dense(A @ B.T) / lengths(A)[:, None] / lengths(B)


def lengths(A: Array) -> Array:
    """Return the Euclidean length of each row, but 1 for a row of zeros."""
    squares = (A * A).sum(axis=1) if sparse.issparse(A) else namespace(A).vecdot(A, A)
    xp = namespace(squares)
    return xp.sqrt(xp.where(squares > 0, squares, xp.ones_like(squares)))


class ChiSquared(Kernel):
    """exp(-gamma sum_i (x_i - y_i)^2 / (x_i + y_i)), for nonnegative inputs."""

    tolerates_single = False

    def __init__(self, gamma: float = 1.0):
        self.gamma = gamma

    def embed(self, X: Array) -> Array:
        check_non_negative(X, 'kernel="chi2"')
        return X

    def block(self, A: Array, B: Array) -> Array:
        return decay(additive_chi2_kernel(dense(A), dense(B)) * -self.gamma)


class Precomputed(Kernel):
    """Reads a given matrix. Its "rows" are a column of row or column numbers."""

    definite = False

    def __init__(self, matrix: Array = None):
        self.matrix = matrix

    def block(self, A: Array, B: Array) -> Array:
        rows, columns = (to_host(Z)[:, 0].astype(np.intp) for Z in (A, B))
        block = dense(take(take(self.matrix, rows), columns, axis=1))
        return namespace(A).astype(block, A.dtype, copy=False)


class CallableKernel(Kernel):
    """A user's function k(X, Y) of two matrices."""

    definite = False
    tolerates_single = False

    def __init__(self, function: Callable[[Array, Array], Array]):
        self.function = function
        self._call = function if _is_thread_safe(function) else OneAtATime(function)

    def block(self, A: Array, B: Array) -> Array:
        xp = namespace(A)
        block = xp.asarray(dense(self._call(A, B)), dtype=A.dtype, copy=True)
        if block.shape != (A.shape[0], B.shape[0]):
            raise ValueError(
                "A callable kernel takes two matrices and returns a row for each row "
                f"of the first and a column for each of the second: expected shape "
                f"{(A.shape[0], B.shape[0])}, got {block.shape}."
            )
        if not xp.all(xp.isfinite(block)):
            raise ValueError("The callable kernel returned NaN or infinity.")
        return block


def _is_thread_safe(function: Any) -> bool:
    """Tell whether it is one of scikit-learn's kernels, with no user code inside."""
    module = getattr(function, "__module__", None)
    return type(function) in (RBF, Matern) or module == additive_chi2_kernel.__module__


def as_kernel(kernel: Callable[[Array, Array], Array]) -> Kernel:
    """Return any callable on two matrices as a ``Kernel``."""
    if not callable(kernel):
        raise TypeError(f"A band must be a callable k(X, Y), got {kernel!r}.")
    return kernel if isinstance(kernel, Kernel) else CallableKernel(kernel)
