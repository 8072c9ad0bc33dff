"""Fitted functions, several at a time, stored as plain arrays."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy import sparse

from sklearn_rkbs._backend.arrays import (
    Array,
    Indices,
    Vector,
    dense,
    like,
    on_host,
    take,
)
from sklearn_rkbs._backend.streams import map_rows
from sklearn_rkbs._linalg.nystroem import embedding_step
from sklearn_rkbs.measures._chain_rule import (
    InputMap,
    pull_back,
    push_forward,
)
from sklearn_rkbs.measures._derivatives import add_gradient, with_closed_form
from sklearn_rkbs.measures.discrete import Bands, Inputs
from sklearn_rkbs.measures.kernels import Kernel, as_kernel
from sklearn_rkbs.measures.landmarks import Landmarks
from sklearn_rkbs.measures.learned.warp import Warp

# Embedded centers are kept up to this many entries a band: 16 MiB.
_KEPT_ENTRIES = 2**21
#: Centers, the functions that they serve, and their coefficients in each band.
type _Run = tuple[Array, Indices, list[tuple[int, Vector]]]
#: Embedded centers of one band, their c and eta, and the functions that they serve.
type _Term = tuple[Array, Vector, Vector, Indices | slice]


class Expansion(ABC):
    """Fitted functions that are evaluated and differentiated together."""

    measure: Any
    coef: Vector

    @property
    def n_functions(self) -> int:
        """The number of functions."""
        return self.coef.shape[1]

    def __call__(self, X: Array) -> Vector:
        """Return the values, shape (n_samples, n_functions)."""
        if not len(self.coef):
            return np.zeros((X.shape[0], self.n_functions))
        return self._values(X)

    @abstractmethod
    def _values(self, X: Array) -> Vector: ...

    @abstractmethod
    def gradient(self, X: Array) -> Vector:
        """Return the gradients, shape (n_samples, n_functions, n_features)."""

    def importances(self, X: Array, shares: Vector, deviations: Vector) -> Vector:
        """Return each input's share of the root mean square of slope times deviation.

        The mean is over the rows of X, with these shares. Every function that is not
        constant has an equal say. Only models of format version 1 report these.
        """
        slopes = self._standardized_gradient(X, shares, deviations)
        largest = np.abs(slopes).max(axis=(0, 2))
        if not largest.any():
            return np.full(len(deviations), 1 / len(deviations))
        slopes = slopes[:, largest > 0] / largest[largest > 0, None]
        sizes = np.sqrt(np.tensordot(shares, slopes**2, 1))
        return (sizes / sizes.sum(axis=1, keepdims=True)).mean(axis=0)

    def _standardized_gradient(
        self, X: Array, shares: Vector, deviations: Vector
    ) -> Vector:
        return self.gradient(X) * deviations


@dataclass(eq=False)
class FeatureExpansion(Expansion):
    """Functions ``measure.features(X - center) @ coef``.

    Attributes
    ----------
    measure : Nodes or Inputs
        The components that some function uses.
    center : ndarray of shape (n_features,) or None
    coef : ndarray of shape (n_columns, n_functions)
    """

    measure: Any
    center: Vector | None
    coef: Vector

    def _values(self, X: Array) -> Vector:
        return self.measure.matrix(X, self.center).dot(self.coef)

    def gradient(self, X: Array) -> Vector:
        measure, coef = self.measure, self.coef
        out = np.zeros((X.shape[0], self.n_functions, X.shape[1]))
        if isinstance(measure, Inputs):
            out[:, :, measure.columns] = coef.T
        elif len(coef):
            cosines, sines = np.hsplit(measure.matrix(X, self.center).rows(None), 2)
            for index, (a, b) in enumerate(coef.T.reshape(self.n_functions, 2, -1)):
                out[:, index] = (cosines * b - sines * a) @ measure.frequencies
        return out


class _SectionExpansion(Expansion):
    """Sums of kernel sections, whose kernels read the inputs through a warp."""

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k != "_embedded"}

    def _kept[T](self, X: Array, embed: Callable[[], T]) -> T:
        """Return ``embed()``, and keep it: for a few rows it is most of the work."""
        usual = isinstance(X, np.ndarray) and X.dtype == np.float64
        if usual and "_embedded" in vars(self):
            return vars(self)["_embedded"]
        embedded, measure = embed(), self.measure
        # A user's function is wrapped for each call, in a lock that suits its thread.
        built_in = isinstance(measure.warp, InputMap | None) and all(
            isinstance(kernel, Kernel) for kernel in measure.kernels
        )
        if usual and built_in and len(self.coef) * X.shape[1] <= _KEPT_ENTRIES:
            self._embedded = embedded
        return embedded

    @abstractmethod
    def _runs(self) -> Iterator[_Run]: ...

    def gradient(self, X: Array) -> Vector:
        return pull_back(self.measure.warp, X, self._warped_gradient(X))

    def _standardized_gradient(
        self, X: Array, shares: Vector, deviations: Vector
    ) -> Vector:
        if not isinstance(warp := self.measure.warp, Warp):
            return super()._standardized_gradient(X, shares, deviations)
        # Standardize the learned curves, since a skewed input's slope would mislead.
        curves = warp.transform(X).reshape(X.shape[0], -1, len(warp.columns))
        curves -= curves[0]
        curves -= np.tensordot(shares, curves, 1)
        seen = np.sqrt(np.tensordot(shares, curves**2, 1))
        # An input that seldom varies may be constant on these rows.
        linearized = warp.curve_slopes(X[:1]) * deviations[warp.columns]
        moves = np.where(seen > 0, seen, linearized)
        return warp.along_curves(self._warped_gradient(X), moves)

    def _warped_gradient(self, X: Array) -> Vector:
        """Return the gradients in the inputs as the kernels read them."""
        X = push_forward(self.measure.warp, X, None)[0]
        out = np.zeros((X.shape[0], self.n_functions, X.shape[1]))
        for points, served, bands in self._runs():
            points = push_forward(self.measure.warp, points, None)[0]
            rows = sparse.csr_array(X) if sparse.issparse(points) else dense(X)
            part = np.zeros_like(out[:, served])
            for k, weights in bands:
                kernel = as_kernel(with_closed_form(self.measure.kernels[k]))
                add_gradient(part, kernel, rows, points, weights)
            out[:, served] += part
        return out


@dataclass(eq=False)
class LandmarkExpansion(_SectionExpansion):
    """Functions sum_k sum_z coef_kz K_k(x, z), over the landmarks z of each band k.

    Attributes
    ----------
    measure : Landmarks
        The bands that some function uses.
    coef : ndarray of shape (n_landmarks, n_functions)
    """

    measure: Landmarks
    coef: Vector

    @classmethod
    def of(cls, measure: Landmarks, triangles: list[Vector], coef: Vector) -> Self:
        """Return ``measure.features(X) @ coef``, given ``measure.triangles()``."""
        groups = measure.groups()
        parts = [T @ coef[groups == k] for k, T in enumerate(triangles)]
        return cls(measure, np.concatenate(parts) if parts else coef)

    def _values(self, X: Array) -> Vector:
        columns = self._kept(X, partial(self.measure.kernel_columns, X))
        dot = partial(columns.dot, coefficients=self.coef)
        return map_rows(X, dot, embedding_step(X))

    def _runs(self) -> Iterator[_Run]:
        groups, served = self.measure.groups(), np.arange(self.n_functions)
        for k, points in enumerate(self.measure.points):
            points = points if sparse.issparse(points) else np.asarray(points, float)
            yield points, served, [(k, self.coef[groups == k])]


@dataclass(eq=False)
class KernelExpansion(_SectionExpansion):
    """Functions sum_k eta_k sum_j c_j K_k(x, x_j).

    The centers come in runs, and each run serves only some of the functions, as a
    class serves only its own pairs.

    Attributes
    ----------
    measure : Bands
    centers : array of shape (n_centers, n_features)
    coef : ndarray of shape (n_centers, n_served)
        The c_j of each center, for the functions that its run serves.
    eta : ndarray of shape (n_functions, n_bands)
    bounds : ndarray of shape (n_runs + 1,)
        Where each run starts and ends.
    served : ndarray of shape (n_runs, n_served)
        The functions that each run serves.
    """

    measure: Bands
    centers: Array
    coef: Vector
    eta: Vector
    bounds: Indices
    served: Indices

    @property
    def n_functions(self) -> int:
        """The number of functions."""
        return len(self.eta)

    def _values(self, X: Array) -> Vector:
        out = np.zeros((X.shape[0], len(self.eta)), order="F")  # Filled by columns.
        if on_host(X) and sparse.issparse(X) != sparse.issparse(self.centers):
            X = dense(X) if sparse.issparse(X) else sparse.csr_array(X)
        used, terms = self._kept(X, partial(self._terms, X))
        for (kernel, A), runs in zip(self.measure.embed(X, used), terms, strict=True):
            for B, coef, eta, served in runs:
                out[:, served] += kernel.product(A, B, coef) * eta
        return out

    def _terms(self, X: Array) -> tuple[Indices, list[list[_Term]]]:
        """Return the bands in use, and the runs of each, for rows that are like X."""
        used = np.flatnonzero(self.eta.any(axis=0))
        centers = self.centers if on_host(X) else like(dense(self.centers), X)
        every = np.arange(self.n_functions)  # As a slice, they are added to in place.
        spans = [slice(*ends) for ends in pairwise(self.bounds.tolist())]
        runs = [
            (span, slice(None) if np.array_equal(served, every) else served)
            for span, served in zip(spans, self.served, strict=True)
            if span.stop > span.start
        ]
        bands = zip(self.measure.embed(centers, used), self.eta.T[used], strict=True)
        return used, [
            [
                (*kernel.condensed(take(B, span), self.coef[span]), eta[served], served)
                for span, served in runs
            ]
            for (kernel, B), eta in bands
        ]

    def _runs(self) -> Iterator[_Run]:
        for run, served in enumerate(self.served):
            span, eta = slice(*self.bounds[run : run + 2]), self.eta[served]
            if span.stop > span.start:
                used = np.flatnonzero(eta.any(axis=0)).tolist()
                bands = [(k, self.coef[span] * eta[:, k]) for k in used]
                yield self.centers[span], served, bands
