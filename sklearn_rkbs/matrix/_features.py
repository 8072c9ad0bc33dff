"""Finite coordinates for the span of the data in a kernel's feature space.

A Schatten norm never grows under an orthogonal projection, so a minimiser has its
columns in that span (Example 4.2 of Argyriou and Dinuzzo), whatever the dimension of
the space around it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_random_state

from sklearn_rkbs._backend.arrays import ROUNDOFF, Array, Indices, Vector, dense, take
from sklearn_rkbs._checks import check_number
from sklearn_rkbs._linalg.elementwise import submatrix
from sklearn_rkbs._linalg.pairwise import kernel_matrix
from sklearn_rkbs.exceptions import IndefiniteKernelError
from sklearn_rkbs.measures._choice import MeasureChoice, center_of
from sklearn_rkbs.measures.discrete import Bands, FeatureMeasure, Inputs
from sklearn_rkbs.measures.kernels import Linear
from sklearn_rkbs.measures.learned._targets import varying
from sklearn_rkbs.spaces.expansions import Expansion, FeatureExpansion, KernelExpansion

#: The largest matrix that is decomposed has this many rows.
MOST_ORDER = 5_000
#: A dense matrix may take 1 GiB.
MOST_ENTRIES = 2**27
# Kernels are often stored in float32, or printed to a few digits.
_ASYMMETRY = 1e-5


def check_size(shape: tuple[int, ...], what: str, advice: str) -> None:
    """Refuse a dense matrix that would be too large to store or to decompose."""
    if min(shape) > MOST_ORDER or shape[0] * shape[1] > MOST_ENTRIES:
        raise ValueError(
            f"{what} would have shape {shape}, over the limit of {MOST_ENTRIES} "
            f"entries and {MOST_ORDER} on the shorter side. {advice}"
        )


def eigenpairs(kernel: Vector) -> tuple[Vector, Vector]:
    """Return a kernel matrix's positive eigenvalues and their eigenvectors.

    A zero matrix gets one zero vector, so that no array is ever empty.
    """
    values, vectors = np.linalg.eigh((kernel + kernel.T) / 2)
    slack = _ASYMMETRY * np.abs(values).max()
    if values[0] < -slack or np.abs(kernel - kernel.T).max() > slack:
        raise IndefiniteKernelError
    # Negative eigenvalues show the size of the rounding errors.
    kept = values > max(ROUNDOFF * values[-1], -2 * values[0])
    if not kept.any():
        return np.ones(1), np.zeros((len(kernel), 1))
    return values[kept], vectors[:, kept]


@dataclass(frozen=True)
class Coordinates:
    """The coordinates of the training rows, and the way back to functions."""

    values: Vector
    projection: Array
    #: Gives the functions whose coefficients are ``projection @ matrix``.
    expand: Callable[[Vector], Expansion]

    def functions(self, matrix: Vector) -> Expansion:
        """Return the functions that have the columns of `matrix` as coordinates."""
        return self.expand(self.projection @ matrix)


@dataclass(frozen=True)
class KernelChoice:
    """The parameters that choose a Hilbert space of functions of the inputs."""

    measure: MeasureChoice
    n_landmarks: Any
    #: The most landmarks that ``"auto"`` takes.
    most_landmarks: int

    def __post_init__(self) -> None:
        check_number(
            self.n_landmarks, "n_landmarks", at_least=1, integer=True, words=["auto"]
        )
        if self.measure.name == "auto":
            raise ValueError('kernel="auto" is not available here: name a kernel.')

    def coordinates(self, X: Array, weights: Vector, centred: bool) -> Coordinates:
        """Return coordinates for distinct rows; ``centred`` if constants are free."""
        measure = self.measure.discretize(X, weights, p=2)
        if isinstance(measure, Inputs):
            center = center_of(X, weights) if centred else None
            if center is not None:  # A fit to rounding errors would be steep.
                X = (X - center) * np.isin(np.arange(X.shape[1]), varying(X))
            return self._linear(X, measure, center)
        if isinstance(measure, FeatureMeasure):
            if self.n_landmarks != "auto":
                raise ValueError("n_landmarks has no meaning with Nodes.")
            roots = sparse.diags_array(np.sqrt(measure.masses()[measure.groups()]))
            expand = partial(FeatureExpansion, measure, None)
            return Coordinates(measure.features(X) @ roots, roots, expand)
        assert isinstance(measure, Bands)
        rows = self._landmarks(X.shape[0])
        bands = zip(measure.masses(), measure.embed(X), strict=True)
        block = kernel_matrix([(w, k.block, Z, take(Z, rows)) for w, (k, Z) in bands])
        return _spanned(block, rows, partial(_sections, measure, take(X, rows)))

    def precomputed(self, kernel: Array, used: Indices) -> Coordinates:
        """Return coordinates for some rows of a given kernel matrix."""
        rows = self._landmarks(len(used))
        block = dense(submatrix(kernel, used, used[rows]))
        return _spanned(
            block, rows, partial(FeatureExpansion, Inputs(used[rows]), None)
        )

    def _linear(self, X: Array, measure: Inputs, center: Vector | None) -> Coordinates:
        (size, width), expand = X.shape, partial(FeatureExpansion, measure, center)
        if self.n_landmarks == "auto" and width <= size:
            check_size(X.shape, "X as a dense matrix", "Set n_landmarks.")
            return Coordinates(dense(X), sparse.eye_array(width), expand)
        rows = self._landmarks(size, most=size)
        basis = take(X, rows)
        return _spanned(Linear().block(X, basis), rows, lambda c: expand(basis.T @ c))

    def _landmarks(self, size: int, most: int | None = None) -> Indices:
        automatic = most or self.most_landmarks
        count = min(size, automatic if self.n_landmarks == "auto" else self.n_landmarks)
        check_size((size, count), "The kernel matrix", "Set a smaller n_landmarks.")
        rng = check_random_state(self.measure.random_state)
        return np.sort(rng.permutation(size)[:count])


def _spanned(
    block: Array, rows: Indices, expand: Callable[[Vector], Expansion]
) -> Coordinates:
    """Return coordinates from the kernel between all rows and the landmarks.

    The Cholesky factors of ``Landmarks`` would not do: they break down on a kernel that
    is given to a few digits, and drop the small eigenvalues of an uncentred one.
    """
    values, vectors = eigenpairs(block[rows])
    projection = vectors / np.sqrt(values)
    return Coordinates(block @ projection, projection, expand)


def _sections(measure: Bands, centers: Array, coef: Vector) -> KernelExpansion:
    """Return the combinations of the measure's whole kernel at the centers."""
    size, count = coef.shape
    eta, served = np.tile(measure.masses(), (count, 1)), np.arange(count)[None, :]
    return KernelExpansion(measure, centers, coef, eta, np.array([0, size]), served)
