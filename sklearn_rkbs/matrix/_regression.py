"""Regression on some cells of a table, which both matrix regressors come down to."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from sklearn_rkbs._backend.arrays import Array, Indices, Vector
from sklearn_rkbs._checks import check_choice, check_magnitude
from sklearn_rkbs._fit.rows import TrainingRows
from sklearn_rkbs._linalg.intercepts import Intercepts
from sklearn_rkbs._losses import LossChoice
from sklearn_rkbs._norms.matrix.space import MatrixElement, MatrixSpace
from sklearn_rkbs._norms.matrix.spectrum import SpectralSpace
from sklearn_rkbs._solver import Iterate, Solution, start_from
from sklearn_rkbs.exceptions import ConflictError
from sklearn_rkbs.matrix._base import LARGEST, MatrixEstimator
from sklearn_rkbs.matrix._scales import winsorized
from sklearn_rkbs.matrix._validation import MatrixTask, held_out_folds, validate
from sklearn_rkbs.regularizers import as_regularizer

# epsilon="auto" in median absolute errors. Under Gaussian noise these are 1.35 and
# 0.34 standard deviations.
_WIDTHS = {"huber": 2.0, "epsilon_insensitive": 0.5}
# More repeats than this would be dealt to the folds no more evenly.
_MOST_REPEATS = 10**9


class Cells:
    """Observed cells, sorted, with repeats merged into weights."""

    def __init__(
        self, rows: Indices, columns: Indices, y: Vector, weights: Vector, pooled: bool
    ) -> None:
        check_magnitude(y[weights > 0], "y", LARGEST)
        merged = TrainingRows.merge(np.c_[rows, columns], y[:, None], weights)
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

    def conflict(self, cells: Indices, names: Indices) -> ConflictError:
        """Return the error for these cells, with each observation's row in X."""
        return ConflictError(np.unique(names[np.isin(self.merged.positions, cells)]))


class CellRegressor(RegressorMixin, MatrixEstimator):
    """Chooses the loss's width, the strength and a model, and solves."""

    loss: str
    epsilon: Any
    quantile: float
    power: float
    fit_intercept: bool
    warm_start: bool

    @property
    def _loss(self) -> LossChoice:
        return LossChoice(self.loss, self.epsilon, self.quantile, self.power)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._loss.check_regression()
        check_choice(self.fit_intercept, "fit_intercept", (True, False))
        check_choice(self.warm_start, "warm_start", (True, False))
        interpolates = self._loss.squared and as_regularizer(self.regularizer).scalable
        if self.alpha == 0 and not interpolates:
            raise ValueError(
                "alpha=0 means interpolation, which needs the squared error and no "
                "Ivanov bound. Use a small positive alpha."
            )

    def _design(self, intercepts: Intercepts) -> Array:
        return intercepts if self.fit_intercept else np.zeros((len(intercepts), 0))

    def _solve_cells(
        self,
        cells: Cells,
        models: list[tuple[MatrixSpace, Array]],
        intercepts: Intercepts,
        units: Indices,
        names: Indices,
        disparity: float = 1.0,
    ) -> tuple[int, Solution]:
        """Return which space and design validates best, and its solution.

        A design starts with the intercepts, if any. Validation holds out whole units.
        ``names`` has the row of X that each given observation came from.
        """
        places, weights = cells.places, cells.distinct.weights
        typical, groups = cells.distinct.y[:, 0], intercepts[places]
        if not self._loss.squared:  # An outlier would rule the held-out losses.
            typical = winsorized(typical, weights, groups)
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
        self.epsilon_ = self._width(trials[-1], folds, disparity)
        loss = partial(self._loss.bind, epsilon=self.epsilon_)
        tasks = [replace(task, loss=loss) for task in tasks]
        chosen, strength, start = 0, 1.0, self._resumed(tasks[0])
        if self._chooses_strength:
            results = [
                validate(replace(trial, loss=loss), folds, disparity)
                for trial in trials
            ]
            chosen = int(np.argmin([result.score for result in results]))
            strength, start = results[chosen].strength, results[chosen].start
            if start is not None and not np.array_equal(y, typical):
                start = tasks[chosen].extend(start, places)
        if self.alpha == 0 and cells.deviations.any():
            raise cells.conflict(cells.merged.positions[cells.deviations != 0], names)
        try:
            solution = self._solve(tasks[chosen], strength, start)
        except ConflictError as error:
            raise cells.conflict(error.rows, names) from None
        self._remember(solution.point)
        offsets = solution.point.offsets.copy()
        if self.fit_intercept:
            offsets[: intercepts.count] += first
        objective = solution.objective + float(cells.merged.scatter[0])
        point = replace(solution.point, offsets=offsets)
        return chosen, replace(solution, objective=objective, point=point)

    def _width(
        self, squared: MatrixTask, folds: list[Vector], disparity: float
    ) -> float:
        if not self._loss.has_width or self.epsilon != "auto":
            return float(self.epsilon) if self._loss.has_width else 0.0
        noise = float(np.median(np.abs(validate(squared, folds, disparity).errors)))
        floor = 1e-3 * float(np.abs(squared.targets).mean()) or 1.0
        return _WIDTHS[self.loss] * max(noise, floor)

    def _remember(self, point: Iterate) -> None:
        """Keep the plain arrays that a warm start needs."""
        element = point.element
        assert isinstance(element, MatrixElement)
        self._point = point.a, point.offsets, point.strength
        self._proximal: dict[str, Any] = {}
        if isinstance(space := element.space, SpectralSpace) and space.softness:
            self._proximal = {"center": space.center, "sharpenings": space.sharpenings}

    def _resumed(self, task: MatrixTask) -> Iterate | None:
        """Return the last fit as a start, if it can be one. The data may differ."""
        if not (self.warm_start and hasattr(self, "_point")):
            return None
        a, offsets, strength = self._point
        if (len(a), len(offsets)) != task.design.shape or strength == np.inf:
            return None
        space, shape = task.space, np.shape(self._proximal.get("center", 0))
        if isinstance(space, SpectralSpace) and shape == space.observations.shape:
            task = replace(task, space=replace(space, **self._proximal))
        return start_from(task.problem(), a, offsets, strength)
