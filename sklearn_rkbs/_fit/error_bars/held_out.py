"""Predictions for training rows by fits that did not see them.

Leave-one-out formulas hold for least squares in a fixed kernel alone, and flatter a
measure that was learned from the same rows. So each fold repeats the whole fit.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sklearn_rkbs._backend.arrays import Indices, take
from sklearn_rkbs._fit.choose import choose
from sklearn_rkbs._fit.error_bars.process import Regression
from sklearn_rkbs._fit.progress import Progress
from sklearn_rkbs._fit.publish import functions
from sklearn_rkbs._fit.read import Settings, Table, merge
from sklearn_rkbs._fit.rows import TrainingRows
from sklearn_rkbs._fit.solve import solve
from sklearn_rkbs.measures._choice import rank_of
from sklearn_rkbs.measures.landmarks import Landmarks

# The numbers of folds below and above so many rows: a small table can spare fewer.
_FOLDS, _SMALL_TABLE = (10, 5), 500
# This many errors give a coverage of 90% to about half a point. No fold has more.
_ENOUGH_ERRORS = 3000


def folds(size: int) -> list[Indices]:
    """Return the rows that each fold leaves out; of many rows, only a few folds."""
    count = max(min(_FOLDS[size >= _SMALL_TABLE], size), size // _ENOUGH_ERRORS)
    # Sorted rows that are neighbours go to different folds, but not by a fixed stride,
    # which could leave out a whole level of a grid.
    blocks = np.tile(np.arange(count), (size // count + 1, 1))
    numbers = np.random.default_rng(0).permuted(blocks, axis=1).ravel()[:size]
    used = min(count, math.ceil(_ENOUGH_ERRORS * count / size))
    return [np.flatnonzero(numbers == k) for k in range(used)]


def refits(
    model: Regression, rows: TrainingRows, held: list[Indices]
) -> Iterator[Regression]:
    """Yield the model as it is fitted without each fold of these rows."""
    settings = _repeatable(model)
    for fold in held:
        seen = np.delete(np.arange(len(rows.y)), fold)
        X = take(rows.X, seen)
        data = merge(Table(X, rows.y[seen], rows.weights[seen], model.schema), settings)
        result = solve(choose(data, settings), Progress())
        fits, measure = result.fits, result.plan.sample.measure
        function, offsets = functions(result.plan, [fits])
        del result  # The next kernel matrix needs the room of this one.
        yield replace(
            model,
            rows=data.rows,
            measure=measure,
            function=function,
            offsets=offsets,
            fits=fits,
        )


def _repeatable(model: Regression) -> Settings:
    """Return settings under which fewer rows give the same kind of fit, every time."""
    choice = model.settings.measure
    if isinstance(choice.random_state, np.random.RandomState | None):
        choice = replace(choice, random_state=0)
    if isinstance(model.measure, Landmarks) and not isinstance(
        choice.kernel, Landmarks
    ):
        choice = replace(choice, n_components=rank_of(model.measure))
    settings = replace(model.settings, measure=choice)
    if settings.loss.level is None:
        return settings
    # The automatic strength of a tail rests on a few rows, and leaps from fold to fold.
    return replace(settings, alpha=[fit.alpha for fit in model.fits])
