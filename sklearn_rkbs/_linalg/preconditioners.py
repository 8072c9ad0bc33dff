"""Approximate inverses of a positive semidefinite matrix H plus a ridge."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from sklearn_rkbs._backend.arrays import (
    Array,
    Indices,
    Vector,
    like,
    on_host,
    take,
    with_precision,
)
from sklearn_rkbs._linalg.elementwise import squared_lengths
from sklearn_rkbs._linalg.factors import Cholesky
from sklearn_rkbs._linalg.intercepts import GroupwiseInverse
from sklearn_rkbs._linalg.lapack import multiply_by_transposed
from sklearn_rkbs._linalg.metric import DiagonalMetric, Metric
from sklearn_rkbs._linalg.rows import RowMatrix, systematic_sample

#: Applies an approximate inverse to a vector.
type Inverse = Callable[[Vector], Vector]

# What landmarks miss at a row is partly shared with its neighbours. This much is not.
_MISSED_SHARE = 0.3


class Attempt(NamedTuple):
    """An approximate inverse, and how long to use it before building a better one."""

    inverse: Inverse
    #: In iterations. The default is for one that has no successor.
    budget: int = 300
    #: Whether it is given up once it seems to need more than that many further ones.
    doubtful: bool = False


class Entries(Protocol):
    """What landmarks need of a ``BlockGram``."""

    size: int
    single: bool

    @property
    def mean_diagonal(self) -> float: ...

    @property
    def stored_diagonal(self) -> Vector | None: ...

    def block(self, rows: Indices | None, columns: Indices | None) -> Array: ...


@dataclass(frozen=True)
class DiagonalInverse(GroupwiseInverse):
    """An approximate inverse that scales each entry."""

    weights: Vector

    def __call__(self, values: Vector) -> Vector:
        return self.weights * values


def woodbury(
    features: RowMatrix, metric: Metric, ridge: Vector, trace: float
) -> Inverse:
    """Return about the inverse for ``H = F @ M @ F.T``, which has about this trace."""
    # The identity subtracts nearly equal terms, so it needs some ridge.
    rounding = (1e-6 if features.single else 1e-15) * trace
    weights = features.running_moment.cheaper(1 / np.maximum(ridge, rounding))
    moment = metric.root(metric.root(features.running_moment(weights)).T)
    factor = Cholesky(with_precision(moment, features.single and on_host(moment)), 1.0)

    def solve(values: Vector) -> Vector:
        sums = metric.root(features.transposed_dot(weights * values)[None])[0]
        coefficients = metric.root_transposed(factor.solve(sums)[None])[0]
        return weights * (values - features.dot(coefficients))

    return solve


def nystroem(gram: Entries, ridge: Vector, rank: int) -> tuple[Inverse, float]:
    """Return the inverse for so many landmarks, and what they miss over the ridge.

    With that ratio r, a solve takes some 30 sqrt(r) iterations; fewer if no eigenvalue
    of H is near 0.
    """
    # A row with more ridge than kernel matters that much less to the system.
    weights, trace = 1 / (ridge + gram.mean_diagonal), gram.size * gram.mean_diagonal
    features, missed = nystroem_features(gram, weights, rank)
    ratio = float((missed / ridge).mean()) / _MISSED_SHARE
    ridge = ridge + missed  # What the landmarks miss acts like more ridge.
    # The ridge must be clear of what float32 adds to the moment.
    single = gram.single and float(ridge.min()) > 3e-6 * trace
    matrix = RowMatrix(
        with_precision(features, single), features.shape[1], None, single
    )
    return woodbury(matrix, DiagonalMetric(), ridge, trace), ratio


def nystroem_features(
    gram: Entries, weights: Vector, rank: int
) -> tuple[Array, Vector]:
    """Return F with H about ``F @ F.T``, and about what it misses of the diagonal.

    Where that is known row by row, a few landmarks show where the others are wanted,
    as in a randomly pivoted Cholesky factor.
    """
    if gram.stored_diagonal is None:
        return _features_at(gram, systematic_sample(weights, rank)[0], weights)
    pilots = systematic_sample(weights, -(-rank // 4))[0]
    wanted = weights * _features_at(gram, pilots, weights)[1]
    count = rank - len(pilots)
    for _ in range(3):  # A few rows would otherwise take most of the draws.
        wanted = np.minimum(wanted, wanted.sum() / count)
    rows = np.union1d(pilots, systematic_sample(wanted, count)[0])
    return _features_at(gram, rows, weights)


def _features_at(gram: Entries, rows: Indices, weights: Vector) -> tuple[Array, Vector]:
    columns = gram.block(rows, None).T
    rounding = (1e-6 if gram.single else 1e-12) * (gram.mean_diagonal or 1.0)
    factor = Cholesky(
        with_precision(take(columns, rows), False), len(rows) * rounding / 30
    )
    if gram.single and on_host(columns):  # A product is faster than a solve.
        features = np.asfortranarray(columns)
        multiply_by_transposed(features, like(factor.inverse_root(), columns).T)
    else:
        features = factor.whiten(with_precision(columns, False))
    captured = squared_lengths(features)
    if (diagonal := gram.stored_diagonal) is None:
        mean = gram.mean_diagonal - np.average(captured, weights=weights)
        return features, np.full(gram.size, max(mean, rounding))
    return features, np.maximum(_MISSED_SHARE * (diagonal - captured), rounding)
