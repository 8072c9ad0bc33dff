"""The one way into the solver."""

from dataclasses import dataclass

import numpy as np

from sklearn_rkbs._solver import path
from sklearn_rkbs._solver.continuation import retry_if_stalled
from sklearn_rkbs._solver.hard_margin import has_margin, solve_hard_margin
from sklearn_rkbs._solver.interpolation import interpolate
from sklearn_rkbs._solver.problem import Options, Problem
from sklearn_rkbs._solver.solution import Iterate, Solution
from sklearn_rkbs.regularizers import Regularizer


@dataclass(frozen=True)
class Strength:
    """An alpha; or, ``on_path``, the alpha of phi(t) = t^2 whose solution is wanted."""

    value: float
    on_path: bool = False


def solve(
    problem: Problem,
    regularizer: Regularizer,
    strength: Strength,
    options: Options,
    start: Iterate | None = None,
) -> Solution:
    """Minimise ``loss + strength * regularizer(norm)``, with a certificate."""
    if not problem.scale < np.inf:
        raise ValueError(
            "The loss overflows float64 on this data. Rescale y or sample_weight."
        )
    if strength.value == 0:
        limit = solve_hard_margin if has_margin(problem.loss) else interpolate
        return limit(problem, options)
    method = path.solve_at_path_point if strength.on_path else path.solve
    solution = method(problem, regularizer, strength.value, options, start)
    if regularizer.squared:
        return retry_if_stalled(problem, solution, options)
    return solution
