"""The replacements for ``KernelRidge`` and ``SVR``."""

import copy
from dataclasses import replace
from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from sklearn_rkbs._backend.arrays import Vector
from sklearn_rkbs._checks import warn
from sklearn_rkbs._fit.publish import (
    Model,
    publish_ridge,
    publish_svr,
)
from sklearn_rkbs._fit.read import Settings
from sklearn_rkbs._fit.solve import Result
from sklearn_rkbs._losses import LossChoice
from sklearn_rkbs.estimators._base import (
    KernelMachine,
    SupportVectorMachine,
)
from sklearn_rkbs.estimators._docs import documented
from sklearn_rkbs.estimators._error_bars import ErrorBarsMixin
from sklearn_rkbs.measures._choice import MeasureChoice


class _Regression(RegressorMixin, ErrorBarsMixin, KernelMachine):
    """One task for each column of the targets."""

    _flat: bool

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def predict(
        self, X: ArrayLike, return_std: bool = False, return_cov: bool = False
    ) -> Any:
        """Predict the targets, and if asked a Gaussian process's error bars.

        Those are of a new observation, so they include the noise.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The inputs; with ``kernel="precomputed"``, their kernel with the training
            rows.
        return_std : bool, default=False
            Whether to return the standard deviations too.
        return_cov : bool, default=False
            Whether to return the covariance between the rows instead.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The predictions.
        y_std : ndarray of shape (n_samples,) or (n_samples, n_targets)
            Only with ``return_std``.
        y_cov : ndarray of shape (n_samples, n_samples) or \
                (n_samples, n_samples, n_targets)
            Only with ``return_cov``.
        """
        if return_std or return_cov:
            return self._with_error_bars(X, return_std, return_cov)
        return self._predicted(X, self._shape_outputs, "predict")

    def _adopt(self, model: Model) -> Self:
        # Error bars come later, and must not follow a ``set_params`` made in between.
        state = vars(self) | model.attributes  # A fold's model brings its own alpha.
        given = {k: v for k, v in state.items() if k == k.strip("_")}
        given["kernel"] = copy.deepcopy(given["kernel"])
        return super()._adopt(model.adding(_parameters_of_fit=given))

    def _shape_outputs(self, values: Vector) -> Vector:
        return values[..., 0] if self._flat else values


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
        categorical_features: Any = "from_dtype",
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
        self.categorical_features = categorical_features
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.kernel_params = kernel_params

    def _loss(self) -> LossChoice:
        return LossChoice("squared_error")

    def _measure(self) -> MeasureChoice:
        if not isinstance(self.kernel_params, dict | None):
            raise ValueError(
                f"kernel_params must be a dict or None, got {self.kernel_params!r}."
            )
        if self.kernel_params and not callable(self.kernel):
            warn("kernel_params has no effect; it needs a callable kernel.")
        return replace(super()._measure(), kernel_params=self.kernel_params or {})

    def _publish(self, result: Result) -> Model:
        return publish_ridge(result)


@documented()
class BanachRegressor(_Regression, SupportVectorMachine):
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
        epsilon and 2 epsilon abs(e) - epsilon^2 beyond, ``"quantile"``
        max(quantile e, (quantile - 1) e), and ``"power"`` abs(e)^power. ``"auto"`` is
        ``SVR``'s epsilon-insensitive loss, with one exception. Where most targets are
        equal, as most claims are zero, that would predict their value; so the squared
        error takes its place if the kernel is learned and neither ``C`` nor
        ``epsilon`` is given.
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

    Notes
    -----
    ``alpha="auto"`` starts from the penalty ``ridge`` that suits least squares, and the
    standard deviation ``noise`` of its errors. It multiplies ``ridge`` by half the
    loss's mean second derivative under that noise, so that every loss smooths as much:

    =======================  ===========  ==================================
    loss                     epsilon      alpha / ridge
    =======================  ===========  ==================================
    ``squared_error``                     1
    ``epsilon_insensitive``  0.34 noise   0.38 / noise
    ``huber``                1.345 noise  0.82
    ``absolute_error``                    0.40 / noise
    ``quantile``                          0.20 / noise at the median
    ``power`` k                           k mean(abs(e)^k) / (2 noise^2)
    =======================  ===========  ==================================

    These are for ``regularizer="squared"``. Any other convex phi but ``Ivanov`` gets
    the alpha that gives the same function.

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
        categorical_features: Any = "from_dtype",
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
        self.categorical_features = categorical_features
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.cache_size = cache_size
        self.shrinking = shrinking

    def _loss(self) -> LossChoice:
        name = "epsilon_insensitive" if self.loss == "auto" else self.loss
        loss = LossChoice(name, self.epsilon, self.quantile, self.power)
        loss.check_regression()
        return loss

    def _settings(self) -> Settings:
        is_open = self.loss == self.epsilon == "auto" and not self._is_ported()
        return replace(super()._settings(), loss_is_open=is_open)

    def _publish(self, result: Result) -> Model:
        return publish_svr(result)
