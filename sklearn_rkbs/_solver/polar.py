"""A quadratic plus the squared sum of the lengths of pairs, or of single numbers.

In terms of each group's length and angle the penalty is smooth, and its kinks become
the bounds length >= 0. A Newton step eliminates the angles and solves for the lengths
within those bounds, so that groups come and go many at a time.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from sklearn_rkbs._backend.arrays import Vector
from sklearn_rkbs._linalg.elementwise import column_lengths
from sklearn_rkbs._linalg.factors import Cholesky
from sklearn_rkbs._linalg.intercepts import ratio
from sklearn_rkbs._solver.smo import smo

_MOST_STEPS = 30


@dataclass(frozen=True)
class GroupedPoint:
    """Coefficients with a column for each group, and minus the quadratic's gradient."""

    g: Vector
    pull: Vector
    #: The weight of the squared sum of the lengths.
    strength: float

    @property
    def level(self) -> float:
        """The pull that a group must exceed to be worth having."""
        return 2 * self.strength * float(column_lengths(self.g).sum())

    @property
    def violation(self) -> float:
        """The largest pull that the penalty does not balance."""
        sizes = column_lengths(self.g)
        left = column_lengths(
            self.pull - self.level * self.g / np.where(sizes, sizes, 1)
        )
        return float((left - self.level * (sizes == 0)).max())


def minimize(hessian: Vector, point: GroupedPoint, reduction: float) -> Vector:
    """Return coefficients whose violation is less by the factor ``reduction``."""
    goal = max(reduction * point.violation, 1e-14 * point.level)
    for _ in range(_MOST_STEPS):
        if point.violation <= goal or (moved := _step(hessian, point)) is None:
            break
        point = moved
    return point.g


def _step(hessian: Vector, point: GroupedPoint) -> GroupedPoint | None:
    """Return the end of a Newton step, shortened until it descends."""
    g, pull, sizes = point.g, point.pull, column_lengths(point.g)
    outward = np.where(sizes > 0, g, pull)
    outward = outward / np.maximum(column_lengths(outward), 1e-300)
    wanted, turn = _direction(hessian, point, outward)
    total = sizes.sum()
    for t in 0.5 ** np.arange(20):
        reached = sizes + t * (wanted - sizes)
        # A group that vanishes has no angle left to turn.
        moved = outward * reached + t * turn * np.minimum(3 * ratio(reached, sizes), 1)
        change = (moved - g).ravel()
        bent, growth = hessian @ change, (column_lengths(moved) - sizes).sum()
        cost = change @ (bent / 2 - pull.ravel())
        cost += point.strength * growth * (2 * total + growth)
        if cost <= 1e-14 * point.strength * total**2:
            return GroupedPoint(moved, pull - bent.reshape(g.shape), point.strength)
    return None


def _direction(
    hessian: Vector, point: GroupedPoint, outward: Vector
) -> tuple[Vector, Vector]:
    """Return the lengths that Newton's model asks for, and its move across them."""
    sizes, turn = column_lengths(point.g), np.zeros_like(point.g)
    blocks = hessian.reshape(2 * point.g.shape)
    radial_rows = np.einsum("akbl,ak->kbl", blocks, outward)
    radial = np.einsum("kbl,bl->kl", radial_rows, outward) + 2 * point.strength
    slopes = point.level - (outward * point.pull).sum(axis=0)
    damping = np.diag(1e-11 * radial.diagonal())
    if len(outward) == 1 or not sizes.any():
        return _nonnegative(radial + damping, slopes, sizes), turn
    used = np.flatnonzero(sizes)
    across = np.array([-outward[1, used], outward[0, used]])
    mixed = np.einsum("kbl,bl->kl", radial_rows[:, :, used], across)
    angular_rows = np.einsum("akbl,ak->kbl", blocks[:, used], across)
    angular = np.einsum("kbl,bl->kl", angular_rows[:, :, used], across)
    torque = (across * point.pull[:, used]).sum(axis=0)
    factor = Cholesky(angular, point.level / sizes[used])
    whitened = factor.whiten(mixed)
    radial += damping - whitened @ whitened.T
    wanted = _nonnegative(radial, slopes + mixed @ factor.solve(torque), sizes)
    turn[:, used] = across * factor.solve(torque - (wanted - sizes) @ mixed)
    return wanted, turn


def _nonnegative(hessian: Vector, slopes: Vector, start: Vector) -> Vector:
    """Return about the least x >= 0 of a quadratic with these slopes at ``start``.

    Coordinate steps choose which entries are positive. A solve on those then undoes
    the correlations that such steps crawl along.
    """
    x, zeros, top = start.copy(), np.zeros_like(start), np.full_like(start, np.inf)
    smo(
        hessian, 1.0, zeros, slopes.copy(), x, zeros, top, 0.0, False, 0.01, 10 * len(x)
    )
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
