"""Mehrotra's interior-point method, for a box loss and a sum of absolute values.

With g = u - v, this is a quadratic programme. Its dual keeps a within the loss's box,
and each column's correlation with a within a level. A step factors one matrix, on a
working set of columns. A smoothed loss finds that set, and columns beyond the level
join it on the way.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from sklearn_rkbs._backend.arrays import Indices, Vector
from sklearn_rkbs._linalg.intercepts import as_matrix
from sklearn_rkbs._linalg.rows import RowMatrix
from sklearn_rkbs._losses import BoxLoss
from sklearn_rkbs._solver import group_newton, normal_equations
from sklearn_rkbs._solver.problem import Problem
from sklearn_rkbs._solver.solution import Iterate

# So few columns make one working set. A larger factor is left to the dual steps.
_FEW_COLUMNS, _MOST_COLUMNS = 100, 4000
# The first set is that of a smoothed loss, after so many steps.
_SMOOTH_STEPS = 6
# A column starts in the set from the first share of the level on. From the second it
# joins later, as its correlation will still move.
_FIRST_SHARE, _JOINING_SHARE = 0.8, 0.85
# From this share on, the path would crawl toward it, and starts again.
_RESTARTING_SHARE = 8
# The steps end at this share of the objective, where the unused columns are clearly 0.
# From the second share on, they show which columns are missing.
_LAST_GAP, _TELLING_GAP = 1e-9, 0.5
# At first the correlations are far beyond the level, so u and v need room to move.
_HEADROOM = 10
# A guard: the dual steps take over after so many.
_MOST_STEPS = 100
_FRACTION_TO_BOUNDARY = 0.995
# Each so many rows make a factor dear enough for another of at most so many
# correctors. They aim this much further, at products within this factor of the target.
_CORRECTED_ORDER, _CORRECTORS, _GAIN, _SPREAD = 100, 3, 0.3, 10


def steps(problem: Problem, start: Iterate, price: float = 0.0) -> Iterator[Iterate]:
    """Yield the solution if it is found. The penalty is as in ``group_newton``."""
    groups, strength = start.element.groups(), 0.0 if price else start.strength
    if groups.features.compute or not problem.scale > 0:
        return
    chosen = _first_columns(problem, start, price, groups.features.width)
    if not len(chosen):
        return
    path = _Path(problem, groups.features.select(chosen), price, strength)
    for _ in range(_MOST_STEPS):
        if min(len(chosen), groups.features.size) > _MOST_COLUMNS or not path.step():
            return
        if len(chosen) < groups.features.width and path.gap < _TELLING_GAP:
            correlation = problem.space.lift(path.dual_vector())
            shares = np.abs(correlation) / path.level
            shares[chosen] = 0
            # Near the end a newcomer upsets the path, so only those that must, join.
            joining = group_newton.highest(
                shares, max(_JOINING_SHARE, 1 - path.gap**0.5), len(chosen)
            )
            chosen = np.append(chosen, joining)
            if shares.max() > _RESTARTING_SHARE:
                path = _Path(problem, groups.features.select(chosen), price, strength)
            elif len(joining):
                path.widen(groups.features.select(chosen), correlation[joining])
        if path.gap <= _LAST_GAP:
            break
    sizes, a = np.zeros(groups.features.width), problem.feasible(path.dual_vector())
    sizes[chosen] = path.sizes()
    if sizes.any():
        element = groups.weighted(sizes).element(a, lifted := problem.space.lift(a))
        yield Iterate(a, lifted, element, path.b, strength + price / (2 * sizes.sum()))


def _first_columns(
    problem: Problem, start: Iterate, price: float, count: int
) -> Indices:
    """Return those that are near the level, at the start or under a smoothed loss."""
    if count <= _FEW_COLUMNS:
        return np.arange(count)
    loss = problem.loss.box
    assert loss is not None  # The table of methods sees to that.
    last = start
    if not (loss.smooth and start.a.any()):  # Or ``group_newton`` has taken its steps.
        width = problem.scale / loss.weights.sum()
        ridge = width / loss.weights if loss.ridge is None else loss.ridge
        box = loss.targets, loss.weights, loss.lower, loss.upper, loss.epsilon, ridge
        smoothed = group_newton.steps(
            replace(problem, loss=BoxLoss(*box)), start, price
        )
        last = [start, *islice(smoothed, _SMOOTH_STEPS)][-1]
    sizes, used = np.abs(last.lifted), last.element.groups().coefficients[0] != 0
    # The level is that of the columns in use. Those yet to join may lie far above it.
    level = price or (np.median(sizes[used]) if used.any() else sizes.max())
    return group_newton.highest(sizes, _FIRST_SHARE * level, _MOST_COLUMNS)


class _Move(NamedTuple):
    primal: Vector
    slack: Vector
    b: Vector
    level: float
    #: The longest steps up to 1 that keep the variables, and the slacks, nonnegative.
    lengths: Vector


class _Path:
    """A point near the central path: nonnegative variables, each with its slack.

    The variables are u, v, and the errors above and below each kink. Their slacks are
    the correlations' distances from the level, and a's distances from its bounds. A
    tube has two kinks, each with its own part of a.
    """

    def __init__(
        self, problem: Problem, features: RowMatrix, price: float, strength: float
    ) -> None:
        loss, self.design = problem.loss.box, as_matrix(problem.design)
        assert loss is not None
        self.features, self.price, self.strength = features, price, strength
        self.loss, self.b = loss, problem.first_offsets
        self.ridge, lower, upper = 0 * loss.weights, loss.lower, loss.upper
        if loss.ridge is not None:
            # No row has more loss at the optimum than all have at f = 0.
            self.ridge, most = loss.ridge, 2 * np.sqrt(problem.scale / loss.ridge)
            lower, upper = np.maximum(lower, -most), np.minimum(upper, most)
        kinks = [(loss.targets, lower, upper)]
        if loss.epsilon:
            kinks = [
                (loss.targets - loss.epsilon, lower, 0 * upper),
                (loss.targets + loss.epsilon, 0 * lower, upper),
            ]
        self.targets, self.lower, upper = map(np.array, zip(*kinks, strict=True))
        width, half = features.width, (upper - self.lower).ravel() / 2
        self.ends = np.cumsum([width, width, len(half)])
        errors = (self.targets - self.design @ self.b).ravel()
        typical = problem.scale / len(half)
        self.objective, self.error = problem.scale, float(np.abs(errors).mean())
        self.level = price + (4 * strength * width * typical) ** 0.5
        sizes = np.abs(features.transposed_dot((self.lower + upper).sum(axis=0) / 2))
        self.slack = np.concatenate([*[self.level + sizes] * 2, half, half])
        #: The share that is left of the first point's violation of the equations.
        self.infeasible, self.primal = 1.0, typical / self.slack
        self.primal[2 * width :] += np.maximum([errors, -errors], 0).ravel()
        self.primal[: 2 * width] *= _HEADROOM

    def dual_vector(self) -> Vector:
        return self._by_kink().sum(axis=0)

    def sizes(self) -> Vector:
        """Return |g|, less the entries that are smaller than their slack."""
        (u, v, *_), (above, below, *_) = map(self._parts, (self.primal, self.slack))
        sizes, lengths = np.abs(u - v), self.features.column_lengths()
        # Each against its own scale: the errors that g makes, and the level.
        effects = sizes * lengths / self.error
        return sizes * (effects > np.minimum(above, below) / self.level)

    @property
    def gap(self) -> float:
        """About the share of the objective that further steps could gain."""
        return max(float(self.primal @ self.slack) / self.objective, self.infeasible)

    def step(self) -> bool:
        """Take a predictor and a corrector, and tell whether they led anywhere."""
        u, v, *_ = self._parts(self.primal)
        z = self.features.dot(u - v) + self.design @ self.b
        self.objective = self.loss.value(z) + self.level * np.abs(u - v).sum() / 2
        move = self._corrected(self._newton(z))
        s, t = _FRACTION_TO_BOUNDARY * move.lengths
        self.primal, self.b = self.primal + s * move.primal, self.b + s * move.b
        self.slack = self.slack + t * move.slack
        self.level += t * move.level
        self.infeasible *= 1 - min(s, t)
        return s > 0 and t > 0

    def _corrected(self, direction: Callable[[Vector], _Move]) -> _Move:
        """Return Mehrotra's move, with Gondzio's correctors where a factor is dear."""
        products = self.primal * self.slack
        affine = direction(-products)
        left = self._products(affine, affine.lengths).mean()
        target = left**3 / products.mean() ** 2
        move = direction(wanted := target - products - affine.primal * affine.slack)
        order = min(self.features.size, self.features.width)
        for _ in range(min(order // _CORRECTED_ORDER, _CORRECTORS)):
            if move.lengths.min() > 1 - _GAIN / 3:
                break
            # Aim further, and pull in the products that would stray from the target.
            ahead = self._products(move, np.minimum(move.lengths + _GAIN, 1))
            pull = np.clip(ahead, target / _SPREAD, target * _SPREAD) - ahead
            better = direction(wanted := wanted + np.maximum(pull, -_SPREAD * target))
            if better.lengths.sum() <= move.lengths.sum():
                break
            move = better
        return move

    def _products(self, move: _Move, lengths: Vector) -> Vector:
        s, t = lengths
        return (self.primal + s * move.primal) * (self.slack + t * move.slack)

    def widen(self, features: RowMatrix, correlation: Vector) -> None:
        """Take on more columns, with these correlations, after the present ones."""
        true = self.level + np.concatenate([-correlation, correlation])
        slack = np.maximum(np.abs(true), self.level * self.gap**0.5)
        self.infeasible = max(self.infeasible, (slack - true).max() / self.level)
        places = self.ends[:2].repeat(len(correlation))
        primal = self.primal @ self.slack / len(self.slack) / slack
        self.primal = np.insert(self.primal, places, primal)
        self.slack = np.insert(self.slack, places, slack)
        self.features, self.ends = (
            features,
            self.ends + len(correlation) * np.array([1, 2, 2]),
        )

    def _newton(self, z: Vector) -> Callable[[Vector], _Move]:
        """Return the map from the wanted changes of the products to a move."""
        features, design, a = self.features, self.design, self.dual_vector()
        kinks = len(self.targets)
        u, v, above, below = self._parts(self.primal)
        slack = self._parts(self.slack)
        up, down, over, under = self._parts(self.primal / self.slack)
        rates, curvature = up + down, 1 / (over + under + np.tile(self.ridge, kinks))
        solve = normal_equations.factor(
            features, design, self._by_row(curvature), rates
        )
        tilt, imbalance = (up - down) / rates, a @ design
        by_level = solve(0 * a, tilt, 0 * imbalance)
        fall = (4 * up * down / rates).sum() + tilt @ by_level[0]
        correlation = features.transposed_dot(a)
        # What is left of the equations that hold along the whole path.
        errors = (self.targets - z - self.ridge * self._by_kink()).ravel()
        errors += below - above
        high = self.level - correlation - slack[0]
        low = self.level + correlation - slack[1]
        unpaid = self.price + 2 * self.strength * (u + v).sum() - self.level

        def direction(wanted: Vector) -> _Move:
            du, dv, d_above, d_below = self._parts(wanted / self.slack)
            du, dv = du - up * high, dv - down * low
            da = curvature * (errors - d_above + d_below)
            fixed = solve(self._by_row(da), (du - dv) / rates, imbalance)
            growth = (du + dv + tilt * (fixed[0] - du + dv)).sum()
            level = (unpaid + 2 * self.strength * growth) / (
                1 + 2 * self.strength * fall
            )
            dg, db, change = (
                x - level * y for x, y in zip(fixed, by_level, strict=True)
            )
            da -= curvature * np.tile(change, kinks)
            moved = (dg - du + dv) / rates + tilt * level
            slacks = np.concatenate(
                [high + level - moved, low + level + moved, -da, da]
            )
            primal = (wanted - self.primal * slacks) / self.slack
            worst = np.array(
                [(primal / self.primal).min(), (slacks / self.slack).min()]
            )
            return _Move(primal, slacks, db, level, 1 / np.maximum(-worst, 1))

        return direction

    def _by_kink(self) -> Vector:
        return self.lower + self._parts(self.slack)[3].reshape(self.lower.shape)

    def _parts(self, values: Vector) -> list[Vector]:
        u, v, above = self.ends
        return [values[:u], values[u:v], values[v:above], values[above:]]

    def _by_row(self, values: Vector) -> Vector:
        return values.reshape(self.targets.shape).sum(axis=0)
