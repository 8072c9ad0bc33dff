"""Bands of finite rank: each projected on its kernel sections at a few landmarks."""

import heapq
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from sklearn_rkbs._backend.arrays import (
    TINY,
    Array,
    Indices,
    Vector,
    dense,
    like,
    namespace,
    on_host,
    take,
    to_host,
)
from sklearn_rkbs._backend.threads import spans
from sklearn_rkbs._backend.verbosity import announce
from sklearn_rkbs._checks import generator
from sklearn_rkbs._linalg.factors import Cholesky
from sklearn_rkbs._linalg.nystroem import LandmarkColumns, NystroemFeatures
from sklearn_rkbs._linalg.pairwise import kernel_matrix
from sklearn_rkbs._linalg.rows import RowMatrix
from sklearn_rkbs.exceptions import IndefiniteKernelError
from sklearn_rkbs.measures._chain_rule import as_input_map
from sklearn_rkbs.measures.discrete import Bands, FeatureMeasure, normalised
from sklearn_rkbs.measures.kernels import Kernel, as_kernel

# A row is spanned once all but this share of its kernel's diagonal is explained.
_SPANNED = 1e-9
# The ridge keeps the features of a repeated or a zero kernel section finite.
_RIDGE = 1e-3 * _SPANNED
# Pivots come from a sample large enough to hold rare rows, and to leave a choice.
_LEAST_CANDIDATES, _CANDIDATES_PER_LANDMARK = 8192, 3
# Pivots come in about this many batches: products are fast, and choices still adapt.
_BATCHES = 32
# A feature's trace is about its eigenvalue. Below this share of the ridge, a fit keeps
# less than a third of it. A batch of so many pivots shows that.
_LEAST_GAIN, _TELLING_BATCH = 0.5, 16
# Rounding does not explain a residual this far below 0, as a share of the diagonal.
_INDEFINITE = 1e-3
# What a pivot explains of its own row says little about the unseen rows.
_OWN_ROW_WEIGHT = 1e-3
# A pivot of which its batch leaves a smaller share would magnify rounding errors.
_LEAST_PIVOT = 1e-2
# The diagonal is read off square blocks of this order; a device wants fewer calls.
_HOST_BLOCK, _DEVICE_BLOCK = 64, 1024


class Landmarks(FeatureMeasure):
    """Bands, each replaced by its Nystroem projection.

    Band k has the kernel ``K_k(x, Z_k) inv(K_k(Z_k, Z_k)) K_k(Z_k, y)``. Its space is
    the part of H_k that the kernel sections at the landmarks Z_k span, with the same
    norm. It is the ``measure_`` of a fit with finitely many landmarks.

    Parameters
    ----------
    kernels : sequence of callables
        As in :class:`Bands`.
    points : sequence of arrays of shape (n_landmarks, n_features)
        The landmarks of each band.
    weights, warp : default=None
        As in :class:`Bands`.

    Notes
    -----
    The bands remain the components, so p keeps its meaning. A fit takes the pivots of a
    randomly pivoted Cholesky factorisation on a sample of the rows. The next batch goes
    to the band whose last batch explained most, so smooth and linear bands get few. A
    band gets no more once it is spanned or, if it was learned, once the noise would
    drown a further landmark. So ``n_components_`` can be less than was asked.

    With more than 40 rows a feature, or features too large to keep, a fit of over
    16,384 rows takes Newton steps in feature space. It computes the features about 10
    to 20 times, and more often for the hinge. The curvature comes from a sample of the
    rows; the certificate counts them all.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.gaussian_process.kernels import RBF
    >>> from sklearn_rkbs.measures import Landmarks
    >>> points = np.array([[0.0], [1.0]])
    >>> features = Landmarks([RBF()], [points]).features(points)
    >>> bool(np.allclose(features @ features.T, RBF()(points)))
    True
    """

    def __init__(
        self,
        kernels: Any,
        points: Any,
        weights: ArrayLike | None = None,
        warp: Any = None,
    ) -> None:
        self.kernels = kernels
        self.points = points
        self.weights = weights
        self.warp = warp

    def masses(self) -> Vector:
        sizes = [np.shape(Z)[0] for Z in self.points]
        if len(sizes) != len(self.kernels) or not min(sizes, default=0):
            raise ValueError("Landmarks needs at least one point for each kernel.")
        return normalised(self.weights, len(self.kernels))

    def features(self, X: Array) -> Array:
        return self.matrix(X).rows(None)

    def groups(self) -> Indices:
        sizes = [np.shape(Z)[0] for Z in self.points]
        return np.repeat(np.arange(len(sizes)), np.array(sizes, dtype=np.intp))

    def select(self, components: Indices) -> Landmarks:
        kernels = [self.kernels[k] for k in components]
        return Landmarks(kernels, [self.points[k] for k in components], None, self.warp)

    def matrix(self, X: Array, center: Vector | None = None) -> RowMatrix:
        return NystroemFeatures.of(X, self.kernel_columns(X), self.triangles())

    def kernel_columns(self, X: Array) -> LandmarkColumns:
        """Return the kernel sections at the landmarks, for rows that are like X."""
        # Blocks of rows are embedded on several threads.
        warp = None if self.warp is None else as_input_map(self.warp)
        bands = Bands(list(map(as_kernel, self.kernels)), None, warp)
        points = [
            bands.embed(_points_like(Z, X), np.array([k]))[0][1]
            for k, Z in enumerate(self.points)
        ]
        return LandmarkColumns(bands.embed, points)

    def triangles(self) -> list[Vector]:
        """Return the matrix that makes each band's kernel sections orthonormal."""
        bands, triangles = Bands(self.kernels, None, self.warp), []
        for k, Z in enumerate(self.points):
            kernel, A = bands.embed(_points_like(Z, Z), np.array([k]))[0]
            matrix = _kernel_matrix(kernel, A, A)
            ridge = _RIDGE * np.diagonal(matrix) + TINY
            triangles.append(Cholesky(matrix, ridge).inverse_root())
        return triangles


