"""Subspaces of points of any one shape, held as orthonormal bases."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

# Subspaces are held as dense bases, whose cost grows as the cube of the dimension.
_MAX_DIMENSION = 5_000
# Relative singular values below this are the rounding of sums of projections.
_RANK_TOL = 1e-10
#: Far above rounding, even for a penalty that takes roots of computed eigenvalues.
VIOLATION_TOL = 1e-6


def check_dimension(size: int) -> None:
    if not 1 <= size <= _MAX_DIMENSION:
        raise ValueError(
            f"A point must have 1 to {_MAX_DIMENSION} entries, got {size}."
        )


def flat(points: Array) -> Array:
    return points.reshape(len(points), int(np.prod(points.shape[1:])))


def orthonormal(points: Array, scale: float | None = None) -> Array:
    """Return a basis of the points' span, less what is rounding at the given scale."""
    _, sizes, basis = np.linalg.svd(flat(points), full_matrices=False)
    keep = sizes > _RANK_TOL * (scale or sizes.max(initial=0.0))
    return np.asarray(basis[keep].reshape(-1, *points.shape[1:]))


def residual(basis: Array, points: Array) -> Array:
    return points - np.tensordot(flat(points) @ flat(basis).T, basis, axes=1)


def contains(basis: Array, points: Array) -> bool:
    outside = np.linalg.norm(residual(basis, points))
    return bool(outside <= VIOLATION_TOL * np.linalg.norm(points))


def random_member(basis: Array, rng: np.random.RandomState) -> Array:
    return np.tensordot(rng.standard_normal(len(basis)), basis, axes=1)
