"""Measures with finitely many components: the only kind that the solver sees."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from sklearn_rkbs._backend.arrays import Array, Indices, Vector, dense, like, take
from sklearn_rkbs._checks import check_matrix
from sklearn_rkbs._linalg.elementwise import cosines_and_sines
from sklearn_rkbs._linalg.nufft import with_transform
from sklearn_rkbs._linalg.pairwise import kernel_matrix
from sklearn_rkbs._linalg.rows import FourierFeatures, RowMatrix
from sklearn_rkbs.measures._chain_rule import as_input_map
from sklearn_rkbs.measures.kernels import Kernel, Linear, as_kernel


def normalised(weights: ArrayLike | None, count: int) -> Vector:
    """Return checked weights that sum to 1; equal ones by default."""
    if weights is None:
        return np.full(count, 1 / count)
    masses = np.asarray(weights, dtype=np.float64)
    if masses.shape != (count,):
        raise ValueError(
            f"The measure has {count} components, but weights of shape {masses.shape}."
        )
    if not (np.isfinite(masses).all() and masses.min() >= 0 and masses.max() > 0):
        raise ValueError(
            "The weights of a measure must be finite, nonnegative and not all zero."
        )
    return masses / masses.sum()


class DiscreteMeasure(BaseEstimator, ABC):
    """Components k with weights w_k, each a positive semidefinite kernel K_k.

    Attributes
    ----------
    eta_ : ndarray of shape (n_components,) or (n_problems, n_components)
        On a fitted estimator's ``measure_``: the weight of each component in
        f(x) = sum_k eta_k sum_j c_j K_k(x, x_j).
    """

    eta_: Vector

    @abstractmethod
    def masses(self) -> Vector:
        """Return the checked weights w_k."""


class FeatureMeasure(DiscreteMeasure):
    """A measure whose components have finitely many explicit features each."""

    @abstractmethod
    def features(self, X: Array) -> Array:
        """Return a row of features for each row of X."""

    @abstractmethod
    def groups(self) -> Indices:
        """Return the component of each feature."""

    @abstractmethod
    def select(self, components: Indices) -> FeatureMeasure:
        """Return a measure with the features of these components alone, in order."""

    def matrix(self, X: Array, center: Vector | None = None) -> RowMatrix:
        """Return the features of ``X - center``, to be computed block by block."""
        return RowMatrix(
            X, len(self.groups()), lambda rows: self.features(_centred(rows, center))
        )


class Nodes(FeatureMeasure):
    """A measure on given frequencies t, each with the kernel cos(t.(x - y)).

    Parameters
    ----------
    frequencies : array-like of shape (n_nodes, n_features)
        Angular frequencies.
    weights : array-like of shape (n_nodes,), default=None
        Nonnegative, and scaled to sum to 1. Equal by default.

    Notes
    -----
    A named Fourier kernel becomes nodes at any p but 2. With r the sum over the inputs
    of the bandwidth times the span of the data, ``n_components="auto"`` rounds this
    count up to a power of 2:

    - On one input, a midpoint rule has 2 r nodes for ``"sinc"``, 16 r for ``"rbf"``,
      64 r for ``Matern`` and 128 r for ``"laplacian"``, from 256 to 8,192. A long
      record may get more, up to 8 for each row.
    - On more inputs there are 128 r, from 1,024 to 4,096, and at most 2,048 beyond
      8,192 rows. They lie on a golden-ratio lattice in two dimensions, and on
      scrambled Sobol points in more. Beyond 16,384 inputs the count falls, down to 256,
      to bound memory.

    RBF nodes come from a wider Gaussian with importance weights, because a fit needs
    the rare high frequencies too. On up to three inputs, large products are non-uniform
    FFTs. They cost about the rows plus the nodes, and are accurate to about 1e-14, or
    to the rounding of the phases if that is more.

    **At p = 1**, on up to three inputs, the automatic nodes are only a start. The fit
    adds nodes until it is certified over a whole range of frequencies, and merges
    neighbours into one node for each spectral line if the gap allows that. ``measure_``
    holds the first nodes and the new ones in use. Every frequency costs the same at
    p = 1, so the range along each input must end:

    - for ``"sinc"``, at ``gamma``;
    - for ``"rbf"``, at the outermost first node, 5 to 9 standard deviations out;
    - for ``"laplacian"`` and ``Matern``, where 95% of the first nodes lie within it.
      The scattered nodes beyond stay.

    A fit stays on its first nodes, and so does its certificate, in these cases:

    - X is sparse, a Dask collection, a large mapped file or on a device.
    - The inputs are collinear, or very nearly.
    - The kernel is a ``FourierMeasure`` of your own without a ``limits`` method.
    - The search for peaks would need more than 500,000 points, and more than 16 for
      each node. On three inputs, that is about 7 cycles of the highest frequency across
      each.
    - It is a fit within a fold, of a search or of ``probability=True``.

    **Near p = 1**, below 1.02 on one input and 1.09 on two or three, a rough fit finds
    the peaks of the spectrum, and the nodes there give way to those of a finer
    quadrature. The certificate is for the new nodes.

    Examples
    --------
    >>> from sklearn_rkbs.measures import Nodes
    >>> Nodes([[0.5], [2.0]], weights=[3, 1]).masses()
    array([0.75, 0.25])
    """

    def __init__(self, frequencies: Any, weights: ArrayLike | None = None) -> None:
        self.frequencies = frequencies
        self.weights = weights

    def masses(self) -> Vector:
        check_matrix(self.frequencies, "frequencies")
        return normalised(self.weights, len(self.frequencies))

    def features(self, X: Array) -> Array:
        return cosines_and_sines(_phases(None, self.frequencies, X))

    def matrix(self, X: Array, center: Vector | None = None) -> RowMatrix:
        frequencies = np.asarray(self.frequencies, dtype=np.float64)
        features = FourierFeatures.of(X, partial(_phases, center), frequencies)
        return with_transform(features, center)

    def groups(self) -> Indices:
        return np.tile(np.arange(len(self.frequencies)), 2)

    def select(self, components: Indices) -> Nodes:
        return Nodes(np.asarray(self.frequencies, dtype=np.float64)[components])


def _phases(center: Vector | None, frequencies: Any, X: Array) -> Array:
    frequencies = like(frequencies, X)
    if frequencies.shape[1] != X.shape[1]:
        raise ValueError(
            f"The nodes have {frequencies.shape[1]} coordinates, but X has "
            f"{X.shape[1]} features."
        )
    return _centred(X, center) @ frequencies.T


def _centred(X: Array, center: Vector | None) -> Array:
    return X if center is None else dense(X) - like(center, X)


class Inputs(FeatureMeasure):
    """The measure of ``kernel="linear"``: a component of weight 1 for each input.

    Parameters
    ----------
    columns : ndarray of int
        The inputs, in increasing order.
    """

    def __init__(self, columns: Indices) -> None:
        self.columns = columns

    @property
    def weights(self) -> Vector:
        """All ones, so that the norm is the plain p-norm of the coefficients."""
        return np.ones(len(self.columns))

    def masses(self) -> Vector:
        return self.weights

    def features(self, X: Array) -> Array:
        return X if X.shape[1] == len(self.columns) else take(X, self.columns, axis=1)

    def groups(self) -> Indices:
        return np.arange(len(self.columns))

    def select(self, components: Indices) -> Inputs:
        return Inputs(self.columns[components])


class Bands(DiscreteMeasure):
    """A measure made of whole kernels.

    For p <= 2 its space is that of multiple kernel learning with an l_r constraint,
    r = p / (2 - p).

    Parameters
    ----------
    kernels : sequence of callables
        Positive semidefinite kernels k(X, Y) on matrices, such as scikit-learn's
        Gaussian-process kernels.
    weights : array-like of shape (n_bands,), default=None
        Nonnegative, and scaled to sum to 1. Equal by default.
    warp : object with a ``transform(X)`` method, default=None
        Applied to the inputs before every kernel.

    Examples
    --------
    >>> from sklearn.gaussian_process.kernels import RBF
    >>> from sklearn_rkbs.measures import Bands
    >>> Bands([RBF(0.1), RBF(1.0)]).masses()
    array([0.5, 0.5])
    """

    def __init__(
        self,
        kernels: Sequence[Callable[[Array, Array], Array]],
        weights: ArrayLike | None = None,
        warp: Any = None,
    ) -> None:
        self.kernels = kernels
        self.weights = weights
        self.warp = warp

    def masses(self) -> Vector:
        if callable(self.kernels) or len(self.kernels) == 0:
            raise ValueError("Bands needs a list of at least one kernel.")
        return normalised(self.weights, len(self.kernels))

    @property
    def is_linear(self) -> bool:
        """Whether the only band is a linear one."""
        return len(self.kernels) == 1 and type(self.kernels[0]) is Linear

    def embed(
        self, X: Array, bands: Indices | None = None
    ) -> list[tuple[Kernel, Array]]:
        """Return each band's kernel, or those of ``bands``, with X as it reads it."""
        if self.warp is not None:
            X = as_input_map(self.warp).transform(X)
        chosen = self.kernels if bands is None else [self.kernels[k] for k in bands]
        return [(kernel, kernel.embed(X)) for kernel in map(as_kernel, chosen)]


def gram_matrix(bands: Bands, X: Array) -> Array:
    """Return the weighted sum of the bands' kernels between the rows of X."""
    terms = zip(bands.masses(), bands.embed(X), strict=True)
    return kernel_matrix([(w, kernel.block, A, A) for w, (kernel, A) in terms])
