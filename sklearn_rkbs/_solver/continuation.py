"""A second try for a stalled solve: down the path, from where it is easy.

Under a very weak penalty, the first Newton step from f = 0 can overshoot so far that
rounding hides the way back.
"""

import math
from dataclasses import replace

import numpy as np

from sklearn_rkbs._solver import dual
from sklearn_rkbs._solver.methods import Method
from sklearn_rkbs._solver.problem import Options, Problem
from sklearn_rkbs._solver.solution import Iterate, Solution, Status

# A stage only has to give the next a start, so stages are few and short.
_MOST_STAGES = 12
_STAGE_STEPS = 30
# A stall within this share of the objective is plain rounding.
_CLOSE = 1e-3


def minimize(
    problem: Problem, strength: float, options: Options, start: Iterate | None
) -> Solution:
    """Minimise ``loss + strength * norm^2``, and try again if that stalls."""
    best = dual.minimize(problem, strength, options, start)
    if best.status != "stalled" or best.gap <= _CLOSE * best.objective:
        return best
    bound, n_iter, start = best.objective - best.gap, best.n_iter, None
    used = [*best.methods, Method.CONTINUATION]
    short: Status = "stalled"
    for stage in _stages(problem, strength):
        left = options.max_iter - n_iter if options.max_iter >= 0 else math.inf
        limits = replace(options, max_iter=int(min(left, _STAGE_STEPS)))
        found = dual.minimize(problem, stage, limits, start)
        n_iter, start = n_iter + found.n_iter, found.point
        used += found.methods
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
    converged = gap <= dual.gap_rule(problem, options)(max(bound, 0.0))
    status = "converged" if converged else short
    return replace(best, gap=gap, n_iter=n_iter, status=status, methods=tuple(used))


def _stages(problem: Problem, strength: float) -> list[float]:
    """Return falling strengths, from one at which f is small to the given one."""
    slope = dual.fit_offsets(problem).element.dual_norm
    first = slope * slope / (problem.scale or math.inf)
    if not strength * dual.STRIDE < first < math.inf:
        return []
    count = min(math.ceil(math.log(first / strength, dual.STRIDE)), _MOST_STAGES)
    return [*np.geomspace(first, strength, count + 1)[:-1].tolist(), strength]
