"""Primal Newton steps where the norm sums the lengths of groups of coefficients.

Few groups are used in the end. A step takes those in use and the most promising
others, and minimises the loss's quadratic model over them.

In terms of each group's length and angle the penalty is smooth, and its kinks become
the bounds length >= 0. A step on the model eliminates the angles and solves for the
lengths within those bounds, so that groups come and go many at a time. Sparse
columns are left to ``lasso``.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from sklearn_rkbs._backend.arrays import ROUNDOFF, TINY, Indices, Vector, to_host
from sklearn_rkbs._backend.threads import one_blas_thread
from sklearn_rkbs._linalg.elementwise import column_lengths
from sklearn_rkbs._linalg.factors import Cholesky
from sklearn_rkbs._linalg.intercepts import as_matrix, ratio
from sklearn_rkbs._linalg.rows import RowMatrix
from sklearn_rkbs._solver import lasso, methods
from sklearn_rkbs._solver.newton import Damping, line_search
from sklearn_rkbs._solver.problem import ROUNDING, Problem
from sklearn_rkbs._solver.smo import room_for, smo
from sklearn_rkbs._solver.solution import Iterate

# A Hessian of so few groups costs less than the pass that would find more of them.
# Sparse columns need no Hessian.
_LEAST_JOINING, _LEAST_SPARSE_JOINING = 48, 400
# A group joins a little before its correlation reaches the level, as that will move.
_JOINING_SHARE = 0.8
# Beyond this many coefficients in use, their Hessian costs more than dual steps do.
_MOST_COLUMNS = 3000
# Finding f again from its dual vector magnifies rounding errors by the stiffness.
_MOST_STIFFNESS = 1e8
# After so many steps in a row without progress, the dual steps take over.
_PATIENCE = 4
# Steps that are cut short again and again show a loss that acts like one with kinks.
_SHORT_STEP, _MOST_SHORT_STEPS = 0.3, 12
# With more columns than rows the model is singular, and steps crawl. After so many,
# interior points cost less, though they can make no use of a warm start.
_SINGULAR_STEPS, _WARM_SINGULAR_STEPS = 3, 15
# The model is only local, so it is solved to this share, in at most so many steps.
_MODEL_REDUCTION, _MOST_POLAR_STEPS = 0.01, 30
# A step makes progress if it halves the violation, or takes this off the objective.
_LEAST_DECREASE = 1e-4
# This share of the diagonal keeps the Hessian of collinear groups definite.
_RIDGE = 1e-11
# Coordinate steps need only find which lengths are positive, so they stop early.
_COORDINATE_REDUCTION, _MOST_SWEEPS = 0.01, 10
# A step that must be halved more often than this is lost in rounding.
_MOST_HALVINGS = 20


def steps(problem: Problem, start: Iterate, price: float = 0.0) -> Iterator[Iterate]:
    """Yield points while they improve.

    The penalty is that of the start's strength; or, given a price, that times the norm.
    """
    descent = _Descent(problem, start, price)
    correlation, least, idle = problem.space.lift(descent.dual_vector()), np.inf, 0
    singular_steps = _WARM_SINGULAR_STEPS if descent.g.any() else _SINGULAR_STEPS
    while idle < _PATIENCE and descent.short_steps < _MOST_SHORT_STEPS:
        chosen = descent.promising(correlation.reshape(descent.g.shape))
        most = _MOST_COLUMNS if descent.columns is None else np.inf
        if not 0 < len(chosen) * len(descent.g) <= most:
            return
        singular_steps -= descent.columns is None and len(chosen) > len(descent.z)
        if singular_steps < 0 and methods.suits_interior_point(problem):
            return
        before = descent.objective
        violation = descent.step(chosen)
        if not descent.g.any() or not descent.stiffness < _MOST_STIFFNESS:
            return
        point = descent.point()
        yield point
        lower = descent.objective < (1 - _LEAST_DECREASE) * before
        improved = violation < 0.5 * least or lower
        correlation, least = point.lifted, min(least, violation)
        idle = 0 if improved else idle + 1
        if idle == _PATIENCE and descent.columns is not None:
            descent.columns, idle = None, 0  # Coordinates crawl on a singular model.


def highest(scores: Vector, least: float, most: int) -> Indices:
    """Return, in order, the places of at most so many scores above the least."""
    high = np.flatnonzero(scores > least)
    return np.sort(high[np.argsort(-scores[high])[:most]])


class _Proposal(NamedTuple):
    """About the minimum of a step's model."""

    g: Vector
    db: Vector
    #: What the new g adds to the predictions.
    change: Vector
    #: How far from optimal the old g was.
    violation: float
    #: That of the Hessian.
    diagonal: Vector


