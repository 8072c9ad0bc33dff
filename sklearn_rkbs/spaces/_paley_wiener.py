"""The second example of Zhang and Zhang: band-limited functions under the L^p norm."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from sklearn_rkbs._backend.arrays import Array, Vector
from sklearn_rkbs._checks import check_number
from sklearn_rkbs._linalg.elementwise import sinc_derivative
from sklearn_rkbs._linalg.factors import Cholesky
from sklearn_rkbs._linalg.gram import FeatureGram, Gram
from sklearn_rkbs._linalg.rows import RowMatrix
from sklearn_rkbs._solver import Element, Space
from sklearn_rkbs.functionals import Functionals, Values
from sklearn_rkbs.spaces._base import FunctionSpace
from sklearn_rkbs.spaces._discretization import (
    Discretization,
    Recorder,
    Series,
    Sources,
)
from sklearn_rkbs.spaces._fourier_space import FourierSpace
from sklearn_rkbs.spaces._lattice import Lattice, dual_function

# A Newton step factors a dense matrix of this order.
_MOST_SINCS = 5000
# A higher power is flat where f is small, which would freeze a there without a ridge.
_FLAT_POWER, _RIDGE = 10, 1e-3


class PaleyWienerSpace(FunctionSpace):
    """Entire functions of exponential type ``tau``, with their L^p norm on the line.

    At p = 2 the space is exact. Otherwise a function is a finite Shannon series, with
    sincs ``pi / tau`` apart, and its norm is an integral over the whole line.

    Parameters
    ----------
    tau : float, default=pi
        The largest angular frequency.
    p : float, default=2.0
        The exponent of the norm, finite and above 1.
    margin : int, default=64
        The series goes on for between 1 and 3 times this many sincs on each side of
        the data. Norms of minimisers err in proportion to 1 / margin.
    oversampling : int, default=16
        The nodes of the integral between one sinc and the next. Its error falls as
        ``oversampling ** -(p + 1)``.

    Notes
    -----
    At p other than 2 the sections are not sincs, and decay as abs(x)^(-2/p). A series
    belongs to the space exactly, but there are two errors.

    The norm is a midpoint rule, with a geometric grid out to infinity. At the default
    ``oversampling`` its error is under 1e-3 for p from 1.05, and about 1e-6 at p = 3.

    A minimiser is the best of the series, and lacks the slow tails of the whole space.
    At the default ``margin``, G(0, .) is off by at most 0.5% of its peak for p from
    1.25 to 6 (``python -m benchmarks.functions --discretization``). Doubling it halves
    that.

    Equations 7 to 11 hold to the solver's precision among functions with the same
    sincs, which by default covers data within 64 pi / tau of the origin, and otherwise
    to that error. The time grows as the cube of the number of sincs. Below p = 1.1 and
    above p = 10 a fit takes many more steps, and may warn that it stopped short of
    ``tol``.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_rkbs.spaces import PaleyWienerSpace
    >>> space = PaleyWienerSpace(np.pi, 3)
    >>> f = space.interpolate([0.0, 0.5, 2.0], [1.0, 2.0, 0.0])
    >>> round(space.semi_inner(f, space.section(0.5)), 4)
    2.0
    """

    def __init__(
        self,
        tau: float = np.pi,
        p: float = 2.0,
        *,
        margin: int = 64,
        oversampling: int = 16,
    ) -> None:
        check_number(tau, "tau", above=0)
        check_number(p, "p", above=1)
        check_number(margin, "margin", at_least=1, integer=True)
        check_number(oversampling, "oversampling", at_least=2, below=1025, integer=True)
        self.tau, self.p = float(tau), float(p)
        self.margin, self.oversampling = int(margin), int(oversampling)

    def __repr__(self) -> str:
        return (
            f"PaleyWienerSpace({self.tau:g}, {self.p:g}, margin={self.margin}, "
            f"oversampling={self.oversampling})"
        )

    def _discretization(self, n_features: int, is_complex: bool) -> Discretization:
        """Return the discretized space, which has one input."""
        if n_features != 1:
            raise ValueError(
                f"A Paley-Wiener function has one input, but X has {n_features}."
            )
        if self.p == 2:
            exact = FourierSpace("sinc", 2, gamma=self.tau, mass=self.tau / np.pi)
            return exact._discretization(1, is_complex)
        return ShannonDiscretization(
            self.tau, self.p, self.margin, self.oversampling, is_complex
        )

    def _refined(self) -> PaleyWienerSpace | None:
        """Return the space with twice the margin and the nodes; None at p = 2."""
        if self.p == 2:
            return None
        return PaleyWienerSpace(
            self.tau, self.p, margin=2 * self.margin, oversampling=2 * self.oversampling
        )

    def _kernel(self, left: Values, right: Values, is_complex: bool) -> Array:
        discretization = self._discretization(left.points.shape[1], False)
        # The space is invariant under shifts, so one section gives every entry.
        lags = right.points.T - left.points
        longest = np.abs(lags).max()
        terms = [
            (Values([0.0]), np.ones(1)),
            (Values([-longest, longest]), np.zeros(2)),
        ]
        series = discretization.represent(terms)[0]
        values = Values(lags.ravel())._observe(series.probe).reshape(lags.shape)
        return values.astype(complex if is_complex else float)


@dataclass(frozen=True)
class ShannonDiscretization(Discretization["ShannonSeries"]):
    """Series of the sincs at k pi / tau, for k in a window that holds the data."""

    tau: float
    p: float
    margin: int
    oversampling: int
    is_complex: bool
    n_features: int = 1

    def window(self, sources: Sources[ShannonSeries]) -> range:
        """Return the k that these functionals need.

        It moves in steps of twice the margin, so that nearby data shares one window.
        """
        step, ends = 2 * self.margin, []
        for source in sources:
            if isinstance(source, Functionals):
                cells = np.round(source.points * (self.tau / np.pi / step))
                ends += [step * (int(cells.min()) - 1), step * (int(cells.max()) + 1)]
            else:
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

    def pose(self, sources: Sources[ShannonSeries]) -> tuple[Space, Recorder]:
        window = self.window(sources)
        self.check_size(sources, len(window))
        rows = [
            source._observe(partial(self.sincs, window))
            if isinstance(source, Functionals)
            else source.dual_row(window)
            for source in sources
        ]

        def record(a: Vector, element: _SampledSeries) -> Series:
            return ShannonSeries(self, self.join(element.coef.ravel()), window)

        matrix = self.split_matrix(np.vstack(rows))
        return _SampledSincs(matrix, self.lattice(window)), record


@dataclass(eq=False)
class ShannonSeries(Series):
    """The function whose values at k pi / tau are ``coef`` in a window, and else 0."""

    discretization: ShannonDiscretization
    window: range

    def probe(self, X: Vector, directions: Vector | None) -> Array:
        return self.discretization.sincs(self.window, X, directions) @ self.coef

    def norm(self) -> float:
        lattice = self.discretization.lattice(self.window)
        return lattice.norm(self._envelope(lattice, self.window))

    def plus(self, other: ShannonSeries) -> ShannonSeries:
        window = self.discretization.window([self, other])
        return replace(self, coef=self._on(window) + other._on(window), window=window)

    def semi_inner(self, other: ShannonSeries) -> complex:
        window = self.discretization.window([self, other])
        return other.dual_row(window) @ self._on(window)

    def dual_row(self, window: range) -> Array:
        """Return the semi-inner product of each sinc of a window with this function."""
        lattice = self.discretization.lattice(window)
        gradient = lattice.gather(lattice.gradient(self._envelope(lattice, window)))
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
        ridge = _RIDGE * np.diag(hessian).mean() if lattice.p > _FLAT_POWER else 0.0
        features = Cholesky(hessian, ridge).whiten(self.space.matrix)
        return FeatureGram(RowMatrix(features, features.shape[1]))
