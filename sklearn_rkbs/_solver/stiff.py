"""Subproblems on raw inputs, where a column is so long that it goes unpenalised.

The product of such a column with the dual vector is nearly all rounding error, and f
rebuilt from it would be wrong. So the coefficients of the inputs are the unknowns, and
the product is read off them. That is sound while it agrees with the float64 sum to
within the rounding of that sum, which ``Coordinates.lift`` checks.
"""

from dataclasses import dataclass, replace

import numpy as np

from sklearn_rkbs._backend.arrays import ROUNDOFF, Indices, Vector
from sklearn_rkbs._linalg.gram import FeatureGram
from sklearn_rkbs._linalg.intercepts import ratio
from sklearn_rkbs._solver.problem import Subproblem
from sklearn_rkbs._solver.solution import Iterate


@dataclass(frozen=True)
class Coordinates:
    """Unknowns u that change the coefficients by ``scales * u``, and mix no columns.

    The penalty's Hessian in them is ``(I + axis_weight axis axis') / factor``.
    """

    sub: Subproblem
    #: The inputs that the subproblem uses. The vectors below are at those.
    columns: Indices | slice
    scales: Vector
    axis: Vector
    axis_weight: float
    #: The coefficients at u = 0, and the gradient of the penalty's model there.
    origin: Vector
    lifted: Vector

    @classmethod
    def of(cls, sub: Subproblem, gram: FeatureGram, point: Iterate) -> Coordinates:
        """Return the coordinates of a Newton step from the point.

        They start where the last subproblem ended. The point's own f can be far off
        along a long column, and would have to be cancelled digit by digit.
        """
        columns = slice(None) if gram.columns is None else gram.columns
        scales, axis, axis_weight = gram.metric.split()
        own = sub.factor * point.element.model_coefficients[columns]
        at_point = cls(
            sub, columns, scales, axis, axis_weight, own, point.lifted[columns]
        )
        last = sub.problem.workspace.coefficients
        origin = np.where(scales > 0, 0.0 if last is None else last[columns], own)
        lifted = at_point.gradient(ratio(origin - own, scales))
        return replace(at_point, origin=origin, lifted=lifted)

    def penalty_hessian(self, u: Vector) -> Vector:
        """Return the Hessian of the penalty times u."""
        return (u + self.axis_weight * (self.axis @ u) * self.axis) / self.sub.factor

    def gradient(self, u: Vector) -> Vector:
        """Return the gradient of the penalty's model in the coefficients."""
        return self.lifted + ratio(self.penalty_hessian(u), self.scales)

    def lift(self, a: Vector, u: Vector) -> Vector | None:
        """Return the lift of a, with the digits that u knows, if the two agree."""
        problem, columns = self.sub.problem, self.columns
        assert problem.space.lengths is not None
        lifted = problem.space.lift(a).copy()
        exact = np.where(self.scales > 0, self.gradient(u), lifted[columns])
        noise = ROUNDOFF * problem.space.lengths[columns] * np.linalg.norm(a)
        if not (np.abs(exact - lifted[columns]) <= noise).all():
            return None
        lifted[columns] = exact
        problem.workspace.coefficients = np.zeros_like(lifted)
        problem.workspace.coefficients[columns] = self.origin + self.scales * u
        return lifted
