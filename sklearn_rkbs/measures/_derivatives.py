"""Derivatives of kernels: along given directions, and the gradients of expansions.

Each rule works on rows as the kernel embeds them. The functions at the end apply
the chain rule to the embedding.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse, special
from sklearn.gaussian_process import kernels as gaussian_process

from sklearn_rkbs._backend.arrays import Array, Vector, dense
from sklearn_rkbs._backend.threads import spans
from sklearn_rkbs._linalg.elementwise import squared_distances
from sklearn_rkbs.exceptions import RoughKernelError
from sklearn_rkbs.measures import kernels
from sklearn_rkbs.measures.fourier import Matern
from sklearn_rkbs.measures.kernels import AffineKernel, Kernel

_CHUNK_ENTRIES = 2**20


@dataclass
class _Rule(ABC):
    kernel: Any

    @abstractmethod
    def along(self, A: Vector, U: Vector, B: Vector, V: Vector | None) -> Vector:
        """Return the derivative of K(a, b) along U in a, and then along V in b."""

    @abstractmethod
    def gradient(self, A: Array, B: Array, weights: Vector) -> Vector:
        """Return the gradient of ``K(A, B) @ weights``, shape (n, n_outputs, d)."""

    def smooth(self, A: Vector) -> bool:
        """Tell whether K has a mixed second derivative where a = b."""
        return True


def _combinations(pulls: Vector, B: Array, weights: Vector) -> Vector:
    """Return sum_j pulls_ij weights_jo B_j, shape (n, n_outputs, d)."""
    scaled = (pulls[:, None, :] * weights.T).reshape(-1, B.shape[0])
    return (scaled @ B).reshape(len(pulls), weights.shape[1], -1)


@dataclass
class _Radial(_Rule):
    """A Matern kernel; a Gaussian where nu is infinite."""

    nu: float

    def smooth(self, A: Vector) -> bool:
        return self.nu > 1

    def along(self, A: Vector, U: Vector, B: Vector, V: Vector | None) -> Vector:
        A, B = A - B[0], B - B[0]
        first, left = self._slope(A, B, 1), np.vecdot(A, U)[:, None] - U @ B.T
        if V is None:
            return 2 * first * left
        right = A @ V.T - np.vecdot(B, V)
        return -2 * first * (U @ V.T) - 4 * self._slope(A, B, 2) * left * right

    def gradient(self, A: Array, B: Array, weights: Vector) -> Vector:
        pulls = 2 * self._slope(A, B, 1)
        own = (pulls @ weights)[:, :, None] * dense(A)[:, None, :]
        return own - _combinations(pulls, B, weights)

    def _slope(self, A: Array, B: Array, order: int) -> Vector:
        """Return a derivative in the squared distance; 0 where it is infinite."""
        nu, rest = self.nu, self.nu - order
        if nu == np.inf:
            return (-1) ** order * self.kernel.block(A, B)
        if rest > 0:  # It is a rougher Matern kernel.
            scale, rougher = (nu / rest) ** 0.5, kernels.MaternKernel(nu=rest)
            factor = (-nu / 2) ** order / special.poch(rest, order)
            return factor * rougher.block(A * scale, B * scale)
        u = np.sqrt(2 * nu * squared_distances(A, B, exact=True))
        u[u < 1e-7] = 700.0  # Equal rows, up to rounding: they add nothing.
        if rest == -0.5:
            bessel = (np.pi / 2) ** 0.5 * np.exp(-u) / u
        else:
            bessel = u**rest * special.kv(rest, u)
        return (-nu) ** order * 2 ** (1 - nu) / special.gamma(nu) * bessel


@dataclass
class _Polynomial(_Rule):
    """(gamma a.b + coef0) ** degree."""

    def along(self, A: Vector, U: Vector, B: Vector, V: Vector | None) -> Vector:
        if V is None:
            return self._slope(A, B, 1) * (U @ B.T)
        crossed = (U @ B.T) * (A @ V.T)
        return self._slope(A, B, 1) * (U @ V.T) + self._slope(A, B, 2) * crossed

    def gradient(self, A: Array, B: Array, weights: Vector) -> Vector:
        return _combinations(self._slope(A, B, 1), B, weights)

    def _slope(self, A: Array, B: Array, order: int) -> Vector:
        gamma, degree = self.kernel.gamma, self.kernel.degree
        factor = gamma**order * np.prod(degree - np.arange(order))
        rest = degree - order if factor else 0
        return factor * kernels.Polynomial(gamma, rest, self.kernel.coef0).block(A, B)


class _Product(_Rule):
    """A product over the inputs of one even function of the difference."""

    @abstractmethod
    def _factor(self, u: Vector, order: int) -> Vector:
        """Return a derivative of that function."""

    @abstractmethod
    def _rate(self, u: Vector) -> Vector:
        """Return the derivative of its logarithm."""

    def along(self, A: Vector, U: Vector, B: Vector, V: Vector | None) -> Vector:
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
        pulls = self.kernel.block(A, B)[:, None, :] * weights.T
        pairs = zip(dense(A), pulls, strict=True)
        return np.array([self._row_gradient(a, B, pull) for a, pull in pairs])

    def _row_gradient(self, a: Vector, B: Array, pulls: Vector) -> Vector:
        if not sparse.issparse(B):
            return pulls @ self._rate(a - B)
        at_zero, changes = self._rate(a), B.copy()
        changes.data = self._rate(a[B.indices] - B.data) - at_zero[B.indices]
        return np.outer(pulls.sum(axis=1), at_zero) + pulls @ changes


class _CityBlock(_Product):
    def smooth(self, A: Vector) -> bool:
        return False

    def _factor(self, u: Vector, order: int) -> Vector:
        return self._rate(u) ** order * np.exp(-np.abs(u))

    def _rate(self, u: Vector) -> Vector:
        return -np.sign(u)


class _Sincs(_Product):
    def _factor(self, u: Vector, order: int) -> Vector:
        return sinc_derivative(u, order)

    def _rate(self, u: Vector) -> Vector:
        return sinc_derivative(u, 1) / sinc_derivative(u, 0)


def sinc_derivative(u: Vector, order: int) -> Vector:
    """Return sin(u) / u, or its first or second derivative."""
    level = np.sinc(u / np.pi)
    if order == 0:
        return level
    # Near 0 the closed form cancels, and the series is exact.
    squares = u * u
    series = (1 - squares / 10 * (1 - squares / 28 * (1 - squares / 54))) / 3
    ratio = np.divide(level - np.cos(u), squares, out=series, where=squares > 0.01)
    return -u * ratio if order == 1 else 2 * ratio - level


class _Differences(_Rule):
    """Central differences, for a kernel of which only values are known."""

    def smooth(self, A: Vector) -> bool:
        # The squared distance in feature space must grow as the step squared.
        steps = np.diag(self._steps(A))
        near, far = (self._distances(A, scale * steps) for scale in (1, 4))
        return bool((far >= 15 * near - 1e-11).all())

    def along(self, A: Vector, U: Vector, B: Vector, V: Vector | None) -> Vector:
        steps = self._steps(B)

        def left(B: Vector) -> Vector:
            return central_difference(lambda A: self.kernel.block(A, B), A, U, steps)

        if V is None:
            return left(B)
        return central_difference(lambda B: left(B).T, B, V, steps).T

    def gradient(self, A: Array, B: Array, weights: Vector) -> Vector:
        A, B = dense(A), dense(B)
        steps = self._steps(B)
        slopes = [
            central_difference(
                lambda A: self.kernel.product(A, B, weights), A, axis[None], steps
            )
            for axis in np.eye(A.shape[1])
        ]
        return np.stack(slopes, axis=2)

    def _distances(self, A: Vector, shifts: Vector) -> Vector:
        """Return relative squared distances in feature space, about a row of A."""
        anchor = A[np.abs(A).sum(axis=1).argmax()]
        rows = np.vstack([anchor, anchor + shifts])
        gram = self.kernel.block(rows, rows)
        return (np.diag(gram)[1:] - 2 * gram[0, 1:] + gram[0, 0]) / (gram[0, 0] or 1)

    def _steps(self, A: Vector) -> Vector:
        """Return a step along each input that balances rounding against bias."""
        trials, steps = 2.0 ** np.arange(-44, 40), []
        for axis, size in zip(np.eye(A.shape[1]), np.abs(A).max(axis=0), strict=True):
            usable = trials[(trials >= 1e-14 * size) & (trials <= (size or 1))]
            close = self._distances(A, np.outer(usable, axis)) <= 2e-8
            steps.append(usable[max(np.append(close, False).argmin() - 1, 0)])
        return np.array(steps)


class _Cosine(_Differences):
    def gradient(self, A: Array, B: Array, weights: Vector) -> Vector:
        A, sizes = dense(A), kernels.lengths(A)[:, None, None]
        pulls = (weights.T / kernels.lengths(B)) @ B
        units = A[:, None] / sizes
        return (pulls - units * np.vecdot(units, pulls)[:, :, None]) / sizes


class _ChiSquared(_Differences):
    """Where an input is 0, its slope is the one from above."""

    def gradient(self, A: Array, B: Array, weights: Vector) -> Vector:
        A, B, slopes = dense(A), dense(B), []
        for a, values in zip(A, self.kernel.block(A, B), strict=True):
            shares = np.divide(B, a + B, out=np.zeros_like(B), where=B > 0)
            slopes.append((weights.T * values) @ (4 * shares**2 - 1))
        return self.kernel.gamma * np.array(slopes)


def central_difference(function: Any, X: Vector, U: Vector, steps: Vector) -> Vector:
    """Differentiate a function with a row for each row of X, along the rows of U."""
    lengths = np.linalg.norm(U / steps, axis=1, keepdims=True)
    shifts = np.divide(U, lengths, out=np.zeros_like(U), where=lengths > 0)
    return (function(X + shifts) - function(X - shifts)) * (lengths / 2)


def with_closed_form(kernel: Any) -> Any:
    """Return our own form of scikit-learn's RBF or Matern, and else the kernel."""
    if type(kernel) in (gaussian_process.RBF, gaussian_process.Matern):
        return Matern(kernel.length_scale, getattr(kernel, "nu", np.inf)).kernel()
    return kernel


