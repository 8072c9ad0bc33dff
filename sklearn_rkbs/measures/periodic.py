"""Bands of spectral lines along one input."""

from datetime import timedelta
from typing import Any

import numpy as np

from sklearn_rkbs._backend.arrays import (
    Array,
    Vector,
    dense,
    like,
    matmul,
    namespace,
    take,
    to_host,
)
from sklearn_rkbs._checks import check_number
from sklearn_rkbs._linalg.elementwise import cosines_and_sines
from sklearn_rkbs.measures._kernel import Kernel
from sklearn_rkbs.measures.discrete import normalised
from sklearn_rkbs.measures.kernels import Laplacian

#: The mean lengths of the Gregorian year and month, in days.
YEAR = 365.2425
MONTH = YEAR / 12
_FEBRUARY = 28 + YEAR - 365
# From 1 March of the year 0 to the start of 1970, in days and in months.
_EPOCH_DAYS, _EPOCH_MONTHS = 719_468, 23_638


def _months(days: Array) -> tuple[Array, Array, Array]:
    """Return the number, the first day and the length of each day's month."""
    xp = namespace(days)

    def start(months: Array) -> Array:  # Years begin in March, so leap days come last.
        years = xp.floor(months / 12)
        leaps = xp.floor(years / 4) - xp.floor(years / 100) + xp.floor(years / 400)
        within = xp.floor((153 * (months - 12 * years) + 2) / 5)
        return 365 * years + leaps + within - _EPOCH_DAYS

    months = xp.round(days / MONTH) + _EPOCH_MONTHS
    months = xp.where(days < start(months), months - 1, months)
    first = start(months)
    return months - _EPOCH_MONTHS, first, xp.clip(start(months + 1) - first, 28.0, 31.0)


def calendar_days(days: Array) -> tuple[Array, Array]:
    """Return days since 1970 on a clock whose months are equally long, and its rate."""
    months, first, length = _months(days)
    return (months + (days - first) / length) * MONTH, MONTH / length


def damped(times: Array, reach: float) -> Array:
    """Return times that halve their pace at ``reach``, and stop at twice that."""
    clip = namespace(times).clip
    return (clip(times, -reach, reach) + clip(times, -2 * reach, 2 * reach)) / 2


