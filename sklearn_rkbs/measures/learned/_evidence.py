"""Band weights and ridge strength by the marginal likelihood of a Gaussian process."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import blas

from sklearn_rkbs._backend.arrays import ROUNDOFF, Vector
from sklearn_rkbs._backend.threads import one_blas_thread
from sklearn_rkbs._linalg import lapack
from sklearn_rkbs._linalg.compiled import mirror, weighted_sum
from sklearn_rkbs._linalg.factors import Cholesky

#: The range of the noise, as a multiple of the kernel's variance over the rows.
NOISE_RANGE = (1e-6, 1e4)
# The noise starts at this share of that variance, from where few steps reach any other.
_FIRST_NOISE = 0.1
# Predictions do not feel a smaller change of a weight or of the noise's logarithm.
_TOLERANCE = 0.01
# A band that the data has no use for keeps a positive weight and a finite gain.
_LEAST_ENERGY, _LEAST_FREEDOM = 1e-100, 1e-10


def precision(gram: Vector, ridge: Vector) -> Vector:
    """Return the matrix A for which ``A @ y`` is kernel ridge's dual solution.

    It is the inverse of ``gram + diag(ridge)``, less the part that an unpenalised
    intercept takes up.
    """
    inverse = Cholesky(gram, ridge).lower
    lapack.invert_factored(inverse)
    with one_blas_thread():
        totals = blas.dsymv(1.0, inverse, np.ones(len(gram)), lower=1)
    lapack.add_square(inverse, -1 / float(totals.sum()), totals[:, None])
    mirror(inverse.T)
    return inverse.T


def fit_evidence(
    grams: Sequence[Vector],
    y: Vector,
    sample_weight: Vector | None = None,
    *,
    weights: Vector | None = None,
    noise: float | None = None,
    steps: int = 12,
) -> tuple[Vector, float]:
    """Fit band weights and a ridge strength by MacKay's fixed-point steps.

    The model is y ~ N(b, v * (sum_k w_k K_k + noise * diag(1 / sample_weight))), with
    the intercept b integrated out and the amplitude v at its best value.

    Parameters
    ----------
    grams : sequence of ndarray of shape (n, n)
        The float64 kernel matrix of each band.
    y : ndarray of shape (n,) or (n, t)
        Targets. The columns share the weights, the noise and the amplitude.
    sample_weight : ndarray of shape (n,), default=None
        Positive. A common factor only multiplies the noise.
    weights : ndarray of shape (n_bands,), default=None
        Where the weights start; equal by default.
    noise : float, default=None
        Where the noise starts; by default at a tenth of the kernel's variance.
    steps : int, default=12
        The most steps to take. Each inverts an n by n matrix.

    Returns
    -------
    weights : ndarray of shape (n_bands,)
        They sum to 1.
    noise : float
        The alpha of ``sum_j s_j e_j^2 + alpha ||f||^2`` for these weights.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_rkbs.measures.learned import fit_evidence
    >>> X = np.random.default_rng(0).normal(size=(50, 2))
    >>> weights, noise = fit_evidence([np.outer(x, x) for x in X.T], X[:, 0])
    >>> weights.round(3)
    array([1., 0.])
    """
    size = len(y)
    rows = np.ones(size) if sample_weight is None else sample_weight
    unit = float(rows.mean())
    relative_noise = unit / rows
    weights = np.ones(len(grams)) if weights is None else weights
    weights = weights / weights.sum()
    variances = np.array([gram.diagonal().mean() - gram.mean() for gram in grams])
    varies = variances.max() > ROUNDOFF * max(gram.diagonal().mean() for gram in grams)
    if not varies:
        return weights, unit if noise is None else noise
    level = _FIRST_NOISE * float(weights @ variances) if noise is None else noise / unit
    y = y.reshape(size, -1) - y[0]
    if not y.any():
        return weights, level * unit
    y = y / np.abs(y).max()

    for _ in range(steps):
        masses, new_level = _step(grams, y, weights, level * relative_noise)
        new_level *= level / masses.sum()
        masses /= masses.sum()
        new_level = float(
            np.clip(new_level, *np.multiply(NOISE_RANGE, masses @ variances))
        )
        change = max(abs(np.log(new_level / level)), np.abs(masses - weights).max())
        weights, level = masses, new_level
        if change < _TOLERANCE:
            break
    return weights, level * unit


def _step(
    grams: Sequence[Vector], y: Vector, weights: Vector, ridge: Vector
) -> tuple[Vector, float]:
    """Return the new weights and the factor of the noise, up to a common scale."""
    if len(grams) == 1:
        dual, diagonal = _dual_and_diagonal(grams[0], ridge, y)
        # The band has the freedom that the noise and the intercept leave.
        freedoms = np.array([len(y) - 1 - ridge @ diagonal])
    else:
        inverse = precision(weighted_sum(weights, grams), ridge)
        dual, diagonal = inverse @ y, inverse.diagonal()
        freedoms = np.array([np.vdot(inverse, gram) for gram in grams])
    # Each part grows by the energy that it carries over the freedom that it uses.
    energies = np.array([np.vdot(dual, gram @ dual) for gram in grams])
    gains = np.maximum(energies, _LEAST_ENERGY) / np.maximum(freedoms, _LEAST_FREEDOM)
    return weights * gains, ridge @ (dual**2).sum(axis=1) / (ridge @ diagonal)


def _dual_and_diagonal(gram: Vector, ridge: Vector, y: Vector) -> tuple[Vector, Vector]:
    """Return ``precision @ y`` and its diagonal, at half the cost of that matrix."""
    root = Cholesky(gram, ridge).inverse_root()
    totals, dual = root @ root.sum(axis=0), root @ (root.T @ y)
    shares = totals / totals.sum()
    diagonal = np.vecdot(root, root) - totals * shares
    return dual - np.outer(shares, dual.sum(axis=0)), diagonal