def _rule(kernel: Kernel) -> _Rule:
    match kernel:
        case kernels.Gaussian():
            return _Radial(kernel, np.inf)
        case kernels.MaternKernel():
            return _Radial(kernel, kernel.nu)
        case kernels.Exponential():
            return _Radial(kernel, 0.5)
        case kernels.Polynomial():
            return _Polynomial(kernel)
        case kernels.Linear():
            return _Polynomial(kernels.Polynomial(1.0, 1, 0.0))
        case kernels.Laplacian():
            return _CityBlock(kernel)
        case kernels.Sinc():
            return _Sincs(kernel)
        case kernels.Cosine():
            return _Cosine(kernel)
        case kernels.ChiSquared():
            return _ChiSquared(kernel)
    return _Differences(kernel)


def _embedded(kernel: Kernel, directions: Vector | None) -> Any:
    if directions is None or not isinstance(kernel, AffineKernel):
        return directions
    return AffineKernel.embed(
        kernels.Linear(kernel.scale, None, kernel.columns), directions
    )


def check_smooth(kernel: Kernel, X: Vector) -> None:
    """Raise unless a derivative is a bounded functional on the kernel's space."""
    if not _rule(kernel).smooth(kernel.embed(X)):
        raise RoughKernelError(getattr(kernel, "function", type(kernel).__name__))


