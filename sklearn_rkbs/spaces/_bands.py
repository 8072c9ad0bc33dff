"""The space L^p(w; H_k) of whole kernels, under any observations."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from sklearn_rkbs._backend.arrays import Array, Vector
from sklearn_rkbs._backend.caching import cached_property
from sklearn_rkbs._backend.threads import spans
from sklearn_rkbs._losses import make_loss
from sklearn_rkbs._norms.components import BandComponents
from sklearn_rkbs._norms.sampled import SampledElement, SampledSpace
from sklearn_rkbs._solver import Element, Options, Problem, Space
from sklearn_rkbs._solver.dual import minimize
from sklearn_rkbs._solver.interpolation import typical_diagonal
from sklearn_rkbs.functionals import Functionals, Values, all_points, observe
from sklearn_rkbs.measures._chain_rule import push_forward
from sklearn_rkbs.measures._derivatives import check_smooth, kernel_derivative
from sklearn_rkbs.measures.kernels import Kernel, Precomputed
from sklearn_rkbs.spaces._discretization import Discretization, Recorder, Sources
from sklearn_rkbs.spaces._functions import Series

# How many points each round adds in the search for the norm of a sum.
_ROUNDS = (32, 64, 128, 256, 512)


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
class BandDiscretization(Discretization):
    """Kernels, each with a positive weight."""

    kernels: list[Kernel]
    warp: object
    weights: Vector
    p: float
    #: Multiplies every feature: the p-th root of the measure's mass.
    scale: float
    n_features: int
    is_complex: bool = False

    def complexified(self) -> "BandDiscretization":
        """Return the space whose bands are complex Hilbert spaces."""
        return replace(self, is_complex=True)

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

    def pose(self, sources: Sources) -> tuple[Space, Recorder]:
        groups = [source for source in sources if isinstance(source, Functionals)]
        if self.is_complex or not all(isinstance(group, Values) for group in groups):
            components = self._matrices(groups)
        else:  # As in the estimators, no matrix need be held.
            X = push_forward(self.warp, all_points(groups), None)[0]
            bands = [(_Scaled(k, self.scale**2), k.embed(X)) for k in self.kernels]
            components = BandComponents([*bands])
            components.check_definite()

        def record(a: Vector, element: Element) -> Series:
            assert isinstance(element, SampledElement)
            c = self.join(a)
            return BandSeries(self, groups, np.outer(c, element.eta), c, element.norm)

        return SampledSpace.of(components, self.weights, self.p), record

    def represent(
        self, terms: Sequence[tuple[Functionals | Series, Array]]
    ) -> tuple[Series, float]:
        written_out: list[tuple[Functionals, Array]] = []
        for source, coef in terms:
            if isinstance(source, Functionals):
                written_out.append((source, coef))
            else:
                assert isinstance(source, BandSeries)
                least = source.least
                written_out += least.by_group(coef[0] * least.dual_coef.conj())
        return super().represent(written_out)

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


class BandSeries(Series):
    """The function sum_k sum_j coef_jk (observation j of K_k(x, .)).

    Where ``dual_coef`` is given, the dual element is sum_j conj(c_j) (observation j)
    and the norm is known.
    """

    def __init__(
        self,
        discretization: BandDiscretization,
        groups: list[Functionals],
        coef: Array,
        dual_coef: Array = None,
        known_norm: float = np.nan,
    ) -> None:
        self.discretization, self.groups, self.coef = discretization, groups, coef
        self.dual_coef, self.known_norm = dual_coef, known_norm
        self.n_features, self.is_complex = (
            discretization.n_features,
            discretization.is_complex,
        )

    def by_group(self, coef: Array) -> list[tuple[Functionals, Array]]:
        """Return each group with its rows of an array."""
        ends = np.cumsum([len(group) for group in self.groups])
        return list(zip(self.groups, np.split(coef, ends[:-1]), strict=True))

    def probe(self, X: Vector, directions: Vector | None) -> Array:
        out = np.zeros(len(X), self.coef.dtype)
        for group, coef in self.by_group(self.coef):
            weights = group.spread(coef)
            for k in np.flatnonzero(coef.any(axis=0)):
                cross = partial(
                    self.discretization.cross,
                    self.discretization.kernels[k],
                    X,
                    directions,
                )
                for chunk in spans(len(weights), 512):
                    out += group.read(cross, chunk) @ weights[chunk, k]
        return out

    def norm(self) -> float:
        return self.least.known_norm

    def scaled(self, factor: complex) -> "BandSeries":
        return self._mapped(self.discretization, factor)

    def complexified(self) -> "BandSeries":
        return self._mapped(self.discretization.complexified(), 1 + 0j)

    def plus(self, other: "BandSeries") -> "BandSeries":
        merged: dict[Functionals, Array] = {}
        for group, coef in self.by_group(self.coef) + other.by_group(other.coef):
            merged[group] = merged.get(group, 0) + coef
        return BandSeries(
            self.discretization, list(merged), np.vstack(list(merged.values()))
        )

    def semi_inner(self, other: "BandSeries") -> complex:
        least = other.least
        return least.dual_coef.conj() @ observe(least.groups, self.probe)

    @cached_property
    def least(self) -> "BandSeries":
        """The same function, split among the bands so that its norm is least."""
        if self.dual_coef is not None:
            return self
        discretization = self.discretization
        if discretization.p != 2 and len(discretization.kernels) > 1:
            return self._searched()
        c = self.coef.sum(axis=1) / discretization.weights.sum()
        square = np.vdot(c, observe(self.groups, self.probe)).real
        return BandSeries(
            discretization, self.groups, self.coef, c, max(square, 0) ** 0.5
        )

    def _mapped(
        self, discretization: BandDiscretization, factor: complex
    ) -> "BandSeries":
        c = None if self.dual_coef is None else factor * self.dual_coef
        norm = abs(factor) * self.known_norm
        return BandSeries(discretization, self.groups, factor * self.coef, c, norm)

    def _searched(self) -> "BandSeries":
        """Match the function at ever more points, until the least norm settles.

        The best split need not use sections at the function's own points, so no
        finite problem is exact. Each round gives a lower bound.
        """
        groups, rng = list(self.groups), np.random.default_rng(0)
        best, growth = self._matched(groups), 0.0
        for count in _ROUNDS:
            candidates = Values(_scattered(all_points(self.groups), 16 * count, rng))
            values = candidates.observe(self.probe)
            errors = np.abs(values - candidates.observe(best.probe))
            if errors.max() <= 1e-6 * np.abs(values).max() or not best.known_norm:
                return best
            chosen = np.argsort(errors / rng.exponential(size=len(errors)))[-count:]
            groups = [*groups, Values(candidates.points[chosen])]
            matched = self._matched(groups)
            growth = matched.known_norm / best.known_norm - 1
            best = matched if growth > 0 else best
            if growth <= 1e-7:
                break
        if growth > 1e-3:
            warnings.warn(
                "The norm of this sum on bands is a lower bound that still "
                f"rose by {growth:.1%} in the last round. With nodes it is exact.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return best

    def _matched(self, groups: list[Functionals]) -> "BandSeries":
        """Return the function of least norm that nearly shares these observations."""
        space, record = self.discretization.pose(groups)
        targets = self.discretization.split(observe(groups, self.probe))
        loss = make_loss("squared_error", targets, np.ones_like(targets))
        problem = Problem(space, loss, np.zeros((len(targets), 0)))
        strength = 1e-10 * typical_diagonal(problem)
        point = minimize(problem, strength, Options(), None, lambda x: 1e-8 * x).point
        series = record(point.a, point.element).scaled(point.factor)
        assert isinstance(series, BandSeries)
        if point.element.dual_norm > 0:
            series.known_norm = (
                max(float(point.a @ targets), 0) / point.element.dual_norm
            )
        return series


def _scattered(points: Vector, count: int, rng: np.random.Generator) -> Vector:
    """Return points about the given ones, at distances of every order."""
    extent = np.ptp(points, axis=0)
    reach = np.where(extent > 0, extent, 1) * 10 ** rng.uniform(-3, 1, (count, 1))
    return rng.choice(points, count) + reach * rng.standard_normal(reach.shape)
