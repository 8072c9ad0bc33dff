"""From the ``kernel`` parameter and its companions to a discrete measure."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics import pairwise_distances

from sklearn_rkbs._checks import check_number
from sklearn_rkbs._linalg.arrays import (
    Array,
    Vector,
    dense,
    like,
    namespace,
    on_host,
    take,
    to_host,
)
from sklearn_rkbs.measures.discrete import Bands, DiscreteMeasure, Inputs, Nodes
from sklearn_rkbs.measures.fourier import Cauchy, FourierMeasure, Normal, Uniform
from sklearn_rkbs.measures.kernels import Polynomial, Precomputed

_FOURIER = {"rbf": Normal, "laplacian": Cauchy, "sinc": Uniform}
_NAMES = ("auto", *_FOURIER, "linear", "poly", "polynomial", "precomputed")


@dataclass(frozen=True)
class MeasureChoice:
    """The parameters that choose a measure, as the estimators document them."""

    kernel: Any
    gamma: Any = None
    degree: float = 3
    coef0: float = 1.0
    n_components: Any = "auto"
    random_state: Any = 0

    def __post_init__(self) -> None:
        check_number(self.gamma, "gamma", at_least=0, words=("scale", "auto", None))
        check_number(self.degree, "degree", at_least=0)
        check_number(self.coef0, "coef0")
        check_number(
            self.n_components, "n_components", at_least=1, integer=True, words=["auto"]
        )
        is_measure = isinstance(self.kernel, DiscreteMeasure | FourierMeasure)
        if not (self.name in _NAMES or is_measure or callable(self.kernel)):
            raise ValueError(
                f"kernel must be one of {_NAMES}, Matern, Nodes, Bands or a positive "
                f"semidefinite callable k(X, Y), got {self.kernel!r}."
            )
        if is_measure and self._has_gamma:
            raise ValueError(
                f"gamma={self.gamma} has no meaning with {type(self.kernel).__name__}, "
                "which carries its own scales. Leave gamma at its default."
            )

    @property
    def name(self) -> str | None:
        """The kernel, if it is given by name."""
        return self.kernel if isinstance(self.kernel, str) else None

    @property
    def default_p(self) -> float:
        """2 with a kernel that scikit-learn has, and 1.5 otherwise."""
        ours = self.name in ("auto", "sinc") or isinstance(self.kernel, Nodes | Bands)
        return 1.5 if ours else 2.0

    def fourier(self, X: Array, weights: Vector) -> FourierMeasure | None:
        """Return the continuous measure that the parameters name, if they name one."""
        if self.name in _FOURIER:
            return _FOURIER[self.name](self._gamma(X, weights))
        return self.kernel if isinstance(self.kernel, FourierMeasure) else None

    def discretize(self, X: Array, weights: Vector, p: float) -> DiscreteMeasure:
        """Return the measure for these weighted rows. The kernel must not be "auto"."""
        if (fourier := self.fourier(X, weights)) is not None:
            fourier.bandwidths(X.shape[1])
            count = self.n_components
            if count == "auto" and p == 2:
                return Bands([fourier.kernel(center_of(X, weights))])
            if count == "auto":
                count = fourier.node_count(_spans(X))
            return fourier.nodes(count, X.shape[1], self.random_state)
        if self.n_components != "auto":
            warnings.warn(
                f"n_components={self.n_components} has no effect with this kernel.",
                stacklevel=2,
            )
        if isinstance(self.kernel, DiscreteMeasure):
            return self.kernel
        if self.name == "linear":
            return Inputs(np.arange(X.shape[1]))
        if self.name == "precomputed":
            return Bands([Precomputed()])
        if callable(self.kernel):
            return Bands([self.kernel])
        return Bands([Polynomial(self._gamma(X, weights), self.degree, self.coef0)])

    @property
    def _has_gamma(self) -> bool:
        return self.gamma not in ("scale", "auto", None)

    def _gamma(self, X: Array, weights: Vector) -> float:
        if self._has_gamma:
            return float(self.gamma)
        if self.name == "sinc":
            return np.pi / _spacing(X)
        variance = _variance(X, weights) if self.gamma == "scale" else 1.0
        return 1 / (X.shape[1] * variance) if variance > 0 else 1.0


def center_of(X: Array, weights: Vector) -> Vector | None:
    """Return the mean row; None for sparse input, which centring would fill in."""
    if sparse.issparse(X):
        return None
    return to_host(like(weights / weights.sum(), X) @ X)


def _variance(X: Array, weights: Vector) -> float:
    """Return the variance of all the entries together."""
    shares = like(weights / (weights.sum() * X.shape[1]), X)
    xp = namespace(X)
    mean = float(xp.sum(shares @ X))
    if sparse.issparse(X):
        return float((shares @ (X * X)).sum()) - mean**2
    deviations = X - mean
    variance = float(shares @ xp.vecdot(deviations, deviations))
    return variance if variance > (1e-15 * mean) ** 2 else 0.0


def _spans(X: Array) -> Vector:
    if on_host(X):
        return np.ravel(dense(X.max(axis=0)) - dense(X.min(axis=0)))
    return to_host(namespace(X).max(X, axis=0) - namespace(X).min(X, axis=0))


def _spacing(X: Array) -> float:
    """Return the typical distance to the second-nearest row: a regular grid's step."""
    X = X if on_host(X) else to_host(X)
    X = X if sparse.issparse(X) else np.unique(X, axis=0)
    if X.shape[0] < 2:
        return 1.0
    probes = take(X, slice(None, None, -(-X.shape[0] // 64)))
    distances = pairwise_distances(
        probes, X, metric="euclidean" if sparse.issparse(X) else "minkowski"
    )
    rank = min(2, X.shape[0] - 1)
    return float(np.median(np.partition(distances, rank, axis=1)[:, rank])) or 1.0
