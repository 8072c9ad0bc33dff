"""Interpolation of least norm, and exact rows among noisy ones, as an exact penalty.

With a penalty of ``price * |error|`` on each row, the minimiser interpolates as soon
as the price exceeds every multiplier. If no price does, the rows contradict each other.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sklearn_rkbs._linalg.arrays import Indices, Vector
from sklearn_rkbs._linalg.gram import Gram
from sklearn_rkbs._linalg.systems import SaddleSystem, SystemSolver
from sklearn_rkbs._solver import dual, path
from sklearn_rkbs._solver.problem import Options, Problem
from sklearn_rkbs._solver.solution import Iterate, Solution
from sklearn_rkbs.losses import Loss, make_loss
from sklearn_rkbs.regularizers import Regularizer


class ConflictError(ValueError):
    """No function of the space meets the data at ``rows``."""

    def __init__(self, rows: Indices) -> None:
        super().__init__(rows)
        self.rows = rows

    def __str__(self) -> str:
        listed = ", ".join(map(str, self.rows[:10])) + ", ..." * (len(self.rows) > 10)
        return (
            f"Cannot interpolate: the targets of rows {listed} conflict. Either the "
            "same input has different targets, or no function of the space passes "
            "through them to working precision. Fit them with a loss and a positive "
            "alpha."
        )


def typical_diagonal(problem: Problem) -> float:
    """Return about the squared norm of one observation."""
    return _first_gram(problem).mean_diagonal or 1.0


def interpolate(problem: Problem, options: Options) -> Solution:
    """Minimise the squared norm among the exact fits of ``problem.loss.targets``."""
    targets = problem.loss.targets

    def solve(price: float, start: Iterate | None) -> Solution:
        loss = make_loss("absolute_error", targets, np.full_like(targets, price))
        priced = replace(problem, loss=loss)
        # The loss of f = 0 grows with the price, so it cannot set a floor for the gap.
        return dual.minimize(
            priced, 1.0, options, start, lambda objective: options.tol * objective
        )

    price = 1e2 * _spread(problem) / typical_diagonal(problem)
    solution = _raise_price(problem, solve, price, np.arange(len(targets)))
    return replace(solution, alpha=0.0)


def constrain(
    problem: Problem,
    exact: Indices,
    priced: Callable[[float], Loss],
    regularizer: Regularizer,
    alpha: float,
    options: Options,
) -> Solution:
    """Minimise ``loss + alpha * regularizer(norm)`` among the fits of the exact rows.

    ``priced(price)`` is the loss, with ``price * |error|`` on those rows.
    """

    def solve(price: float, start: Iterate | None) -> Solution:
        posed = replace(problem, loss=priced(price))
        return path.solve(posed, regularizer, alpha, options, start)

    # The multipliers must outweigh both the penalty and the pull of the other rows.
    spread, size = _spread(problem), typical_diagonal(problem) ** 0.5
    penalty = alpha * regularizer.derivative(spread / size) / size
    pulls = _pulls(problem, spread)
    pulls[exact] = 0
    price = 10 * (np.linalg.norm(pulls) + np.nan_to_num(penalty, posinf=0.0))
    return _raise_price(problem, solve, float(price) or 1.0, exact)


def _first_gram(problem: Problem) -> Gram:
    zeros = np.zeros(len(problem.loss.targets))
    return problem.space.element(zeros, problem.space.lift(zeros)).curvature(False)


def _spread(problem: Problem) -> float:
    errors = problem.loss.targets - problem.design @ problem.first_offsets
    return float(np.abs(errors).max()) or 1.0


def _pulls(problem: Problem, spread: float) -> Vector:
    """Return about the slopes of the loss at f = 0."""
    loss, z = problem.loss, problem.design @ problem.first_offsets
    smoothing = 0.0 if loss.smooth else 1e-3 * spread / loss.weights
    return loss.response(z, np.zeros_like(z), smoothing)[0]


def _raise_price(
    problem: Problem,
    solve: Callable[[float, Iterate | None], Solution],
    price: float,
    exact: Indices,
) -> Solution:
    targets, start, n_iter = problem.loss.targets[exact], None, 0
    for _ in range(6):
        solution = solve(price, start)
        start, n_iter = solution.point, n_iter + solution.n_iter
        z = start.factor * start.element.values + problem.design @ start.offsets
        errors = np.abs(z[exact] - targets).sum() - 1e-13 * np.abs(targets).sum()
        # At twice every multiplier, errors cost at most twice the gap.
        met = price * errors <= 2 * solution.gap + 1e-12 * solution.objective
        if solution.status == "max_iter" or (
            met and np.abs(start.a[exact]).max() <= 0.5 * price
        ):
            return replace(solution, n_iter=n_iter)
        price *= 100
    raise ConflictError(_conflicts(problem, exact))


def _conflicts(problem: Problem, exact: Indices) -> Indices:
    """Return the rows that a least-squares fit of the exact rows misses most."""
    gram, design = _first_gram(problem), problem.design[exact]
    ridge = np.full(len(exact), 1e-11 * len(exact) * (gram.mean_diagonal or 1.0))
    targets, balance = problem.loss.targets[exact], np.zeros(design.shape[1])
    system = SaddleSystem(gram, exact, ridge, design, targets, balance)
    errors = np.abs(SystemSolver().solve(system, 1e-9)[0])
    return exact[errors >= 3e-3 * errors.max()]
