"""The measure for a smooth function that is observed with little or no noise.

The mixture's priors and floor on the noise suit tables. A simulation's output is better
served by smooth bands on unwarped inputs, at the mode of their marginal likelihood.
They replace the mixture only where the data clearly prefers them.
"""

import math
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from sklearn_rkbs._backend.arrays import Array, Indices, Vector, dense
from sklearn_rkbs._backend.threads import one_blas_thread
from sklearn_rkbs._checks import generator
from sklearn_rkbs.measures.discrete import Bands, gram_matrix
from sklearn_rkbs.measures.learned._smooth_evidence import Evidence, Point, SmoothBands
from sklearn_rkbs.measures.learned._targets import Targets, draw_rows, varying
from sklearn_rkbs.measures.learned._trends import supported_trends
from sklearn_rkbs.measures.learned.warp import Warp

# Each input brings six parameters and a band, and needs a few rows. Constant columns
# do not count, up to a number that is cheap to look through.
_MOST_INPUTS, _MOST_COLUMNS, _ROWS_PER_INPUT, _FEWEST_ROWS = 20, 100, 2, 6
# The least noise over the kernel's diagonal. Below it, rounding keeps the solver from
# its certificate; sooner for a loss with corners.
_LEAST_NOISE, _LEAST_ROBUST_NOISE = 1e-11, 1e-8
# The final solve must be a direct one. A step of the search takes fewer rows still.
_MOST_ROWS, _SEARCHED_ROWS = 1000, 300
# A simulation seldom repeats a value; counts, ratings and rounded measurements do.
_LEAST_DISTINCT = 0.9
# The more rows, the dearer the search, and the better the mixture fits a function that
# is worth it. Its root mean square leave-one-out error, or its median one, must be
# below so many standard deviations over the number of rows.
_MEAN_SCREEN, _MEDIAN_SCREEN = 60, 30
# The smooth bands have been tuned to these rows, so their log posterior must win by a
# margin: a constant, and so much for each input.
_MARGIN, _MARGIN_PER_INPUT = 1.0, 0.5
# Their mean squared leave-one-out error must be below these shares of the mixture's and
# of the variance,
_ERROR_RATIO, _MOST_ERROR = 0.7, 0.2
# unless they pass the margin by this much. Noise sets a floor to that error, and where
# rows crowd, as around an optimum, it shows only the few lone ones.
_DECISIVE = 10.0
# The bands go on beyond an input's range by this share of it, and by so many of the
# mean gaps between rows, since a small design falls short of the edges of its domain.
_REACH, _REACH_IN_GAPS = 0.1, 4
# A band that takes fewer degrees of freedom than this would only slow the fit.
_LEAST_FREEDOM = 0.02


def smooth_measure(
    X: Array,
    y: Vector,
    weights: Vector,
    mixture: Bands,
    noise: float,
    squared_loss: bool,
    random_state: Any,
) -> tuple[Bands, float]:
    """Return smooth bands and their noise, or else the mixture's as they were given.

    X has no categories, y has shape (n_samples, n_targets), and weights are positive.
    """
    if not _FEWEST_ROWS <= len(y) <= _MOST_ROWS or X.shape[1] > _MOST_COLUMNS:
        return mixture, noise
    X = dense(X).astype(np.float64, copy=False)
    columns = varying(X)
    # No change of units alters this order, so none alters the rows that are searched.
    order = np.lexsort([weights, *y.T, *X.T[columns[::-1]]])
    X, targets = X[order], Targets.of(y[order], weights[order])
    if not _may_be_a_design(X, columns, targets):
        return mixture, noise
    unit, least = weights.mean(), _LEAST_NOISE if squared_loss else _LEAST_ROBUST_NOISE
    with one_blas_thread():
        rival = Evidence(gram_matrix(mixture, X), noise / unit, targets)
        if not _is_promising(rival):
            return mixture, noise
        point = _search(X, columns, targets, least, generator(random_state))
        if not _wins(point, rival, len(columns)):
            return mixture, noise
    bands, noise = _finished(point, X, columns, targets)
    bands.warp.set_params(encoding=mixture.warp.encoding)
    return bands, float(noise * unit)


