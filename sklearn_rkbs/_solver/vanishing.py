"""How fast the loss can fall as f leaves 0.

That rate is the least N(a) over the a that are minus a subgradient of the loss at
f = 0 and the best b, with design.T @ a = 0. A smooth loss has one such a. With kinks
they fill a box, and the least N in it is the dual solution at a large strength.
"""

from dataclasses import replace

import numpy as np

from sklearn_rkbs._backend.arrays import Vector
from sklearn_rkbs._losses import BoxLoss
from sklearn_rkbs._solver import dual
from sklearn_rkbs._solver.problem import Options, Problem
from sklearn_rkbs._solver.solution import Iterate

# A row this near a kink, relative to the largest target, is on it.
_KINK_WIDTH = 1e-10
# N is a root, so this share of the first slope is the rounding of its square.
_NEGLIGIBLE_SLOPE = 1e-7
# A guard: each solve either ends the search or takes a good share off the slope.
_MOST_SOLVES = 20
# The search ends when f goes under the first share of the way to any target, and a
# solve leaves over the second share of the slope.
_SHORT_REACH, _SETTLED = 0.25, 0.7
# The next strength aims f at 1 / this of that way, but falls by at most the second.
_AIM, _STEEPEST_FALL = 20, 1e-3
# Subgradients are read off a loss that is smoothed over this share of a kink's width.
_SMOOTHING = 1e-6


def least_subgradient(problem: Problem, options: Options) -> tuple[float, Vector]:
    """Return the least N(a), to a relative ``tol``, and that a."""
    point, loss = dual.fit_offsets(problem), problem.loss.box
    if loss is None or loss.smooth or point.element.dual_norm == 0:
        return point.element.dual_norm, point.a
    tangent = _tangent(loss, problem.design @ point.offsets)
    problem = replace(problem, loss=tangent)
    point = replace(point, offsets=np.zeros_like(point.offsets))
    negligible = _NEGLIGIBLE_SLOPE * point.element.dual_norm
    # Once f is too small to carry a row to its target, the solution is the least N.
    strength = 10 * float(np.abs(point.element.values).max())
    for _ in range(_MOST_SOLVES):
        slope = point.element.dual_norm
        point = _lessen(problem, strength, options, point)
        reach = point.factor * float(np.abs(point.element.values).max())
        if point.element.dual_norm <= negligible:
            return 0.0, point.a
        if reach < _SHORT_REACH and point.element.dual_norm > _SETTLED * slope:
            break
        strength *= max(_AIM * reach, _STEEPEST_FALL)
    return point.element.dual_norm, point.a


def _lessen(
    problem: Problem, strength: float, options: Options, start: Iterate
) -> Iterate:
    """Solve to a gap that is small beside the penalty, which alone depends on N."""
    goal = options.tol * start.element.dual_norm**2 / (4 * strength)
    options = replace(options, allowed_gap=lambda _: goal)
    return dual.minimize(problem, strength, options, start).point


def _tangent(loss: BoxLoss, z: Vector) -> BoxLoss:
    """Return a loss with the same subgradients at 0 as ``loss`` has at z.

    Its other kinks are at a distance of 1, however near those of ``loss`` are.
    """
    width = _KINK_WIDTH * (np.abs(loss.targets).max() or 1.0)
    zeros, smoothing = np.zeros_like(z), _SMOOTHING * width / loss.weights
    lower = loss.response(z + width, zeros, smoothing)[0]
    upper = loss.response(z - width, zeros, smoothing)[0]
    targets = np.where(lower == upper, np.sign(lower), 0.0)
    return BoxLoss(targets, loss.weights, np.minimum(lower, 0), np.maximum(upper, 0))
