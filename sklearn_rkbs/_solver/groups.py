"""Primal Newton steps where the norm sums the lengths of groups of coefficients.

Few groups are used in the end. A step takes those in use and the most promising
others, and ``polar`` minimises the loss's quadratic model over them. The dual steps
need a pass over all the features for every bit of that work, and this needs one.
"""

from collections.abc import Iterator

import numpy as np

from sklearn_rkbs._backend.arrays import Indices, Vector, to_host
from sklearn_rkbs._backend.threads import one_blas_thread
from sklearn_rkbs._linalg.elementwise import column_lengths
from sklearn_rkbs._linalg.rows import RowMatrix
from sklearn_rkbs._solver import polar
from sklearn_rkbs._solver.newton import Damping, line_search
from sklearn_rkbs._solver.polar import GroupedPoint
from sklearn_rkbs._solver.problem import Groups, Problem
from sklearn_rkbs._solver.solution import Iterate

_LEAST_JOINING = 48
# Beyond this many coefficients in use, their Hessian costs more than dual steps do.
_MOST_COLUMNS = 3000
# Finding f again from its dual vector magnifies rounding errors by the stiffness.
_MOST_STIFFNESS = 1e8
_PATIENCE = 4
# Steps that are cut short again and again show a loss that acts like one with kinks.
_MOST_STUMBLES = 12


def steps(problem: Problem, start: Iterate) -> Iterator[Iterate]:
    """Yield points while they improve; none if the space has no such groups."""
    groups = start.element.groups()
    if groups is None or not _suits(problem):
        return
    descent = _Descent(problem, groups, start)
    pull, least, idle = descent.point().lifted, np.inf, 0
    while idle < _PATIENCE and descent.stumbles < _MOST_STUMBLES:
        chosen = descent.promising(pull.reshape(descent.g.shape))
        if not 0 < len(chosen) * len(descent.g) <= _MOST_COLUMNS:
            return
        before = descent.objective
        violation = descent.step(chosen)
        if not descent.g.any() or not descent.stiffness < _MOST_STIFFNESS:
            return
        point = descent.point()
        yield point
        improved = violation < 0.5 * least or descent.objective < (1 - 1e-4) * before
        pull, least = point.lifted, min(least, violation)
        idle = 0 if improved else idle + 1


def _suits(problem: Problem) -> bool:
    loss = problem.loss
    plain = isinstance(problem.design, np.ndarray) and loss.smooth
    return plain and loss.axes(loss.targets, 0 * loss.targets, 0.0) is None


class _Descent:
    """The coefficients g of the features, with a column for each group, and b."""

    def __init__(self, problem: Problem, groups: Groups, start: Iterate) -> None:
        assert isinstance(problem.design, np.ndarray)
        self.problem, self.design, self.groups = problem, problem.design, groups
        self.strength, self.b = start.strength, start.offsets
        self.g = start.factor * groups.coefficients
        self.z = start.factor * start.element.values + self.design @ self.b
        crowded = self.g.size > 4 * _LEAST_JOINING and column_lengths(self.g).all()
        if crowded or not self.objective < problem.scale:
            self.g, self.b = np.zeros_like(self.g), problem.first_offsets
            self.z = self.design @ self.b
        self.damping, self.stumbles = Damping(len(self.z)), 0
        #: The loss's curvature over the penalty's, at the groups in use.
        self.stiffness = 0.0

    @property
    def objective(self) -> float:
        penalty = self.strength * float(column_lengths(self.g).sum()) ** 2
        return self.problem.loss.value(self.z) + penalty

    def response(self, z: Vector) -> tuple[Vector, Vector]:
        return self.problem.loss.response(z, np.zeros_like(z), 0.0)

    def point(self) -> Iterate:
        """Return the dual iterate whose function is this one, if this is optimal."""
        a = self.problem.feasible(self.response(self.z)[0])
        space = self.groups.weighted(column_lengths(self.g))
        lifted = space.lift(a)
        return Iterate(a, lifted, space.element(a, lifted), self.b, self.strength)

    def promising(self, pull: Vector) -> Indices:
        """Return the groups in use, and the others that are pulled at the hardest."""
        used = column_lengths(self.g) > 0
        scores, count = np.where(used, np.inf, column_lengths(pull)), int(used.sum())
        best = np.argsort(-scores)[: count + max(count // 2, _LEAST_JOINING)]
        level = GroupedPoint(self.g, pull, self.strength).level
        return np.sort(best[scores[best] > 0.8 * level])

    def step(self, chosen: Indices) -> float:
        """Move these groups and b, and return how far from optimal they were."""
        g, (size, count) = self.g[:, chosen], self.g.shape
        columns = np.ravel(chosen + count * np.arange(size)[:, None])
        features = self.groups.features.select(columns)
        a, curvature = self.response(self.z)
        curvature = self.damping.added_to(curvature)
        hessian, pull, spread, shift = _model(features, self.design, a, curvature)
        point = GroupedPoint(g, pull.reshape(g.shape), self.strength)
        with one_blas_thread():
            moved = polar.minimize(hessian, point, 0.01)
        db = shift - spread @ (moved - g).ravel()
        change = features.dot((moved - g).ravel()) + self.design @ db
        # By convexity the norm lies below its chord.
        norm, growth = (
            column_lengths(g).sum(),
            (column_lengths(moved) - column_lengths(g)).sum(),
        )

        def slope(t: float) -> float:
            fall = self.response(self.z + t * change)[0] @ change
            return float(2 * self.strength * (norm + t * growth) * growth - fall)

        t = line_search(slope, slope(0.0))
        self.damping.learn(self.response, self.z, a, change, t)
        self.stumbles += t < 0.3
        self.g[:, chosen] = moved if t == 1 else g + t * (moved - g)
        self.b, self.z = self.b + t * db, self.z + t * change
        shares = np.tile(column_lengths(moved), size) / (
            column_lengths(moved).sum() or 1.0
        )
        self.stiffness = float(shares @ hessian.diagonal()) / (2 * self.strength)
        return point.violation


def _model(
    features: RowMatrix, design: Vector, a: Vector, curvature: Vector
) -> tuple[Vector, Vector, Vector, Vector]:
    """Return the Hessian of the loss and minus its gradient, with b kept at its best.

    That b moves by ``shift - spread @ (the change in g)``; those two come last.
    """
    weighted = design.T * curvature
    cross = np.reshape(
        [features.transposed_dot(row) for row in weighted],
        (len(weighted), features.width),
    )
    inverse = np.linalg.pinv(weighted @ design, hermitian=True)
    spread, shift = inverse @ cross, inverse @ (a @ design)
    hessian = to_host(features.moment(curvature))
    if len(cross):
        hessian -= cross.T @ spread
    return hessian, features.transposed_dot(a) - shift @ cross, spread, shift
