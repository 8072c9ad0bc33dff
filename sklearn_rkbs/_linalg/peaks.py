"""The peaks of |P|, where P(t) = sum_j a_j exp(i t.x_j), in a box of frequencies.

Where |P| is largest its slope along any face of the box that holds the point is 0. A
grid with points on the faces therefore has a point, at most h_i away along input i,
where |P| is lower by at most sum_ij C_ij h_i h_j / 2, if C bounds P's second
derivatives. Splitting the cells that could hold the peak narrows that to any tolerance.

C comes from Bernstein's inequality. With t_i = middle_i + radius_i cos(theta_i), a sum
of waves is, up to a tail of Bessel functions, a trigonometric polynomial in theta. One
of degree N stays above cos(N d) of its maximum within d of where it takes it.
"""

import itertools
import math
from functools import cached_property

import numpy as np
from scipy import ndimage

from sklearn_rkbs._backend.arrays import ROUNDOFF, TINY, Vector
from sklearn_rkbs._linalg.nufft import ACCURACY, Transform

# Between two points of the first grid, no row's phase moves by more than this.
_GRID_PHASE = 0.8
# Beyond degree z + 6 z^(1/3) + 4, the Bessel functions J_k(z) sum to less than this.
# The transform that samples the polynomial is about as accurate.
_TAIL = 1e-6
# A polynomial is sampled at so many angles in (0, pi) for each degree.
_OVERSAMPLING = 2
# A guard: Newton's method ends well before on a peak, and need not end on a ridge.
_MOST_CLIMBS = 20
# Climbs that end within this many steps of the grid have found the same peak.
_SAME_PEAK = 0.05
# A ridge has ever more cells that could hold the peak. The bound stops at so many.
_MOST_CELLS = 2**20
# Inputs whose correlation matrix has a smaller eigenvalue make a ridge.
_COLLINEAR = 1e-3
#: No relative tolerance is finer than this.
FINEST = 1e-13


def degree(phase: float) -> int:
    """Return the degree in theta of exp(i phase cos(theta)), but for ``_TAIL``."""
    return math.ceil(phase + 6 * phase ** (1 / 3) + 4) if phase else 0


class Box:
    """Frequencies with |t_i| <= limits_i, as some rows see them.

    |P| is even, so the first coordinate that matters is not negative.
    """

    def __init__(self, X: Vector, limits: Vector) -> None:
        self.points = X - (X.min(axis=0) + X.max(axis=0)) / 2
        #: How fast a phase can move with each coordinate of the frequency.
        self.rates = np.abs(self.points).max(axis=0)
        self.upper = limits * (self.rates > 0)
        self.lower = -self.upper * (
            np.arange(len(limits)) != self.upper.astype(bool).argmax()
        )
        self.phases = self.rates * (self.upper - self.lower)
        self.intervals = np.ceil(self.phases / _GRID_PHASE)
        self.steps = (self.upper - self.lower) / np.maximum(self.intervals, 1)

    @property
    def size(self) -> float:
        """The number of points of the larger of the two grids."""
        return max(math.prod((self.intervals + 1).tolist()), math.prod(self._angles))

    @property
    def _angles(self) -> list[int]:
        return [_OVERSAMPLING * degree(phase / 2) or 1 for phase in self.phases]

    @property
    def has_ridges(self) -> bool:
        """Whether the inputs are nearly collinear, so that P is flat along a line."""
        x = (self.points - self.points.mean(axis=0))[:, self.rates > 0]
        spreads = np.linalg.eigvalsh(
            (x.T @ x) / np.outer(*[np.linalg.norm(x, axis=0)] * 2)
        )
        return bool((spreads < _COLLINEAR).any())

    def in_steps(self, frequencies: Vector) -> Vector:
        """Return the places of frequencies on the first grid."""
        return (frequencies - self.lower) / np.where(self.steps > 0, self.steps, np.inf)

    @cached_property
    def grid(self) -> Transform:
        """The sums on the first grid."""
        ends = zip(self.lower, self.upper, self.intervals, strict=True)
        axes = [np.linspace(low, high, int(count) + 1) for low, high, count in ends]
        return Transform(self.points, _product(axes))

    @cached_property
    def chebyshev(self) -> tuple[Transform, float]:
        """The sums at evenly spaced theta, and the least share of the peak they see."""
        axes = [
            low
            + (high - low) * np.cos(np.pi * (np.arange(count) + 0.5) / count / 2) ** 2
            for low, high, count in zip(
                self.lower, self.upper, self._angles, strict=True
            )
        ]
        share = math.cos(math.pi / 2 / _OVERSAMPLING) ** np.count_nonzero(self.phases)
        return Transform(self.points, _product(axes), _TAIL / 10), float(share)


