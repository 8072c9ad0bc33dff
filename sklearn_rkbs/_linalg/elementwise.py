"""Distances, exponentials and sinusoids of one block, for any kind of array.

Compiled loops serve the host. A device loops over the inputs, to bound its memory. A
traced graph gets few rows at a time, and takes all inputs at once, to stay small.
"""

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import additive_chi2_kernel, manhattan_distances
from sklearn.utils.extmath import safe_sparse_dot

from sklearn_rkbs._backend.arrays import (
    Array,
    Indices,
    Vector,
    dense,
    is_traced,
    like,
    matmul,
    may_hold,
    namespace,
    on_host,
    take,
    to_host,
)
from sklearn_rkbs._linalg import compiled, tiles

# Above this many columns a matrix product beats the loop over differences.
_LOOP_COLUMNS = 16
#: Up to this many rows, any work on the other side alone would take most of the time.
FEW_ROWS = 2
# A matrix product errs by the rounding of the rows' squared lengths. Up to this one,
# that leaves a kernel 12 digits in float64.
_FAR = 1e4
# Keeps sin(u) / u finite at 0, in float32 too.
_NEAR_ZERO = 1e-30
# Below this, four terms of the series of a sinc's derivative give all its digits.
_SERIES_BELOW = 0.1


def inner_products(A: Array, B: Array) -> Array:
    """Return ``A @ B.T`` as a new, dense matrix. With B as A, BLAS needs only half."""
    if sparse.issparse(A):
        return safe_sparse_dot(A, B.T, dense_output=True)
    return A @ B.T


def submatrix(matrix: Array, rows: Indices | None, columns: Indices | None) -> Array:
    """Return some rows and columns, None for all, with no copy of the whole rows."""
    if rows is None or columns is None or not isinstance(matrix, np.ndarray):
        return take(take(matrix, rows), columns, axis=1)
    out = np.empty((len(rows), len(columns)), matrix.dtype)
    numbers = [np.arange(size, dtype=np.uintp) for size in matrix.shape]
    compiled.gather(matrix, numbers[0][rows], numbers[1][columns], out)
    return out


def squared_distances(
    A: Array, B: Array, exact: bool = False, lengths: Array = None
) -> Array:
    """Return the squared Euclidean distances between the rows of A and of B.

    The fast form loses the digits of a distance near 0, which a square root would
    expose: ask for ``exact`` before taking one. ``lengths`` are B's squared ones.
    """
    if sparse.issparse(A):
        total = _from_lengths(A, B, squared_lengths(A)[:, None], squared_lengths(B))
        return np.maximum(total, 0, out=total)
    if exact or (on_host(A) and (A.shape[1] <= _LOOP_COLUMNS or len(A) <= FEW_ROWS)):
        return _summed_differences(A, B, squared=True)
    xp = namespace(A)
    a = xp.vecdot(A, A)[:, None]
    b = (xp.vecdot(B, B) if lengths is None else lengths)[:, None]
    # A far row is far from every near one, so only two far rows can cancel.
    if may_hold(a > _FAR) and may_hold(b > _FAR):
        return _summed_differences(A, B, squared=True)
    if on_host(A) and A.shape[1] > min(len(A), len(B)) / 2:
        return _from_lengths(A, B, a, b.T)  # Its passes cost less than these copies.
    left = xp.concat([-2 * A, a, xp.ones_like(a)], axis=1)
    return matmul(left, xp.concat([B, xp.ones_like(b), b], axis=1).T)


def _from_lengths(A: Array, B: Array, left: Vector, right: Vector) -> Vector:
    total = inner_products(A, B)
    total *= -2
    total += left
    total += right
    return total


def city_block_distances(A: Array, B: Array) -> Array:
    """Return the l1 distances between the rows of A and of B."""
    if sparse.issparse(A):
        return manhattan_distances(A, B).astype(A.dtype, copy=False)
    return _summed_differences(A, B, squared=False)


def chi_squared_distances(A: Array, B: Array) -> Array:
    """Return sum_k (a_k - b_k)^2 / (a_k + b_k) between nonnegative rows."""
    if not is_traced(A):
        return -additive_chi2_kernel(dense(A), dense(B))
    xp, differences, sums = namespace(A), A[:, :, None] - B.T, A[:, :, None] + B.T
    return xp.sum(differences * differences / xp.where(sums > 0, sums, 1.0), axis=1)


