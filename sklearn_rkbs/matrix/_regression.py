"""Regression on some cells of a table, which both matrix regressors come down to."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from sklearn_rkbs._backend.arrays import Array, Indices, Vector
from sklearn_rkbs._checks import check_choice, check_magnitude
from sklearn_rkbs._fit.progress import Progress
from sklearn_rkbs._fit.rows import TrainingRows
from sklearn_rkbs._linalg.intercepts import Intercepts
from sklearn_rkbs._losses import LossChoice
from sklearn_rkbs._norms.matrix.space import MatrixSpace
from sklearn_rkbs._norms.matrix.spectrum import SpectralSpace
from sklearn_rkbs._outliers import winsorized
from sklearn_rkbs._solver import Iterate, Solution, start_from
from sklearn_rkbs.exceptions import ConflictError
from sklearn_rkbs.matrix._base import (
    DEFAULT_P,
    LARGEST,
    MatrixEstimator,
    MatrixPlan,
    MatrixSettings,
)
from sklearn_rkbs.matrix._validation import MatrixTask, best_strength, held_out_folds

# The median size of Gaussian errors, in standard deviations.
_MEDIAN_ERROR = 0.6745
# The noise of an exact fit, as a share of the targets' size.
_LEAST_NOISE = 1.5e-3
# More repeats than this would be dealt to the folds no more evenly.
_MOST_REPEATS = 10**9


class Cells:
    """Observed cells, sorted, with repeats merged into weights."""

    def __init__(
        self,
        rows: Indices,
        columns: Indices,
        y: Vector,
        weights: Vector,
        pooled: bool,
        names: Indices,
    ) -> None:
        check_magnitude(y[weights > 0], "y", LARGEST)
        merged = TrainingRows.merge(np.c_[rows, columns], y[:, None], weights)
        #: The row of X that each given observation came from.
        self.names = names
        self.merged = merged.pooled() if pooled else merged
        #: Validation needs a cell's different targets apart. Each has its place here.
        self.distinct = merged
        self.places = merged.inputs if pooled else np.arange(len(merged.inputs))
        self.rows, self.columns = np.ascontiguousarray(self.merged.X.T)
        self.y, self.weights = self.merged.y[:, 0], self.merged.weights
        #: For each given observation, its weighted distance from its cell's target.
        self.deviations = weights * (y - self.y[self.merged.positions])

    def replicates(self) -> Indices:
        """Return the units of weight of each observation whose cell has other targets.

        Held out whole, such a cell would never show how well it predicts its own
        repeats. Equal targets alone may be mere copies of a row, and count 0.
        """
        cells, counts = self.distinct.inputs, self.distinct.weights.round()
        conflicts = np.bincount(cells)[cells] > 1
        return np.asarray(conflicts * np.clip(counts, 1, _MOST_REPEATS), np.intp)

    def dual_coefficients(self, point: Iterate) -> Vector:
        """Return c for each given observation."""
        shared = self.merged.distribute(point.factor * point.a[:, None])[:, 0]
        return shared + self.deviations / point.strength

    def conflict(self, cells: Indices) -> ConflictError:
        """Return the error for these cells, with each observation's row in X."""
        return ConflictError(
            np.unique(self.names[np.isin(self.merged.positions, cells)])
        )


@dataclass(frozen=True)
class CellPlan:
    """The chosen one of several spaces and designs, with the problem there."""

    cells: Cells
    chosen: int
    plan: MatrixPlan
    epsilon: float
    #: What was taken off the targets for each intercept.
    shifts: Vector

    def solve(self, settings: MatrixSettings) -> Solution:
        """Return the certified solution for the centred targets."""
        cells = self.cells
        if settings.alpha == 0 and cells.deviations.any():
            raise cells.conflict(cells.merged.positions[cells.deviations != 0])
        try:
            solution = self.plan.solve(settings)
        except ConflictError as error:
            raise cells.conflict(error.rows) from None
        return replace(
            solution, objective=solution.objective + cells.merged.scatter.item()
        )

    def offsets(self, solution: Solution) -> Vector:
        """Return the unpenalised coefficients for the targets as they were given."""
        offsets = solution.point.offsets
        return offsets + np.pad(self.shifts, (0, len(offsets) - len(self.shifts)))

    def attributes(self, solution: Solution) -> dict[str, Any]:
        """Return the width, and the plain arrays that a warm start needs."""
        point, proximal = solution.point, {}
        if isinstance(space := point.element.space, SpectralSpace) and space.softness:
            proximal = {"center": space.center, "sharpenings": space.sharpenings}
        state = point.a, point.offsets, point.strength
        return {"epsilon_": self.epsilon, "_point": state, "_proximal": proximal}


