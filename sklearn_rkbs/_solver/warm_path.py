"""Moving one problem from strength to strength."""

from collections import deque
from dataclasses import replace

import numpy as np

from sklearn_rkbs._solver.entry import Strength, solve
from sklearn_rkbs._solver.problem import Options, Problem
from sklearn_rkbs._solver.solution import Iterate, Solution
from sklearn_rkbs.regularizers import Regularizer

# Strengths that are closer magnify the points' errors, and ones further apart leave
# the range where a polynomial fits.
_LEAST_RATIO, _MOST_RATIO = 1.2, 4.0
# Rougher points than this would hand on their errors, magnified.
_ROUGHEST = 1e-3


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
