"""What the solver is given: a space, a loss, unpenalised terms and options."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sklearn_rkbs._backend.arrays import ROUNDOFF, ULPS, Indices, Vector
from sklearn_rkbs._linalg.gram import Gram
from sklearn_rkbs._linalg.intercepts import Design, balanced, least_squares
from sklearn_rkbs._linalg.rows import RowMatrix
from sklearn_rkbs._linalg.systems import SystemSolver
from sklearn_rkbs._linalg.tiles import RowKernel
from sklearn_rkbs._losses import Loss, make_loss
from sklearn_rkbs._solver.row_sampling import SampledRows

#: A change in an objective by this share of its terms may be rounding alone.
ROUNDING = 1e-13
#: A step counts as progress if it leaves at most this share of the gap.
PROGRESS = 0.9
# Up to here, steps in the dual vector keep half the digits of f.
_STIFF = 1e7
# A target this many median deviations out is a gross outlier.
_GROSS_DEVIATIONS = 100


class Space(ABC):
    """A normed space of functions, seen through n observations.

    N(a) is the norm of the functional sum_j a_j (observation j).
    """

    #: Whether N^2 is a quadratic form, so that one Newton step is exact.
    hilbert = False

    @property
    def lengths(self) -> Vector | None:
        """The length of each column, if ``lift`` is the product with raw inputs."""
        return None

    @property
    def computes_kernels(self) -> bool:
        """Whether ``lift`` evaluates kernels, in loops that can use threads."""
        return False

    @property
    def is_small(self) -> bool:
        """Whether its products are so short that threads would mostly wait."""
        return False

    @property
    def row_kernel(self) -> RowKernel | None:
        """The kernel of a Hilbert space, if a compiled loop can give its rows."""
        return None

    def reusing_curvature(self) -> Space:
        """Return the space with its Hessian kept between steps, if that pays."""
        return self

    @abstractmethod
    def lift(self, a: Vector) -> Vector:
        """Return the costly part of ``element``: an array that is linear in a."""

    def lifts(self, duals: Vector) -> Vector:
        """Return the ``lift`` of each row, where that ``computes_kernels``."""
        raise NotImplementedError

    @abstractmethod
    def element(self, a: Vector, lifted: Vector) -> Element:
        """Return the function that is dual to a. It must be cheap, and allow a = 0."""


class Groups(NamedTuple):
    """A function of explicit features, whose norm sums the lengths of their groups."""

    features: RowMatrix
    #: A column for each group of one or two; flattened, they follow ``features``.
    coefficients: Vector
    #: Gives the space with multipliers in proportion to a length for each group.
    weighted: Callable[[Vector], Space]


class Element(ABC):
    """The gradient of N^2 / 2 at a dual vector, a function of norm N(a).

    Where N^2 / 2 has kinks a space may use a smooth convex stand-in for it, and
    improve that through ``sharpened``. The two norms are always the true ones, or
    upper bounds, so the certificate never rests on the stand-in.
    """

    space: Space

    @property
    @abstractmethod
    def energy(self) -> float:
        """N(a)^2 / 2, or its stand-in."""

    @property
    @abstractmethod
    def dual_norm(self) -> float:
        """N(a)."""

    @property
    @abstractmethod
    def norm(self) -> float:
        """The norm of the function."""

    @property
    @abstractmethod
    def values(self) -> Vector:
        """The observations of the function: the gradient of the energy."""

    @abstractmethod
    def curvature(self, single: bool) -> Gram:
        """Return the Hessian of the energy; in float32 if ``single`` and it pays."""

    @property
    def model_values(self) -> Vector:
        """The gradient of the quadratic model that a Newton step minimises."""
        return self.values

    @property
    def model_coefficients(self) -> Vector:
        """The coefficients that give ``model_values``, in a space with ``lengths``."""
        raise NotImplementedError

    def lift_of(self, coefficients: Vector) -> Vector | None:
        """Return the lift whose element has these coefficients, if only one does."""
        return None

    def advance(self, a: Vector, lifted: Vector) -> tuple[float, Space] | None:
        """Return how far to go toward a Newton step, and the space to go on in.

        Only a space that carries multipliers of its own answers; None asks for a line
        search.
        """
        return None

    def rounded(self, threshold: float, stiffness: Vector | float) -> Space | None:
        """Return the Hilbert space of those multipliers, negligible ones set to 0.

        ``stiffness`` is as in ``Problem.stiffness``.
        """
        return None

    def frozen(self) -> Space | None:
        """Return the Hilbert space in which this function has the same dual vector."""
        return None

    @property
    def has_groups(self) -> bool:
        """Whether the norm sums the lengths of groups of coefficients."""
        return False

    def groups(self) -> Groups:
        """Return those groups."""
        raise NotImplementedError

    def sharpened(self) -> Space | None:
        """Return the space with a closer stand-in, or None if there is none."""
        return None

    def loosened(self) -> Space:
        """Return the space with a stand-in that suits a start at another strength."""
        return self.space


@dataclass(frozen=True)
class Penalty:
    """What stands in for the constraints: ``price`` times a named loss."""

    price: float
    name: str = "absolute_error"

    def __call__(self, targets: Vector) -> Loss:
        return make_loss(self.name, targets, np.full_like(targets, self.price))


class ExactRows(NamedTuple):
    """Rows whose targets must be met."""

    rows: Indices
    #: Gives the whole loss, with a penalty on those rows.
    loss_with: Callable[[Penalty], Loss]


@dataclass
class Workspace:
    """What the steps in feature space keep from one subproblem for the next."""

    rows: SampledRows | None = None
    #: Where the last stiff subproblem ended.
    coefficients: Vector | None = None


@dataclass(frozen=True)
class Problem:
    """Minimise ``loss(observations of f + design @ b)`` plus a penalty on f's norm."""

    space: Space
    loss: Loss
    design: Design
    #: Keeps a factorisation between steps. Problems on one space may share it.
    systems: SystemSolver = field(default_factory=SystemSolver)
    exact: ExactRows | None = None
    workspace: Workspace = field(default_factory=Workspace, init=False)

    @cached_property
    def has_plain_intercept(self) -> bool:
        """Whether the design is one column of ones."""
        return self.design.shape[1] == 1 and bool((self.design @ np.ones(1) == 1).all())

    @cached_property
    def first_offsets(self) -> Vector:
        """A guess at b: the weighted least-squares fit of the targets."""
        weights, targets = self.loss.weights, self.loss.targets
        if self.has_plain_intercept:
            return np.array(
                [targets[0] + weights @ (targets - targets[0]) / weights.sum()]
            )
        return least_squares(self.design, targets, weights)

    @cached_property
    def scale(self) -> float:
        """About the loss of f = 0."""
        return self.loss.value(self.design @ self.first_offsets)

    def first_gram(self, single: bool = False) -> Gram:
        """Return the space's Hessian at f = 0."""
        zeros = np.zeros(len(self.design))
        return self.space.element(zeros, self.space.lift(zeros)).curvature(single)

    def allowed_gap(self, tol: float, objective: float) -> float:
        """Return the gap that counts as converged at this objective."""
        return max(tol * min(abs(objective), self._ceiling), self._least_gap)

    @cached_property
    def _least_gap(self) -> float:
        """What rounding hides. Unpenalised terms may leave nothing else of the loss."""
        if self.has_plain_intercept:
            return ROUNDOFF * self.scale
        nudged = self.loss.value(self.design @ self.first_offsets * (1 + ULPS))
        return max(ROUNDOFF * self.scale, abs(nudged - self.scale))

    def stiffness(self, factor: float) -> Vector | float:
        """Return the loss's curvature over the penalty's, for each raw input.

        Finding f from its dual vector magnifies rounding errors by that much. Where it
        is harmless, this returns a plain 0.
        """
        lengths = self.space.lengths
        if lengths is None:
            return 0.0
        ratios = factor * self.curvature * lengths**2
        return ratios if ratios.max() > _STIFF else 0.0

    @cached_property
    def curvature(self) -> float:
        """About the curvature of the loss at a row, over the whole way from f = 0."""
        loss, z = self.loss, self.design @ self.first_offsets
        if not self.scale > 0:
            return float(loss.weights.mean())
        width = self.scale / loss.weights.sum()
        a = loss.response(z, 0 * z, 0.0 if loss.smooth else width / loss.weights)[0]
        return float(a @ (a / self.scale)) or float(loss.weights.mean())

    @cached_property
    def _ceiling(self) -> float:
        """The loss of a constant, had gross outliers been merely large.

        Under a robust loss they can make up nearly all of the objective while they do
        not move the fit, and a gap relative to that would say little.
        """
        loss = self.loss.box
        if loss is None or np.isinf(loss.upper - loss.lower).any():
            return math.inf
        middle = len(loss.targets) // 2
        errors = np.abs(loss.targets - np.partition(loss.targets, middle)[middle])
        limit = _GROSS_DEVIATIONS * np.partition(errors, middle)[middle]
        if not 0 < limit < errors.max():
            return math.inf
        return float((loss.upper - loss.lower) @ np.minimum(errors, limit))

    def feasible(self, a: Vector) -> Vector:
        """Return a nearby dual vector with finite h(a) and ``design.T @ a = 0``."""
        # Shrinking entries toward 0 never leaves the domain of h.
        return balanced(self.design, self.loss.project(a))


