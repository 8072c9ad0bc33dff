"""A ridge fit of a few rows, at the strength that its leave-one-out errors favour."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from sklearn_rkbs._backend.arrays import TINY, Vector
from sklearn_rkbs._backend.threads import one_blas_thread
from sklearn_rkbs._outliers import at_majority, repair

_STEPS_A_DECADE = 3
# Errors that cannot tell leave the strength near a tenth of the kernel's variance.
_PRIOR_CENTER, _PRIOR_WIDTH = 0.1, 3.0
# Errors of less than this share of the targets' variance count as none.
_NEGLIGIBLE = 1e-7
# A robust loss resists errors from this many standard deviations.
_OUTLIER = 4.0
# A smaller weight would only magnify rounding errors.
_LEAST_WEIGHT = 1e-10
# The rounding error of an eigenvalue, over the trace; and how far above it one counts.
_ROUNDING, _CLEAR = 1e-15, 10


class Estimate(NamedTuple):
    """What a least-squares fit of a few rows has found."""

    strength: float
    #: The standard deviation of the noise in the targets.
    noise: float


class RidgePath:
    """Kernel ridge at any strength, from one eigendecomposition.

    ``limits`` bound the strength that it chooses, in multiples of ``variance``. A
    kernel that ``has_units`` is one whose inputs each bring their own scale.
    """

    def __init__(
        self,
        gram: Vector,
        weights: Vector,
        fit_intercept: bool,
        limits: tuple[float, float],
        has_units: bool = False,
    ) -> None:
        self.weights = np.maximum(weights, _LEAST_WEIGHT)
        self.roots = np.sqrt(self.weights)[:, None]
        matrix = gram * self.roots * self.roots.T
        size = float(np.trace(matrix)) or 1.0
        if fit_intercept:
            # Project the constant out, and give it the top eigenvalue to find it by.
            unit = self.roots / np.linalg.norm(self.roots)
            image = matrix @ unit
            image -= unit * (np.vdot(unit, image) / 2 + size)
            matrix -= np.hstack([unit, image]) @ np.hstack([image, unit]).T
        with one_blas_thread():
            values, vectors = linalg.eigh(matrix, driver="evd", check_finite=False)
        kept = len(values) - fit_intercept
        self.values, self.vectors = np.maximum(values[:kept], 0), vectors[:, :kept]
        rounding = max(-_CLEAR * float(values[0]), _ROUNDING * size)
        self.informative = self.values.sum() > _CLEAR * rounding and kept > 1
        #: The kernel's variance over the rows.
        self.variance = (
            float(self.values.mean()) if self.informative else size / len(values)
        )
        if has_units and self.informative:  # The largest input must not hide the rest.
            present = self.values[
                self.values > min(_CLEAR * rounding, self.values[-1] / 2)
            ]
            self.variance = math.exp(np.log(present).mean()) * len(present) / kept
        self.least = max(limits[0] * self.variance, rounding)
        self.most = max(limits[1] * self.variance, self.least)

    def fit(self, y: Vector, strength: float | None = None) -> Estimate:
        """Return the estimate from centred columns; at the best strength by default."""
        strength = strength or self._best_strength(y)
        errors, slack = self._leave_one_out(y, strength)
        # The noise lies between the residuals and the leave-one-out errors.
        squares = (errors**2).mean(axis=1) * slack
        return Estimate(
            strength, float(np.average(squares, weights=self.weights)) ** 0.5
        )

    def predict(self, y: Vector) -> Vector:
        """Return each row's prediction from the others, at the best strength."""
        return y - self._leave_one_out(y, self._best_strength(y))[0]

    def repair(self, y: Vector) -> tuple[Vector, Vector]:
        """Return a centred column with outliers moved near the fit, and that fit."""
        majority = at_majority(y, self.weights)
        return repair(y, self.predict, self.weights, majority, _OUTLIER)

    def _leave_one_out(self, y: Vector, strength: float) -> tuple[Vector, Vector]:
        """Return the errors, and one less the leverage of each row."""
        if not self.informative:
            return y, np.ones(len(y))
        kept = strength / (self.values + strength)
        slack = self._squares @ kept
        residuals = self.vectors @ (kept[:, None] * self._project(y)) / self.roots
        return residuals / slack[:, None], slack

    def _project(self, y: Vector) -> Vector:
        return self.vectors.T @ (y * self.roots)

    def _best_strength(self, y: Vector) -> float:
        if not self.informative:
            return self.variance
        projected = self._project(y / (np.abs(y).max() or 1.0))
        strengths, kept, slack = self._grid
        errors = sum(
            ((self.vectors @ (kept * column[:, None]) / slack) ** 2).sum(axis=0)
            for column in projected.T
        )
        errors += _NEGLIGIBLE * (projected**2).sum()
        prior = np.log(strengths / (_PRIOR_CENTER * self.variance)) / _PRIOR_WIDTH
        return favoured(strengths, errors, self.weights, -(prior**2) / 2)

    @cached_property
    def _squares(self) -> Vector:
        return self.vectors**2

    @cached_property
    def _grid(self) -> tuple[Vector, Vector, Vector]:
        count = round(_STEPS_A_DECADE * math.log10(self.most / self.least)) + 1
        strengths = np.geomspace(self.least, self.most, count)
        kept = strengths / (self.values[:, None] + strengths)
        return strengths, kept, self._squares @ kept


def favoured(
    strengths: Vector, errors: Vector, weights: Vector, prior: Vector | float = 0.0
) -> float:
    """Return the geometric mean of the strengths, weighted by their likelihood.

    Unlike the least of the squared ``errors``, it moves smoothly with the data.
    """
    rows = weights.sum() ** 2 / (weights @ weights)
    scores = prior - rows / 2 * np.log(np.maximum(errors, TINY))
    return math.exp(special.softmax(scores) @ np.log(strengths))
