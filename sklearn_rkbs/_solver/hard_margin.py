"""The function of least norm that has no loss: a hard margin, or a hard tube.

With a price on each violation, the minimiser has none once the price exceeds every
multiplier. The constraints are drawn in by a hair, so that an inexact minimiser still
meets the true ones, and its dual vector bounds the true problem from below.
"""

from dataclasses import replace

import numpy as np

from sklearn_rkbs._backend.arrays import ROUNDOFF
from sklearn_rkbs._losses import BoxLoss, Loss
from sklearn_rkbs._solver import dual
from sklearn_rkbs._solver.interpolation import typical_diagonal
from sklearn_rkbs._solver.methods import Method
from sklearn_rkbs._solver.problem import Options, Problem
from sklearn_rkbs._solver.solution import Iterate, Solution, Status

# The values of a function this many times larger than its targets, by the norm, are
# sums that cancel all the digits of float64.
_LARGEST_NORM = 1e7
# Attempts at a sufficient price, each more exact, before rounding is blamed.
_MOST_ATTEMPTS = 4


def priced(loss: Loss, price: float, inset: float = 0.0) -> BoxLoss:
    """Return ``price`` times the distance to where the loss is 0, less an inset."""
    box = loss.box
    assert box is not None  # Only a box loss has a margin.
    lower, upper = np.sign(box.lower), np.sign(box.upper)
    targets = box.targets + inset * (lower + upper)
    weights, epsilon = np.full_like(targets, price), max(box.epsilon - inset, 0.0)
    return BoxLoss(targets, weights, price * lower, price * upper, epsilon)


def solve(problem: Problem, options: Options) -> Solution:
    """Minimise the squared norm among the functions of loss 0; raise if none is."""
    violations = priced(problem.loss, 1.0)
    size = float(np.abs(violations.targets).max()) or 1.0
    unit = size / typical_diagonal(problem) ** 0.5  # The norm that one row takes.
    price, inset = dual.STRIDE * unit**2 / size, 0.0
    tol, point, n_iter, attempts = options.tol / 4, None, 0, 0
    used = [Method.HARD_MARGIN]
    while True:
        posed = replace(problem, loss=priced(violations, price, inset))
        limits = replace(options.after(n_iter), allowed_gap=tol.__mul__)
        found = dual.minimize(posed, 1.0, limits, point)
        used += found.methods
        point, n_iter = found.point, n_iter + found.n_iter
        bound = _least_squared_norm(violations, found.bound_point or point)
        missed = violations.value(point.predictions(problem))
        objective = point.norm**2 + price * missed
        gap = max(objective - bound, 0.0)
        status: Status = found.status
        if not missed and gap <= options.tol * objective:
            status = "converged"
        elif status in ("max_iter", "stopped"):
            pass
        elif max(bound, price * size / dual.STRIDE) > (_LARGEST_NORM * unit) ** 2:
            raise ValueError(_refusal(violations))
        elif np.abs(point.a).max() > price / 2:
            price *= dual.STRIDE
            continue
        elif (attempts := attempts + 1) < _MOST_ATTEMPTS:
            # The inset costs its product with the multipliers: a quarter of the gap.
            affordable = options.tol / 4 * bound / (np.abs(point.a).sum() or 1.0)
            inset = max(float(affordable), ROUNDOFF * size)
            tol = min(tol / 10, price * inset / (4 * objective))
            continue
        else:
            status = "stalled"
        certificate = 0.0, objective, gap, n_iter, status
        return Solution(*certificate, point, tuple(used), found.bound_point)


def _least_squared_norm(violations: BoxLoss, point: Iterate) -> float:
    """Return the dual objective at the best multiple of the point's dual vector."""
    height, slope = -violations.conjugate(point.a), point.element.dual_norm
    if height <= 0:
        return 0.0
    return (height / slope) ** 2 if slope else np.inf


def _refusal(violations: BoxLoss) -> str:
    cause = (
        f"No function of the space comes within epsilon={violations.epsilon:g} of "
        "every target"
        if violations.epsilon
        else "The classes are not separable in this space"
    )
    return (
        f"{cause}, to working precision, so C=inf (alpha=0) has no solution. Use a "
        "finite C, or a richer kernel."
    )
