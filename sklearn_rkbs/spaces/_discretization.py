"""Discretized spaces, which turn data into the solver's ``Space``, and their members.

The solver is real. It sees n complex numbers as their real parts and then their
imaginary parts.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.linalg import solve_triangular
from sklearn.base import BaseEstimator

from sklearn_rkbs._backend.arrays import Array, Vector, dense
from sklearn_rkbs._linalg.rows import RowMatrix
from sklearn_rkbs._norms.components import FeatureComponents
from sklearn_rkbs._norms.sampled import SampledElement, SampledSpace
from sklearn_rkbs._norms.weighting import Fixed, power_mean
from sklearn_rkbs._solver import Element, Space
from sklearn_rkbs.functionals import Functionals
from sklearn_rkbs.measures._chain_rule import push_forward
from sklearn_rkbs.measures._derivatives import kernel_derivative
from sklearn_rkbs.measures.discrete import FeatureMeasure, Inputs, Nodes
from sklearn_rkbs.measures.kernels import as_kernel
from sklearn_rkbs.measures.landmarks import Landmarks
from sklearn_rkbs.spaces.expansions import FeatureExpansion, LandmarkExpansion

# The matrix of observations is held whole, so a larger one is refused.
_MOST_GIB = 4
# At p = 1, components this close to the largest are tied with it, up to rounding.
_TIED = 1e-9


@dataclass(eq=False)
class Series(ABC):
    """The coefficients of a member of a discretized space."""

    discretization: Discretization
    coef: Array

    @property
    def n_features(self) -> int:
        """The number of inputs."""
        return self.discretization.n_features

    @property
    def is_complex(self) -> bool:
        """Whether the space is over the complex numbers."""
        return self.discretization.is_complex

    @abstractmethod
    def probe(self, X: Vector, directions: Vector | None) -> Array:
        """Return the values at X, or the derivatives along the directions."""

    @abstractmethod
    def norm(self) -> float:
        """Return the norm."""

    def scaled(self, factor: complex) -> Self:
        """Return a multiple. The factor is real unless the series is complex."""
        return replace(self, coef=factor * self.coef)

    @abstractmethod
    def plus(self, other: Self) -> Self:
        """Return the sum with a series over the same field."""

    def complexified(self) -> Self:
        """Return the same function as a member of the complex space."""
        complex_space = self.discretization.complexified()
        return replace(self, discretization=complex_space).scaled(1 + 0j)

    @abstractmethod
    def semi_inner(self, other: Self) -> complex:
        """Return [self, other], for a series over the same field."""


def in_one_field(series: Sequence[Series], is_complex: bool = False) -> list[Series]:
    """Return series that are all complex if any is, or if that is asked for."""
    if is_complex or any(s.is_complex for s in series):
        return [s if s.is_complex else s.complexified() for s in series]
    return list(series)


#: Observations, or a series g for the one functional [., g].
type Sources[S: Series] = Sequence[Functionals | S]
#: The sources of a functional, each with its coefficients.
type Terms[S: Series] = Sequence[tuple[Functionals | S, Array]]
#: Gives the series of a dual vector, from the solver's element of it.
type Recorder[S: Series] = Callable[[Vector, Any], S]


class Discretization[S: Series](ABC):
    """A discretized space on a fixed number of inputs, real or complex."""

    n_features: int
    is_complex: bool

    @abstractmethod
    def pose(self, sources: Sources[S]) -> tuple[Space, Recorder[S]]:
        """Return the space as these functionals see it."""

    def complexified(self: Any) -> Any:
        """Return the same space over the complex numbers."""
        return replace(self, is_complex=True)

    def represent(self, terms: Terms[S]) -> tuple[S, float]:
        """Return the function that is dual to a functional, and the norm of both."""
        space, record = self.pose([source for source, _ in terms])
        a = self.split(np.concatenate([coef for _, coef in terms]).conj())
        element = _exact_element(space, a)
        return record(a, element), element.dual_norm

    def split(self, values: Array) -> Vector:
        """Return numbers of the field as the solver sees them."""
        return np.concatenate([values.real, values.imag]) if self.is_complex else values

    def join(self, values: Vector) -> Array:
        """Undo ``split``."""
        return [1, 1j] @ values.reshape(2, -1) if self.is_complex else values

    def split_matrix(self, matrix: Array) -> Vector:
        """Return a linear map over the field as the solver sees it."""
        if not self.is_complex:
            return matrix
        return np.block([[matrix.real, -matrix.imag], [matrix.imag, matrix.real]])

    def check_size(self, sources: Sources[S], width: int) -> None:
        """Refuse a matrix of observations that would not fit in memory."""
        count = sum(1 if isinstance(s, Series) else len(s) for s in sources)
        size = count * width * (32 if self.is_complex else 8) / 2**30
        if size > _MOST_GIB:
            raise ValueError(
                f"{count} observations would take {size:.0f} GiB here, and the limit "
                f"is {_MOST_GIB}. Use fewer, or for values alone an estimator."
            )


def _exact_element(space: Space, a: Vector) -> Element:
    """Return the element of a dual vector, with no stand-in for the norm."""
    lifted = space.lift(a)
    element = space.element(a, lifted)
    if isinstance(element, SampledElement) and element.space.p == 1:
        # Any weights on the largest components would do: keep the measure's own.
        sampled, squares = element.space, element.squares
        eta = sampled.weights * (squares >= (1 - _TIED) * squares.max())
        return replace(sampled, weighting=Fixed(eta / eta.sum())).element(a, lifted)
    while (closer := element.sharpened()) is not None:
        element = closer.element(a, lifted)
    return element


@dataclass(frozen=True, eq=False)
class FeatureDiscretization(Discretization["FeatureSeries"]):
    """Components with explicit features, each with a positive weight."""

    measure: FeatureMeasure
    weights: Vector
    p: float
    #: Multiplies every feature: the p-th root of the measure's mass.
    scale: float
    n_features: int
    is_complex: bool = False

    @property
    def groups(self) -> Array:
        """The component of each feature."""
        return self.measure.groups()

    @abstractmethod
    def features(self, X: Vector, directions: Vector | None) -> Array:
        """Return the features at X, or their derivatives along the directions."""

    @abstractmethod
    def convert(self, functions: Any, index: int, norm: float) -> FeatureSeries:
        """Return a function of an expansion in some of these components."""

    def complex_coef(self, coef: Vector) -> Array:
        """Return a real function's coefficients in the complex space."""
        return coef + 0j

    def pose(self, sources: Sources[FeatureSeries]) -> tuple[Space, Recorder]:
        self.check_size(sources, len(self.groups))
        rows = [
            source._observe(self.features)
            if isinstance(source, Functionals)
            else source.dual_row()
            for source in sources
        ]
        matrix = self.split_matrix(np.vstack(rows))
        groups = np.tile(self.groups, 1 + self.is_complex)
        components = FeatureComponents(RowMatrix(matrix, len(groups)), groups)

        def record(a: Vector, element: SampledElement) -> Series:
            return FeatureSeries(self, self.join(element.eta[groups] * element.lifted))

        return SampledSpace.of(components, self.weights, self.p), record


