"""Looking into a fitted estimator: its function, its gradient and its accuracy."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from sklearn_rkbs._backend.arrays import (
    TINY,
    Array,
    Vector,
    to_host,
)
from sklearn_rkbs._backend.threads import spans
from sklearn_rkbs._checks import check_number
from sklearn_rkbs._fit.choose import Plan, as_fitted
from sklearn_rkbs._fit.evaluate import evaluate
from sklearn_rkbs._fit.inputs import CHUNK_ENTRIES, beside, host_rows, validate_inputs
from sklearn_rkbs._fit.progress import Progress
from sklearn_rkbs._fit.publish import (
    as_sparse,
    functions,
    per_problem,
    standard_deviations,
)
from sklearn_rkbs._fit.read import read
from sklearn_rkbs._fit.rows import canonical
from sklearn_rkbs._fit.sample import Fit, Sample
from sklearn_rkbs._fit.solve import solve
from sklearn_rkbs._fit.tasks import Task
from sklearn_rkbs._losses.named import LOSSES
from sklearn_rkbs._solver import Strength, warn_if_short
from sklearn_rkbs._solver.hard_margin import priced
from sklearn_rkbs.estimators._importance import importances
from sklearn_rkbs.measures.discrete import Bands, FeatureMeasure, Inputs
from sklearn_rkbs.measures.landmarks import Landmarks
from sklearn_rkbs.regularizers import Power, as_regularizer
from sklearn_rkbs.spaces import Function
from sklearn_rkbs.spaces._characterization import (
    ample_penalty,
    equation_residual,
    midpoints,
    relative_change,
)
from sklearn_rkbs.spaces._fourier_space import to_function
from sklearn_rkbs.spaces.expansions import Expansion

# A gradient works on at least so many entries for each row.
_LEAST_WIDTH = 16


class AnalysisMixin:
    """The methods of a fitted kernel machine that fitting does not need."""

    function_: Expansion
    p_: float
    _offsets: Array
    _fits: list[dict[str, Any]]

    @property
    def coef_(self: Any) -> Array:
        """The weight of each input, with ``kernel="linear"``.

        It is read-only, and sparse after a sparse fit of ``BanachSVC`` or
        ``BanachRegressor``, as ``dual_coef_`` is. On raw columns such as timestamps it
        is the fitted model, and ``dual_coef_`` gives it only up to rounding.
        """
        check_is_fitted(self)
        function = self.function_
        if not isinstance(function.measure, Inputs):
            raise AttributeError('coef_ is only available with kernel="linear".')
        coef = np.zeros((function.coef.shape[1], self.n_features_in_))
        coef[:, function.measure.columns] = function.coef.T
        if sparse.issparse(self.dual_coef_):
            matrix = as_sparse(coef)
            matrix.data.flags.writeable = False
            return matrix
        coef.flags.writeable = False  # A change would not reach the model.
        return beside(
            coef[0] if isinstance(self.intercept_, float) else coef, self._offsets
        )

    @property
    def feature_importances_(self: Any) -> Vector:
        """How much each column matters: nonnegative, and summing to 1.

        It is the column's share of the loss that shuffling it would add on new rows,
        as the model itself expects: the squared error, or the log loss where there are
        probabilities. Each target has an equal say. A precomputed kernel has none.
        """
        check_is_fitted(self)
        self._check_inputs("feature_importances_", AttributeError)
        profile = self._profile
        if "importances" not in profile:  # It can take a second or two.
            rows = (profile[name] for name in ("X", "shares", "spreads"))
            fitted = self.function_, to_host(self._offsets), self._divergence
            profile["importances"] = (
                self.function_.importances(*rows)
                if profile.get(
                    "by_slopes"
                )  # A model of format version 1 keeps its own.
                else importances(*fitted, *rows)
            )
        return beside(profile["importances"].copy(), self._offsets)

    def _divergence(self: Any, right: Vector, values: Vector) -> Vector:
        """Return the loss of these values of f + b, were those others right."""
        if not is_classifier(self):
            return ((values - right) / (np.ptp(right, axis=0) + TINY)) ** 2
        if not LOSSES[
            self.loss_
        ].gives_odds:  # Beyond the margin, a value makes no difference.
            changes = np.clip(values, -1, 1) - np.clip(right, -1, 1)
            return np.sum(changes**2, axis=1, keepdims=True)
        true, found = self._log_probabilities(right), self._log_probabilities(values)
        return np.sum(np.exp(true) * (true - found), axis=1, keepdims=True)

    def gradient(self: Any, X: ArrayLike) -> Array:
        """Return the gradient of each fitted function with respect to the inputs.

        Those are the predictions of a regressor, and the decision values of a
        classifier for each pair of classes. At a kink of the kernel it is the mean of
        the slopes on either side.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The inputs.

        Returns
        -------
        gradient : ndarray of shape (n_samples, n_features)
            With several problems, of shape (n_samples, n_problems, n_features).
        """
        check_is_fitted(self)
        self._check_inputs("gradient", ValueError)
        X, count = validate_inputs(self, X), self._offsets.shape[0]
        out = np.empty((X.shape[0], count, X.shape[1]))
        step = CHUNK_ENTRIES // max(
            count * X.shape[1], self.n_components_ or _LEAST_WIDTH
        )
        for span in spans(X.shape[0], step):
            out[span] = self.function_.gradient(canonical(host_rows(X, span)))
        return beside(out[:, 0] if count == 1 else out, self._offsets)

    def as_function(self: Any, problem: int | None = None) -> Function:
        """Return a fitted f, with its intercept, as a function of a ``FourierSpace``.

        Parameters
        ----------
        problem : int, default=None
            Which target or pair of classes, if there are several.

        Returns
        -------
        f : Function
            Its ``space`` is ``FourierSpace(measure_, p_)``.
        """
        check_is_fitted(self)
        self._check_inputs("as_function", ValueError)
        count = self._offsets.shape[0]
        index = 0 if problem is None and count == 1 else problem
        check_number(index, "problem", at_least=0, below=count, integer=True)
        flat = isinstance(self.intercept_, float)
        return to_function(
            self.function_,
            index,  # type: ignore[arg-type]
            measure=self.measure_,
            p=self.p_,
            n_features=self.n_features_in_,
            intercept=float(self.intercept_ if flat else self.intercept_[index]),
            norm=self.norm_ if count == 1 else float(self.norm_[index]),
        )

    def characterization_residual(
        self: Any, X: ArrayLike, y: ArrayLike, sample_weight: Any = None
    ) -> Any:
        """Return the relative residual of the equation that only a minimiser solves.

        That is Theorem 8 of Zhang and Zhang: the slopes of the loss balance the slope
        of the penalty. Its size is taken in the dual norm, relative to the slopes at
        f = 0, and falls roughly as the square root of ``tol``.

        Parameters
        ----------
        X, y, sample_weight : array-like
            The training data, as given to ``fit``.

        Returns
        -------
        residual : float or ndarray of shape (n_problems,)
            0 at the exact minimiser.
        """
        plan = self._fitted_plan(X, y, sample_weight)
        fits = zip(plan.tasks, self._fits, strict=True)
        return per_problem([_residual(plan, task, Fit(**each)) for task, each in fits])

    def discretization_error(
        self: Any, X: ArrayLike, y: ArrayLike, sample_weight: Any = None
    ) -> Any:
        """Fit again on twice as many fresh nodes, and return how much f moves.

        Landmarks count as nodes. The functions are compared halfway between pairs of
        training rows.

        Parameters
        ----------
        X, y, sample_weight : array-like
            The training data, as given to ``fit``.

        Returns
        -------
        error : float or ndarray of shape (n_problems,)
            The root mean square of the change, over the standard deviation of f. It
            is 0 for an exact kernel, and for nodes that were given.
        """
        plan = self._fitted_plan(X, y, sample_weight)
        errors = np.zeros(self._offsets.shape[0])
        if self.n_components_ and not isinstance(self.kernel, FeatureMeasure):
            plan = replace(plan, sample=_finer_sample(plan, 2 * self.n_components_))
            finer = solve(plan, Progress())
            warn_if_short(finer.fits, self.tol)
            errors = relative_change(
                partial(evaluate, self.function_, to_host(self._offsets)),
                partial(evaluate, *functions(finer.plan, [finer.fits])),
                midpoints(self._profile["X"]),
            )
        return per_problem(errors.tolist())

    def _check_inputs(self: Any, name: str, error: type[Exception]) -> None:
        if self._kernel_is("precomputed"):
            raise error(f'{name} needs the inputs, which kernel="precomputed" hides.')

    def _fitted_plan(self: Any, X: Any, y: Any, sample_weight: Any) -> Plan:
        """Return the problems that the fit solved, given its data again."""
        check_is_fitted(self)
        settings, fitted = self._settings(), vars(self)
        settings = replace(
            settings,
            p=self.p_,
            loss=replace(settings.loss, name=fitted.get("loss_", settings.loss.name)),
            calibrate=False,
        )
        if "regularizer_" in fitted:  # A search chose it.
            settings = replace(settings, regularizer=as_regularizer(self.regularizer_))
        data = read(self, settings, X, y, sample_weight)
        widths = fitted.get("epsilon_", 0.0)
        widths = widths if isinstance(widths, float) else to_host(widths)
        epsilons = np.resize(widths, data.y.shape[1]).tolist()
        strengths = [Strength(fields["alpha"]) for fields in self._fits]
        plan = as_fitted(data, settings, self.measure_, epsilons, strengths)
        found, known = standard_deviations(plan.rows), self._profile["spreads"]
        if found.shape != known.shape or not np.allclose(found, known, atol=0):
            raise ValueError("X and sample_weight must be those of the fit.")
        return plan


def _residual(plan: Plan, task: Task, fit: Fit) -> float:
    settings, c = plan.settings, fit.coefficients(task.rows, len(task.loss.targets))
    space = plan.sample.space(settings.p, task.rows)
    problem = task.problem(space, settings.fit_intercept)
    regularizer, alpha = settings.regularizer, fit.alpha
    if alpha == 0:
        regularizer, alpha = Power(2.0), 1.0
        penalty = ample_penalty(c, fit.strength)
        hard = task.loss.has_margin
        loss = priced(task.loss, penalty.price) if hard else penalty(task.loss.targets)
        problem = replace(problem, loss=loss)
    return equation_residual(
        problem,
        regularizer,
        alpha,
        dual_coef=c,
        values=plan.sample.values(c, fit.eta, task.rows),
        offsets=fit.offsets - task.shift,
        norm=fit.norm,
        strength=fit.strength,
    )


def _finer_sample(plan: Plan, count: int) -> Sample:
    """Return the plan's sample with this many fresh nodes or landmarks."""
    choice, measure, rows = plan.settings.measure, plan.sample.measure, plan.rows
    seed = choice.random_state + 1 if isinstance(choice.random_state, int) else 1
    choice = replace(choice, n_components=count, random_state=seed)
    choice.check_size(rows.X)
    if isinstance(measure, Landmarks):
        bands = Bands(measure.kernels, measure.weights, measure.warp)
        finer = choice.reduce(bands, rows.X, rows.weights, len(rows.y))
    else:
        finer = choice.discretize(rows.X, rows.weights, plan.settings.p)
    return Sample(finer, rows.X, plan.sample.center)
