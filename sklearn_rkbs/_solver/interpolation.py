"""Interpolation of least norm, and exact rows among noisy ones, as an exact penalty.

With a penalty of ``price * |error|`` on each row, the minimiser interpolates as soon
as the price exceeds every multiplier. If no price does, the rows contradict each other.
A stiff quadratic penalty comes first: it is quick to solve, and gives the multipliers.
"""

from dataclasses import replace

import numpy as np

from sklearn_rkbs._backend.arrays import Indices, Vector
from sklearn_rkbs._linalg.systems import SaddleSystem, SystemSolver
from sklearn_rkbs._solver import continuation, path_search
from sklearn_rkbs._solver.methods import Method
from sklearn_rkbs._solver.problem import ROUNDING, ExactRows, Options, Penalty, Problem
from sklearn_rkbs._solver.solution import Iterate, Solution
from sklearn_rkbs.exceptions import ConflictError
from sklearn_rkbs.regularizers import JUST_OUTSIDE, Power, Regularizer

# The ridge of the quadratic penalty, relative to the diagonal of the kernel.
_SLACK = 1e-11
# Errors over the size of the targets. Below the first, the quadratic penalty will do.
# Above the second, rows are checked for conflicts at once, and else to the third.
_NEGLIGIBLE_ERROR, _GROSS_ERROR, _CONFLICTING_ERROR = 1e-6, 0.05, 1e-7
# A price that is too high does no harm, so it rises in long strides.
_PRICE_GROWTH = 100
# A row is named in a conflict if it has this share of the largest error.
_BLAMED_SHARE = 3e-3
# Met rows cost no more than the gap and the first share of the objective, which is
# rounding, and err by less than the second share of the largest target.
_NEGLIGIBLE_COST, _MOST_MET_ERROR = 1e-12, 1e-2
# The least-squares fit that looks for conflicts is solved well below their size.
_CONFLICT_TOL = 1e-9
_CUT_SHORT = ("max_iter", "stopped")


def typical_diagonal(problem: Problem) -> float:
    """Return about the squared norm of one observation."""
    return problem.first_gram().mean_diagonal or 1.0


def solve(
    problem: Problem, regularizer: Regularizer, alpha: float, options: Options
) -> Solution:
    """Minimise the objective among the fits of the exact rows.

    If the problem names none, minimise the squared norm among the fits of all rows.
    """
    if problem.exact is not None:
        found = _constrain(problem, problem.exact, regularizer, alpha, options)
    else:
        targets = problem.loss.targets
        every = ExactRows(np.arange(len(targets)), lambda penalty: penalty(targets))
        found = replace(_constrain(problem, every, Power(2.0), 1.0, options), alpha=0.0)
    return replace(found, methods=(Method.INTERPOLATION, *found.methods))


def _constrain(
    problem: Problem,
    constraints: ExactRows,
    regularizer: Regularizer,
    alpha: float,
    options: Options,
) -> Solution:
    exact, loss_with = constraints
    errors = problem.loss.targets - problem.design @ problem.first_offsets
    size, diagonal = float(np.abs(errors).max()) or 1.0, typical_diagonal(problem)
    squared = regularizer.squared
    norm = size / diagonal**0.5
    guess = alpha * regularizer.derivative(norm) / (2 * norm)
    strength = alpha if squared or not 0 < guess < np.inf else guess

    def priced(penalty: Penalty, start: Iterate | None, steps: int) -> Solution:
        posed = replace(problem, loss=loss_with(penalty), exact=None)
        limits = options.after(steps)
        if start is not None and not squared:
            return path_search.solve(posed, regularizer, alpha, limits, start)
        # The loss of f = 0 grows with the price, so it cannot set a floor for the gap.
        limits = replace(limits, allowed_gap=lambda objective: options.tol * objective)
        return continuation.minimize(posed, strength, limits, start)

    stiffness = strength / (_SLACK * diagonal)
    solution = priced(Penalty(stiffness, "squared_error"), None, 0)
    missed = _errors(problem, solution)[exact].max() / size
    # Its bound is a bound for the constraints too, so only its errors are in doubt.
    if solution.status in _CUT_SHORT or (
        squared and missed <= min(options.tol, _NEGLIGIBLE_ERROR)
    ):
        return solution
    if missed > _GROSS_ERROR:
        _check_consistent(problem, exact, _GROSS_ERROR * size)
    n_iter = solution.n_iter
    price = 4 * np.abs(solution.point.a[exact]).max() + strength * size / diagonal
    while price <= 10 * stiffness * size:  # Beyond that, rounding would decide.
        found = priced(Penalty(price), solution.point, n_iter)
        solution = replace(found, methods=solution.methods + found.methods)
        n_iter += solution.n_iter
        if solution.status in _CUT_SHORT or _meets(problem, exact, solution, price):
            return replace(solution, n_iter=n_iter)
        price *= _PRICE_GROWTH
    _check_consistent(problem, exact, _CONFLICTING_ERROR * size)
    if np.isinf(regularizer(JUST_OUTSIDE * solution.point.norm)):
        raise ValueError(
            "No function within the bound on the norm meets the exact rows."
        )
    return replace(solution, n_iter=n_iter, status="stalled")


def _errors(problem: Problem, solution: Solution) -> Vector:
    return np.abs(solution.point.predictions(problem) - problem.loss.targets)


def _meets(problem: Problem, exact: Indices, solution: Solution, price: float) -> bool:
    """Tell whether the price is high enough, so that the exact rows are met."""
    point, targets = solution.point, problem.loss.targets
    errors = _errors(problem, solution)[exact]
    rounding = ROUNDING * np.abs(targets).max()
    # At twice every multiplier, errors cost at most twice the gap.
    cost = price * (errors - rounding).sum()
    return bool(
        cost <= 2 * solution.gap + _NEGLIGIBLE_COST * solution.objective
        and np.abs(point.a[exact]).max() <= 0.5 * price
        and errors.max() <= _MOST_MET_ERROR * np.abs(targets).max()
    )


def _check_consistent(problem: Problem, exact: Indices, allowed: float) -> None:
    """Raise if a least-squares fit of the exact rows alone errs by more than this."""
    gram, design = problem.first_gram(), problem.design[exact]
    ridge = np.full(len(exact), _SLACK * len(exact) * (gram.mean_diagonal or 1.0))
    targets, balance = problem.loss.targets[exact], np.zeros(design.shape[1])
    system = SaddleSystem(gram, exact, ridge, design, targets, balance)
    errors = np.abs(ridge * SystemSolver().solve(system, _CONFLICT_TOL)[0])
    if errors.max() > allowed:
        raise ConflictError(exact[errors >= _BLAMED_SHARE * errors.max()])
