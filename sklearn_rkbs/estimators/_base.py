"""The base of every estimator, and the fit that the three kernel machines share."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.callback import CallbackSupportMixin, with_callbacks
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sklearn_rkbs._backend.arrays import Array, Vector, is_dask, to_host
from sklearn_rkbs._checks import check_choice, check_number, warn
from sklearn_rkbs._fit.choose import choose
from sklearn_rkbs._fit.evaluate import KnownOutputs, evaluate
from sklearn_rkbs._fit.inputs import beside, check_same_device, validate_inputs
from sklearn_rkbs._fit.progress import Progress, reported_fit
from sklearn_rkbs._fit.publish import Model
from sklearn_rkbs._fit.read import Settings, read
from sklearn_rkbs._fit.sample import Fit
from sklearn_rkbs._fit.solve import Result, solve
from sklearn_rkbs._fit.warm import WarmStart
from sklearn_rkbs._losses import LossChoice
from sklearn_rkbs._solver import Options, warn_if_short
from sklearn_rkbs.estimators._analysis import AnalysisMixin
from sklearn_rkbs.measures._choice import MeasureChoice, encoding_of
from sklearn_rkbs.regularizers import as_regularizer
from sklearn_rkbs.storage import VersionedMixin


class Estimator(CallbackSupportMixin, VersionedMixin, ABC):
    """Runs the stages of a fit, and takes on the model once they have all passed."""

    alpha: Any
    p: Any
    regularizer: Any
    tol: float
    max_iter: int
    random_state: Any
    verbose: int

    #: How many tasks callbacks are to expect; None for the solver's steps.
    _subtasks: ClassVar[int | None] = None

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: Any = None) -> Self:
        """Fit the model, and certify how close it is to the optimum.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The inputs; their kernel matrix with ``kernel="precomputed"``.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets, or one column of labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Nonnegative. An integer weight gives the same fit as repeating the row.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return self._fit(X, y, sample_weight)

    def _fit(self, *arguments: Any, **metadata: Any) -> Self:
        warn_if_short(self._reported_fit(*arguments, **metadata).certificates, self.tol)
        return self

    @with_callbacks
    def _reported_fit(
        self, X: Any, y: Any, weights: Any, *further: Any, **metadata: Any
    ) -> Model:
        with reported_fit(self, self._subtasks, X, y, weights, metadata) as progress:
            model = self._stages(X, y, weights, progress, *further, **metadata)
            self._adopt(model)
        return model

    @abstractmethod
    def _stages(self, X: Any, y: Any, sample_weight: Any, progress: Progress) -> Model:
        """Read, choose, solve and publish. The estimator stays as it is."""

    def _adopt(self, model: Model) -> Self:
        """Replace the fitted attributes."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        for name, value in model.attributes.items():
            setattr(self, name, value)
        return self

    def _options(self) -> Options:
        """Check the parameters that every estimator has, and return the solver's."""
        check_number(self.p, "p", at_least=1, words=["auto"])
        check_number(self.tol, "tol", at_least=0)
        check_number(self.max_iter, "max_iter", at_least=-1, integer=True)
        if not isinstance(self.verbose, bool | np.bool_):
            check_number(self.verbose, "verbose", integer=True)
        if not isinstance(seed := self.random_state, np.random.RandomState | None):
            name = "random_state, unless it is a RandomState or None,"
            check_number(seed, name, at_least=0, below=2**32, integer=True)
        return Options(self.tol, self.max_iter)

    def _kernel_is(self, name: str) -> bool:
        kernel = vars(self).get("kernel")
        return isinstance(kernel, str) and kernel == name


