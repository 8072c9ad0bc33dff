"""The methods of an expansion, as the estimators call them."""

from sklearn_rkbs._backend.arrays import Array, Vector
from sklearn_rkbs.spaces.expansions import Expansion


def gradients(functions: Expansion, X: Array) -> Vector:
    """Return ``functions.gradient(X)``."""
    return functions.gradient(X)


def importances(
    functions: Expansion, X: Array, shares: Vector, spreads: Vector
) -> Vector:
    """Return ``functions.importances(X, shares, spreads)``."""
    return functions.importances(X, shares, spreads)