def _summed_differences(A: Array, B: Array, squared: bool) -> Array:
    xp = namespace(A)
    shape = (A.shape[0], B.shape[0])
    if on_host(A):
        out = np.empty(shape, A.dtype)
        few = len(A) <= FEW_ROWS
        loop = compiled.sum_differences_by_pair if few else tiles.sum_differences
        loop(plain(A), plain(B), squared, out)
        return out
    if is_traced(A):
        u = A[:, :, None] - B.T
        return xp.sum(u * u if squared else xp.abs(u), axis=1)
    out = xp.zeros(shape, dtype=A.dtype, device=A.device)
    for k in range(A.shape[1]):
        difference = A[:, k : k + 1] - B[:, k]
        out += difference * difference if squared else xp.abs(difference)
    return out


def add_matches(block: Array, A: Array, B: Array, weights: Array) -> Array:
    """Add ``weights[i, k]`` to ``block[i, j]`` wherever ``A[i, k] == B[j, k]``."""
    if on_host(A):
        block = plain(block)
        compiled.add_matched_weights(plain(A), plain(B.T), plain(weights), block)
        return block
    if is_traced(A):
        matches = namespace(A).astype(A[:, :, None] == B.T, A.dtype)
        return block + matmul(weights[:, None, :], matches)[:, 0, :]
    for k in range(A.shape[1]):
        matches = namespace(A).astype(A[:, k : k + 1] == B[:, k], A.dtype)
        block += weights[:, k : k + 1] * matches
    return block


def plain(array: Array) -> Array:
    """Return a C-ordered, writable array: any other kind would compile again."""
    return np.array(array, order="C", copy=None if array.flags.writeable else True)


def squared_lengths(A: Array) -> Vector:
    """Return that of each row of a matrix, in whichever way it is stored."""
    if sparse.issparse(A):
        return A.power(2) @ np.ones(A.shape[1])
    if on_host(A):
        return to_host(np.einsum("ij,ij->i", A, A))
    return to_host(namespace(A).vecdot(A, A))


def diagonal_of(matrix: Array, offset: int = 0) -> Vector:
    """Return a diagonal of a dense matrix, on the host."""
    return to_host(namespace(matrix).linalg.diagonal(matrix, offset=offset))


def column_lengths(parts: Vector) -> Vector:
    """Return the length of each column of a matrix with one row or two."""
    return np.abs(parts[0]) if len(parts) == 1 else np.hypot(*parts)


def decay(distances: Array) -> Array:
    """Return exp(-distances). The argument may be overwritten."""
    if not on_host(distances):
        return namespace(distances).exp(-distances)
    flat = distances.ravel()[None]
    tiles.decay_in_place(flat)
    return flat.reshape(distances.shape)


def sinc_products(A: Array, B: Array) -> Array:
    """Return the product over the inputs of sin(u) / u, with u their differences."""
    xp = namespace(A)
    if is_traced(A):
        u = xp.abs(A[:, :, None] - B.T) + _NEAR_ZERO
        return xp.prod(xp.sin(u) / u, axis=1)
    out = xp.ones((A.shape[0], B.shape[0]), dtype=A.dtype, device=A.device)
    if on_host(A):
        compiled.multiply_sincs(plain(A), plain(B.T), out)
        return out
    for k in range(A.shape[1]):
        u = xp.abs(A[:, k : k + 1] - B[:, k]) + _NEAR_ZERO
        out *= xp.sin(u) / u
    return out


def sinc_derivative(u: Vector, order: int) -> Vector:
    """Return sin(u) / u, or its first or second derivative."""
    level = np.sinc(u / np.pi)
    if order == 0:
        return level
    # Near 0 the closed form cancels, and the series is exact.
    squares = u * u
    series = (1 - squares / 10 * (1 - squares / 28 * (1 - squares / 54))) / 3
    ratio = np.divide(
        level - np.cos(u), squares, out=series, where=squares > _SERIES_BELOW**2
    )
    return -u * ratio if order == 1 else 2 * ratio - level


def cosines_and_sines(phases: Array) -> Array:
    """Return the cosines of an (n, m) matrix beside its sines, shape (n, 2 m)."""
    if not on_host(phases):
        xp = namespace(phases)
        # ndonnx would round a cosine to float32.
        cosines = xp.sin(phases + np.pi / 2) if is_traced(phases) else xp.cos(phases)
        return xp.concat([cosines, xp.sin(phases)], axis=1)
    out = np.empty((phases.shape[0], 2 * phases.shape[1]), phases.dtype)
    compiled.cosines_and_sines(np.ascontiguousarray(phases), out)
    return out


def shifted_cosines(phases: Array, shifts: Vector) -> Array:
    """Return ``cos(phases + shifts)``. The phases may be overwritten."""
    if not on_host(phases):
        phases += like(shifts, phases)
        return namespace(phases).cos(phases)
    phases = np.ascontiguousarray(phases)
    compiled.shifted_cosines_in_place(phases, shifts)
    return phases
