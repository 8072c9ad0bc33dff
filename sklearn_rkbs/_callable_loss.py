"""A user's convex loss, of which only values are known.

Slopes are central differences. They only steer the solver: the certificate rests on
values and on convexity.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sklearn_rkbs._linalg.arrays import Vector
from sklearn_rkbs.losses import Loss

# Steps of the differences, relative to the size of the predictions.
_FINE, _COARSE = 1e-8, 1e-5


@dataclass(frozen=True)
class CallableLoss(Loss):
    """``function(z, y)``: elementwise, finite, nonnegative and convex in z."""

    function: Callable[[Vector, Vector], Vector]
    #: About the size of the predictions.
    scale: float

    def __post_init__(self) -> None:
        grid = self.targets + self.scale * np.linspace(-2, 2, 25)[:, None]
        values = np.array([self._each(z) for z in grid])
        if not np.isfinite(values[12]).all() or np.isnan(values).any():
            raise ValueError("A callable loss must be finite at every prediction.")
        noise = 1e-9 * np.where(np.isfinite(values), np.abs(values), 0).max(axis=0)
        if (values < -noise).any():
            raise ValueError("A callable loss must be nonnegative: add a constant.")
        if (values[2:] + values[:-2] < 2 * values[1:-1] - noise).any():
            raise ValueError("A callable loss must be convex in the prediction.")

    @property
    def smooth(self) -> bool:
        return False

    def value(self, z: Vector) -> float:
        return float(self._each(z).sum())

    def conjugate(self, a: Vector) -> float:
        low, high = np.arcsinh((self._reach - self.targets) / self.scale)
        best = self._at(
            _root(
                lambda t: self._slope(self._at(t)) + a,
                low,
                high,
                _FINE / 10,
                self._noise(a),
            )
        )
        step = 2 * self._step(best, _FINE)
        left, middle, right = (
            -a * z - self._each(z) for z in (best - step, best, best + step)
        )
        # A concave function whose peak lies between three points stays below this.
        return float((2 * np.maximum(middle, (left + right) / 2)).sum()) - float(
            np.minimum(left, right).sum()
        )

    def project(self, a: Vector) -> Vector:
        return np.clip(a, *self._domain)

    def response(
        self, z: Vector, anchor: Vector, smoothing: Vector | float
    ) -> tuple[Vector, Vector]:
        start = z - smoothing * anchor
        # The proximal point is start + smoothing * a, where the slope is -a.
        most = self.project(-self._slope(start))
        share = _root(
            lambda t: (
                np.sign(most) * (t * most + self._slope(start + smoothing * t * most))
            ),
            np.zeros_like(z),
            np.ones_like(z),
            1e-10,
            self._noise(most),
        )
        bend = self._bend(start + smoothing * share * most)
        return share * most, bend / (1 + smoothing * bend)

    def _each(self, z: Vector) -> Vector:
        with np.errstate(over="ignore"):
            values = np.asarray(self.function(z, self.targets), dtype=np.float64)
            if values.shape != z.shape:
                raise ValueError(
                    "A callable loss takes arrays of predictions and of targets, and "
                    f"returns the loss of each: expected {z.shape}, got {values.shape}."
                )
            return np.minimum(self.weights * values, 1e250)

    def _at(self, t: Vector) -> Vector:
        return self.targets + self.scale * np.sinh(t)

    def _step(self, z: Vector, size: float) -> Vector:
        return size * (self.scale + np.abs(z))

    def _noise(self, slopes: Vector) -> Vector:
        """Return about the rounding error of slopes of this size."""
        return 3e-8 * (np.abs(slopes) + self._typical / self.scale)

    def _slope(self, z: Vector) -> Vector:
        z = np.clip(z, *self._reach)
        step = self._step(z, _FINE)
        return (self._each(z + step) - self._each(z - step)) / (2 * step)

    def _bend(self, z: Vector) -> Vector:
        """Return the second derivative, which is huge at a kink."""
        z = np.clip(z, *self._reach)
        level, bend = self._each(z), np.zeros_like(z)
        for step in self._step(z, 2 * _FINE), self._step(z, _COARSE):
            left, right = self._each(z - step), self._each(z + step)
            rise = left + right - 2 * level
            noise = 1e-14 * (level + self._typical + np.abs((right - left) / step * z))
            bend = np.maximum(bend, np.where(rise > noise, rise / step**2, 0))
        return bend

    @cached_property
    def _typical(self) -> Vector:
        """The size of the terms that may cancel within the user's formula."""
        sides = (self._each(self.targets + sign * self.scale) for sign in (-1, 1))
        return np.minimum(*sides)

    @cached_property
    def _reach(self) -> Vector:
        """The least and the greatest prediction considered, well short of overflow."""
        reach = np.outer([-1e3, 1e3], np.full(len(self.targets), self.scale))
        for side in reach:
            for _ in range(100):
                with np.errstate(invalid="ignore"):
                    far = ~(self._each(self.targets + side) < 1e100)
                if not far.any():
                    break
                side[far] /= 2
        return self.targets + reach

    @cached_property
    def _domain(self) -> tuple[Vector, Vector]:
        """Bounds on a within which the conjugate is attained inside the reach."""
        halfway = (self._reach + self.targets) / 2
        upper, lower = (
            (self._each(near) - self._each(far)) / (far - near)
            for near, far in zip(halfway, self._reach, strict=True)
        )
        return np.minimum(lower, 0), np.maximum(upper, 0)


def _root(
    function: Callable[[Vector], Vector],
    low: Vector,
    high: Vector,
    width: float,
    small: Vector,
) -> Vector:
    """Return where increasing functions cross 0, or else the nearer end.

    False position, with Anderson and Bjoerck's damping of an end that stays, settles
    a smooth function in a few steps. Bisection takes over at a jump.
    """
    far, near = low, high
    at_far, at_near = np.minimum(function(low), 0), np.maximum(function(high), 0)
    near, at_near = np.where(at_far >= -small, (far, at_far), (near, at_near))
    slow = np.zeros(len(low), dtype=bool)
    for _ in range(100):
        live = (np.abs(near - far) > width) & (np.abs(at_near) > small)
        if not live.any():
            break
        share = np.where(slow, 0.5, at_near / np.where(live, at_near - at_far, 1))
        middle = near + live * share * (far - near)
        value = function(middle)
        ratio = value / np.where(live, at_near, 1)
        crossed, slow = ratio < 0, np.abs(ratio) > np.where(slow, 0.9, 0.5)
        far = np.where(crossed, near, far)
        at_far = np.where(crossed, at_near, at_far * np.where(slow, 1, 1 - ratio))
        near, at_near = middle, np.where(live, value, at_near)
    return near
