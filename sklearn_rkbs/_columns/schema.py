"""What a fit records of the columns of X, and reading later input in the same way."""

import copy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import check_array, check_X_y
from sklearn.utils.validation import validate_data

from sklearn_rkbs._backend.arrays import Vector
from sklearn_rkbs._columns.kinds import KINDS, Numbers, is_written_number, kind_of
from sklearn_rkbs._columns.tables import Column, columns_of, is_numeric, is_opaque

_NO_Y = "no_validation"
# Beside the prediction of more rows than this, scikit-learn's checks cost little.
_FEW_ROWS = 64
_GAPS_IN_Y = "Input y contains NaN or other gaps. Drop those rows."
_ADVICE = (
    'kernel="auto", without a gamma, takes categories and gaps in BanachKernelRidge, '
    "BanachRegressor and BanachSVC. Otherwise encode or impute them first."
)


@dataclass(frozen=True)
class Schema:
    """The columns of the training input."""

    width: int
    names: Vector | None = None
    #: The name of the kind of each column that is not plain numbers, by its position.
    #: None in a model from before kinds were recorded.
    kinds: dict[int, str] | None = field(default_factory=dict)
    #: The sorted levels of each categorical column.
    levels: dict[int, Vector] = field(default_factory=dict)
    #: Whether the model takes categories and gaps.
    raw: bool = False

    @classmethod
    def of(cls, estimator: BaseEstimator) -> Schema:
        """Return that of a fitted estimator."""
        state = vars(estimator)
        encoding = state.get("_encoding", {"kinds": None})
        return cls(state["n_features_in_"], state.get("feature_names_in_"), **encoding)

    @property
    def encoding(self) -> dict[str, Any]:
        """What turns columns into numbers, in a form that can be stored."""
        return {"kinds": self.kinds, "levels": self.levels, "raw": self.raw}

    @property
    def categorical(self) -> Vector:
        """Mark the columns that are read as codes."""
        return np.isin(np.arange(self.width), list(self.levels))

    def attributes(self) -> dict[str, Any]:
        """Return the record as fitted attributes."""
        named = {} if self.names is None else {"feature_names_in_": self.names}
        return {"n_features_in_": self.width, "_encoding": self.encoding, **named}

    def encoded(self, width: int) -> Schema:
        """Return the record of the numbers that this input is read as."""
        levels = {k: np.arange(len(v), dtype=float) for k, v in self.levels.items()}
        return Schema(width, None, {}, levels, self.raw)

    def read(self, estimator: BaseEstimator, X: Any, **options: Any) -> Any:
        """Return the input of a fitted estimator as checked numbers."""
        if self._is_plain(X):  # The full checks would take longer than a prediction.
            return X
        return self._validated(estimator, X, _NO_Y, False, options)

    def _is_plain(self, X: Any) -> bool:
        """Tell whether X is a few rows that need no conversion, error or warning."""
        return (
            type(X) is np.ndarray
            and X.dtype == np.float64
            and X.shape[1:] == (self.width,)
            and 0 < len(X) <= _FEW_ROWS
            and self.names is None
            and not self.kinds
            and bool(np.isfinite(X).all())
        )

    def numbers(self, columns: list[Column]) -> Vector:
        """Return the columns as a matrix of numbers, unchecked."""
        return np.column_stack([self._read(k, each) for k, each in enumerate(columns)])

    def _validated(
        self,
        estimator: BaseEstimator,
        X: Any,
        y: Any,
        reset: bool,
        options: dict[str, Any],
        columns: list[Column] | None = None,
    ) -> Any:
        """Do as ``validate_data`` does, on the numbers that X is read as."""
        options = {"ensure_all_finite": "allow-nan" if self.raw else True, **options}
        if columns is None:
            columns = _table(X, self.names, needed=bool(self.kinds))
        try:
            if not columns:
                return validate_data(estimator, X, y, reset=reset, **options)
            # Only X itself has the names of the columns.
            validate_data(estimator, X, y, reset=reset, skip_check_array=True)
            numbers = self.numbers(columns)
            if isinstance(y, str):
                return check_array(numbers, input_name="X", **options)
            return check_X_y(numbers, y, estimator=estimator, **options)
        except ValueError as error:
            if str(error).startswith("Input X contains") and not is_opaque(X):
                self._refuse_cells(columns or columns_of(X, self.names))
            if str(error).startswith("Input y contains NaN"):
                raise ValueError(_GAPS_IN_Y) from None
            raise

    def _refuse_cells(self, columns: list[Column]) -> None:
        """Raise for the first column with infinity, or a gap that is not allowed."""
        for k, column in enumerate(columns):
            values, where = self._read(k, column), f"column {column.label!r}"
            if np.isinf(values).any():
                raise ValueError(
                    f"Input X contains infinity, in {where}. If it stands for a "
                    "missing value, make it NaN."
                ) from None
            if np.isnan(values).any() and not self.raw:
                gap = "NaT" if column.values.dtype.kind in "mM" else "a gap"
                message = f"Input X contains NaN: {where} has {gap}. {_ADVICE}"
                raise ValueError(message) from None

    def _read(self, k: int, column: Column) -> Vector:
        name = (self.kinds or {}).get(k, Numbers.name)
        kind, levels = KINDS[name], self.levels.get(k)
        if column.gaps.all():  # Such a column has no kind to speak of.
            gap = len(self.levels[k]) if kind.categorical else np.nan
            values = np.full(len(column.values), gap, np.float64)
        elif kind.accepts(column):
            values = kind.read(column, levels)
        elif column.values.dtype == object and name == Numbers.name and not self.raw:
            values = _parsed(column)
        else:
            raise ValueError(self._change_of_kind(column, kind))
        return values if column.rows is None else values[column.rows]

    def _change_of_kind(self, column: Column, fitted: Numbers) -> str:
        values = column.values[~column.gaps]
        example = values[0]
        if isinstance(example, str):  # One word turns a column of numbers into text.
            example = repr(min(values, key=is_written_number))
        found = f"Column {column.label!r} of X holds {kind_of(column).name}"
        if self.kinds is None:
            return (
                f"{found}, but this model was stored by a release that read them as "
                "integers and did not record their unit. Fit it again, or pass "
                "integers in the unit of its training data."
            )
        return (
            f"{found}, but it held {fitted.name} in fit. Convert its values, such as "
            f"{example}, to what they were there."
        )


