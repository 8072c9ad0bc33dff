"""Fitted functions, several at a time, stored as plain arrays."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from sklearn_rkbs._linalg.arrays import Array, Indices, Vector, dense, like, take
from sklearn_rkbs._linalg.rows import RowMatrix
from sklearn_rkbs.measures.discrete import Bands, FeatureMeasure


def feature_matrix(
    measure: FeatureMeasure, X: Array, center: Vector | None
) -> RowMatrix:
    """Return the features of ``X - center``, to be computed block by block."""

    def compute(rows: Array) -> Array:
        shifted = rows if center is None else dense(rows) - like(center, rows)
        return measure.features(shifted)

    return RowMatrix(X, len(measure.groups()), compute)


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
        return feature_matrix(self.measure, X, self.center).dot(self.coef)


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
        out = np.zeros((X.shape[0], len(self.eta)))
        if not len(self.coef):
            return out
        if sparse.issparse(X) != sparse.issparse(self.centers):
            X = dense(X) if sparse.issparse(X) else sparse.csr_array(X)
        used = np.flatnonzero(self.eta.any(axis=0))
        queries = self.measure.embed(X, used)
        centers = self.measure.embed(self.centers, used)
        for k, (kernel, A), (_, B) in zip(used, queries, centers, strict=True):
            for run, served in enumerate(self.served):
                span = slice(int(self.bounds[run]), int(self.bounds[run + 1]))
                if span.stop > span.start:
                    weights = self.coef[span] * self.eta[served, k]
                    out[:, served] += kernel.product(A, take(B, span), weights)
        return out
