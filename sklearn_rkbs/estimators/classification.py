"""The replacement for ``SVC``."""

from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from sklearn_rkbs._backend.arrays import (
    Array,
    Vector,
    namespace,
    take,
    to_host,
    to_numpy,
)
from sklearn_rkbs._checks import check_choice
from sklearn_rkbs._fit.publish import (
    Model,
    publish_svc,
    sigmoid_sign,
)
from sklearn_rkbs._fit.read import Settings
from sklearn_rkbs._fit.solve import Result
from sklearn_rkbs._fit.tasks import pairs_of_classes
from sklearn_rkbs._losses import CLASSIFICATION_LOSSES, LossChoice
from sklearn_rkbs._losses.named import LOSSES
from sklearn_rkbs.estimators._base import (
    SupportVectorMachine,
)
from sklearn_rkbs.estimators._docs import documented


def _gives_odds(loss: Any) -> bool:
    return any(cls.gives_odds for name, cls in LOSSES.items() if name == loss)


def _has_probabilities(estimator: BanachSVC) -> bool:
    # Once there is a fit, its loss counts, whatever has become of the parameters.
    loss = getattr(estimator, "loss_", estimator._loss_name())
    if not (_gives_odds(loss) or estimator._wants_probabilities):
        raise AttributeError('Probabilities need loss="log_loss" or probability=True.')
    return True


def _log_sum_exp(terms: Array) -> Array:
    """Sum over the last axis. Unlike SciPy's, it can be traced for ONNX."""
    xp, axis = namespace(terms), terms.ndim - 1
    largest = xp.max(terms, axis=axis)
    return largest + xp.log(xp.sum(xp.exp(terms - largest[..., None]), axis=axis))


@documented()
class BanachSVC(ClassifierMixin, SupportVectorMachine):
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
        The sigmoids of ``probability=True``, as in ``SVC``, or the common slope of
        more than two classes under a learned kernel; otherwise empty.
    {support}
    {attributes}

    Notes
    -----
    ``alpha="auto"`` starts from the ridge penalty that suits least squares on the
    labels. It takes 1/8 of that for the log loss, 1/2 for the hinge and the exponential
    loss, and all of it for the squared hinge. A few rows are easily set apart by
    chance, so that penalty is at least 3 / n and 75 / m^2, up to 1, for n rows of which
    m are outside the largest class. With two classes, the log loss and a learned
    kernel, it is first multiplied by twice the geometric mean of the classes' shares,
    since the log odds of a rare class vary more than its probability does.

    With more than two classes, the log loss and a learned kernel, the log odds of all
    pairs are multiplied by one slope, that of least leave-one-out log loss. Each
    probability then has a floor of about 1 / (rows * classes), as so few rows cannot
    show that a mistake is rarer.

    On up to 4,000 rows, such a fit also divides a weak ridge by up to 8, since classes
    that are well apart do best nearer to the hard margin.

    ``probability=True`` takes five more solves. Its folds share the kernel and the
    strength of the whole fit, and its sigmoids count ``sample_weight`` but not
    ``class_weight``. Whole-number weights count as repeated rows, which may fall into
    different folds.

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
        categorical_features: Any = "from_dtype",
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
        self.categorical_features = categorical_features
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
        problems, signs = pairs_of_classes(self.classes_.shape[0])
        chosen = take(values, problems.ravel(), axis=1)
        return namespace(values).reshape(chosen, (-1, *signs.shape)) * signs

    @property
    def _wants_probabilities(self) -> bool:
        # "deprecated" is what SVC's get_params() gives for its default.
        return self.probability not in (False, "deprecated")

    def _log_odds(self, values: Vector) -> Vector:
        """Return the log odds of each pair's positive class."""
        if not self.probA_.shape[0]:
            if _gives_odds(self.loss_):
                return values
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False."
            )
        sign = sigmoid_sign(self.classes_.shape[0])
        return sign * to_host(self.probB_) - to_host(self.probA_) * values

    def _log_probabilities(self, values: Vector) -> Vector:
        # 1 / p_i = 1 + sum_j p_j / p_i, and each pair estimates one of those odds.
        xp = namespace(values)
        against = -self._margins(self._log_odds(values))
        own = xp.zeros_like(against[:, :, :1])
        logarithms = -_log_sum_exp(xp.concat([own, against], axis=2))
        logarithms = logarithms - _log_sum_exp(logarithms)[:, None]
        if not self._floor:
            return logarithms
        total = 1 + self._floor * self.classes_.shape[0]
        return xp.log((xp.exp(logarithms) + self._floor) / total)

    def _probabilities(self, values: Vector) -> Vector:
        return namespace(values).exp(self._log_probabilities(values))

    def _decisions(self, values: Vector) -> Vector:
        if self.classes_.shape[0] == 2:
            return values[:, 0]
        return values if self.decision_function_shape == "ovo" else self._scores(values)

    def _scores(self, values: Vector) -> Vector:
        if _gives_odds(self.loss_):
            return self._log_probabilities(values)
        confidence = namespace(values).sum(self._margins(values), axis=2)
        return self._votes(values >= 0) + confidence / (3 * (abs(confidence) + 1))

    def _votes(self, wins: Array) -> Array:
        """Return each class's votes, given where the positive class of a pair wins."""
        xp = namespace(wins)
        sides = self._margins(xp.astype(wins, xp.float64) - 0.5)
        return xp.sum(sides + 0.5, axis=2)

    def _winners(self, values: Array) -> Array:
        """Return the number of each row's class."""
        xp = namespace(values)
        if self.classes_.shape[0] == 2:
            return xp.astype(values[:, 0] > 0, xp.int64)
        scores = self._scores(values) if self.break_ties else self._votes(values > 0)
        return xp.argmax(scores, axis=1)

    def _labels(self, values: Vector) -> NDArray[Any]:
        return to_numpy(self.classes_)[self._winners(values)]

    def _loss_name(self) -> str:
        # The hinge ranks a rare class badly, but a program for SVC keeps its model.
        automatic = "hinge" if self._is_ported() else "log_loss"
        return automatic if self.loss == "auto" else self.loss

    def _loss(self) -> LossChoice:
        check_choice(self.loss, "loss", ("auto", *CLASSIFICATION_LOSSES))
        return LossChoice(self._loss_name())

    def _settings(self) -> Settings:
        settings, shape = super()._settings(), self.decision_function_shape
        check_choice(shape, "decision_function_shape", ("ovr", "ovo"))
        check_choice(self.probability, "probability", (True, False, "deprecated"))
        check_choice(self.break_ties, "break_ties", (True, False))
        odds, learned = settings.loss.gives_odds, settings.measure.takes_raw_input
        calibrate = learned if odds else self._wants_probabilities
        return replace(settings, class_weight=self.class_weight, calibrate=calibrate)

    def _publish(self, result: Result) -> Model:
        return publish_svc(result)
