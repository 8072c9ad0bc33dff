"""The callable kernels of ``KernelRidge``: with parameters, and often of two rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import pairwise_kernels

from sklearn_rkbs._backend.arrays import Array, take
from sklearn_rkbs._backend.user_code import OneAtATime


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


def bind(function: Any, params: dict[str, Any], X: Array) -> Any:
    """Return a function of two matrices or of two rows as one of two matrices."""
    of_matrices = BoundKernel(function, params, False) if params else function
    of_rows = BoundKernel(function, params, True)
    # Sizes that differ from each other and from the width cannot match by accident.
    sizes = [size for size in (2, 3, 4) if size != X.shape[1]][:2]
    A, B = (take(X, np.arange(size) % X.shape[0]) for size in sizes)
    by_rows = not _gives_matrix(of_matrices, A, B) and _gives_matrix(of_rows, A, B)
    return of_rows if by_rows else of_matrices


def _gives_matrix(kernel: Any, A: Array, B: Array) -> bool:
    try:
        return len(np.shape(OneAtATime(kernel)(A, B))) == 2
    except Exception:  # If it takes neither form, the fit raises its error again.
        return False
