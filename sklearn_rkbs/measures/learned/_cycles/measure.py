"""The measure of a table with cycles: their bands, beside those of all else."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.ndimage import median_filter

from sklearn_rkbs._backend.arrays import TINY, Array, Indices, Vector
from sklearn_rkbs._backend.threads import one_blas_thread
from sklearn_rkbs._checks import generator
from sklearn_rkbs._columns import Schema
from sklearn_rkbs._columns.kinds import KINDS, Dates
from sklearn_rkbs.measures.discrete import Bands, gram_matrix
from sklearn_rkbs.measures.kernels import Linear
from sklearn_rkbs.measures.learned._cycles.harmonics import Cycle, gather
from sklearn_rkbs.measures.learned._cycles.likelihood import Likelihood
from sklearn_rkbs.measures.learned._cycles.screen import promising
from sklearn_rkbs.measures.learned._cycles.search import Axis, Line, find_lines
from sklearn_rkbs.measures.learned._targets import varying
from sklearn_rkbs.measures.learned.warp import Clip
from sklearn_rkbs.measures.passthrough import Passthrough

# A lone column is searched on so many rows. That falls as the square of the columns,
# down to the second number, and then as the columns to keep within the first.
_MOST_ROWS, _TABLE_ROWS = 2**21, 2**14
# Wider input has no column that matters enough by itself.
_MOST_COLUMNS = 1000
# Of several targets, so many principal components are searched.
_COMPONENTS = 3
# The columns' linear effects are taken out first, if there are so many rows for each.
_ROWS_A_SLOPE, _MOST_SLOPES = 10, 100
# More columns than this are screened first.
_FEW_COLUMNS = 3
# The likelihood sees so many rows. Half of them come in so many runs of neighbours.
_ROWS, _RUNS = 700, 6
# The log likelihood that growth, drift and trends must add together.
_CHANGE_GAIN = 3.0
# A slope goes on from this many standard errors, as that of any other input does. A
# lesser one levels off so many spans from the middle of the data. Below the last, it is
# left out of a series that shows no other change.
_STANDARD_ERRORS, _REACH, _CHANCE = 4.0, 1.0, 2.5
# Under a robust loss, the search holds targets within so many interquartile ranges of
# the quartiles. Rows so far from the median of so many neighbours are then left out.
_FENCE, _NEIGHBOURS = 2.0, 9


class _Column(NamedTuple):
    position: int
    axis: Axis
    cycles: list[Cycle]


@dataclass(frozen=True)
class Cycles:
    """The cycles of a table, and the rows that they were found in."""

    X: Vector
    y: Vector
    weights: Vector
    columns: list[_Column]
    #: The part of y that the lines explain.
    waves: Vector
    schema: Schema

    def measure(
        self,
        learn: Callable[[Cycles | None], Bands],
        least_noise: float,
        random_state: Any,
    ) -> tuple[Bands, float]:
        """Return the bands and their ridge.

        ``learn`` gives the bands of the table, for these rows less their waves, or
        given None for its own targets. Only classes have a ``least_noise``, which is a
        share of their variance.
        """
        rows = self._rows(generator(random_state))
        if not (lone := self.X.shape[1] == 1 and not np.isnan(self.X).any()):
            # Another column may carry a cycle too, and then needs it left in y.
            others = [learn(None)] if least_noise else [learn(None), learn(self)]
        else:
            others = [_line(self.columns[0].axis, _REACH)]
        with one_blas_thread():
            fits = [(self._fit(bands, rows, False), bands) for bands in others]
            steady, other = min(fits, key=lambda pair: pair[0].value)
            changing = self._fit(other, rows, True)
            best = changing if changing.value < steady.value - _CHANGE_GAIN else steady
            best.prune()
            slope = _slope(best) if lone else 1.0
            if slope > _STANDARD_ERRORS:
                other = _line(self.columns[0].axis, np.inf)
            elif slope < _CHANCE and lone and best is steady and len(self.X) <= _ROWS:
                best.theta[1] = best.priors[1].low
            best.theta[0] = np.log(max(np.exp(best.theta[0]), least_noise))
            bands, noise = _joined(best, other, self.X[:1])
        bands.warp.set_params(encoding=self.schema.encoding)
        return bands, noise * float(self.weights[rows].mean())

    def _rows(self, rng: np.random.Generator) -> Indices:
        """Return rows that show both the whole span and the finest detail."""
        order = np.argsort(self.X[:, self.columns[0].position], kind="stable")
        if (size := len(order)) <= _ROWS:
            return order
        priority, length = rng.random(size), _ROWS // (2 * _RUNS)
        for end in np.linspace(0, size, _RUNS + 1)[1:].astype(np.intp):
            priority[end - length : end] = 0
        return order[np.sort(np.argpartition(priority, _ROWS)[:_ROWS])]

    def _fit(self, other: Bands, rows: Indices, changing: bool) -> Likelihood:
        X, weights = self.X[rows], self.weights[rows] / self.weights[rows].mean()
        scales = _deviations(self.y, self.weights)
        y = (self.y[rows] - self.y[rows].mean(axis=0)) / scales
        gram = gram_matrix(other, X)
        # Neighbours differ by the noise, and little by the trend.
        left = np.mean(np.diff(y - self.waves[rows] / scales, axis=0) ** 2) / 2
        likelihood = Likelihood(X, y, weights, gram, float(left))
        for column in self.columns:
            likelihood.add_column(*column, changing)
        likelihood.maximise()
        return likelihood


def dates_of(schema: Schema) -> Vector:
    """Mark the columns that are read as days."""
    kinds = (schema.kinds or {}).items()
    dates = [k for k, name in kinds if isinstance(KINDS[name], Dates)]
    return np.isin(np.arange(schema.width), dates)


def searched_rows(X: Array, weights: Vector, random_state: Any) -> Indices:
    """Return the rows to search; none of sparse or wide input."""
    rows, width = np.flatnonzero(weights), X.shape[1]
    if sparse.issparse(X) or width > _MOST_COLUMNS:
        return rows[:0]
    count = max(_MOST_ROWS // width**2, min(_TABLE_ROWS, _MOST_ROWS // width))
    if len(rows) <= count:
        return rows
    # At random: any pattern in the choice would have its own lines.
    return np.sort(generator(random_state).choice(rows, count, replace=False))


def find_cycles(
    X: Vector, y: Vector, weights: Vector, schema: Schema, robust: bool = False
) -> Cycles | None:
    """Search the numbers and the dates. The weights must be positive."""
    numeric, dates = ~schema.categorical, dates_of(schema)
    searched = np.flatnonzero(numeric)[varying(X[:, numeric])]
    if not (len(searched) and len(kept := varying(y))):
        return None
    held = _fenced(y) if robust else y
    scales = _deviations(held, weights)
    targets = (held - held[0])[:, kept] / scales[kept]
    targets -= weights @ targets / weights.sum()
    directions = _directions(targets, weights)
    targets = _less_slopes(X[:, searched], targets @ directions.T, weights)
    columns, waves = [], np.zeros(targets.shape)
    tried = searched
    if len(searched) > _FEW_COLUMNS:
        tried = searched[dates[searched] | promising(X[:, searched], targets, weights)]
    for j in tried[np.argsort(~dates[tried], kind="stable")]:
        if (axis := Axis.of(X[:, j], bool(dates[j]))) is None:
            continue
        lines: list[Line] = []
        for target, wave in zip(targets.T, waves.T, strict=True):
            found = find_lines(axis, target - wave, weights, len(searched))
            for line in found:
                wave[axis.rows] += line.values(axis.times)[axis.places]
            known = np.array([line.frequency for line in lines])
            lines += [new for new in found if (abs(new.frequency - known) > 0.5).all()]
        if lines:
            columns.append(_Column(int(j), axis, gather(axis, lines)))
    if not columns:
        return None
    explained = np.zeros(y.shape)
    explained[:, kept] = waves @ directions * scales[kept]
    rows = _inliers(X[:, columns[0].position], y, explained) if robust else slice(None)
    return Cycles(X[rows], y[rows], weights[rows], columns, explained[rows], schema)


def _fenced(y: Vector) -> Vector:
    """Return the targets with far values moved in, unless most of them are equal."""
    low, high = np.quantile(y, [0.25, 0.75], axis=0)
    reach = np.where(high > low, _FENCE * (high - low), np.inf)
    return y.clip(low - reach, high + reach)


def _inliers(times: Vector, y: Vector, waves: Vector) -> Indices:
    """Return the rows that lie near their neighbours, or near the bulk."""
    order = np.argsort(times, kind="stable")
    rest = (y - waves)[order]
    errors = rest - median_filter(rest, (_NEIGHBOURS, 1), mode="mirror")
    gross = (errors != _fenced(errors)) & (np.abs(errors) > _fenced(y).std(axis=0))
    return np.sort(order[~gross.any(axis=1)])


def _deviations(y: Vector, weights: Vector) -> Vector:
    """Return the standard deviation of each column, but 1 for a constant."""
    ranges, shares = np.ptp(y, axis=0), weights / weights.sum()
    y = (y - y[0]) / np.where(ranges > 0, ranges, 1)
    return np.where(ranges > 0, ranges * np.sqrt(shares @ (y - shares @ y) ** 2), 1)


def _directions(y: Vector, weights: Vector) -> Vector:
    """Return the leading principal directions of centred targets, as rows."""
    _, sizes, rows = np.linalg.svd(y * np.sqrt(weights)[:, None], full_matrices=False)
    return rows[sizes > 1e-6 * sizes[0]][:_COMPONENTS]


def _less_slopes(X: Vector, y: Vector, weights: Vector) -> Vector:
    """Return y less its linear fit, which would hide a weak cycle as noise does."""
    if not 1 < X.shape[1] <= min(len(X) / _ROWS_A_SLOPE, _MOST_SLOPES):
        return y
    low, high = np.fmin.reduce(X), np.fmax.reduce(X)
    X = np.nan_to_num((X - low) / (high - low), nan=0.5)
    X -= weights @ X / weights.sum()
    weighted = X.T * weights
    return y - X @ np.linalg.lstsq(weighted @ X, weighted @ y)[0]


def _line(axis: Axis, reach: float) -> Bands:
    """Return the linear band of a lone column, which levels off after some spans."""
    center, reach = np.array([axis.origin]), reach * axis.span
    kernel = Linear(12**0.5 / axis.span, center, np.zeros(1, np.intp))
    return Bands([kernel], np.ones(1), Clip(center - reach, center + reach, center))


def _slope(fit: Likelihood) -> float:
    """Return the other kernel's slope in standard errors; the least of the targets'."""
    _, inverse, dual = fit.solve(fit.theta, fit.grams())
    gram = np.exp(fit.theta[1]) * fit.other
    squares, variance = np.vecdot(dual.T, dual.T @ gram), 1 - np.vdot(inverse, gram)
    return float(max(squares.min(), 0) / max(variance, TINY)) ** 0.5


def _joined(fit: Likelihood, other: Bands, example: Vector) -> tuple[Bands, float]:
    """Return the terms and the other bands as one measure, and its ridge.

    A fit at p < 2 favours the bands with a large c' K c. Each term's variance is split
    between its weight and its kernel so that those are level, and the likeliest
    process is the solution at any p.
    """
    theta, grams = fit.theta, fit.grams()
    _, inverse, dual = fit.solve(theta, grams)
    # The mean of c' K c and its expectation, which unlike it is never 0 by chance.
    moments = inverse + dual @ dual.T / dual.shape[1]
    unit = max(np.vdot(moments, fit.other), TINY)
    masses = [max(np.vdot(moments, gram) / unit, TINY) for gram in grams]
    columns = list(fit.distances)
    width = other.warp.transform(example).shape[1]
    kernels = [
        term.kernel(theta, 1 / mass, width + columns.index(term.column))
        for term, mass in zip(fit.terms, masses, strict=True)
    ]
    weights = np.append(np.exp(theta[1]) * other.masses(), masses)
    warp = Passthrough(other.warp, np.array(columns))
    bands = Bands([*other.kernels, *kernels], weights / weights.sum(), warp)
    return bands, float(np.exp(theta[0]) / weights.sum())
