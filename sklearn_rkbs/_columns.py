"""The kinds of column that X may have, and reading each as numbers.

An estimator calls ``validate_columns`` wherever it would call scikit-learn's
``validate_data``. Code without an estimator calls ``refuse_times``.
"""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import check_array, check_X_y
from sklearn.utils.validation import validate_data

#: The name of the kind of each column that does not hold numbers, by its position.
Kinds: TypeAlias = dict[int, str]

_NO_Y = "no_validation"
_TICKS_A_DAY = {
    unit: 86_400 * 1000**k
    for k, unit in enumerate(["s", "ms", "us", "ns", "ps", "fs", "as"])
}


@dataclass(frozen=True)
class Schema:
    """What validation has recorded of the columns of the training input."""

    width: int
    names: NDArray[Any] | None
    kinds: Kinds

    @classmethod
    def of(cls, reader: BaseEstimator) -> "Schema":
        """Return the record of an estimator that has just validated with ``reset``."""
        kinds, names = fitted_columns(reader)
        return cls(reader.n_features_in_, names, kinds or {})

    def of_numbers(self, width: int) -> "Schema":
        """Return the record of input that has been read as numbers already."""
        return Schema(width, None, {})

    def attributes(self) -> dict[str, Any]:
        """Return the record as fitted attributes."""
        named = {} if self.names is None else {"feature_names_in_": self.names}
        return {"n_features_in_": self.width, "_column_kinds": self.kinds, **named}


class Column(NamedTuple):
    """The values of a column, as NumPy holds them."""

    label: Any
    values: NDArray[Any]
    #: Whether the values are dates in UTC that had a time zone.
    zoned: bool = False


class Numbers:
    """A column that scikit-learn converts. The other kinds override both methods."""

    name: ClassVar[str] = "numbers"

    def holds(self, column: Column) -> bool:
        """Tell whether the column is of this kind."""
        return True

    def read(self, column: Column) -> NDArray[Any]:
        """Return a number for each row."""
        return column.values


class Dates(Numbers):
    """Days since the start of 1970."""

    name = "dates without a time zone"

    def holds(self, column: Column) -> bool:
        return column.values.dtype.kind == "M" and not column.zoned

    def read(self, column: Column) -> NDArray[Any]:
        return _days(column)


class ZonedDates(Dates):
    """Days since the start of 1970 in UTC."""

    name = "dates with a time zone"

    def holds(self, column: Column) -> bool:
        return column.zoned


class Durations(Numbers):
    """Days. A month and a year have their mean lengths in the Gregorian calendar."""

    name = "durations"

    def holds(self, column: Column) -> bool:
        return column.values.dtype.kind == "m"

    def read(self, column: Column) -> NDArray[Any]:
        return _days(column)


# A column is of the first kind that holds it. The names are part of stored models.
_KINDS = (Dates(), ZonedDates(), Durations(), Numbers())


def validate_columns(
    estimator: BaseEstimator, X: Any, y: Any = _NO_Y, reset: bool = True, **options: Any
) -> Any:
    """Do as ``validate_data`` does, and read every kind of column as numbers.

    With ``reset`` the estimator records the kinds, and without it they must match.
    """
    has_y = not (y is None or isinstance(y, str))
    if has_y and not is_classifier(estimator):
        refuse_times(y, "y")
    numbers, kinds = as_numbers(X)
    if kinds:  # Only X itself has the names of the columns.
        checks = {"estimator": estimator, **options}
        result = (
            check_X_y(numbers, y, **checks)
            if has_y
            else check_array(numbers, input_name="X", **checks)
        )
        validate_data(estimator, X, y, reset=reset, skip_check_array=True)
    else:
        result = validate_data(estimator, X, y, reset=reset, **options)
    if reset:
        estimator._column_kinds = kinds
    else:
        check_kinds(kinds, *fitted_columns(estimator))
    return result


def as_numbers(X: Any, labels: Sequence[Any] | None = None) -> tuple[Any, Kinds]:
    """Return X with numbers in every column, unchecked, and the kinds that it had."""
    columns = _columns(X, labels)
    found = [next(kind for kind in _KINDS if kind.holds(each)) for each in columns]
    kinds = {k: kind.name for k, kind in enumerate(found) if kind.name != Numbers.name}
    if not kinds:
        return X, kinds
    numbers = [kind.read(column) for kind, column in zip(found, columns, strict=True)]
    flat = len(X.shape) == 1 if hasattr(X, "shape") else np.ndim(X) == 1
    return numbers[0] if flat else np.column_stack(numbers), kinds


def fitted_columns(estimator: BaseEstimator) -> tuple[Kinds | None, Any]:
    """Return the kinds and the names that a fit recorded, each None if it has none."""
    state = vars(estimator)
    return state.get("_column_kinds"), state.get("feature_names_in_")


def check_kinds(kinds: Kinds, fitted: Kinds | None, labels: Any) -> None:
    """Raise unless each column is of the kind that it was in the fit."""
    known = fitted or {}
    if kinds == known:
        return
    k = min(k for k, _ in kinds.items() ^ known.items())
    found = f"Column {k if labels is None else labels[k]!r} of X holds "
    found += kinds.get(k, Numbers.name)
    if fitted is None:
        raise ValueError(
            f"{found}, but this model was stored by a release that read them as "
            "integers and did not record their unit. Fit it again, or pass integers in "
            "the unit of its training data."
        )
    raise ValueError(f"{found}, but it held {known.get(k, Numbers.name)} in fit.")