def read_training(
    estimator: BaseEstimator,
    X: Any,
    y: Any = _NO_Y,
    *,
    raw: bool = False,
    declared: Any = None,
    known: dict[str, Any] | None = None,
    **options: Any,
) -> tuple[Any, Schema]:
    """Return what ``validate_data`` does, read as numbers, and the record of X.

    With ``raw``, X may have categories and gaps; ``declared`` is
    ``categorical_features``. ``known`` is the encoding that X must be read in.
    """
    if not (y is None or isinstance(y, str) or is_numeric(y)):
        if any(column.gaps.any() for column in columns_of(y)):
            raise ValueError(_GAPS_IN_Y)
        if not is_classifier(estimator):
            refuse_times(y, "y")
    declared = (
        None if isinstance(declared, str) and declared == "from_dtype" else declared
    )
    if declared is not None and not raw:
        raise ValueError(f"categorical_features needs a learned kernel. {_ADVICE}")
    columns = _table(X, None, declared is not None or bool(known and known["kinds"]))
    schema = Schema(0, **known) if known else infer(columns, raw, declared)
    # scikit-learn records the columns on the estimator, which a failed fit must spare.
    reader = copy.copy(estimator)
    result = schema._validated(reader, X, y, True, options, columns)
    names = vars(reader).get("feature_names_in_")
    return result, replace(schema, width=reader.n_features_in_, names=names)


def infer(columns: list[Column], raw: bool = False, declared: Any = None) -> Schema:
    """Return the record of these columns, without their names."""
    marks, kinds, levels = _marked(columns, declared), {}, {}
    for k, column in enumerate(columns):
        column = column._replace(declared=raw and (column.declared or marks[k]))
        kind = kind_of(column)
        if marks[k] and not kind.categorical:
            raise ValueError(
                f"categorical_features lists column {column.label!r}, which holds "
                f"{kind.name}. Convert it to text to have a level for each value."
            )
        if kind.name != Numbers.name and (raw or not kind.categorical):
            kinds[k] = kind.name
            if (found := kind.levels(column)) is not None:
                levels[k] = found
    return Schema(len(columns), None, kinds, levels, raw)


def refuse_times(values: Any, name: str) -> None:
    """Raise if there are dates or durations where only numbers have a meaning."""
    columns = [] if is_numeric(values) else columns_of(values)
    if any(column.values.dtype.kind in "mM" for column in columns):
        raise ValueError(
            f"{name} holds dates or durations, but must hold numbers. Convert it to a "
            "unit of your choice, as in (dates - start) / np.timedelta64(1, 'D')."
        )


def _table(X: Any, names: Vector | None, needed: bool) -> list[Column]:
    """Return the columns of X; none if scikit-learn is to read it, or to refuse it."""
    if getattr(X, "columns", None) is not None and not len(X.columns):
        raise ValueError("X has no columns. To use its index, pass X.reset_index().")
    if not needed and is_numeric(X):
        return []
    if is_opaque(X):
        raise ValueError(
            "Categories and dates need a data frame or a NumPy array, but X is a "
            f"{type(X).__name__}."
        )
    shape = X.shape if hasattr(X, "shape") else np.shape(np.asarray(X, dtype=object))
    if len(shape) < 2:
        raise ValueError(
            f"X must be a 2D array or a data frame, got {type(X).__name__} of shape "
            f"{shape}. Reshape your data: take one row of a frame as X.iloc[[0]], and "
            "turn a dict or one column into a DataFrame."
        )
    return columns_of(X, names) if len(shape) == 2 and all(shape) else []


def _parsed(column: Column) -> Vector:
    """Return text as the numbers that it spells, as scikit-learn's kernels read it."""
    if column.nested:
        raise TypeError(
            f"Column {column.label!r} of X holds such things as lists or dicts, but "
            "each argument must be a string or a number."
        )
    try:
        return column.values.astype(np.float64)
    except ValueError as error:
        raise ValueError(f"Column {column.label!r} of X: {error}. {_ADVICE}") from None


def _marked(columns: list[Column], declared: Any) -> Vector:
    """Return ``categorical_features`` as a mask."""
    marks, given = (
        np.zeros(len(columns), bool),
        np.asarray([] if declared is None else declared),
    )
    if given.dtype == bool and given.shape == marks.shape:
        return given
    if given.ndim != 1 or (given.size and given.dtype.kind not in "iuOU"):
        raise ValueError(
            "categorical_features must be 'from_dtype', or the names or positions of "
            f"columns, or a mask of all {len(columns)}, got {declared!r}."
        )
    labels = [column.label for column in columns]
    for item in given.tolist():
        if item in labels if isinstance(item, str) else 0 <= item < len(labels):
            marks[labels.index(item) if isinstance(item, str) else item] = True
        else:
            raise ValueError(
                f"categorical_features lists {item!r}, but X has no such column."
            )
    return marks
