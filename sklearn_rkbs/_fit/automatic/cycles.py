"""What ``kernel="auto"`` searches for cycles, and its measure if there are some."""

from functools import partial
from typing import Any

import numpy as np

from sklearn_rkbs._backend.verbosity import announce
from sklearn_rkbs._columns import Schema
from sklearn_rkbs._fit.automatic.measure import (
    Learned,
    learn_measure,
    least_label_noise,
)
from sklearn_rkbs._fit.automatic.subsample import Subsample
from sklearn_rkbs._fit.rows import TrainingRows
from sklearn_rkbs._losses import LossChoice
from sklearn_rkbs.measures.discrete import Bands
from sklearn_rkbs.measures.learned._cycles.measure import (
    Cycles,
    find_cycles,
    searched_rows,
)


def learn_with_cycles(
    rows: TrainingRows,
    loss: LossChoice,
    schema: Schema,
    random_state: Any,
) -> Learned:
    """Return the measure of the table, joined by the bands of any cycles."""
    learn = partial(learn_measure, loss=loss, schema=schema, random_state=random_state)
    if not len(chosen := searched_rows(rows.X, rows.weights, random_state)):
        return learn(rows)
    part = Subsample.of(rows, chosen, loss.classifies).moved_to_host()
    X = np.asarray(part.X, dtype=np.float64)
    announce("searching for cycles")
    cycles = find_cycles(X, part.y, part.weights, schema, loss.robust)
    if cycles is None:
        return learn(rows)

    def others(found: Cycles | None) -> Bands:
        if found is None:
            return learn(rows).bands
        rest = TrainingRows.merge(found.X, found.y - found.waves, found.weights)
        return learn(rest).bands

    least = least_label_noise(rows.y[:, 0]) if loss.classifies else 0.0
    bands, noise = cycles.measure(others, least, random_state)
    return Learned(bands, noise * part.unit)
