"""A discrete measure at the rows of the data, and the functions fitted there."""

import copy
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from sklearn_rkbs._backend.arrays import Array, Indices, Vector, on_host, take, to_host
from sklearn_rkbs._backend.streams import Stream
from sklearn_rkbs._linalg.nystroem import NystroemFeatures
from sklearn_rkbs._linalg.rows import RowMatrix
from sklearn_rkbs._linalg.sparse import is_wide_and_sparse
from sklearn_rkbs._norms.components import (
    BandComponents,
    Components,
    FeatureComponents,
)
from sklearn_rkbs._norms.linear import LinearComponent
from sklearn_rkbs._norms.sampled import SampledElement, SampledSpace
from sklearn_rkbs._solver import Certificate, Iterate, Solution
from sklearn_rkbs.measures.discrete import Bands, DiscreteMeasure, FeatureMeasure
from sklearn_rkbs.measures.landmarks import Landmarks
from sklearn_rkbs.measures.local import shared_cells
from sklearn_rkbs.spaces.expansions import (
    Expansion,
    FeatureExpansion,
    KernelExpansion,
    LandmarkExpansion,
)

_LOADED_BYTES = 2**32


@dataclass(frozen=True)
class Fit(Certificate):
    """What is worth keeping of a solution. It holds on to no kernel matrix."""

    #: The rows of the sample with a nonzero coefficient, and those coefficients.
    support: Indices
    dual_coef: Vector
    eta: Vector
    #: The coefficients of the features, where the measure has features.
    coef: Vector
    offsets: Vector
    norm: float
    #: The alpha at which phi(t) = t^2 gives this function.
    strength: float
    #: The dual vector that certified a search, at the rows of its problem.
    proof: Vector | None = None

    def coefficients(self, rows: Indices | None, size: int) -> Vector:
        """Return c at ``size`` rows that include the support; None for all rows."""
        c = np.zeros(size)
        c[self.support if rows is None else rows.searchsorted(self.support)] = (
            self.dual_coef
        )
        return c


