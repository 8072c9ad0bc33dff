"""An estimator's solutions at many strengths, and the strength at which f vanishes."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from sklearn_rkbs._backend.arrays import Vector
from sklearn_rkbs._fit.choose import Plan, choose
from sklearn_rkbs._fit.continuous import steepest_slope
from sklearn_rkbs._fit.publish import per_problem
from sklearn_rkbs._fit.read import read
from sklearn_rkbs._fit.solve import solve_path
from sklearn_rkbs._solver import warn_if_short
from sklearn_rkbs._tuning.paths import (
    check_alphas,
    first_alpha,
    fitted_copy,
    strength_grid,
)
from sklearn_rkbs.estimators._base import KernelMachine
from sklearn_rkbs.regularizers import as_regularizer

# phi'(0) is read off chords to these norms, and must hold to this share.
_NORMS, _STEADY, _ROUNDING = np.geomspace(1e-8, 1e2, 11), 1e-3, 1e-6


def regularization_path[Machine: KernelMachine](
    estimator: Machine,
    X: ArrayLike,
    y: ArrayLike,
    *,
    alphas: int | ArrayLike = 13,
    sample_weight: Any = None,
) -> list[Machine]:
    """Fit an estimator at many strengths, with one measure and warm starts.

    Parameters
    ----------
    estimator : BanachKernelRidge, BanachRegressor or BanachSVC
        Gives every parameter but the strength. It is left as it is.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The inputs.
    y : array-like of shape (n_samples,) or (n_samples, n_targets)
        The targets, or one column of labels.
    alphas : int or array-like of shape (n_alphas,), default=13
        The strengths, or how many to choose. A count spreads them from strong to weak,
        up to a factor of 1,000 to each side of the point that ``alpha="auto"`` picks.
    sample_weight : array-like of shape (n_samples,), default=None
        As in ``fit``.

    Returns
    -------
    models : list of estimators
        A fitted and certified copy of ``estimator`` for each strength, in order.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn_rkbs import BanachKernelRidge, regularization_path
    >>> X, y = load_diabetes(return_X_y=True)
    >>> lasso = BanachKernelRidge(kernel="linear", p=1, regularizer="linear")
    >>> models = regularization_path(lasso, X, y, alphas=[2000, 1000, 400])
    >>> [int((model.coef_ != 0).sum()) for model in models]
    [0, 2, 4]
    """
    model, checked = _unfitted(estimator), check_alphas(alphas)
    plan = _plan(model, first_alpha(checked), X, y, sample_weight)
    path = solve_path(plan, strength_grid(plan, checked))
    warn_if_short([fit for result in path for fit in result.fits], model.tol)
    X = plan.data.table.X
    return [fitted_copy(model, model._publish(result).beside(X, y)) for result in path]


def vanishing_alpha(
    estimator: KernelMachine, X: ArrayLike, y: ArrayLike, *, sample_weight: Any = None
) -> float | Vector:
    """Return the least alpha at which f = 0, so that only the intercept is left.

    It is N(a) / phi'(0), where -a is the gradient of the loss at f = 0 and the best
    intercept (Zhang and Zhang 2012, eq. 31). For a loss with kinks, a is the
    subgradient of least N.

    Parameters
    ----------
    estimator : BanachKernelRidge, BanachRegressor or BanachSVC
        Its ``regularizer`` must be convex with phi'(0) > 0, as ``"linear"`` is.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The inputs.
    y : array-like of shape (n_samples,) or (n_samples, n_targets)
        The targets, or one column of labels.
    sample_weight : array-like of shape (n_samples,), default=None
        As in ``fit``.

    Returns
    -------
    alpha : float or ndarray of shape (n_problems,)
        One for each target or pair of classes, to a relative error of about ``tol``.

    Examples
    --------
    >>> from sklearn_rkbs import BanachKernelRidge, vanishing_alpha
    >>> lasso = BanachKernelRidge(kernel="linear", p=1, regularizer="linear")
    >>> round(vanishing_alpha(lasso, [[-1], [0], [1]], [0, 1, 5]), 6)
    10.0
    """
    model = _unfitted(estimator)
    growth = _slope_at_zero(model.regularizer)
    plan = _plan(model, 1.0, X, y, sample_weight)
    return per_problem([steepest_slope(plan, task) / growth for task in plan.tasks])


def _plan(model: KernelMachine, alpha: Any, X: Any, y: Any, sample_weight: Any) -> Plan:
    settings = replace(model._settings(), alpha=alpha)
    return choose(read(model, settings, X, y, sample_weight), settings)


def _unfitted[Machine: KernelMachine](estimator: Machine) -> Machine:
    """Return a clone whose strength is left open."""
    if not (isinstance(estimator, KernelMachine) and hasattr(estimator, "alpha")):
        raise TypeError(
            "estimator must be a BanachKernelRidge, BanachRegressor or BanachSVC, got "
            f"{estimator!r}."
        )
    model = clone(estimator)
    if getattr(model, "C", None) is None:
        return model
    # Without its C, loss="auto" could mean another loss.
    return model.set_params(loss=model._loss().name, C=None)


def _slope_at_zero(regularizer: Any) -> float:
    """Return phi'(0), if it is positive and phi stays above its tangent there."""
    phi, norms = as_regularizer(regularizer), _NORMS
    chords = (phi(norms) - phi(np.float64(0))) / norms
    slope = float(chords[0])
    steady = 0 < slope < np.inf and chords[1] <= (1 + _STEADY) * slope
    if not (steady and chords.min() >= (1 - _ROUNDING) * slope):
        raise ValueError(
            "The solution vanishes at a known alpha only for a convex regularizer with "
            f"phi'(0) > 0, such as 'linear', but regularizer={regularizer!r}."
        )
    return slope