class Lines(Kernel):
    """g(x) g(y) E(x, y) sum_h powers_h cos(2 pi frequencies_h (x - y)), on one input.

    It is 0 at a gap. An embedded row is the input less ``origin``, then its waves.

    Parameters
    ----------
    frequencies, powers : ndarray of shape (n_lines,)
        Cycles per unit of the input, and the variance of each line.
    column : int, default=0
    origin : float, default=0.0
    envelope : Kernel, default=None
        E, which lets amplitudes and phases drift; 1 by default.
    growth, reach : float, default=0.0
        log g is ``growth * damped(x - origin, reach)``.
    calendar : bool, default=False
        Whether the input is days since 1970, and the waves follow calendar months.
    distinct : ndarray of bool of shape (n_lines,), default=None
        The lines that stood out from the noise, and are reported; all by default.
    """

    tolerates_single = False  # A phase needs more digits than a distance.

    def __init__(
        self,
        frequencies: Any,
        powers: Any,
        column: int = 0,
        origin: float = 0.0,
        envelope: Kernel | None = None,
        growth: float = 0.0,
        reach: float = 0.0,
        calendar: bool = False,
        distinct: Any = None,
    ) -> None:
        self.frequencies = frequencies
        self.powers = powers
        self.column = column
        self.origin = origin
        self.envelope = envelope
        self.growth = growth
        self.reach = reach
        self.calendar = calendar
        self.distinct = distinct

    def embed(self, X: Array) -> Array:
        if not 0 <= self.column < X.shape[1]:
            raise ValueError(f"column={self.column}, but X has {X.shape[1]} features.")
        times = dense(take(X, np.array([self.column]), axis=1)) - self.origin
        xp = namespace(times)
        known = ~xp.isnan(times)
        times = xp.where(known, times, xp.zeros_like(times))
        gains = xp.exp(self.growth * damped(times, self.reach))
        waves = self._waves(times)
        waves *= like(np.tile(np.sqrt(self.powers), 2), times)
        waves *= gains * xp.astype(known, times.dtype)
        return xp.concat([times, waves], axis=1)

    def block(self, A: Array, B: Array) -> Array:
        block = matmul(A[:, 1:], B[:, 1:].T)
        if (envelope := self.envelope) is not None:
            block *= envelope.block(envelope.embed(A[:, :1]), envelope.embed(B[:, :1]))
        return block

    def product(self, A: Array, B: Array, weights: Vector) -> Vector:
        if self.envelope is not None:
            return super().product(A, B, weights)
        return to_host(A[:, 1:] @ (B[:, 1:].T @ like(weights, B)))

    def embed_directions(self, U: Vector) -> Vector:
        return np.pad(U[:, [self.column]], [(0, 0), (0, 2 * len(self.powers))])

    def add_input_gradient(self, out: Vector, gradient: Vector) -> None:
        out[..., self.column] += gradient[..., 0]

    def is_smooth(self, A: Vector) -> bool:
        return self.envelope is None or self.envelope.is_smooth(A[:, :1])

    def derivative(self, A: Vector, U: Vector, B: Vector, V: Vector | None) -> Vector:
        left = self._slopes(A) * U[:, :1]
        right = B[:, 1:] if V is None else self._slopes(B) * V[:, :1]
        if (envelope := self.envelope) is None:
            return left @ right.T
        a, b = envelope.embed(A[:, :1]), envelope.embed(B[:, :1])
        u = envelope.embed_directions(U[:, :1])
        out = left @ right.T * envelope.block(a, b)
        out += A[:, 1:] @ right.T * envelope.derivative(a, u, b, None)
        if V is not None:
            v = envelope.embed_directions(V[:, :1])
            out += left @ B[:, 1:].T * envelope.derivative(b, v, a, None).T
            out += A[:, 1:] @ B[:, 1:].T * envelope.derivative(a, u, b, v)
        return out

    def gradient(self, A: Array, B: Array, weights: Vector) -> Vector:
        slopes = self.derivative(A, np.ones((len(A), 1)), B, None) @ weights
        return np.pad(slopes[:, :, None], [(0, 0), (0, 0), (0, A.shape[1] - 1)])

    def mean_amplitudes(self, A: Vector, B: Vector, weights: Vector) -> Vector:
        """Return z for ``K(x, B) @ weights`` = Re sum_h z_h exp(2 pi i frequency_h x).

        Where z changes with x, it is the mean over the rows of A.
        """
        gains = np.linalg.norm(A[:, 1:], axis=1) / np.sqrt(np.sum(self.powers))
        gains /= max(np.count_nonzero(gains), 1)
        means: Any = gains.sum()
        if (envelope := self.envelope) is not None:
            a, b = envelope.embed(A[:, :1]), envelope.embed(B[:, :1])
            means = envelope.product(b, a, gains[:, None])[:, 0]
        cosines, sines = np.split((weights * means) @ B[:, 1:], 2)
        turns = self.frequencies * (0.0 if self.calendar else self.origin)
        roots = np.sqrt(self.powers) * np.exp(-2j * np.pi * turns)
        return roots * (cosines - 1j * sines)

    def _waves(self, times: Array) -> Array:
        clock = calendar_days(times + self.origin)[0] if self.calendar else times
        return cosines_and_sines(clock * like(2 * np.pi * self.frequencies, times))

    def _pace(self, times: Vector) -> Vector | float:
        """Return how fast the clock of the waves runs."""
        return calendar_days(times + self.origin)[1] if self.calendar else 1.0

    def _slopes(self, A: Vector) -> Vector:
        """Return the derivative of the waves in the input."""
        times, (cosines, sines) = A[:, :1], np.hsplit(A[:, 1:], 2)
        rates = 2 * np.pi * self.frequencies * self._pace(times)
        within = np.abs(times) < [self.reach, 2 * self.reach]
        growing = self.growth * within.mean(axis=1, keepdims=True)
        return np.hstack([-sines * rates, cosines * rates]) + growing * A[:, 1:]


