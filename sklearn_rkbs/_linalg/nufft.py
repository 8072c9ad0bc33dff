"""Sums of complex exponentials on up to three inputs, by non-uniform FFTs.

The costs below are in nanoseconds on one core. Only their ratios matter.
"""

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from sklearn_rkbs._backend.arrays import Array, Indices, Vector
from sklearn_rkbs._backend.threads import spans
from sklearn_rkbs._linalg.rows import FourierFeatures, RowMatrix

MOST_INPUTS = 3
#: The error of a sum, relative to the length of its weights. Where phases are large it
#: is that of rounding them, as it is in a direct sum.
ACCURACY = 1e-14
# What a transform spends on each point or frequency, by the number of inputs; on each
# cell of its grid; and on being set up.
_POINT_COST, _CELL_COST, _PLAN_COST = (50, 130, 900), 25, 3e5
# What an entry of a stored matrix costs in a product, and an exponential in a sum.
_ENTRY_COST, _EXPONENTIAL_COST = 1.0, 40
#: What a multiplication and addition cost within a product of matrices.
FLOP_COST = 0.04
# The cells that a transform adds along each input, and the most that fit in 1 GiB.
_MARGIN, _MOST_CELLS = 16, 2**26
# Smaller matrices are stored: their products are a small part of a fit.
_LEAST_ENTRIES = 2**22
# Work in the space of up to so many columns costs no more than conjugate gradients.
_FEW_COLUMNS = 1024
# The features of so many nodes at a few thousand rows take half a GiB.
_HELD_NODES = 8192
# Pairs are summed so many at a time, and a direct sum takes so many terms at a time.
_BLOCK = 2**21


def can_transform(X: Array) -> bool:
    """Tell whether these are rows that a non-uniform FFT can read."""
    return isinstance(X, np.ndarray) and X.shape[1] <= MOST_INPUTS


def transform_cost(count: int, extents: Vector) -> float:
    """Return the cost for so many points and frequencies in all.

    ``extents`` is the range of the points times that of the frequencies, by input.
    """
    cells = math.prod(2 * (extent / math.pi + _MARGIN) for extent in extents.tolist())
    if not cells <= _MOST_CELLS:
        return math.inf
    return _PLAN_COST + _POINT_COST[len(extents) - 1] * count + _CELL_COST * cells


