"""A regularized problem in a space, and the function that solves it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from sklearn_rkbs._backend.arrays import Array, Vector
from sklearn_rkbs._solver import (
    ExactRows,
    Options,
    Penalty,
    Problem,
    Solution,
    Strength,
    solve,
    warn_if_short,
)
from sklearn_rkbs.exceptions import ConflictError
from sklearn_rkbs.functionals import Functionals, all_points, observe
from sklearn_rkbs.measures._chain_rule import difference_steps
from sklearn_rkbs.regularizers import Power, Regularizer
from sklearn_rkbs.spaces._characterization import (
    ample_penalty,
    equation_residual,
    midpoints,
    relative_change,
)
from sklearn_rkbs.spaces._discretization import Discretization, in_one_field
from sklearn_rkbs.spaces._functions import FreeTerms, Function
from sklearn_rkbs.spaces._observations import Observations

# Unpenalised terms with a smaller relative singular value are dependent, to rounding.
_RANK_TOL = 1e-12


class _Discretizable(Protocol):
    """What a fit asks of a ``FunctionSpace``."""

    def _discretization_for(
        self, groups: list[Functionals], is_complex: bool
    ) -> Discretization: ...

    def _refined(self) -> _Discretizable | None: ...


@dataclass(frozen=True)
class Request:
    """The checked arguments of ``minimize``."""

    data: Observations
    regularizer: Regularizer
    alpha: float
    fit_intercept: bool
    unpenalized: list[Callable[[Vector], ArrayLike]]
    prior: Any
    options: Options

    @property
    def penalty(self) -> tuple[Regularizer, float]:
        """phi and its strength; for interpolation, the squared norm."""
        return (self.regularizer, self.alpha) if self.alpha else (Power(2.0), 1.0)


class Posed:
    """A request as the solver sees it."""

    def __init__(self, space: _Discretizable, request: Request) -> None:
        self.space, self.request, groups = space, request, request.data.groups
        steps = difference_steps(all_points(groups))
        bases = [None] * request.fit_intercept + request.unpenalized
        self.free = [FreeTerms(basis, None, steps) for basis in bases]
        self.columns = [observe(groups, term.columns) for term in self.free]
        design = np.hstack([np.zeros((len(request.data.targets), 0)), *self.columns])
        #: The prior, as a term outside the space.
        self.prior = FreeTerms(request.prior, np.ones(1), steps)
        shift = np.zeros(len(design))
        if isinstance(request.prior, Function):
            shift = observe(groups, request.prior._probe)
        elif request.prior is not None:
            shift = observe(groups, self.prior.columns) @ self.prior.coef
        self.shift = shift.astype(np.result_type(shift, design, request.data.targets))
        self.discretization = space._discretization_for(
            groups, np.iscomplexobj(self.shift)
        )
        # Orthonormal columns keep terms such as 1, x and x^2 of a year apart.
        self.to_terms = np.eye(design.shape[1])
        if request.unpenalized or not design.all():
            self.to_terms = _whitening(design)
        self.design = self.discretization.split_matrix(design @ self.to_terms)
        self.sampled, self.record = self.discretization.pose(groups)

    @cached_property
    def exact(self) -> Array:
        """Whether each of the solver's rows must be met exactly."""
        return np.tile(self.request.data.exact, 1 + self.discretization.is_complex)

    def problem(self, penalty: Penalty) -> Problem:
        """Return the problem, with this penalty on the exact rows."""
        loss = self.request.data.loss(self.shift, penalty)
        return Problem(self.sampled, loss, self.design)

    def solve(self) -> Solution:
        """Return the certified minimiser."""
        request, problem = self.request, self.problem(Penalty(1.0))
        if self.exact.any():
            loss_with = partial(request.data.loss, self.shift)
            exact = ExactRows(np.flatnonzero(self.exact), loss_with)
            problem = replace(problem, exact=exact)
        phi, alpha = request.penalty
        try:
            return solve(problem, phi, Strength(alpha), request.options)
        except ConflictError as error:
            raise ConflictError(np.unique(error.rows % len(self.shift))) from None


