"""p = 1 on the continuous measure: nodes are added where the dual function peaks.

At p = 1 the weights drop out, and N(a) is the largest |sum_j a_j exp(i t.x_j)| over
the frequencies t of the support. Each dual vector of a solve on nodes is feasible for
the continuous problem too, and bounds it from below once N is taken over all of the
support. While that leaves a gap, the peaks become nodes for another solve.

A line of the spectrum between two nodes draws on both. To first order they act as one
node at their centre of mass, so sliding them there is a Newton step in the frequency.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from sklearn_rkbs import _solver
from sklearn_rkbs._backend.arrays import Indices, Vector, take
from sklearn_rkbs._fit.choose import Plan
from sklearn_rkbs._fit.quadrature import automatic_measure
from sklearn_rkbs._fit.sample import Fit, Sample
from sklearn_rkbs._fit.tasks import Task
from sklearn_rkbs._linalg.peaks import FINEST, Box, DualFunction
from sklearn_rkbs._solver import Options, Problem, Solution, Strength
from sklearn_rkbs._solver.hard_margin import priced
from sklearn_rkbs._solver.problem import PROGRESS
from sklearn_rkbs._solver.solution import Status
from sklearn_rkbs.measures.discrete import Nodes
from sklearn_rkbs.regularizers import LossBound

# The share of the allowed gap that a solve on nodes may use.
_SOLVER_SHARE = 0.3
# The share that the bound on a peak may use, and so may that on phi.
_BOUND_SHARE = 0.1
# The support is searched if its grid has at most so many points, or so many a node.
_MOST_POINTS, _POINTS_PER_NODE = 2**19, 16
# A guard: the rounds end well before, by their gap or their patience.
_MOST_ROUNDS, _PATIENCE = 100, 8
# A round looks at two peaks for each node in use, and so many more.
_LEAST_JOINING = 128
# Nodes within so many steps of the search's grid make one line, or else within so many.
_LINE_WIDTHS = (0.75, 0.1)


class Located(NamedTuple):
    """A fit, and the frequencies of the nodes that it was solved on."""

    fit: Fit
    frequencies: Vector


def support(plan: Plan) -> Vector | None:
    """Return the largest frequency along each input, if the fit is to be continuous."""
    if plan.settings.p != 1 or (fourier := automatic_measure(plan)) is None:
        return None
    nodes = plan.sample.measure
    assert isinstance(nodes, Nodes)
    if (limits := fourier.limits(nodes)) is None:
        return None
    most = max(_MOST_POINTS, _POINTS_PER_NODE * len(nodes.frequencies))
    box = Box(plan.rows.X, limits)
    return limits if box.size <= most and not box.has_ridges else None


def with_nodes(plan: Plan, located: list[Located]) -> tuple[Plan, list[Fit]]:
    """Return the plan with the nodes that some fits use added, and the fits on all."""
    sample = plan.sample
    assert isinstance(sample.measure, Nodes)
    used = [np.flatnonzero(each.fit.eta) for each in located]
    parts = [each.frequencies[k] for each, k in zip(located, used, strict=True)]
    parts = [sample.measure.frequencies, *parts]
    frequencies, places = np.unique(np.vstack(parts), axis=0, return_inverse=True)
    own, *others = np.split(places, np.cumsum([len(part) for part in parts[:-1]]))
    weights = np.full(len(frequencies), sample.masses.mean())
    weights[own] = sample.masses
    fits = []
    for (fit, _), old, new in zip(located, used, others, strict=True):
        eta = np.bincount(new, fit.eta[old], len(weights))
        # The fit of a warm start has no coefficients.
        halves = fit.coef.reshape(-1, len(fit.eta))
        coef = np.ravel([np.bincount(new, half[old], len(weights)) for half in halves])
        fits.append(replace(fit, eta=eta, coef=coef))
    sample = Sample(Nodes(frequencies, weights), sample.X, sample.center)
    return replace(plan, sample=sample), fits


def steepest_slope(plan: Plan, task: Task) -> float:
    """Return the fall of a task's loss per unit of norm at f = 0."""
    sample, settings, limits = plan.sample, plan.settings, support(plan)
    for _ in range(_MOST_ROUNDS):
        problem = task.problem(
            sample.space(settings.p, task.rows), settings.fit_intercept
        )
        slope, a = _solver.least_subgradient(problem, settings.options)
        if limits is None or not slope:
            break
        function = DualFunction(Box(take(plan.rows.X, task.rows), limits), a)
        tol = max(settings.options.tol, FINEST) / 4
        bound, peak = function.bound(slope, tol)
        if problem.loss.smooth or bound <= (1 + 4 * tol) * slope:
            return bound
        # At a kink another subgradient may have a lower peak.
        assert isinstance(sample.measure, Nodes)
        peaks = function.peaks(slope, peak[None], _LEAST_JOINING, tol)[0]
        nodes = Nodes(np.vstack([sample.measure.frequencies, peaks]))
        sample = Sample(nodes, sample.X, sample.center)
    return slope