def refuse_times(values: Any, name: str) -> None:
    """Raise if there are dates or durations where only numbers have a meaning."""
    if any(column.values.dtype.kind in "mM" for column in _columns(values)):
        raise ValueError(
            f"{name} holds dates or durations, but must hold numbers. Convert it to a "
            "unit of your choice, as in (dates - start) / np.timedelta64(1, 'D')."
        )


def _columns(X: Any, labels: Sequence[Any] | None = None) -> list[Column]:
    """Return the columns of a table or a vector; none if its type shows numbers."""
    if getattr(getattr(X, "dtype", None), "kind", "") in ("f", "i", "u", "b"):
        return []
    if isinstance(X, list | tuple | np.ndarray):
        return _of_array(X, labels)
    table = nw.from_native(X, pass_through=True, allow_series=True)
    if isinstance(table, nw.Series):
        return [_of_series(table)]
    if isinstance(table, nw.DataFrame):
        types = table.schema.dtypes()
        plain = all(each.is_numeric() or each == nw.Boolean for each in types)
        return [] if plain else [_of_series(each) for each in table.iter_columns()]
    on_device = hasattr(X, "__dlpack__")
    return [] if on_device else _of_array(X, labels)


def _of_array(X: Any, labels: Sequence[Any] | None) -> list[Column]:
    array = np.asarray(X)
    if array.dtype.kind not in "mMO" or array.ndim not in (1, 2):
        return []
    if isinstance(X, list | tuple):  # NumPy would give all the cells one type.
        cells = [X] if array.ndim == 1 else zip(*X, strict=True)
        vectors = [np.fromiter(each, object) for each in cells]
    else:
        vectors = [array] if array.ndim == 1 else list(array.T)
    return [
        _typed(Column(k if labels is None else labels[k], values))
        for k, values in enumerate(vectors)
    ]


def _of_series(series: Any) -> Column:
    zoned = getattr(series.dtype, "time_zone", None) is not None
    if zoned:
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    return _typed(Column(series.name, series.to_numpy(), zoned))


def _typed(column: Column) -> Column:
    """Return a column of date or duration objects as NumPy's own dates or durations."""
    times = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)
    if column.values.dtype != object or not any(
        issubclass(cls, times) for cls in set(map(type, column.values))
    ):
        return column
    cells = [_numpy_time(value, column.label) for value in column.values]
    if len({(type(time), zoned) for time, zoned in cells}) > 1:
        raise ValueError(
            f"Column {column.label!r} mixes dates with durations, or dates that have a "
            "time zone with dates that have none."
        )
    fixed = [_in_fixed_unit(time) for time, _ in cells]
    values = np.array(fixed, f"{fixed[0].dtype.kind}8[us]")
    # Nanoseconds reach only 292 years from 1970, and a sentinel may be in 9999.
    if (np.abs(values.astype(np.int64)) < np.iinfo(np.int64).max // 1000).all():
        values = np.array(fixed)
    return Column(column.label, values, cells[0][1])


def _numpy_time(value: Any, label: Any) -> tuple[Any, bool]:
    """Return a date, in UTC, or a duration, and whether it had a time zone."""
    zoned = getattr(value, "tzinfo", None) is not None
    if isinstance(value, np.datetime64 | np.timedelta64):
        return value, zoned
    # Only NaT differs from itself.
    if not isinstance(value, datetime.date | datetime.timedelta) or value != value:
        raise ValueError(
            f"Column {label!r} has {value!r} among dates or durations. Fill or drop "
            "such rows."
        )
    if hasattr(value, "to_numpy"):  # Those of pandas have nanoseconds.
        return value.to_numpy(), zoned
    if isinstance(value, datetime.timedelta):
        return np.timedelta64(value), zoned
    if zoned and isinstance(value, datetime.datetime):
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.datetime64(value), zoned


def _in_fixed_unit(times: Any) -> Any:
    """Return times in seconds, or in their own unit if that is finer."""
    unit = np.datetime_data(times.dtype)[0]
    if unit == "generic":
        return times
    return times.astype(f"{times.dtype.kind}8[{unit if unit in _TICKS_A_DAY else 's'}]")


def _days(column: Column) -> NDArray[np.float64]:
    """Return times in days, with the same bits whatever unit they were in."""
    if np.isnat(column.values).any():
        raise ValueError(
            f"Column {column.label!r} has NaT among dates or durations. Fill or drop "
            "such rows."
        )
    times = _in_fixed_unit(column.values)
    ticks, unit = times.astype(np.int64), np.datetime_data(times.dtype)[0]
    if unit == "generic":
        raise ValueError(f"Column {column.label!r} has durations without a unit.")
    if (day := _TICKS_A_DAY[unit]) > np.iinfo(np.int64).max:
        return ticks / float(day)
    # A count of nanoseconds would be rounded on its way to float64. Its parts are not.
    rest = np.fmod(ticks, day)
    return (ticks - rest) // day + rest / day
