"""Any nondecreasing phi, as a search along the solutions for phi(t) = t^2.

Every feasible dual vector a gives a line below the least loss at norm t, namely
-h(a) - N(a) t. The least of their envelope plus alpha phi(t), over all t, is thus a
lower bound on the objective whether or not phi is convex. The search adds points
to the path until the best of them meets that bound.
"""

import math
from dataclasses import replace

import numpy as np

from sklearn_rkbs._solver import dual
from sklearn_rkbs._solver.problem import Options, Problem
from sklearn_rkbs._solver.solution import Iterate, Solution, Status
from sklearn_rkbs.regularizers import LossBound, Power, Regularizer

_MOST_POINTS = 100
# A point is solved to this share of the gap that the search has left.
_ROUGHNESS = 0.003
# A phi that is not convex may never outgrow the loss. Its search ends this far below
# the first strength, where float64 runs out, and covers the norms up to there.
_PATH_END = 1e-8
# The most that one step beyond the known path changes the logarithm of the strength.
_STRIDE = math.log(20)


def solve(
    problem: Problem,
    regularizer: Regularizer,
    alpha: float,
    options: Options,
    start: Iterate | None = None,
) -> Solution:
    """Minimise ``loss + alpha * regularizer(norm)``, for a positive alpha."""
    if isinstance(regularizer, Power) and regularizer.exponent == 2:
        return dual.minimize(problem, alpha, options, start)
    return _Search(problem, regularizer, alpha, options).run(start)