class Sample:
    """The components of positive weight, at the rows of X.

    Explicit features are taken of ``X - center``.
    """

    def __init__(
        self, measure: DiscreteMeasure, X: Array, center: Vector | None
    ) -> None:
        self.measure, self.X, self.center = measure, X, center
        self.masses = measure.masses()
        self.active = np.flatnonzero(self.masses)
        self.components: Components
        if isinstance(measure, FeatureMeasure):
            kept = measure if self.masses.all() else measure.select(self.active)
            matrix = _features(kept, X, center)
            self.components = FeatureComponents(matrix, kept.groups())
            if isinstance(
                matrix, NystroemFeatures
            ):  # The fitted functions need them too.
                self._triangles = matrix.triangles
        else:
            assert isinstance(measure, Bands)
            self.X = _loaded(X)
            bands = measure.embed(self.X, self.active)
            if measure.is_linear and is_wide_and_sparse(rows := bands[0][1]):
                self.components = LinearComponent(sparse.csr_array(rows))
            else:
                self.components = BandComponents(bands, shared_cells(bands))
                self.components.check_definite()

    def space(
        self, p: float, rows: Indices | None = None, eta: Vector | None = None
    ) -> SampledSpace:
        """Return the L^p space at some rows. ``eta`` is that of a nearby fit."""
        return SampledSpace.of(
            self.components.restrict(rows),
            self.masses[self.active],
            p,
            None if eta is None else eta[self.active],
        )

    def record(self, solution: Solution, rows: Indices | None = None) -> Fit:
        """Return the fit of a solution in ``space(p, rows)``."""
        point = solution.point
        c = point.factor * point.a
        support, eta, coef = np.flatnonzero(c), self.eta(point), np.zeros(0)
        if isinstance(self.components, FeatureComponents):
            coef = (
                point.factor * eta[self.active][self.components.groups] * point.lifted
            )
        return Fit(
            **{name: getattr(solution, name) for name in Certificate.__annotations__},
            support=support if rows is None else rows[support],
            dual_coef=c[support],
            eta=eta,
            coef=coef,
            offsets=point.offsets,
            norm=point.norm,
            strength=point.strength,
            proof=point.proof,
        )

    def eta(self, point: Iterate) -> Vector:
        """Return the weight of each of the measure's components in a point's f."""
        assert isinstance(point.element, SampledElement)
        eta = np.zeros(len(self.masses))
        eta[self.active] = point.element.eta
        return eta

    def values(self, c: Vector, eta: Vector, rows: Indices | None = None) -> Vector:
        """Return at some rows the function that has coefficients c at those rows."""
        components = self.components.restrict(rows)
        return components.values(components.lift(c), eta[self.active])

    def gram(self, eta: Vector, rows: Indices | None = None) -> Vector:
        """Return the matrix of sum_k eta_k K_k at some rows."""
        components = self.components.restrict(rows)
        lifted = components.lift(np.zeros(components.size))
        gram = components.curvature(lifted, eta[self.active], None, False).blockwise
        assert gram is not None
        return to_host(gram.block(None, None))

    def fitted_measure(self, fits: list[Fit]) -> DiscreteMeasure:
        """Return a copy of the measure with its weights written out, and ``eta_``."""
        measure = copy.copy(self.measure)
        if "weights" in vars(measure):
            measure.set_params(weights=self.masses)
        measure.eta_ = (
            fits[0].eta if len(fits) == 1 else np.array([f.eta for f in fits])
        )
        return measure

    def expansion(self, fits: list[Fit], runs: Indices, served: Indices) -> Expansion:
        """Return the fitted functions, less the rows and components that none uses.

        Row j may only appear in the fits ``served[runs[j]]``, listed in order.
        """
        if isinstance(self.measure, FeatureMeasure):
            assert isinstance(self.components, FeatureComponents)
            coef, groups = (
                np.array([fit.coef for fit in fits]).T,
                self.components.groups,
            )
            used = np.unique(groups[coef.any(axis=1)])
            measure = self.measure.select(self.active[used])
            coef = coef[np.isin(groups, used)]
            if isinstance(measure, Landmarks):
                triangles = [self._triangles[k] for k in used]
                return LandmarkExpansion.of(measure, triangles, coef)
            return FeatureExpansion(measure, self.center, coef)
        assert isinstance(self.measure, Bands)
        coef = dual_coefficients(fits, runs, served)
        rows = np.flatnonzero(coef.any(axis=1))
        rows = rows[np.argsort(runs[rows], kind="stable")]
        bounds = np.searchsorted(runs[rows], np.arange(len(served) + 1))
        eta = np.array([fit.eta for fit in fits])
        centers = take(self.X, rows)
        centers = centers if on_host(centers) else to_host(centers)
        return KernelExpansion(self.measure, centers, coef[rows], eta, bounds, served)


def dual_coefficients(fits: list[Fit], runs: Indices, served: Indices) -> Vector:
    """Return a table whose entry (j, i) is c_j in the fit ``served[runs[j], i]``."""
    table = np.zeros((len(runs), served.shape[1]))
    # Each run lists its fits in order, so a fit takes the next column of its runs.
    columns = np.zeros(len(served), np.intp)
    for index, fit in enumerate(fits):
        table[fit.support, columns[runs[fit.support]]] = fit.dual_coef
        current = np.minimum(columns, served.shape[1] - 1)
        columns += served[np.arange(len(served)), current] == index
    return table


def _loaded(X: Array) -> Array:
    """Return the rows of a stream in memory, where whole kernels need them."""
    if not isinstance(X, Stream):
        return X
    if (size := 8 * X.shape[0] * X.shape[1]) > _LOADED_BYTES:
        raise ValueError(
            f"An exact kernel needs a copy of X in memory, {size / 2**30:.1f} GiB, and "
            f"the limit is {_LOADED_BYTES // 2**30} GiB. Set n_components to stream X."
        )
    return to_host(X)


def _features(measure: FeatureMeasure, X: Array, center: Vector | None) -> RowMatrix:
    if sparse.issparse(X) and sparse.issparse(measure.features(X[:1])):
        return RowMatrix(measure.features(X), len(measure.groups()))
    return measure.matrix(X, center)
