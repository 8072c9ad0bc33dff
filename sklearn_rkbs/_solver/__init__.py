"""The iteration and its certificate.

``path.solve`` minimises loss + alpha phi(norm) as a search along the solutions for
phi(t) = t^2. ``dual`` finds each of those by proximal Newton steps, each a
Hilbert-space ``subproblem`` that ``working_sets`` and ``newton`` solve. At p = 1,
``groups`` first tries primal steps on the few components that matter. ``tall`` solves
a subproblem in feature space, and ``stiff`` gives it unknowns that suit raw inputs.
"""

from sklearn_rkbs._solver.dual import fit_offsets, start_from
from sklearn_rkbs._solver.entry import Strength, solve
from sklearn_rkbs._solver.problem import Element, Groups, Options, Problem, Space
from sklearn_rkbs._solver.solution import Certificate, Iterate, Solution, warn_if_short
from sklearn_rkbs._solver.vanishing import steepest_slope
from sklearn_rkbs._solver.warm_path import WarmPath

__all__ = [
    "Certificate",
    "Element",
    "Groups",
    "Iterate",
    "Options",
    "Problem",
    "Solution",
    "Space",
    "Strength",
    "WarmPath",
    "fit_offsets",
    "solve",
    "start_from",
    "steepest_slope",
    "warn_if_short",
]
