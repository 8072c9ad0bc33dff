"""Representer theorems for a penalty of your own.

Argyriou and Dinuzzo (2014), "A Unifying View of Representer Theorems", attach a
subspace S(x) to every point x. If the map S is *regular* and the penalty is
*orthomonotone* under it, then

    minimise over w    error(<w, w_1>, ..., <w, w_m>) + penalty(w)

has a minimiser, if it has any, in S(w_1) + ... + S(w_m). This module has the paper's
maps, randomised checks of both conditions, and the reduction to that subspace.
Points are arrays of any one shape with at most 5,000 entries, under the entrywise inner
product. A sum or a composition of regular maps need not be regular.
"""

from sklearn_rkbs.representer._checks import Verdict, check_orthomonotone, check_regular
from sklearn_rkbs.representer._maps import (
    SubspaceMap,
    column_span,
    operator_span,
    row_column_span,
    span,
)
from sklearn_rkbs.representer._reduction import Reduction, reduce_problem

__all__ = [
    "Reduction",
    "SubspaceMap",
    "Verdict",
    "check_orthomonotone",
    "check_regular",
    "column_span",
    "operator_span",
    "reduce_problem",
    "row_column_span",
    "span",
]
