"""Related regression tasks that share a few directions of the inputs."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags, check_array, check_consistent_length

from sklearn_rkbs._backend.arrays import Vector
from sklearn_rkbs._checks import check_choice, check_magnitude
from sklearn_rkbs._columns import refuse_times
from sklearn_rkbs._fit.progress import Progress
from sklearn_rkbs._fit.publish import Model, intercepts
from sklearn_rkbs._fit.rows import check_weights
from sklearn_rkbs._linalg.intercepts import Intercepts, ratio
from sklearn_rkbs._norms.matrix.schatten import schatten_space
from sklearn_rkbs._norms.matrix.space import Entries
from sklearn_rkbs._outliers import moments, winsorized
from sklearn_rkbs.estimators._docs import documented
from sklearn_rkbs.matrix._base import (
    LARGEST,
    SECTIONS,
    KernelInputs,
    MatrixSettings,
    principal_parts,
    publish,
)
from sklearn_rkbs.matrix._coupling import Coupling, FreeTerms
from sklearn_rkbs.matrix._features import Coordinates, check_size
from sklearn_rkbs.matrix._regression import CellPlan, CellRegressor, Cells
from sklearn_rkbs.matrix._validation import matrix_of

# The matrix of "shared_mean" is dense, so "auto" tries it on at most this many tasks.
_MOST_COUPLED = 2000
# A column with less than this share of the largest one's energy is rounding error.
_NEGLIGIBLE = 1e-18


@documented(sections=SECTIONS)
class BanachMultiTaskRegressor(CellRegressor, KernelInputs):
    """Regression of several targets, some unobserved, under a Schatten norm.

    With a column w_t of W for each task, minimises ``sum_it s_i L(y_it - <w_t, x_i>
    - b_t) + alpha * phi(||W R||_p)`` over the observed entries. With a kernel, x_i is
    a point of its feature space. This is Example 4.2 of Argyriou and Dinuzzo (2014).
    By default each task is first divided by its scale, so its units do not matter.
    y has a column for each task, with NaN wherever a target was not observed.

    Parameters
    ----------
    alpha : float or "auto", default="auto"
        The strength of the penalty. ``"auto"`` picks the point on the regularization
        path that best predicts held-out rows. 0 interpolates with least norm.
    {penalty}
    task_matrix : array-like of shape (n_tasks, k), str or None, default="auto"
        R. None is the identity. ``"shared_mean"`` charges the tasks' mean as one
        task, and the differences from it in full. ``"auto"`` is whichever of those two
        validates better if alpha is ``"auto"``, and else the identity. Combinations of
        tasks that a singular R does not see are not penalised.
    scale_tasks : bool or "auto", default="auto"
        Whether to solve the problem for ``y / task_scales_``, and multiply the
        solution back. ``"auto"`` does for several tasks, unless a parameter speaks of
        the units of y: a numeric alpha or epsilon, an Ivanov bound, or an array as
        ``task_matrix``. False is more accurate for tasks of a few rows each that share
        their units.
    {loss}
    {kernel}
    n_landmarks : int or "auto", default="auto"
        W is sought in the span of this many random rows, and certified there. With all
        distinct rows that loses nothing. ``"auto"`` takes all of them with the linear
        kernel, and otherwise up to 2,000.
    fit_intercept : bool, default=True
        Whether each task has an unpenalised intercept.
    warm_start : bool, default=False
        Whether a fit with a numeric alpha starts from the last fit.
    {stopping}

    Attributes
    ----------
    coef_ : ndarray of shape (n_tasks, n_features) or (n_features,)
        W transposed, with the linear kernel.
    intercept_ : ndarray of shape (n_tasks,) or float
        b. A task with no observation gets the others' mean level.
    rank_ : int
        The rank of W R.
    singular_values_ : ndarray of shape (rank,)
        Those of W R, in decreasing order.
    components_ : ndarray of shape (rank, n_features)
        With the linear kernel, its left singular vectors: an orthonormal basis of the
        subspace that the tasks share. :meth:`shared_features` serves every kernel.
    task_matrix_ : ndarray of shape (n_tasks, k) or None
        The R that was used; None for the identity.
    task_scales_ : ndarray of shape (n_tasks,)
        Each task's standard deviation if it was scaled, and otherwise 1. A constant
        task has 0, and is predicted by its constant. ``singular_values_``, ``alpha_``,
        ``epsilon_`` and the certificate are for the scaled tasks.
    dual_coef_ : ndarray of the shape of y
        The dual coefficient of each entry; 0 where it was not observed.
    epsilon_ : float
        The width that was used; 0 for a loss that has none.
    function_, subspace_ : FeatureExpansion or KernelExpansion
        What :meth:`predict` and :meth:`shared_features` evaluate.
    {certificate}

    Notes
    -----
    ``alpha="auto"`` divides the strength by 3 again and again, and keeps the point of
    least loss on held-out rows. It uses five folds, or one fold of a fifth from 2,000
    observations. Where one input has different targets, its repeats are dealt to the
    folds one by one. Copies that all agree stay together.

    With any loss but the squared error, outliers set neither the strength, nor
    ``epsilon``, nor a task's scale. For those choices a target is moved in to 50 median
    deviations from the median. The final fit sees it as it is.

    To repeat a default fit at its ``alpha_`` and ``task_matrix_``, pass
    ``scale_tasks=True``. ``task_matrix="auto"`` is the identity beyond 2,000 tasks. For
    T tasks, ``"shared_mean"`` is the identity but for 1 / sqrt(T) along their mean, and
    ``np.eye(T) - 1 / T`` leaves that mean free.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_rkbs import BanachMultiTaskRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(60, 5))
    >>> Y = np.outer(X[:, 0] - X[:, 1], [1.0, 2.0, -1.0, 0.5])
    >>> Y[rng.random(Y.shape) < 0.5] = np.nan
    >>> model = BanachMultiTaskRegressor(0.01, p=1).fit(X, Y)
    >>> model.rank_
    1
    >>> model.predict([[1, 0, 0, 0, 0]]).round(1)
    array([[ 1. ,  2. , -1. ,  0.5]])
    """

    _most_landmarks = 2000

    def __init__(
        self,
        alpha: float | str = "auto",
        *,
        p: float | str = "auto",
        regularizer: Any = "squared",
        task_matrix: Any = "auto",
        scale_tasks: bool | str = "auto",
        loss: str = "squared_error",
        epsilon: float | str = "auto",
        quantile: float = 0.5,
        power: float = 1.5,
        kernel: Any = "linear",
        gamma: float | str | None = "scale",
        degree: float = 3,
        coef0: float = 1,
        n_landmarks: int | str = "auto",
        fit_intercept: bool = True,
        warm_start: bool = False,
        tol: float = 1e-4,
        max_iter: int = -1,
        random_state: Any = 0,
        verbose: int = 0,
    ) -> None:
        self.alpha = alpha
        self.p = p
        self.regularizer = regularizer
        self.task_matrix = task_matrix
        self.scale_tasks = scale_tasks
        self.loss = loss
        self.epsilon = epsilon
        self.quantile = quantile
        self.power = power
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.n_landmarks = n_landmarks
        self.fit_intercept = fit_intercept
        self.warm_start = warm_start
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def predict(self, X: ArrayLike) -> Vector:
        """Predict every task.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The inputs; with ``kernel="precomputed"``, their kernel with the training
            rows.

        Returns
        -------
        y : ndarray of shape (n_samples, n_tasks) or (n_samples,)
            The predictions.
        """
        values = self._evaluate("function_", X)
        values += self._offsets
        return values[:, 0] if self._flat else values

    def shared_features(self, X: ArrayLike) -> Vector:
        """Return the coordinates of the inputs in the subspace that the tasks share.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            As in :meth:`predict`.

        Returns
        -------
        features : ndarray of shape (n_samples, rank)
            In the order of ``singular_values_``.
        """
        return self._evaluate("subspace_", X)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: Any = None) -> float:
        """Return R^2 on the observed entries.

        With NaN in y the tasks' sums of squares are pooled, as a task may have few
        entries. Without, this is scikit-learn's usual mean over the tasks.

        Parameters
        ----------
        X, y, sample_weight
            As in :meth:`fit`.

        Returns
        -------
        score : float
            1 for perfect predictions, and 0 for each task's mean.
        """
        Y = _targets(y)
        if not np.isnan(Y).any():
            return float(super().score(X, y, sample_weight))
        predicted = self.predict(X)
        if Y.shape[0] != len(predicted) or Y.size != predicted.size:
            raise ValueError(f"y has shape {Y.shape}, expected {predicted.shape}.")
        Y, predicted = Y.reshape(len(Y), -1), predicted.reshape(len(Y), -1)
        weights = check_weights(sample_weight, len(Y))[:, None] * ~np.isnan(Y)
        Y = np.nan_to_num(Y)
        means = ratio((weights * Y).sum(axis=0), weights.sum(axis=0))
        error, total = (np.vdot(weights, (Y - z) ** 2) for z in (predicted, means))
        return float(1 - error / total if total else error == 0)

    @property
    def coef_(self) -> Vector:
        """The weight of each input in each task, with the linear kernel."""
        coef = self._linear("function_")
        return coef[0] if self._flat else coef

    @property
    def components_(self) -> Vector:
        """An orthonormal basis of the shared subspace, with the linear kernel."""
        return self._linear("subspace_")

    def _stages(self, X: Any, y: Any, sample_weight: Any, progress: Progress) -> Model:
        settings = self._settings(progress)
        (X, schema), Y = self._read(X), _targets(y)
        check_consistent_length(X, Y)
        shape, Y = Y.shape, Y.reshape(len(Y), -1)
        weights, count = check_weights(sample_weight, len(Y)), Y.shape[1]
        rows, tasks = np.nonzero(~np.isnan(Y) & (weights > 0)[:, None])
        if not len(rows):
            raise ValueError("y contains only NaN on the rows of positive weight.")
        weights = weights * (np.bincount(rows, minlength=len(Y)) > 0)
        distinct = self._distinct(X, np.zeros(len(Y)), weights)
        levels, scales, targets = self._scaled(
            settings, Y[rows, tasks], weights[rows], Intercepts(tasks, count)
        )
        observed = distinct.positions[rows], tasks, targets, weights[rows]
        cells = Cells(*observed, self._loss.squared, rows)

        coordinates = self._coordinates(X, distinct, self.fit_intercept)
        plan, coupling, free = self._choose_coupling(
            settings, cells, coordinates, count
        )

        solution = plan.solve(settings)

        penalised = matrix_of(solution.point)
        basis, values, _ = principal_parts(penalised)
        W, offsets = free.split(plan.offsets(solution))
        W += penalised if coupling.factor is None else penalised @ coupling.factor.T
        function, offsets = coordinates.functions(W * scales), levels + offsets * scales
        seen = np.bincount(tasks, minlength=count) > 0
        offsets = np.where(seen, offsets, offsets[seen].mean())
        table = np.zeros(Y.shape)
        table[rows, tasks] = cells.dual_coefficients(solution.point)
        intercept = intercepts(function, offsets)
        return publish(schema, settings, solution).adding(
            function_=function,
            subspace_=coordinates.functions(basis),
            singular_values_=values,
            rank_=len(values),
            task_matrix_=coupling.matrix,
            task_scales_=scales,
            intercept_=float(intercept[0]) if len(shape) == 1 else intercept,
            dual_coef_=(table * scales).reshape(shape),
            _offsets=offsets,
            _flat=len(shape) == 1,
            **plan.attributes(solution),
        )

    def _choose_coupling(
        self,
        settings: MatrixSettings,
        cells: Cells,
        coordinates: Coordinates,
        count: int,
    ) -> tuple[CellPlan, Coupling, FreeTerms]:
        """Return the plan, with its task matrix and what that leaves unpenalised."""
        features, tasks = coordinates.values, Intercepts(cells.columns, count)
        check_size((features.shape[1], count), "W", "Set n_landmarks.")
        couplings, grid = self._couplings(settings, count), (len(features), count)
        free = FreeTerms(features, couplings[0].unseen, cells, self._design(tasks))
        entries = [
            Entries(features, coupling.factor, cells.rows, cells.columns, grid)
            for coupling in couplings
        ]
        models = [(schatten_space(each, settings.p), free.design) for each in entries]
        disparity = _disparity(features) if self._kernel_is("linear") else 1.0
        plan = self._choose(settings, cells, models, tasks, cells.rows, disparity)
        return plan, couplings[plan.chosen], free

    def _scaled(
        self, settings: MatrixSettings, y: Vector, weights: Vector, tasks: Intercepts
    ) -> tuple[Vector, Vector, Vector]:
        """Return each task's level and scale, and the targets in those terms."""
        check_choice(self.scale_tasks, "scale_tasks", ("auto", True, False))
        keeps_units = (
            tasks.count == 1
            or not settings.chooses_strength
            or (self._loss.has_width and self.epsilon != "auto")
            or not isinstance(self.task_matrix, str | None)
        )
        if not self.scale_tasks or (self.scale_tasks == "auto" and keeps_units):
            return np.zeros(tasks.count), np.ones(tasks.count), y
        check_magnitude(y, "y", LARGEST)
        # An outlier that the loss resists must not set the scale of its task.
        typical = y if self._loss.squared else winsorized(y, weights, tasks.groups)
        levels, scales = moments(
            typical, weights, tasks.groups, tasks.count, self.fit_intercept
        )
        scales[weights @ tasks == 0] = 1.0
        return levels, scales, ratio(y - tasks @ levels, tasks @ scales)

    def _couplings(self, settings: MatrixSettings, count: int) -> list[Coupling]:
        """Return the task matrices to choose from."""
        given = self.task_matrix
        if given is not None and not isinstance(given, str):
            return [Coupling.of(given, count)]
        check_choice(given, "task_matrix", ("auto", "shared_mean", None))
        if given == "shared_mean":
            return [Coupling.shared_mean(count)]
        identity = Coupling(None, None, np.zeros((count, 0)))
        if given == "auto" and settings.chooses_strength and 1 < count <= _MOST_COUPLED:
            return [identity, Coupling.shared_mean(count)]
        return [identity]


def _disparity(features: Vector) -> float:
    """Return the ratio of the largest column's energy to the smallest that counts."""
    energies = np.einsum("ij,ij->j", features, features)
    top = energies.max()
    return float(top / energies[energies > _NEGLIGIBLE * top].min()) if top else 1.0


def _targets(y: Any) -> Vector:
    if y is None:
        raise ValueError("This requires y to be passed, but the target y is None.")
    refuse_times(y, "y")
    return check_array(
        y,
        dtype=np.float64,
        ensure_2d=False,
        ensure_all_finite="allow-nan",
        input_name="y",
    )
