"""Solutions at many strengths, each started from the one before."""

import copy
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from sklearn_rkbs._backend.arrays import Vector
from sklearn_rkbs._checks import check_number
from sklearn_rkbs._fit.sample import Fit
from sklearn_rkbs._linalg.systems import SystemSolver
from sklearn_rkbs._losses import BoxLoss
from sklearn_rkbs._norms.reuse import reusing_curvature
from sklearn_rkbs._solver import Options, Problem, Strength, warn_if_short
from sklearn_rkbs._solver.vanishing import steepest_slope
from sklearn_rkbs._solver.warm_path import WarmPath
from sklearn_rkbs.estimators._base import BanachEstimator, Training, per_problem
from sklearn_rkbs.regularizers import as_regularizer

Model = TypeVar("Model", bound=BanachEstimator)
#: For each point of a path, the strength of each task.
Grid: TypeAlias = list[list[Strength]]

# A counted grid reaches this many powers of ten to each side of the automatic strength.
_DECADES = 3


def regularization_path(
    estimator: Model,
    X: ArrayLike,
    y: ArrayLike,
    *,
    alphas: int | ArrayLike = 13,
    sample_weight: Any = None,
) -> list[Model]:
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
    model = _unfitted(estimator)
    checked = check_alphas(alphas)
    training = model._prepare(X, y, sample_weight)
    path = walk(model, training, strength_grid(model, training, checked))
    warn_if_short([fit for fits in path for fit in fits], model.tol)
    return [fitted(model, training, fits) for fits in path]


