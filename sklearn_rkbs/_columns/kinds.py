"""The kinds of column that X may have, and how each becomes numbers."""

import re
from collections import Counter
from typing import ClassVar

import numpy as np

from sklearn_rkbs._backend.arrays import Vector
from sklearn_rkbs._columns.tables import TICKS_A_DAY, Column, in_fixed_unit

#: The code of a level that the fit has not seen.
UNSEEN = -1.0

_NUMBER = re.compile(
    r"[$€£]?[-+\u2212]?[$€£]?\s?"
    r"(\d+([.,' \xa0]\d{3})*([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?\s?[%$€£]?",
    re.IGNORECASE,
)
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAYS = [
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"(19|20)\d\d[-/](0\d|1[0-2])",
    r"\d\d?/\d\d?/\d\d",
    r"\d\d?[-/.]\d\d?[-/.]\d{4}",
    rf"(\d\d?[-. ]+)?{_MONTH}[-., ]+(\d\d?[, ]+)?\d{{2,4}}",
    r"\d\d?:\d\d(:[\d.]+)?",
]
_DATE = re.compile(rf"({'|'.join(_DAYS)})([ T,].*)?", re.IGNORECASE)
# Text plainly holds numbers or dates if this share of the rows do, judged by so many
# values. But as many whole numbers as this may as well be levels, as in 1, 2 and "3+".
_PLAINLY, _JUDGED, _FEW_LEVELS = 0.8, 2000, 20


class Numbers:
    """Real numbers. A boolean is 0 or 1, which is all that two levels can be."""

    #: Part of stored models.
    name: ClassVar[str] = "numbers"
    #: Whether its numbers are codes, of which only equality counts.
    categorical: ClassVar[bool] = False

    def holds(self, column: Column) -> bool:
        """Tell whether a column in ``fit`` is of this kind."""
        return column.values.dtype.kind in "biuf"

    def accepts(self, column: Column) -> bool:
        """Tell whether a later column can be read as this kind."""
        return self.holds(column._replace(declared=self.categorical))

    def levels(self, column: Column) -> Vector | None:
        """Return what ``read`` needs to know of the training values."""
        return None

    def read(self, column: Column, levels: Vector | None) -> Vector:
        """Return a number for each value, and NaN for a gap."""
        return column.values


class Dates(Numbers):
    """Days since the start of 1970."""

    name = "dates without a time zone"

    def holds(self, column: Column) -> bool:
        return column.values.dtype.kind == "M" and not column.zoned

    def read(self, column: Column, levels: Vector | None) -> Vector:
        """Return days, with the same bits whatever unit the values were in."""
        times = in_fixed_unit(column.values)
        ticks, unit = times.astype(np.int64), np.datetime_data(times.dtype)[0]
        if unit == "generic":
            raise ValueError(f"Column {column.label!r} has durations without a unit.")
        if (day := TICKS_A_DAY[unit]) > np.iinfo(np.int64).max:
            return np.where(column.gaps, np.nan, ticks / float(day))
        # A count of nanoseconds would be rounded on its way to float64. Its parts are
        # not.
        rest = np.fmod(ticks, day)
        return np.where(column.gaps, np.nan, (ticks - rest) // day + rest / day)


class ZonedDates(Dates):
    """Days since the start of 1970 in UTC."""

    name = "dates with a time zone"

    def holds(self, column: Column) -> bool:
        return column.zoned


class Durations(Dates):
    """Days. A month and a year have their mean lengths in the Gregorian calendar."""

    name = "durations"

    def holds(self, column: Column) -> bool:
        return column.values.dtype.kind == "m"


class Codes(Numbers):
    """Categories that are numbers. A level reads as its rank, and a gap as the next."""

    name = "numbers that stand for categories"
    categorical = True

    def holds(self, column: Column) -> bool:
        return column.declared and super().holds(column)

    def levels(self, column: Column) -> Vector:
        return np.unique(column.values[~column.gaps])

    def read(self, column: Column, levels: Vector | None) -> Vector:
        assert levels is not None
        present = ~column.gaps
        codes = np.full(len(present), float(len(levels)))
        codes[present] = self._codes(column.values[present], levels)
        return codes

    def _codes(self, values: Vector, levels: Vector) -> Vector:
        if not len(levels):
            return np.full(len(values), UNSEEN)
        places = np.minimum(np.searchsorted(levels, values), len(levels) - 1)
        codes = np.where(levels[places] == values, places, UNSEEN)
        # Infinity stays, to be refused as in any other column.
        return (
            codes
            if values.dtype == object
            else np.where(np.isinf(values), values, codes)
        )


class Text(Codes):
    """Categories that are text."""

    name = "text"

    def holds(self, column: Column) -> bool:
        return column.values.dtype == object

    def levels(self, column: Column) -> Vector:
        if not column.declared:
            _refuse_written_values(column)
        return super().levels(column)

    def _codes(self, values: Vector, levels: Vector) -> Vector:
        codes = super()._codes(values, levels)
        if len(unseen := np.flatnonzero(codes == UNSEEN)):
            places = folded_levels(levels)
            codes[unseen] = [places.get(_folded(v), UNSEEN) for v in values[unseen]]
        return codes


#: A column is of the first kind that holds it.
KINDS = {
    kind.name: kind
    for kind in (Dates(), ZonedDates(), Durations(), Text(), Codes(), Numbers())
}


def kind_of(column: Column) -> Numbers:
    """Return the kind of a column in ``fit``."""
    for kind in KINDS.values():
        if kind.holds(column):
            return kind
    raise ValueError(
        f"Complex data not supported: column {column.label!r} has the type "
        f"{column.values.dtype}."
    )


def is_written_number(text: str) -> bool:
    """Tell whether the text spells a number, in any common way."""
    return bool(_NUMBER.fullmatch(text.strip()))


def folded_levels(levels: Vector) -> dict[str, int]:
    """Return the code of each level that is plain without its case and outer spaces."""
    folded = [_folded(level) for level in levels]
    counts = Counter(folded)
    return {key: k for k, key in enumerate(folded) if counts[key] == 1}


def _folded(text: str) -> str:
    return text.strip().casefold()


def _refuse_written_values(column: Column) -> None:
    """Raise if the text is plainly numbers or dates, which would all be levels."""
    assert column.rows is not None
    counts, present = np.bincount(column.rows), np.flatnonzero(~column.gaps)
    judged = present[:: -(-len(present) // _JUDGED)]
    texts = np.array([text.strip() for text in column.values[judged]], object)
    for what, pattern, converter in [
        ("dates", _DATE, "pandas.to_datetime"),
        ("numbers", _NUMBER, "pandas.to_numeric, with a point as the decimal mark"),
    ]:
        matches = np.array([bool(pattern.fullmatch(text)) for text in texts])
        found = texts[matches]
        # A column may be mostly a placeholder, and still have many numbers.
        share = max(np.average(matches, weights=counts[judged]), matches.mean())
        few = len(found) <= _FEW_LEVELS and all(t.lstrip("-").isdigit() for t in found)
        if share >= _PLAINLY and not few:
            stray = "" if matches.all() else f" beside {texts[~matches][0]!r}"
            raise ValueError(
                f"Column {column.label!r} of X holds {what} as text, such as "
                f"{found[0]!r}{stray}. Convert it, as with {converter}. If its values "
                "are categories, list it in categorical_features."
            )
