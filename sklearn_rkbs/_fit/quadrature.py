"""Near p = 1: a finer quadrature where the solution has its mass.

N is the q-mean of the dual function, whose q-th power has peaks that narrow as
1 / sqrt(q). Where a rough solution has them, nodes give way to those of a finer rule.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from sklearn_rkbs._backend.arrays import Vector
from sklearn_rkbs._fit.choose import Plan
from sklearn_rkbs._fit.sample import Fit, Sample
from sklearn_rkbs._linalg.nufft import Transform, can_transform
from sklearn_rkbs.measures.discrete import Nodes
from sklearn_rkbs.measures.fourier import FourierMeasure

# The automatic nodes resolve the peaks up to about this q: on a line, and in space.
_RESOLVED_ON_A_LINE, _RESOLVED_IN_SPACE = 50, 12
# Where the q-th power is below this share of its largest value, it has no mass.
_NEGLIGIBLE = 1e-4
# The finer rule has at most so many nodes, and the result so many times the first's.
_MOST_FINE, _MOST_GROWTH = 2**19, 8


def automatic_measure(plan: Plan) -> FourierMeasure | None:
    """Return the continuous measure, if a fit is free to move its nodes."""
    choice, rows = plan.settings.measure, plan.rows
    free = choice.n_components == "auto" and isinstance(plan.sample.measure, Nodes)
    return (
        choice.fourier(rows.X, rows.weights) if free and can_transform(rows.X) else None
    )


def splits(plan: Plan) -> int:
    """Return into how many a node is to be split along each input."""
    p, n_features = plan.settings.p, plan.rows.X.shape[1]
    resolved = _RESOLVED_ON_A_LINE if n_features == 1 else _RESOLVED_IN_SPACE
    if not (p > 1 and p / (p - 1) > resolved) or automatic_measure(plan) is None:
        return 1
    most = (_MOST_FINE / len(plan.sample.masses)) ** (1 / n_features)
    return max(min(math.ceil((p / (p - 1) / resolved) ** 0.5), int(most)), 1)


def refined(plan: Plan, fits: list[Fit]) -> Plan:
    """Return the plan with more nodes where these fits have their mass."""
    sample, fourier, X = plan.sample, automatic_measure(plan), plan.rows.X
    assert fourier is not None
    assert isinstance(sample.measure, Nodes)
    coarse, count = sample.measure.frequencies, len(sample.masses)
    scales, seed = fourier.bandwidths(X.shape[1]), plan.settings.measure.random_state
    tree, parts = KDTree(coarse / np.where(scales > 0, scales, 1)), splits(plan)
    while parts > 1:
        fine = fourier.nodes(count * parts ** X.shape[1], X.shape[1], seed)
        cells = tree.query(fine.frequencies / np.where(scales > 0, scales, 1))[1]
        heavy, heavy_fine = _with_mass(plan, fits, coarse, fine.frequencies)
        heavy[cells[heavy_fine]] = True
        joining, masses = heavy[cells], fine.masses()
        if 0 < joining.sum() <= _MOST_GROWTH * count:
            kept = sample.masses[~heavy]  # They stand for all the rest of the measure.
            kept = kept / (kept.sum() or 1.0) * masses[~joining].sum()
            frequencies = np.vstack([coarse[~heavy], fine.frequencies[joining]])
            weights, order = np.append(kept, masses[joining]), np.lexsort(frequencies.T)
            nodes = Nodes(frequencies[order], weights[order])
            return replace(plan, sample=Sample(nodes, sample.X, sample.center))
        parts = parts * 2 // 3
    return plan


def _with_mass(
    plan: Plan, fits: list[Fit], coarse: Vector, fine: Vector
) -> list[Vector]:
    """Mark the frequencies of each rule at which some fit's dual function is high."""
    X, p = plan.rows.X, plan.settings.p
    transform = Transform(X - X.mean(axis=0), np.vstack([coarse, fine]))
    high = np.zeros(len(coarse) + len(fine), bool)
    for fit in fits:
        sizes = np.abs(transform(fit.coefficients(None, len(X))))
        high |= sizes > _NEGLIGIBLE ** (1 - 1 / p) * sizes[: len(coarse)].max()
    return np.split(high, [len(coarse)])
