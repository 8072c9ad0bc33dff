"""The one way into the solver, for one strength or for a series of them."""

from collections import deque
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sklearn_rkbs._backend.threads import block_threads, one_blas_thread
from sklearn_rkbs._solver import (
    continuation,
    hard_margin,
    interpolation,
    many_targets,
    methods,
    path_search,
)
from sklearn_rkbs._solver.methods import Method
from sklearn_rkbs._solver.problem import Options, Problem
from sklearn_rkbs._solver.solution import Iterate, Solution
from sklearn_rkbs.regularizers import Regularizer

# The kernel matrix of so few rows wakes no threads.
_FEW_ROWS = 90
# Strengths that are closer magnify the points' errors, and ones further apart leave
# the range where a polynomial fits.
_LEAST_RATIO, _MOST_RATIO = 1.2, 4.0
# Rougher points than this would hand on their errors, magnified.
_ROUGHEST = 1e-3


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
    with _threads(problem):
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


def joint_starts(
    problems: list[Problem],
    regularizer: Regularizer,
    strengths: list[Strength],
    options: Options,
) -> list[Iterate] | None:
    """Return a start for each target on one space, if it pays to find them together."""
    chosen = all(each.on_path for each in strengths)
    if not (options.max_iter and methods.share_products(problems, chosen)):
        return None
    values = np.array([each.value for each in strengths])
    finite = all(each.scale < np.inf for each in problems) and values.max() < np.inf
    if not ((regularizer.squared or chosen) and values.min() > 0 and finite):
        return None
    with _threads(problems[0]):
        return many_targets.starts(problems, values, options.tol)


def _threads(problem: Problem) -> AbstractContextManager[Any]:
    # Once woken, BLAS's threads would spin on the cores that the kernel's loops need.
    if problem.space.computes_kernels:
        return block_threads() if len(problem.design) > _FEW_ROWS else nullcontext()
    # On a busy machine, each of many short products would wait for a second core.
    return one_blas_thread() if problem.space.is_small else nullcontext()


class WarmPath:
    """Solves a problem at falling strengths, each from the solutions before it."""

    def __init__(self, problem: Problem) -> None:
        if problem.loss.has_bounds:  # Working sets write the Hessian down in any case.
            problem = replace(problem, space=problem.space.reusing_curvature())
        self.problem = problem
        self.points: deque[Iterate] = deque(maxlen=3)

    def advance(
        self, strength: Strength, regularizer: Regularizer, options: Options
    ) -> Solution:
        """Return the solution at the next strength."""
        start = self.points[-1] if self.points else None
        squared = regularizer.squared
        on_path = (squared or strength.on_path) and options.tol <= _ROUGHEST
        if on_path and self._can_extrapolate(strength.value):
            start = self._extrapolated(strength.value)
        solution = solve(self.problem, regularizer, strength, options, start)
        self.points.append(solution.point)
        return solution

    def _can_extrapolate(self, strength: float) -> bool:
        """Tell whether a is free of bounds, and known at points that lead here."""
        if self.problem.space.hilbert or not self.problem.loss.quadratic:
            return False
        known = np.array([*(point.strength for point in self.points), strength])
        if len(known) < 3 or not (known.min() > 0 and known.max() < np.inf):
            return False
        ratios = known[:-1] / known[1:]
        return bool(ratios.min() > _LEAST_RATIO and ratios.max() < _MOST_RATIO)

    def _extrapolated(self, strength: float) -> Iterate:
        """Return the polynomial through the last points, at this strength.

        A polynomial in the strength itself is exact at both ends of the path: a is
        constant where f is near 0, and proportional to it where f interpolates.
        """
        known = np.array([point.strength for point in self.points]) / strength
        powers = np.vander(known, increasing=True)
        mixture = np.linalg.solve(powers.T, np.ones(len(known)))
        parts = [(point.a, point.lifted, point.offsets) for point in self.points]
        a, lifted, offsets = (
            np.tensordot(mixture, part, 1) for part in zip(*parts, strict=True)
        )
        element = self.points[-1].element.space.element(a, lifted)
        return Iterate(a, lifted, element, offsets, strength)
