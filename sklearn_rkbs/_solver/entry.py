"""The one way into the solver."""

from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from sklearn_rkbs._backend.threads import block_threads
from sklearn_rkbs._solver import (
    continuation,
    hard_margin,
    interpolation,
    methods,
    path_search,
)
from sklearn_rkbs._solver.methods import Method
from sklearn_rkbs._solver.problem import Options, Problem
from sklearn_rkbs._solver.solution import Iterate, Solution
from sklearn_rkbs.regularizers import Regularizer

# On more rows than this a mere dot product wakes BLAS's threads, which then spin on
# the cores that the kernel's loops need.
_THREADED_DOT_ROWS = 10_000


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
    alpha = strength.value
    threaded = (
        problem.space.computes_kernels and len(problem.design) > _THREADED_DOT_ROWS
    )
    with block_threads() if threaded else nullcontext():
        match methods.for_problem(problem, regularizer, alpha):
            case Method.INTERPOLATION:
                return interpolation.solve(problem, regularizer, alpha, options)
            case Method.HARD_MARGIN:
                return hard_margin.solve(problem, options)
            case Method.PATH_SEARCH:
                search = (
                    path_search.solve_at_point
                    if strength.on_path
                    else path_search.solve
                )
                return search(problem, regularizer, alpha, options, start)
            case _:
                return continuation.minimize(problem, alpha, options, start)
