"""Looking into a fitted estimator: its function, its gradient and its accuracy."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import get_config
from sklearn.utils.sparsefuncs import mean_variance_axis
from sklearn.utils.validation import check_is_fitted

from sklearn_rkbs._backend.arrays import (
    Array,
    Indices,
    Vector,
    is_dask,
    on_host,
    take,
    to_host,
)
from sklearn_rkbs._backend.threads import spans
from sklearn_rkbs._checks import check_number
from sklearn_rkbs._fit.inputs import beside, validate_inputs
from sklearn_rkbs._fit.rows import TrainingRows, canonical
from sklearn_rkbs._fit.sample import Fit, Sample
from sklearn_rkbs._linalg.systems import SystemSolver
from sklearn_rkbs._solver import Strength, warn_if_short
from sklearn_rkbs._solver.hard_margin import has_margin, priced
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
from sklearn_rkbs.spaces._conversion import to_function
from sklearn_rkbs.spaces._gradients import gradients, importances

# Gradients are taken in chunks of about this many entries.
_CHUNK_ENTRIES = 2**22
_KEPT_ROWS = 128


class AnalysisMixin:
    """The methods of a fitted ``BanachEstimator`` that fitting does not need."""

    @property
    def coef_(self: Any) -> Array:
        """The weight of each input, with ``kernel="linear"``.

        It is read-only, and sparse if ``dual_coef_`` is.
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
        return beside(self._shape_coef(coef), self._offsets)

    def _shape_coef(self, coef: Vector) -> Vector:
        return coef

    @property
    def feature_importances_(self: Any) -> Vector:
        """How much each input matters: nonnegative, and summing to 1.

        It is the root mean square of the slope along the input, over at most 128
        training rows, times the input's spread, so units do not count. Each target or
        pair of classes has an equal say. A precomputed kernel has none.
        """
        check_is_fitted(self)
        self._check_inputs("feature_importances_", AttributeError)
        return beside(importances(self.function_, **self._profile), self._offsets)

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
        step = _CHUNK_ENTRIES // max(count * X.shape[1], self.n_components_ or 16)
        for span in spans(X.shape[0], step):
            out[span] = gradients(self.function_, canonical(_rows(X, span)))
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
        fresh, training = self._replay(X, y, sample_weight)
        sample = training.sample
        if not self._is_precomputed():  # A random measure might come out differently.
            sample = Sample(self.measure_, training.rows.X, sample.center)
        residuals = [
            _residual(fresh, sample, task, Fit(**fields))
            for task, fields in zip(training.tasks, self._fits, strict=True)
        ]
        return residuals[0] if len(residuals) == 1 else np.array(residuals)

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
        fresh, training = self._replay(X, y, sample_weight)
        errors = np.zeros(self._offsets.shape[0])
        if self.n_components_ and not isinstance(fresh.kernel, FeatureMeasure):
            training = replace(training, sample=_finer_sample(fresh, training))
            fits = fresh._solve(training, [Strength(f["alpha"]) for f in self._fits])
            warn_if_short(fits, self.tol)
            fresh._store(training, fits)
            points = midpoints(self._profile["X"])
            coarse, fine = (_with_offsets(model) for model in (self, fresh))
            errors = relative_change(coarse, fine, points)
        return errors.item() if len(errors) == 1 else errors

    def _store_profile(self: Any, rows: TrainingRows, n_problems: int) -> None:
        """Keep the few training rows, and the spreads, that importances need."""
        width = rows.X.shape[1]
        count = int(np.clip(_CHUNK_ENTRIES // (width * n_problems), 4, _KEPT_ROWS))
        kept, shares = _thinned(rows.weights, count)
        if isinstance(self.measure_, Inputs):  # Its gradient is the same everywhere.
            kept, shares = kept[:1], np.ones(1)
        X = _rows(rows.X, kept)
        self._profile = {"X": X, "shares": shares, "spreads": _spreads(rows)}

    def _check_inputs(self: Any, name: str, error: type[Exception]) -> None:
        if self._is_precomputed():
            raise error(f'{name} needs the inputs, which kernel="precomputed" hides.')

    def _replay(self: Any, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any]:
        """Return a copy of the estimator, and its problems on the training data."""
        check_is_fitted(self)
        fresh = copy.copy(self)
        fresh.p, fresh.warm_start, fresh.verbose = self.p_, False, 0
        if hasattr(self, "regularizer_"):  # A search chose it.
            fresh.regularizer = self.regularizer_
        training = fresh._prepare(X, y, sample_weight)
        spreads, known = _spreads(training.rows), self._profile["spreads"]
        if spreads.shape != known.shape or not np.allclose(spreads, known, atol=0):
            raise ValueError("X and sample_weight must be those of the fit.")
        return fresh, training


def as_sparse(matrix: Vector) -> Array:
    """Return a matrix in the sparse class that scikit-learn is set to return."""
    as_array = get_config()["sparse_interface"] == "sparray"
    return (sparse.csr_array if as_array else sparse.csr_matrix)(matrix)


def _rows(X: Array, rows: Indices | slice) -> Array:
    """Return some rows in memory, in float64."""
    block = np.asarray(X[rows]) if is_dask(X) else take(X, rows)
    return block.astype(np.float64, copy=False) if on_host(block) else to_host(block)


def _thinned(weights: Vector, count: int) -> tuple[Indices, Vector]:
    """Return at most ``count`` rows that stand for all, and the share of each."""
    if len(weights) <= count:
        return np.arange(len(weights)), weights / weights.sum()
    levels = (np.arange(count) + 0.5) / count * weights.sum()
    rows, repeats = np.unique(weights.cumsum().searchsorted(levels), return_counts=True)
    return rows, repeats / count


def _spreads(rows: TrainingRows) -> Vector:
    """Return the standard deviation of each input; of dense rows, from a sample."""
    if sparse.issparse(rows.X):
        return np.sqrt(mean_variance_axis(rows.X, 0, rows.weights)[1])
    count = np.clip(2**18 // rows.X.shape[1], _KEPT_ROWS, 4096)
    kept, shares = _thinned(rows.weights, count)
    X = _rows(rows.X, kept)
    X = X - X[0]  # A constant column comes out as exactly 0.
    X -= shares @ X
    return np.sqrt(shares @ (X * X))


def _residual(estimator: Any, sample: Sample, task: Any, fit: Fit) -> float:
    space = sample.space(estimator.p_, task.rows)
    problem = task.problem(space, estimator.fit_intercept, SystemSolver())
    c = np.zeros(len(task.loss.targets))
    support = fit.support if task.rows is None else task.rows.searchsorted(fit.support)
    c[support] = fit.dual_coef
    regularizer, alpha = as_regularizer(estimator.regularizer), fit.alpha
    if alpha == 0:
        regularizer, alpha = Power(2.0), 1.0
        penalty = ample_penalty(c, fit.strength)
        hard = has_margin(task.loss)
        loss = priced(task.loss, penalty.price) if hard else penalty(task.loss.targets)
        problem = replace(problem, loss=loss)
    return equation_residual(
        problem,
        regularizer,
        alpha,
        dual_coef=c,
        values=space.components.values(space.lift(c), fit.eta[sample.active]),
        offsets=fit.offsets - task.shift,
        norm=fit.norm,
        strength=fit.strength,
    )


def _finer_sample(estimator: Any, training: Any) -> Sample:
    choice, measure = estimator._measure_choice(), estimator.measure_
    seed = choice.random_state + 1 if isinstance(choice.random_state, int) else 1
    choice = replace(
        choice, n_components=2 * estimator.n_components_, random_state=seed
    )
    X, weights = training.rows.X, training.rows.weights
    choice.check_size(X.shape[0])
    if isinstance(measure, Landmarks):
        bands = Bands(measure.kernels, measure.weights, measure.warp)
        finer = choice.reduce(bands, X, weights)
    else:
        finer = choice.discretize(X, weights, estimator.p_)
    return Sample(finer, X, training.sample.center)


def _with_offsets(estimator: Any) -> Any:
    return lambda X: estimator.function_(X) + to_host(estimator._offsets)