@dataclass(frozen=True)
class _Solved:
    """A solution on some nodes."""

    sample: Sample
    problem: Problem
    solution: Solution

    @property
    def frequencies(self) -> Vector:
        assert isinstance(self.sample.measure, Nodes)
        return np.asarray(self.sample.measure.frequencies)

    @property
    def eta(self) -> Vector:
        return self.sample.eta(self.solution.point)

    @property
    def used(self) -> Indices:
        return np.flatnonzero(self.eta * (self.solution.point.norm > 0))


class _Dual:
    """A dual vector, with its N on the nodes and on the whole support."""

    def __init__(self, solved: _Solved, box: Box, a: Vector, tol: float) -> None:
        space, self.a, self.tol = solved.problem.space, a, tol
        self.on_nodes = space.element(a, space.lift(a)).dual_norm
        self.function = DualFunction(box, a)
        used = solved.frequencies[solved.used]
        most = 2 * len(used) + _LEAST_JOINING
        peaks, heights = self.function.peaks(self.on_nodes, used, most, tol)
        #: The frequencies at which it exceeds its N on the nodes.
        self.peaks = peaks[heights > self.on_nodes]
        #: An estimate of its N on the support; once proven, an upper bound.
        self.norm, self.proven = max(self.on_nodes, float(heights.max())), False
        #: Whether that bound is far above every value that was met, as on a ridge.
        self.loose = False

    def prove(self) -> None:
        """Bound N from above. A peak that the estimate had missed joins the others."""
        if not self.proven:
            bound, highest = self.function.bound(self.norm, self.tol)
            height = float(self.function(highest[None])[0])
            if height > self.norm:
                self.peaks = np.vstack([self.peaks, highest])
            self.loose = bound > (1 + self.tol / _BOUND_SHARE) * max(height, self.norm)
            self.norm, self.proven = bound, True