class InputDiscretization(FeatureDiscretization):
    """The inputs themselves."""

    measure: Inputs

    def features(self, X: Vector, directions: Vector | None) -> Array:
        return self.scale * self.measure.features(
            X if directions is None else directions
        )

    def convert(
        self, functions: FeatureExpansion, index: int, norm: float
    ) -> FeatureSeries:
        used = np.searchsorted(self.measure.columns, functions.measure.columns)
        coef = np.zeros(len(self.weights))
        coef[used] = functions.coef[:, index]
        return FeatureSeries(self, coef)


@dataclass(frozen=True, eq=False)
class NodeDiscretization(FeatureDiscretization):
    """A cosine and a sine at each node, or one complex exponential."""

    measure: Nodes
    #: Whether each node stands for both t and -t.
    symmetric: bool = False

    @property
    def groups(self) -> Array:
        return np.arange(len(self.weights)) if self.is_complex else super().groups

    def features(self, X: Vector, directions: Vector | None) -> Array:
        features = self.measure.features(X)
        features *= self.scale
        cosines, sines = np.hsplit(features, 2)
        if directions is not None:
            rates = directions @ self.measure.frequencies.T
            cosines[:], sines[:] = -rates * sines, rates * cosines
        return cosines + 1j * sines if self.is_complex else features

    def convert(
        self, functions: FeatureExpansion, index: int, norm: float
    ) -> FeatureSeries:
        frequencies = functions.measure.frequencies
        amplitudes = [1, -1j] @ functions.coef[:, index].reshape(2, -1)
        if functions.center is not None:
            amplitudes *= np.exp(-1j * (frequencies @ functions.center))
        coef = np.zeros(len(self.weights), complex)
        coef[_positions(frequencies, self.measure.frequencies)] = amplitudes
        return FeatureSeries(self, np.concatenate([coef.real, -coef.imag]))

    def complexified(self) -> Self:
        """Return the complex space, where each signed frequency is a component."""
        if not self.symmetric:
            return super().complexified()
        signed = Nodes(np.vstack([self.measure.frequencies, -self.measure.frequencies]))
        weights = np.tile(self.weights / 2, 2)
        return replace(self, measure=signed, weights=weights, is_complex=True)

    def complex_coef(self, coef: Vector) -> Array:
        if not self.symmetric:
            raise ValueError(
                "Over the complex numbers given Nodes are signed frequencies, so a "
                "real function of them lies in another space. Make every function "
                "complex: cast its targets, or pass dtype=complex."
            )
        half = [0.5, -0.5j] @ coef.reshape(2, -1)
        return np.concatenate([half, half.conj()])