class _Descent:
    """The coefficients g of the features, with a column for each group, and b."""

    def __init__(self, problem: Problem, start: Iterate, price: float) -> None:
        self.problem, self.design = problem, as_matrix(problem.design)
        self.groups = groups = start.element.groups()
        self.price, self.strength = price, 0.0 if price else start.strength
        self.b, features = start.offsets, groups.features
        plain = problem.has_plain_intercept or not self.design.size
        self.columns = features.by_columns if plain and features.is_sparse else None
        self.g = start.factor * groups.coefficients
        self.z = start.factor * start.element.values + self.design @ self.b
        crowded = self.g.size > 4 * _LEAST_JOINING and column_lengths(self.g).all()
        if crowded or not self.objective < problem.scale:
            self.g, self.b = np.zeros_like(self.g), problem.first_offsets
            self.z = self.design @ self.b
        self.damping, self.short_steps = Damping(len(self.z)), 0
        #: The loss's curvature over the penalty's, at the groups in use.
        self.stiffness = 0.0

    @property
    def objective(self) -> float:
        norm = float(column_lengths(self.g).sum())
        return (
            self.problem.loss.value(self.z) + (self.price + self.strength * norm) * norm
        )

    def on_path(self, norm: float) -> float:
        """Return the strength whose penalty has the same slope at this norm."""
        return self.strength + self.price / (2 * norm or 1.0)

    def response(self, z: Vector) -> tuple[Vector, Vector]:
        return self.problem.loss.response(z, np.zeros_like(z), 0.0)

    def dual_vector(self) -> Vector:
        return self.problem.feasible(self.response(self.z)[0])

    def point(self) -> Iterate:
        """Return the dual iterate whose function is this one, if this is optimal."""
        a, sizes = self.dual_vector(), column_lengths(self.g)
        space, strength = self.groups.weighted(sizes), self.on_path(float(sizes.sum()))
        lifted = space.lift(a)
        return Iterate(a, lifted, space.element(a, lifted), self.b, strength)

    def promising(self, correlation: Vector) -> Indices:
        """Return the groups in use, and the others of the largest correlation."""
        used = column_lengths(self.g) > 0
        count = int(used.sum())
        scores = np.where(used, np.inf, column_lengths(correlation))
        level = GroupedPoint(self.g, correlation, self.price, self.strength).level
        joining = max(count // 2, _LEAST_JOINING)
        if self.columns is not None:
            joining = max(count, _LEAST_SPARSE_JOINING)
        return highest(scores, _JOINING_SHARE * level, count + joining)

    def step(self, chosen: Indices) -> float:
        """Move these groups and b, and return how far from optimal they were."""
        g, (a, curvature) = self.g[:, chosen], self.response(self.z)
        cheap = self.columns is None or len(chosen) <= _LEAST_JOINING
        propose = self._by_hessian if cheap else self._by_coordinates
        moved, db, change, violation, diagonal = propose(
            chosen, a, self.damping.added_to(curvature)
        )
        change += self.design @ db
        # By convexity the norm lies below its chord.
        before, after = column_lengths(g), column_lengths(moved)
        norm, growth = before.sum(), (after - before).sum()

        def slope(t: float) -> float:
            fall = self.response(self.z + t * change)[0] @ change
            level = self.price + 2 * self.strength * (norm + t * growth)
            return float(level * growth - fall)

        t = line_search(slope, slope(0.0))
        self.damping.learn(self.response, self.z, a, change, t)
        self.short_steps += t < _SHORT_STEP
        self.g[:, chosen] = moved if t == 1 else g + t * (moved - g)
        self.b, self.z = self.b + t * db, self.z + t * change
        shares = np.tile(after, len(g)) / (after.sum() or 1.0)
        self.stiffness = float(shares @ diagonal) / (2 * self.on_path(after.sum()))
        return violation

    def _by_hessian(self, chosen: Indices, a: Vector, curvature: Vector) -> _Proposal:
        g, (size, count) = self.g[:, chosen], self.g.shape
        columns = np.ravel(chosen + count * np.arange(size)[:, None])
        features = self.groups.features.select(columns)
        model = LossModel(features, self.design, curvature)
        hessian, (correlation, shift) = model.hessian, model.descent(a)
        point = GroupedPoint(g, correlation.reshape(g.shape), self.price, self.strength)
        with one_blas_thread():
            moved = _minimize_model(hessian, point)
        dg = (moved - g).ravel()
        moves = shift - model.coupling @ dg, features.dot(dg)
        return _Proposal(moved, *moves, point.violation, hessian.diagonal())

    def _by_coordinates(
        self, chosen: Indices, a: Vector, curvature: Vector
    ) -> _Proposal:
        assert self.columns is not None
        g, columns = self.g[0, chosen], self.columns[:, chosen]
        moved, shift, violation, diagonal = lasso.minimize(
            columns, a, curvature, g, (self.price, self.strength), bool(len(self.b))
        )
        moves = np.full_like(self.b, shift), columns @ (moved - g)
        return _Proposal(moved[None], *moves, violation, diagonal)


class LossModel:
    """The loss's quadratic model in g, with b kept at its best."""

    def __init__(self, features: RowMatrix, design: Vector, curvature: Vector) -> None:
        self.features, self.design = features, design
        weighted = design.T * curvature
        self.cross = np.reshape(
            [features.transposed_dot(row) for row in weighted],
            (len(weighted), features.width),
        )
        self.inverse = np.linalg.pinv(weighted @ design, hermitian=True)
        #: A change in g moves b by minus its product with this.
        self.coupling = self.inverse @ self.cross
        self.hessian = to_host(features.moment(curvature))
        if len(self.cross):
            rounding = ROUNDING * self.hessian.diagonal()
            self.hessian -= self.cross.T @ self.coupling
            # Such a column is constant on the rows that have curvature.
            flat = self.hessian.diagonal() <= rounding
            self.hessian[flat] = self.hessian[:, flat] = 0

    def descent(self, a: Vector, more: Vector | float = 0.0) -> tuple[Vector, Vector]:
        """Return minus the gradient in g at a dual vector, and b's move if g stays.

        ``more`` is added to minus the gradient in b.
        """
        shift = self.inverse @ (a @ self.design + more)
        return self.features.transposed_dot(a) - shift @ self.cross, shift


@dataclass(frozen=True)
class GroupedPoint:
    """Coefficients with a column for each group, and minus the quadratic's gradient."""

    g: Vector
    correlation: Vector
    #: The weights of the sum of the lengths, and of its square.
    price: float
    strength: float

    @property
    def level(self) -> float:
        """The correlation that a group must exceed to be worth having."""
        return self.price + 2 * self.strength * float(column_lengths(self.g).sum())

    @property
    def violation(self) -> float:
        """The largest correlation that the penalty does not balance."""
        sizes = column_lengths(self.g)
        balanced = self.level * self.g / np.where(sizes, sizes, 1)
        left = column_lengths(self.correlation - balanced)
        return float((left - self.level * (sizes == 0)).max())


def _minimize_model(hessian: Vector, point: GroupedPoint) -> Vector:
    """Return coefficients whose violation is less by ``_MODEL_REDUCTION``."""
    goal = max(_MODEL_REDUCTION * point.violation, ROUNDOFF * point.level)
    for _ in range(_MOST_POLAR_STEPS):
        if point.violation <= goal or (moved := _polar_step(hessian, point)) is None:
            break
        point = moved
    return point.g


def _polar_step(hessian: Vector, point: GroupedPoint) -> GroupedPoint | None:
    """Return the end of a Newton step, shortened until it descends."""
    g, correlation, sizes = point.g, point.correlation, column_lengths(point.g)
    outward = np.where(sizes > 0, g, correlation)
    outward = outward / np.maximum(column_lengths(outward), TINY)
    wanted, tangential = _polar_direction(hessian, point, outward)
    total = sizes.sum()
    for t in 0.5 ** np.arange(_MOST_HALVINGS):
        reached = sizes + t * (wanted - sizes)
        # A group that vanishes has no angle left to change.
        left = np.minimum(3 * ratio(reached, sizes), 1)
        moved = outward * reached + t * tangential * left
        change = (moved - g).ravel()
        product, growth = hessian @ change, (column_lengths(moved) - sizes).sum()
        cost = change @ (product / 2 - correlation.ravel())
        cost += growth * (point.level + point.strength * growth)
        if cost <= ROUNDOFF * point.level * total / 2:
            correlation = correlation - product.reshape(g.shape)
            return replace(point, g=moved, correlation=correlation)
    return None


def _polar_direction(
    hessian: Vector, point: GroupedPoint, outward: Vector
) -> tuple[Vector, Vector]:
    """Return the lengths that Newton's model asks for, and its move across them."""
    sizes, tangential = column_lengths(point.g), np.zeros_like(point.g)
    blocks = hessian.reshape(2 * point.g.shape)
    radial_rows = np.einsum("akbl,ak->kbl", blocks, outward)
    radial = np.einsum("kbl,bl->kl", radial_rows, outward) + 2 * point.strength
    slopes = point.level - (outward * point.correlation).sum(axis=0)
    # A group may have no row with curvature, and then borrows the least of the others.
    own = radial.diagonal()
    least = own[own > 0].min(initial=own.max() if own.max() > 0 else 1.0)
    damping = np.diag(np.where(own > 0, _RIDGE * own, least - own))
    if len(outward) == 1 or not sizes.any():
        return _nonnegative(radial + damping, slopes, sizes), tangential
    used = np.flatnonzero(sizes)
    across = np.array([-outward[1, used], outward[0, used]])
    mixed = np.einsum("kbl,bl->kl", radial_rows[:, :, used], across)
    angular_rows = np.einsum("akbl,ak->kbl", blocks[:, used], across)
    angular = np.einsum("kbl,bl->kl", angular_rows[:, :, used], across)
    angular_descent = (across * point.correlation[:, used]).sum(axis=0)
    factor = Cholesky(angular, point.level / sizes[used])
    whitened = factor.whiten(mixed)
    radial += damping - whitened @ whitened.T
    wanted = _nonnegative(radial, slopes + mixed @ factor.solve(angular_descent), sizes)
    tangential[:, used] = across * factor.solve(
        angular_descent - (wanted - sizes) @ mixed
    )
    return wanted, tangential


def _nonnegative(hessian: Vector, slopes: Vector, start: Vector) -> Vector:
    """Return about the least x >= 0 of a quadratic with these slopes at ``start``.

    Coordinate steps choose which entries are positive. A solve on those then undoes
    the correlations that such steps crawl along.
    """
    x, zeros, top = start.copy(), np.zeros_like(start), np.full_like(start, np.inf)
    limits = _COORDINATE_REDUCTION, _MOST_SWEEPS * len(x)
    swept = room_for(len(x), len(x), x.dtype)
    swept[:, : len(x)], swept[:, len(x) :] = hessian, 0
    smo(swept, 1.0, zeros, slopes, x, zeros, top, 0.0, False, *limits)
    while len(free := np.flatnonzero(x)):
        rows = hessian[free]
        downhill = -slopes[free] - rows @ (x - start)
        _, step, failed = lapack.dposv(rows[:, free], downhill)
        if failed:
            break
        shares = np.where(x[free] + step < 0, ratio(x[free], -step), 1.0)
        x[free] = np.maximum(x[free] + shares.min() * step, 0)
        if shares.min() == 1:
            break
        x[free[shares.argmin()]] = 0
    return x