class Exchange:
    """Takes one task's solution on the plan's nodes to one on the whole support."""

    def __init__(
        self, plan: Plan, index: int, limits: Vector, options: Options
    ) -> None:
        self.plan, self.task = plan, plan.tasks[index]
        self.strength, self.options, self.n_iter = plan.strengths[index], options, 0
        self.box = Box(take(plan.rows.X, self.task.rows), limits)

    def run(self, problem: Problem, solution: Solution) -> Located:
        """Return the fit, whose gap is from the continuous optimum."""
        solved = _Solved(self.plan.sample, problem, solution)
        self.n_iter, least, idle = solution.n_iter, math.inf, 0
        best: list[_Dual] = []
        for rounds in range(_MOST_ROUNDS + 1):
            duals = self._duals(solved)
            # The objective falls from round to round, but the bound need not rise.
            best = max(duals, best or duals, key=lambda d: self._bound(solved, d)[0])
            bound = self._bound(solved, best)[0]
            gap = solved.solution.objective - bound
            idle, least = (0, gap) if gap < PROGRESS * least else (idle + 1, least)
            last = (
                idle >= _PATIENCE or rounds == _MOST_ROUNDS or self._cut_short(solved)
            )
            if last or self._suffices(solved, bound):
                for dual in best:
                    dual.prove()
                bound = self._bound(solved, best)[0]
                loose = any(dual.loose for dual in best)
                if last or loose or self._suffices(solved, bound):
                    break
            peaks = [each for d in (duals, best) for each in self._bound(solved, d)[1]]
            centres = _centres(solved, self.box, _LINE_WIDTHS[0])[0]
            solved = self._solve(solved, *_joined(solved, centres, *peaks))
        return self._located(self._slid(solved, bound), bound)

    def _cut_short(self, solved: _Solved) -> bool:
        stopped = solved.solution.status == "stopped"
        return stopped or self.options.after(self.n_iter).max_iter == 0

    def _allowed(self, solved: _Solved, bound: float) -> float:
        if solved.solution.alpha == 0:
            return self.options.tol * solved.solution.objective
        return solved.problem.allowed_gap(self.options.tol, max(bound, 0.0))

    def _suffices(self, solved: _Solved, bound: float) -> bool:
        return solved.solution.objective - bound <= self._allowed(solved, bound)

    def _duals(self, solved: _Solved) -> list[_Dual]:
        """Return the dual vectors that the solution's certificate rests on."""
        solution, point = solved.solution, solved.solution.point
        # A relative error in N moves the bound by N times the norm, and at a kink of
        # the loss by up to the whole objective.
        effect = max(point.element.dual_norm * point.norm, solution.objective)
        allowed = self._allowed(solved, solution.objective)
        tol = _BOUND_SHARE * (min(allowed / effect, 1.0) if effect else 1.0)
        vectors = solution.duals or [(solution.bound_point or point).a]
        return [_Dual(solved, self.box, a, tol) for a in vectors]

    def _bound(self, solved: _Solved, duals: list[_Dual]) -> tuple[float, list[Vector]]:
        """Return the lower bound that they give, and the peaks that hold it down."""
        solution, loss = solved.solution, solved.problem.loss
        norms = [dual.norm for dual in duals]
        if solution.alpha == 0:  # The least squared norm, at the best multiple of a.
            a, margin = duals[0].a, loss.has_margin
            height = -priced(loss, 1.0).conjugate(a) if margin else a @ loss.targets
            bound = (height / norms[0]) ** 2 if height > 0 and norms[0] else 0.0
            return float(bound), [duals[0].peaks]
        # A line steeper than phi bounds little. Shrinking a keeps it feasible.
        lines = [
            (-loss.conjugate(share * dual.a), share * norm)
            for dual, norm in zip(duals, norms, strict=True)
            for share in (1.0, dual.on_nodes / norm if norm else 1.0)
        ]
        heights, slopes = np.array([*lines, (0.0, 0.0)]).T
        slack = _BOUND_SHARE * self._allowed(solved, solution.objective)
        bound, norm = self.plan.settings.regularizer.least(
            LossBound(heights, slopes, solution.reach), solution.alpha, slack
        )
        losses = (heights - slopes * norm)[:-1].reshape(-1, 2).max(axis=1)
        return bound, [duals[k].peaks for k in np.argsort(-losses)[:2]]

    def _solve(self, earlier: _Solved, frequencies: Vector, eta: Vector) -> _Solved:
        """Solve on other nodes, from an earlier solution that has this eta on them."""
        plan, point = self.plan, earlier.solution.point
        sample = Sample(Nodes(frequencies), plan.sample.X, plan.sample.center)
        space = sample.space(1, self.task.rows, eta)
        problem = self.task.problem(space, plan.settings.fit_intercept)
        start = None
        if point.norm > 0:
            start = _solver.start_from(problem, point.a, point.offsets, point.strength)
        options = self.options.after(self.n_iter)
        options = replace(options, tol=_SOLVER_SHARE * options.tol)
        solution = _solver.solve(
            problem, plan.settings.regularizer, self.strength, options, start
        )
        self.n_iter += solution.n_iter
        return _Solved(sample, problem, solution)

    def _slid(self, solved: _Solved, bound: float) -> _Solved:
        """Return the solution with one node for each line, if that is as good."""
        if solved.solution.alpha == 0:  # Fewer nodes may have no function of loss 0.
            return solved
        self.strength = Strength(solved.solution.alpha)
        for width in _LINE_WIDTHS:
            centres, eta = _centres(solved, self.box, width)
            if len(centres) < len(solved.used) and not self._cut_short(solved):
                slid = self._solve(solved, centres, eta)
                within = slid.solution.point.norm <= solved.solution.reach
                if within and self._suffices(slid, bound):
                    return slid
        return solved

    def _located(self, solved: _Solved, bound: float) -> Located:
        solution = solved.solution
        status: Status = "stopped" if solution.status == "stopped" else "stalled"
        status = "max_iter" if self.n_iter == self.options.max_iter else status
        solution = replace(
            solution,
            gap=max(solution.objective - bound, 0.0),
            n_iter=self.n_iter,
            status="converged" if self._suffices(solved, bound) else status,
        )
        return Located(self.task.record(solved.sample, solution), solved.frequencies)


def _joined(solved: _Solved, *others: Vector) -> tuple[Vector, Vector]:
    """Return the nodes and then those of the others that are new, and eta on them."""
    known, eta = solved.frequencies, solved.eta
    new = np.vstack(others)
    alike = known[np.isin(known[:, 0], new[:, 0])]
    firsts = np.unique(np.vstack([alike, new]), axis=0, return_index=True)[1]
    new = new[firsts[firsts >= len(alike)] - len(alike)]
    return np.vstack([known, new]), np.append(eta, np.zeros(len(new)))


def _centres(solved: _Solved, box: Box, width: float) -> tuple[Vector, Vector]:
    """Return the centre of mass of each cluster of nodes in use, and its eta."""
    frequencies, eta = solved.frequencies[solved.used], solved.eta[solved.used]
    if not len(eta):
        return frequencies, eta
    places = box.in_steps(frequencies)
    # The far nodes of a heavy tail stay where they are, each apart from all others.
    far = ((np.abs(frequencies) > box.upper) & (box.steps > 0)).any(axis=1)
    tree = KDTree(np.column_stack([places, far * (1 + np.arange(len(far)))]))
    near = tree.sparse_distance_matrix(tree, width, output_type="coo_matrix")
    near.data[:] = 1
    labels = connected_components(near, directed=False)[1]
    masses = np.bincount(labels, eta)
    shares = eta / masses[labels]
    centres = [np.bincount(labels, shares * t) for t in frequencies.T]
    return np.transpose(centres), masses
