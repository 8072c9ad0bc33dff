"""Fitted functions, several at a time, stored as plain arrays."""

from dataclasses import dataclass
from functools import partial
from typing import Self, TypeAlias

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
from sklearn_rkbs.measures.discrete import Bands, FeatureMeasure
from sklearn_rkbs.measures.landmarks import Landmarks


@dataclass(eq=False)
class FeatureExpansion:
    """Functions ``measure.features(X - center) @ coef``.

    Attributes
    ----------
    measure : Nodes or Inputs
        The components that some function uses.
    center : ndarray of shape (n_features,) or None
    coef : ndarray of shape (n_columns, n_functions)
    """

    measure: FeatureMeasure
    center: Vector | None
    coef: Vector

    def __call__(self, X: Array) -> Vector:
        """Return the values, shape (n_samples, n_functions)."""
        if not len(self.coef):
            return np.zeros((X.shape[0], self.coef.shape[1]))
        return self.measure.matrix(X, self.center).dot(self.coef)


@dataclass(eq=False)
class LandmarkExpansion:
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

    def __call__(self, X: Array) -> Vector:
        """Return the values, shape (n_samples, n_functions)."""
        if not len(self.coef):
            return np.zeros((X.shape[0], self.coef.shape[1]))
        dot = partial(self.measure.sections(X).dot, coefficients=self.coef)
        return map_rows(X, dot, embedding_step(X))


@dataclass(eq=False)
class KernelExpansion:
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

    def __call__(self, X: Array) -> Vector:
        """Return the values, shape (n_samples, n_functions)."""
        out = np.zeros((X.shape[0], len(self.eta)), order="F")  # Filled by columns.
        if not len(self.coef):
            return out
        if on_host(X) and sparse.issparse(X) != sparse.issparse(self.centers):
            X = dense(X) if sparse.issparse(X) else sparse.csr_array(X)
        used = np.flatnonzero(self.eta.any(axis=0))
        queries = self.measure.embed(X, used)
        centers = self.centers if on_host(X) else like(dense(self.centers), X)
        centers = self.measure.embed(centers, used)
        for k, (kernel, A), (_, B) in zip(used, queries, centers, strict=True):
            for run, served in enumerate(self.served):
                span = slice(int(self.bounds[run]), int(self.bounds[run + 1]))
                if span.stop > span.start:
                    weights = self.coef[span] * self.eta[served, k]
                    out.T[served] += kernel.product(A, take(B, span), weights).T
        return out


Expansion: TypeAlias = FeatureExpansion | LandmarkExpansion | KernelExpansion
