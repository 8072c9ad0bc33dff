"""Any nondecreasing phi, as a search along the solutions for phi(t) = t^2.

Every feasible dual vector a gives a line below the least loss at norm t, namely
-h(a) - N(a) t. The least of their envelope plus alpha phi(t), over all t, is thus a
lower bound on the objective whether or not phi is convex. The search adds points
to the path until the best of them meets that bound.
"""

import math
from dataclasses import replace

import numpy as np

from sklearn_rkbs._backend.arrays import ULPS, Vector
from sklearn_rkbs._solver import dual, methods
from sklearn_rkbs._solver.methods import Method
from sklearn_rkbs._solver.problem import PROGRESS, ROUNDING, Options, Problem
from sklearn_rkbs._solver.solution import Iterate, Solution, Status
from sklearn_rkbs.regularizers import LossBound, Regularizer

# A guard: searches end well before, by their gap or their patience.
_MOST_POINTS = 100
# The share of the allowed gap that the bound may use, and at first each point too.
_GAP_SHARE = 0.2
# So many points are tried for a better f before f = 0 is accepted within tol.
_POINTS_AGAINST_ZERO = 12
# Strengths stay within this factor of 1, so that float64 holds their products.
_STRENGTH_RANGE = 1e250
# How far alpha may move from the first guess, to put the minimiser near a norm.
_ALPHA_RANGE = 1e6
# A point is solved to this share of the gap that the search has left.
_ROUGHNESS = 0.003
# A phi that is not convex may never outgrow the loss. Its search ends this far below
# the first strength, where float64 runs out, and covers the norms up to there.
_PATH_END = 1e-8
# The search ends after so many points in a row that hardly narrow its gap, or so many
# in all that did not converge either.
_PATIENCE = 20
_MOST_FAILURES = 4
# "Hardly" is to no less than this share. The same holds for a secant step's residual.
_SLOW = 0.7
# An idle search within this many allowed gaps, or 1 / this of the objective, cuts the
# share that its points may use by the second number.
_CLOSE, _TIGHTENING = 1e3, 0.3
# A point's gap is at most the first share of its penalty, which its line's slope rests
# on. To beat f = 0 it may go down to the second share of its usual gap.
_PENALTY_SHARE, _FINEST = 0.01, 1e-3
# Lines are compared this far to each side of a corner: above rounding, relatively.
_BESIDE = 1e-9
# A root is overshot by this factor, and by more than rounding, to get a bracket.
_OVERSHOOT, _LEAST_STEP = 1.1, 1e-12
# alpha rises gently, as a long step could carry the minimiser over to f = 0.
_ALPHA_GROWTH = 1.5


def solve(
    problem: Problem,
    regularizer: Regularizer,
    alpha: float,
    options: Options,
    start: Iterate | None = None,
) -> Solution:
    """Minimise ``loss + alpha * regularizer(norm)``, for a positive alpha."""
    return _Search(problem, regularizer, alpha, options).run(start)


def solve_at_point(
    problem: Problem,
    regularizer: Regularizer,
    strength: float,
    options: Options,
    start: Iterate | None = None,
) -> Solution:
    """Solve with the alpha at which the path's point at ``strength`` is stationary.

    Every convex phi then gives that same point. Any other gives one near it.
    """
    if not regularizer.scalable:
        return solve(problem, regularizer, strength, options, start)
    first = dual.minimize(problem, strength, options, start)
    slope, growth = _slope(first.point), regularizer.derivative(first.point.norm)
    alpha = slope / growth if slope > 0 and 0 < growth < math.inf else strength
    search = _Search(problem, regularizer, alpha, options)
    search.add(first)
    return search.run(None) if regularizer.convex else _near(search, first.point.norm)


def _near(search: _Search, norm: float) -> Solution:
    """Return the minimiser for an alpha that puts it within a factor 2 of a norm.

    Under a phi that is not convex the minimiser may jump from f = 0 straight to an f
    that fits the noise. The search is then confined to norms up to the one wanted.
    """
    alpha, solution = search.alpha, search.run(None)
    while solution.point.norm > 2 * norm > 0 and search.alpha < _ALPHA_RANGE * alpha:
        solution = search.reweighed(_ALPHA_GROWTH * search.alpha)
    if not norm / 2 <= solution.point.norm <= 2 * norm:
        search.confine(norm)
        solution = search.reweighed(alpha)
        while solution.point.norm < norm / 2 and search.alpha > alpha / _ALPHA_RANGE:
            solution = search.reweighed(search.alpha / 2)
    return solution