class KernelMachine(AnalysisMixin, Estimator):
    """Functions in the space of a measure, one for each target or pair of classes."""

    kernel: Any
    gamma: Any
    degree: float
    coef0: float
    n_components: Any
    fit_intercept: bool
    warm_start: bool
    n_jobs: int | None
    categorical_features: Any

    _subtasks = 2
    _default_gamma: ClassVar[str | None] = "scale"
    _default_coef0: ClassVar[float] = 0.0
    #: Only on the estimators that a search hands to its scorer.
    _known: KnownOutputs | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.array_api_support = True
        tags.input_tags.sparse = True
        tags.input_tags.positive_only = self._kernel_is("chi2")
        tags.input_tags.pairwise = self._kernel_is("precomputed")
        inputs = tags.input_tags
        raw = self._learns_kernel() or encoding_of(self.kernel) is not None
        inputs.allow_nan = inputs.categorical = inputs.string = raw
        return tags

    def _stages(self, X: Any, y: Any, sample_weight: Any, progress: Progress) -> Model:
        with progress.task("prepare", 0):
            settings = self._settings()
            data = read(self, settings, X, y, sample_weight)
            plan = choose(data, settings, start := self._warm_start())
        with progress.task("solve", 1, len(plan.tasks)) as solving:
            result = solve(plan, solving, start)
        return self._publish(result).beside(data.table.X, y)

    @abstractmethod
    def _publish(self, result: Result) -> Model:
        """Return the fitted attributes."""

    @abstractmethod
    def _loss(self) -> LossChoice:
        """Return the checked parameters of the loss."""

    def _settings(self) -> Settings:
        """Return the checked parameters. Subclasses add their own."""
        options = self._options()
        if self.n_jobs is not None:
            check_number(self.n_jobs, "n_jobs", integer=True)
        if self.n_jobs == 0:
            raise ValueError("n_jobs must not be 0. Use None for one job.")
        check_choice(self.fit_intercept, "fit_intercept", (True, False))
        check_choice(self.warm_start, "warm_start", (True, False))
        if isinstance(self.alpha, str):
            check_number(self.alpha, "alpha", at_least=0, words=["auto"])
        measure = self._measure()
        return Settings(
            measure=measure,
            loss=self._loss(),
            alpha=self.alpha,
            p=measure.default_p if self.p == "auto" else float(self.p),
            p_is_open=self.p == "auto" and measure.name == "auto",
            regularizer=as_regularizer(self.regularizer),
            fit_intercept=self.fit_intercept,
            options=options,
            n_jobs=self.n_jobs,
            categorical_features=self.categorical_features,
        )

    def _measure(self) -> MeasureChoice:
        choice = MeasureChoice(
            self.kernel,
            self.gamma,
            self.degree,
            self.coef0,
            self.n_components,
            self.random_state,
        )
        if choice.name != "auto":
            return choice
        for name, default in [("degree", 3), ("coef0", self._default_coef0)]:
            if getattr(self, name) != default:
                warn(
                    f"{name} has no effect with kernel='auto'; it needs kernel='poly'."
                )
        return choice if self._learns_kernel() else replace(choice, kernel="rbf")

    def _learns_kernel(self) -> bool:
        """Tell whether the kernel is left open: a ``gamma`` alone means "rbf"."""
        return self._kernel_is("auto") and self.gamma in (None, self._default_gamma)

    def _warm_start(self) -> WarmStart | None:
        if not (self.warm_start and "_fits" in vars(self)):
            return None
        fits = [Fit(**fields) for fields in self._fits]
        return WarmStart(fits, self.p_, self.measure_, vars(self).get("_memory"))

    def _predicted(
        self, X: ArrayLike, finish: Callable[[Vector], Vector], method: str
    ) -> Array:
        """Return ``finish`` of f + b where X is, as a public method does."""
        if "function_" not in vars(self):  # Its tags take as long as a row's kernel.
            check_is_fitted(self)
        if self._known is None:
            check_same_device(X, self._offsets, f"{type(self).__name__}.{method}")
        elif X is self._known.X:
            return finish(self._known.values.copy())
        if is_dask(X):  # It stays lazy, so it gets a copy that no later fit can change.
            finish = copy.deepcopy(finish, {id(self): copy.copy(self)})
        checked = validate_inputs(self, X)
        outputs = evaluate(self.function_, to_host(self._offsets), checked, finish)
        return outputs if is_dask(X) else beside(outputs, self._offsets)


class SupportVectorMachine(KernelMachine):
    """A kernel machine that also takes libsvm's parameters."""

    #: The searches have no such parameter.
    C: float | None = None
    cache_size: float
    shrinking: bool

    def _settings(self) -> Settings:
        settings = super()._settings()
        check_number(self.cache_size, "cache_size", above=0)
        check_choice(self.shrinking, "shrinking", (True, False))
        if self.C is None:
            return settings
        if not isinstance(self.alpha, str):
            raise ValueError("Give alpha or C, not both: alpha = 1 / (2 C).")
        if not (isinstance(self.C, Real) and np.inf == self.C):
            check_number(self.C, "C, unless it is inf,", above=0)
        return replace(settings, alpha=0.5 / self.C)

    def _is_ported(self) -> bool:
        """Tell whether the parameters are those of a program for ``SVC`` or ``SVR``."""
        return self.C is not None or not self._learns_kernel()