def _may_be_a_design(X: Vector, columns: Indices, targets: Targets) -> bool:
    fits = 0 < len(columns) <= min(_MOST_INPUTS, len(X) / _ROWS_PER_INPUT)
    if not fits or targets.classes or not targets.values.size or np.isnan(X).any():
        return False
    distinct = min(len(np.unique(column)) for column in targets.values.T)
    # On a full grid, a symmetric function does repeat its values.
    cells = math.prod(len(np.unique(X[:, j])) for j in columns)
    return distinct >= _LEAST_DISTINCT * len(X) or cells == len(X)


def _is_promising(rival: Evidence) -> bool:
    squares = rival.squares * len(rival.squares) ** 2
    return bool(
        squares.mean() < _MEAN_SCREEN**2 or np.median(squares) < _MEDIAN_SCREEN**2
    )


def _search(
    X: Vector,
    columns: Indices,
    targets: Targets,
    least_noise: float,
    rng: np.random.Generator,
) -> Point:
    """Return the bands that suit a sample of the rows, evaluated at all of them."""
    Z = _lines(X, columns, targets.weights).transform(X)[:, : len(columns)]
    rows = draw_rows(targets.values, targets.weights, _SEARCHED_ROWS, rng)
    point = SmoothBands(Z[rows], targets.take(rows), least_noise).maximise()
    if len(rows) == len(X):
        return point
    return SmoothBands(Z, targets, least_noise).at(point.logs)


def _finished(
    point: Point, X: Vector, columns: Indices, targets: Targets
) -> tuple[Bands, float]:
    """Return the bands in use, which work on raw inputs, and their noise."""
    used = _in_use(point)
    kernels, total = list(compress(point.kernels, used)), point.weights[used].sum()
    kernels[-1].columns = len(columns) + np.arange(len(columns))  # The second lines.
    lines = partial(_lines, X, columns, targets.weights)
    bands = partial(Bands, kernels, point.weights[used] / total)
    gram, noise = sum(compress(point.grams, used)) / total, point.noise / total
    trends = supported_trends(bands(lines()), len(columns), X, targets, gram, noise)
    return bands(lines(trends)), noise


def _wins(point: Point, rival: Evidence, width: int) -> bool:
    lead = rival.cost - point.cost - _MARGIN - _MARGIN_PER_INPUT * width
    error = point.evidence.squares.mean()
    closer = error < min(_ERROR_RATIO * rival.squares.mean(), _MOST_ERROR)
    return lead > (0 if closer else _DECISIVE)


def _lines(
    X: Vector, columns: Indices, weights: Vector, trends: Vector | bool = False
) -> Warp:
    """Return two lines that standardise each input and level off beyond the data.

    The second goes on at the ends that ``trends`` marks.
    """
    low, lengths = X[:, columns].min(axis=0), np.ptp(X[:, columns], axis=0)
    unit, shares = (X[:, columns] - low) / lengths, weights / weights.sum()
    means = shares @ unit
    deviations = np.sqrt(shares @ (unit - means) ** 2)[:, None]
    reach = _REACH + _REACH_IN_GAPS / len(X)
    knots = np.array([-reach, -reach, 1 + reach])
    levels = (knots - means[:, None]) / deviations
    slopes = np.tile([0.0, 1.0, 0.0], (2, len(columns), 1))
    slopes[1, :, ::2] = trends
    return Warp(
        X.shape[1],
        columns,
        low[:, None] + np.outer(lengths, knots),
        np.array([levels, levels]),
        slopes / (lengths[:, None] * deviations),
    )


def _in_use(point: Point) -> Vector:
    """Return which bands have a part in the fit. The linear one stays, for trends."""
    evidence = point.evidence
    energies = [np.vdot(evidence.dual, gram @ evidence.dual) for gram in point.grams]
    freedoms = evidence.freedom * np.array(energies[:-1]) / evidence.energy
    return np.append(freedoms > _LEAST_FREEDOM, True)
