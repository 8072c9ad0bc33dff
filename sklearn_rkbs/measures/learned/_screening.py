"""Which columns say something about the targets, each on its own."""

import numpy as np
from scipy import sparse, special, stats

from sklearn_rkbs._backend.arrays import Array, Indices, Vector, dense
from sklearn_rkbs._backend.threads import map_blocks, spans
from sklearn_rkbs.measures.learned._targets import Targets, varying

#: At most so many columns are kept.
MOST_COLUMNS = 100
# About this share of them is there by chance.
_FALSE_DISCOVERIES = 0.2
# Together, the columns that tell nothing count as so many, as one more for each so
# many rows, and as this share of the others. With less, the descent would miss those
# that only matter in combination.
_SILENT_COLUMNS, _ROWS_A_COLUMN, _SILENT_SHARE = 3, 250, 0.1
# Numbers are cut at the quartiles of a few rows.
_QUANTILES, _CUTTING_ROWS = (0.25, 0.5, 0.75), 256
# The mean of fewer rows is too far from normal to be tested.
_LEAST_ROWS = 5
_BLOCK_ENTRIES = 2**18


def telling_columns(X: Array, targets: Targets, categorical: Vector) -> Indices:
    """Return those whose quartiles or levels differ in their targets, beyond chance."""
    columns, q_values = _ranked(X, targets, categorical)
    return np.sort(columns[q_values <= _FALSE_DISCOVERIES][:MOST_COLUMNS])


def first_shares(X: Vector, targets: Targets, categorical: Vector) -> Vector:
    """Return the say of each column before the descent, up to 1.

    With an equal say, many irrelevant columns would each fit a little of the noise.
    """
    shares, allowed = np.ones(X.shape[1]), _SILENT_COLUMNS + len(X) / _ROWS_A_COLUMN
    if X.shape[1] > allowed:
        columns, q_values = _ranked(X, targets, categorical)
        beliefs = (1 - q_values) ** 4
        allowed += _SILENT_SHARE * beliefs.sum()
        least = allowed / max((1 - beliefs).sum(), allowed)
        shares[columns] = least + (1 - least) * beliefs
    return shares


def _ranked(X: Array, targets: Targets, categorical: Vector) -> tuple[Indices, Vector]:
    """Return the columns that can be tested, the best first, and their q-values."""
    X = sparse.csc_array(X) if sparse.issparse(X) else X
    columns = np.flatnonzero((X != 0).sum(axis=0) >= _LEAST_ROWS)
    if not (len(columns) and len(varying(targets.values))):
        return columns[:0], np.zeros(0)
    tests = _bases(targets)

    def scores_of(span: slice) -> Vector:
        block = dense(X[:, columns[span]]).astype(np.float64, copy=False)
        return _scores(_bins(block, categorical[columns[span]]), tests)

    blocks = spans(len(columns), _BLOCK_ENTRIES // X.shape[0])
    scores = np.concatenate(map_blocks(scores_of, blocks))
    order = np.argsort(-scores, kind="stable")[: np.isfinite(scores).sum()]
    chances = 1 - special.ndtr(scores[order]) ** len(tests)  # Of the best of them.
    return columns[order], stats.false_discovery_control(chances)


def _bases(targets: Targets) -> list[Vector]:
    """Return orthonormal columns for the targets' ranks, and for their spread.

    Two inputs whose product matters may change only the spread, each on its own.
    """
    ranks, bases = stats.rankdata(targets.values, axis=0), []
    for power in (1,) if targets.classes else (1, 2):
        ranks = (ranks - np.average(ranks, axis=0, weights=targets.weights)) ** power
        terms = ranks - np.average(ranks, axis=0, weights=targets.weights)
        # Heavy rows would make the means far from normal, and so count by their roots.
        terms *= np.sqrt(targets.weights[:, None])
        axes, sizes, _ = np.linalg.svd(terms - terms.mean(axis=0), full_matrices=False)
        bases.append(axes[:, sizes > 1e-6 * sizes[0]])
    return bases


def _bins(X: Vector, categorical: Vector) -> Indices:
    """Return each entry's quartile or level, from 1; and 0 at a gap."""
    some = np.sort(X[:: -(-len(X) // _CUTTING_ROWS)], axis=0)
    known, bins = (~np.isnan(some)).sum(axis=0), np.zeros(X.shape, np.intp)
    for share in _QUANTILES:
        cut = some[(share * known).astype(np.intp), np.arange(X.shape[1])]
        # However ties fall, the commoner of two values is cut off from the other.
        bins += np.less_equal(cut, X) if share == _QUANTILES[0] else np.less(cut, X)
    bins[:, categorical] = np.nan_to_num(X[:, categorical])
    return (bins + 1) * ~np.isnan(X)


def _scores(bins: Indices, tests: list[Vector]) -> Vector:
    """Return each column's best chi-squared statistic as a normal one, or -inf."""
    (size, width), counts = bins.shape, bins.max(axis=0) + 1
    cells = (bins + (counts.cumsum() - counts)).ravel()
    members = sparse.csr_array(
        (np.ones(cells.size), cells, np.arange(size + 1) * width), (size, counts.sum())
    )
    rows, owners = np.bincount(cells), np.arange(width).repeat(counts)
    tested, best = rows >= _LEAST_ROWS, np.full(width, -np.inf)
    each = np.bincount(owners, tested * (1 - rows / size)).clip(1)
    for basis in tests:
        sums, freedom = members.T @ basis, each * (basis.shape[1] or 1)
        squares = np.bincount(owners, tested * np.vecdot(sums, sums) / rows.clip(1))
        # Wilson and Hilferty's cube root. Unlike a p-value, it does not underflow.
        variance = 2 / (9 * freedom)
        scores = (np.cbrt(size * squares / freedom) - 1 + variance) / variance**0.5
        best = np.maximum(best, scores)
    return np.where(np.bincount(owners, tested) > 1, best, -np.inf)
