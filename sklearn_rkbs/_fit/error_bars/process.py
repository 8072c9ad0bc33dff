"""The Gaussian process that belongs to a fit: its kernel, noise and amplitude."""

from dataclasses import dataclass

import numpy as np

from sklearn_rkbs._backend.arrays import Array, Indices, Vector, take
from sklearn_rkbs._backend.threads import spans
from sklearn_rkbs._columns import Schema
from sklearn_rkbs._fit.automatic.subsample import choose_rows
from sklearn_rkbs._fit.error_bars.posterior import (
    Denser,
    FittedKernel,
    Posterior,
    posterior,
)
from sklearn_rkbs._fit.evaluate import evaluate
from sklearn_rkbs._fit.inputs import CHUNK_ENTRIES
from sklearn_rkbs._fit.read import Settings
from sklearn_rkbs._fit.rows import TrainingRows
from sklearn_rkbs._fit.sample import Fit
from sklearn_rkbs.measures.discrete import DiscreteMeasure
from sklearn_rkbs.measures.learned._evidence import fit_evidence, precision
from sklearn_rkbs.spaces.expansions import Expansion, FeatureExpansion

# A process is given at most so many rows, whose factor takes 128 MiB, and the factors
# of all targets have at most so many entries.
_MOST_ROWS, _MOST_ENTRIES = 4096, 2**26
# Its variance is checked at so many other rows, and may be too large by this factor.
_PROBES, _SLACK = 256, 1.1
# The marginal likelihood chooses a ridge from so many rows.
_EVIDENCE_ROWS = 1000
# A ridge beyond these multiples of the kernel's diagonal is lost in rounding.
_RIDGE_RANGE = (1e-15, 1e15)


@dataclass(frozen=True)
class Regression:
    """A fitted regression, with the rows that it was fitted to."""

    rows: TrainingRows
    schema: Schema
    settings: Settings
    measure: DiscreteMeasure
    function: Expansion
    offsets: Vector
    fits: list[Fit]

    @property
    def kernels(self) -> list[FittedKernel]:
        """The kernel of each target's function."""
        function = self.function
        center = function.center if isinstance(function, FeatureExpansion) else None
        return [FittedKernel(self.measure, fit.eta, center) for fit in self.fits]


@dataclass(frozen=True)
class Process:
    """The distribution of one target about its prediction."""

    posterior: Posterior
    amplitude: float
    #: The variance of the noise in a new observation.
    noise: float

    def variance(self, X: Array) -> Vector:
        """Return that of f + b at each row."""
        chunks = spans(X.shape[0], CHUNK_ENTRIES // self.posterior.width)
        parts = [self.posterior.variance(take(X, span)) for span in chunks]
        return self.amplitude * np.concatenate(parts)

    def covariance(self, X: Array) -> Vector:
        """Return that of new observations at the rows."""
        covariance = self.amplitude * self.posterior.covariance(X)
        covariance.flat[:: len(covariance) + 1] += self.noise
        return covariance


def processes(model: Regression) -> list[Process]:
    """Return the process of each target. Of many rows, a sample stands for all."""
    rows, kernels = model.rows, model.kernels
    entries = min(_MOST_ROWS**2, _MOST_ENTRIES // len(kernels))
    width = max(*(kernel.width for kernel in kernels), 1)
    chosen = choose_rows(len(rows.y), int(max(entries**0.5, entries / width)))
    means = evaluate(model.function, model.offsets, take(rows.X, chosen))
    residuals = rows.y[chosen] - means
    return [_process(model, k, chosen, errors) for k, errors in enumerate(residuals.T)]


def _process(
    model: Regression, target: int, chosen: Indices, errors: Vector
) -> Process:
    """Return that of one target, given its residuals at the chosen rows."""
    rows, kernel, fit = model.rows, model.kernels[target], model.fits[target]
    X, weights = take(rows.X, chosen), rows.weights[chosen]
    total, unit = rows.weights.sum(), _unit_weight(rows.weights)
    ridge, amplitude, fit_intercept = fit.strength, None, model.settings.fit_intercept
    if not model.settings.loss.squared:  # Its strength is no ratio of variances.
        ridge, amplitude = _likeliest(kernel, X, rows.y[chosen, target], weights, unit)
    elif fit.alpha == 0:  # What an interpolant leaves is the solver's tolerance.
        ridge, errors = 0.0, 0 * errors
    ridge = float(np.clip(ridge, *_ridge_range(kernel, X, unit)))
    # The likeliest noise is the objective of least squares for each observation.
    square = np.average(errors**2, weights=weights)
    freedom = max(total - unit * fit_intercept, unit)
    noise = float(total * square + ridge * fit.norm**2) / freedom
    if amplitude is None:
        amplitude = noise * unit / ridge
    given = posterior(kernel, X, ridge / weights * weights.sum() / total, fit_intercept)

    others = np.delete(np.arange(len(rows.y)), chosen)
    if len(others) and amplitude and square:
        # A residual is a leave-one-out error times the noise's share in its variance,
        # so the residuals tell that variance given all the rows.
        typical = _SLACK * noise * (noise / square)
        probes = take(rows.X, others[:: len(others) // _PROBES + 1])
        given = Denser.of(given, kernel, probes, noise / amplitude, typical / amplitude)
    return Process(given, amplitude, noise)


def _unit_weight(weights: Vector) -> float:
    """Return the weight of one observation: the least of counts, or else the mean."""
    counts = weights / weights.min()
    whole = counts.max() < 1e6 and np.allclose(counts, np.rint(counts), 0, 1e-8)
    return float(weights.min() if whole else weights.mean())


def _ridge_range(kernel: FittedKernel, X: Array, unit: float) -> Vector:
    few = take(X, choose_rows(X.shape[0], _EVIDENCE_ROWS))
    # Explicit features lose no digits to a column that is far larger than the others.
    least = _RIDGE_RANGE[0] ** (1 + 2 * (kernel.width < X.shape[0]))
    size = float(kernel.diagonal(few).mean()) or 1.0
    return size * unit * np.array([least, _RIDGE_RANGE[1]])


def _likeliest(
    kernel: FittedKernel, X: Array, y: Vector, weights: Vector, unit: float
) -> tuple[float, float]:
    """Return the ridge and the amplitude of least squares in this kernel.

    What another loss leaves unfitted then counts as noise alone. Over a small ridge it
    would make a vast amplitude.
    """
    few = choose_rows(len(y), _EVIDENCE_ROWS)
    gram, y, weights = kernel(take(X, few)), y[few] - y[0], weights[few]
    ridge = fit_evidence([gram], y, weights)[1]
    energy = max(float(y @ precision(gram, ridge / weights) @ y), 0.0)
    return ridge, energy / max(weights.sum() / unit - 1, 1)
