"""Interpolation of least norm, as an exact penalty.

With a penalty of ``price * |error|`` on each row, the minimiser interpolates as soon
as the price exceeds every multiplier. Rows whose multipliers follow the price
however high it goes are the ones that contradict each other.
"""

from dataclasses import replace

import numpy as np

from sklearn_rkbs._linalg.arrays import Indices
from sklearn_rkbs._solver import dual
from sklearn_rkbs._solver.problem import Options, Problem
from sklearn_rkbs._solver.solution import Solution
from sklearn_rkbs.losses import make_loss


class ConflictError(ValueError):
    """No function of the space meets the data at ``rows``."""

    def __init__(self, rows: Indices) -> None:
        super().__init__(rows)
        self.rows = rows

    def __str__(self) -> str:
        listed = ", ".join(map(str, self.rows[:10])) + ", ..." * (len(self.rows) > 10)
        return (
            f"Cannot interpolate (alpha=0): the targets of rows {listed} conflict. "
            "Either the same input has different targets, or no function of the space "
            "passes through them to working precision. Use a positive alpha."
        )


def interpolate(problem: Problem, options: Options) -> Solution:
    """Minimise the squared norm among the exact fits of ``problem.loss.targets``."""
    targets = problem.loss.targets
    zeros = np.zeros_like(targets)
    gram = problem.space.element(zeros, problem.space.lift(zeros)).curvature(False)
    spread = np.abs(targets - problem.design @ problem.first_offsets).max()
    price = 1e2 * (spread or 1.0) / (gram.mean_diagonal or 1.0)
    start, n_iter = None, 0
    for _ in range(6):
        loss = make_loss("absolute_error", targets, np.full_like(targets, price))
        priced = replace(problem, loss=loss)
        # The loss of f = 0 grows with the price, so it cannot set a floor for the gap.
        solution = dual.minimize(
            priced, 1.0, options, start, lambda objective: options.tol * objective
        )
        start, n_iter = solution.point, n_iter + solution.n_iter
        saturated = np.flatnonzero(np.abs(start.a) > 0.5 * price)
        if not len(saturated) or solution.status == "max_iter":
            return replace(solution, alpha=0.0, n_iter=n_iter)
        price *= 100
    raise ConflictError(saturated)
