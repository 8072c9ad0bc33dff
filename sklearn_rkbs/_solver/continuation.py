"""A second try for a stalled solve: down the path, from where it is easy.

Under a very weak penalty, the first Newton step from f = 0 can overshoot so far that
rounding hides the way back.
"""

import math
from dataclasses import replace

import numpy as np

from sklearn_rkbs._solver import dual
from sklearn_rkbs._solver.problem import Options, Problem
from sklearn_rkbs._solver.solution import Iterate, Solution, Status

_STRIDE = 30.0
_MOST_STAGES = 12
_STAGE_STEPS = 30
# A stall within this share of the objective is plain rounding.
_CLOSE = 1e-3


def retry_if_stalled(problem: Problem, best: Solution, options: Options) -> Solution:
    """Return a solution for phi(t) = t^2 as it is, or a better one if it stalled."""
    if best.status != "stalled" or best.gap <= _CLOSE * best.objective:
        return best
    strength, bound, n_iter = best.alpha, best.objective - best.gap, best.n_iter
    start: Iterate | None = None
    short: Status = "stalled"
    for stage in _stages(problem, strength):
        left = options.max_iter - n_iter if options.max_iter >= 0 else math.inf
        limits = replace(options, max_iter=int(min(left, _STAGE_STEPS)))
        found = dual.minimize(problem, stage, limits, start)
        n_iter, start = n_iter + found.n_iter, found.point
        # An earlier stage may give the best point, but only the last gives a bound.
        objective = found.objective - (stage - strength) * found.point.norm**2
        if objective < best.objective:
            best = replace(found, alpha=strength, objective=objective)
        if stage == strength:
            bound = max(bound, found.objective - found.gap)
        if found.status == "stopped" or n_iter == options.max_iter:
            short = found.status if found.status == "stopped" else "max_iter"
            break
        if found.status != "converged" and found.gap > best.objective:
            break  # From here on, rounding decides.
    gap = max(best.objective - bound, 0.0)
    converged = gap <= problem.allowed_gap(options.tol, max(bound, 0.0))
    status = "converged" if converged else short
    return replace(best, gap=gap, n_iter=n_iter, status=status)


def _stages(problem: Problem, strength: float) -> list[float]:
    """Return falling strengths, from one at which f is small to the given one."""
    slope = dual.fit_offsets(problem).element.dual_norm
    first = slope * slope / (problem.scale or math.inf)
    if not strength * _STRIDE < first < math.inf:
        return []
    count = min(math.ceil(math.log(first / strength, _STRIDE)), _MOST_STAGES)
    return [*np.geomspace(first, strength, count + 1)[:-1].tolist(), strength]
