"""The estimators that choose their strength, p and regularizer by cross-validation."""

import inspect
import re
from collections.abc import Sequence
from typing import Any

from sklearn_rkbs.estimators.classification import BanachSVC
from sklearn_rkbs.estimators.cv._selection import BanachSearch
from sklearn_rkbs.estimators.regression import BanachKernelRidge, BanachRegressor

_PARAMETERS = """\
alphas : int, array-like of shape (n_alphas,) or "auto", default="auto"
    The strengths, or how many to choose. A count spreads them up to a factor of
    1,000 to each side of the point that ``alpha="auto"`` picks, which each fold
    finds from its own training rows. Every convex phi has the same such points, so
    give values to compare those. ``"auto"`` is 13, or as under ``ps``. Given values
    get the scores of ``GridSearchCV``, except that at or near p = 1 the folds stay on
    their first nodes, while the final fit adds more.
ps : array-like of shape (n_ps,) or "auto", default="auto"
    The exponents of the norm, each finite and at least 1. ``"auto"`` is
    (2, 1.5, 1.2, 1). But ``kernel="auto"`` already tunes its weights and its strength.
    Above 500 rows, counted once for each target or other class, its automatic grid
    is p = 2 and 5 strengths within a factor of 10.
regularizers : list, default=("squared",)
    The choices of phi, each as the ``regularizer`` of the searched estimator.
cv : int, splitter or iterable of splits, default=None
    As in :class:`~sklearn.model_selection.GridSearchCV`: 5 folds by default,
    stratified for classes and not shuffled.
scoring : str or callable, default=None
    What to maximise. By default ``score``; with ``loss="quantile"``,
    :func:`~sklearn.metrics.d2_pinball_score` at that level.
n_jobs : int, default=None
    How many folds to work on at once, through joblib. Each copies its rows of X.
verbose : int, default=0
    Whether to report each finished fold, and each step of the refit."""

_ATTRIBUTES = """\
regularizer_ : str, Power, Ivanov or callable
    The chosen phi. ``alpha_`` and ``p_`` are the other two choices.
best_params_ : dict
    The chosen ``alpha``, ``p`` and ``regularizer``. The first listed wins a tie.
best_score_ : float
    Their mean score over the folds.
best_index_ : int
    Their row in ``cv_results_``.
cv_results_ : dict
    A row for each candidate, with the order and the parameter and test-score
    columns of :class:`~sklearn.model_selection.GridSearchCV`. A counted alpha is
    given as it is on all the rows; where it differs between problems,
    ``param_alpha`` has the geometric mean.
n_splits_ : int
    The number of folds."""

_REPLACED = ("alpha", "C", "p", "regularizer", "warm_start", "n_jobs", "verbose")


def _documented[Search: type[BanachSearch]](cls: Search) -> Search:
    """Fill in the parameters and attributes, from those of the searched estimator."""
    searched = inspect.cleandoc(cls._searched.__doc__ or "")
    text = inspect.cleandoc(cls.__doc__ or "")
    for title, own in [("Parameters", _PARAMETERS), ("Attributes", _ATTRIBUTES)]:
        section = searched.partition(f"{title}\n----------\n")[2].partition("\n\n")[0]
        entries = re.split(r"\n(?=\S)", section)
        kept = [entry for entry in entries if entry.split(" ")[0] not in _REPLACED]
        text = text.replace(f"{{{title.lower()}}}", "\n".join([own, *kept]))
    cls.__doc__ = text
    return cls


@_documented
class BanachKernelRidgeCV(BanachSearch, BanachKernelRidge):
    """:class:`BanachKernelRidge` with alpha, p and phi chosen by cross-validation.

    Each fold builds its measure once and walks each path of strengths with warm
    starts. The best candidate is then fitted on all the rows.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_rkbs import BanachKernelRidgeCV
    >>> t = np.random.default_rng(0).uniform(0, 100, (40, 1))
    >>> model = BanachKernelRidgeCV(3, ps=[2, 1.1], kernel="sinc", gamma=3.0)
    >>> model.fit(t, np.sin(2 * t[:, 0])).p_
    1.1
    """

    _searched = BanachKernelRidge

    def __init__(
        self,
        alphas: Any = "auto",
        *,
        ps: Sequence[float] | str = "auto",
        regularizers: Sequence[Any] = ("squared",),
        cv: Any = None,
        scoring: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        kernel: Any = "auto",
        gamma: float | str | None = None,
        degree: float = 3,
        coef0: float = 1,
        n_components: int | str = "auto",
        categorical_features: Any = "from_dtype",
        fit_intercept: bool = True,
        tol: float = 1e-4,
        max_iter: int = -1,
        random_state: Any = 0,
        kernel_params: dict[str, Any] | None = None,
    ) -> None:
        self.alphas = alphas
        self.ps = ps
        self.regularizers = regularizers
        self.cv = cv
        self.scoring = scoring
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.n_components = n_components
        self.categorical_features = categorical_features
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.kernel_params = kernel_params