def _points_like(points: Any, X: Array) -> Array:
    """Return landmarks in the same kind of array as X."""
    if sparse.issparse(X):
        return sparse.csr_array(points, dtype=np.float64)
    return like(dense(points), np.zeros(0) if on_host(X) else X)


def choose_landmarks(
    bands: Bands,
    X: Array,
    weights: Vector,
    count: int,
    random_state: Any,
    noise: float = 0.0,
) -> Landmarks:
    """Share at most ``count`` landmarks among the bands, but give each at least one.

    This is a randomly pivoted Cholesky factorisation of each band on a sample of the
    rows. The next batch of pivots goes to the band whose last batch explained most,
    so a smooth band, or one of few inputs or little weight, gets few. It ends early
    once a ridge of ``noise`` would shrink further features to little.
    """
    announce(f"choosing up to {count} landmarks")
    X, factors = _factorise(bands, X, weights, count, random_state, noise)
    X = X if on_host(X) else to_host(X)
    points = [take(X, np.array(factor.pivots or [0])) for factor in factors]
    return Landmarks(bands.kernels, points, bands.masses(), bands.warp)


def unexplained_variance(
    bands: Bands, X: Array, weights: Vector, count: int, random_state: Any
) -> float:
    """Return the mean of K(x, x) that so many landmarks leave out."""
    factors = _factorise(bands, X, weights, count, random_state, 0.0)[1]
    left = [np.average(each.residuals, weights=each.weights) for each in factors]
    return float(bands.masses() @ left)