def kernel_derivative(
    kernel: Kernel, X: Vector, U: Vector | None, Y: Vector, V: Vector | None
) -> Vector:
    """Return K(X, Y), differentiated along the rows of U and of V where given."""
    A, B = kernel.embed(X), kernel.embed(Y)
    if U is not None:
        return _rule(kernel).along(A, _embedded(kernel, U), B, _embedded(kernel, V))
    if V is not None:
        return _rule(kernel).along(B, _embedded(kernel, V), A, None).T
    return kernel.block(A, B)


def add_gradient(
    out: Vector, kernel: Kernel, X: Array, Y: Array, weights: Vector
) -> None:
    """Add the gradient of ``K(X, Y) @ weights`` to ``out``, shape (n, n_outputs, d).

    At a kink it is the mean of the slopes on either side.
    """
    A, B, rule = kernel.embed(X), kernel.embed(Y), _rule(kernel)
    columns = getattr(kernel, "columns", None)
    scale = np.asarray(getattr(kernel, "scale", 1.0))
    for rows in spans(A.shape[0], _CHUNK_ENTRIES // weights.size):
        gradient = rule.gradient(A[rows], B, weights)
        gradient = gradient @ scale.T if scale.ndim == 2 else gradient * scale
        out[rows, :, slice(None) if columns is None else columns] += gradient
