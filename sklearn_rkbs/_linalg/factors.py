"""Cholesky factors of matrices that are positive definite only up to rounding."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import get_blas_funcs

from sklearn_rkbs._backend.arrays import (
    TINY,
    Array,
    Vector,
    like,
    namespace,
    on_host,
    to_host,
)
from sklearn_rkbs._backend.threads import one_blas_thread, spans
from sklearn_rkbs._linalg import lapack
from sklearn_rkbs._linalg.compiled import clear_lower
from sklearn_rkbs._linalg.elementwise import diagonal_of

# A device inverts diagonal blocks of this size, and multiplies by the rest.
_DEVICE_PANEL = 1024
# Each failed factorisation is costly, so the ridge rises in long strides.
_RIDGE_GROWTH = 30


class Cholesky:
    """The factor L of ``matrix + diag(ridge)``, with the ridge raised if rounding asks.

    The matrix is left as it was. It is often the Hessian of a step, so that a failure
    says nothing about whether the kernel is positive semidefinite.
    """

    def __init__(self, matrix: Array, ridge: Vector | float) -> None:
        xp = namespace(matrix)
        diagonal = max(float(xp.mean(xp.linalg.diagonal(matrix))), TINY)
        floor = 4 * xp.finfo(matrix.dtype).eps * diagonal
        ceiling = float(xp.finfo(matrix.dtype).max) / 2
        ridge = np.broadcast_to(np.minimum(ridge, ceiling), matrix.shape[:1])
        while (lower := lower_factor(matrix, np.maximum(ridge, floor))) is None:
            floor = _RIDGE_GROWTH * max(floor, ridge.min())
            # A large enough ridge mends any finite matrix.
            if not floor < ceiling:
                raise ValueError("The kernel matrix overflows. Scale the inputs.")
        self.lower = lower
        # The array API has no triangular solve: substitute by blocks instead.
        self._pivots = [
            (span, xp.linalg.inv(lower[span, span]))
            for span in ([] if on_host(lower) else spans(lower.shape[0], _DEVICE_PANEL))
        ]

    def solve(self, values: Vector) -> Vector:
        """Return ``inv(L @ L.T) @ values`` for a vector on the host."""
        scale = np.abs(values).max(initial=TINY)  # Keeps float32 in range.
        x = like(values / scale, self.lower)
        if on_host(x):
            substitute = get_blas_funcs("trsv", (self.lower,))
            x = substitute(self.lower, x, lower=True)
            return scale * to_host(substitute(self.lower, x, lower=True, trans=1))
        x = self.whiten(x[None, :])[0, :]
        for span, inverse in reversed(self._pivots):
            x[span] = x[span] @ inverse
            x[: span.start] -= x[span] @ self.lower[span, : span.start]
        return scale * to_host(x)

    def whiten(self, rows: Array) -> Array:
        """Return ``rows @ inv(L).T``, where the factor is."""
        if on_host(rows):
            substitute = get_blas_funcs("trsm", (self.lower,))
            with one_blas_thread():
                return substitute(1.0, self.lower, rows.T, lower=True).T
        out = namespace(rows).empty_like(rows)
        for span, inverse in self._pivots:
            known = out[:, : span.start] @ self.lower[span, : span.start].T
            out[:, span] = (rows[:, span] - known) @ inverse.T
        return out

    def inverse_root(self) -> Vector:
        """Return the upper triangular ``inv(L).T`` on the host, in the place of L."""
        root = self.lower.T
        del self.lower
        clear_lower(root)
        lapack.invert_triangle(root.T)
        return root


def equilibrated_inverse(matrix: Array, ridge: float) -> Callable[[Vector], Vector]:
    """Return the inverse of ``matrix + ridge I``, whose rows differ widely in scale.

    On a unit diagonal, the ridge that rounding asks for is in proportion to each row.
    """
    scales = 1 / np.sqrt(np.abs(diagonal_of(matrix)) + ridge)
    scaled = matrix * like(scales, matrix)
    scaled *= like(scales[:, None], matrix)
    factor = Cholesky(scaled, ridge * scales**2)
    return lambda values: scales * factor.solve(scales * values)


def lower_factor(matrix: Array, ridge: Vector) -> Array | None:
    """Return the Cholesky factor of ``matrix + diag(ridge)``, if it has one."""
    size = matrix.shape[0]
    if on_host(matrix):
        shifted = matrix.copy()
        shifted.flat[:: size + 1] += ridge
        return shifted.T if lapack.factor(shifted.T) else None
    xp = namespace(matrix)
    shifted = xp.eye(size, dtype=matrix.dtype, device=matrix.device)
    shifted *= like(ridge, matrix)
    shifted += matrix
    try:
        lower = xp.linalg.cholesky(shifted)
    # The array API names no error: PyTorch has its own, and others use NumPy's or NaN.
    except getattr(xp.linalg, "LinAlgError", np.linalg.LinAlgError):
        return None
    return lower if xp.all(xp.linalg.diagonal(lower) > 0) else None
