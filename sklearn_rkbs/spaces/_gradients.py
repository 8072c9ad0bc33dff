"""Gradients of an estimator's fitted functions, and how much each input matters."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from sklearn_rkbs._backend.arrays import Array, Indices, Vector, dense
from sklearn_rkbs.measures._chain_rule import along_curves, curve_slopes, pull_back
from sklearn_rkbs.measures._derivatives import add_gradient, with_closed_form
from sklearn_rkbs.measures.discrete import Inputs, Nodes
from sklearn_rkbs.measures.kernels import as_kernel
from sklearn_rkbs.measures.learned.warp import Warp
from sklearn_rkbs.spaces.expansions import (
    Expansion,
    FeatureExpansion,
    KernelExpansion,
    LandmarkExpansion,
)


def gradients(functions: Expansion, X: Array) -> Vector:
    """Return the gradient of each function, shape (n_samples, n_functions, d)."""
    if isinstance(functions, FeatureExpansion):
        return _feature_gradients(functions, X)
    return pull_back(functions.measure.warp, X, _warped_gradients(functions, X))


def importances(
    functions: Expansion, X: Array, shares: Vector, spreads: Vector
) -> Vector:
    """Return each input's share of the root mean square of slope times spread.

    The mean is over the rows of X, with these shares. Every function that is not
    constant has an equal say.
    """
    warp = getattr(functions.measure, "warp", None)
    if isinstance(warp, Warp) and not isinstance(functions, FeatureExpansion):
        moves = _curve_spreads(warp, X, shares, spreads)
        changes = along_curves(warp, _warped_gradients(functions, X), moves)
    else:
        changes = gradients(functions, X) * spreads
    largest = np.abs(changes).max(axis=(0, 2))
    if not largest.any():
        return np.full(len(spreads), 1 / len(spreads))
    changes = changes[:, largest > 0] / largest[largest > 0, None]
    sizes = np.sqrt(np.tensordot(shares, changes**2, 1))
    return (sizes / sizes.sum(axis=1, keepdims=True)).mean(axis=0)


def _curve_spreads(warp: Warp, X: Array, shares: Vector, spreads: Vector) -> Vector:
    """Return the spread of each curve, which a skewed input's slope would distort."""
    curves = warp.transform(X).reshape(X.shape[0], -1, len(warp.columns))
    curves -= curves[0]
    deviations = curves - np.tensordot(shares, curves, 1)
    seen = np.sqrt(np.tensordot(shares, deviations**2, 1))
    slopes = curve_slopes(warp, X[:1])
    # An input that seldom varies may be constant on these rows.
    return np.where(seen > 0, seen, slopes * spreads[warp.columns])


def _feature_gradients(functions: FeatureExpansion, X: Array) -> Vector:
    measure, coef = functions.measure, functions.coef
    out = np.zeros((X.shape[0], coef.shape[1], X.shape[1]))
    if isinstance(measure, Inputs):
        out[:, :, measure.columns] = coef.T
    elif len(coef):
        assert isinstance(measure, Nodes)
        cosines, sines = np.hsplit(measure.matrix(X, functions.center).rows(None), 2)
        for index, (a, b) in enumerate(coef.T.reshape(coef.shape[1], 2, -1)):
            out[:, index] = (cosines * b - sines * a) @ measure.frequencies
    return out


def _warped_gradients(
    functions: KernelExpansion | LandmarkExpansion, X: Array
) -> Vector:
    """Return the gradients in the inputs as the kernels read them."""
    measure = functions.measure

    def warped(rows: Array) -> Array:
        return rows if measure.warp is None else measure.warp.transform(rows)

    is_exact = isinstance(functions, KernelExpansion)
    count = len(functions.eta) if is_exact else functions.coef.shape[1]  # type: ignore[union-attr]
    X = warped(X)
    out = np.zeros((X.shape[0], count, X.shape[1]))
    for points, served, bands in _runs(functions):
        points, part = warped(points), np.zeros_like(out[:, served])
        rows = sparse.csr_array(X) if sparse.issparse(points) else dense(X)
        for k, weights in bands:
            kernel = as_kernel(with_closed_form(measure.kernels[k]))
            add_gradient(part, kernel, rows, points, weights)
        out[:, served] += part
    return out


def _runs(
    functions: KernelExpansion | LandmarkExpansion,
) -> Iterator[tuple[Array, Indices, list[tuple[int, Vector]]]]:
    """Yield centers, the functions that they serve, and their weights in each band."""
    if isinstance(functions, LandmarkExpansion):
        groups, served = functions.measure.groups(), np.arange(functions.coef.shape[1])
        for k, points in enumerate(functions.measure.points):
            points = points if sparse.issparse(points) else np.asarray(points, float)
            yield points, served, [(k, functions.coef[groups == k])]
        return
    for run, served in enumerate(functions.served):
        span, eta = slice(*functions.bounds[run : run + 2]), functions.eta[served]
        if span.stop > span.start:
            used = np.flatnonzero(eta.any(axis=0)).tolist()
            bands = [(k, functions.coef[span] * eta[:, k]) for k in used]
            yield functions.centers[span], served, bands
