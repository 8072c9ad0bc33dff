"""Which method serves which problem, and why. Each is in the file of its name.

A problem is reduced in three stages. At each, the first method that serves is taken.

=================  ============================  ======================================
Method             Serves                        Because
=================  ============================  ======================================
*To problems with phi(t) = t^2 and a positive strength*
---------------------------------------------------------------------------------------
``interpolation``  Exact rows; alpha = 0         A high enough price on the errors meets
                   without a margin              the constraints exactly.
``hard_margin``    alpha = 0 with a margin       The same holds for inequalities.
``path_search``    Any other phi                 Its minimiser is on the path of t^2.
``many_targets``   Several ridge problems on     One product with the matrix serves
                   the same rows and kernels     them all, and gives each a start.
*To a series of steps; a method that stalls hands over to the next*
---------------------------------------------------------------------------------------
``group_newton``   p = 1 on explicit features,   Few features are in use, so a step
                   with a smooth loss            needs one pass over the others. It
                                                 also takes phi(t) = t as it is.
``interior_point`` p = 1 on raw inputs, with     Neither kinks nor more columns than
                   a box loss                    rows add to its steps. It too takes
                                                 phi(t) = t as it is.
``kernel_rows``    A box loss and one Gaussian   Few steps are needed, and in one
                   or polynomial kernel, on      compiled loop they cost the least.
                   some thousand rows
``kernel_batches`` The same with a Gaussian      Its rows are cheap only as matrix
                   on many inputs                products.
``dual``           Every problem                 The dual is convex, and its quadratic
                                                 model is a Hilbert-space problem.
``continuation``   A solve that stalled far off  A strong penalty is an easy start.
*The Hilbert-space problem of a dual step; the last finishes what the others leave*
---------------------------------------------------------------------------------------
``stiff``          Raw inputs of which some go   f cannot be rebuilt from the dual
                   all but unpenalised           vector in float64.
``coordinates``    A box loss or the log loss    A step costs the entries of one row,
                   on wide, sparse features      and rows are nearly orthogonal.
``feature_space``  Far more rows than features   A step costs two passes over the rows.
``working_sets``   A box loss, a plain or no     Most rows sit at a bound, and their
                   intercept, cheap entries      entries are never needed.
``dense_newton``   The log loss on a few rows    In one compiled loop, the steps cost
                                                 less than Python's part of one.
``newton``         Every problem                 It needs only products with the matrix.
=================  ============================  ======================================
"""

from enum import StrEnum

from sklearn_rkbs._linalg.elementwise import squared_lengths
from sklearn_rkbs._linalg.gram import DIRECT_ROWS, Gram
from sklearn_rkbs._linalg.intercepts import is_separable
from sklearn_rkbs._linalg.sparse import SparseGram
from sklearn_rkbs._linalg.tiles import RowKernel
from sklearn_rkbs._solver.problem import Element, Problem
from sklearn_rkbs.regularizers import Regularizer

#: Up to this many rows, all of them make one working set.
WHOLE_ROWS = 512
# With more rows or more entries, sweeps leave the cache, and blocks on threads win.
_SWEPT_ROWS, _SWEPT_ENTRIES = 3200, 2**17
# With more inputs, kernel rows are computed in batches.
_MANY_INPUTS = 96
# Those are all kept, which takes up to 275 MiB.
_BATCHED_ROWS = 6000
# A polynomial kernel with so large an entry takes too many steps.
_LARGE_ENTRY = 1e6
# A product with a matrix of values takes about as long as so many with a vector.
_MANY_TARGETS = 5
# With more rows, LAPACK's factor and its reuse make up for Python.
_DENSE_ROWS = 256


class Method(StrEnum):
    """The methods, by the names that ``verbose`` shows."""

    INTERPOLATION = "exact penalty"
    HARD_MARGIN = "hard margin"
    PATH_SEARCH = "path search"
    GROUP_NEWTON = "primal group Newton"
    INTERIOR_POINT = "interior point"
    KERNEL_ROWS = "SMO on kernel rows"
    KERNEL_BATCHES = "SMO on batches of kernel rows"
    DUAL = "dual Newton"
    CONTINUATION = "continuation"
    STIFF = "Newton in the coefficients"
    COORDINATES = "dual coordinate descent"
    FEATURE_SPACE = "Newton in feature space"
    WORKING_SETS = "working sets"
    DENSE_NEWTON = "dense Newton"
    NEWTON = "semismooth Newton"


