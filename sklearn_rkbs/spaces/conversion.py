"""One of an estimator's fitted functions, as a function of a public space."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from sklearn_rkbs._linalg.arrays import Vector, dense
from sklearn_rkbs.functionals import Values
from sklearn_rkbs.measures.discrete import DiscreteMeasure, Inputs, Nodes
from sklearn_rkbs.measures.landmarks import Landmarks
from sklearn_rkbs.spaces.band_frames import BandFrame, BandSeries
from sklearn_rkbs.spaces.base import same_parameters
from sklearn_rkbs.spaces.expansions import Expansion, FeatureExpansion, KernelExpansion
from sklearn_rkbs.spaces.fourier_space import FourierSpace
from sklearn_rkbs.spaces.frames import FeatureFrame, FeatureSeries
from sklearn_rkbs.spaces.functions import FreeTerms, Function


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
    frame = space.frame(n_features, False)
    series: BandSeries | FeatureSeries
    if isinstance(functions, KernelExpansion):
        assert isinstance(frame, BandFrame)
        eta = functions.eta[index, measure.masses() > 0]
        centers, c = _centers(functions, index, n_features)
        series = BandSeries(frame, [Values(centers)], np.outer(c, eta), c, norm)
    else:
        assert isinstance(frame, FeatureFrame)
        one = replace(functions, coef=functions.coef[:, index])
        series = FeatureSeries(frame, _coefficients(one, frame))  # type: ignore[arg-type]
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


def _coefficients(function: FeatureExpansion, frame: FeatureFrame) -> Vector:
    """Return coefficients for all the frame's features, of inputs not centred."""
    used, coef, out = function.measure, function.coef, np.zeros(len(frame.groups))
    if isinstance(used, Inputs):
        assert isinstance(frame.measure, Inputs)
        out[np.searchsorted(frame.measure.columns, used.columns)] = coef
    elif isinstance(used, Nodes):
        assert isinstance(frame.measure, Nodes)
        waves = [1, -1j] @ coef.reshape(2, -1)
        if function.center is not None:
            waves *= np.exp(-1j * (used.frequencies @ function.center))
        nodes = _positions(used.frequencies, frame.measure.frequencies)
        out.reshape(2, -1)[:, nodes] = waves.real, -waves.imag
    else:
        assert isinstance(used, Landmarks)
        assert isinstance(frame.measure, Landmarks)
        for j, k in enumerate(_positions(used.kernels, frame.measure.kernels)):
            sections = coef[used.groups() == j]
            out[frame.groups == k] = solve_triangular(frame.triangles[k], sections)
    return out


def _positions(some: Iterable[Any], every: Iterable[Any]) -> list[int]:
    """Return where the items of a subsequence lie in the whole."""
    rest = enumerate(every)
    return [next(k for k, x in rest if same_parameters(x, item)) for item in some]