@_documented
class BanachRegressorCV(BanachSearch, BanachRegressor):
    """:class:`BanachRegressor` with alpha, p and phi chosen by cross-validation.

    Each fold builds its measure once and walks each path of strengths with warm
    starts. The best candidate is then fitted on all the rows.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_rkbs import BanachRegressorCV
    >>> X, y = np.arange(20.0)[:, None], 2 * np.arange(20.0)
    >>> model = BanachRegressorCV([1e4, 0.1], kernel="linear", loss="absolute_error")
    >>> model.fit(X, y).alpha_
    0.1
    """

    _searched = BanachRegressor

    def __init__(
        self,
        alphas: Any = "auto",
        *,
        ps: Sequence[float] | str = "auto",
        regularizers: Sequence[Any] = ("squared",),
        cv: Any = None,
        scoring: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        loss: str = "auto",
        epsilon: float | str = "auto",
        quantile: float = 0.5,
        power: float = 1.5,
        kernel: Any = "auto",
        gamma: float | str | None = "scale",
        degree: float = 3,
        coef0: float = 0.0,
        n_components: int | str = "auto",
        categorical_features: Any = "from_dtype",
        fit_intercept: bool = True,
        tol: float = 1e-4,
        max_iter: int = -1,
        random_state: Any = 0,
        cache_size: float = 200,
        shrinking: bool = True,
    ) -> None:
        self.alphas = alphas
        self.ps = ps
        self.regularizers = regularizers
        self.cv = cv
        self.scoring = scoring
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.loss = loss
        self.epsilon = epsilon
        self.quantile = quantile
        self.power = power
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.n_components = n_components
        self.categorical_features = categorical_features
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.cache_size = cache_size
        self.shrinking = shrinking


@_documented
class BanachSVCCV(BanachSearch, BanachSVC):
    """:class:`BanachSVC` with alpha, p and phi chosen by cross-validation.

    Each fold builds its measure once and walks each path of strengths with warm
    starts. The best candidate is then fitted on all the rows.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_rkbs import BanachSVCCV
    >>> X, y = load_iris(return_X_y=True)
    >>> model = BanachSVCCV([100, 0.1], ps=[2], kernel="rbf").fit(X, y)
    >>> model.best_params_
    {'alpha': 0.1, 'p': 2.0, 'regularizer': 'squared'}
    """

    _searched = BanachSVC

    def __init__(
        self,
        alphas: Any = "auto",
        *,
        ps: Sequence[float] | str = "auto",
        regularizers: Sequence[Any] = ("squared",),
        cv: Any = None,
        scoring: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        loss: str = "auto",
        class_weight: Any = None,
        decision_function_shape: str = "ovr",
        kernel: Any = "auto",
        gamma: float | str | None = "scale",
        degree: float = 3,
        coef0: float = 0.0,
        n_components: int | str = "auto",
        categorical_features: Any = "from_dtype",
        fit_intercept: bool = True,
        tol: float = 1e-4,
        max_iter: int = -1,
        random_state: Any = 0,
        probability: bool = False,
        break_ties: bool = True,
        cache_size: float = 200,
        shrinking: bool = True,
    ) -> None:
        self.alphas = alphas
        self.ps = ps
        self.regularizers = regularizers
        self.cv = cv
        self.scoring = scoring
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.loss = loss
        self.class_weight = class_weight
        self.decision_function_shape = decision_function_shape
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.n_components = n_components
        self.categorical_features = categorical_features
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.probability = probability
        self.break_ties = break_ties
        self.cache_size = cache_size
        self.shrinking = shrinking
