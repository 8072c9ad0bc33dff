"""A discretized space over one field: what turns data into the solver's ``Space``.

The solver is real. It sees n complex numbers as their real parts and then their
imaginary parts.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from sklearn_rkbs._backend.arrays import Array, Vector, dense
from sklearn_rkbs._backend.caching import cached_property
from sklearn_rkbs._linalg.rows import RowMatrix
from sklearn_rkbs._norms.components import FeatureComponents
from sklearn_rkbs._norms.sampled import SampledElement, SampledSpace
from sklearn_rkbs._norms.weighting import Fixed, power_mean
from sklearn_rkbs._solver import Element, Space
from sklearn_rkbs.functionals import Functionals
from sklearn_rkbs.measures._chain_rule import push_forward
from sklearn_rkbs.measures._derivatives import kernel_derivative
from sklearn_rkbs.measures.discrete import FeatureMeasure, Nodes
from sklearn_rkbs.measures.kernels import as_kernel
from sklearn_rkbs.measures.landmarks import Landmarks
from sklearn_rkbs.spaces._functions import Series

#: Observations, or a series g for the one functional [., g].
Sources: TypeAlias = Sequence[Functionals | Series]
#: Gives the series of the element of a dual vector.
Recorder: TypeAlias = Callable[[Vector, Element], Series]

_MOST_BYTES = 2**32


class Discretization(ABC):
    """A discretized space on a fixed number of inputs, real or complex."""

    is_complex: bool

    @abstractmethod
    def pose(self, sources: Sources) -> tuple[Space, Recorder]:
        """Return the space as these functionals see it."""

    def represent(
        self, terms: Sequence[tuple[Functionals | Series, Array]]
    ) -> tuple[Series, float]:
        """Return the function that is dual to a functional, and the norm of both."""
        space, record = self.pose([source for source, _ in terms])
        a = self.split(np.concatenate([coef for _, coef in terms]).conj())
        element = exact_element(space, a)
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

    def check_size(self, sources: Sources, width: int) -> None:
        """Refuse a matrix of observations that would not fit in memory."""
        count = sum(1 if isinstance(s, Series) else len(s) for s in sources)
        size = count * width * (32 if self.is_complex else 8)
        if size > _MOST_BYTES:
            raise ValueError(
                f"{count} observations would take {size / 2**30:.0f} GiB here, "
                "and the limit is 4. Use fewer, or for values alone an estimator."
            )


def exact_element(space: Space, a: Vector) -> Element:
    """Return the element of a dual vector, with no stand-in for the norm."""
    lifted = space.lift(a)
    element = space.element(a, lifted)
    if isinstance(element, SampledElement) and element.space.p == 1:
        # Any weights on the largest components would do: keep the measure's own.
        sampled, squares = element.space, element.squares
        eta = sampled.weights * (squares >= (1 - 1e-9) * squares.max())
        return replace(sampled, weighting=Fixed(eta / eta.sum())).element(a, lifted)
    while (closer := element.sharpened()) is not None:
        element = closer.element(a, lifted)
    return element


@dataclass(frozen=True, eq=False)
class FeatureDiscretization(Discretization):
    """Nodes, landmarks or the inputs themselves, each with a positive weight."""

    measure: FeatureMeasure
    weights: Vector
    p: float
    #: Multiplies every feature: the p-th root of the measure's mass.
    scale: float
    n_features: int
    #: Whether each node stands for both t and -t.
    symmetric: bool
    is_complex: bool = False

    @property
    def has_waves(self) -> bool:
        """Whether each component is one complex exponential."""
        return self.is_complex and isinstance(self.measure, Nodes)

    @property
    def groups(self) -> Array:
        """The component of each feature."""
        return np.arange(len(self.weights)) if self.has_waves else self.measure.groups()

    @cached_property
    def triangles(self) -> list[Vector]:
        """What makes the sections at each band's landmarks orthonormal."""
        assert isinstance(self.measure, Landmarks)
        return self.measure.triangles()

    def complexified(self) -> "FeatureDiscretization":
        """Return the complex space, where each signed frequency is a component."""
        if not (self.symmetric and isinstance(self.measure, Nodes)):
            return replace(self, is_complex=True)
        signed = Nodes(np.vstack([self.measure.frequencies, -self.measure.frequencies]))
        weights = np.tile(self.weights / 2, 2)
        return replace(self, measure=signed, weights=weights, is_complex=True)

    def features(self, X: Vector, directions: Vector | None) -> Array:
        """Return the features at X, or their derivatives along the directions."""
        if isinstance(self.measure, Landmarks):
            return self.scale * self._sections(self.measure, X, directions)
        if not isinstance(self.measure, Nodes):
            linear = self.measure.features(X if directions is None else directions)
            return self.scale * linear
        waves = self.measure.features(X)
        waves *= self.scale
        cosines, sines = np.hsplit(waves, 2)
        if directions is not None:
            rates = directions @ self.measure.frequencies.T
            cosines[:], sines[:] = -rates * sines, rates * cosines
        return cosines + 1j * sines if self.is_complex else waves

    def _sections(self, bands: Landmarks, X: Vector, U: Vector | None) -> Vector:
        left, parts = push_forward(bands.warp, X, U), []
        for kernel, Z, T in zip(
            bands.kernels, bands.points, self.triangles, strict=True
        ):
            right = push_forward(bands.warp, np.asarray(dense(Z), float), None)
            parts.append(kernel_derivative(as_kernel(kernel), *left, *right) @ T)
        return np.hstack(parts)

    def pose(self, sources: Sources) -> tuple[Space, Recorder]:
        self.check_size(sources, len(self.groups))
        rows = [
            source.observe(self.features)
            if isinstance(source, Functionals)
            else source.dual_row()  # type: ignore[attr-defined]
            for source in sources
        ]
        matrix = self.split_matrix(np.vstack(rows))
        groups = np.tile(self.groups, 1 + self.is_complex)
        components = FeatureComponents(RowMatrix(matrix, len(groups)), groups)

        def record(a: Vector, element: Element) -> Series:
            assert isinstance(element, SampledElement)
            return FeatureSeries(self, self.join(element.eta[groups] * element.lifted))

        return SampledSpace.of(components, self.weights, self.p), record


