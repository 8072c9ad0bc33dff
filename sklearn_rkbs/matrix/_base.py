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
from sklearn_rkbs.matrix._features import Coordinates, Expansion, KernelChoice
from sklearn_rkbs.matrix._validation import MatrixTask
from sklearn_rkbs.measures._choice import MeasureChoice
from sklearn_rkbs.regularizers import Regularizer, as_regularizer

#: The limit on inputs and on targets: the square of their product must stay finite.
LARGEST = 1e70
# Singular values below this share of the largest are rounding errors.
_ROUNDING = 1e-13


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

    def _settings(self, progress: Progress, default_p: float = 1.5) -> MatrixSettings:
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
        functions: Expansion = getattr(self, name)
        X = Schema.of(self).read(self, X, accept_sparse="csr", dtype=np.float64)
        return functions(canonical(X))


def principal_parts(matrix: Vector) -> tuple[Vector, Vector, Vector]:
    """Return U, s and V with ``matrix = U diag(s) V'``, less what is only rounding."""
    left, sizes, right = np.linalg.svd(matrix, full_matrices=False)
    kept: Indices = np.flatnonzero(sizes > _ROUNDING * sizes[0])
    return take(left, kept, axis=1), sizes[kept], right[kept].T
