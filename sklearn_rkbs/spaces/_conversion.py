"""One of an estimator's fitted functions, as a function of a public space."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from sklearn_rkbs._backend.arrays import Vector, dense
from sklearn_rkbs.functionals import Values
from sklearn_rkbs.measures.discrete import DiscreteMeasure, Inputs, Nodes
from sklearn_rkbs.measures.landmarks import Landmarks
from sklearn_rkbs.spaces._bands import BandDiscretization, BandSeries
from sklearn_rkbs.spaces._base import same_parameters
from sklearn_rkbs.spaces._discretization import FeatureDiscretization, FeatureSeries
from sklearn_rkbs.spaces._fourier_space import FourierSpace
from sklearn_rkbs.spaces._functions import FreeTerms, Function
from sklearn_rkbs.spaces.expansions import Expansion, FeatureExpansion, KernelExpansion


def to_function(
    functions: Expansion,
    index: int,
    *,
    measure: DiscreteMeasure,
    p: float,
    n_features: int,
    intercept: float,
    norm: float,
) -> Function:
    """Return a function of the expansion plus an intercept, in the measure's space."""
    space = FourierSpace(measure, p)
    discretization = space.discretization(n_features, False)
    series: BandSeries | FeatureSeries
    if isinstance(functions, KernelExpansion):
        assert isinstance(discretization, BandDiscretization)
        eta = functions.eta[index, measure.masses() > 0]
        centers, c = _centers(functions, index, n_features)
        series = BandSeries(
            discretization, [Values(centers)], np.outer(c, eta), c, norm
        )
    else:
        assert isinstance(discretization, FeatureDiscretization)
        one = replace(functions, coef=functions.coef[:, index])
        series = FeatureSeries(discretization, _coefficients(one, discretization))  # type: ignore[arg-type]
    constant = FreeTerms(None, np.array([intercept]), np.ones(n_features))
    return Function(space, series, [constant])


def _centers(
    functions: KernelExpansion, index: int, n_features: int
) -> tuple[Vector, Vector]:
    """Return the centers of one function, never none, and their coefficients."""
    serves = np.repeat(functions.served == index, np.diff(functions.bounds), axis=0)
    c = (functions.coef * serves).sum(axis=1)
    if not c.any():
        return np.zeros((1, n_features)), np.zeros(1)
    return dense(functions.centers[np.flatnonzero(c)]), c[c != 0]


def _coefficients(
    function: FeatureExpansion, discretization: FeatureDiscretization
) -> Vector:
    """Return coefficients for all the features, of inputs not centred."""
    used, coef, out = (
        function.measure,
        function.coef,
        np.zeros(len(discretization.groups)),
    )
    if isinstance(used, Inputs):
        assert isinstance(discretization.measure, Inputs)
        out[np.searchsorted(discretization.measure.columns, used.columns)] = coef
    elif isinstance(used, Nodes):
        assert isinstance(discretization.measure, Nodes)
        waves = [1, -1j] @ coef.reshape(2, -1)
        if function.center is not None:
            waves *= np.exp(-1j * (used.frequencies @ function.center))
        nodes = _positions(used.frequencies, discretization.measure.frequencies)
        out.reshape(2, -1)[:, nodes] = waves.real, -waves.imag
    else:
        assert isinstance(used, Landmarks)
        assert isinstance(discretization.measure, Landmarks)
        for j, k in enumerate(_positions(used.kernels, discretization.measure.kernels)):
            sections = coef[used.groups() == j]
            out[discretization.groups == k] = solve_triangular(
                discretization.triangles[k], sections
            )
    return out


def _positions(some: Iterable[Any], every: Iterable[Any]) -> list[int]:
    """Return where the items of a subsequence lie in the whole."""
    rest = enumerate(every)
    return [next(k for k, x in rest if same_parameters(x, item)) for item in some]
