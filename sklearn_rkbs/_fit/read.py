"""The first stage: from the user's parameters and arrays to checked, merged rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.multiclass import check_classification_targets

from sklearn_rkbs._backend.arrays import Array, Indices, Vector, is_dask, to_host
from sklearn_rkbs._columns import Schema
from sklearn_rkbs._fit.inputs import row_numbers, streamed, validate_training
from sklearn_rkbs._fit.rows import TrainingRows, canonical, check_weights
from sklearn_rkbs._fit.tasks import Classes, Quantities, Targets
from sklearn_rkbs._linalg.elementwise import submatrix
from sklearn_rkbs._losses import LossChoice
from sklearn_rkbs._solver import Options
from sklearn_rkbs.measures._choice import MeasureChoice, encoding_of
from sklearn_rkbs.regularizers import Regularizer


@dataclass(frozen=True)
class Settings:
    """An estimator's checked parameters."""

    measure: MeasureChoice
    loss: LossChoice
    #: "auto", a number, or a number for each problem.
    alpha: Any
    p: float
    regularizer: Regularizer
    fit_intercept: bool
    options: Options
    n_jobs: int | None
    categorical_features: Any
    #: Whether the squared error takes the place of the loss if most targets are equal.
    loss_is_open: bool = False
    #: Whether p becomes 2 on a large job.
    p_is_open: bool = False
    class_weight: Any = None
    #: Whether decision values are calibrated.
    calibrate: bool = False

    @property
    def precomputed(self) -> bool:
        """Whether X is a kernel matrix."""
        return self.measure.name == "precomputed"


@dataclass(frozen=True)
class Table:
    """Validated inputs where they were, with targets and weights on the host."""

    X: Array
    y: Vector
    #: None if none were given.
    weights: Vector | None
    schema: Schema

    def part(self, rows: Indices, columns: Indices | None) -> Table:
        """Return some rows; of a kernel matrix, some columns too."""
        X = submatrix(self.X, rows, columns)
        weights = None if self.weights is None else self.weights[rows]
        return Table(X, self.y[rows], weights, self.schema.encoded(X.shape[1]))


@dataclass(frozen=True)
class Data:
    """The training data, as given and as distinct rows."""

    table: Table
    targets: Targets
    #: The targets as a matrix of numbers, and the weights with any class weights.
    y: Vector
    weights: Vector
    rows: TrainingRows

    @property
    def problem_rows(self) -> int:
        """The distinct rows, counted once for each target or for each other class."""
        return len(self.rows.y) * self.targets.layout(self.rows)[1].shape[1]


def read(
    estimator: BaseEstimator, settings: Settings, X: Any, y: Any, sample_weight: Any
) -> Data:
    """Validate the arguments of ``fit``, and merge equal rows."""
    if settings.precomputed and is_dask(X):
        raise ValueError(
            'kernel="precomputed" needs its matrix in one place, not a Dask array.'
        )
    classifies = settings.loss.classifies
    X, y, schema = validate_training(
        estimator,
        X,
        y,
        multi_output=not classifies,
        raw=settings.measure.takes_raw_input,
        declared=settings.categorical_features,
        known=encoding_of(settings.measure.kernel),
    )
    if settings.precomputed and X.shape[0] != X.shape[1]:
        raise ValueError(f"A precomputed kernel must be square, got shape {X.shape}.")
    weights = None if sample_weight is None else check_weights(sample_weight, len(y))
    if classifies:
        check_classification_targets(y)
    elif y.dtype != np.float64:
        y = _quantities(y)
    return merge(Table(X, y, weights, schema), settings)


def _quantities(y: Any) -> Vector:
    try:
        return to_host(check_array(y, dtype=float, ensure_2d=False, input_name="y"))
    except ValueError as error:
        raise ValueError(
            f"y must hold numbers for regression ({error}). Convert it, or for class "
            "labels use BanachSVC."
        ) from None


def merge(table: Table, settings: Settings) -> Data:
    """Return a validated table with numbers as targets and equal rows merged."""
    X, weights = table.X, table.weights
    weights = np.ones(len(table.y)) if weights is None else weights
    targets: Targets
    if settings.loss.classifies:
        targets, y, weights = Classes.encode(table.y, weights, settings.class_weight)
    else:
        targets, y = Quantities(), table.y.reshape(len(weights), -1)
    inputs = row_numbers(X) if settings.precomputed else streamed(canonical(X))
    settings.measure.check_size(inputs)
    return Data(table, targets, y, weights, TrainingRows.merge(inputs, y, weights))
