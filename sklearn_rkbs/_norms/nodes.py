"""The Hessian on nodes whose products are non-uniform FFTs.

Products are then so cheap that conjugate gradients come before any factorisation, and
an entry costs no more for many nodes than for few.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sklearn_rkbs._backend.arrays import Array, Indices, Vector, take
from sklearn_rkbs._linalg.gram import DenseGram, FeatureGram, Gram
from sklearn_rkbs._linalg.nufft import (
    FLOP_COST,
    CosineSum,
    TransformedFeatures,
    pair_cost,
    pair_sums,
)
from sklearn_rkbs._linalg.preconditioners import Attempt, DiagonalInverse
from sklearn_rkbs._norms.weighting import HessianTerms

# Up to so many rows, writing the matrix out costs no more than iterating.
_WRITTEN_ROWS = 400
# A guard on the iterations that a diagonal inverse gets.
_MOST_ITERATIONS = 3000


class NodeTerms(NamedTuple):
    """What the Hessian is made of, as ``Components.curvature`` is given it."""

    lifted: Vector
    eta: Vector
    rank_one: HessianTerms | None


@dataclass
class NodeGram(FeatureGram):
    """A ``FeatureGram`` of transformed features."""

    terms: NodeTerms | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.suits_working_sets = True

    def restrict(self, rows: Indices | None) -> Gram:
        if (self.size if rows is None else len(rows)) <= _WRITTEN_ROWS:
            return DenseGram(self.block(rows, rows))
        if rows is None:
            return self
        features = self.features.restrict(rows).stored()
        if isinstance(features, TransformedFeatures):
            return NodeGram(features, self.metric, self.columns, self.terms)
        return FeatureGram(features, self.metric, self.columns)

    def _reduce(self, values: Vector, rows: Indices | None = None) -> Vector:
        if rows is not None:  # Zeros cost less than another plan.
            values = np.bincount(rows, values, self.size)
        return super()._reduce(values)

    def block(self, rows: Indices | None, columns: Indices | None) -> Array:
        assert self.terms is not None
        assert isinstance(self.features, TransformedFeatures)
        (lifted, eta, rank_one), transform = self.terms, self.features.transform
        x, y = take(transform.points, rows), take(transform.points, columns)
        t, count = transform.frequencies, len(x) * len(y)
        direct = self.features.width * (FLOP_COST * count + 8 * (len(x) + len(y)))
        if not count or direct < 2 * pair_cost(t, x, y):
            return super().block(rows, columns)
        if rank_one is None:
            return CosineSum(t, eta).block(x, y)
        # u_k(x) u_k(y) is a wave in x - y plus one in x + y.
        a, b = lifted.reshape(2, -1)
        half = rank_one.each / 2
        matrix = CosineSum(t, eta + half * (a * a + b * b)).block(x, y)
        matrix += pair_sums(t, half * (a - 1j * b) ** 2, x, y).real
        v = self._mixture[:, None]
        return matrix + rank_one.overall * take(v, rows) * take(v, columns).T

    @cached_property
    def _mixture(self) -> Vector:
        """The v of ``HessianTerms``."""
        assert self.terms is not None
        lifted, _, rank_one = self.terms
        assert rank_one is not None
        return self.features.dot(np.tile(rank_one.mixture, 2) * lifted)

    def inverses(self, ridge: Vector) -> Iterator[Attempt]:
        assert isinstance(self.features, TransformedFeatures)
        order = min(self.size, self.features.width)
        factor = order**2 * (FLOP_COST * order / 3 + 100)
        budget = int(min(factor / self.features.transform.cost / 2, _MOST_ITERATIONS))
        yield Attempt(DiagonalInverse(1 / (ridge + self.mean_diagonal)), budget)
        yield from super().inverses(ridge)
