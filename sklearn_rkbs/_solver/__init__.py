"""The iteration and its certificate.

``entry.solve`` is the one way in, and ``methods`` has the table of which method serves
which problem. ``WarmPath`` calls it for a series of strengths. Only small pairs of
classes go straight to ``descend_parts``.
"""

from sklearn_rkbs._solver.dual import fit_offsets, start_from
from sklearn_rkbs._solver.entry import Strength, WarmPath, joint_starts, solve
from sklearn_rkbs._solver.interpolation import typical_diagonal
from sklearn_rkbs._solver.kernel_rows import End, Part, descend_parts
from sklearn_rkbs._solver.methods import Method, suits_sweeps
from sklearn_rkbs._solver.problem import (
    Element,
    ExactRows,
    Groups,
    Options,
    Penalty,
    Problem,
    Space,
)
from sklearn_rkbs._solver.solution import Certificate, Iterate, Solution, warn_if_short
from sklearn_rkbs._solver.vanishing import least_subgradient

__all__ = [
    "Certificate",
    "Element",
    "End",
    "ExactRows",
    "Groups",
    "Iterate",
    "Method",
    "Options",
    "Part",
    "Penalty",
    "Problem",
    "Solution",
    "Space",
    "Strength",
    "WarmPath",
    "descend_parts",
    "fit_offsets",
    "joint_starts",
    "least_subgradient",
    "solve",
    "start_from",
    "suits_sweeps",
    "typical_diagonal",
    "warn_if_short",
]