class DualFunction:
    """|P| in a box, for one vector a."""

    def __init__(self, box: Box, a: Vector) -> None:
        self.box, self.a = box, a
        self.on_grid = np.abs(box.grid(a))

    def __call__(self, frequencies: Vector) -> Vector:
        return np.abs(Transform(self.box.points, frequencies)(self.a))

    def peaks(
        self, level: float, near: Vector, most: int, tol: float
    ) -> tuple[Vector, Vector]:
        """Return local maxima, to ``tol`` of their heights, and those heights.

        They are those beside some frequencies, and the highest that may exceed a level.
        """
        box, values = self.box, self.on_grid
        table = values.reshape(box.intervals.astype(int) + 1)
        tops = np.flatnonzero(table == ndimage.maximum_filter(table, 3, mode="nearest"))
        tops = tops[np.argsort(-values[tops], kind="stable")[:most]]
        # Between the points of the grid, a peak is hardly ever higher than this.
        rise = 1 + len(box.steps) * _GRID_PHASE**2 / 8
        tops = tops[rise * values[tops] >= min(level, values.max())]
        starts = np.vstack([near, box.grid.frequencies[tops]])
        found, heights = self._climb(np.clip(starts, box.lower, box.upper), tol)
        order = np.argsort(-heights, kind="stable")
        cells = np.rint(box.in_steps(found[order]) / _SAME_PEAK)
        kept = order[np.unique(cells, axis=0, return_index=True)[1]]
        return found[kept], heights[kept]

    def _climb(self, found: Vector, tol: float) -> tuple[Vector, Vector]:
        """Take Newton steps, each within a radius that shrinks when one fails."""
        box, heights, radii = self.box, self(found), np.ones(len(found))
        moving = np.arange(len(found))
        for _ in range(_MOST_CLIMBS):
            step = self._newton(found[moving])
            lengths = np.linalg.norm(step, axis=1)
            reach = np.minimum(lengths, radii[moving])
            step *= (reach / np.maximum(lengths, TINY))[:, None] * box.steps
            tried = np.clip(found[moving] + step, box.lower, box.upper)
            values = self(tried)
            higher = values > heights[moving]
            found[moving[higher]], heights[moving[higher]] = (
                tried[higher],
                values[higher],
            )
            radii[moving[~higher]] = reach[~higher] / 4
            if not len(moving := moving[reach**2 > max(tol, FINEST)]):
                break
        return found, heights

    def _newton(self, t: Vector) -> Vector:
        """Return a step up |P|^2 from each frequency, in steps of the grid."""
        box, transform = self.box, Transform(self.box.points, t)
        x = 1j * (box.points * box.steps).T
        value = transform(self.a).conj()
        first = np.array([transform(self.a * u) for u in x]).T
        second = np.array([[transform(self.a * u * v) for u in x] for v in x]).T
        slope = (value[:, None] * first).real
        hessian = (
            value[:, None, None] * second + first[:, None] * first.conj()[..., None]
        )
        free = np.where(slope > 0, t < box.upper, t > box.lower)
        sizes, axes = np.linalg.eigh(hessian.real * free[:, None] * free[..., None])
        # With the sizes of the eigenvalues, it goes up where |P| is not concave too.
        sizes = np.abs(sizes) + ROUNDOFF * np.abs(value[:, None]) ** 2 + TINY
        along = np.einsum("kij,ki->kj", axes, slope * free) / sizes
        return np.einsum("kij,kj->ki", axes, along) * free

    def bound(self, known: float, tol: float) -> tuple[float, Vector]:
        """Return an upper bound on |P|, and the highest point that was met.

        The bound is within ``tol`` of the maximum, which is at least ``known``.
        """
        box, values, curvature = self.box, self.on_grid, self._curvature()
        cells, steps, total = box.grid.frequencies, box.steps.copy(), abs(self.a).sum()
        best, highest = values.max(), cells[values.argmax()]
        rounding = ACCURACY * (10 + box.phases.sum() / 10) * np.linalg.norm(self.a)
        while True:
            parts = steps * (curvature @ steps) / 8
            bounds = np.minimum(values + parts.sum(), total)
            goal = max(known, best) * (1 + max(tol, FINEST))
            cells, values = cells[bounds > goal], values[bounds > goal]
            if not 0 < len(cells) <= _MOST_CELLS:
                return float(max(goal, bounds.max()) + rounding), highest
            axis = parts.argmax()
            steps[axis] /= 3
            move = steps * (np.arange(len(steps)) == axis)
            above = cells[cells[:, axis] + steps[axis] / 2 < box.upper[axis]] + move
            below = cells[cells[:, axis] - steps[axis] / 2 > box.lower[axis]] - move
            cells = np.vstack([cells, new := np.vstack([above, below])])
            values = np.append(values, self(new))
            if values.max() > best:
                best, highest = values.max(), cells[values.argmax()]

    def _curvature(self) -> Vector:
        """Return bounds on the size of P's second derivatives in the box."""
        (transform, share), x = self.box.chebyshev, self.box.points
        bounds = np.zeros((x.shape[1],) * 2)
        for i, j in itertools.combinations_with_replacement(range(x.shape[1]), 2):
            weights = self.a * x[:, i] * x[:, j]
            total = np.abs(weights).sum()
            tail = (x.shape[1] + 1) * _TAIL * total
            largest = np.abs(transform(weights)).max()
            bounds[i, j] = bounds[j, i] = min((largest + tail) / share + tail, total)
        return bounds


def _product(axes: list[Vector]) -> Vector:
    """Return a row for each choice of an entry from each axis."""
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
