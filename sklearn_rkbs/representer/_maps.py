"""The paper's maps from points to subspaces, and the ways to combine them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from sklearn_rkbs.representer._bases import Array, check_dimension, orthonormal


@dataclass(frozen=True)
class SubspaceMap:
    """A map from points to linear subspaces.

    ``S(x)`` is an orthonormal basis of shape ``(dimension, *x.shape)``, and ``S1 + S2``
    is the sum of two maps (Proposition 3.3).

    Parameters
    ----------
    spanning_set : callable
        Takes a point and returns arrays of its shape that span its subspace.

    Examples
    --------
    >>> from sklearn_rkbs.representer import SubspaceMap
    >>> with_reverse = SubspaceMap(lambda x: [x, x[::-1]])
    >>> with_reverse([1.0, 2.0, 4.0]).shape
    (2, 3)
    """

    spanning_set: Callable[[Array], ArrayLike]

    def __call__(self, x: ArrayLike) -> Array:
        """Return an orthonormal basis of the subspace at `x`."""
        point = _finite(x, "x")
        check_dimension(point.size)
        vectors = np.asarray(self.spanning_set(point), dtype=float)
        if vectors.size and vectors.shape[1:] != point.shape:
            raise ValueError(
                f"The map must return arrays of the point's shape {point.shape}, "
                f"but returned an array of shape {vectors.shape}."
            )
        return orthonormal(vectors.reshape(-1, *point.shape))

    def __add__(self, other: SubspaceMap) -> SubspaceMap:
        """Return the map for a nondecreasing function of the two maps' penalties."""
        return SubspaceMap(lambda x: np.concatenate([self(x), other(x)]))

    def shift(self, offset: ArrayLike) -> SubspaceMap:
        """Return the map for ``penalty(x + offset)`` (Proposition 3.2)."""
        fixed = self(offset)
        return self + SubspaceMap(lambda x: fixed)

    def compose(self, operator: ArrayLike) -> SubspaceMap:
        """Return the map T' S(T x) for ``penalty(T x)`` (Proposition 3.4).

        `operator` is the square matrix T, which acts on the flattened point.
        """
        T = _finite(operator, "operator")
        return SubspaceMap(lambda x: [_apply(T.T, v) for v in self(_apply(T, x))])


def span() -> SubspaceMap:
    """Return the map of the classical theorem, x -> span{x} (Example 2.1).

    Examples
    --------
    >>> from sklearn_rkbs.representer import span
    >>> abs(span()([3.0, 4.0]))
    array([[0.6, 0.8]])
    """
    return SubspaceMap(lambda x: [x])


def operator_span(operators: ArrayLike) -> SubspaceMap:
    """Return the map x -> span{T_1 x, ..., T_r x} (Example 2.2).

    It is regular if the operators' span holds the identity and all their products.

    Parameters
    ----------
    operators : array-like of shape (r, size, size)
        The matrices T_i, which act on the flattened point.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_rkbs.representer import operator_span
    >>> groups = operator_span([np.diag([1, 1, 0]), np.diag([0, 0, 1])])
    >>> groups([3.0, 4.0, 5.0]).shape
    (2, 3)
    """
    matrices = _finite(operators, "operators")
    return SubspaceMap(lambda x: [_apply(T, x) for T in matrices])


def column_span() -> SubspaceMap:
    """Return the map of multi-task learning, X -> {X C} (Example 2.3).

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_rkbs.representer import column_span
    >>> column_span()(np.ones((5, 2))).shape
    (2, 5, 2)
    """
    return SubspaceMap(_right_multiples)


def row_column_span() -> SubspaceMap:
    """Return the map X -> {X C + D X} (Example 4.3).

    The paper calls it regular, but it is not idempotent, and gives no theorem.

    Examples
    --------
    >>> from sklearn_rkbs.representer import check_regular, row_column_span
    >>> check_regular(row_column_span(), (3, 3)).failed
    'idempotence'
    """
    return column_span() + SubspaceMap(lambda X: _right_multiples(X.T).mT)


def _finite(values: ArrayLike, name: str) -> Array:
    array = np.asarray(values, dtype=float)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return array


def _apply(operator: Array, x: Array) -> Array:
    if operator.shape != (x.size, x.size):
        raise ValueError(
            f"An operator on points of shape {x.shape} must have shape "
            f"{(x.size, x.size)}, got {operator.shape}."
        )
    return (operator @ x.ravel()).reshape(x.shape)


def _right_multiples(X: Array) -> Array:
    if X.ndim != 2:
        raise ValueError(f"This map acts on matrices, got a point of shape {X.shape}.")
    products = np.einsum("ki,lj->klij", orthonormal(X.T), np.eye(X.shape[1]))
    return np.asarray(products.reshape(-1, *X.shape))
