"""Gathering lines into cycles: a fundamental frequency and its harmonics."""

from dataclasses import dataclass, replace

import numpy as np

from sklearn_rkbs._backend.arrays import Indices, Vector
from sklearn_rkbs.measures.learned._cycles.search import (
    CALENDAR,
    EXPECTED_HARMONICS,
    EXPECTED_REPEATS,
    Axis,
    Line,
)
from sklearn_rkbs.measures.periodic import MONTH, Lines, MonthTotals

# The Cramer-Rao bound on a frequency, in cycles per span, is this over the root of the
# line's gain. A harmonic lies within so many of those of its place.
_BOUND, _ERRORS = 6**0.5 / (2 * np.pi), 4.0
# Beyond this gain, as without noise, the search limits the precision.
_MOST_GAIN = 1e7
# A phase that drifts moves a line further. One of the calendar gets so many errors, up
# to this many cycles per span; and no line gets more than the last.
_CALENDAR_ERRORS, _CALENDAR_SLACK, _MOST_SLACK = 16.0, 0.25, 0.5
# The strongest line of a cycle is at most this harmonic.
_HIGHEST_DIVISOR = 12
# Enough for single days of the year, or for the half hours of a week.
_MOST_HARMONICS = 183
# The powers of a day's level and of the harmonics of a week with a weekend.
_WEEK = (1.0, 1.0, 0.2, 0.1)


@dataclass(frozen=True)
class Cycle:
    """Lines that grow and drift alike: harmonics, or tones that have none."""

    #: In cycles per span of the axis.
    frequencies: Vector
    #: The power of each that the search found, and 0 for the others.
    powers: Vector
    harmonic: bool
    #: Whether it follows calendar months.
    calendar: bool
    kind: type[Lines] = Lines

    def as_found(self) -> Cycle:
        """Return the cycle with only the lines that the search found."""
        at = self.powers > 0
        return replace(self, frequencies=self.frequencies[at], powers=self.powers[at])


def trading_days(axis: Axis) -> Cycle | None:
    """Return the week that monthly totals may hide; None for other dates."""
    if not axis.monthly or axis.highest * 3 * MONTH < axis.span:
        return None
    frequencies = axis.span / 7 * np.arange(len(_WEEK))
    return Cycle(frequencies, np.array(_WEEK), False, False, MonthTotals)


def gather(axis: Axis, lines: list[Line]) -> list[Cycle]:
    """Return the cycles that the lines belong to."""
    table = np.array([(line.frequency, line.power, line.gain) for line in lines])
    table = table[np.argsort(-table[:, 1])]
    table[:, 2] = _BOUND / np.sqrt(table[:, 2].clip(1, _MOST_GAIN))
    cycles, tones = [], []
    for period in CALENDAR if axis.dates else []:
        fundamental, (frequencies, _, errors) = axis.span / period, table.T
        slack = np.minimum(_CALENDAR_ERRORS * errors, _CALENDAR_SLACK)
        slack = np.maximum(slack, _ERRORS * errors)
        members = _members(frequencies, fundamental, slack, EXPECTED_HARMONICS)
        if len(members) and fundamental >= EXPECTED_REPEATS:
            # Once the cycle is certain, whatever is not resolved from it is its own.
            members = _members(frequencies, fundamental, _MOST_SLACK, _MOST_HARMONICS)
            calendar = axis.monthly or period == MONTH
            cycles.append(_cycle(axis, fundamental, table[members], calendar))
            table = np.delete(table, members, axis=0)
    while len(table):
        fundamental, members = _family(table[:, 0], table[:, 2])
        if len(members) > 1:
            cycles.append(_cycle(axis, fundamental, table[members], axis.monthly))
        else:
            tones.append(table[0])
        table = np.delete(table, members, axis=0)
    if tones:
        frequencies, powers, _ = np.transpose(tones)
        cycles.append(Cycle(frequencies, powers, False, axis.monthly))
    return cycles


def _members(
    frequencies: Vector, fundamental: float, slack: Vector | float, first: int
) -> Indices:
    """Return the lines at harmonics, from ``first`` or below up to a wide break.

    Far up, any frequency is near some harmonic by chance.
    """
    orders = np.maximum(np.rint(frequencies / fundamental), 1)
    near = np.abs(frequencies - orders * fundamental) < np.minimum(slack, _MOST_SLACK)
    members = np.flatnonzero(near & (orders <= _MOST_HARMONICS))
    members = members[np.argsort(orders[members])]
    limits = np.append(first, 2 * orders[members] + 2)[:-1]
    return members[np.logical_and.accumulate(orders[members] <= limits)]


def _family(frequencies: Vector, errors: Vector) -> tuple[float, Indices]:
    """Return the fundamental that explains the first line and most others."""
    best, most = (frequencies[0], np.zeros(1, np.intp)), 1
    slack = _ERRORS * np.hypot(errors, errors[0] * frequencies / frequencies[0])
    # The line may be a high harmonic of a lower one.
    divisors = np.rint(frequencies[0] / frequencies).clip(1, _MOST_HARMONICS)
    for divisor in np.union1d(divisors, np.arange(1, _HIGHEST_DIVISOR + 1)):
        fundamental = frequencies[0] / divisor
        members = _members(frequencies, fundamental, slack, EXPECTED_HARMONICS)
        if 0 not in members or fundamental < EXPECTED_REPEATS:
            continue
        orders = np.rint(frequencies[members] / fundamental)
        # A fundamental that was not seen needs one more line to speak for it.
        if (count := len(members) - (orders[0] > 1)) > most:
            weights = orders / errors[members] ** 2
            fundamental = weights @ frequencies[members] / (weights @ orders)
            best, most = (fundamental, members), count
    return best


def _cycle(axis: Axis, fundamental: float, table: Vector, calendar: bool) -> Cycle:
    """Return all the harmonics that the times resolve, with the powers of the table."""
    orders = np.maximum(np.rint(table[:, 0] / fundamental), 1).astype(np.intp)
    count = int(min((axis.highest + _MOST_SLACK) / fundamental, _MOST_HARMONICS))
    powers = np.bincount(orders - 1, table[:, 1], count)
    return Cycle(fundamental * np.arange(1, len(powers) + 1), powers, True, calendar)
