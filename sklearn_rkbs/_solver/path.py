"""Any nondecreasing phi, as a search along the solutions for phi(t) = t^2.

Every feasible dual vector a gives a line below the least loss at norm t, namely
-h(a) - N(a) t. The least of their envelope plus alpha phi(t), over all t, is thus a
lower bound on the objective whether or not phi is convex. The search adds points
to the path until the best of them meets that bound.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from sklearn_rkbs._solver import dual
from sklearn_rkbs._solver.problem import Options, Problem
from sklearn_rkbs._solver.solution import Iterate, Solution, Status
from sklearn_rkbs.regularizers import LossBound, Power, Regularizer

_MOST_POINTS = 100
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
    slope, growth = (
        first.point.element.dual_norm,
        regularizer.derivative(first.point.norm),
    )
    alpha = slope / growth if slope > 0 and 0 < growth < math.inf else strength
    search = _Search(problem, regularizer, alpha, options, first.n_iter)
    search.add(first.point)
    return search.run(None)


@dataclass(frozen=True)
class _Candidate:
    point: Iterate
    norm: float
    objective: float


class _Search:
    """The points found so far, the lines that they give, and the best of them."""

    def __init__(
        self,
        problem: Problem,
        regularizer: Regularizer,
        alpha: float,
        options: Options,
        n_iter: int = 0,
    ) -> None:
        self.problem, self.regularizer, self.alpha = problem, regularizer, alpha
        self.options, self.n_iter = options, n_iter
        self.points: list[Iterate] = []
        self.lines = [(0.0, 0.0)]
        self.zero = dual.fit_offsets(problem)
        self.best = self._candidate(self.zero, 0.0)
        self.add(self.zero)

    def add(self, point: Iterate) -> None:
        """Use a point for both bounds."""
        self.lines.append(
            (-self.problem.loss.conjugate(point.a), point.element.dual_norm)
        )
        if point.norm > 0:
            self.points.append(point)
            self._offer(self._candidate(point, point.norm))

    def run(self, start: Iterate | None) -> Solution:
        if start is not None and start.norm > 0:
            self._visit(start.strength, start, 0.0)
        status: Status = "stalled"
        for _ in range(_MOST_POINTS):
            bound, norm = self._lower_bound()
            gap = max(self.best.objective - bound, 0.0)
            if self.options.report:
                self.options.report(self.best.objective, gap)
            if gap <= self._allowed(bound):
                status = "converged"
                # Do not settle for f = 0 while a better f may exist.
                if (
                    self.best.norm > 0
                    or norm == 0
                    or gap <= 1e-13 * self.problem.scale
                    or len(self.points) >= 12
                ):
                    break
            if 0 <= self.options.max_iter <= self.n_iter:
                status = status if status == "converged" else "max_iter"
                break
            strength = self._next_strength(norm)
            if not 1e-250 < strength < 1e250 or any(
                strength == p.strength for p in self.points
            ):
                break
            nearest = min(
                self.points,
                key=lambda point: abs(math.log(point.strength / strength)),
                default=None,
            )
            if not self._visit(strength, nearest, bound):
                break
        best = self.best
        return Solution(
            self.alpha, best.objective, gap, self.n_iter, status, best.point
        )

    def _visit(self, strength: float, start: Iterate | None, bound: float) -> bool:
        """Add the path's point at this strength; tell whether it is worth going on."""
        options, known = self.options, len(self.points)
        steps = options.max_iter - self.n_iter if options.max_iter >= 0 else -1

        def allowed(objective: float) -> float:
            goal = self._allowed(max(bound, min(objective, self.best.objective) / 4))
            return 0.2 * (goal if self.best.norm > 0 or not known else 1e-3 * goal)

        inner = Options(options.tol, steps)
        solution = dual.minimize(self.problem, strength, inner, start, allowed)
        self.n_iter += solution.n_iter
        self.add(solution.point)
        return len(self.points) > known

    def _allowed(self, objective: float) -> float:
        return self.options.allowed_gap(objective, self.problem.scale)

    def _lower_bound(self) -> tuple[float, float]:
        """Return the bound and the norm that attains it; try a point of that norm."""
        lines = LossBound(*np.array(self.lines).T)
        slack = 0.2 * self._allowed(self.best.objective)
        bound, norm = self.regularizer.least(lines, self.alpha, slack)
        if (
            self.points
            and norm > 0
            and self.best.objective - bound > self._allowed(bound)
        ):
            nearest = min(self.points, key=lambda point: abs(point.norm - norm))
            # A hair inside, so that rounding cannot carry it over a constraint.
            strength = nearest.strength * nearest.norm / norm * (1 + 1e-15)
            self._offer(self._candidate(replace(nearest, strength=strength), norm))
        return bound, norm

    def _candidate(self, point: Iterate, norm: float) -> _Candidate:
        z = point.factor * point.element.values + self.problem.design @ point.offsets
        with np.errstate(over="ignore"):
            penalty = self.alpha * float(self.regularizer(np.float64(norm)))
        return _Candidate(point, norm, self.problem.loss.value(z) + penalty)

    def _offer(self, candidate: _Candidate) -> None:
        if candidate.objective < self.best.objective:
            self.best = candidate

    def _next_strength(self, norm: float) -> float:
        if not self.points:
            # A norm well short of where the first line reaches 0 is cheap to solve for.
            height, slope = self.lines[1]
            return slope**2 / height if height > 0 else 0.0
        positions = np.log([point.strength for point in self.points])
        if self.regularizer.convex:
            errors = [
                self.regularizer.imbalance(p.norm, p.element.dual_norm, self.alpha)
                for p in self.points
            ]
        else:  # Look where the lower bound is least.
            errors = [math.log(max(norm, 1e-300) / p.norm) for p in self.points]
        return math.exp(
            _next_root(positions, np.array(errors), self.regularizer.convex)
        )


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
