"""The epsilon and the strength that ``"auto"`` stands for.

A least-squares fit of a few rows gives a strength and the size of the noise. Averaged
over that noise, any loss is about ``curvature * e^2``, so ``curvature`` times that
strength smooths as much. The least-squares strength is, in this order:

- the noise of a learned measure, whose leave-one-out errors would flatter it;
- that of least held-out loss, where p is far from 2 (``held_out``);
- that of least leave-one-out loss (``leave_one_out``).
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sklearn_rkbs._backend.arrays import Indices, Vector
from sklearn_rkbs._columns import Schema
from sklearn_rkbs._fit.automatic.held_out import (
    Fold,
    covering_strength,
    first_strength,
    validate,
)
from sklearn_rkbs._fit.automatic.leave_one_out import (
    Estimate,
    RidgePath,
    favoured,
)
from sklearn_rkbs._fit.automatic.measure import (
    Learned,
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
from sklearn_rkbs._fit.tasks import Task
from sklearn_rkbs._losses import Loss, LossChoice
from sklearn_rkbs._outliers import at_majority, quantile, root_mean_square
from sklearn_rkbs._solver import Iterate, Problem
from sklearn_rkbs.measures.discrete import DiscreteMeasure, Inputs
from sklearn_rkbs.measures.kernels import Kernel, Polynomial, Precomputed

# The fit takes this multiple of sqrt(n) rows, within these limits. A tail quantile
# needs more, and a path of fits can afford few. They come in runs of neighbours.
_ROOT_ROWS, _FEWEST_ROWS, _MOST_ROWS = 7, 128, 1000
_TAIL_ROWS, _PATH_ROWS, _RUN = 500, 300, 8
# One row in so many is held out, if there are at least this many.
_HELD_OUT, _FEWEST_HELD = 4, 20
# 1 / p is far from 1 / 2 from here on, for quantities and for classes.
_FAR_P = 0.1, 0.17
# A quantile is in a tail from this far off the median.
_TAIL = 0.05
# The strength falls by this power of the rows, as more of them resolve part of what a
# few take for noise; and a tail's by this, as a fit passes through a smaller share.
_RESOLVING, _TAIL_THINNING = 0.25, 0.3
# The range of strengths, in multiples of the kernel's variance. For classes it ends
# sooner, since a strong ridge leaves the hinge only the majority.
_LIMITS, _MOST_FOR_CLASSES = (1e-6, 1e3), 3.0
# The Gram matrix keeps the digits of columns within this factor of the lower quartile.
_LONGEST, _QUARTILE = 1e5, 0.25
# The noise of an exact fit, as a share of the targets' size.
_LEAST_NOISE = 1e-4
# Targets that a repair leaves this much smaller were all outliers.
_VANISHED = 1e-100


@dataclass(frozen=True)
class _Trial:
    """The measure at a few rows."""

    part: Subsample
    sample: Sample
    ridge: RidgePath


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
        # That noise is one for all targets, and assumes an intercept.
        fits = self.rows.y.shape[1] == 1 and (
            self.fit_intercept or self.loss.classifies
        )
        return self.learned.noise if self.learned and fits else None

    @property
    def _holds_out(self) -> bool:
        """Whether p may move the best strength far from that of p = 2."""
        if self.learned or len(self.measure.masses()) == 1:
            return False
        return abs(1 / self.p - 0.5) > _FAR_P[self.loss.classifies]

    @property
    def _is_tail(self) -> bool:
        return abs((self.loss.level or 0.5) - 0.5) > _TAIL

    @property
    def _kernels(self) -> list[Any]:
        return list(getattr(self.measure, "kernels", []))

    def _class_ridge(self) -> float:
        """Return the ridge strength that suits the labels as -1 and 1."""
        if self._known_ridge:
            return self._known_ridge
        labels = self.rows.y[:, 0]
        count = self._row_count(len(labels))
        # A path needs a single column of targets, so it takes two classes.
        rows = largest_classes(labels, 0 if self._holds_out else count)
        chosen = rows[choose_rows(len(rows), count, labels[rows], _RUN)]
        trial = self._trial(self.rows, chosen)
        y = trial.part.y[:, :1] if trial.part.y.shape[1] == 2 else trial.part.y
        return (
            self._least_squares(trial, 2 * y - 1, len(rows)).strength * trial.part.unit
        )

    @cached_property
    def _choices(self) -> list[_Choice]:
        return [self._choose(column) for column in range(self.rows.y.shape[1])]

    def _choose(self, column: int) -> _Choice:
        loss, (rows, origins) = self.loss, _single_target(self.rows, column)
        size = len(origins)
        # Where most targets are equal, only the others show the signal and the noise.
        telling = 1 - at_majority(rows.y, rows.weights).mean()
        chosen = choose_rows(size, self._row_count(size, telling), run=_RUN)
        trial = self._trial(rows, chosen, origins)
        y, scale = self._standardize(trial, rows.y[chosen])
        found = self._least_squares(trial, y, size)
        noise = scale * max(found.noise, _LEAST_NOISE)
        epsilon = loss.width(noise)
        strength = found.strength * loss.curvature(noise / telling**0.5, epsilon)
        if self._is_tail:
            bound = loss.bind(y[:, 0], trial.ridge.weights)
            problem = self._problem(trial.sample, bound)
            needed = covering_strength(problem, loss.quantile, strength * scale) / scale
            strength = max(strength, needed * (len(y) / size) ** _TAIL_THINNING)
        return _Choice(epsilon, strength * trial.part.unit)

    def _standardize(self, trial: _Trial, y: Vector) -> tuple[Vector, float]:
        """Return a column at unit size, and its scale. A robust loss skips outliers."""
        weights = trial.part.weights
        center = quantile(y, weights, 0.5) if self.fit_intercept else 0.0
        y = y - center
        repaired = trial.ridge.repair(y)[0] if self.loss.robust else y
        # Where all but a few targets are equal, those few are the only scale there is.
        y = repaired if np.abs(repaired).max() > _VANISHED * np.abs(y).max() else y
        scale = root_mean_square(y, weights).item() or abs(center) or 1.0
        return y / scale, scale

    def _row_count(self, size: int, telling: float = 1.0) -> int:
        if self._holds_out:
            return _PATH_ROWS
        fewest = _TAIL_ROWS if self._is_tail else _FEWEST_ROWS
        return min(int(max(_ROOT_ROWS * size**0.5, fewest) / telling), _MOST_ROWS)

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
            ridge = self._ridge_path(sample, part.weights)
            self._trials.clear()
            self._trials[key] = _Trial(part, sample, ridge)
        return self._trials[key]

    def _ridge_path(self, sample: Sample, weights: Vector) -> RidgePath:
        limits = _LIMITS
        if self.loss.classifies:
            limits = least_label_noise(self.rows.y[:, 0]), _MOST_FOR_CLASSES
        has_units = isinstance(self.measure, Inputs) or any(
            isinstance(kernel, Polynomial) for kernel in self._kernels
        )
        gram = sample.gram(sample.masses)
        return RidgePath(gram, weights, self.fit_intercept, limits, has_units)

    def _least_squares(self, trial: _Trial, y: Vector, size: int) -> Estimate:
        """Return the estimate for ``size`` rows, of which the trial has a few."""
        ridge, p = trial.ridge, self.p
        # Shared evenly over weights that sum to W, the squared norm has W^(2/p - 1).
        shift = float(trial.sample.masses.sum()) ** (1 - 2 / p)
        varied = ridge.informative and len(y) >= _FEWEST_HELD and np.ptp(y) > 0
        if self._holds_out and varied:
            found = self._held_out(trial, y[:, 0], shift * ridge.least)
            # At p = 1 the strength must outgrow the noise, which adds up as sqrt(n).
            shift = (size / (len(y) * (1 - 1 / _HELD_OUT))) ** max(1 / p - 0.5, 0)
        elif self._known_ridge:
            found = ridge.fit(y, self._known_ridge / trial.part.unit)
        else:
            found = ridge.fit(y)
            shift *= (len(y) / size) ** _RESOLVING
        return Estimate(found.strength * shift, found.noise)

    def _held_out(self, trial: _Trial, y: Vector, least: float) -> Estimate:
        """Return the least-squares fit that best predicts some rows from the rest."""
        sample, weights = trial.sample, trial.ridge.weights
        held = np.arange(len(y)) % _HELD_OUT == _HELD_OUT // 2
        seen = np.flatnonzero(~held)
        problem = self._problem(sample, LossChoice().bind(y[seen], weights[seen]), seen)

        def score(point: Iterate) -> tuple[float, Vector]:
            c = np.zeros(len(y))
            c[seen] = point.factor * point.a
            errors = y - sample.values(c, sample.eta(point)) - point.offsets.sum()
            return float(weights[held] @ errors[held] ** 2), errors

        path = validate([Fold(problem, score)], first_strength(problem), least=least)
        squares = min(path, key=lambda each: each.score).errors ** 2
        # The noise lies between the errors at the rows that were seen and at the
        # others.
        within, beyond = (
            np.average(squares[r], weights=weights[r]) for r in (seen, held)
        )
        strengths, scores = np.transpose([(each.strength, each.score) for each in path])
        strength = favoured(strengths, scores, weights[held])
        return Estimate(strength, math.sqrt(math.sqrt(within * beyond)))

    def _problem(
        self, sample: Sample, loss: Loss, rows: Indices | None = None
    ) -> Problem:
        task = Task(loss, rows)
        return task.problem(sample.space(self.p, rows), self.fit_intercept)


def _single_target(rows: TrainingRows, column: int) -> tuple[TrainingRows, Indices]:
    """Return the rows as a fit of one column would merge them, and where each was."""
    y, origins = rows.y[:, [column]], np.arange(len(rows.y))
    if rows.y.shape[1] == 1 or rows.inputs[-1] == origins[-1]:
        return replace(rows, y=y), origins
    merged = TrainingRows.merge(rows.inputs[:, None].astype(float), y, rows.weights)
    merged = split_repeats(merged, merged.weights, Schema(1))
    return replace(merged, X=rows.X), np.searchsorted(rows.inputs, merged.inputs)


def _shortened(X: Vector, center: Vector | None) -> Vector:
    """Shrink the columns that would hide the others. They go unpenalised either way."""
    center = np.zeros(X.shape[1]) if center is None else center
    sizes = np.abs(X - center).max(axis=0)
    if not sizes.any():
        return X
    limit = _LONGEST * np.quantile(sizes[sizes > 0], _QUARTILE, method="lower")
    return np.where(sizes > limit, center + (X - center) * limit / (sizes + limit), X)


def _needs_device(kernel: Any) -> bool:
    """Tell whether the kernel may only work where the user's data is."""
    return isinstance(kernel, Precomputed) or not isinstance(kernel, Kernel)
