"""How the size of the errors changes with the inputs and with the prediction."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sklearn_rkbs._backend.arrays import Array, Vector, take
from sklearn_rkbs._backend.threads import spans
from sklearn_rkbs._fit.automatic.subsample import choose_rows
from sklearn_rkbs._fit.error_bars.posterior import FittedKernel
from sklearn_rkbs._fit.inputs import CHUNK_ENTRIES
from sklearn_rkbs.measures.learned._evidence import fit_evidence, precision

# The marginal likelihood weighs the two kernels on so many rows, in so many steps, from
# this ratio of noise to signal: the size of one error says little.
_EVIDENCE_ROWS, _STEPS, _FIRST_NOISE = 700, 8, 3.0
# The length scale in the rank of the prediction, which runs from 0 to 1.
_RANK_SCALE = 0.3
# No root is predicted to be less than this share of their mean.
_LEAST_ROOT = 0.4
# A kernel whose variance is a smaller share of its diagonal is constant.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class LocalScale:
    """A ridge fit to the roots of the errors' sizes, which are close to normal.

    Its kernel is the model's own plus one of the rank of the prediction.
    """

    kernel: FittedKernel
    X: Array
    ranks: Vector
    #: The coefficients of each of the two kernels, and the intercept.
    coef: Vector
    intercept: float
    #: The range of the roots at the rows, which a trend must not leave.
    bounds: tuple[float, float]

    @classmethod
    def fit(
        cls,
        kernel: FittedKernel,
        X: Array,
        ranks: Vector,
        errors: Vector,
        weights: Vector,
    ) -> tuple[Self, Vector]:
        """Return the fit, and the scale that the other rows predict for each row."""
        roots, weights = np.sqrt(np.abs(errors)), weights / weights.mean()
        roots = roots / np.average(roots, weights=weights) if roots.any() else roots + 1
        grams = [kernel(X), _rank_kernel(ranks, ranks)]
        sizes, few = (
            np.array([*map(_variance, grams)]),
            choose_rows(len(roots), _EVIDENCE_ROWS),
        )
        masses, ridge = fit_evidence(
            [
                gram[np.ix_(few, few)] / size
                for gram, size in zip(grams, sizes, strict=True)
            ],
            roots[few],
            weights[few],
            noise=_FIRST_NOISE,
            steps=_STEPS,
        )
        masses = masses / sizes
        gram = masses[0] * grams.pop(0) + masses[1] * grams.pop()
        inverse = precision(gram, ridge / weights)
        c = inverse @ roots
        fitted = roots - c * ridge / weights
        bounds = max(fitted.min(), _LEAST_ROOT), max(fitted.max(), _LEAST_ROOT)
        intercept = float(np.mean(fitted - gram @ c))
        left_out = np.maximum(roots - c / inverse.diagonal(), _LEAST_ROOT)
        return cls(
            kernel, X, ranks, np.outer(masses, c), intercept, bounds
        ), left_out**2

    def __call__(self, X: Array, ranks: Vector) -> Vector:
        """Return the size of the errors at each row, as a multiple of the usual."""
        roots = np.full(len(ranks), self.intercept)
        for span in spans(len(ranks), CHUNK_ENTRIES // len(self.ranks)):
            roots[span] += self.kernel(take(X, span), self.X) @ self.coef[0]
            roots[span] += _rank_kernel(ranks[span], self.ranks) @ self.coef[1]
        return np.clip(roots, *self.bounds) ** 2


def _rank_kernel(left: Vector, right: Vector) -> Vector:
    return np.exp(-(((left[:, None] - right) / _RANK_SCALE) ** 2))


def _variance(gram: Vector) -> float:
    diagonal = gram.diagonal().mean()
    return float(max(diagonal - gram.mean(), _ROUNDING * diagonal)) or 1.0
