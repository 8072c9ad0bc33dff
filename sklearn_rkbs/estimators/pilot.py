"""A ridge fit of a few rows, at the strength that its leave-one-out errors favour."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from sklearn_rkbs._linalg.arrays import Vector, to_host
from sklearn_rkbs._linalg.gram import BlockGram
from sklearn_rkbs.spaces.sample import Sample

_STEPS_A_DECADE = 3
# Errors that cannot tell leave the strength near a tenth of the kernel's variance.
_PRIOR_CENTER, _PRIOR_WIDTH = 0.1, 3.0
# Errors of less than this share of the targets' variance count as none.
_NEGLIGIBLE = 1e-7
# An error of more than this many typical errors is an outlier.
OUTLYING = 4.0


class Pilot(NamedTuple):
    """What a least-squares fit of a few rows has found."""

    strength: float
    #: The standard deviation of Gaussian noise that would give the same mean error.
    noise: float


def quantile(values: Vector, weights: Vector, level: float) -> float:
    """Return a weighted quantile that moves continuously with the weights."""
    order = np.argsort(values, axis=None, kind="stable")
    shares = weights[order] / weights.sum()
    return float(np.interp(level, shares.cumsum() - shares / 2, values.ravel()[order]))


def typical_size(errors: Vector, weights: Vector) -> float:
    """Return a standard deviation that ignores the largest fifth of the errors."""
    return quantile(np.abs(errors), weights, 0.8) / 1.2816


def standardized(
    targets: Vector, weights: Vector, centred: bool
) -> tuple[Vector, float, float]:
    """Return targets as a column of unit size, with their median and their scale."""
    center = quantile(targets, weights, 0.5) if centred else 0.0
    deviations = targets - center
    mean_size = float(np.average(np.abs(deviations), weights=weights))
    scale = typical_size(deviations, weights) or mean_size or abs(center) or 1.0
    return deviations[:, None] / scale, center, scale


def hilbert_gram(sample: Sample) -> Vector:
    """Return the kernel matrix at p = 2."""
    space, zeros = sample.space(2), np.zeros(sample.components.size)
    gram = space.element(zeros, space.lift(zeros)).curvature(single=False)
    assert isinstance(gram, BlockGram)
    return to_host(gram.block(None, None))


class Spectrum:
    """Kernel ridge at any strength, from one eigendecomposition.

    ``limits`` bound the strength that it chooses, in multiples of ``variance``.
    """

    def __init__(
        self,
        gram: Vector,
        weights: Vector,
        fit_intercept: bool,
        limits: tuple[float, float],
    ) -> None:
        # A smaller weight would only magnify rounding errors.
        self.weights = np.maximum(weights, 1e-10)
        self.roots = np.sqrt(self.weights)[:, None]
        matrix = gram * self.roots * self.roots.T
        size = float(np.trace(matrix)) or 1.0
        if fit_intercept:
            # Project the constant out, and give it the top eigenvalue to find it by.
            unit = self.roots / np.linalg.norm(self.roots)
            pull = matrix @ unit
            pull -= unit * (np.vdot(unit, pull) / 2 + size)
            matrix -= np.hstack([unit, pull]) @ np.hstack([pull, unit]).T
        values, vectors = linalg.eigh(matrix, driver="evd", check_finite=False)
        kept = len(values) - fit_intercept
        self.values, self.vectors = np.maximum(values[:kept], 0), vectors[:, :kept]
        rounding = max(-10 * float(values[0]), 1e-15 * size)
        self.informative = self.values.sum() > 10 * rounding and kept > 1
        #: The kernel's variance over the rows.
        self.variance = (
            float(self.values.mean()) if self.informative else size / len(values)
        )
        self.least = max(limits[0] * self.variance, rounding)
        self.most = max(limits[1] * self.variance, self.least)

    def fit(self, y: Vector, strength: float | None = None) -> Pilot:
        """Return the pilot of centred columns; at the best strength by default."""
        strength = strength or self._best_strength(y)
        errors, slack = self._leave_one_out(y, strength)
        # The noise lies between the residuals and the leave-one-out errors.
        sizes = np.abs(errors).mean(axis=1) * np.sqrt(slack)
        mean = float(np.average(sizes, weights=self.weights))
        return Pilot(strength, mean * (math.pi / 2) ** 0.5)

    def predict(self, y: Vector) -> Vector:
        """Return each row's prediction from the others, at the best strength."""
        return y - self._leave_one_out(y, self._best_strength(y))[0]

    def without_outliers(self, y: Vector) -> Vector:
        """Return centred targets of unit size, each outlier moved near its prediction.

        It is an M-estimate by pseudo-observations, of one column.
        """
        cleaned = np.clip(y, -OUTLYING, OUTLYING)
        for _ in range(3):
            predicted = self.predict(cleaned)
            errors = y - predicted
            limit = OUTLYING * typical_size(errors, self.weights)
            if not limit:
                break
            # The farther an error is beyond the limit, the less of it is kept.
            kept = (limit / np.maximum(np.abs(errors), limit)) ** 2
            cleaned = predicted + kept * errors
        return cleaned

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
        projected = self._project(y)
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
    scores = prior - rows / 2 * np.log(np.maximum(errors, 1e-300))
    return math.exp(special.softmax(scores) @ np.log(strengths))
