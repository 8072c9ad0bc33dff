"""The choice of a candidate: splits, scores, and the fit of the best on all rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.stats import gmean, rankdata
from sklearn.model_selection import check_cv
from sklearn.utils.parallel import Parallel, delayed

from sklearn_rkbs._backend.arrays import Indices, Vector
from sklearn_rkbs._fit.progress import Progress
from sklearn_rkbs._fit.publish import common_alpha
from sklearn_rkbs._fit.read import Data, Settings, Table
from sklearn_rkbs._fit.solve import Result, solve, solve_path
from sklearn_rkbs._solver import Certificate
from sklearn_rkbs._tuning.folds import Candidates, score_fold
from sklearn_rkbs._tuning.paths import Publisher, strength_grid


@dataclass(frozen=True)
class Validation:
    """How candidates are scored, with the metadata of the splitter and the scorer."""

    cv: Any
    for_splitter: dict[str, Any]
    scorer: Callable[..., float]
    for_scorer: dict[str, Any]
    parallel: Parallel


@dataclass(frozen=True)
class Scores:
    """Each fold's score of each candidate, and the certificates of those fits."""

    candidates: Candidates
    #: Shape (n_splits, n_candidates), in the order of ``GridSearchCV``.
    values: Vector
    certificates: list[Certificate]

    @property
    def ranks(self) -> Indices:
        """1 for the best mean scores. Differences due to rounding alone are ties."""
        means = self.values.mean(axis=0)
        if np.isnan(means).all():
            raise ValueError(
                "Every cross-validation score is NaN, as R^2 is on a split with 1 "
                "sample and ROC AUC on one with 1 class. Use fewer splits, or another "
                "scoring."
            )
        means = np.where(np.isnan(means), -np.inf, means)
        rounded = [-float(f"{mean:.12g}") for mean in means]
        return rankdata(rounded, method="min").astype(np.int32)

    def attributes(self, alphas: Vector) -> dict[str, Any]:
        """Return those of ``GridSearchCV``, given the alphas on all rows."""
        grid, means = self.candidates, self.values.mean(axis=0)
        params = [
            {
                "alpha": alphas[i, j, k],
                "p": grid.ps[j],
                "regularizer": grid.regularizers[k],
            }
            for i, j, k in np.ndindex(grid.shape)
        ]
        typical = [gmean(a) if np.ndim(a := each["alpha"]) else a for each in params]
        results = {
            "param_alpha": np.array(typical),
            "param_p": np.array([each["p"] for each in params]),
            "param_regularizer": [each["regularizer"] for each in params],
            "params": params,
            **{f"split{i}_test_score": row for i, row in enumerate(self.values)},
            "mean_test_score": means,
            "std_test_score": self.values.std(axis=0),
            "rank_test_score": self.ranks,
        }
        best = int(self.ranks.argmin())
        return {
            "cv_results_": results,
            "best_index_": best,
            "best_params_": params[best],
            "best_score_": float(means[best]),
            "regularizer_": params[best]["regularizer"],
            "n_splits_": len(self.values),
            "_grid_shape": grid.shape,
        }


def cross_validate(
    estimator: Publisher,
    settings: Settings,
    table: Table,
    candidates: Candidates,
    validation: Validation,
    progress: Progress,
) -> Scores:
    """Choose and solve on each fold, and score every candidate there."""
    splits, size = _splits(validation, table, settings.loss.classifies), len(table.y)
    with progress.task("folds", 0, len(splits)) as scoring:
        folds = validation.parallel(
            delayed(_reported_fold)(
                # Unlike the search, this estimator can be sent to another process.
                replace(scoring, estimator=estimator),
                number,
                estimator,
                replace(settings, n_jobs=None),
                table,
                split,
                candidates,
                partial(
                    validation.scorer, **_of_rows(validation.for_scorer, split[1], size)
                ),
            )
            for number, split in enumerate(splits)
        )
    values = np.array([scores.ravel() for scores, _ in folds])
    return Scores(candidates, values, [each for _, found in folds for each in found])


def refit(
    data: Data, settings: Settings, scores: Scores, progress: Progress
) -> tuple[Result, Vector]:
    """Return the best candidate solved on all rows, and the alpha of each there."""
    candidates = scores.candidates
    best = np.unravel_index(scores.ranks.argmin(), candidates.shape)
    alphas = np.empty(candidates.shape, dtype=object)
    for j, plans in enumerate(candidates.plans(data, settings)):
        for k, plan in enumerate(plans):
            grid, phi = (
                strength_grid(plan, candidates.alphas, candidates.decades),
                plan.settings.regularizer,
            )
            found, path = [[each.value for each in point] for point in grid], None
            # Only its solution shows which alpha of another phi a point of the path
            # has.
            if grid[0][0].on_path and phi.scalable and not phi.squared:
                path = solve_path(plan, grid)
                found = [[fit.alpha for fit in result.fits] for result in path]
            for i, values in enumerate(found):
                alphas[i, j, k] = common_alpha(values)
            if (j, k) == best[1:]:
                plan = replace(plan, strengths=grid[best[0]])
                with progress.task("refit", 1, len(plan.tasks)) as solving:
                    winner = path[best[0]] if path else solve(plan, solving)
    return winner, alphas


def _reported_fold(progress: Progress, number: int, *arguments: Any) -> Any:
    with progress.task("fold", number):
        return score_fold(*arguments)


def _of_rows(metadata: dict[str, Any], rows: Indices, size: int) -> dict[str, Any]:
    """Return the metadata, cut down to these rows where it has an entry for each."""
    return {
        name: np.asarray(value)[rows] if np.shape(value)[:1] == (size,) else value
        for name, value in metadata.items()
    }


def _splits(
    validation: Validation, table: Table, classifies: bool
) -> list[tuple[Indices, Indices]]:
    """Return the row numbers of each split, which must be fit to train and to score."""
    splitter = check_cv(validation.cv, table.y, classifier=classifies)
    numbers = np.arange(len(table.y))
    splits = [
        (numbers[train], numbers[test])
        for train, test in splitter.split(table.X, table.y, **validation.for_splitter)
    ]
    if not splits:
        raise ValueError("cv gave no splits. A generator can be used only once.")
    counts = np.full(len(table.y), True) if table.weights is None else table.weights > 0
    for number, split in enumerate(splits):
        train, test = (rows[counts[rows]] for rows in split)
        if not (len(train) and len(test)):
            lack = f"no {'validation' if len(train) else 'training'} row"
        elif classifies and (table.y[train] == table.y[train[0]]).all():
            lack = "only 1 class in its training rows"
        else:
            continue
        raise ValueError(f"Split {number} has {lack} of positive weight. Change cv.")
    return splits
