"""A problem restricted to the subspace that holds its minimiser."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array, check_random_state

from sklearn_rkbs.representer._bases import (
    Array,
    contains,
    flat,
    orthonormal,
    random_member,
    residual,
)
from sklearn_rkbs.representer._checks import Seed, check_regular
from sklearn_rkbs.representer._maps import SubspaceMap


@dataclass(frozen=True)
class Reduction:
    """A problem in the coordinates c of its representer subspace.

    Minimise ``error(design @ c) + penalty(expand(c))`` over c.

    Attributes
    ----------
    basis : ndarray of shape ``(dimension, *shape)``
        An orthonormal basis of the subspace.
    design : ndarray of shape (m, dimension)
        The inner products of the data with the basis.
    """

    basis: Array
    design: Array

    def expand(self, coordinates: ArrayLike) -> Array:
        """Return the point with the given coordinates, of shape (dimension,)."""
        return np.tensordot(np.asarray(coordinates, dtype=float), self.basis, axes=1)


def reduce_problem(
    subspace_map: SubspaceMap,
    data: ArrayLike,
    *,
    n_trials: int = 20,
    random_state: Seed = 0,
) -> Reduction:
    """Restrict a problem to the subspace S(w_1) + ... + S(w_m) of Theorem 3.1.

    The subspace holds a minimiser if the penalty is orthomonotone under the map.

    Parameters
    ----------
    subspace_map : SubspaceMap
        The map S.
    data : array-like of shape ``(m, *shape)``
        The points w_i whose inner products with w the error depends on.
    n_trials : int, default=20
        The number of trials in the check that the map is regular.
    random_state : int, RandomState or None, default=0
        Seeds that check.

    Returns
    -------
    Reduction
        The subspace, and the data in its coordinates.

    Raises
    ------
    ValueError
        If the map is found not to be regular, on random points or on the data.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_rkbs.representer import reduce_problem, span
    >>> reduce_problem(span(), np.eye(100)[:3]).design.shape
    (3, 3)
    """
    points = check_array(data, dtype=np.float64, allow_nd=True, input_name="data")
    rng = check_random_state(random_state)
    shape = points.shape[1:]
    verdict = check_regular(subspace_map, shape, n_trials=n_trials, random_state=rng)
    if not verdict:
        raise ValueError(f"The map is not regular, so it gives no theorem. {verdict}")
    basis = np.empty((0, *shape))
    for point in points:
        # Projecting twice removes the rounding that a small residual magnifies.
        fresh = orthonormal(residual(basis, subspace_map(point)), scale=1.0)
        basis = np.concatenate([basis, residual(basis, fresh)])
    image = subspace_map(random_member(basis, rng))
    if not (contains(basis, points) and contains(basis, image)):
        raise ValueError("The map is not regular on this data, so it gives no theorem.")
    return Reduction(basis, flat(points) @ flat(basis).T)
