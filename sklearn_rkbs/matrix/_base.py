"""What the three matrix estimators share: parameters, solving and the certificate."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.callback import CallbackSupportMixin, with_callbacks
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sklearn_rkbs._backend.arrays import Array, Indices, Vector, take
from sklearn_rkbs._checks import check_magnitude, check_number, check_shared_parameters
from sklearn_rkbs._columns import validate_columns
from sklearn_rkbs._fit.progress import reported_fit
from sklearn_rkbs._fit.rows import TrainingRows, canonical
from sklearn_rkbs._solver import Iterate, Options, Solution, Strength, solve
from sklearn_rkbs.matrix._features import Coordinates, Expansion, KernelChoice
from sklearn_rkbs.matrix._validation import MatrixTask
from sklearn_rkbs.measures._choice import MeasureChoice
from sklearn_rkbs.regularizers import as_regularizer
from sklearn_rkbs.storage import VersionedMixin

#: The limit on inputs and on targets: the square of their product must stay finite.
LARGEST = 1e70


class MatrixEstimator(CallbackSupportMixin, VersionedMixin, ABC):
    """Minimises a loss on observations of a matrix, plus alpha phi of its norm."""

    alpha: Any
    p: Any
    regularizer: Any
    tol: float
    max_iter: int
    random_state: Any
    verbose: int

    p_: float
    alpha_: float
    norm_: float
    objective_: float
    dual_gap_: float
    n_iter_: int
    #: Only while a fit runs.
    _report: Callable[[float, float], bool]

    @abstractmethod
    def _fit(self, *arguments: Any) -> Solution:
        """Set the fitted attributes, other than the certificate."""

    @with_callbacks
    def _refit(self, *arguments: Any) -> Solution:
        with reported_fit(self, None, *arguments[:3]) as progress:
            # Work on a copy, so that a fit that fails leaves the last one whole.
            fresh = copy.copy(self)
            fresh._check_parameters()
            fresh.p_ = fresh._default_p() if self.p == "auto" else float(self.p)
            fresh._report = progress.steps()
            solution = fresh._fit(*arguments)
            del fresh._report
            fresh.alpha_, fresh.norm_ = solution.alpha, solution.point.norm
            fresh.objective_, fresh.dual_gap_ = solution.objective, solution.gap
            fresh.n_iter_ = solution.n_iter
            self.__dict__ = fresh.__dict__
        return solution

    def _default_p(self) -> float:
        return 1.5

    def _check_parameters(self) -> None:
        check_number(self.alpha, "alpha", at_least=0, words=["auto"])
        check_shared_parameters(self)
        as_regularizer(self.regularizer)

    @property
    def _chooses_strength(self) -> bool:
        return self.alpha == "auto" and as_regularizer(self.regularizer).scalable

    def _solve(
        self,
        task: MatrixTask,
        automatic: float = 1.0,
        start: Iterate | None = None,
        options: Options | None = None,
    ) -> Solution:
        """Solve at ``alpha``, with ``automatic`` as the strength that "auto" means."""
        on_path = self.alpha == "auto"
        strength = Strength(automatic if on_path else float(self.alpha), on_path)
        options = options or Options(self.tol, self.max_iter, self._report)
        regularizer = as_regularizer(self.regularizer)
        return solve(task.problem(), regularizer, strength, options, start)


class KernelInputs(BaseEstimator):
    """An estimator that reads its inputs through a kernel."""

    kernel: Any
    gamma: Any
    degree: float
    coef0: float
    n_landmarks: Any
    random_state: Any

    _most_landmarks: ClassVar[int]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = self._is_named("precomputed")
        return tags

    def _is_named(self, name: str) -> bool:
        return isinstance(self.kernel, str) and self.kernel == name

    def _read(self, X: Any, reset: bool = False) -> Array:
        X = validate_columns(
            self, X, accept_sparse="csr", dtype=np.float64, reset=reset
        )
        if reset and self._is_named("precomputed") and X.shape[0] != X.shape[1]:
            raise ValueError(f"A precomputed kernel must be square, got {X.shape}.")
        if reset:
            check_magnitude(X, "X", LARGEST)
        return canonical(X)

    def _distinct(self, X: Array, labels: Vector, weights: Vector) -> TrainingRows:
        """Merge the rows that have the same input and label."""
        inputs = np.arange(X.shape[0])[:, None] if self._is_named("precomputed") else X
        return TrainingRows.merge(inputs, labels[:, None], weights)

    def _coordinates(self, X: Array, rows: TrainingRows, centred: bool) -> Coordinates:
        measure = MeasureChoice(
            self.kernel, self.gamma, self.degree, self.coef0, "auto", self.random_state
        )
        choice = KernelChoice(measure, self.n_landmarks, self._most_landmarks)
        if self._is_named("precomputed"):
            return choice.precomputed(X, rows.X[:, 0])
        return choice.coordinates(rows.X, rows.weights, centred)

    def _evaluate(self, name: str, X: Any) -> Vector:
        """Return the values at X of the fitted functions that an attribute holds."""
        check_is_fitted(self)
        functions: Expansion = getattr(self, name)
        return functions(self._read(X))


def principal_parts(matrix: Vector) -> tuple[Vector, Vector, Vector]:
    """Return U, s and V with ``matrix = U diag(s) V'``, less what is only rounding."""
    left, sizes, right = np.linalg.svd(matrix, full_matrices=False)
    kept: Indices = np.flatnonzero(sizes > 1e-13 * sizes[0])
    return take(left, kept, axis=1), sizes[kept], right[kept].T
