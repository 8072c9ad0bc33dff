"""The replacement for ``SVC``."""

import copy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array
from scipy.special import log_expit, log_softmax, logsumexp
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from sklearn_rkbs._backend.arrays import Array, Indices, Vector, to_host, to_numpy
from sklearn_rkbs._checks import check_choice, generator
from sklearn_rkbs._fit.automatic.strength import Automatic
from sklearn_rkbs._fit.calibration import fit_sigmoids
from sklearn_rkbs._fit.rows import TrainingRows
from sklearn_rkbs._fit.sample import Fit, dual_coefficients
from sklearn_rkbs._fit.tasks import Task, constant_fit
from sklearn_rkbs._losses import CLASSIFICATION_LOSSES, LossChoice
from sklearn_rkbs._solver import Strength, warn_if_short
from sklearn_rkbs.estimators._base import BanachEstimator, Training
from sklearn_rkbs.estimators._docs import documented

MOST_CLASSES = 1000
# The margin by which a class without weight loses: a probability of 4e-18.
_WALKOVER = 40.0


def _pairs(n_classes: int) -> list[tuple[int, int]]:
    """Return the positive and the negative class of each problem, as ``SVC`` does."""
    if n_classes == 2:
        return [(1, 0)]
    return [(i, j) for i in range(n_classes) for j in range(i + 1, n_classes)]


def _contests(n_classes: int) -> tuple[Indices, Vector]:
    """Return each class's problems, in order, and the sign that favours it in each."""
    sides = np.array(_pairs(n_classes)).ravel()
    order = np.argsort(sides, kind="stable").reshape(n_classes, -1)
    return order // 2, 1.0 - 2 * (order % 2)


def _has_probabilities(estimator: "BanachSVC") -> bool:
    # Once there is a fit, its loss counts, whatever has become of the parameters.
    loss = getattr(estimator, "loss_", estimator._loss_choice().name)
    if not (loss == "log_loss" or estimator._wants_probabilities):
        raise AttributeError('Probabilities need loss="log_loss" or probability=True.')
    return True


