"""The errors that a user may want to catch. Each is a ``ValueError``."""

import numpy as np
from numpy.typing import NDArray

__all__ = ["ConflictError", "IndefiniteKernelError", "RoughKernelError"]


class ConflictError(ValueError):
    """No function of the space meets the data at ``rows``.

    Interpolation (``alpha=0``) and rows with ``loss="exact"`` raise it.

    Parameters
    ----------
    rows : ndarray of shape (n_conflicts,)
        The numbers of the rows that conflict. They are kept as the attribute ``rows``.

    Examples
    --------
    >>> from sklearn_rkbs import BanachKernelRidge
    >>> from sklearn_rkbs.exceptions import ConflictError
    >>> try:
    ...     BanachKernelRidge(0, kernel="rbf").fit([[0], [1], [1]], [0, 1, 2])
    ... except ConflictError as error:
    ...     print(error.rows)
    [1 2]
    """

    def __init__(self, rows: NDArray[np.intp]) -> None:
        super().__init__(rows)
        self.rows = rows

    def __str__(self) -> str:
        listed = ", ".join(map(str, self.rows[:10])) + ", ..." * (len(self.rows) > 10)
        return (
            f"Cannot interpolate: the targets of rows {listed} conflict. Either the "
            "same input has different targets, or no function of the space passes "
            "through them to working precision. Fit them with a loss and a positive "
            "alpha."
        )


class IndefiniteKernelError(ValueError):
    """The kernel is not positive semidefinite, so it defines no norm.

    A fit raises it for a callable or precomputed kernel, or one with parameters that
    do not ensure it, if the matrix has a negative eigenvalue beyond rounding.
    """

    def __str__(self) -> str:
        return (
            "The kernel is not symmetric positive semidefinite on this data, so it "
            "defines no norm and no fit can be certified. Use another kernel, or "
            "clip the negative eigenvalues of a precomputed one."
        )


class RoughKernelError(ValueError):
    """A derivative is asked of a space whose functions need not have one.

    Observing a derivative raises it if the kernel is too rough, as the Laplacian is.
    ``args[0]`` tells which kernel that was.
    """

    def __str__(self) -> str:
        return (
            f"The kernel {self.args[0]} is not smooth enough for derivative data: a "
            'function of small norm can have any slope. Use "rbf", "sinc", or Matern '
            "with a larger nu."
        )