def _whitening(design: Array) -> Array:
    """Return T with ``design @ T`` orthogonal, less the terms that no data sees."""
    lengths = np.linalg.norm(design, axis=0)
    scales = 1 / np.where(lengths > 0, lengths, 1)
    _, sizes, axes = np.linalg.svd(design * scales, full_matrices=False)
    kept = sizes > _RANK_TOL * sizes.max(initial=0)
    return scales[:, None] * axes[kept].conj().T / sizes[kept] * len(design) ** 0.5


class FittedFunction(Function):
    """A minimiser with its certificate, from ``interpolate`` or ``minimize``.

    Attributes
    ----------
    objective : float
        The loss plus the penalty; for interpolation, the squared norm.
    dual_gap : float
        A bound on how far ``objective`` is above its least possible value.
    n_iter : int
        The number of Newton steps.
    dual_coef : ndarray of shape (n_observations,)
        The c_j for which the dual element of f, less the prior, is
        ``space.evaluation(data, dual_coef)``.
    intercept : float or complex
        0 without ``fit_intercept``.
    unpenalized_coef : ndarray of shape (n_terms,)
        The coefficient of each column of the unpenalised terms.

    Examples
    --------
    >>> from sklearn_rkbs.spaces import FourierSpace
    >>> space = FourierSpace("rbf", 1.5, gamma=1.0)
    >>> f = space.minimize([0.0, 1.0, 2.5], [1.0, 0.0, 2.0], alpha=0.1)
    >>> f.dual_gap <= 1e-6 * f.objective, f.characterization_residual() < 1e-3
    (True, True)
    >>> f.discretization_error() < 1e-3
    True
    """

    def __init__(self, posed: Posed, solution: Solution) -> None:
        point, request = solution.point, posed.request
        join = posed.discretization.join
        series = posed.record(point.a, point.element).scaled(point.factor)
        coef = posed.to_terms @ join(point.offsets)
        ends = np.cumsum([columns.shape[1] for columns in posed.columns])
        parts = zip(posed.free, np.split(coef, ends), strict=False)
        free = [replace(term, coef=part) for term, part in parts]
        self._change, prior = series, request.prior
        if isinstance(prior, Function) and prior.space == posed.space:
            series = series.plus(in_one_field([series, prior._series])[1])
            free += prior._free
        elif prior is not None:
            free.append(posed.prior)
        super().__init__(posed.space, series, free)
        self.objective, self.dual_gap = float(solution.objective), float(solution.gap)
        self.n_iter = solution.n_iter
        self.dual_coef = join(point.factor * point.a).conj()
        self.intercept = coef[0].item() if request.fit_intercept else 0.0
        self.unpenalized_coef = coef[int(request.fit_intercept) :]
        self._request, self._offsets = request, point.offsets
        self._strength = point.strength

    def characterization_residual(self) -> float:
        """Return the relative residual of the characterization equation.

        It is 0 at the minimiser, and about 1 at f = 0 where that is far from optimal.
        At a kink of the loss, the slope is a subgradient next to the fit's own.
        """
        request = self._request
        posed = Posed(self.space, request)
        split = posed.discretization.split
        dual_coef = split(self.dual_coef.conj())
        return equation_residual(
            posed.problem(ample_penalty(dual_coef, self._strength)),
            *request.penalty,
            dual_coef=dual_coef,
            values=split(observe(request.data.groups, self._change.probe)),
            offsets=self._offsets,
            norm=self._change.norm(),
            strength=self._strength,
        )

    def discretization_error(self, X: ArrayLike | None = None) -> float:
        """Solve again on twice as many fresh nodes, and return how much f moves.

        Parameters
        ----------
        X : array-like of shape (n, n_features), default=None
            Where to compare; by default halfway between pairs of the data's points.

        Returns
        -------
        error : float
            The root mean square of the change, over the standard deviation of f. It
            is 0 in a space that is not a discretization.
        """
        finer = self.space._refined()
        if finer is None:
            return 0.0
        points = midpoints(all_points(self._request.data.groups)) if X is None else X
        return float(relative_change(self, minimizer(finer, self._request), points))


def minimizer(space: _Discretizable, request: Request) -> FittedFunction:
    """Return the minimiser in a space, and warn if it falls short of ``tol``."""
    posed = Posed(space, request)
    solution = posed.solve()
    warn_if_short([solution], request.options.tol)
    return FittedFunction(posed, solution)