class LandmarkDiscretization(FeatureDiscretization):
    """The kernel sections at each band's landmarks, made orthonormal."""

    measure: Landmarks

    @cached_property
    def _triangles(self) -> list[Vector]:
        return self.measure.triangles()

    def features(self, X: Vector, directions: Vector | None) -> Array:
        bands, parts = self.measure, []
        left = push_forward(bands.warp, X, directions)
        for kernel, Z, T in zip(
            bands.kernels, bands.points, self._triangles, strict=True
        ):
            right = push_forward(bands.warp, np.asarray(dense(Z), float), None)
            parts.append(kernel_derivative(as_kernel(kernel), *left, *right) @ T)
        return self.scale * np.hstack(parts)

    def convert(
        self, functions: LandmarkExpansion, index: int, norm: float
    ) -> FeatureSeries:
        used, coef = functions.measure, np.zeros(len(self.groups))
        for j, k in enumerate(_positions(used.kernels, self.measure.kernels)):
            own = functions.coef[used.groups() == j, index]
            coef[self.groups == k] = solve_triangular(self._triangles[k], own)
        return FeatureSeries(self, coef)


class FeatureSeries(Series):
    """The function ``discretization.features(X) @ coef``."""

    discretization: FeatureDiscretization

    def probe(self, X: Vector, directions: Vector | None) -> Array:
        return self.discretization.features(X, directions) @ self.coef

    def norm(self) -> float:
        space = self.discretization
        return power_mean(self._sizes(), space.weights, space.p)

    def plus(self, other: Self) -> Self:
        return replace(self, coef=self.coef + other.coef)

    def complexified(self) -> Self:
        space = self.discretization
        return type(self)(space.complexified(), space.complex_coef(self.coef))

    def semi_inner(self, other: Self) -> complex:
        return other.dual_row() @ self.coef

    def dual_row(self) -> Array:
        """Return the semi-inner product of each feature with this function."""
        sizes, space = self._sizes(), self.discretization
        used, slopes = sizes > 0, np.zeros_like(sizes)
        slopes[used] = (sizes[used] / self.norm()) ** (space.p - 2)
        return (slopes / space.weights)[space.groups] * self.coef.conj()

    def _sizes(self) -> Vector:
        space, moduli = self.discretization, np.abs(self.coef)
        largest = moduli.max() or 1.0  # Keeps the squares in range.
        squares = np.bincount(space.groups, (moduli / largest) ** 2)
        return largest * np.sqrt(squares) / space.weights


def _positions(some: Iterable[Any], every: Iterable[Any]) -> list[int]:
    """Return where the items of a subsequence lie in the whole."""
    rest = enumerate(every)
    return [next(k for k, x in rest if same_parameters(x, item)) for item in some]


def same_parameters(a: Any, b: Any) -> bool:
    """Compare parameters by value, looking into measures, lists and arrays."""
    if isinstance(a, BaseEstimator) and type(a) is type(b) and a is not b:
        a, b = (
            {key: value for key, value in vars(x).items() if key != "eta_"}
            for x in (a, b)
        )
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(
            same_parameters(a[key], b[key]) for key in a
        )
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(same_parameters, a, b, strict=True))
    return a is b or bool(np.array_equal(dense(a), dense(b)))