class CellRegressor(RegressorMixin, MatrixEstimator):
    """Chooses the loss's width, the strength and a space."""

    loss: str
    epsilon: Any
    quantile: float
    power: float
    fit_intercept: bool
    warm_start: bool

    _point: tuple[Vector, Vector, float]
    _proximal: dict[str, Any]

    @property
    def _loss(self) -> LossChoice:
        return LossChoice(self.loss, self.epsilon, self.quantile, self.power)

    def _settings(
        self, progress: Progress, default_p: float = DEFAULT_P
    ) -> MatrixSettings:
        settings = super()._settings(progress, default_p)
        self._loss.check_regression()
        check_choice(self.fit_intercept, "fit_intercept", (True, False))
        check_choice(self.warm_start, "warm_start", (True, False))
        if self.alpha == 0 and not (
            self._loss.squared and settings.regularizer.scalable
        ):
            raise ValueError(
                "alpha=0 means interpolation, which needs the squared error and no "
                "Ivanov bound. Use a small positive alpha."
            )
        return settings

    def _design(self, intercepts: Intercepts) -> Array:
        return intercepts if self.fit_intercept else np.zeros((len(intercepts), 0))

    def _choose(
        self,
        settings: MatrixSettings,
        cells: Cells,
        models: list[tuple[MatrixSpace, Array]],
        intercepts: Intercepts,
        units: Indices,
        disparity: float = 1.0,
    ) -> CellPlan:
        """Return the plan for the space and design that validates best.

        A design starts with the intercepts, if any. Validation holds out whole units.
        """
        places, weights = cells.places, cells.distinct.weights
        typical, groups = cells.distinct.y[:, 0], intercepts[places]
        if not self._loss.squared:  # An outlier would rule the held-out losses.
            typical = winsorized(typical, weights, groups.groups)
        # Centred targets keep the certificate's digits under a large offset.
        first = np.zeros(intercepts.count)
        first[groups.groups] = typical * self.fit_intercept
        y, typical = cells.y - intercepts @ first, typical - groups @ first
        tasks = [
            MatrixTask(s, y, cells.weights, B, LossChoice().bind) for s, B in models
        ]
        trials = [
            replace(task.restrict(places), targets=typical, weights=weights)
            for task in tasks
        ]
        folds = held_out_folds(
            units[places], groups.groups, self.random_state, cells.replicates()
        )
        epsilon = self._width(trials[-1], folds, disparity)
        loss = partial(self._loss.bind, epsilon=epsilon)
        tasks = [replace(task, loss=loss) for task in tasks]
        shifts = first if self.fit_intercept else first[:0]
        if not settings.chooses_strength:
            plan = MatrixPlan(tasks[0], start=self._warm_start(tasks[0]))
            return CellPlan(cells, 0, plan, epsilon, shifts)
        found = [best_strength(replace(t, loss=loss), folds, disparity) for t in trials]
        chosen = int(np.argmin([best.score for best in found]))
        task, (_, strength, start, _) = tasks[chosen], found[chosen]
        if start is not None and not np.array_equal(y, typical):
            start = task.extend(start, places)
        return CellPlan(
            cells, chosen, MatrixPlan(task, strength, start), epsilon, shifts
        )

    def _width(
        self, squared: MatrixTask, folds: list[Vector], disparity: float
    ) -> float:
        if not self._loss.has_width or self.epsilon != "auto":
            return self._loss.width(0.0)
        errors = best_strength(squared, folds, disparity).errors
        floor = _LEAST_NOISE * float(np.abs(squared.targets).mean()) or 1.0
        return self._loss.width(
            max(float(np.median(np.abs(errors))) / _MEDIAN_ERROR, floor)
        )

    def _warm_start(self, task: MatrixTask) -> Iterate | None:
        """Return the last fit as a start, if it can be one. The data may differ."""
        if not (self.warm_start and "_point" in vars(self)):
            return None
        a, offsets, strength = self._point
        if (len(a), len(offsets)) != task.design.shape or strength == np.inf:
            return None
        space, shape = task.space, np.shape(self._proximal.get("center", 0))
        if isinstance(space, SpectralSpace) and shape == space.observations.shape:
            task = replace(task, space=replace(space, **self._proximal))
        return start_from(task.problem(), a, offsets, strength)