@documented()
class BanachSVC(ClassifierMixin, BanachEstimator):
    """Large-margin classification in a reproducing kernel Banach space.

    Minimises ``sum_j s_j L(y_j (f(x_j) + b)) + alpha * phi(||f||)`` for each pair of
    classes, of which there may be up to 1,000. It replaces :class:`sklearn.svm.SVC`.

    Parameters
    ----------
    {alpha}
    {C}
    loss : str, default="auto"
        L(m): ``"hinge"`` is max(1 - m, 0), ``"squared_hinge"`` its square,
        ``"log_loss"`` log(1 + exp(-m)), which gives probabilities, and
        ``"exponential"`` exp(-m). ``"auto"`` is the log loss if the kernel is learned
        and no ``C`` is given, and otherwise the hinge, as in ``SVC``.
    class_weight : dict or "balanced", default=None
        Multiplies the sample weights. ``"balanced"`` counts them.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        Whether scores have a column for each class or for each pair.
    {space}
    {solver}
    probability : bool, default=False
        Whether a loss other than the log loss gets ``predict_proba``, from a sigmoid
        for each pair that is fitted by 5-fold cross-validation. As in ``SVC``, the
        most probable class may then differ from the predicted one.
    break_ties : bool, default=True
        Whether ``predict`` takes the class of highest score. Otherwise it takes the
        first class of most votes, as ``SVC`` does by default.
    {libsvm}

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels.
    loss_ : str
        The loss that was used.
    class_weight_ : ndarray of shape (n_classes,)
        The weight of each class.
    dual_coef_ : {ndarray, sparse matrix} of shape (n_classes - 1, n_SV)
        The c_j of ``f(x) = sum_k eta_k sum_j c_j K_k(x, x_j)``, laid out as in ``SVC``.
    intercept_ : ndarray of shape (n_problems,)
        The intercept b.
    n_support_ : ndarray of shape (n_classes,)
        The number of support vectors of each class.
    probA_, probB_ : ndarray of shape (n_problems,)
        The sigmoids of ``probability=True``, as in ``SVC``; empty without them.
    {support}
    {attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_rkbs import BanachSVC
    >>> X, y = load_iris(return_X_y=True)
    >>> model = BanachSVC(C=10, kernel="rbf", p=1.5).fit(X, y)
    >>> model.predict(X[[0, 50, 100]])
    array([0, 1, 2])
    """

    def __init__(
        self,
        alpha: Any = "auto",
        *,
        C: float | None = None,
        loss: str = "auto",
        class_weight: Any = None,
        decision_function_shape: str = "ovr",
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
        probability: bool = False,
        break_ties: bool = True,
        cache_size: float = 200,
        shrinking: bool = True,
    ) -> None:
        self.alpha = alpha
        self.C = C
        self.loss = loss
        self.class_weight = class_weight
        self.decision_function_shape = decision_function_shape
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
        self.probability = probability
        self.break_ties = break_ties
        self.cache_size = cache_size
        self.shrinking = shrinking

    def decision_function(self, X: ArrayLike) -> Vector:
        """Score each class.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The inputs.

        Returns
        -------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes f + b, positive for ``classes_[1]``. With more, the votes
            plus a fraction that breaks ties; or, with the log loss, the
            logarithms of the probabilities.
        """
        return self._predicted(X, self._decisions, "decision_function")

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Predict the class of highest score.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The inputs.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            The labels.
        """
        return self._predicted(X, self._labels, "predict")

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: ArrayLike) -> Vector:
        """Return the logarithms of ``predict_proba``, which are always finite.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The inputs.

        Returns
        -------
        logarithms : ndarray of shape (n_samples, n_classes)
            In the order of ``classes_``.
        """
        return self._predicted(X, self._log_probabilities, "predict_log_proba")

    @available_if(_has_probabilities)
    def predict_proba(self, X: ArrayLike) -> Vector:
        """Return the probability of each class.

        It needs the log loss, or ``probability=True``.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The inputs.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            In the order of ``classes_``.
        """
        return self._predicted(X, self._probabilities, "predict_proba")

    def _margins(self, values: Vector) -> Vector:
        """Return each class's margins over the others, shape (n, k, k - 1)."""
        problems, signs = _contests(self.classes_.shape[0])
        return values[:, problems] * signs

    @property
    def _wants_probabilities(self) -> bool:
        # "deprecated" is what SVC's get_params() gives for its default.
        return self.probability not in (False, "deprecated")

    def _log_odds(self, values: Vector) -> Vector:
        """Return the log odds of each pair's positive class."""
        if self.loss_ == "log_loss":
            return values
        if not self.probA_.shape[0]:
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False."
            )
        return self._offset_sign * to_host(self.probB_) - to_host(self.probA_) * values

    @property
    def _offset_sign(self) -> int:
        # libsvm's sigmoid gives the odds against the first class of a pair, and SVC
        # turns a lone pair round.
        return 1 if self.classes_.shape[0] == 2 else -1

    def _log_probabilities(self, values: Vector) -> Vector:
        # 1 / p_i = 1 + sum_j p_j / p_i, and each pair estimates one of those odds.
        against = logsumexp(-self._margins(self._log_odds(values)), axis=2)
        return log_softmax(log_expit(-against), axis=1)

    def _probabilities(self, values: Vector) -> Vector:
        return np.exp(self._log_probabilities(values))

    def _decisions(self, values: Vector) -> Vector:
        if self.classes_.shape[0] == 2:
            return values[:, 0]
        return values if self.decision_function_shape == "ovo" else self._scores(values)

    def _scores(self, values: Vector) -> Vector:
        if self.loss_ == "log_loss":
            return self._log_probabilities(values)
        votes, confidence = self._tally(values >= 0, values)
        return votes + confidence / (3 * (np.abs(confidence) + 1))

    def _tally(self, wins: Vector, values: Vector) -> tuple[Vector, Vector]:
        """Return each class's votes, given where the positive one wins, and margins."""
        problems, signs = _contests(self.classes_.shape[0])
        starts = np.arange(0, signs.size + 1, signs.shape[1])
        sides = csr_array((signs.ravel(), problems.ravel(), starts))
        return (sides @ wins.T).T + (signs < 0).sum(axis=1), (sides @ values.T).T

    def _labels(self, values: Vector) -> NDArray[Any]:
        classes = to_numpy(self.classes_)
        if len(classes) == 2:
            return classes[(values[:, 0] > 0).astype(np.intp)]
        if self.break_ties:
            return classes[self._scores(values).argmax(axis=1)]
        return classes[self._tally(values > 0, values)[0].argmax(axis=1)]

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._check_libsvm_parameters()
        check_choice(self.probability, "probability", (True, False, "deprecated"))
        check_choice(self.break_ties, "break_ties", (True, False))
        check_choice(self.loss, "loss", ("auto", *CLASSIFICATION_LOSSES))
        check_choice(
            self.decision_function_shape, "decision_function_shape", ("ovr", "ovo")
        )

    def _encode(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[Array, Vector, Vector]:
        X, y, weights = self._validate(X, y, sample_weight)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) > MOST_CLASSES:
            raise ValueError(
                f"y has {len(self.classes_)} classes, and a model is fitted for each "
                f"pair, so the limit is {MOST_CLASSES}. If y is a quantity, use "
                "BanachRegressor."
            )
        self.class_weight_ = self._class_weights(np.bincount(labels, weights), y)
        weighted = weights * self.class_weight_[labels]
        if np.count_nonzero(np.bincount(labels, weighted)) < 2:
            raise ValueError(
                "At least 2 classes must have rows of positive weight, but the data "
                "has at most 1 class that does."
            )
        return X, labels[:, None].astype(np.float64), weighted

    def _class_weights(self, totals: Vector, y: Any) -> Vector:
        if self.class_weight is None:
            return np.ones(len(totals))
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            share = totals.sum() / np.count_nonzero(totals)
            return np.divide(share, totals, out=np.zeros(len(totals)), where=totals > 0)
        weights = compute_class_weight(self.class_weight, classes=self.classes_, y=y)
        if not (np.isfinite(weights).all() and weights.min() >= 0):
            raise ValueError("class_weight must be finite and not negative.")
        return weights

    def _loss_choice(self) -> LossChoice:
        if self.loss != "auto":
            return LossChoice(self.loss)
        # The hinge ranks a rare class badly, but a program for SVC keeps its model.
        ported = getattr(self, "C", None) is not None or not self._learns_kernel()
        return LossChoice("hinge" if ported else "log_loss")

    def _sample_weights(self, rows: TrainingRows) -> Vector:
        return rows.weights / self.class_weight_[rows.y[:, 0].astype(np.intp)]

    def _tasks(self, rows: TrainingRows, automatic: Automatic) -> list[Task]:
        labels = rows.y[:, 0]
        members = [np.flatnonzero(labels == k) for k in range(len(self.classes_))]
        tasks = []
        for positive, negative in _pairs(len(members)):
            if len(members[positive]) and len(members[negative]):
                both = np.sort(np.concatenate([members[positive], members[negative]]))
                signs = np.where(labels[both] == positive, 1.0, -1.0)
                loss = automatic.loss.bind(signs, rows.weights[both])
                tasks.append(Task(loss, both if len(both) < len(labels) else None))
        return tasks

    def _store(self, training: Training, fits: list[Fit]) -> None:
        self.loss_ = training.automatic.loss.name
        self.probA_, self.probB_ = np.zeros(0), np.zeros(0)
        if self._wants_probabilities and self.loss_ != "log_loss":
            self._calibrate(training, fits)
        super()._store(training, fits)

    def _calibrate(self, training: Training, fits: list[Fit]) -> None:
        quiet = copy.copy(self)
        quiet.warm_start, quiet.verbose = False, 0

        def solve(fold: Training) -> list[Fit]:
            found = quiet._solve(fold, [Strength(fit.alpha) for fit in fits])
            warn_if_short(found, self.tol)
            return found

        weights, rng = self._sample_weights(training.rows), generator(self.random_state)
        pairs = np.array(_pairs(len(self.classes_)))
        contested = np.isin(pairs, training.rows.y).all(axis=1)
        sigmoids = np.tile([1.0, 0.0], (len(pairs), 1))  # A walkover stays one.
        sigmoids[contested] = fit_sigmoids(training, weights, solve, rng)
        self.probA_, self.probB_ = -sigmoids[:, 0], self._offset_sign * sigmoids[:, 1]

    def _complete(self, training: Training, fits: list[Fit]) -> list[Fit]:
        present = np.isin(np.arange(len(self.classes_)), training.rows.y).astype(float)
        solved = iter(fits)
        return [
            next(solved)
            if present[i] and present[j]
            else constant_fit(
                training.sample, _WALKOVER * (present[i] - present[j]), fits[0]
            )
            for i, j in _pairs(len(present))
        ]

    def _store_coefficients(self, training: Training, fits: list[Fit]) -> None:
        runs = training.rows.y[:, 0].astype(np.intp)
        served = _contests(len(self.classes_))[0]
        self.function_ = training.sample.expansion(fits, runs, served)
        table = training.rows.distribute(dual_coefficients(fits, runs, served))
        support = np.flatnonzero(table.any(axis=1))
        labels = training.y[support, 0].astype(np.intp)
        self._store_support(training, table, support[np.argsort(labels, kind="stable")])
        self.n_support_ = np.bincount(labels, minlength=len(served)).astype(np.int32)
        self.n_iter_ = np.atleast_1d(self.n_iter_)
