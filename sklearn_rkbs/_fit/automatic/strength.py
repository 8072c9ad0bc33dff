"""The epsilon and the strength that ``"auto"`` stands for.

A ridge fit of a few rows, the pilot, gives a strength and the size of the noise.
Averaged over that noise, any loss is about ``curvature * e^2``, so ``curvature``
times the ridge's strength smooths as much as the ridge does.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sklearn_rkbs._backend.arrays import Indices, Vector
from sklearn_rkbs._backend.caching import cached_property
from sklearn_rkbs._fit.automatic.held_out import Walk, honest_quantile, least_error
from sklearn_rkbs._fit.automatic.leave_one_out import (
    Pilot,
    Spectrum,
    hilbert_gram,
    quantile,
    root_mean_square,
)
from sklearn_rkbs._fit.automatic.measure import (
    Learned,
    learn_measure,
    least_label_noise,
)
from sklearn_rkbs._fit.automatic.repeats import split_repeats
from sklearn_rkbs._fit.automatic.subsample import (
    Subsample,
    choose_rows,
    largest_classes,
)
from sklearn_rkbs._fit.rows import TrainingRows
from sklearn_rkbs._fit.sample import Sample
from sklearn_rkbs._losses import LossChoice
from sklearn_rkbs.measures.discrete import DiscreteMeasure, Inputs
from sklearn_rkbs.measures.kernels import Kernel, Polynomial, Precomputed
from sklearn_rkbs.measures.learned._targets import at_majority

__all__ = ["Automatic", "learn_measure"]

# The pilot takes 7 sqrt(n) rows within these limits; a walk takes a fixed number.
_FEWEST_ROWS, _MOST_ROWS, _WALKED_ROWS = 128, 1000, 300
_TAIL_ROWS = 500
_RUN = 8
# The Gram matrix keeps the digits of columns within this factor of each other.
_LONGEST = 1e5
# The noise of an exact fit, as a share of the targets' spread.
_LEAST_NOISE = 1e-4


@dataclass(frozen=True)
class _Trial:
    """The measure at a few rows."""

    part: Subsample
    sample: Sample
    spectrum: Spectrum


class _Choice(NamedTuple):
    epsilon: float
    strength: float


@dataclass(frozen=True)
class Automatic:
    """Chooses epsilon and the strength from a few of the rows, when first asked."""

    rows: TrainingRows
    loss: LossChoice
    measure: DiscreteMeasure
    center: Vector | None
    p: float
    fit_intercept: bool
    #: What ``learn_measure`` returned, if the measure was learned from these rows.
    learned: Learned | None = None
    _trials: dict[bytes, _Trial] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def epsilons(self) -> list[float]:
        """The width of the loss for each target, given or chosen; 0 if it has none."""
        if not self.loss.has_width:
            return [0.0] * self.rows.y.shape[1]
        if self.loss.epsilon != "auto":
            return [float(self.loss.epsilon)] * self.rows.y.shape[1]
        return [choice.epsilon for choice in self._choices]

    @cached_property
    def strengths(self) -> list[float]:
        """The alpha of phi(t) = t^2 for each target, or for all pairs of classes."""
        if self.loss.classifies:
            return [self._class_ridge() * self.loss.curvature()]
        if self.loss.squared and self._known_ridge:
            return [self._known_ridge]
        return [choice.strength for choice in self._choices]

    @property
    def _known_ridge(self) -> float | None:
        # Leave-one-out errors flatter a measure that was fitted to the same rows.
        # But its noise is one for all targets, and assumes an intercept.
        fits = self.rows.y.shape[1] == 1 and (
            self.fit_intercept or self.loss.classifies
        )
        return self.learned.noise_ if self.learned and fits else None

    @property
    def _walks(self) -> bool:
        """Whether p may move the best strength far from that of p = 2."""
        if self.learned or len(self.measure.masses()) == 1:
            return False
        return abs(1 / self.p - 0.5) > (0.17 if self.loss.classifies else 0.1)

    @property
    def _is_tail(self) -> bool:
        return self.loss.name == "quantile" and abs(self.loss.quantile - 0.5) > 0.05

    @property
    def _kernels(self) -> list[Any]:
        return list(getattr(self.measure, "kernels", []))

    def _class_ridge(self) -> float:
        """Return the ridge strength that suits the labels as -1 and 1."""
        if self._known_ridge:
            return self._known_ridge
        labels = self.rows.y[:, 0]
        count = self._row_count(len(labels))
        # A walk needs a single column of targets, so it takes two classes.
        rows = largest_classes(labels, 0 if self._walks else count)
        chosen = rows[choose_rows(len(rows), count, labels[rows], _RUN)]
        trial = self._trial(self.rows, chosen)
        y = trial.part.y[:, :1] if trial.part.y.shape[1] == 2 else trial.part.y
        return self._pilot(trial, 2 * y - 1, len(rows)).strength * trial.part.unit

    @cached_property
    def _choices(self) -> list[_Choice]:
        return [self._choose(column) for column in range(self.rows.y.shape[1])]

    def _choose(self, column: int) -> _Choice:
        loss, (rows, origins) = self.loss, _single_target(self.rows, column)
        size = len(origins)
        # Where most targets are equal, only the others show the signal and the noise.
        telling = 1 - at_majority(rows.y[:, 0], rows.weights).mean()
        chosen = choose_rows(size, self._row_count(size, telling), run=_RUN)
        trial = self._trial(rows, chosen, origins)
        y, scale = self._standardize(trial, rows.y[chosen])
        pilot = self._pilot(trial, y, size)
        noise = scale * max(pilot.noise, _LEAST_NOISE)
        epsilon = loss.width(noise)
        strength = pilot.strength * loss.curvature(noise / telling**0.5, epsilon)
        if self._is_tail:
            bound = loss.bind(y[:, 0], trial.spectrum.weights)
            walk = Walk(trial.sample, self.p, self.fit_intercept, bound)
            needed = honest_quantile(walk, loss.quantile, strength * scale) / scale
            # A fit of more rows passes through a smaller share of them.
            strength = max(strength, needed * (len(y) / size) ** 0.3)
        return _Choice(epsilon, strength * trial.part.unit)

    def _standardize(self, trial: _Trial, y: Vector) -> tuple[Vector, float]:
        """Return a column at unit size, and its scale. A robust loss skips outliers."""
        weights = trial.part.weights
        center = quantile(y, weights, 0.5) if self.fit_intercept else 0.0
        y = y - center
        repaired = trial.spectrum.repair(y)[0] if self.loss.robust else y
        # Where all but a few targets are equal, those few are the only scale there is.
        y = repaired if np.abs(repaired).max() > 1e-100 * np.abs(y).max() else y
        scale = root_mean_square(y, weights) or abs(center) or 1.0
        return y / scale, scale

    def _row_count(self, size: int, telling: float = 1.0) -> int:
        if self._walks:
            return _WALKED_ROWS
        fewest = _TAIL_ROWS if self._is_tail else _FEWEST_ROWS
        return min(int(max(7 * size**0.5, fewest) / telling), _MOST_ROWS)

    def _trial(
        self, rows: TrainingRows, chosen: Indices, origins: Indices | None = None
    ) -> _Trial:
        """Return the trial at some rows; the next target may share it."""
        key = rows.inputs[chosen].tobytes() + rows.weights[chosen].tobytes()
        if key not in self._trials:
            part = Subsample.of(rows, chosen, self.loss.classifies, origins)
            if not any(map(_needs_device, self._kernels)):
                part = part.moved_to_host()
            if isinstance(self.measure, Inputs) and not sparse.issparse(part.X):
                part = replace(part, X=_shortened(part.X, self.center))
            sample = Sample(self.measure, part.X, self.center)
            spectrum = self._spectrum(sample, part.weights)
            self._trials.clear()
            self._trials[key] = _Trial(part, sample, spectrum)
        return self._trials[key]

    def _spectrum(self, sample: Sample, weights: Vector) -> Spectrum:
        limits = 1e-6, 1e3
        if self.loss.classifies:  # A strong ridge leaves the hinge only the majority.
            limits = least_label_noise(self.rows.y[:, 0]), 3.0
        has_units = isinstance(self.measure, Inputs) or any(
            isinstance(kernel, Polynomial) for kernel in self._kernels
        )
        gram = hilbert_gram(sample)
        return Spectrum(gram, weights, self.fit_intercept, limits, has_units)

    def _pilot(self, trial: _Trial, y: Vector, size: int) -> Pilot:
        """Return the pilot for ``size`` rows, of which the trial has a few."""
        spectrum, p = trial.spectrum, self.p
        # Spread evenly over weights that sum to W, the squared norm has W^(2/p - 1).
        shift = float(trial.sample.masses.sum()) ** (1 - 2 / p)
        if self._walks and spectrum.informative and len(y) >= 20 and np.ptp(y) > 0:
            least, weights = shift * spectrum.least, spectrum.weights
            pilot = least_error(
                trial.sample, p, self.fit_intercept, y[:, 0], weights, least
            )
            # At p = 1 the strength must outgrow the noise, which adds up as sqrt(n).
            shift = (size / (0.75 * len(y))) ** max(1 / p - 0.5, 0)
        elif self._known_ridge:
            pilot = spectrum.fit(y, self._known_ridge / trial.part.unit)
        else:
            pilot = spectrum.fit(y)
            # More rows resolve part of what a few of them take for noise.
            shift *= (len(y) / size) ** 0.25
        return Pilot(pilot.strength * shift, pilot.noise)


def _single_target(rows: TrainingRows, column: int) -> tuple[TrainingRows, Indices]:
    """Return the rows as a fit of one column would merge them, and where each was."""
    y, origins = rows.y[:, [column]], np.arange(len(rows.y))
    if rows.y.shape[1] == 1 or rows.inputs[-1] == origins[-1]:
        return replace(rows, y=y), origins
    merged = TrainingRows.merge(rows.inputs[:, None].astype(float), y, rows.weights)
    merged = split_repeats(merged, merged.weights)
    return replace(merged, X=rows.X), np.searchsorted(rows.inputs, merged.inputs)


def _shortened(X: Vector, center: Vector | None) -> Vector:
    """Shrink the columns that would hide the others. They go unpenalised either way."""
    center = np.zeros(X.shape[1]) if center is None else center
    sizes = np.abs(X - center).max(axis=0)
    if not sizes.any():
        return X
    limit = _LONGEST * np.quantile(sizes[sizes > 0], 0.25, method="lower")
    return np.where(sizes > limit, center + (X - center) * limit / (sizes + limit), X)


def _needs_device(kernel: Any) -> bool:
    """Tell whether the kernel may only work where the user's data is."""
    return isinstance(kernel, Precomputed) or not isinstance(kernel, Kernel)
