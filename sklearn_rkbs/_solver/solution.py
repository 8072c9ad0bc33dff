"""What the solver returns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from sklearn.exceptions import ConvergenceWarning

from sklearn_rkbs._backend.arrays import Vector
from sklearn_rkbs._checks import warn
from sklearn_rkbs._solver.methods import Method
from sklearn_rkbs._solver.problem import Element, Problem

#: "stopped" is at the request of ``Options.report``.
Status = Literal["converged", "max_iter", "stalled", "stopped"]


@dataclass(frozen=True)
class Iterate:
    """A feasible dual vector a, and the primal point ``element / (2 strength)``, b.

    ``strength`` is the alpha of phi(t) = t^2 on whose path the point lies. It is
    infinite for f = 0.
    """

    a: Vector
    lifted: Vector
    element: Element
    offsets: Vector
    strength: float
    #: On the result of a search, the dual vector that gave its lower bound.
    proof: Vector | None = None

    @property
    def factor(self) -> float:
        """What turns ``element`` into f, and a into the coefficients c."""
        return 0.5 / self.strength

    @property
    def norm(self) -> float:
        """The norm of f."""
        return self.factor * self.element.norm

    def predictions(self, problem: Problem) -> Vector:
        """Return the observations of f, plus the unpenalised terms."""
        return self.factor * self.element.values + problem.design @ self.offsets


@dataclass(frozen=True)
class Certificate:
    """An objective that is within ``gap`` of the least possible."""

    alpha: float
    objective: float
    gap: float
    n_iter: int
    status: Status


@dataclass(frozen=True)
class Solution(Certificate):
    """A point with its certificate."""

    point: Iterate
    #: The methods that led here, the outermost first. They may repeat.
    methods: tuple[Method, ...]
    #: The iterate whose dual vector gives the lower bound, if it is another.
    bound_point: Iterate | None = None
    #: After a path search, the dual vectors whose lines give the lower bound.
    duals: tuple[Vector, ...] = ()
    #: The largest norm that the bound covers.
    reach: float = math.inf

    @property
    def method(self) -> str:
        """The names of the methods that were used."""
        return ", ".join(dict.fromkeys(self.methods))


def warn_if_short(solutions: Sequence[Certificate], tol: float) -> None:
    """Warn once about the fits that did not reach ``tol``, and say what to change."""
    short = [s for s in solutions if s.status not in ("converged", "stopped")]
    if not short:
        return
    worst = max(short, key=lambda s: s.gap / (abs(s.objective) or 1))
    advice = (
        "Raise max_iter or tol."
        if worst.status == "max_iter"
        else "Rounding errors block further progress: raise tol, regularize more "
        "(a larger alpha, a smaller C), or scale the inputs."
    )
    which = (
        f"{len(short)} of {len(solutions)} fits" if len(solutions) > 1 else "The fit"
    )
    warn(
        f"{which} stopped short of tol={tol:g}: after {worst.n_iter} steps the duality "
        f"gap is {worst.gap:.3g} on an objective of {worst.objective:.6g}. {advice}",
        ConvergenceWarning,
    )