def _slope(point: Iterate) -> float:
    """Return how fast the least loss falls with the norm, at a point of the path."""
    return 2 * point.strength * point.norm


class _Search:
    """The points found so far, the lines that they give, and the best of them."""

    def __init__(
        self, problem: Problem, regularizer: Regularizer, alpha: float, options: Options
    ) -> None:
        self.problem, self.regularizer, self.alpha = problem, regularizer, alpha
        self.options, self.n_iter, self.stopped = options, 0, False
        self.used = [Method.PATH_SEARCH]
        self.path: list[Iterate] = []
        #: For each strength, the gap that solving again could remove.
        self.errors: dict[float, float] = {}
        #: The share of the allowed gap that a single point may use.
        self.gap_share = _GAP_SHARE
        #: The height, slope and strength of each line; the first is loss >= 0.
        self.lines, self.reach = [(0.0, 0.0, 0.0)], math.inf
        self.duals = [np.zeros(len(problem.loss.targets))]
        self.best = self.zero = dual.fit_offsets(problem)
        self.objective, self.bound = self._objective(self.best, 0.0), 0.0
        height, slope = self._add_line(self.best)
        # A norm well short of where that line reaches 0 is cheap to solve for.
        self.first_strength = slope**2 / height if height > 0 else 0.0

    @property
    def gap(self) -> float:
        return max(self.objective - self.bound, 0.0)

    def add(self, solution: Solution) -> None:
        """Use a point of the path for both bounds."""
        self.n_iter += solution.n_iter
        self.used += solution.methods
        self.stopped |= solution.status == "stopped"
        bound_point, phi = solution.bound_point or solution.point, self.regularizer
        slope = self._add_line(bound_point)[1]
        # A line steeper than phi bounds little. Shrinking a keeps it feasible.
        growth = self.alpha * phi.derivative(solution.point.norm) if phi.convex else 0.0
        if 0 < growth < slope:
            self._add_line(bound_point, growth / slope)
        if solution.point.norm > 0:
            strength = solution.point.strength
            self.path = [point for point in self.path if point.strength != strength]
            self.path.append(solution.point)
            self.errors[strength] = solution.gap * (solution.status == "converged")
            self._offer(solution.point, solution.point.norm)

    def confine(self, norm: float) -> None:
        """Leave out the functions of larger norm."""
        self.reach = norm
        self.path = [point for point in self.path if point.norm <= norm]

    def reweighed(self, alpha: float) -> Solution:
        """Search with another alpha. The points and their lines do not depend on it."""
        self.alpha, self.gap_share = alpha, _GAP_SHARE
        self.best, self.objective = self.zero, self._objective(self.zero, 0.0)
        for point in self.path:
            self._offer(point, point.norm)
        return self.run(None)

    def run(self, start: Iterate | None) -> Solution:
        start = start if start is not None and start.norm > 0 else None
        if start:
            self._resume(start)
        for method in self._descents:
            start = self._descend(method, start or self.zero)
        norm, idle, failures = self._raise_bound(), 0, 0
        for visits in range(_MOST_POINTS):
            # Do not settle at once for f = 0 while a better f may exist.
            hopeful = self.best.norm == 0 and norm > 0 and visits < _POINTS_AGAINST_ZERO
            goal = ROUNDING * self.problem.scale if hopeful else self._allowed
            if self.gap <= goal:
                break
            strength = self._next_strength(norm)
            in_range = 1 / _STRENGTH_RANGE < strength < _STRENGTH_RANGE
            if self.stopped or self._steps_left == 0 or not in_range:
                break
            nearest = min(
                self.path,
                key=lambda point: abs(math.log(point.strength / strength)),
                default=None,
            )
            before, steps = self.gap, self.n_iter
            reached = self._visit(strength, nearest, roughly=self.regularizer.convex)
            norm = self._raise_bound()
            idle = idle + 1 if self.gap > _SLOW * before else 0
            failures += not reached and self.gap > PROGRESS * before
            if idle > _PATIENCE or failures > _MOST_FAILURES:
                break
            close = self.gap < max(_CLOSE * self._allowed, self.objective / _CLOSE)
            if idle and (close or steps == self.n_iter):
                self.gap_share *= _TIGHTENING  # Their own errors may be what is left.
        short: Status = "stopped" if self.stopped else "stalled"
        short = "max_iter" if self._steps_left == 0 else short
        status = "converged" if self.gap <= self._allowed else short
        best = replace(self.best, proof=self._proof(norm))
        certificate = self.alpha, self.objective, self.gap, self.n_iter, status
        duals = tuple(self.duals[1:]) if best.proof is None else (best.proof,)
        return Solution(*certificate, best, tuple(self.used), None, duals, self.reach)

    @property
    def _descents(self) -> list[Method]:
        """The methods that can go straight for the minimiser, with no search."""
        if not self.regularizer.linear:
            return []
        steps = methods.for_steps(self.problem, self.zero.element)
        return [method for method in steps if method in dual.PRIMAL_STEPS]

    def _descend(self, method: Method, start: Iterate) -> Iterate:
        self._raise_bound()
        last = None
        points = dual.PRIMAL_STEPS[method](self.problem, start, self.alpha)
        while self.gap > self._allowed and self._steps_left and not self.stopped:
            if (point := next(points, None)) is None or not point.norm > 0:
                break
            self.n_iter, last = self.n_iter + 1, point
            self.used.append(method)
            self._add_line(point, min(self.alpha / point.element.dual_norm, 1.0))
            self._offer(point, point.norm)
            self._raise_bound()
        if last:  # The search goes on from there, if it must.
            self.path.append(last)
            self.errors[last.strength] = self.gap
        return last or start

    def _resume(self, start: Iterate) -> None:
        """Take up an earlier result, which for the same problem needs no more steps."""
        if start.proof is not None:
            proof = dual.start_from(
                self.problem, start.proof, start.offsets, start.strength
            )
            self._add_line(proof)
            self._offer(start, start.norm)
            self._raise_bound()
        if self.gap > self._allowed and not self._descents:
            self._visit(start.strength, replace(start, proof=None), roughly=False)

    def _proof(self, norm: float) -> Vector | None:
        """Return one dual vector whose line bounds a convex phi as well as all do."""
        if not self.regularizer.convex:
            return None
        left, right = self._lines_at(norm)
        steep, flat = self.lines[left][1], self.lines[right][1]
        growth = self.alpha * self.regularizer.derivative(norm)
        share = min(max((growth - flat) / (steep - flat), 0), 1) if steep > flat else 1
        return share * self.duals[left] + (1 - share) * self.duals[right]

    def _lines_at(self, norm: float) -> list[int]:
        """Return which line gives the bound just below this norm, and just above."""
        heights, slopes, _ = np.array(self.lines).T
        sides = (1 - _BESIDE, 1 + _BESIDE)
        return [int(np.argmax(heights - slopes * norm * side)) for side in sides]

    @property
    def _allowed(self) -> float:
        return self.problem.allowed_gap(self.options.tol, self.bound)

    @property
    def _steps_left(self) -> int:
        return self.options.after(self.n_iter).max_iter

    def _visit(self, strength: float, start: Iterate | None, roughly: bool) -> bool:
        """Add the path's point at this strength, as exactly as the search needs yet.

        Returns whether it got that far, or so near that its gap is no hindrance.
        """
        penalty = strength * start.norm**2 if start else math.inf
        rounding = ROUNDING * self.problem.scale
        ceiling = max(_PENALTY_SHARE * self.gap_share * penalty, rounding)

        def allowed(objective: float) -> float:
            estimate = max(self.bound, min(objective, self.objective) / 4)
            final = self.gap_share * self.problem.allowed_gap(
                self.options.tol, estimate
            )
            # At a kink, a point's error in norm is the square root of its gap.
            share = min(_ROUGHNESS, self.gap_share, self.gap / (self.objective or 1))
            rough = share * min(self.gap, objective)
            if self.best.norm == 0 and rough < final:  # It takes more to beat f = 0.
                return max(rough, _FINEST * final)
            return min(max(final, roughly * rough), ceiling)

        inner = Options(self.options.tol, self._steps_left, allowed_gap=allowed)
        solution = dual.minimize(self.problem, strength, inner, start)
        self.add(solution)
        end = _PATH_END if solution.status == "converged" else _PATH_END**0.5
        if not self.regularizer.convex and strength < end * self.first_strength:
            farthest = max((point.norm for point in self.path), default=0.0)
            self.reach = min(self.reach, farthest)
        return solution.status == "converged" or solution.gap < _ROUGHNESS * self.gap

    def _add_line(self, point: Iterate, share: float = 1.0) -> tuple[float, float]:
        height = -self.problem.loss.conjugate(share * point.a)
        slope = share * point.element.dual_norm
        self.lines.append((height, slope, point.strength))
        self.duals.append(share * point.a)
        return height, slope

    def _raise_bound(self) -> float:
        """Update the lower bound, and return the norm that attains it."""
        heights, slopes, _ = np.array(self.lines).T
        slack = _GAP_SHARE * self.problem.allowed_gap(self.options.tol, self.objective)
        lines = LossBound(heights, slopes, self.reach)
        self.bound, norm = self.regularizer.least(lines, self.alpha, slack)
        if self.path and norm > 0 and self.gap > self._allowed:
            # Where phi jumps, the best f sits exactly there: scale one to it, less a
            # hair, so that rounding cannot carry it over.
            nearest = self._nearest(norm)
            strength = nearest.strength * nearest.norm / norm * (1 + ULPS)
            self._offer(replace(nearest, strength=strength), norm)
        if self.options.report:
            self.stopped |= self.options.report(
                self.objective, self.gap, Method.PATH_SEARCH
            )
        return norm

    def _objective(self, point: Iterate, norm: float) -> float:
        with np.errstate(over="ignore"):
            penalty = self.alpha * float(self.regularizer(np.float64(norm)))
        return self.problem.loss.value(point.predictions(self.problem)) + penalty

    def _offer(self, point: Iterate, norm: float) -> None:
        objective = self._objective(point, norm)
        if objective < self.objective and norm <= self.reach:
            self.best, self.objective = point, objective

    def _next_strength(self, norm: float) -> float:
        if not self.path:
            return self.first_strength / dual.STRIDE ** (len(self.lines) - 2)
        if not self.regularizer.convex:
            return self._between_lines(norm)
        nearest = self._nearest(norm).strength
        too_rough = self.errors[nearest] > max(self.gap_share, _ROUGHNESS) * self.gap
        return nearest if too_rough else self._balancing()

    def _nearest(self, norm: float) -> Iterate:
        return min(self.path, key=lambda point: abs(point.norm - norm))

    def _balancing(self) -> float:
        """Return a strength nearer to where a convex phi balances the loss."""
        x, y = [], []
        for point in self.path:
            imbalance = self.regularizer.imbalance(
                point.norm, _slope(point), self.alpha
            )
            # An older point whose error could flip its sign would spoil the bracket.
            noise = (self.errors[point.strength] / point.strength) ** 0.5 / point.norm
            if abs(imbalance) > noise or point is self.path[-1]:
                x.append(math.log(point.strength))
                y.append(imbalance)
        return math.exp(_next_root(np.array(x), np.array(y)))

    def _between_lines(self, norm: float) -> float:
        """Return a strength whose line should raise the bound at this norm."""
        strengths = np.array(self.lines)[:, 2]
        high, low = strengths[self._lines_at(norm)]
        if high == low:  # Not at a corner: go on from the line's own point.
            own = min((p.norm for p in self.path if p.strength == high), default=0.0)
            if high and norm > own:
                low = strengths[strengths < high].max()
            else:
                high = strengths[strengths > low].min(initial=math.inf)
        low, high = sorted([low, high])
        open_ended = low == 0
        # The two outermost lines stand for all that lies beyond the next point.
        if low == 0 and high < math.inf:
            low = strengths[strengths < high].max(initial=0.0)
        elif low > 0 and high == math.inf:
            high = strengths[strengths > low].min(initial=math.inf)
        # Where rounding decides which line is flattest, bisecting would never end.
        if low == 0 or (open_ended and high < 2 * low):
            return min(point.strength for point in self.path) / dual.STRIDE
        if high == math.inf:
            return max(point.strength for point in self.path) * dual.STRIDE
        known = np.log(np.sort(strengths[(low <= strengths) & (strengths <= high)]))
        widest = np.diff(known).argmax()
        return math.exp(known[widest : widest + 2].mean())


def _next_root(x: Vector, y: Vector) -> float:
    """Return where to look next for the root of a noisy, nondecreasing function."""
    low, high = x[y < 0].max(initial=-math.inf), x[y >= 0].min(initial=math.inf)
    rate = (y[-1] - y[-2]) / (x[-1] - x[-2]) if len(x) > 1 and x[-1] != x[-2] else 1.0
    step = -y[-1] / rate if rate > 0 else math.copysign(math.inf, -y[-1])
    quick = len(x) < 3 or abs(y[-1]) < _SLOW * np.abs(y[:-2]).min()
    if math.isfinite(low + high):
        inside = min(low, high) < x[-1] + step < max(low, high)
        return float(x[-1] + step if quick and inside else (low + high) / 2)
    # On a plateau the steps grow.
    length = _OVERSHOOT * abs(step) + _LEAST_STEP if quick else 4 * abs(x[-1] - x[-2])
    length = min(length, math.log(dual.STRIDE))
    return float(high - length if math.isfinite(high) else low + length)
