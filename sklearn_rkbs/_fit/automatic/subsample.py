"""A few of the sorted training rows, chosen without random numbers."""

from dataclasses import dataclass, replace

import numpy as np

from sklearn_rkbs._backend.arrays import Array, Indices, Vector, on_host, take, to_host
from sklearn_rkbs._fit.rows import TrainingRows

_GOLDEN = (5**0.5 - 1) / 2
# No class gets fewer rows than this, if it has them.
_CLASS_ROWS = 16
# No weight counts for more than this multiple of the one so many places from the top.
_HEAVY_FACTOR, _HEAVY_ROWS = 10, 15


@dataclass(frozen=True)
class Subsample:
    """Some rows, with weights of mean 1."""

    X: Array
    #: Shape (n_rows, n_targets); classes are one-hot.
    y: Vector
    weights: Vector
    #: The user's weight that 1 stands for.
    unit: float

    @classmethod
    def of(
        cls,
        rows: TrainingRows,
        chosen: Indices,
        classes: bool,
        origins: Indices | None = None,
    ) -> Subsample:
        """Return the chosen rows. ``origins`` says where in ``rows.X`` each row is."""
        X = take(rows.X, chosen if origins is None else origins[chosen])
        y, weights = rows.y[chosen], rows.weights[chosen]
        if classes:
            y = (y == np.unique(y)).astype(np.float64)
        # A handful of very heavy rows would otherwise decide everything.
        rank = min(_HEAVY_ROWS, len(weights) // 2) + 1
        weights = np.minimum(
            weights, _HEAVY_FACTOR * np.partition(weights, -rank)[-rank]
        )
        unit = float(weights.mean())
        return cls(X, y, weights / unit, unit)

    def moved_to_host(self) -> Subsample:
        """Return the rows as a NumPy or SciPy array."""
        return self if on_host(self.X) else replace(self, X=to_host(self.X))


def choose_rows(
    size: int, count: int, labels: Vector | None = None, run: int = 1
) -> Indices:
    """Return about ``count`` row numbers, in evenly spaced runs of ``run`` rows.

    Sorted rows in a run are neighbours, and show detail that is finer than the
    spacing of a thinned sample. Classes get rows in proportion, rare ones more.
    """
    if count >= size:
        return np.arange(size)
    places = np.arange(size)
    # Single rows avoid a fixed stride, which could lock on to a grid in the data.
    phases = places * _GOLDEN if run == 1 else (places + 0.5) * (count // run) / size
    priority = np.abs(phases % 1 - 0.5)
    if labels is None:
        return np.sort(np.argpartition(priority, count)[:count])
    chosen = []
    for members in _groups(labels):
        quota = max(count * len(members) // size, _CLASS_ROWS)
        chosen.append(members[np.argsort(priority[members], kind="stable")[:quota]])
    return np.sort(np.concatenate(chosen))


def largest_classes(labels: Vector, count: int) -> Indices:
    """Return the rows of as many classes as ``count`` rows can show."""
    groups = sorted(_groups(labels), key=len, reverse=True)
    return np.sort(np.concatenate(groups[: max(count // (2 * _CLASS_ROWS), 2)]))


def _groups(labels: Vector) -> list[Indices]:
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
