"""The fit that the three estimators share."""

import copy
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.callback import CallbackSupportMixin, with_callbacks
from sklearn.utils import Tags

from sklearn_rkbs._backend.arrays import (
    Array,
    Indices,
    Vector,
    is_dask,
    take,
)
from sklearn_rkbs._backend.threads import block_threads
from sklearn_rkbs._checks import check_choice, check_number, check_shared_parameters
from sklearn_rkbs._fit.automatic.repeats import split_repeats
from sklearn_rkbs._fit.automatic.strength import Automatic, learn_measure
from sklearn_rkbs._fit.inputs import (
    is_external,
    streamed,
    validate_training,
)
from sklearn_rkbs._fit.progress import Progress, reported_fit
from sklearn_rkbs._fit.rows import TrainingRows, canonical, check_weights
from sklearn_rkbs._fit.sample import Fit, Sample
from sklearn_rkbs._fit.tasks import Task, solve_in_batches
from sklearn_rkbs._linalg.systems import SystemSolver
from sklearn_rkbs._losses import LossChoice
from sklearn_rkbs._solver import Options, Strength, warn_if_short
from sklearn_rkbs._solver import solve as solve_problem
from sklearn_rkbs.estimators._analysis import AnalysisMixin, as_sparse
from sklearn_rkbs.estimators._prediction import Predictor, row_numbers
from sklearn_rkbs.exceptions import ConflictError
from sklearn_rkbs.measures._choice import MeasureChoice, center_of, rank_of
from sklearn_rkbs.measures.discrete import Bands, Inputs
from sklearn_rkbs.measures.kernels import Precomputed
from sklearn_rkbs.regularizers import as_regularizer
from sklearn_rkbs.storage import VersionedMixin


@dataclass(frozen=True)
class Training:
    """Everything about a fit that does not depend on the strength or on phi."""

    #: The user's validated input, targets as a matrix, and weights.
    X: Array
    y: Vector
    weights: Vector
    rows: TrainingRows
    sample: Sample
    tasks: list[Task]
    p: float
    automatic: Automatic

    @contextmanager
    def naming_rows(self) -> Iterator[None]:
        """Make a conflict name the user's rows, not the merged ones."""
        try:
            yield
        except ConflictError as error:
            conflict = np.isin(self.rows.positions, error.rows)
            raise ConflictError(np.flatnonzero(conflict)) from None


