"""The covariance of a Gaussian process after noisy observations, at amplitude 1.

The prior covariance is the kernel K = sum_k eta_k K_k of a fitted function, the noise
of row j has the variance ``ridge / s_j``, and an intercept has a flat prior. The mean
of that process is the fit of least squares, at any p.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.stats import hmean

from sklearn_rkbs._backend.arrays import TINY, Array, Vector, dense, take
from sklearn_rkbs._backend.threads import spans
from sklearn_rkbs._linalg.factors import Cholesky
from sklearn_rkbs._linalg.nufft import CosineSum
from sklearn_rkbs._linalg.pairwise import kernel_matrix
from sklearn_rkbs.measures.discrete import Bands, DiscreteMeasure, FeatureMeasure, Nodes
from sklearn_rkbs.measures.kernels import Kernel, Linear
from sklearn_rkbs.measures.landmarks import Landmarks

# The diagonal is read off square blocks of this order.
_BLOCK = 64
# So many factors are tried on the variance of a sample, down to this one.
_FACTORS, _LEAST_FACTOR = 40, 0.02


@dataclass(frozen=True)
class FittedKernel:
    """The kernel sum_k eta_k K_k. Explicit features are taken of ``X - center``."""

    measure: DiscreteMeasure
    eta: Vector
    center: Vector | None

    @property
    def width(self) -> float:
        """The number of explicit features; infinite if it has none."""
        measure = self.measure
        if isinstance(measure, Landmarks) or not isinstance(measure, FeatureMeasure):
            return np.inf
        return int(np.count_nonzero(self.eta[measure.groups()]))

    def features(self, X: Array) -> Array:
        """Return rows whose inner products are the kernel."""
        assert isinstance(self.measure, FeatureMeasure)
        used = np.flatnonzero(self.eta)
        if not len(used):
            return np.zeros((X.shape[0], 0))
        measure = self.measure.select(used)
        features = measure.features(X if self.center is None else X - self.center)
        roots = np.sqrt(self.eta[used][measure.groups()])
        return Linear(roots).embed(features)

    def __call__(self, X: Array, Y: Array | None = None) -> Vector:
        left = self._embedded(X)
        pairs = zip(left, left if Y is None else self._embedded(Y), strict=True)
        return kernel_matrix([(w, k.block, A, B) for (w, k, A), (_, _, B) in pairs])

    def diagonal(self, X: Array) -> Vector:
        """Return K(x, x) for each row."""
        out = np.zeros(X.shape[0])
        for weight, kernel, A in self._embedded(X):
            for span in spans(len(out), _BLOCK):
                part = take(A, span)
                out[span] += weight * kernel.block(part, part).diagonal()
        return out

    def _embedded(self, X: Array) -> list[tuple[float, Kernel | CosineSum, Array]]:
        measure, used = self.measure, np.flatnonzero(self.eta)
        if not len(used):
            return [(1.0, Linear(), np.zeros((X.shape[0], 1)))]
        if isinstance(measure, Landmarks):  # Their span has no variance far from them.
            measure = Bands(measure.kernels, None, measure.warp)
        if isinstance(measure, Nodes) and (
            cosines := CosineSum.instead_of(measure.frequencies, self.eta, X)
        ):
            return [(1.0, cosines, X)]
        if not isinstance(measure, Bands):
            return [(1.0, Linear(), self.features(X))]
        bands = zip(self.eta[used], measure.embed(X, used), strict=True)
        return [(weight, kernel, A) for weight, (kernel, A) in bands]


class Posterior(ABC):
    """The covariance of f + b, without the noise of a new observation."""

    @property
    @abstractmethod
    def width(self) -> int:
        """How many entries it works on for each row."""

    @abstractmethod
    def variance(self, X: Array) -> Vector:
        """Return it for each row."""

    @abstractmethod
    def covariance(self, X: Array) -> Vector:
        """Return it for each pair of rows."""


def posterior(
    kernel: FittedKernel, X: Array, noises: Vector, fit_intercept: bool
) -> Posterior:
    """Return the process given observations at X whose noise has these variances."""
    kind = _OfFeatures if kernel.width < X.shape[0] else _OfRows
    return kind(kernel, X, noises, fit_intercept)


@dataclass(frozen=True)
class Denser(Posterior):
    """The process of a sample, made as sure as that of all the rows.

    Where the sample explains most of the prior variance, the rest falls by ``factor``.
    Where it explains nothing, so would all the rows.
    """

    sampled: Posterior
    kernel: FittedKernel
    factor: float

    @classmethod
    def of(
        cls,
        sampled: Posterior,
        kernel: FittedKernel,
        X: Array,
        noise: float,
        total: float,
    ) -> Self:
        """Return the one whose variance plus noise has this harmonic mean over X."""
        variances = sampled.variance(X)
        factors = np.geomspace(1, _LEAST_FACTOR, _FACTORS)[:, None]
        trials = variances * factors ** _explained(kernel, X, variances)
        above = int(np.sum(hmean(trials + noise, axis=1) > total))
        return cls(sampled, kernel, factors[max(above - 1, 0)].item())

    @property
    def width(self) -> int:
        return self.sampled.width

    def variance(self, X: Array) -> Vector:
        variances = self.sampled.variance(X)
        return variances * self.factor ** _explained(self.kernel, X, variances)

    def covariance(self, X: Array) -> Vector:
        covariance = self.sampled.covariance(X)
        roots = self.factor ** (_explained(self.kernel, X, covariance.diagonal()) / 2)
        return covariance * np.outer(roots, roots)


def _explained(kernel: FittedKernel, X: Array, variances: Vector) -> Vector:
    return 1 - variances / np.maximum(kernel.diagonal(X), variances + TINY)


class _OfRows(Posterior):
    """K(x, x) less what the rows explain, plus what the intercept leaves open."""

    def __init__(
        self, kernel: FittedKernel, X: Array, noises: Vector, fit_intercept: bool
    ) -> None:
        self.kernel, self.X = kernel, X
        self.factor = Cholesky(kernel(X), noises)
        self.ones = self.factor.whiten(np.ones((1, self.width)))[0]
        self.intercept_deviation = fit_intercept / np.linalg.norm(self.ones)

    @property
    def width(self) -> int:
        return int(self.X.shape[0])

    def variance(self, X: Array) -> Vector:
        explained, left = self._parts(X)
        rest = self.kernel.diagonal(X) - np.vecdot(explained, explained)
        return np.maximum(rest, 0) + left**2

    def covariance(self, X: Array) -> Vector:
        explained, left = self._parts(X)
        rest = self.kernel(X) - explained @ explained.T
        np.fill_diagonal(rest, np.maximum(rest.diagonal(), 0))
        return rest + np.outer(left, left)

    def _parts(self, X: Array) -> tuple[Vector, Vector]:
        explained = self.factor.whiten(self.kernel(X, self.X))
        return explained, (1 - explained @ self.ones) * self.intercept_deviation


class _OfFeatures(Posterior):
    """The same from few features. It takes no difference, so it keeps its digits."""

    def __init__(
        self, kernel: FittedKernel, X: Array, noises: Vector, fit_intercept: bool
    ) -> None:
        self.kernel, self.fit_intercept = kernel, fit_intercept
        design = self._design(X) / np.sqrt(noises)[:, None]
        prior = np.ones(design.shape[1])
        prior[-1] = not fit_intercept  # Without one, the last column is all zeros.
        self.scales = 1 / np.sqrt(np.vecdot(design.T, design.T) + prior)
        design *= self.scales
        self.factor = Cholesky(design.T @ design, prior * self.scales**2)

    @property
    def width(self) -> int:
        return len(self.scales)

    def variance(self, X: Array) -> Vector:
        root = self._root(X)
        return np.vecdot(root, root)

    def covariance(self, X: Array) -> Vector:
        root = self._root(X)
        return root @ root.T

    def _root(self, X: Array) -> Vector:
        return self.factor.whiten(self._design(X) * self.scales)

    def _design(self, X: Array) -> Vector:
        features = dense(self.kernel.features(X))
        return np.column_stack([features, np.ones(len(features)) * self.fit_intercept])