class FeatureSeries(Series):
    """The function ``discretization.features(X) @ coef``."""

    def __init__(self, discretization: FeatureDiscretization, coef: Array) -> None:
        self.discretization, self.coef = discretization, coef
        self.n_features, self.is_complex = (
            discretization.n_features,
            discretization.is_complex,
        )

    def probe(self, X: Vector, directions: Vector | None) -> Array:
        return self.discretization.features(X, directions) @ self.coef

    def norm(self) -> float:
        return power_mean(
            self._sizes(), self.discretization.weights, self.discretization.p
        )

    def scaled(self, factor: complex) -> "FeatureSeries":
        return FeatureSeries(self.discretization, factor * self.coef)

    def plus(self, other: "FeatureSeries") -> "FeatureSeries":
        return FeatureSeries(self.discretization, self.coef + other.coef)

    def complexified(self) -> "FeatureSeries":
        discretization = self.discretization.complexified()
        if not discretization.has_waves:
            return FeatureSeries(discretization, self.coef + 0j)
        if not discretization.symmetric:
            raise ValueError(
                "Over the complex numbers given Nodes are signed frequencies, so a "
                "real function of them lies in another space. Make every function "
                "complex: cast its targets, or pass dtype=complex."
            )
        half = [0.5, -0.5j] @ self.coef.reshape(2, -1)
        return FeatureSeries(discretization, np.concatenate([half, half.conj()]))

    def semi_inner(self, other: "FeatureSeries") -> complex:
        return other.dual_row() @ self.coef

    def dual_row(self) -> Array:
        """Return the semi-inner product of each feature with this function."""
        sizes, discretization = self._sizes(), self.discretization
        used, slopes = sizes > 0, np.zeros_like(sizes)
        slopes[used] = (sizes[used] / self.norm()) ** (discretization.p - 2)
        return (slopes / discretization.weights)[
            discretization.groups
        ] * self.coef.conj()

    def _sizes(self) -> Vector:
        largest = np.abs(self.coef).max() or 1.0  # Keeps the squares in range.
        squares = np.bincount(
            self.discretization.groups, (np.abs(self.coef) / largest) ** 2
        )
        return largest * np.sqrt(squares) / self.discretization.weights
