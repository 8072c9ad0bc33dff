"""The iteration and its certificate.

``path.solve`` minimises loss + alpha phi(norm) as a search along the solutions for
phi(t) = t^2. ``dual`` finds each of those by proximal Newton steps, each a
Hilbert-space ``subproblem`` that ``working_sets`` and ``newton`` solve. At p = 1,
``groups`` first tries primal steps on the few components that matter. ``tall`` solves
a subproblem in feature space, and ``stiff`` gives it unknowns that suit raw inputs.
"""

from sklearn_rkbs._solver.continuation import retry_if_stalled
from sklearn_rkbs._solver.dual import fit_offsets, start_from
from sklearn_rkbs._solver.interpolation import ConflictError, interpolate
from sklearn_rkbs._solver.path import solve, solve_at_path_point
from sklearn_rkbs._solver.problem import Element, Groups, Options, Problem, Space
from sklearn_rkbs._solver.solution import Certificate, Iterate, Solution, warn_if_short

__all__ = [
    "Certificate",
    "ConflictError",
    "Element",
    "Groups",
    "Iterate",
    "Options",
    "Problem",
    "Solution",
    "Space",
    "fit_offsets",
    "interpolate",
    "retry_if_stalled",
    "solve",
    "solve_at_path_point",
    "start_from",
    "warn_if_short",
]