def _factorise(
    bands: Bands, X: Array, weights: Vector, count: int, random_state: Any, noise: float
) -> tuple[Array, list[_PivotedFactor]]:
    """Return the sampled rows, and each band's factor there."""
    rng = generator(random_state)
    size = max(_LEAST_CANDIDATES, _CANDIDATES_PER_LANDMARK * count)
    rows, shares = _candidates(weights, size, rng)
    X = take(X, rows)
    masses = bands.masses()
    factors = [_PivotedFactor(kernel, A, shares) for kernel, A in bands.embed(X)]
    queue = [
        (-masses[k] * factor.extend(1, rng), k) for k, factor in enumerate(factors)
    ]
    heapq.heapify(queue)
    while queue and (left := count - sum(len(f.pivots) for f in factors)) > 0:
        _, k = heapq.heappop(queue)
        batch = min(left, len(factors[k].pivots), max(count // _BATCHES, 1))
        gain = masses[k] * factors[k].extend(batch, rng)
        # The gain of a small batch is too much a matter of chance to end on.
        if gain > _LEAST_GAIN * noise * (batch >= _TELLING_BATCH):
            heapq.heappush(queue, (-gain, k))
    return X, factors


def _candidates(
    weights: Vector, count: int, rng: np.random.Generator
) -> tuple[Indices, Vector]:
    """Return a weighted sample of rows, and the weight that each stands for."""
    if len(weights) <= count:
        return np.arange(len(weights)), weights
    priorities = weights / (1 - rng.random(len(weights)))
    order = np.argpartition(-priorities, count)
    rows = np.sort(order[:count])
    return rows, np.maximum(weights[rows], priorities[order[count]])


class _PivotedFactor:
    """A partial Cholesky factor of one kernel at weighted rows, where they are."""

    def __init__(self, kernel: Kernel, rows: Array, weights: Vector) -> None:
        self.matrix = partial(_kernel_matrix, kernel)
        self.rows, self.weights = rows, weights
        step = _HOST_BLOCK if on_host(rows) else _DEVICE_BLOCK
        parts = [take(rows, span) for span in spans(rows.shape[0], step)]
        self.diagonal = np.concatenate(
            [to_host(self.matrix(A, A)).diagonal().copy() for A in parts]
        )
        self.residuals = self.diagonal.copy()
        self.pivots: list[int] = []
        #: The transposed factor, with room to spare below the rows of the pivots.
        self.factor = like(np.empty((0, len(weights))), rows)

    def extend(self, count: int, rng: np.random.Generator) -> float:
        """Add up to ``count`` pivots, and return the trace that each explained."""
        if self.residuals.min() < -_INDEFINITE * np.abs(self.diagonal).max():
            raise IndefiniteKernelError
        chances = self.weights * self.residuals
        # Negative residuals show the rounding of a kernel that has fewer digits.
        floors = np.maximum(_SPANNED * self.diagonal, -self.residuals.min())
        chances[self.residuals <= 10 * floors] = 0
        count = min(count, int(np.count_nonzero(chances)))
        if not count:
            return 0.0
        keys = chances / rng.exponential(size=len(chances))
        drawn = np.sort(np.argpartition(-keys, count - 1)[:count])
        columns = self.matrix(take(self.rows, drawn), self.rows)
        known = take(self.factor, slice(0, len(self.pivots)))
        columns -= take(known, drawn, axis=1).T @ known
        kept, lower = _independent(to_host(take(columns, drawn, axis=1)), floors[drawn])
        batch = like(np.linalg.inv(lower), columns) @ take(columns, kept)
        self._append(batch)
        explained = to_host(namespace(batch).sum(batch * batch, axis=0))
        self.residuals -= explained
        self.pivots += drawn[kept].tolist()
        explained[drawn] *= _OWN_ROW_WEIGHT
        return float(self.weights @ explained) / max(len(kept), 1)

    def _append(self, batch: Array) -> None:
        old, start = self.factor, len(self.pivots)
        if (stop := start + batch.shape[0]) > old.shape[0]:
            shape, xp = (3 * stop, old.shape[1]), namespace(old)
            self.factor = xp.empty(shape, dtype=old.dtype, device=old.device)
            self.factor[:start, :] = old[:start, :]
        self.factor[start:stop, :] = batch


def _kernel_matrix(kernel: Kernel, A: Array, B: Array) -> Array:
    return kernel_matrix([(1.0, kernel.block, A, B)])


def _independent(matrix: Vector, floors: Vector) -> tuple[Indices, Vector]:
    """Return the rows that earlier ones do not span, and their Cholesky factor."""
    kept: list[int] = []
    lower = np.zeros_like(matrix)
    for j in range(len(matrix)):
        column = matrix[j:, j] - lower[j:, :j] @ lower[j, :j]
        if column[0] > max(floors[j], _LEAST_PIVOT * matrix[j, j]):
            lower[j:, j] = column / column[0] ** 0.5
            kept.append(j)
    return np.array(kept, np.intp), lower[np.ix_(kept, kept)]