class Transform:
    """The matrix exp(i t.x), with a row for each frequency t and a column for each x.

    A few far frequencies, as heavy tails have, would need a far larger grid than all
    the others. They are summed directly.
    """

    def __init__(
        self, points: Vector, frequencies: Vector, accuracy: float = ACCURACY
    ) -> None:
        self.points, self.frequencies, self.accuracy = points, frequencies, accuracy
        size, widths = len(points), np.ptp(points, axis=0)
        reach = np.abs(frequencies) @ widths
        self.near, self.cost = np.zeros(len(reach), bool), math.inf
        limit, direct = float(reach.max()), _EXPONENTIAL_COST * size
        while (near := reach <= limit).any():
            count = int(near.sum())
            if (far := direct * (len(near) - count)) >= self.cost:
                break
            extents = widths * np.ptp(frequencies[near], axis=0)
            if (cost := far + transform_cost(size + count, extents)) < self.cost:
                self.near, self.cost = near, cost
            limit = limit / 4 if limit > 1 else -1.0
        if direct * len(reach) < self.cost:
            self.near, self.cost = np.zeros(len(reach), bool), direct * len(reach)

    def __reduce__(self) -> tuple[Any, ...]:  # A plan cannot leave its process.
        return Transform, (self.points, self.frequencies, self.accuracy)

    def __call__(self, weights: Vector) -> Vector:
        """Return sum_j weights_j exp(i t.x_j) at each frequency t."""
        weights = np.ascontiguousarray(weights, np.complex128)
        sums = np.empty(len(self.near), np.complex128)
        if self.near.any():
            sums[self.near] = self._plan.execute(weights)
        for far in self._far:
            sums[far] = np.exp(1j * (self.frequencies[far] @ self.points.T)) @ weights
        return sums

    def adjoint(self, weights: Vector) -> Vector:
        """Return sum_k weights_k exp(-i t_k.x) at each point x."""
        sums = np.zeros(len(self.points), np.complex128)
        if self.near.any():
            sums += self._plan.execute_adjoint(weights[self.near].astype(np.complex128))
        for far in self._far:
            sums += weights[far] @ np.exp(-1j * (self.frequencies[far] @ self.points.T))
        return sums

    @cached_property
    def _far(self) -> list[Indices]:
        far = np.flatnonzero(~self.near)
        return [far[span] for span in spans(len(far), _BLOCK // len(self.points))]

    @cached_property
    def _plan(self) -> Any:
        import finufft

        # One thread gives the same digits on every run.
        plan = finufft.Plan(
            3,
            self.points.shape[1],
            eps=self.accuracy,
            nthreads=1,
            upsampfac=2.0,
            allow_tol_too_small=1,
            showwarn=0,
        )
        x, t = (
            np.ascontiguousarray(each.T)
            for each in (self.points, self.frequencies[self.near])
        )
        plan.setpts(*x, *[None] * (MOST_INPUTS - len(x)), *t)
        return plan


def pair_sums(points: Vector, weights: Vector, left: Vector, right: Vector) -> Vector:
    """Return sum_j weights_j exp(i (l + r).x_j) for each l and each r."""
    sums = np.empty((len(left), len(right)), np.complex128)
    for span in spans(len(left), _BLOCK // len(right)):
        pairs = (left[span, None] + right).reshape(-1, left.shape[1])
        sums[span] = Transform(points, pairs)(weights).reshape(-1, len(right))
    return sums


def pair_cost(points: Vector, left: Vector, right: Vector) -> float:
    """Return the cost of ``pair_sums``."""
    extents = np.ptp(points, axis=0) * (np.ptp(left, axis=0) + np.ptp(right, axis=0))
    return transform_cost(len(points) + 2 * len(left) * len(right), extents)


@dataclass(frozen=True, kw_only=True)
class TransformedFeatures(FourierFeatures):
    """Fourier features whose products are non-uniform FFTs. They are never stored."""

    transform: Transform
    #: The same features, with direct products.
    direct: FourierFeatures

    @property
    def tall(self) -> bool:
        return self.width <= _FEW_COLUMNS and super().tall

    def stored(self) -> RowMatrix:
        return self

    @property
    def halved(self) -> RowMatrix:
        return self

    def restrict(self, rows: Indices | None) -> RowMatrix:
        if rows is None:
            return self
        direct = replace(self.direct, source=self.source[rows])
        return _fastest(direct, self.transform.points[rows])

    def select(self, columns: Indices) -> RowMatrix:
        cosines, sines = np.array_split(columns, 2)
        if not np.array_equal(cosines + len(self.frequencies), sines):
            return self.direct.select(columns)
        direct = FourierFeatures.of(self.source, self.phases, self.frequencies[cosines])
        return _fastest(direct, self.transform.points).stored()

    def dot(self, coefficients: Vector) -> Vector:
        a, b = coefficients.reshape(2, len(self.frequencies), -1)
        columns = [self.transform.adjoint(each).real for each in (a + 1j * b).T]
        return np.column_stack(columns).reshape(-1, *coefficients.shape[1:])

    def _sum_of_rows(self, values: Vector) -> Vector:
        columns = values.reshape(self.size, -1).T
        sums = np.column_stack([self.transform(each) for each in columns])
        return np.concatenate([sums.real, sums.imag]).reshape(-1, *values.shape[1:])

    transposed_dot = sparse_sum = _sum_of_rows

    def moment(self, weights: Vector) -> Array:
        x, t = self.transform.points, self.frequencies
        direct = np.count_nonzero(weights) * self.width * (FLOP_COST * self.width + 4)
        if direct < 4 * pair_cost(x, t, t):
            return self.direct.moment(weights)
        # A product of two waves is a wave at the sum and one at the difference.
        plus, minus = (pair_sums(x, weights / 2, t, each) for each in (t, -t))
        mixed = (plus - minus).imag
        return np.block([[(minus + plus).real, mixed], [mixed.T, (minus - plus).real]])


def with_transform(features: FourierFeatures, center: Vector | None) -> RowMatrix:
    """Return the features of ``source - center``, with the faster of the products."""
    X = features.source
    large = features.size * features.width >= _LEAST_ENTRIES
    if not (large and can_transform(X) and X.shape[1] == features.frequencies.shape[1]):
        return features
    return _fastest(features, np.asarray(X if center is None else X - center, float))


def _fastest(features: FourierFeatures, points: Vector) -> RowMatrix:
    if (entries := features.size * features.width) < _LEAST_ENTRIES:
        return features
    transform = Transform(points, features.frequencies)
    if transform.cost > _ENTRY_COST * entries:
        return features
    known = {field.name: getattr(features, field.name) for field in fields(features)}
    return TransformedFeatures(**known, transform=transform, direct=features)


@dataclass(frozen=True)
class CosineSum:
    """The kernel sum_k weights_k cos(t_k.(x - y)), with no features held."""

    frequencies: Vector
    weights: Vector

    def block(self, A: Vector, B: Vector) -> Vector:
        """Return the kernel between the rows of A and those of B."""
        return pair_sums(self.frequencies, self.weights, A, -B).real.copy()

    @classmethod
    def instead_of(cls, frequencies: Any, weights: Vector, X: Array) -> Self | None:
        """Return the kernel, if the features of rows like X are too many to hold."""
        used = np.flatnonzero(weights)
        if len(used) <= _HELD_NODES or not can_transform(X):
            return None
        return cls(np.asarray(frequencies, np.float64)[used], weights[used])
