"""Derivatives of kernels in the inputs: the chain rule through their embedding."""

from typing import Any

import numpy as np
from sklearn.gaussian_process import kernels as gaussian_process

from sklearn_rkbs._backend.arrays import Array, Vector
from sklearn_rkbs._backend.threads import spans
from sklearn_rkbs.exceptions import RoughKernelError
from sklearn_rkbs.measures.fourier import Matern
from sklearn_rkbs.measures.kernels import Kernel

# A gradient is taken on so few rows at a time that its terms fill 8 MiB.
_CHUNK_ENTRIES = 2**20


def with_closed_form(kernel: Any) -> Any:
    """Return our own form of scikit-learn's RBF or Matern, and else the kernel."""
    if type(kernel) in (gaussian_process.RBF, gaussian_process.Matern):
        return Matern(kernel.length_scale, getattr(kernel, "nu", np.inf)).kernel()
    return kernel


def check_smooth(kernel: Kernel, X: Vector) -> None:
    """Raise unless a derivative is a bounded functional on the kernel's space."""
    if not kernel.is_smooth(kernel.embed(X)):
        raise RoughKernelError(getattr(kernel, "function", type(kernel).__name__))


def kernel_derivative(
    kernel: Kernel, X: Vector, U: Vector | None, Y: Vector, V: Vector | None
) -> Vector:
    """Return K(X, Y), differentiated along the rows of U and of V where given."""
    A, B = kernel.embed(X), kernel.embed(Y)
    U, V = (None if W is None else kernel.embed_directions(W) for W in (U, V))
    if U is not None:
        return kernel.derivative(A, U, B, V)
    return kernel.block(A, B) if V is None else kernel.derivative(B, V, A, None).T


def add_gradient(
    out: Vector, kernel: Kernel, X: Array, Y: Array, weights: Vector
) -> None:
    """Add the gradient of ``K(X, Y) @ weights`` to ``out``, shape (n, n_outputs, d).

    At a kink it is the mean of the slopes on either side.
    """
    A, B = kernel.embed(X), kernel.embed(Y)
    for rows in spans(A.shape[0], _CHUNK_ENTRIES // weights.size):
        kernel.add_input_gradient(out[rows], kernel.gradient(A[rows], B, weights))
