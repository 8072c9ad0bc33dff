"""The space L^p(w; H_k) of whole kernels, under any observations."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from sklearn_rkbs._backend.arrays import Array, Vector, dense
from sklearn_rkbs._backend.threads import spans
from sklearn_rkbs._checks import warn
from sklearn_rkbs._losses import make_loss
from sklearn_rkbs._norms.components import BandComponents
from sklearn_rkbs._norms.sampled import SampledElement, SampledSpace
from sklearn_rkbs._solver import (
    Options,
    Problem,
    Space,
    Strength,
    solve,
    typical_diagonal,
)
from sklearn_rkbs.functionals import (
    CHUNK_POINTS,
    Functionals,
    Values,
    all_points,
    observe,
)
from sklearn_rkbs.measures._chain_rule import push_forward
from sklearn_rkbs.measures._derivatives import check_smooth, kernel_derivative
from sklearn_rkbs.measures.kernels import Kernel, Precomputed
from sklearn_rkbs.regularizers import Power
from sklearn_rkbs.spaces._discretization import (
    Discretization,
    Recorder,
    Series,
    Sources,
    Terms,
)
from sklearn_rkbs.spaces.expansions import KernelExpansion

# How many points each round adds in the search for the norm of a sum.
_ROUNDS = (32, 64, 128, 256, 512)
# Each is drawn from this many candidates, which favours the large errors.
_CANDIDATES = 16
# Their distances, in powers of ten of the data's extent, suit narrow and wide bands.
_DECADES = (-3, 1)
# The search ends once the function is matched, or the norm has settled, to rounding.
_MATCHED, _SETTLED = 1e-6, 1e-7
# A larger rise in the last round shows in a norm's leading digits, so it is reported.
_STILL_RISING = 1e-3
# A function is matched by a fit with this ridge, over the diagonal, to this gap.
_MATCHING_RIDGE, _MATCHING_TOL = 1e-10, 1e-8


class _Scaled(Kernel):
    """A multiple of a kernel, on the rows that it has embedded."""

    def __init__(self, kernel: Kernel, factor: float) -> None:
        self.kernel, self.factor = kernel, factor
        self.definite, self.tolerates_single = kernel.definite, kernel.tolerates_single

    def block(self, A: Array, B: Array) -> Array:
        block = self.kernel.block(A, B)
        block *= self.factor
        return block


class _Checked(Precomputed):
    """A matrix that is known to be positive semidefinite, up to rounding."""

    definite = True


@dataclass(frozen=True, eq=False)
class BandDiscretization(Discretization["BandSeries"]):
    """Kernels, each with a positive weight."""

    kernels: list[Kernel]
    warp: object
    weights: Vector
    p: float
    #: Multiplies every feature: the p-th root of the measure's mass.
    scale: float
    n_features: int
    is_complex: bool = False

    def cross(
        self, kernel: Kernel, X: Vector, U: Vector | None, Y: Vector, V: Vector | None
    ) -> Vector:
        """Return a band's K(X, Y), differentiated along U and V where given."""
        left, right = push_forward(self.warp, X, U), push_forward(self.warp, Y, V)
        return self.scale**2 * kernel_derivative(kernel, *left, *right)

    def check_smooth(self, X: Vector) -> None:
        """Raise unless derivatives near these points are bounded functionals."""
        for kernel in self.kernels:
            check_smooth(kernel, push_forward(self.warp, X, None)[0])

    def pose(self, sources: Sources) -> tuple[Space, Recorder[BandSeries]]:
        groups = [source for source in sources if isinstance(source, Functionals)]
        if self.is_complex or not all(isinstance(group, Values) for group in groups):
            components = self._matrices(groups)
        else:  # As in the estimators, no matrix need be held.
            X = push_forward(self.warp, all_points(groups), None)[0]
            bands = [(_Scaled(k, self.scale**2), k.embed(X)) for k in self.kernels]
            components = BandComponents([*bands])
            components.check_definite()

        def record(a: Vector, element: SampledElement) -> BandSeries:
            c = self.join(a)
            return BandSeries(self, np.outer(c, element.eta), groups, c, element.norm)

        return SampledSpace.of(components, self.weights, self.p), record

    def represent(self, terms: Terms[BandSeries]) -> tuple[BandSeries, float]:
        written_out: list[tuple[Functionals, Array]] = []
        for source, coef in terms:
            if isinstance(source, Functionals):
                written_out.append((source, coef))
            else:
                least = source.least
                written_out += least.by_group(coef[0] * least.dual_coef.conj())
        return super().represent(written_out)

    def convert(
        self, functions: KernelExpansion, index: int, norm: float
    ) -> BandSeries:
        """Return a function of an expansion in these bands, whose norm is known."""
        serves = np.repeat(functions.served == index, np.diff(functions.bounds), axis=0)
        c = (functions.coef * serves).sum(axis=1)
        if c.any():
            centers, c = dense(functions.centers[np.flatnonzero(c)]), c[c != 0]
        else:  # A group is never empty.
            centers, c = np.zeros((1, self.n_features)), np.zeros(1)
        eta = functions.eta[index, functions.measure.masses() > 0]
        return BandSeries(self, np.outer(c, eta), [Values(centers)], c, norm)

    def _matrices(self, groups: list[Functionals]) -> BandComponents:
        """Return each band's matrix between the observations."""
        self.check_size(groups, sum(map(len, groups)) * len(self.kernels))

        def rows(kernel: Kernel, X: Vector, U: Vector | None) -> Vector:
            return observe(groups, partial(self.cross, kernel, Y=X, V=U)).T

        bands: list[tuple[Kernel, Array]] = []
        for kernel in self.kernels:
            matrix = self.split_matrix(observe(groups, partial(rows, kernel)))
            numbers = np.arange(len(matrix), dtype=np.float64)[:, None]
            if not kernel.definite:
                BandComponents([(Precomputed(matrix), numbers)]).check_definite()
            bands.append((_Checked(matrix), numbers))
        return BandComponents(bands)


