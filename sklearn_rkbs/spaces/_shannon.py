"""Finite Shannon series under the L^p norm, and what the solver sees of them."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sklearn_rkbs._backend.arrays import Array, Vector
from sklearn_rkbs._backend.caching import cached_property
from sklearn_rkbs._linalg.factors import Cholesky
from sklearn_rkbs._linalg.gram import FeatureGram, Gram
from sklearn_rkbs._linalg.rows import RowMatrix
from sklearn_rkbs._solver import Element, Space
from sklearn_rkbs.functionals import Functionals
from sklearn_rkbs.measures._derivatives import sinc_derivative
from sklearn_rkbs.spaces._discretization import Discretization, Recorder, Sources
from sklearn_rkbs.spaces._functions import Series
from sklearn_rkbs.spaces._lattice import Lattice, dual_function

_MOST_SINCS = 5000


@dataclass(frozen=True)
class ShannonDiscretization(Discretization):
    """Series of the sincs at k pi / tau, for k in a window that holds the data."""

    tau: float
    p: float
    margin: int
    oversampling: int
    is_complex: bool

    def window(self, sources: Sources) -> range:
        """Return the k that these functionals need.

        It moves in steps of twice the margin, so that nearby data shares one window.
        """
        step, ends = 2 * self.margin, []
        for source in sources:
            if isinstance(source, Functionals):
                cells = np.round(source.points * (self.tau / np.pi / step))
                ends += [step * (int(cells.min()) - 1), step * (int(cells.max()) + 1)]
            else:
                assert isinstance(source, ShannonSeries)
                ends += [source.window[0], source.window[-1]]
        if (size := max(ends) + 1 - min(ends)) * (1 + self.is_complex) > _MOST_SINCS:
            raise ValueError(
                f"These points need {size} sincs, pi / tau apart, and the limit is "
                f"{_MOST_SINCS} (half that if complex). Lower tau, or split the data."
            )
        return range(min(ends), max(ends) + 1)

    def lattice(self, window: range) -> Lattice:
        """Return the quadrature for series on a window."""
        return Lattice(len(window), np.pi / self.tau, self.p, self.oversampling)

    def sincs(self, window: range, X: Vector, directions: Vector | None) -> Vector:
        """Return the sincs at X, or their derivatives along the directions."""
        phases = self.tau * X - np.pi * np.arange(window.start, window.stop)
        if directions is None:
            return sinc_derivative(phases, 0)
        return self.tau * directions * sinc_derivative(phases, 1)

    def pose(self, sources: Sources) -> tuple[Space, Recorder]:
        window = self.window(sources)
        self.check_size(sources, len(window))
        rows = [
            source.observe(partial(self.sincs, window))
            if isinstance(source, Functionals)
            else source.dual_row(window)  # type: ignore[attr-defined]
            for source in sources
        ]

        def record(a: Vector, element: Element) -> Series:
            assert isinstance(element, _SampledSeries)
            return ShannonSeries(self, window, self.join(element.coef.ravel()))

        matrix = self.split_matrix(np.vstack(rows))
        return _SampledSincs(matrix, self.lattice(window)), record


class ShannonSeries(Series):
    """The function whose values at k pi / tau are ``coef`` in a window, and else 0."""

    n_features = 1

    def __init__(
        self, discretization: ShannonDiscretization, window: range, coef: Array
    ) -> None:
        self.discretization, self.coef, self.is_complex = (
            discretization,
            coef,
            discretization.is_complex,
        )
        self.start = window.start

    @property
    def window(self) -> range:
        """The k of the coefficients."""
        return range(self.start, self.start + len(self.coef))

    def probe(self, X: Vector, directions: Vector | None) -> Array:
        return self.discretization.sincs(self.window, X, directions) @ self.coef

    def norm(self) -> float:
        lattice = self.discretization.lattice(self.window)
        return lattice.norm(self._envelope(lattice, self.window))

    def scaled(self, factor: complex) -> "ShannonSeries":
        return ShannonSeries(self.discretization, self.window, factor * self.coef)

    def plus(self, other: "ShannonSeries") -> "ShannonSeries":
        window = self.discretization.window([self, other])
        return ShannonSeries(
            self.discretization, window, self._on(window) + other._on(window)
        )

    def complexified(self) -> "ShannonSeries":
        discretization = replace(self.discretization, is_complex=True)
        return ShannonSeries(discretization, self.window, self.coef + 0j)

    def semi_inner(self, other: "ShannonSeries") -> complex:
        window = self.discretization.window([self, other])
        return other.dual_row(window) @ self._on(window)

    def dual_row(self, window: range) -> Array:
        """Return the semi-inner product of each sinc of a window with this function."""
        lattice = self.discretization.lattice(window)
        gradient = lattice.gather(lattice.flux(self._envelope(lattice, window)))
        return self.discretization.join(gradient.ravel()).conj()

    def _on(self, window: range) -> Array:
        own = self.window
        return np.pad(self.coef, (own.start - window.start, window.stop - own.stop))

    def _envelope(self, lattice: Lattice, window: range) -> Vector:
        parts = self.discretization.split(self._on(window))
        return lattice.envelope(parts.reshape(-1, len(window)))


class _SampledSincs(Space):
    """The series seen through ``matrix``. N has no closed form, and takes a search."""

    def __init__(self, matrix: Vector, lattice: Lattice) -> None:
        self.matrix, self.lattice = matrix, lattice
        #: The last answers, from which the next search starts.
        self._recent: list[Vector] = []

    def lift(self, a: Vector) -> Vector:
        return a @ self.matrix

    def element(self, a: Vector, lifted: Vector) -> Element:
        functional = lifted.reshape(-1, self.lattice.size)
        coef = dual_function(self.lattice, functional, [functional, *self._recent])
        self._recent = [coef, *self._recent[:2]]
        return _SampledSeries(self, functional, coef)


class _SampledSeries(Element):
    space: _SampledSincs

    def __init__(self, space: _SampledSincs, functional: Vector, coef: Vector) -> None:
        self.space, self.functional, self.coef = space, functional, coef
        self.envelope = space.lattice.envelope(coef)

    @property
    def energy(self) -> float:
        return self.norm**2 / 2

    @cached_property
    def dual_norm(self) -> float:
        return self.space.lattice.dual_bound(self.functional, self.envelope)

    @cached_property
    def norm(self) -> float:
        return self.space.lattice.norm(self.envelope)

    @cached_property
    def values(self) -> Vector:
        return self.space.matrix @ self.coef.ravel()

    def curvature(self, single: bool) -> Gram:
        # The Hessians of a function and of its conjugate are each other's inverses.
        lattice = self.space.lattice
        hessian = lattice.hessian(self.envelope)
        # A high power is flat where f is small, which would freeze a there.
        ridge = 1e-3 * np.diag(hessian).mean() if lattice.p > 10 else 0.0
        features = Cholesky(hessian, ridge).whiten(self.space.matrix)
        return FeatureGram(RowMatrix(features, features.shape[1]))
