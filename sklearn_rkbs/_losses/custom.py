"""A user's convex loss, of which only values are known.

Slopes are one-sided differences, which by convexity enclose the subgradients.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sklearn_rkbs._backend.arrays import ROUNDOFF, ULPS, Vector
from sklearn_rkbs._losses.base import Loss

# Relative steps of a difference: for a slope, about the root of the machine epsilon;
# beside the target, where kinks usually are; and for a second derivative.
_SLOPE_STEP, _KINK_STEP, _CURVATURE_STEP = 1e-8, 1e-13, 1e-5
# Predictions are considered up to this many times the size of the targets.
_REACH = 1e3
# Enough bisections to exhaust float64.
_MOST_BISECTIONS = 100
# Values are cut off at the first, and searched below the second, so sums stay finite.
_LARGEST, _LARGE = 1e250, 1e100
# A loss is refused only if it is negative or concave by this share of its values.
_CHECK_TOL = 1e-9
# Relative errors: of one value, and of a slope, which has half the digits.
_VALUE_ERROR, _SLOPE_ERROR = 4e-16, 3e-8
# A formula cancels if, on steps of about the first share of the scale, third
# differences exceed the second share of a typical loss in the third share of the rows.
_FINE_STEP, _NOISE, _NOISY_ROWS = 1e-10, 1e-19, 0.25


class _Probe(NamedTuple):
    """The loss at z, and its slopes to the left and to the right."""

    z: Vector
    value: Vector
    left: Vector
    right: Vector
    step: Vector


@dataclass(frozen=True)
class CallableLoss(Loss):
    """``function(z, y)``: elementwise, finite, nonnegative and convex in z."""

    function: Callable[[Vector, Vector], Vector]
    #: About the standard deviation of the predictions.
    scale: float

    def __post_init__(self) -> None:
        grid = self.targets + self.scale * np.linspace(-2, 2, 25)[:, None]
        values = np.array([self._each(z) for z in grid])
        if not np.isfinite(values[12]).all() or np.isnan(values).any():
            raise ValueError("A callable loss must be finite at every prediction.")
        noise = _CHECK_TOL * np.abs(values).max(0, where=np.isfinite(values), initial=0)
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
        best = self._minimum(a, 0.0, self.targets)
        # Within a step of the probe, convexity allows no more than this.
        slack = best.step * np.maximum(best.right + a, -best.left - a)
        return float((slack - a * best.z - best.value).sum())

    def project(self, a: Vector) -> Vector:
        return np.clip(a, *self._domain)

    def response(
        self, z: Vector, anchor: Vector, smoothing: Vector | float
    ) -> tuple[Vector, Vector]:
        start = z - smoothing * anchor
        best = self._minimum(0.0, 1 / smoothing, start)
        a = np.clip((best.z - start) / smoothing, -best.right, -best.left)
        curvature = self._curvature(best)
        return self.project(a), curvature / (1 + smoothing * curvature)

    def _minimum(self, tilt: Any, stiffness: Any, start: Vector) -> _Probe:
        """Minimise ``loss + tilt z + stiffness (z - start)^2 / 2`` in each row.

        Secants settle a smooth row in a few steps. Where they falter, tangents cross
        at a kink, and bisection ensures the end.
        """
        low, high = self._ends
        z, last = np.clip(start, low[0], high[0]), np.full(len(start), np.inf)
        before, rate = z, stiffness + self._typical / self.scale**2
        for count in range(_MOST_BISECTIONS):
            probe, added_slope = self._probe(z), tilt + stiffness * (z - start)
            slope = (probe.left + probe.right) / 2
            noise = _SLOPE_ERROR * abs(added_slope) + _VALUE_ERROR * stiffness * abs(z)
            noise += self._rounding / probe.step
            excess = slope + added_slope
            low = np.where(excess < 0, (z, probe.value, slope), low)
            high = np.where(excess > 0, (z, probe.value, slope), high)
            live = np.abs(excess) > np.abs(probe.right - probe.left) / 2 + noise
            live &= high[0] - low[0] > probe.step
            if not live.any():
                break
            with np.errstate(all="ignore"):
                rate = (excess - last) / (z - before) if count else rate
                secant = z - excess / rate
                fallback = (
                    _crossing(low, high) if count % 2 else self._between(low, high)
                )
            quick = np.abs(excess) < 0.5 * np.abs(last)
            quick &= (low[0] < secant) & (secant < high[0])
            before, last = z, excess
            z = np.where(live, np.where(quick, secant, fallback), z)
        return probe

    def _between(self, low: Vector, high: Vector) -> Vector:
        """Return the middle, on a scale that is logarithmic far from the target."""
        ends = np.arcsinh((np.array([low[0], high[0]]) - self.targets) / self.scale)
        return self.targets + self.scale * np.sinh(ends.mean(axis=0))

    def _each(self, z: Vector) -> Vector:
        with np.errstate(over="ignore"):
            values = np.asarray(self.function(z, self.targets), dtype=np.float64)
            if values.shape != z.shape:
                raise ValueError(
                    "A callable loss takes arrays of predictions and of targets, and "
                    f"returns the loss of each: expected {z.shape}, got {values.shape}."
                )
            return np.minimum(self.weights * values, _LARGEST)

    def _probe(self, z: Vector, size: float = 0.0) -> _Probe:
        size = size or (_SLOPE_STEP if self._rounding.any() else _KINK_STEP)
        step = _SLOPE_STEP * np.abs(z - self.targets) + size * self.scale
        step += ULPS * np.abs(z)
        value, left, right = self._each(z), z - step, z + step
        slopes = ((self._each(x) - value) / (x - z) for x in (left, right))
        return _Probe(z, value, next(slopes), next(slopes), step)

    def _curvature(self, fine: _Probe) -> Vector:
        """Return the second derivative, which is huge at a kink."""
        curvature = np.zeros_like(fine.z)
        for _, value, left, right, step in fine, self._probe(fine.z, _CURVATURE_STEP):
            noise = (ROUNDOFF * value + 20 * self._rounding) / step
            jump = right - left
            curvature = np.maximum(curvature, (jump > noise) * jump / step)
        return curvature

    @cached_property
    def _ends(self) -> list[Vector]:
        """The prediction, the loss and its slope at each end of the reach."""
        return [np.array(self._probe(z, _CURVATURE_STEP)[:3]) for z in self._reach]

    @cached_property
    def _rounding(self) -> Vector:
        """The error of a value near the target: 0 unless the formula cancels there."""
        # These steps add to a target exactly, but their squares do not add to 1 so.
        least = _FINE_STEP * self.scale + ULPS * np.abs(self.targets)
        spacing = 1237 * 2 ** np.round(np.log2(least))
        values = [self._each(self.targets + k * spacing) for k in range(1, 8)]
        noisy = np.abs(np.diff(values, 3, axis=0)).max(axis=0) > _NOISE * self._typical
        return _VALUE_ERROR * self._typical * (noisy.mean() > _NOISY_ROWS)

    @cached_property
    def _typical(self) -> Vector:
        """About the loss of an error as large as ``scale``."""
        sides = (self._each(self.targets + sign * self.scale) for sign in (-1, 1))
        return np.minimum(*sides)

    @cached_property
    def _reach(self) -> Vector:
        """The least and the greatest prediction considered, well short of overflow."""
        reach = np.outer([-_REACH, _REACH], self.scale + np.abs(self.targets))
        for side in reach:
            for _ in range(_MOST_BISECTIONS):
                with np.errstate(invalid="ignore"):
                    far = ~(self._each(self.targets + side) < _LARGE)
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


def _crossing(low: Vector, high: Vector) -> Vector:
    """Return where the tangents at two points cross; the middle if they do not."""
    (start, value, slope), width = low, high[0] - low[0]
    share = (high[2] - (high[1] - value) / width) / (high[2] - slope)
    return start + width * np.where((share > 0) & (share < 1), share, 0.5)
