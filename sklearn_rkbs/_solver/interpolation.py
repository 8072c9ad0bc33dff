"""Interpolation of least norm, and exact rows among noisy ones, as an exact penalty.

With a penalty of ``price * |error|`` on each row, the minimiser interpolates as soon
as the price exceeds every multiplier. If no price does, the rows contradict each other.
A stiff quadratic penalty comes first: it is quick to solve, and gives the multipliers.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sklearn_rkbs._backend.arrays import Indices, Vector
from sklearn_rkbs._linalg.gram import Gram
from sklearn_rkbs._linalg.systems import SaddleSystem, SystemSolver
from sklearn_rkbs._losses import Loss, make_loss
from sklearn_rkbs._solver import dual, path
from sklearn_rkbs._solver.problem import Options, Problem
from sklearn_rkbs._solver.solution import Iterate, Solution
from sklearn_rkbs.exceptions import ConflictError
from sklearn_rkbs.regularizers import Power, Regularizer

# The ridge of the quadratic penalty, relative to the diagonal of the kernel.
_SLACK = 1e-11
_CUT_SHORT = ("max_iter", "stopped")


@dataclass(frozen=True)
class Penalty:
    """What stands in for the constraints: ``price`` times a named loss."""

    price: float
    name: str = "absolute_error"

    def __call__(self, targets: Vector) -> Loss:
        return make_loss(self.name, targets, np.full_like(targets, self.price))


def typical_diagonal(problem: Problem) -> float:
    """Return about the squared norm of one observation."""
    return _first_gram(problem).mean_diagonal or 1.0


def interpolate(problem: Problem, options: Options) -> Solution:
    """Minimise the squared norm among the exact fits of ``problem.loss.targets``."""
    targets = problem.loss.targets
    rows = np.arange(len(targets))
    solution = constrain(
        problem, rows, lambda penalty: penalty(targets), Power(2.0), 1.0, options
    )
    return replace(solution, alpha=0.0)


def constrain(
    problem: Problem,
    exact: Indices,
    loss_with: Callable[[Penalty], Loss],
    regularizer: Regularizer,
    alpha: float,
    options: Options,
) -> Solution:
    """Minimise ``loss + alpha * regularizer(norm)`` among the fits of the exact rows.

    ``loss_with(penalty)`` is the whole loss, with that penalty on those rows.
    """
    errors = problem.loss.targets - problem.design @ problem.first_offsets
    spread, diagonal = float(np.abs(errors).max()) or 1.0, typical_diagonal(problem)
    squared = regularizer.squared
    norm = spread / diagonal**0.5
    guess = alpha * regularizer.derivative(norm) / (2 * norm)
    strength = alpha if squared or not 0 < guess < np.inf else guess

    def solve(penalty: Penalty, start: Iterate | None, steps: int) -> Solution:
        posed = replace(problem, loss=loss_with(penalty))
        left = options.max_iter - steps if options.max_iter >= 0 else -1
        limits = replace(options, max_iter=left)
        if start is not None and not squared:
            return path.solve(posed, regularizer, alpha, limits, start)
        # The loss of f = 0 grows with the price, so it cannot set a floor for the gap.
        return dual.minimize(posed, strength, limits, start, lambda x: options.tol * x)

    stiffness = strength / (_SLACK * diagonal)
    solution = solve(Penalty(stiffness, "squared_error"), None, 0)
    missed = _errors(problem, solution)[exact].max() / spread
    # Its bound is a bound for the constraints too, so only its errors are in doubt.
    if solution.status in _CUT_SHORT or (squared and missed <= min(options.tol, 1e-6)):
        return solution
    if missed > 0.05:
        _check_consistent(problem, exact, 0.05 * spread)
    n_iter = solution.n_iter
    price = 4 * np.abs(solution.point.a[exact]).max() + strength * spread / diagonal
    while price <= 10 * stiffness * spread:  # Beyond that, rounding would decide.
        solution = solve(Penalty(price), solution.point, n_iter)
        n_iter += solution.n_iter
        if solution.status in _CUT_SHORT or _meets(problem, exact, solution, price):
            return replace(solution, n_iter=n_iter)
        price *= 100
    _check_consistent(problem, exact, 1e-7 * spread)
    if np.isinf(regularizer(1.001 * solution.point.norm)):
        raise ValueError(
            "No function within the bound on the norm meets the exact rows."
        )
    return replace(solution, n_iter=n_iter, status="stalled")


def _first_gram(problem: Problem) -> Gram:
    zeros = np.zeros(len(problem.loss.targets))
    return problem.space.element(zeros, problem.space.lift(zeros)).curvature(False)


def _errors(problem: Problem, solution: Solution) -> Vector:
    point = solution.point
    z = point.factor * point.element.values + problem.design @ point.offsets
    return np.abs(z - problem.loss.targets)


def _meets(problem: Problem, exact: Indices, solution: Solution, price: float) -> bool:
    """Tell whether the price is high enough, so that the exact rows are met."""
    point, targets = solution.point, problem.loss.targets
    errors = _errors(problem, solution)[exact]
    rounding = 1e-13 * np.abs(targets).max()
    # At twice every multiplier, errors cost at most twice the gap.
    cost = price * (errors - rounding).sum()
    return bool(
        cost <= 2 * solution.gap + 1e-12 * solution.objective
        and np.abs(point.a[exact]).max() <= 0.5 * price
        and errors.max() <= 1e-2 * np.abs(targets).max()
    )


def _check_consistent(problem: Problem, exact: Indices, allowed: float) -> None:
    """Raise if a least-squares fit of the exact rows alone errs by more than this."""
    gram, design = _first_gram(problem), problem.design[exact]
    ridge = np.full(len(exact), _SLACK * len(exact) * (gram.mean_diagonal or 1.0))
    targets, balance = problem.loss.targets[exact], np.zeros(design.shape[1])
    system = SaddleSystem(gram, exact, ridge, design, targets, balance)
    errors = np.abs(ridge * SystemSolver().solve(system, 1e-9)[0])
    if errors.max() > allowed:
        raise ConflictError(exact[errors >= 3e-3 * errors.max()])