@dataclass(eq=False)
class BandSeries(Series):
    """The function sum_k sum_j coef_jk (observation j of K_k(x, .)).

    Where ``dual_coef`` is given, the dual element is sum_j conj(c_j) (observation j)
    and the norm is known.
    """

    discretization: BandDiscretization
    groups: list[Functionals]
    dual_coef: Array = None
    known_norm: float = np.nan

    def by_group(self, coef: Array) -> list[tuple[Functionals, Array]]:
        """Return each group with its rows of an array."""
        ends = np.cumsum([len(group) for group in self.groups])
        return list(zip(self.groups, np.split(coef, ends[:-1]), strict=True))

    def probe(self, X: Vector, directions: Vector | None) -> Array:
        space, out = self.discretization, np.zeros(len(X), self.coef.dtype)
        for group, coef in self.by_group(self.coef):
            weights = group._point_weights(coef)
            for k in np.flatnonzero(coef.any(axis=0)):
                cross = partial(space.cross, space.kernels[k], X, directions)
                for chunk in spans(len(weights), CHUNK_POINTS):
                    out += group._read(cross, chunk) @ weights[chunk, k]
        return out

    def norm(self) -> float:
        return self.least.known_norm

    def scaled(self, factor: complex) -> Self:
        c = None if self.dual_coef is None else factor * self.dual_coef
        norm = abs(factor) * self.known_norm
        return replace(self, coef=factor * self.coef, dual_coef=c, known_norm=norm)

    def plus(self, other: BandSeries) -> BandSeries:
        merged: dict[Functionals, Array] = {}
        for group, coef in self.by_group(self.coef) + other.by_group(other.coef):
            merged[group] = merged.get(group, 0) + coef
        coef = np.vstack(list(merged.values()))
        return BandSeries(self.discretization, coef, list(merged))

    def semi_inner(self, other: BandSeries) -> complex:
        least = other.least
        return least.dual_coef.conj() @ observe(least.groups, self.probe)

    @cached_property
    def least(self) -> BandSeries:
        """The same function, split among the bands so that its norm is least."""
        if self.dual_coef is not None:
            return self
        space = self.discretization
        if space.p != 2 and len(space.kernels) > 1:
            return self._searched()
        c = self.coef.sum(axis=1) / space.weights.sum()
        square = np.vdot(c, observe(self.groups, self.probe)).real
        return replace(self, dual_coef=c, known_norm=max(square, 0) ** 0.5)

    def _searched(self) -> BandSeries:
        """Match the function at ever more points, until the least norm settles.

        The best split need not use sections at the function's own points, so no
        finite problem is exact. Each round gives a lower bound.
        """
        groups, rng = list(self.groups), np.random.default_rng(0)
        best, growth = self._matched(groups), 0.0
        for count in _ROUNDS:
            candidates = Values(
                _scattered(all_points(self.groups), _CANDIDATES * count, rng)
            )
            values = candidates._observe(self.probe)
            errors = np.abs(values - candidates._observe(best.probe))
            if errors.max() <= _MATCHED * np.abs(values).max() or not best.known_norm:
                return best
            chosen = np.argsort(errors / rng.exponential(size=len(errors)))[-count:]
            groups = [*groups, Values(candidates.points[chosen])]
            matched = self._matched(groups)
            growth = matched.known_norm / best.known_norm - 1
            best = matched if growth > 0 else best
            if growth <= _SETTLED:
                break
        if growth > _STILL_RISING:
            warn(
                "The norm of this sum on bands is a lower bound that still "
                f"rose by {growth:.1%} in the last round. With nodes it is exact.",
                ConvergenceWarning,
            )
        return best

    def _matched(self, groups: list[Functionals]) -> BandSeries:
        """Return the function of least norm that nearly shares these observations."""
        space, record = self.discretization.pose(groups)
        targets = self.discretization.split(observe(groups, self.probe))
        loss = make_loss("squared_error", targets, np.ones_like(targets))
        problem = Problem(space, loss, np.zeros((len(targets), 0)))
        strength = _MATCHING_RIDGE * typical_diagonal(problem)
        options = Options(allowed_gap=lambda objective: _MATCHING_TOL * objective)
        point = solve(problem, Power(2.0), Strength(strength), options).point
        series = record(point.a, point.element).scaled(point.factor)
        if point.element.dual_norm > 0:
            series.known_norm = (
                max(float(point.a @ targets), 0) / point.element.dual_norm
            )
        return series


def _scattered(points: Vector, count: int, rng: np.random.Generator) -> Vector:
    """Return points about the given ones, at distances of every order."""
    extent = np.ptp(points, axis=0)
    radii = np.where(extent > 0, extent, 1) * 10 ** rng.uniform(*_DECADES, (count, 1))
    return rng.choice(points, count) + radii * rng.standard_normal(radii.shape)