class BanachEstimator(
    AnalysisMixin, CallbackSupportMixin, VersionedMixin, Predictor, ABC
):
    """Validates, discretizes the measure, solves each task and keeps the functions."""

    alpha: Any
    p: Any
    kernel: Any
    gamma: Any
    degree: float
    coef0: float
    n_components: Any
    regularizer: Any
    fit_intercept: bool
    tol: float
    max_iter: int
    warm_start: bool
    n_jobs: int | None
    random_state: Any
    verbose: int

    _default_gamma: ClassVar[str | None] = "scale"
    _default_coef0: ClassVar[float] = 0.0

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.array_api_support = True
        tags.input_tags.sparse = True
        tags.input_tags.positive_only = self._is_named("chi2")
        tags.input_tags.pairwise = self._is_precomputed()
        return tags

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
        warn_if_short(self._fit(X, y, sample_weight), self.tol)
        return self

    @with_callbacks
    def _fit(self, X: Any, y: Any, sample_weight: Any) -> list[Fit]:
        with reported_fit(self, 2, X, y, sample_weight) as progress:
            # Work on a copy, so that a fit that fails leaves the last one whole.
            fresh = copy.copy(self)
            with progress.task("prepare", 0):
                training = fresh._prepare(X, y, sample_weight)
                strengths = fresh._strengths(training)
            with progress.task("solve", 1, len(strengths)) as solving:
                fits = fresh._solve(training, strengths, solving)
            fresh._store(training, fits)
            self.__dict__ = fresh.__dict__
        return fits

    @abstractmethod
    def _encode(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[Array, Vector, Vector]:
        """Return validated X, the targets as a float matrix, and the loss's weights."""

    @abstractmethod
    def _loss_choice(self) -> LossChoice:
        """Return the parameters of the loss."""

    @abstractmethod
    def _tasks(self, rows: TrainingRows, automatic: Automatic) -> list[Task]:
        """Return the problems to solve."""

    @abstractmethod
    def _store_coefficients(self, training: Training, fits: list[Fit]) -> None:
        """Set ``function_`` and the attributes of the estimator that this replaces."""

    def _loss_for(self, rows: TrainingRows) -> LossChoice:
        """Return the loss for these rows."""
        return self._loss_choice()

    def _sample_weights(self, rows: TrainingRows) -> Vector:
        """Return the rows' weights without class weights, which gamma ignores."""
        return rows.weights

    def _check_parameters(self) -> None:
        check_shared_parameters(self)
        if self.n_jobs is not None:
            check_number(self.n_jobs, "n_jobs", integer=True)
        if self.n_jobs == 0:
            raise ValueError("n_jobs must not be 0. Use None for one job.")
        check_choice(self.fit_intercept, "fit_intercept", (True, False))
        check_choice(self.warm_start, "warm_start", (True, False))
        as_regularizer(self.regularizer)

    def _check_libsvm_parameters(self: Any) -> None:
        check_number(self.cache_size, "cache_size", above=0)
        check_choice(self.shrinking, "shrinking", (True, False))

    def _validate(
        self, X: Any, y: Any, sample_weight: Any, **options: Any
    ) -> tuple[Array, Any, Vector]:
        if self._is_precomputed() and is_dask(X):
            raise ValueError(
                'kernel="precomputed" needs its matrix in one place, not a Dask array.'
            )
        X, y = validate_training(self, X, y, **options)
        if self._is_precomputed() and X.shape[0] != X.shape[1]:
            raise ValueError(
                f"A precomputed kernel must be square, got shape {X.shape}."
            )
        return X, y, check_weights(sample_weight, X.shape[0])

    def _is_precomputed(self) -> bool:
        return self._is_named("precomputed")

    def _is_named(self, kernel: str) -> bool:
        return isinstance(self.kernel, str) and self.kernel == kernel

    def _learns_kernel(self) -> bool:
        """Tell whether the kernel is left open: a ``gamma`` alone means "rbf"."""
        return self._is_named("auto") and self.gamma in (None, self._default_gamma)

    def _kernel_params(self) -> dict[str, Any] | None:
        """Return a callable kernel's keywords; None if it is called as in ``SVC``."""
        return None

    def _measure_choice(self) -> MeasureChoice:
        choice = MeasureChoice(
            self.kernel,
            self.gamma,
            self.degree,
            self.coef0,
            self.n_components,
            self.random_state,
            self._kernel_params(),
        )
        if choice.name != "auto":
            return choice
        for name, default in [("degree", 3), ("coef0", self._default_coef0)]:
            if getattr(self, name) != default:
                warnings.warn(
                    f"{name} has no effect with kernel='auto'; it needs kernel='poly'.",
                    stacklevel=6,
                )
        return choice if self._learns_kernel() else replace(choice, kernel="rbf")

    def _prepare(self, X: Any, y: Any, sample_weight: Any) -> Training:
        self._check_parameters()
        choice = self._measure_choice()
        p = choice.default_p if self.p == "auto" else float(self.p)
        X, y, weights = self._encode(X, y, sample_weight)
        choice.check_size(X.shape[0])
        inputs = row_numbers(X) if self._is_precomputed() else streamed(canonical(X))
        merged = TrainingRows.merge(inputs, y, weights)
        loss = self._loss_for(merged)
        rows = merged.pooled() if loss.squared else merged
        observations = split_repeats(merged, self._sample_weights(merged))
        learned = (
            learn_measure(observations, loss, self.random_state)
            if choice.name == "auto"
            else None
        )
        if learned is not None:
            choice = replace(choice, kernel=learned.bands_)
        measure = choice.discretize(rows.X, self._sample_weights(rows), p)
        if self._is_precomputed():
            measure = Bands([Precomputed(X)])
        # Centring keeps digits. It changes a linear function by a constant, so there
        # it needs an intercept.
        centred = self.fit_intercept or not isinstance(measure, Inputs)
        center = center_of(rows.X, rows.weights) if centred else None
        sample = Sample(choice.reduce(measure, rows.X, rows.weights), rows.X, center)
        automatic = Automatic(
            observations, loss, measure, center, p, self.fit_intercept, learned
        )
        tasks = self._tasks(rows, automatic)
        return Training(X, y, weights, rows, sample, tasks, p, automatic)

    def _strengths(self, training: Training) -> list[Strength]:
        """Return the strength of each task."""
        alpha, count = self._given_alpha(), len(training.tasks)
        if isinstance(alpha, str):
            check_number(alpha, "alpha", at_least=0, words=["auto"])
            values = training.automatic.strengths
            return [Strength(v, on_path=True) for v in values] * (count // len(values))
        alphas = np.ravel(alpha).tolist()
        for value in alphas:
            check_number(value, "alpha", at_least=0, words=["auto"])
        if len(alphas) not in (1, count):
            raise ValueError(f"alpha has {len(alphas)} entries for {count} problems.")
        if 0 in alphas:
            self._check_interpolation(training)
        return [Strength(float(value)) for value in alphas] * (count // len(alphas))

    def _given_alpha(self) -> Any:
        C = getattr(self, "C", None)
        if C is None:
            return self.alpha
        if not (isinstance(self.alpha, str) and self.alpha == "auto"):
            raise ValueError("Give alpha or C, not both: alpha = 1 / (2 C).")
        if not (isinstance(C, Real) and np.inf == C):
            check_number(C, "C, unless it is inf,", above=0)
        return 0.5 / C

    def _check_interpolation(self, training: Training) -> None:
        """Raise if alpha=0, the least norm at a loss of 0, cannot be had."""
        if (name := training.automatic.loss.name) in ("log_loss", "exponential"):
            raise ValueError(
                f"alpha=0 asks for a loss of 0, which loss={name!r} never reaches. Use "
                'a positive alpha or a finite C, or loss="hinge" for the hard margin.'
            )
        if not as_regularizer(self.regularizer).scalable:
            raise ValueError(
                "alpha=0 means interpolation, which Ivanov's bound excludes."
            )

    def _solve(
        self,
        training: Training,
        strengths: list[Strength],
        progress: Progress | None = None,
    ) -> list[Fit]:
        sample, p, fit_intercept = training.sample, training.p, self.fit_intercept
        regularizer, count = as_regularizer(self.regularizer), len(training.tasks)
        previous, progress = self._previous_fits(training), progress or Progress(self)

        def solve(indices: range) -> list[Fit]:
            # Targets on the same rows of a Hilbert space share a factorisation.
            fits, systems, shared = [], SystemSolver(), sample.space(p)
            for index in progress.while_wanted(indices):
                task, earlier = training.tasks[index], previous[index]
                space = shared
                if task.rows is not None or (earlier and not shared.hilbert):
                    eta = earlier.eta if earlier and p == self.p_ else None
                    space = sample.space(p, task.rows, eta)
                problem = task.problem(space, fit_intercept, systems)
                start = task.resume(problem, earlier) if earlier else None
                with progress.problem(index, count) as report, training.naming_rows():
                    options = Options(self.tol, self.max_iter, report)
                    solution = solve_problem(
                        problem, regularizer, strengths[index], options, start
                    )
                fits.append(task.record(sample, solution))
            return fits

        if count > 1:
            return solve_in_batches(solve, training.tasks, self.n_jobs)
        # On this many rows a mere dot product wakes BLAS's threads, which then spin
        # on the cores that the kernel's loops need.
        long = isinstance(sample.measure, Bands) and sample.components.size > 10_000
        with block_threads() if long else nullcontext():
            return solve(range(count))

    def _previous_fits(self, training: Training) -> list[Fit | None]:
        fits = (
            [Fit(**fields) for fields in getattr(self, "_fits", [])]
            if self.warm_start
            else []
        )
        if len(fits) != len(training.tasks) or len(fits[0].eta) != len(
            training.sample.masses
        ):
            return [None] * len(training.tasks)
        return list(fits)

    def _store(self, training: Training, fits: list[Fit]) -> None:
        self.p_ = training.p
        self._fits = [dict(vars(fit), coef=np.zeros(0)) for fit in fits]
        fits = self._complete(training, fits)
        self._offsets = np.array([fit.offsets.sum() for fit in fits])
        self.measure_ = training.sample.fitted_measure(fits)
        self.n_components_ = rank_of(training.sample.measure)
        self.alpha_ = per_problem([fit.alpha for fit in fits])
        if np.ndim(self.alpha_) and np.ptp(self.alpha_) == 0:
            self.alpha_ = fits[0].alpha
        self.norm_ = per_problem([fit.norm for fit in fits])
        self.objective_ = per_problem([fit.objective for fit in fits])
        self.dual_gap_ = per_problem([fit.gap for fit in fits])
        self.n_iter_ = per_problem([fit.n_iter for fit in fits])
        self._store_coefficients(training, fits)
        self._store_profile(training.rows, len(fits))
        if self._is_precomputed():  # The training matrix is of no further use.
            self.function_.measure = Bands([Precomputed()])
            self.measure_.set_params(kernels=[Precomputed()])
        self._move_beside(training.X)

    def _complete(self, training: Training, fits: list[Fit]) -> list[Fit]:
        """Return a fit for each output, given those of the tasks."""
        return fits

    def _store_support(
        self, training: Training, table: Vector, support: Indices
    ) -> None:
        """Set libsvm's attributes from the coefficients of the user's rows."""
        self.support_ = support.astype(np.int32)
        no_rows = self._is_precomputed() or is_external(training.X)
        self.support_vectors_ = (
            np.zeros((0, 0)) if no_rows else take(training.X, support)
        )
        self.dual_coef_ = table[support].T
        if sparse.issparse(self.support_vectors_) and isinstance(self.kernel, str):
            self.dual_coef_ = as_sparse(self.dual_coef_)
        self.intercept_ = self._intercepts()
        self.shape_fit_ = training.X.shape
        self.fit_status_ = int(any(fit["status"] != "converged" for fit in self._fits))


def per_problem(values: list[Any]) -> Any:
    """Return the one value, or an array with an entry for each problem."""
    return np.array(values).item() if len(values) == 1 else np.array(values)