@dataclass(frozen=True)
class Options:
    """When to stop, and whom to tell."""

    tol: float = 1e-4
    #: The most Newton steps; -1 for as many as bring progress.
    max_iter: int = -1
    #: Called after each step with the objective, the gap and the method. True stops.
    report: Callable[[float, float, str], bool] | None = None
    #: Maps the objective to the gap to reach, in place of ``tol``. For phi(t) = t^2.
    allowed_gap: Callable[[float], float] | None = None

    def after(self, n_iter: int) -> Options:
        """Return the options for what is left once so many steps are taken."""
        left = max(self.max_iter - n_iter, 0) if self.max_iter >= 0 else -1
        return replace(self, max_iter=left)


class State(NamedTuple):
    """A dual vector, the values of f that go with it, and the offsets b."""

    a: Vector
    values: Vector
    offsets: Vector


@dataclass(frozen=True)
class Subproblem:
    """The Hilbert-space problem that a Newton step on the dual solves.

    A step d in a moves the values by ``factor * gram @ d``.
    """

    problem: Problem
    gram: Gram
    factor: float
    #: Gives the gap to reach, from an estimate of the least objective.
    goal: Callable[[float], float]

    def progress(self, state: State) -> tuple[float, float]:
        """Return the duality gap of a feasible state, and the gap to reach."""
        loss = self.problem.loss
        fit = float(state.a @ state.values)
        conjugate = loss.conjugate(state.a)
        value = loss.value(state.values + self.problem.design @ state.offsets)
        return value + conjugate + fit, self.goal(max(-conjugate - fit / 2, 0.0))

    def ascends(self, origin: State, state: State) -> bool:
        """Tell whether the dual objective is no worse than at the origin."""
        before, after = (self.problem.loss.conjugate(s.a) for s in (origin, state))
        cost = float((state.a - origin.a) @ (state.values + origin.values)) / 2
        return after + cost <= before + ROUNDING * (abs(before) + abs(after))