def for_problem(problem: Problem, regularizer: Regularizer, alpha: float) -> Method:
    """Return the method of the first stage; ``DUAL`` if there is nothing to reduce."""
    if problem.exact is not None:
        return Method.INTERPOLATION
    if alpha == 0:
        return Method.HARD_MARGIN if problem.loss.has_margin else Method.INTERPOLATION
    return Method.DUAL if regularizer.squared else Method.PATH_SEARCH


def share_products(problems: list[Problem], chosen: bool) -> bool:
    """Tell whether ``many_targets`` serves problems on one space, with equal weights.

    On few rows, strengths that were not ``chosen`` for us get their exact solutions.
    """
    first, size = problems[0], len(problems[0].design)
    ridge = (
        first.space.hilbert and first.space.computes_kernels and first.loss.quadratic
    )
    many = len(problems) >= _MANY_TARGETS
    return ridge and many and size > (WHOLE_ROWS if chosen else DIRECT_ROWS)


def suits_interior_point(problem: Problem) -> bool:
    """Tell whether a problem at p = 1 is a quadratic programme."""
    return problem.loss.box is not None and problem.space.lengths is not None


def for_steps(problem: Problem, start: Element) -> list[Method]:
    """Return the methods to take steps with, in turn."""
    loss = problem.loss
    if start.has_groups and loss.diagonal and not is_separable(problem.design):
        primal = [Method.GROUP_NEWTON] * loss.smooth
        primal += [Method.INTERIOR_POINT] * suits_interior_point(problem)
        if primal:
            return [*primal, Method.DUAL]
    kernel = problem.space.row_kernel if loss.has_bounds else None
    plain = problem.has_plain_intercept or not problem.design.size
    if not (kernel and plain):
        return [Method.DUAL]
    rows, inputs = kernel.points.shape
    if inputs > _MANY_INPUTS and not kernel.degree and rows <= _BATCHED_ROWS:
        return [Method.KERNEL_BATCHES, Method.DUAL]
    return [Method.KERNEL_ROWS] * suits_sweeps(kernel, rows) + [Method.DUAL]


def suits_sweeps(kernel: RowKernel, rows: int) -> bool:
    """Tell whether ``kernel_rows`` serves so many of a kernel's points."""
    inputs = kernel.points.shape[1]
    few = rows <= _SWEPT_ROWS and inputs <= _MANY_INPUTS
    if not (few and 0 < rows * inputs <= _SWEPT_ENTRIES):
        return False
    if not kernel.degree:
        return True
    largest = squared_lengths(kernel.scaled()).max() + kernel.offset
    return bool(largest < _LARGE_ENTRY ** (1 / kernel.degree))


def for_subproblem(problem: Problem, gram: Gram, stiff: bool) -> Method:
    """Return the method for a step whose Hessian is ``gram``."""
    loss, plain = problem.loss, problem.has_plain_intercept or not problem.design.size
    if (factored := gram.factored) and not is_separable(problem.design):
        if stiff and (factored.features.tall or factored.features.narrow):
            return Method.STIFF
        if isinstance(gram, SparseGram):
            known = loss.has_bounds or loss.logistic
            return Method.COORDINATES if plain and known else Method.NEWTON
        if factored.features.tall:
            return Method.FEATURE_SPACE
    few = gram.size <= _DENSE_ROWS and gram.blockwise and not gram.single
    if loss.logistic and few and problem.has_plain_intercept:
        return Method.DENSE_NEWTON
    cheap = gram.suits_working_sets or gram.size <= WHOLE_ROWS
    if loss.has_bounds and plain and gram.blockwise and cheap:
        return Method.WORKING_SETS
    return Method.NEWTON