class MonthTotals(Lines):
    """Daily waves, summed over the month of a date.

    Monthly totals feel a weekly cycle through the days beyond four weeks, which is the
    trading-day effect. A line at frequency 0 counts only the leap day: the usual
    lengths of the months belong to the yearly cycle.
    """

    def _waves(self, times: Array) -> Array:
        xp, (_, first, length) = namespace(times), _months(times + self.origin)
        halves, level = np.pi * self.frequencies, self.frequencies == 0
        leap = xp.where(length < 30, length - _FEBRUARY, xp.zeros_like(length))
        # Dirichlet's kernel, times the wave at the middle of the month.
        sizes = xp.sin(length * like(halves, times))
        sizes = sizes / like(np.where(level, 1.0, np.sin(halves)), times)
        sizes = sizes + leap * like(1.0 * level, times)
        waves = cosines_and_sines((2 * first + length - 1) * like(halves, times))
        return waves * xp.concat([sizes, sizes], axis=1)

    def _pace(self, times: Vector) -> float:
        return 0.0


class Periodic(Lines):
    """A band of the functions of one input that repeat with a known period.

    Its kernel is sum_h w_h cos(2 pi h (x - y) / period), over the harmonics h from 1.

    Parameters
    ----------
    period : float or timedelta
        In the units of the input. Dates are read as days.
    column : int, default=0
        The position of the input.
    harmonics : int or array-like, default=24
        How many there are, with w_h falling as 1 / h^2; or the weights w_h, which are
        scaled to sum to 1. One harmonic is a sinusoid, and more allow sharper shapes.
    drift : float, default=None
        The number of periods over which the shape may change: the kernel is multiplied
        by ``exp(-abs(x - y) / (drift * period))``. By default it never changes.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_rkbs import BanachKernelRidge
    >>> from sklearn_rkbs.measures import Bands, Periodic
    >>> t = np.arange(70.0)[:, None]
    >>> model = BanachKernelRidge(kernel=Bands([Periodic(7)])).fit(t, t[:, 0] % 7)
    >>> model.predict([[703.0], [706.0]]).round(1)
    array([3., 6.])
    """

    origin, growth, reach, calendar, distinct = 0.0, 0.0, 0.0, False, None

    def __init__(
        self, period: Any, column: int = 0, harmonics: Any = 24, drift: Any = None
    ) -> None:
        self.period = period
        self.column = column
        self.harmonics = harmonics
        self.drift = drift

    def embed(self, X: Array) -> Array:
        check_number(self.column, "column", at_least=0, integer=True)
        return super().embed(X)

    @property
    def powers(self) -> Vector:
        """The weight of each harmonic."""
        if np.ndim(self.harmonics):
            return normalised(self.harmonics, len(self.harmonics))
        check_number(self.harmonics, "harmonics", at_least=1, integer=True)
        return normalised(np.arange(1.0, self.harmonics + 1) ** -2, self.harmonics)

    @property
    def frequencies(self) -> Vector:
        """The cycles of each harmonic per unit of the input."""
        return np.arange(1, len(self.powers) + 1) / self._length

    @property
    def envelope(self) -> Kernel | None:  # type: ignore[override]
        """The factor that lets the shape drift."""
        if self.drift is None:
            return None
        check_number(self.drift, "drift", above=0)
        return Laplacian(1 / (self.drift * self._length))

    @property
    def _length(self) -> float:
        period = self.period
        if isinstance(period, timedelta | np.timedelta64):
            period = np.timedelta64(period).astype("m8[us]") / np.timedelta64(1, "D")
        check_number(period, "period", above=0)
        return float(period)
