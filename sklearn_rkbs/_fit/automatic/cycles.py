"""What ``kernel="auto"`` searches for cycles, and its measure if there are some."""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_rkbs._backend.arrays import Vector
from sklearn_rkbs._checks import generator
from sklearn_rkbs._columns import Schema
from sklearn_rkbs._columns.kinds import KINDS, Dates
from sklearn_rkbs._fit.automatic.measure import (
    Learned,
    learn_measure,
    least_label_noise,
)
from sklearn_rkbs._fit.automatic.subsample import Subsample
from sklearn_rkbs._fit.rows import TrainingRows
from sklearn_rkbs._losses import LossChoice
from sklearn_rkbs.measures.discrete import Bands
from sklearn_rkbs.measures.learned._cycles.measure import Cycles, find_cycles
from sklearn_rkbs.measures.learned.measure import MAX_WARPED_COLUMNS

# A lone column is searched on so many rows. That falls as the square of the columns,
# down to the second number, and then as the columns to keep within the first.
_MOST_ROWS, _TABLE_ROWS = 2**21, 2**14


def learn_with_cycles(
    rows: TrainingRows,
    loss: LossChoice,
    schema: Schema,
    random_state: Any,
) -> Learned:
    """Return the measure of the table, joined by the bands of any cycles."""
    learn = partial(learn_measure, loss=loss, schema=schema, random_state=random_state)
    size, width = rows.X.shape
    if sparse.issparse(rows.X) or width > MAX_WARPED_COLUMNS:
        return learn(rows)
    count = max(_MOST_ROWS // width**2, min(_TABLE_ROWS, _MOST_ROWS // width))
    chosen = np.arange(size)
    if size > count:  # At random: any pattern in the choice would have its own lines.
        chosen = np.sort(generator(random_state).choice(size, count, replace=False))
    part = Subsample.of(rows, chosen, loss.classifies).moved_to_host()
    X = np.asarray(part.X, dtype=np.float64)
    cycles = find_cycles(
        X, part.y, part.weights, ~schema.categorical, dates_of(schema), loss.robust
    )
    if cycles is None:
        return learn(rows)

    def others(found: Cycles | None) -> Bands:
        if found is None:
            return learn(rows).bands
        rest = TrainingRows.merge(found.X, found.y - found.waves, found.weights)
        return learn(rest).bands

    least = least_label_noise(rows.y[:, 0]) if loss.classifies else 0.0
    bands, noise = cycles.measure(others, least, random_state)
    bands.warp.set_params(encoding=schema.encoding)
    return Learned(bands, noise * part.unit)


def dates_of(schema: Schema) -> Vector:
    """Mark the columns that are read as days."""
    kinds = (schema.kinds or {}).items()
    dates = [k for k, name in kinds if isinstance(KINDS[name], Dates)]
    return np.isin(np.arange(schema.width), dates)