def solve_at_path_point(
    problem: Problem,
    regularizer: Regularizer,
    strength: float,
    options: Options,
    start: Iterate | None = None,
) -> Solution:
    """Solve with the alpha at which the path's point at ``strength`` is stationary.

    Every convex phi then gives that same point.
    """
    if isinstance(regularizer, Power) and regularizer.exponent == 2:
        return dual.minimize(problem, strength, options, start)
    if not regularizer.scalable:
        return solve(problem, regularizer, strength, options, start)
    first = dual.minimize(problem, strength, options, start)
    slope, growth = _slope(first.point), regularizer.derivative(first.point.norm)
    alpha = slope / growth if slope > 0 and 0 < growth < math.inf else strength
    search = _Search(problem, regularizer, alpha, options)
    search.add(first)
    return search.run(None)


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
        self.path: list[Solution] = []
        #: The share of the allowed gap that a single point may use.
        self.care = 0.2
        self.lines, self.reach = [(0.0, 0.0)], math.inf
        self.best = dual.fit_offsets(problem)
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
        self.stopped |= solution.status == "stopped"
        self._add_line(solution.witness or solution.point)
        if solution.point.norm > 0:
            self.path.append(solution)
            self._offer(solution.point, solution.point.norm)

    def run(self, start: Iterate | None) -> Solution:
        if start is not None and start.norm > 0:
            self._visit(start.strength, start, roughly=False)
        norm = self._raise_bound()
        for visits in range(_MOST_POINTS):
            # Do not settle at once for f = 0 while a better f may exist.
            hopeful = self.best.norm == 0 and norm > 0 and visits < 12
            if self.gap <= (1e-13 * self.problem.scale if hopeful else self._allowed):
                break
            self._forget_rough_points()
            strength = self._next_strength(norm)
            if self.stopped or self._steps_left == 0 or not self._is_new(strength):
                break
            nearest = min(
                (solution.point for solution in self.path),
                key=lambda point: abs(math.log(point.strength / strength)),
                default=None,
            )
            before = self.gap
            self._visit(strength, nearest, roughly=True)
            norm = self._raise_bound()
            if self.gap > 0.7 * before and before < 1e3 * self._allowed:
                self.care *= 0.2  # The points' own errors may be what is left.
            if not self.path:
                break
        short: Status = "stopped" if self.stopped else "stalled"
        short = "max_iter" if self._steps_left == 0 else short
        status = "converged" if self.gap <= self._allowed else short
        return Solution(
            self.alpha, self.objective, self.gap, self.n_iter, status, self.best
        )

    @property
    def _allowed(self) -> float:
        return self.options.allowed_gap(self.bound, self.problem.scale)

    @property
    def _steps_left(self) -> int:
        limit = self.options.max_iter
        return max(limit - self.n_iter, 0) if limit >= 0 else -1

    def _is_new(self, strength: float) -> bool:
        known = any(strength == solution.point.strength for solution in self.path)
        return 1e-250 < strength < 1e250 and not known

    def _visit(self, strength: float, start: Iterate | None, roughly: bool) -> None:
        """Add the path's point at this strength, as exactly as the search needs yet."""

        def allowed(objective: float) -> float:
            estimate = max(self.bound, min(objective, self.objective) / 4)
            final = self.care * self.options.allowed_gap(estimate, self.problem.scale)
            rough = _ROUGHNESS * min(self.gap, objective)
            return min(max(final, roughly * rough), max(rough, 1e-3 * final))

        inner = Options(self.options.tol, self._steps_left)
        solution = dual.minimize(self.problem, strength, inner, start, allowed)
        self.add(solution)
        end = _PATH_END if solution.status == "converged" else _PATH_END**0.5
        if not self.regularizer.convex and strength < end * self.first_strength:
            self.reach = max((known.point.norm for known in self.path), default=0.0)

    def _forget_rough_points(self) -> None:
        """Drop the points whose error has come to matter; their lines still hold."""
        limit = max(1.5 * self.care * self.gap, 5 * self.care * self._allowed)
        exact = [s for s in self.path[:-1] if s.gap <= limit or s.status != "converged"]
        self.path = exact + self.path[-1:]

    def _add_line(self, point: Iterate) -> tuple[float, float]:
        height = -self.problem.loss.conjugate(point.a)
        self.lines.append((height, point.element.dual_norm))
        return self.lines[-1]

    def _raise_bound(self) -> float:
        """Update the lower bound, and return the norm that attains it."""
        heights, slopes = np.array(self.lines).T
        slack = 0.2 * self.options.allowed_gap(self.objective, self.problem.scale)
        lines = LossBound(heights, slopes, self.reach)
        self.bound, norm = self.regularizer.least(lines, self.alpha, slack)
        if self.path and norm > 0 and self.gap > self._allowed:
            # Where phi jumps, the best f sits exactly there: scale one to it, less a
            # hair, so that rounding cannot carry it over.
            points = (solution.point for solution in self.path)
            nearest = min(points, key=lambda point: abs(point.norm - norm))
            strength = nearest.strength * nearest.norm / norm * (1 + 1e-15)
            self._offer(replace(nearest, strength=strength), norm)
        if self.options.report:
            self.stopped |= self.options.report(self.objective, self.gap)
        return norm

    def _objective(self, point: Iterate, norm: float) -> float:
        z = point.factor * point.element.values + self.problem.design @ point.offsets
        with np.errstate(over="ignore"):
            penalty = self.alpha * float(self.regularizer(np.float64(norm)))
        return self.problem.loss.value(z) + penalty

    def _offer(self, point: Iterate, norm: float) -> None:
        if (objective := self._objective(point, norm)) < self.objective:
            self.best, self.objective = point, objective

    def _next_strength(self, norm: float) -> float:
        if not self.path:
            return self.first_strength
        phi, points = self.regularizer, [solution.point for solution in self.path]
        if phi.convex:
            errors = [phi.imbalance(p.norm, _slope(p), self.alpha) for p in points]
        else:  # Look where the lower bound is least.
            errors = [math.log(max(norm, 1e-300) / p.norm) for p in points]
        positions = np.log([point.strength for point in points])
        return math.exp(_next_root(positions, np.array(errors), phi.convex))


def _next_root(x: np.ndarray, y: np.ndarray, secant: bool) -> float:
    """Return where to look next for the root of an increasing function."""
    low, high = x[y < 0].max(initial=-math.inf), x[y >= 0].min(initial=math.inf)
    if math.isfinite(low) and math.isfinite(high):
        y_low, y_high = y[x == low][0], y[x == high][0]
        share = y_low / (y_low - y_high)
        if (
            secant
            and y[-1] != y[-2]
            and abs(y[-1]) < 0.7 * np.abs(y[:-2]).min(initial=np.inf)
        ):
            guess = x[-1] - y[-1] * (x[-1] - x[-2]) / (y[-1] - y[-2])
            if min(low, high) < guess < max(low, high):
                return float(guess)
        return float(low + min(max(share, 0.25), 0.75) * (high - low))
    order = np.argsort(x if math.isfinite(high) else -x)
    end, slope = order[0], 1.0
    if len(x) > 1:
        slope = max((y[end] - y[order[1]]) / (x[end] - x[order[1]]), 1e-300)
    # Overshoot a little, to get a bracket.
    stride = min(1.1 * abs(y[end]) / slope + 1e-12, _STRIDE * max(1, len(x) / 4))
    return float(x[end] - stride if math.isfinite(high) else x[end] + stride)
