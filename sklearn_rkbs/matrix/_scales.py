"""The level and the scale of each group of values, such as the targets of a task."""

import numpy as np
from scipy import sparse

from sklearn_rkbs._backend.arrays import Array, Indices, Vector
from sklearn_rkbs._backend.threads import block_entries, spans
from sklearn_rkbs._linalg.intercepts import Intercepts
from sklearn_rkbs.measures.learned._targets import ROUNDING

# In median deviations from the median. Only gross errors are beyond it. At 20, columns
# with heavy tails stay so wide that a metric takes three times as long to learn.
_FENCE = 50.0


def moments(
    values: Vector, weights: Vector, groups: Intercepts, centred: bool
) -> tuple[Vector, Vector]:
    """Return each group's mean, or 0, and the root mean square deviation from it.

    The deviation is exactly 0 for a group that is constant up to rounding.
    """
    means = np.zeros(groups.count)
    if centred:
        means[groups.groups] = values  # Starting from a member keeps the digits.
        means += groups.means(values - groups @ means, weights)
    deviations = np.sqrt(groups.means((values - groups @ means) ** 2, weights))
    return means, deviations * (deviations > ROUNDING * np.abs(means))


def winsorized(values: Vector, weights: Vector, groups: Intercepts) -> Vector:
    """Return the values, with each group's outliers moved in to a fence."""
    medians = groups @ _medians(values, weights, groups.groups, groups.count)
    distances = np.abs(values - medians)
    # Where most values are equal, as zeros often are, the others are no outliers.
    differs = distances > ROUNDING * np.abs(medians)
    typical = _medians(distances, weights * differs, groups.groups, groups.count)
    reach = _FENCE * (groups @ typical)
    return np.asarray(np.clip(values, medians - reach, medians + reach))


def column_deviations(X: Array, weights: Vector) -> Vector:
    """Return the standard deviation of each column, which no far cell inflates."""
    width = X.shape[1] if sparse.issparse(X) else block_entries(X) // len(X) + 1
    blocks = (sparse.coo_array(X[:, span]) for span in spans(X.shape[1], width))
    return np.concatenate([_column_deviations(block, weights) for block in blocks])


def _column_deviations(X: Array, weights: Vector) -> Vector:
    size, count = X.shape
    # One entry stands for all the zeros of a column.
    sparser = np.flatnonzero(np.bincount(X.col, minlength=count) < size)
    rest = weights.sum() - np.bincount(X.col, weights[X.row], count)[sparser]
    values, weights = np.append(X.data, 0 * rest), np.append(weights[X.row], rest)
    columns = Intercepts(np.append(X.col, sparser), count)
    return moments(winsorized(values, weights, columns), weights, columns, True)[1]


def _medians(values: Vector, weights: Vector, groups: Indices, count: int) -> Vector:
    """Return each group's lower weighted median; 0 for a group without weight."""
    kept = np.flatnonzero(weights > 0)
    # Faster than lexsort: only the second sort is stable, and its keys are short.
    order = kept[np.argsort(values[kept])]
    keys = groups[order].astype(np.min_scalar_type(count))
    order = order[np.argsort(keys, kind="stable")]
    groups, weights = groups[order], weights[order]
    totals = np.bincount(groups, weights, count)
    present = np.flatnonzero(totals)
    # Each group's shares sum to 1. The slack keeps rounding from breaking a tie.
    middles = np.arange(len(present)) + 0.5 - 1e-9
    places = np.searchsorted(np.cumsum(weights / totals[groups]), middles)
    medians = np.zeros(count)
    medians[present] = values[order[places]]
    return medians
