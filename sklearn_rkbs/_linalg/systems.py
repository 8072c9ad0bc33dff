"""The linear systems of Newton steps, by preconditioned conjugate gradients."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sklearn_rkbs._backend.arrays import TINY, Indices, Vector
from sklearn_rkbs._linalg.gram import DIRECT_ROWS, Gram
from sklearn_rkbs._linalg.intercepts import (
    Design,
    GroupwiseInverse,
    as_matrix,
    is_separable,
    ratio,
)
from sklearn_rkbs._linalg.preconditioners import Inverse

# A factor of fewer rows than this is cheaper to rebuild than to iterate with.
_WORTH_KEEPING = 300
# So is one whose ridges have since moved by this much in logarithm, on average.
_MOST_DRIFT = 0.8
# So many iterations show at what rate the error falls.
_TRIAL = 12


@dataclass(frozen=True)
class SaddleSystem:
    """``(H + diag(ridge)) x + design @ b = right`` with ``design.T @ x = balance``.

    H is the part of ``gram`` on ``rows``.
    """

    gram: Gram
    rows: Indices | None
    ridge: Vector
    design: Design
    right: Vector
    balance: Vector


class SystemSolver:
    """Solves a sequence of similar systems, reusing the last factor while it serves."""

    def __init__(self) -> None:
        self._gram: Gram | None = None
        self._rows: Indices | None = None
        self._part: Gram | None = None
        self._inverse: Inverse | None = None
        #: The ridge of the last system, and the one that the inverse was built for.
        self._ridge = self._built = np.zeros(0)

    def solve(self, system: SaddleSystem, rtol: float) -> tuple[Vector, Vector, Vector]:
        """Return x, b and H x, with the residual cut by ``rtol`` if possible."""
        same_rows = len(system.ridge) == len(self._ridge) and np.array_equal(
            _listed(system.rows), _listed(self._rows)
        )
        same_matrix = same_rows and system.gram is self._gram
        if self._part is None or not same_matrix:
            # Free the old matrix before building the next.
            self._gram = self._part = None
            self._part = system.gram.restrict(system.rows)
        if not (same_rows and self._worth_reusing(system.ridge, same_matrix)):
            self._inverse = None
        self._gram, self._rows, self._ridge = system.gram, system.rows, system.ridge

        iterate = _Iterate(system, self._part, rtol)
        # About as many iterations as a new factor would cost.
        budget = 4 + min(len(system.ridge), 3000) // 70
        if self._inverse is None or not iterate.improve(self._inverse, budget):
            self._inverse = None  # Free the old inverse before building the next.
            for attempt in self._part.inverses(system.ridge):
                self._inverse, self._built = attempt.inverse, system.ridge
                if iterate.improve(*attempt):
                    break
        return iterate.x, iterate.b, iterate.product

    def _worth_reusing(self, ridge: Vector, same_matrix: bool) -> bool:
        ratios = ridge / self._ridge
        if same_matrix and np.ptp(ratios) <= 1e-12 * ratios[0]:
            # Only the strength can have changed. A new factor gives the exact answer.
            return bool(ratios[0] == 1) or len(ridge) > DIRECT_ROWS
        if len(ridge) < _WORTH_KEEPING:
            return False
        return bool(np.abs(np.log(ridge / self._built)).mean() < _MOST_DRIFT)


def _listed(rows: Indices | None) -> Indices:
    return np.zeros(0, np.intp) if rows is None else rows


def _elimination(
    design: Design, inverse: Inverse
) -> Callable[[Vector], tuple[Vector, Vector]]:
    """Return the map from an imbalance to the changes of b and x that remove it.

    An offset whose column is empty on these rows stays where it is.
    """
    if is_separable(design) and isinstance(inverse, GroupwiseInverse):
        shares = inverse(np.ones(len(design)))
        totals = shares @ design
        return lambda excess: (b := ratio(excess, totals), shares * (design @ b))
    matrix = as_matrix(design)
    solved = np.array([inverse(column) for column in matrix.T]).reshape(matrix.T.shape)
    schur = solved @ matrix
    schur.flat[:: len(schur) + 1] += 1e-14 * np.abs(schur.trace()) + TINY
    schur = np.linalg.inv(schur) * matrix.any(axis=0)
    return lambda excess: (b := schur @ excess, b @ solved)


class _Iterate:
    """Conjugate gradients in the null space of the balance constraint."""

    def __init__(self, system: SaddleSystem, part: Gram, rtol: float) -> None:
        self.system, self.part = system, part
        self.x = np.zeros_like(system.right)
        self.product = np.zeros_like(system.right)
        self.b = np.zeros_like(system.balance)
        self.residual = system.right.copy()
        self.goal = rtol**2 * self._error()

    def _error(self) -> float:
        # In this norm the residual is the duality gap that is left.
        return float(self.residual @ (self.residual / self.system.ridge))

    def _move(self, direction: Vector, product: Vector, length: float) -> None:
        self.x += length * direction
        self.product += length * product
        self.residual -= length * (product + self.system.ridge * direction)

    def improve(self, inverse: Inverse, budget: int, doubtful: bool = False) -> bool:
        """Iterate as an ``Attempt`` says, and tell whether the goal was reached."""
        design = self.system.design
        eliminate = _elimination(design, inverse)

        def precondition(imbalance: Vector | float) -> Vector:
            step = inverse(self.residual)
            shift, correction = eliminate(step @ design - imbalance)
            self.b += shift
            self.residual -= design @ shift
            return step - correction

        # A first full step restores the balance; with an exact factor it is the last.
        imbalance = self.system.balance - self.x @ design
        if np.abs(imbalance).sum() > 1e-12 * np.abs(self.x).sum():
            step = precondition(imbalance)
            self._move(step, self.part.multiply(step), 1.0)
            if self._error() <= self.goal:
                return True
        direction, previous = np.zeros_like(self.x), np.inf
        first = least = self._error()
        for number in range(budget * (1 + doubtful)):
            if doubtful:
                least = min(least, self._error())
            if doubtful and number >= max(_TRIAL, budget // 8):
                # The error falls about geometrically, though not steadily.
                share = number / (number + budget)
                if least > first ** (1 - share) * self.goal**share:
                    return False
            step = precondition(0.0)
            energy = float(step @ self.residual)
            if self._error() <= self.goal or not energy > 0:
                return self._error() <= self.goal
            direction, previous = step + energy / previous * direction, energy
            product = self.part.multiply(direction)
            curvature = float(direction @ (product + self.system.ridge * direction))
            if not curvature > 0:
                return False
            self._move(direction, product, energy / curvature)
            if self._error() <= self.goal:
                return True
        return False