def vanishing_alpha(
    estimator: BanachEstimator, X: ArrayLike, y: ArrayLike, *, sample_weight: Any = None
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
    training = model._prepare(X, y, sample_weight)
    options, alphas = Options(model.tol, model.max_iter), []
    for task in training.tasks:
        space = training.sample.space(training.p, task.rows)
        problem = task.problem(space, model.fit_intercept, SystemSolver())
        alphas.append(steepest_slope(problem, options) / growth)
    return per_problem(alphas)


def check_alphas(alphas: Any) -> int | list[float]:
    """Return a checked count, or a list of checked strengths."""
    if isinstance(alphas, Integral):
        check_number(alphas, "alphas", at_least=1, integer=True)
        return int(alphas)
    return check_values(alphas, "alphas", at_least=0)


def check_values(values: Any, name: str, at_least: float) -> list[float]:
    """Return a parameter that lists numbers as a list of floats."""
    if np.ndim(values) != 1 or not len(values):
        raise ValueError(f"{name} must be a nonempty list of numbers, got {values!r}.")
    for value in values:
        check_number(value, f"Each of {name}", at_least=at_least)
    return [float(value) for value in values]


def with_params(model: Model, **params: Any) -> Model:
    """Return a shallow copy with other parameters, and whatever ``_prepare`` set."""
    model = copy.copy(model)
    for name, value in params.items():
        setattr(model, name, value)
    return model


def trainings(
    model: Model, X: Any, y: Any, sample_weight: Any, ps: Sequence[float]
) -> Iterator[tuple[Model, Training]]:
    """Yield the model and its training at each p, with one sample where they can."""
    training = None
    for p in ps:
        model = with_params(model, p=p)
        if training is None or _needs_new_measure(model, training):
            training = model._prepare(X, y, sample_weight)
        else:
            automatic = replace(training.automatic, p=p)
            tasks = model._tasks(training.rows, automatic)
            training = replace(training, p=p, automatic=automatic, tasks=tasks)
        yield model, training


def strength_grid(
    model: BanachEstimator, training: Training, alphas: int | list[float]
) -> Grid:
    """Return the given strengths, or a count of them around the automatic one."""
    if not isinstance(alphas, int):
        return [with_params(model, alpha=a)._strengths(training) for a in alphas]
    centres = with_params(model, alpha="auto")._strengths(training)
    # A few points stay a factor of ten apart, and so near the centre.
    reach = min(_DECADES, (alphas - 1) / 2)
    return [
        [replace(centre, value=centre.value * float(factor)) for centre in centres]
        for factor in np.logspace(reach, -reach, alphas)
    ]


def walk(model: BanachEstimator, training: Training, grid: Grid) -> list[list[Fit]]:
    """Return each task's fit at each point of the grid, solved from strong to weak."""
    sample, tasks = training.sample, training.tasks
    regularizer = as_regularizer(model.regularizer)
    options = Options(model.tol, model.max_iter)
    order = np.argsort([-strengths[0].value for strengths in grid], kind="stable")
    path: list[list[Fit]] = [[] for _ in grid]
    for problems in _problem_groups(model, training):
        walkers = {k: WarmPath(problem) for k, problem in problems.items()}
        for i, (k, walker) in itertools.product(order, walkers.items()):
            with training.naming_rows():
                solution = walker.advance(grid[i][k], regularizer, options)
            path[i].append(tasks[k].record(sample, solution))
    return path


def fitted(model: Model, training: Training, fits: list[Fit]) -> Model:
    """Return a copy of the model that holds these fits."""
    model = copy.copy(model)
    model._store(training, fits)
    model.alpha = alpha_of(fits)
    return model


def alpha_of(points: Sequence[Fit] | Sequence[Strength]) -> Any:
    """Return the ``alpha`` parameter of these tasks: one number, if they agree."""
    alphas = [float(x.alpha if isinstance(x, Fit) else x.value) for x in points]
    return alphas[0] if len(set(alphas)) == 1 else np.array(alphas)


def _problem_groups(
    model: BanachEstimator, training: Training
) -> Iterator[dict[int, Problem]]:
    """Yield the tasks as problems; together where they can share a factorisation."""
    together: dict[int, Problem] = {}
    shared, systems = training.sample.space(training.p), SystemSolver()
    for k, task in enumerate(training.tasks):
        if task.rows is None and shared.hilbert and training.automatic.loss.squared:
            together[k] = task.problem(shared, model.fit_intercept, systems)
            continue
        space = training.sample.space(training.p, task.rows)
        # Working sets write the Hessian down in any case.
        if isinstance(task.loss, BoxLoss) and not task.loss.quadratic:
            space = reusing_curvature(space)
        yield {k: task.problem(space, model.fit_intercept, SystemSolver())}
    yield together


def _unfitted(estimator: Model) -> Model:
    """Return a clone whose strength is left open."""
    if not (isinstance(estimator, BanachEstimator) and hasattr(estimator, "alpha")):
        raise TypeError(
            "estimator must be a BanachKernelRidge, BanachRegressor or BanachSVC, got "
            f"{estimator!r}."
        )
    model = clone(estimator)
    if getattr(model, "C", None) is None:
        return model
    # Without its C, loss="auto" could mean another loss.
    return model.set_params(loss=model._loss_choice().name, C=None)


def _needs_new_measure(model: BanachEstimator, training: Training) -> bool:
    """Tell whether p crosses 2, where a Fourier measure may have a closed form."""
    if (model.p == 2) == (training.p == 2):
        return False
    rows = training.rows
    return model._measure_choice().fourier(rows.X, rows.weights) is not None


def _slope_at_zero(regularizer: Any) -> float:
    """Return phi'(0), if it is positive and phi stays above its tangent there."""
    phi, norms = as_regularizer(regularizer), np.geomspace(1e-8, 1e2, 11)
    chords = (phi(norms) - phi(np.float64(0))) / norms
    slope = float(chords[0])
    steady = 0 < slope < np.inf and chords[1] <= 1.001 * slope
    if not (steady and chords.min() >= (1 - 1e-6) * slope):
        raise ValueError(
            "The solution vanishes at a known alpha only for a convex regularizer with "
            f"phi'(0) > 0, such as 'linear', but regularizer={regularizer!r}."
        )
    return slope
