"""The replacements for ``KernelRidge`` and ``SVR``."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import Tags, check_array

from sklearn_rkbs._backend.arrays import Array, Vector, to_host
from sklearn_rkbs._fit.automatic.strength import Automatic
from sklearn_rkbs._fit.inputs import is_external, owned
from sklearn_rkbs._fit.rows import TrainingRows
from sklearn_rkbs._fit.sample import Fit
from sklearn_rkbs._fit.tasks import Task
from sklearn_rkbs._losses import LossChoice
from sklearn_rkbs.estimators._base import BanachEstimator, Training, per_problem
from sklearn_rkbs.estimators._docs import documented
from sklearn_rkbs.exceptions import ConflictError
from sklearn_rkbs.measures.learned._targets import at_majority


class _Regression(RegressorMixin, BanachEstimator):
    """One task for each column of the targets."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def predict(self, X: ArrayLike) -> Vector:
        """Predict the targets.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The inputs; with ``kernel="precomputed"``, their kernel with the training
            rows.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The predictions.
        """
        return self._predicted(X, self._shape_outputs, "predict")

    def _shape_outputs(self, values: Vector) -> Vector:
        return values[:, 0] if self._flat else values

    def _loss_choice(self) -> LossChoice:
        return LossChoice("squared_error")

    def _encode(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[Array, Vector, Vector]:
        X, y, weights = self._validate(X, y, sample_weight, multi_output=True)
        if y.dtype != np.float64:
            y = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
        self._flat = y.ndim == 1
        return X, to_host(y).reshape(X.shape[0], -1), weights

    def _tasks(self, rows: TrainingRows, automatic: Automatic) -> list[Task]:
        tasks = []
        for column, targets in enumerate(rows.y.T):
            # Centred targets keep the certificate's digits under a large offset.
            shift = float(np.median(targets)) if self.fit_intercept else 0.0
            epsilon = automatic.epsilons[column]
            loss = automatic.loss.bind(targets - shift, rows.weights, epsilon)
            tasks.append(Task(loss, None, shift, float(rows.scatter[column])))
        return tasks

    def _check_interpolation(self, training: Training) -> None:
        super()._check_interpolation(training)
        conflicts = _deviations(training).any(axis=1)
        if conflicts.any():
            positions = training.rows.positions
            raise ConflictError(
                np.flatnonzero(np.isin(positions, positions[conflicts]))
            )

    def _dual_table(self, training: Training, fits: list[Fit]) -> Vector:
        """Return c for each of the user's rows and each target."""
        table = np.zeros(training.rows.y.shape)
        for column, fit in enumerate(fits):
            table[fit.support, column] = fit.dual_coef
        strengths = np.array([fit.strength for fit in fits])
        within = training.weights[:, None] * _deviations(training) / strengths
        return training.rows.distribute(table) + within


def _deviations(training: Training) -> Vector:
    """Return how far each target is from that of the row that stands for it."""
    deviations = training.y - training.rows.y[training.rows.positions]
    return deviations * (training.weights > 0)[:, None]


@documented(gamma="None", coef0="1")
class BanachKernelRidge(_Regression):
    """Least squares in a reproducing kernel Banach space.

    Minimises ``sum_j s_j (f(x_j) + b - y_j)^2 + alpha * phi(||f||)``. It replaces
    :class:`sklearn.kernel_ridge.KernelRidge`, which has no intercept.

    Parameters
    ----------
    {alpha}
    {space}
    {solver}
    kernel_params : dict, default=None
        Keyword arguments of a callable kernel. As in ``KernelRidge``, that may also
        take two rows and return a number, which is far slower.

    Attributes
    ----------
    dual_coef_ : ndarray of shape (n_samples,) or (n_samples, n_targets)
        The c_j of ``f(x) = sum_k eta_k sum_j c_j K_k(x, x_j)``.
    intercept_ : float or ndarray of shape (n_targets,)
        The intercept b.
    X_fit_ : {ndarray, sparse matrix} of shape (n_samples, n_features)
        A copy of the training input; over 128 MiB, the input itself. It is empty for
        a Dask array or a large mapped file.
    {attributes}

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_rkbs import BanachKernelRidge
    >>> X = np.linspace(0, 20, 50)[:, None]
    >>> model = BanachKernelRidge(1e-3, kernel="sinc", gamma=3.0, p=1)
    >>> model.fit(X, np.sin(2 * X[:, 0])).predict([[np.pi / 4]]).round(2)
    array([1.])
    >>> bool(model.dual_gap_ <= 1e-4 * model.objective_)
    True
    """

    _default_gamma, _default_coef0 = None, 1

    def __init__(
        self,
        alpha: Any = "auto",
        *,
        p: float | str = "auto",
        kernel: Any = "auto",
        gamma: float | str | None = None,
        degree: float = 3,
        coef0: float = 1,
        n_components: int | str = "auto",
        regularizer: Any = "squared",
        fit_intercept: bool = True,
        tol: float = 1e-4,
        max_iter: int = -1,
        warm_start: bool = False,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: int = 0,
        kernel_params: dict[str, Any] | None = None,
    ) -> None:
        self.alpha = alpha
        self.p = p
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.n_components = n_components
        self.regularizer = regularizer
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.kernel_params = kernel_params

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if not isinstance(self.kernel_params, dict | None):
            raise ValueError(
                f"kernel_params must be a dict or None, got {self.kernel_params!r}."
            )
        if self.kernel_params and not callable(self.kernel):
            warnings.warn(
                "kernel_params has no effect; it needs a callable kernel.", stacklevel=6
            )

    def _kernel_params(self) -> dict[str, Any]:
        return self.kernel_params or {}

    def _shape_coef(self, coef: Vector) -> Vector:
        return coef[0] if self._flat else coef

    def _store_coefficients(self, training: Training, fits: list[Fit]) -> None:
        self.function_ = training.sample.expansion(fits)
        table, intercepts = self._dual_table(training, fits), self._intercepts()
        self.dual_coef_ = table[:, 0] if self._flat else table
        self.intercept_: Any = float(intercepts[0]) if self._flat else intercepts
        self.X_fit_ = np.zeros((0, 0)) if is_external(training.X) else owned(training.X)


@documented()
class BanachRegressor(_Regression):
    """Robust and quantile regression in a reproducing kernel Banach space.

    Minimises ``sum_j s_j L(y_j - f(x_j) - b) + alpha * phi(||f||)``. It replaces
    :class:`sklearn.svm.SVR`.

    Parameters
    ----------
    {alpha}
    {C}
    loss : str, default="auto"
        L(e): ``"epsilon_insensitive"`` is max(abs(e) - epsilon, 0),
        ``"squared_error"`` e^2, ``"absolute_error"`` abs(e), ``"huber"`` e^2 up to
        epsilon and linear beyond, ``"quantile"`` max(quantile e, (quantile - 1) e),
        and ``"power"`` abs(e)^power. ``"auto"`` is ``SVR``'s epsilon-insensitive loss,
        with one exception. Where most targets are equal, as most claims are zero, that
        would predict their value; so the squared error takes its place if the kernel
        is learned and neither ``C`` nor ``epsilon`` is given.
    epsilon : float or "auto", default="auto"
        The width of ``"epsilon_insensitive"`` and ``"huber"``, in the units of y.
        ``"auto"`` follows the noise in y.
    quantile : float, default=0.5
        The level of ``"quantile"``, strictly between 0 and 1.
    power : float, default=1.5
        The exponent of ``"power"``, at least 1.
    {space}
    {solver}
    {libsvm}

    Attributes
    ----------
    dual_coef_ : {ndarray, sparse matrix} of shape (n_targets, n_SV)
        The c_j of ``f(x) = sum_k eta_k sum_j c_j K_k(x, x_j)``.
    intercept_ : ndarray of shape (n_targets,)
        The intercept b.
    loss_ : str
        The loss that was used.
    epsilon_ : float or ndarray of shape (n_targets,)
        The width that was used; 0 for a loss that has none.
    n_support_ : ndarray of shape (1,)
        The number of support vectors.
    {support}
    {attributes}

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_rkbs import BanachRegressor
    >>> X, y = np.arange(9.0)[:, None], 2 * np.arange(9.0)
    >>> y[4] = 100
    >>> model = BanachRegressor(C=10, kernel="linear", loss="absolute_error")
    >>> model.fit(X, y).coef_.round(2)
    array([[2.]])
    """

    def __init__(
        self,
        alpha: Any = "auto",
        *,
        C: float | None = None,
        loss: str = "auto",
        epsilon: float | str = "auto",
        quantile: float = 0.5,
        power: float = 1.5,
        p: float | str = "auto",
        kernel: Any = "auto",
        gamma: float | str | None = "scale",
        degree: float = 3,
        coef0: float = 0.0,
        n_components: int | str = "auto",
        regularizer: Any = "squared",
        fit_intercept: bool = True,
        tol: float = 1e-4,
        max_iter: int = -1,
        warm_start: bool = False,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: int = 0,
        cache_size: float = 200,
        shrinking: bool = True,
    ) -> None:
        self.alpha = alpha
        self.C = C
        self.loss = loss
        self.epsilon = epsilon
        self.quantile = quantile
        self.power = power
        self.p = p
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.n_components = n_components
        self.regularizer = regularizer
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.cache_size = cache_size
        self.shrinking = shrinking

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._check_libsvm_parameters()
        self._loss_choice().check_regression()

    def _loss_choice(self) -> LossChoice:
        name = "epsilon_insensitive" if self.loss == "auto" else self.loss
        return LossChoice(name, self.epsilon, self.quantile, self.power)

    def _loss_for(self, rows: TrainingRows) -> LossChoice:
        ported = getattr(self, "C", None) is not None or not self._learns_kernel()
        left_open = self.loss == self.epsilon == "auto" and not ported
        if left_open and any(at_majority(y, rows.weights).any() for y in rows.y.T):
            return LossChoice("squared_error")
        return self._loss_choice()

    def _store_coefficients(self, training: Training, fits: list[Fit]) -> None:
        self._flat = len(fits) == 1
        self.loss_ = training.automatic.loss.name
        self.epsilon_ = per_problem(training.automatic.epsilons)
        self.function_ = training.sample.expansion(fits)
        table = self._dual_table(training, fits)
        self._store_support(training, table, np.flatnonzero(table.any(axis=1)))
        self.n_support_ = np.array([len(self.support_)], dtype=np.int32)
