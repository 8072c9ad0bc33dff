"""The built-in kernels. Each class has all the formulas of its kernel."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse, special
from sklearn.base import BaseEstimator
from sklearn.gaussian_process.kernels import RBF, Matern
from sklearn.metrics.pairwise import additive_chi2_kernel, pairwise_kernels
from sklearn.utils.validation import check_non_negative

from sklearn_rkbs._backend.arrays import (
    TINY,
    Array,
    Vector,
    dense,
    is_traced,
    like,
    matmul,
    namespace,
    to_host,
)
from sklearn_rkbs._backend.threads import OneAtATime
from sklearn_rkbs._linalg.elementwise import (
    chi_squared_distances,
    city_block_distances,
    decay,
    inner_products,
    sinc_derivative,
    sinc_products,
    squared_distances,
    submatrix,
)
from sklearn_rkbs._linalg.fused import Differentiated, Fused, Profile
from sklearn_rkbs._linalg.tiles import RowKernel
from sklearn_rkbs.measures._kernel import (
    AffineKernel,
    ProductKernel,
    RadialKernel,
    fused_first,
    row_combinations,
)
from sklearn_rkbs.measures._kernel import Kernel as Kernel

# Rows at a smaller scaled distance are equal, up to the rounding of its square. They
# are put where exp(-distance) is still a normal number but adds nothing.
_EQUAL_ROWS, _FAR_APART = 1e-7, 700.0


class Gaussian(RadialKernel):
    """exp(-d^2), with d the Euclidean distance between scaled rows."""

    fused = Fused(Profile.GAUSSIAN)

    @fused_first
    def block(self, A: Array, B: Array) -> Array:
        return decay(squared_distances(A, B))

    def _profile_derivative(self, A: Array, B: Array, order: int) -> Vector:
        return (-1) ** order * self.block(A, B)


class Laplacian(ProductKernel):
    """exp(-d), with d the city-block distance between scaled rows."""

    fused = Fused(Profile.LAPLACIAN)

    @fused_first
    def block(self, A: Array, B: Array) -> Array:
        return decay(city_block_distances(A, B))

    def is_smooth(self, A: Vector) -> bool:
        return False

    def _factor(self, u: Vector, order: int) -> Vector:
        return self._log_derivative(u) ** order * np.exp(-np.abs(u))

    def _log_derivative(self, u: Vector) -> Vector:
        return -np.sign(u)


class Linear(AffineKernel):
    """The inner product of scaled rows.

    Parameters
    ----------
    scale, center, columns
        As in every affine kernel: a row is read as ``(x[columns] - center) * scale``.
    directions : ndarray of shape (n_scaled, k), default=None
        The products of a scaled row with these count as k more columns.
    """

    directions: Any = None  # For one that was stored without it.

    def __init__(
        self,
        scale: Any = 1.0,
        center: Any = None,
        columns: Any = None,
        directions: Any = None,
    ) -> None:
        super().__init__(scale, center, columns)
        self.directions = directions

    def add_input_gradient(self, out: Vector, gradient: Vector) -> None:
        if self.directions is not None:
            own, further = np.split(gradient, [len(self.directions)], axis=-1)
            gradient = own + further @ self.directions.T
        super().add_input_gradient(out, gradient)

    def _scaled(self, X: Array) -> Array:
        scaled = super()._scaled(X)
        if self.directions is None:
            return scaled
        further = matmul(scaled, like(self.directions, scaled))
        if sparse.issparse(scaled):
            return sparse.hstack([scaled, sparse.csr_array(further)], format="csr")
        return namespace(scaled).concat([scaled, further], axis=1)

    def block(self, A: Array, B: Array) -> Array:
        return dense(matmul(A, B.T))

    def product(self, A: Array, B: Array, weights: Vector) -> Vector:
        return to_host(A @ (B.T @ like(weights, B)))

    def condensed(self, B: Array, weights: Vector) -> tuple[Array, Vector]:
        if sparse.issparse(B) or len(weights) <= weights.shape[1]:
            return B, weights
        return like(weights.T, B) @ B, np.eye(weights.shape[1])

    def is_smooth(self, A: Vector) -> bool:
        return True

    def derivative(self, A: Vector, U: Vector, B: Vector, V: Vector | None) -> Vector:
        return U @ (B if V is None else V).T

    def gradient(self, A: Array, B: Array, weights: Vector) -> Vector:
        return np.tile(weights.T @ B, (A.shape[0], 1, 1))

    def differentiated_gram(self, A: Vector) -> Differentiated:
        def gradient(G: Vector) -> tuple[float, Vector]:
            product = G @ A
            return float(np.vdot(product, A)), 2 * product

        return A @ A.T.copy(), gradient


class Sinc(ProductKernel):
    """The product over the inputs of sin(u) / u, with u the scaled difference."""

    def block(self, A: Array, B: Array) -> Array:
        return sinc_products(dense(A), dense(B))

    def is_smooth(self, A: Vector) -> bool:
        return True

    def _factor(self, u: Vector, order: int) -> Vector:
        return sinc_derivative(u, order)

    def _log_derivative(self, u: Vector) -> Vector:
        return sinc_derivative(u, 1) / sinc_derivative(u, 0)


class MaternKernel(RadialKernel):
    """The Matern kernel of smoothness ``nu`` of the distance between scaled rows."""

    def __init__(
        self, scale: Any = 1.0, center: Any = None, columns: Any = None, nu: float = 1.5
    ):
        super().__init__(scale, center, columns)
        self.nu = nu

    @property
    def fused(self) -> Fused | None:
        return Fused(Profile.MATERN) if self.nu == 1.5 else None

    @fused_first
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
        if is_traced(A):
            raise ValueError(
                f"ONNX has no Bessel function, which a Matern kernel with nu={self.nu} "
                f"needs. Fit with a nu among {list(closed_forms)}."
            )
        v = np.maximum(to_host(u), TINY)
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

    def is_smooth(self, A: Vector) -> bool:
        return self.nu > 1

    def _profile_derivative(self, A: Array, B: Array, order: int) -> Vector:
        nu, rest = self.nu, self.nu - order
        if rest > 0:  # It is a rougher Matern kernel.
            scale, rougher = (nu / rest) ** 0.5, MaternKernel(nu=rest)
            factor = (-nu / 2) ** order / special.poch(rest, order)
            return factor * rougher.block(A * scale, B * scale)
        u = np.sqrt(2 * nu * squared_distances(A, B, exact=True))
        u[u < _EQUAL_ROWS] = _FAR_APART
        if rest == -0.5:
            bessel = (np.pi / 2) ** 0.5 * np.exp(-u) / u
        else:
            bessel = u**rest * special.kv(rest, u)
        return (-nu) ** order * 2 ** (1 - nu) / special.gamma(nu) * bessel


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

    def row_kernel(self, Z: Vector) -> RowKernel | None:
        if not (self.definite and self.degree > 0):
            return None
        return RowKernel(Z, int(self.degree), self.coef0, self.gamma**0.5)

    def block(self, A: Array, B: Array) -> Array:
        base = inner_products(A, B)
        base *= self.gamma
        base += self.coef0
        if self.degree != int(self.degree) or self.degree == 0:
            return base**self.degree
        power = base
        for _ in range(int(self.degree) - 1):  # Many times faster than pow.
            power = power * base
        return power

    def is_smooth(self, A: Vector) -> bool:
        return True

    def derivative(self, A: Vector, U: Vector, B: Vector, V: Vector | None) -> Vector:
        if V is None:
            return self._slope(A, B, 1) * (U @ B.T)
        crossed = (U @ B.T) * (A @ V.T)
        return self._slope(A, B, 1) * (U @ V.T) + self._slope(A, B, 2) * crossed

    def gradient(self, A: Array, B: Array, weights: Vector) -> Vector:
        return row_combinations(self._slope(A, B, 1), B, weights)

    def _slope(self, A: Array, B: Array, order: int) -> Vector:
        """Return a derivative in the inner product."""
        gamma, degree = self.gamma, self.degree
        factor = gamma**order * np.prod(degree - np.arange(order))
        rest = degree - order if factor else 0
        return factor * Polynomial(gamma, rest, self.coef0).block(A, B)


class Cosine(Kernel):
    """The cosine of the angle between rows; 0 for a row of zeros."""

    tolerates_single = False  # Its rows are not scaled, so their squares may overflow.

    def block(self, A: Array, B: Array) -> Array:
        return inner_products(A, B) / _lengths(A)[:, None] / _lengths(B)

    def gradient(self, A: Array, B: Array, weights: Vector) -> Vector:
        A, sizes = dense(A), _lengths(A)[:, None, None]
        sums = (weights.T / _lengths(B)) @ B
        units = A[:, None] / sizes
        return (sums - units * np.vecdot(units, sums)[:, :, None]) / sizes


def _lengths(A: Array) -> Array:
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
        if not is_traced(X):
            check_non_negative(X, 'kernel="chi2"')
        return X

    def block(self, A: Array, B: Array) -> Array:
        return decay(chi_squared_distances(A, B) * self.gamma)

    def gradient(self, A: Array, B: Array, weights: Vector) -> Vector:
        """Where an input is 0, its slope is the one from above."""
        A, B, slopes = dense(A), dense(B), []
        for a, values in zip(A, self.block(A, B), strict=True):
            shares = np.divide(B, a + B, out=np.zeros_like(B), where=B > 0)
            slopes.append((weights.T * values) @ (4 * shares**2 - 1))
        return self.gamma * np.array(slopes)


class Precomputed(Kernel):
    """Reads a given matrix. Its "rows" are a column of row or column numbers."""

    definite = False

    def __init__(self, matrix: Array = None):
        self.matrix = matrix

    def block(self, A: Array, B: Array) -> Array:
        rows, columns = (to_host(Z)[:, 0].astype(np.intp) for Z in (A, B))
        block = dense(submatrix(self.matrix, rows, columns))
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


class BoundKernel(BaseEstimator):
    """A user's function with its keyword arguments, as a kernel of two matrices.

    Parameters
    ----------
    function : callable
    params : dict
        Its keyword arguments.
    by_rows : bool
        Whether it takes two rows and returns a number.
    """

    def __init__(
        self, function: Callable[..., Any], params: dict[str, Any], by_rows: bool
    ) -> None:
        self.function = function
        self.params = params
        self.by_rows = by_rows

    def __call__(self, X: Array, Y: Array) -> Array:
        function = partial(self.function, **self.params)
        return pairwise_kernels(X, Y, function) if self.by_rows else function(X, Y)


def _is_thread_safe(function: Any) -> bool:
    """Tell whether it is one of scikit-learn's kernels, with no user code inside."""
    module = getattr(function, "__module__", None)
    return type(function) in (RBF, Matern) or module == additive_chi2_kernel.__module__


def as_kernel(kernel: Callable[[Array, Array], Array]) -> Kernel:
    """Return any callable on two matrices as a ``Kernel``."""
    if not callable(kernel):
        raise TypeError(f"A band must be a callable k(X, Y), got {kernel!r}.")
    return kernel if isinstance(kernel, Kernel) else CallableKernel(kernel)
