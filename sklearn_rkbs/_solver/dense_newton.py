"""Newton's method for the log loss on a few rows, as one compiled loop.

The steps are those of ``newton``, on a matrix that is written out. Many classes make
hundreds of such problems, on which its Python would take most of the time.
"""

import numpy as np

from sklearn_rkbs._backend.arrays import Vector, to_host
from sklearn_rkbs._linalg.compiled import compiled, inlined, summing
from sklearn_rkbs._linalg.elementwise import plain
from sklearn_rkbs._solver.newton import FULL_STEP_SLOPE, within_domain
from sklearn_rkbs._solver.problem import State, Subproblem

# Guards: a problem that needs more is left to ``newton``.
_MOST_STEPS, _MOST_HALVINGS = 30, 30
# The steps end once a full one gains this share of the gap that is allowed.
_LAST_GAIN = 0.5


def descend(sub: Subproblem, state: State) -> tuple[State, bool]:
    """Improve the state, and tell whether it reached the goal."""
    loss, gram = sub.problem.loss, sub.gram.blockwise
    assert gram is not None  # The table of methods sees to that.
    matrix = sub.factor * to_host(gram.block(None, None))
    a, values, offsets = (each.copy() for each in state)
    signed = plain(loss.targets), plain(loss.weights)
    # From f = 0, the objective may fall by orders of magnitude, and the goal with it.
    share = sub.goal(sub.problem.scale) / sub.problem.scale
    _steps(plain(matrix), *signed, a, values, offsets, _LAST_GAIN * share)
    if not np.isfinite(values).all():
        return state, False
    found = within_domain(sub, State(a, values, offsets))
    gap, goal = sub.progress(found)
    done = gap <= goal and sub.ascends(state, found)
    return (found if done or gap < sub.progress(state)[0] else state), done


@inlined
def _chance_of_error(margin: float) -> float:
    return 1 / (1 + np.exp(margin))


@compiled
def _steps(
    matrix: Vector,
    signs: Vector,
    weights: Vector,
    a: Vector,
    values: Vector,
    offsets: Vector,
    tol: float,
) -> None:
    """Move a, the values and the intercept in place."""
    n = len(a)
    error, roots, da, change = np.empty(n), np.empty(n), np.empty(n), np.empty(n)
    lower, sides = np.empty((n, n)), np.empty((2, n))
    for _ in range(_MOST_STEPS):
        objective = balance = 0.0
        for i in range(n):
            margin = signs[i] * (values[i] + offsets[0])
            chance = _chance_of_error(margin)
            error[i] = weights[i] * signs[i] * chance - a[i]
            roots[i] = np.sqrt(weights[i] * chance * _chance_of_error(-margin))
            balance += error[i] + a[i]
            objective += weights[i] * np.logaddexp(0, -margin) + a[i] * values[i] / 2
        _multiply(matrix, error, change)
        for i in range(n):
            sides[0, i], sides[1, i] = roots[i] * change[i], roots[i]
        _solve(matrix, roots, lower, sides)
        db = (balance - _dot(roots, sides[0])) / _dot(roots, sides[1])
        for i in range(n):
            da[i] = error[i] - roots[i] * (sides[0, i] + db * sides[1, i])
        _multiply(matrix, da, change)
        fit, quadratic = _dot(a, change), _dot(da, change)
        first = -_dot(error, change) - balance * db
        if not first < 0:
            return
        # Bisect until the slope along the move is nearly flat.
        length, low, high = 1.0, 0.0, np.inf
        for _ in range(_MOST_HALVINGS):
            slope = fit + length * quadratic
            for i in range(n):
                move = change[i] + db
                margin = signs[i] * (values[i] + offsets[0] + length * move)
                slope -= weights[i] * signs[i] * _chance_of_error(margin) * move
            if 4 * FULL_STEP_SLOPE * first <= slope <= -FULL_STEP_SLOPE * first:
                break
            low, high = (length, high) if slope < 0 else (low, length)
            length = min(2 * length, (low + high) / 2)
        for i in range(n):
            a[i] += length * da[i]
            values[i] += length * change[i]
        offsets[0] += length * db
        if length == 1 and -first < tol * objective:
            return


@summing
def _dot(left: Vector, right: Vector) -> float:
    total = 0.0
    for k in range(len(left)):
        total += left[k] * right[k]
    return total


@summing
def _multiply(matrix: Vector, vector: Vector, out: Vector) -> None:
    for i in range(len(out)):
        total = 0.0
        for k in range(len(out)):
            total += matrix[i, k] * vector[k]
        out[i] = total


@summing
def _solve(matrix: Vector, roots: Vector, lower: Vector, sides: Vector) -> None:
    """Solve with ``I + roots * matrix * roots`` for each side, by Cholesky's method."""
    for i in range(len(roots)):
        for j in range(i + 1):
            rest = (i == j) + roots[i] * matrix[i, j] * roots[j]
            for k in range(j):
                rest -= lower[i, k] * lower[j, k]
            # The diagonal holds its inverse.
            lower[i, j] = rest * lower[j, j] if j < i else 1 / np.sqrt(rest)
    for side in sides:
        for i in range(len(side)):
            rest = side[i]
            for k in range(i):
                rest -= lower[i, k] * side[k]
            side[i] = rest * lower[i, i]
        for i in range(len(side) - 1, -1, -1):
            side[i] = solved = side[i] * lower[i, i]
            for k in range(i):
                side[k] -= solved * lower[i, k]
