"""What the three matrix estimators share: parameters, solving and the certificate."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sklearn_rkbs._backend.arrays import Array, Indices, Vector, take
from sklearn_rkbs._checks import check_magnitude, check_number
from sklearn_rkbs._columns import Schema, read_training
from sklearn_rkbs._fit.progress import Progress
from sklearn_rkbs._fit.publish import Model
from sklearn_rkbs._fit.rows import TrainingRows, canonical
from sklearn_rkbs._solver import Iterate, Options, Solution, Strength, solve
from sklearn_rkbs.estimators._base import Estimator
from sklearn_rkbs.matrix._features import Coordinates, KernelChoice
from sklearn_rkbs.matrix._validation import MatrixTask
from sklearn_rkbs.measures._choice import MeasureChoice
from sklearn_rkbs.regularizers import Regularizer, as_regularizer

#: ``p="auto"``: halfway from low rank to a plain ridge, and free of kinks.
DEFAULT_P = 1.5
#: The limit on inputs and on targets: the square of their product must stay finite.
LARGEST = 1e70
# Singular values below this share of the largest are rounding errors.
_ROUNDING = 1e-13

#: The documentation of the parameters and attributes that they share.
SECTIONS = {
    "penalty": """\
p : float or "auto", default="auto"
    The exponent of the Schatten norm, the p-norm of the singular values: finite and
    at least 1. A small p favours few directions, and 1 gives exactly low rank.
    ``"auto"`` is 1.5.
regularizer : str, Power, Ivanov or callable, default="squared"
    phi, as in :class:`BanachRegressor`.""",
    "loss": """\
loss : str, default="squared_error"
    Any loss of :class:`BanachRegressor`.
epsilon : float or "auto", default="auto"
    The width of ``"epsilon_insensitive"`` and ``"huber"``, in the units of y.
    ``"auto"`` follows the held-out errors of a least-squares fit.
quantile : float, default=0.5
    The level of ``"quantile"``, strictly between 0 and 1.
power : float, default=1.5
    The exponent of ``"power"``, at least 1.""",
    "kernel": """\
kernel : str, measure or callable, default="linear"
    Any kernel of :class:`BanachRegressor` but ``"auto"``. A measure stands for its
    kernel: p acts on the singular values, not on the measure's components.
gamma : float, "scale", "auto" or None, default="scale"
    As in scikit-learn, for ``"rbf"``, ``"laplacian"``, ``"sinc"`` and ``"poly"``.
degree : float, default=3
    The degree of ``"poly"``.
coef0 : float, default=1
    The constant of ``"poly"``.""",
    "stopping": """\
tol : float, default=1e-4
    The fit stops once the duality gap is at most ``tol`` times the objective.
max_iter : int, default=-1
    The most Newton steps of the final solve; -1 for as many as bring progress.
random_state : int, RandomState instance or None, default=0
    Seeds whatever is held out or sampled.
verbose : int, default=0
    Whether to print the objective and the gap at each step of the final solve.""",
    "certificate": """\
alpha_ : float
    The strength that was used.
p_ : float
    The exponent that was used.
norm_ : float
    The norm that phi is applied to.
objective_ : float
    The loss plus the penalty.
dual_gap_ : float
    A bound on how far ``objective_`` is above its least possible value.
n_iter_ : int
    The number of Newton steps of the final solve.
n_features_in_ : int
    The number of columns of X.
feature_names_in_ : ndarray of shape (n_features,)
    Their names, if X had any.""",
}


@dataclass(frozen=True)
class MatrixSettings:
    """A matrix estimator's checked parameters."""

    alpha: float | str
    p: float
    regularizer: Regularizer
    options: Options

    @property
    def chooses_strength(self) -> bool:
        """Whether the strength is left open, and has an effect."""
        return self.alpha == "auto" and self.regularizer.scalable


@dataclass(frozen=True)
class MatrixPlan:
    """A task, the strength that "auto" means for it, and a point to start from."""

    task: MatrixTask
    automatic: float = 1.0
    start: Iterate | None = None

    def solve(self, settings: MatrixSettings) -> Solution:
        """Return the certified solution."""
        on_path = settings.alpha == "auto"
        strength = Strength(
            self.automatic if on_path else float(settings.alpha), on_path
        )
        penalty = settings.regularizer, strength
        return solve(self.task.problem(), *penalty, settings.options, self.start)


def publish(schema: Schema, settings: MatrixSettings, solution: Solution) -> Model:
    """Return the attributes that every matrix estimator has."""
    return Model(schema.attributes(), [solution]).adding(
        p_=settings.p,
        alpha_=solution.alpha,
        norm_=solution.point.norm,
        objective_=solution.objective,
        dual_gap_=solution.gap,
        n_iter_=solution.n_iter,
    )


class MatrixEstimator(Estimator):
    """Minimises a loss on observations of a matrix, plus alpha phi of its norm."""

    def _settings(
        self, progress: Progress, default_p: float = DEFAULT_P
    ) -> MatrixSettings:
        check_number(self.alpha, "alpha", at_least=0, words=["auto"])
        options = replace(self._options(), report=progress.steps())
        p = default_p if self.p == "auto" else float(self.p)
        return MatrixSettings(self.alpha, p, as_regularizer(self.regularizer), options)


class KernelInputs(MatrixEstimator):
    """An estimator that reads its inputs through a kernel."""

    kernel: Any
    gamma: Any
    degree: float
    coef0: float
    n_landmarks: Any

    _most_landmarks: ClassVar[int]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = self._kernel_is("precomputed")
        return tags

    def _read(self, X: Any) -> tuple[Array, Schema]:
        X, schema = read_training(self, X, accept_sparse="csr", dtype=np.float64)
        if self._kernel_is("precomputed") and X.shape[0] != X.shape[1]:
            raise ValueError(f"A precomputed kernel must be square, got {X.shape}.")
        check_magnitude(X, "X", LARGEST)
        return canonical(X), schema

    def _distinct(self, X: Array, labels: Vector, weights: Vector) -> TrainingRows:
        """Merge the rows that have the same input and label."""
        inputs = np.arange(X.shape[0])[:, None] if self._kernel_is("precomputed") else X
        return TrainingRows.merge(inputs, labels[:, None], weights)

    def _coordinates(self, X: Array, rows: TrainingRows, centred: bool) -> Coordinates:
        measure = MeasureChoice(
            self.kernel, self.gamma, self.degree, self.coef0, "auto", self.random_state
        )
        choice = KernelChoice(measure, self.n_landmarks, self._most_landmarks)
        if self._kernel_is("precomputed"):
            return choice.precomputed(X, rows.X[:, 0])
        return choice.coordinates(rows.X, rows.weights, centred)

    def _evaluate(self, name: str, X: Any) -> Vector:
        """Return the values at X of the fitted functions that an attribute holds."""
        check_is_fitted(self)
        X = Schema.of(self).read(self, X, accept_sparse="csr", dtype=np.float64)
        return getattr(self, name)(canonical(X))

    def _linear(self, name: str) -> Vector:
        """Return a row of weights for each of those functions."""
        check_is_fitted(self)
        if not self._kernel_is("linear"):
            raise AttributeError('This is only available with kernel="linear".')
        return getattr(self, name).coef.T


def principal_parts(matrix: Vector) -> tuple[Vector, Vector, Vector]:
    """Return U, s and V with ``matrix = U diag(s) V'``, less what is only rounding."""
    left, sizes, right = np.linalg.svd(matrix, full_matrices=False)
    kept: Indices = np.flatnonzero(sizes > _ROUNDING * sizes[0])
    return take(left, kept, axis=1), sizes[kept], right[kept].T
