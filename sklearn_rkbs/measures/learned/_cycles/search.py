"""The spectral lines of a target along one column.

Lines are added at the peaks of the residual's periodogram, for as long as they raise
the likelihood by more than the best of so many frequencies would by chance. After each
round all of them slide to their best frequencies. Last comes a comb of harmonics that
are each too faint.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sklearn_rkbs._backend.arrays import TINY, Indices, Vector
from sklearn_rkbs.measures.learned._cycles.background import (
    Background,
    best_comb,
    local_levels,
)
from sklearn_rkbs.measures.periodic import MONTH, YEAR, calendar_days

#: The periods, in days, that dates are expected to have.
CALENDAR = (1.0, 7.0, MONTH, YEAR)
#: A period must fit into the data so many times: one of those, and any other.
EXPECTED_REPEATS, _REPEATS = 1.8, 2.8
# Within this factor of so few, a smooth curve passes for a wave: a line costs twice.
_FEW_REPEATS = 1.5
#: So many harmonics of an expected period are expected too.
EXPECTED_HARMONICS = 4
# A column with fewer distinct values is as well served by a level for each.
_FEWEST_DATES, _FEWEST_NUMBERS = 12, 24
#: The bulk of a column lies between these quantiles, and far values a bulk beyond.
BULK = (0.1, 0.9)
# Off a grid, frequencies are sought up to this many cycles for each row; where rows
# come in bursts, up to the second. So many cycles in all are always cheap enough.
_CYCLES_A_ROW, _MOST_CYCLES_A_ROW, _CHEAP_CYCLES = 2, 16, 2048
# Dates are monthly if their places in the month differ by less than this share.
_MONTHLY = 0.1
# The log likelihood that a line must add beyond the logarithm of the number of
# frequencies tried; and in all at an expected frequency. Noise then gives a line in
# under one search of a hundred.
_MARGIN, _EXPECTED_COST = 9.0, 8.5
# A peak is tried if the periodogram promises this share of its cost, and this share of
# the best peak. Lower ones may be its leakage.
_PROMISE, _ROUND_SHARE = 0.5, 0.1
# Lines hide each other as noise does. So one that gains this share of its cost is taken
# on trial, until those on trial owe so many costs.
_ON_TRIAL, _MOST_DEBT = 0.5, 2.5
_MOST_ROUNDS, _LINES_A_ROUND, _MOST_LINES, _ROWS_A_LINE = 12, 16, 96, 8
# Among peaks that are equal to this share, the higher are aliases of the lowest.
_ALIAS = 0.9
# Lines are resolved from this many cycles per span apart. Within the second distance
# of a line with so many times its power, a peak is that line's drift.
_RESOLVED, _SIDEBAND, _SIDEBAND_POWER = 0.9, 2.5, 10.0
# A line with less than this share of the strongest's power is an error in fitting it.
_FAINTEST = 1e-6
# At half the rate of a grid a sine vanishes, but for this share of jitter.
_DEGENERATE = 1e-3
# A step in frequency is at most this many cycles per span.
_LONGEST_STEP = 0.25
# Lines have settled once a step adds less log likelihood than this.
_SETTLED = 0.05


@dataclass(frozen=True)
class Axis:
    """The distinct values of a column, as times that span 1 around 0."""

    times: Vector
    #: The rows that are used, and the time of each.
    rows: Indices
    places: Indices
    origin: float
    span: float
    #: The range of frequencies, in cycles per span.
    lowest: float
    highest: float
    dates: bool
    #: Whether the times are on the clock of calendar months.
    monthly: bool

    @classmethod
    def of(cls, column: Vector, dates: bool) -> Self | None:
        """Return the axis; None if the column has too few values to show a cycle."""
        values = np.unique(column[~np.isnan(column)])
        if len(values) < (_FEWEST_DATES if dates else _FEWEST_NUMBERS):
            return None
        low, high = values[(np.multiply(BULK, len(values))).astype(np.intp)]
        rows = np.flatnonzero((column >= 2 * low - high) & (column <= 2 * high - low))
        values, places = np.unique(column[rows], return_inverse=True)
        origin, span = (values[0] + values[-1]) / 2, values[-1] - values[0]
        monthly = dates and _is_monthly(values)
        times = ((calendar_days(values)[0] if monthly else values) - origin) / span
        gaps = np.sort(np.diff(times))
        step, usual = np.maximum(gaps[[len(gaps) // 10, len(gaps) // 2]], TINY)
        most = np.clip(0.5 / usual / len(times), _CYCLES_A_ROW, _MOST_CYCLES_A_ROW)
        highest = min(0.5 / step, max(most * len(times), _CHEAP_CYCLES))
        lowest = _REPEATS * min(span * (BULK[1] - BULK[0]) / (high - low), _REPEATS)
        return cls(times, rows, places, origin, span, lowest, highest, dates, monthly)

    def expected(self) -> Vector:
        """Return the frequencies of the calendar that these times can show."""
        cycles = self.span / np.array(CALENDAR if self.dates else [])
        cycles = cycles[cycles >= EXPECTED_REPEATS]
        cycles = np.outer(cycles, np.arange(1, EXPECTED_HARMONICS + 1)).ravel()
        return cycles[cycles < self.highest + _LONGEST_STEP]


def _is_monthly(days: Vector) -> bool:
    months = calendar_days(days)[0] / MONTH
    offsets = (months - months[0] + 0.5) % 1
    return bool(np.diff(days).min() >= 28 and np.ptp(offsets) < _MONTHLY)


@dataclass(frozen=True)
class Line:
    """A wave whose amplitude is linear in time."""

    #: In cycles per span.
    frequency: float
    #: The coefficients of the cosine and the sine, and of both times the time.
    coef: Vector
    #: Its mean square, and the log likelihood that it adds.
    power: float
    gain: float

    def values(self, times: Vector) -> Vector:
        """Return the wave at some times."""
        return self.coef @ _waves(self.frequency, times)


def find_lines(axis: Axis, y: Vector, weights: Vector, searches: int) -> list[Line]:
    """Return the lines of y. ``searches`` counts this search and its like."""
    totals = np.bincount(axis.places, weights[axis.rows])
    y = np.bincount(axis.places, (weights * y)[axis.rows]) / totals
    search = _Search(axis, y, totals / totals.mean(), searches)
    for _ in range(_MOST_ROUNDS):
        if not search.add_lines():
            break
        search.slide()
    search.settle()
    for _ in range(_MOST_ROUNDS):
        if search.slide() < _SETTLED:
            break
    if searches == 1 or axis.dates:  # Too costly for every column of a table.
        search.add_comb()
    return search.lines


class _Search:
    """The lines so far, and what they leave."""

    def __init__(self, axis: Axis, y: Vector, weights: Vector, searches: int) -> None:
        self.axis, self.weights = axis, weights
        self.cost = _MARGIN + np.log(axis.highest * searches)
        self.lines: list[Line] = []
        #: The gains less the costs of the first so many lines.
        self.surpluses = [0.0]
        self.residual = y - weights @ y / len(y)
        self.background = Background.of(axis.times, weights, len(y) ** 2)
        self._remove_trend()

    def add_lines(self) -> bool:
        """Try the peaks of one periodogram, and tell whether any was a line."""
        count, times = len(self.lines), self.axis.times
        for rank, (frequency, cost, level) in enumerate(self._peaks()):
            if len(self.lines) >= min(_MOST_LINES, len(times) / _ROWS_A_LINE):
                break
            line, values = self._fit(frequency, self.residual)
            if cost >= self.cost:
                line, values = self._fit(self._slid(line), self.residual)
            if not self._is_new(line):
                continue
            rest, background = self.residual - values, self.background
            if rank == 0:  # The walk may have been following this very line.
                background = Background.likeliest(times, self.weights, rest)
            gain = self.background.loss(self.residual) - background.loss(rest)
            gain *= (1 - 3 * len(self.lines) / len(times)) / level
            if gain > cost * (_ON_TRIAL if cost >= self.cost else 1):
                self.lines.append(line)
                self.surpluses.append(self.surpluses[-1] + gain - cost)
                self.residual, self.background = rest, background
        debt = max(self.surpluses) - self.surpluses[-1]
        return len(self.lines) > count and debt < _MOST_DEBT * self.cost

    def settle(self) -> None:
        """Drop the last lines if, together, they have not repaid their costs."""
        while len(self.lines) > np.argmax(self.surpluses):
            self.residual = self.residual + self.lines.pop().values(self.axis.times)

    def add_comb(self) -> None:
        """Add the harmonics of one period, if together they repay a line's cost."""
        spectrum = self.background.periodogram(self.residual, self.axis.highest)
        frequencies, gain = best_comb(*spectrum, self.axis.lowest)
        for frequency in frequencies if gain > self.cost else []:
            line, values = self._fit(frequency, self.residual)
            if self._is_new(line):
                self.lines.append(line)
                self.residual = self.residual - values

    def slide(self) -> float:
        """Take a Gauss-Newton step in each frequency, given the other lines.

        Return about the largest log likelihood that one of the steps has added.
        """
        most = 0.0
        for k, line in enumerate(self.lines):
            target = self.residual + line.values(self.axis.times)
            self.lines[k], values = self._fit(self._slid(line), target)
            self.residual = target - values
            step = np.pi * (self.lines[k].frequency - line.frequency)
            most = max(most, line.gain * step**2 / 3)
        if self.lines:
            self._remove_trend()
        return most

    def _remove_trend(self) -> None:
        times = self.axis.times
        basis = np.array([times, times**2])
        duals = self.background.precision(basis)
        coef = np.linalg.lstsq(duals @ basis.T, duals @ self.residual)[0]
        self.residual = self.residual - coef @ basis
        self.background = Background.likeliest(times, self.weights, self.residual)

    def _peaks(self) -> list[tuple[float, float, float]]:
        """Return the frequency, cost and local level of the peaks worth trying."""
        axis = self.axis
        grid, gains = self.background.periodogram(self.residual, axis.highest)
        free = (gains > _PROMISE * self.cost) & (grid >= axis.lowest)
        expected = axis.expected()
        if not (free.any() or len(expected)):
            return []
        free[1:] &= gains[1:] >= gains[:-1]
        free[:-1] &= gains[:-1] >= gains[1:]
        nearest = np.minimum(np.rint(expected / grid[0]).astype(np.intp), len(grid)) - 1
        peaks = np.append(np.flatnonzero(free), nearest)
        frequencies = np.append(np.minimum(grid[free], axis.highest), expected)
        costs = np.repeat([self.cost, _EXPECTED_COST], [free.sum(), len(expected)])
        costs[(costs == self.cost) & (frequencies < _FEW_REPEATS * axis.lowest)] *= 2
        levels, heights = local_levels(grid, gains, peaks), gains[peaks]
        kept = heights > np.where(costs < self.cost, 0.5, 1) * _PROMISE * costs * levels
        for line in self.lines:
            kept &= np.abs(frequencies - line.frequency) > _RESOLVED
        best = heights[kept].max(initial=0)
        kept = np.flatnonzero(kept & (heights > _ROUND_SHARE * best))
        # The highest peaks go by frequency, so that a line comes before its aliases.
        tied = heights[kept] > _ALIAS * best
        order = np.lexsort([np.where(tied, frequencies[kept], -heights[kept]), ~tied])
        kept = kept[order[:_LINES_A_ROUND]]
        return list(zip(frequencies[kept], costs[kept], levels[kept], strict=True))

    def _fit(self, frequency: float, y: Vector) -> tuple[Line, Vector]:
        """Return the line of generalised least squares at a frequency, and its wave."""
        waves = _waves(frequency, self.axis.times)
        duals = self.background.precision(waves)
        products = duals @ y
        coef = np.linalg.lstsq(duals @ waves.T, products, rcond=_DEGENERATE)[0]
        values = coef @ waves
        rest = y - values
        variance = max(rest @ self.background.precision(rest) / len(y), TINY)
        power, gain = self.weights @ values**2 / len(y), coef @ products / variance / 2
        return Line(frequency, coef, float(power), float(gain)), values

    def _slid(self, line: Line) -> float:
        """Return the frequency at which the line's phase would stand still."""
        a, b, da, db = line.coef
        step = (b * da - a * db) / max(a * a + b * b, TINY) / (2 * np.pi)
        step = np.clip(step, -_LONGEST_STEP, _LONGEST_STEP)
        return float(min(line.frequency + step, self.axis.highest))

    def _is_new(self, line: Line) -> bool:
        for other in self.lines:
            dwarfed = other.power > _SIDEBAND_POWER * line.power
            near = _SIDEBAND if dwarfed else _RESOLVED
            if abs(line.frequency - other.frequency) < near:
                return False
        return all(line.power > _FAINTEST * other.power for other in self.lines)


def _waves(frequency: float, times: Vector) -> Vector:
    waves, phases = np.empty((4, len(times))), 2 * np.pi * frequency * times
    np.cos(phases, out=waves[0])
    np.sin(phases, out=waves[1])
    np.multiply(waves[:2], times, out=waves[2:])
    return waves
