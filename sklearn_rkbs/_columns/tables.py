"""The columns of an array, a list or a data frame, as NumPy holds them."""

import datetime
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from sklearn_rkbs._backend.arrays import Indices, Vector

#: How many of each of NumPy's units make a day.
TICKS_A_DAY = {
    unit: 86_400 * 1000**k
    for k, unit in enumerate(["s", "ms", "us", "ns", "ps", "fs", "as"])
}
_TIMES = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)
_NUMBERS = (Real, Decimal, np.bool_)


class Column(NamedTuple):
    """Numbers, dates, durations or text as objects. A gap is NaN, NaT or None."""

    label: Any
    values: Vector
    #: Where ``values`` are the distinct ones, the place of each row's among them.
    rows: Indices | None = None
    #: Whether the values are dates in UTC that had a time zone.
    zoned: bool = False
    #: Whether its type, or the user, says that the values are categories.
    declared: bool = False
    #: Whether the text stands for such things as lists or dicts.
    nested: bool = False

    @property
    def gaps(self) -> Vector:
        """Mark the values that are missing."""
        if self.values.dtype == object:
            return np.equal(self.values, None)  # type: ignore[call-overload]
        return np.isnan(self.values)


def is_numeric(X: Any) -> bool:
    """Tell whether the type of a table or a vector shows that it holds only numbers."""
    if getattr(getattr(X, "dtype", None), "kind", "") in ("f", "i", "u", "b"):
        return True
    if (table := _narwhals(X)) is not None:
        types = [table.dtype] if isinstance(table, nw.Series) else table.schema.dtypes()
        return all(each.is_numeric() or each == nw.Boolean for each in types)
    return is_opaque(X) or np.asarray(X).dtype.kind in "fiubc"


def is_opaque(X: Any) -> bool:
    """Tell whether X is sparse or of another array library, and so not taken apart."""
    on_device = hasattr(X, "__dlpack__") and not isinstance(X, np.ndarray)
    return on_device or sparse.issparse(X)


def columns_of(X: Any, labels: Any = None) -> list[Column]:
    """Return the columns of a table or a vector; none if it is neither."""
    if (table := _narwhals(X)) is not None:
        each = [table] if isinstance(table, nw.Series) else table.iter_columns()
        return [_of_series(series) for series in each]
    array = np.asarray(X)
    if array.ndim not in (1, 2):
        return []
    if isinstance(X, list | tuple):  # NumPy would give all the cells one type.
        cells = [X] if array.ndim == 1 else zip(*X, strict=True)
        vectors = [np.fromiter(each, object) for each in cells]
    else:
        vectors = [array] if array.ndim == 1 else list(array.T)
    if labels is None or len(labels) != len(vectors):
        labels = range(len(vectors))
    return list(map(_typed, labels, vectors, strict=True))


def in_fixed_unit(times: Any) -> Any:
    """Return times in seconds, or in their own unit if that is finer."""
    unit = np.datetime_data(times.dtype)[0]
    if unit == "generic":
        return times
    return times.astype(f"{times.dtype.kind}8[{unit if unit in TICKS_A_DAY else 's'}]")


def as_text(value: Any) -> str:
    """Return a value as a level. A whole number is the same whatever its type."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    whole = isinstance(value, float | np.floating) and value.is_integer()
    return str(int(value) if whole else value)


def _narwhals(X: Any) -> Any:
    if isinstance(X, list | tuple | np.ndarray):
        return None
    table = nw.from_native(X, pass_through=True, allow_series=True)
    return table if isinstance(table, nw.DataFrame | nw.Series) else None


def _of_series(series: Any) -> Column:
    dtype = series.dtype
    zoned = getattr(dtype, "time_zone", None) is not None
    if zoned:
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    # An Arrow dictionary loses its gaps on the way to NumPy, and not to a list.
    declared = dtype in (nw.Categorical, nw.Enum)
    values = np.fromiter(series.to_list(), object) if declared else series.to_numpy()
    column = _typed(series.name, values)
    return column._replace(zoned=zoned or column.zoned, declared=declared)


def _typed(label: Any, values: Vector) -> Column:
    """Return a column of objects in the type that its values have in common."""
    if values.dtype.kind not in "OUST":
        return Column(label, values)
    cells = values.tolist()
    try:
        places = {value: k for k, value in enumerate(dict.fromkeys(cells))}
    except TypeError:  # Such as lists, which count as their text.
        texts = np.array([as_text(value) for value in cells], object)
        return _typed(label, texts)._replace(nested=True)
    rows = np.fromiter(map(places.__getitem__, cells), np.intp, len(cells))
    distinct = [None if _is_gap(value) else value for value in places]
    types = set(map(type, distinct)) - {type(None)}
    if any(issubclass(cls, _TIMES) for cls in types):
        return _times(label, distinct)._replace(rows=rows)
    if all(issubclass(cls, _NUMBERS) for cls in types):
        return Column(label, np.array(distinct, np.float64), rows)
    levels = [value if value is None else as_text(value) for value in distinct]
    return Column(label, np.array(levels, object), rows)


def _is_gap(value: Any) -> bool:
    # NaN and NaT differ from themselves, and pandas' NA does not know.
    same = value == value
    return value is None or not (isinstance(same, bool | np.bool_) and same)


def _times(label: Any, values: list[Any]) -> Column:
    """Return date or duration objects as NumPy's own dates or durations."""
    cells = [_numpy_time(value, label) for value in values if value is not None]
    if len({(type(time), zoned) for time, zoned in cells}) > 1:
        raise ValueError(
            f"Column {label!r} mixes dates with durations, or dates that have a time "
            "zone with dates that have none."
        )
    fixed = [in_fixed_unit(time) for time, _ in cells]
    times = np.array(fixed, f"{fixed[0].dtype.kind}8[us]")
    # Nanoseconds reach only 292 years from 1970, and a sentinel may be in 9999.
    if (np.abs(times.astype(np.int64)) < np.iinfo(np.int64).max // 1000).all():
        times = np.array(fixed)
    column = np.full(len(values), "NaT", times.dtype)
    column[[value is not None for value in values]] = times
    return Column(label, column, zoned=cells[0][1])


def _numpy_time(value: Any, label: Any) -> tuple[Any, bool]:
    """Return a date, in UTC, or a duration, and whether it had a time zone."""
    zoned = getattr(value, "tzinfo", None) is not None
    if isinstance(value, np.datetime64 | np.timedelta64):
        return value, zoned
    if not isinstance(value, _TIMES):
        raise ValueError(
            f"Column {label!r} has {value!r} among dates or durations. Convert it, or "
            "make it NaT."
        )
    if hasattr(value, "to_numpy"):  # Those of pandas have nanoseconds.
        return value.to_numpy(), zoned
    if isinstance(value, datetime.timedelta):
        return np.timedelta64(value), zoned
    if zoned and isinstance(value, datetime.datetime):
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.datetime64(value), zoned
