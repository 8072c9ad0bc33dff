"""The cross-validated fit that the three ``CV`` estimators share."""

import copy
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from inspect import signature
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.stats import gmean, rankdata
from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.callback import with_callbacks
from sklearn.metrics import check_scoring, d2_pinball_score, make_scorer
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    process_routing,
)
from sklearn.utils.parallel import Parallel, delayed

from sklearn_rkbs._backend.arrays import Indices, Vector
from sklearn_rkbs._fit.progress import ROUTES_TO_CALLBACKS, Progress, reported_fit
from sklearn_rkbs._fit.rows import check_weights
from sklearn_rkbs._fit.sample import Fit
from sklearn_rkbs._solver import Certificate, warn_if_short
from sklearn_rkbs._tuning.folds import Candidates, Table, score_fold
from sklearn_rkbs._tuning.paths import (
    alpha_of,
    check_alphas,
    check_values,
    fitted,
    strength_grid,
    trainings,
    walk,
    with_params,
)
from sklearn_rkbs.estimators._base import BanachEstimator
from sklearn_rkbs.regularizers import as_regularizer


class BanachSearch(BanachEstimator):
    """Scores the candidates on each fold, then becomes the best, fitted on all rows."""

    alphas: Any
    ps: Any
    regularizers: Any
    cv: Any
    scoring: Any

    #: The estimator whose alpha, p and regularizer are searched.
    _searched: ClassVar[type[BanachEstimator]]

    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: Any = None, **params: Any
    ) -> Self:
        """Choose the strength, p and the regularizer, and refit on all the rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The inputs; their kernel matrix with ``kernel="precomputed"``.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets, or one column of labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Nonnegative. It weighs both the fits and the scores.
        **params : dict
            ``groups``, for the splitter. With metadata routing enabled, whatever the
            splitter and the scorer request.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        warn_if_short(self._reported_search((X, y, sample_weight), params), self.tol)
        return self

    @with_callbacks
    def _reported_search(self, data: tuple[Any, ...], params: Any) -> list[Certificate]:
        X, y, sample_weight = data
        with reported_fit(self, 2, X, y, sample_weight, params) as progress:
            return self._search(data, params, progress)

    def _search(
        self, data: tuple[Any, ...], params: Any, progress: Progress
    ) -> list[Certificate]:
        candidates, model = self._candidates(), self._plain_model()
        table = _validated(copy.copy(model), *data)
        # The folds have fewer rows, and may pass where the refit would not.
        model._measure_choice().check_size(len(table.y))
        if np.any(np.equal(candidates.alphas, 0)):
            # A fold would name conflicting rows by their places in the fold.
            exact = with_params(model, alpha=0.0)
            exact._strengths(exact._prepare(*data))
        scores, certificates = self._score_folds(
            model, table, candidates, params, progress
        )
        means = scores.mean(axis=0)
        best = np.unravel_index(_ranks(means.ravel()).argmin(), means.shape)
        winner, fits, alphas = _refit(model, data, candidates, best, progress)
        results = _results(candidates, alphas, scores)

        # Nothing is set before this point, so a failed fit leaves the last one whole.
        plain = winner.get_params(deep=False)
        state = {k: v for k, v in vars(winner).items() if k not in plain}
        own = {k: v for k, v in vars(self).items() if not k.endswith("_")}
        self.__dict__ = own | state
        self.cv_results_ = results
        self.best_index_ = int(np.ravel_multi_index(best, means.shape))
        self.best_params_ = results["params"][self.best_index_]
        self.best_score_ = float(means[best])
        self.regularizer_ = winner.regularizer
        self.n_splits_ = len(scores)
        self._grid_shape = candidates.shape
        return [*certificates, *fits]

    def get_metadata_routing(self) -> MetadataRouter:
        """Return how ``fit`` passes metadata on to the splitter and the scorer.

        Returns
        -------
        routing : MetadataRouter
            The splitter's and the scorer's requests, and the estimator's own.
        """
        router = (
            super().get_metadata_routing()
            if ROUTES_TO_CALLBACKS
            else MetadataRouter(owner=self).add_self_request(self)
        )
        router.add(
            splitter=self.cv if hasattr(self.cv, "split") else None,
            method_mapping=MethodMapping().add(caller="fit", callee="split"),
        )
        return router.add(
            scorer=self.scoring if callable(self.scoring) else None,
            method_mapping=MethodMapping().add(caller="fit", callee="score"),
        )

    def _candidates(self) -> Candidates:
        regularizers = self.regularizers
        listed = isinstance(regularizers, Sequence | np.ndarray)
        if isinstance(regularizers, str) or not (listed and len(regularizers)):
            raise ValueError(
                "regularizers must be a nonempty list, such as ['squared', 'linear'], "
                f"got {regularizers!r}."
            )
        for regularizer in regularizers:
            as_regularizer(regularizer)
        ps = check_values(self.ps, "ps", at_least=1)
        return Candidates(check_alphas(self.alphas), ps, list(regularizers))

    def _plain_model(self) -> BanachEstimator:
        """Return the searched estimator, with the parameters that are not searched."""
        params, names = (
            self.get_params(deep=False),
            signature(self._searched).parameters,
        )
        return self._searched(**{k: v for k, v in params.items() if k in names})

    def _scorer(self, model: BanachEstimator) -> Callable[..., float]:
        if isinstance(self.scoring, list | tuple | set | dict):
            raise ValueError(
                f"scoring must be one name or one callable, got {self.scoring!r}."
            )
        # R^2 would favour whichever candidate misses the quantile toward the mean.
        if self.scoring is None and (loss := model._loss_choice()).name == "quantile":
            return make_scorer(d2_pinball_score, alpha=loss.quantile)
        return check_scoring(model, self.scoring) if self.scoring else _own_score

    def _route(
        self, scorer: Callable[..., float], weights: Vector | None, params: Any
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the metadata of the splitter, and that of the scorer."""
        weighted = {} if weights is None else {"sample_weight": weights}
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "fit", **params, **weighted)
            split, score = dict(routed.splitter.split), dict(routed.scorer.score)
            if hasattr(self.scoring, "get_metadata_routing"):
                return split, score
        elif unknown := sorted(set(params) - {"groups"}):
            raise TypeError(
                f"fit got {unknown}. Metadata other than sample_weight and groups "
                "needs sklearn.set_config(enable_metadata_routing=True)."
            )
        else:
            split = params
        if weighted and not _takes_weights(scorer):
            warnings.warn(
                f"scoring={self.scoring!r} takes no sample_weight, so the fits are "
                "weighted but their scores are not.",
                stacklevel=7,
            )
            return split, {}
        return split, weighted

    def _score_folds(
        self,
        model: BanachEstimator,
        table: Table,
        candidates: Candidates,
        params: Any,
        progress: Progress,
    ) -> tuple[Vector, list[Certificate]]:
        """Return the scores, with an axis for the folds first, and the certificates."""
        scorer = self._scorer(model)
        for_splitter, for_scorer = self._route(scorer, table.weights, params)
        splitter = check_cv(self.cv, table.y, classifier=is_classifier(self))
        numbers = np.arange(len(table.y))
        splits = [
            (numbers[train], numbers[test])
            for train, test in splitter.split(table.X, table.y, **for_splitter)
        ]
        _check_splits(splits, table, is_classifier(self))
        quiet = with_params(model, n_jobs=None, verbose=0)
        if self.scoring is None and is_classifier(self):  # Accuracy needs no sigmoids.
            quiet.set_params(probability=False)
        with progress.task("folds", 0, len(splits)) as scoring:
            folds = Parallel(self.n_jobs, verbose=10 * bool(self.verbose))(
                delayed(_reported_fold)(
                    # Unlike the search, this can always be sent to another process.
                    replace(scoring, estimator=quiet),
                    number,
                    quiet,
                    table,
                    split,
                    candidates,
                    partial(scorer, **_of_rows(for_scorer, split[1], len(numbers))),
                )
                for number, split in enumerate(splits)
            )
        scores = np.array([scores for scores, _ in folds])
        return scores, [each for _, certificates in folds for each in certificates]


def _reported_fold(progress: Progress, number: int, *arguments: Any) -> Any:
    with progress.task("fold", number):
        return score_fold(*arguments)


def _validated(model: Any, X: Any, y: Any, sample_weight: Any) -> Table:
    model._check_parameters()
    X, targets, _ = model._encode(X, y, sample_weight)
    if is_classifier(model):
        targets = model.classes_[targets[:, 0].astype(np.intp)]
    elif model._flat:
        targets = targets[:, 0]
    if sample_weight is None:
        return Table(X, targets, None)
    return Table(X, targets, check_weights(sample_weight, len(targets)))


def _own_score(model: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    return float(model.score(X, y, sample_weight))


def _takes_weights(scorer: Any) -> bool:
    if hasattr(scorer, "get_metadata_routing"):
        return "sample_weight" in scorer.get_metadata_routing().score.requests
    return "sample_weight" in signature(scorer).parameters


def _of_rows(metadata: dict[str, Any], rows: Indices, size: int) -> dict[str, Any]:
    """Return the metadata, cut down to these rows where it has an entry for each."""
    return {
        name: np.asarray(value)[rows] if np.shape(value)[:1] == (size,) else value
        for name, value in metadata.items()
    }


def _check_splits(
    splits: list[tuple[Indices, Indices]], table: Table, classifies: bool
) -> None:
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


def _ranks(means: Vector) -> Indices:
    """Return 1 for the best scores. Differences due to rounding alone are ties."""
    if np.isnan(means).all():
        raise ValueError(
            "Every cross-validation score is NaN, as R^2 is on a split with 1 sample "
            "and ROC AUC on one with 1 class. Use fewer splits, or another scoring."
        )
    means = np.where(np.isnan(means), -np.inf, means)
    rounded = [-float(f"{mean:.12g}") for mean in means]
    return rankdata(rounded, method="min").astype(np.int32)


def _refit(
    model: BanachEstimator,
    data: tuple[Any, ...],
    candidates: Candidates,
    best: Any,
    progress: Progress,
) -> tuple[BanachEstimator, list[Fit], NDArray[np.object_]]:
    """Return the best candidate on all rows, its fits, and each one's alpha there."""
    alphas = np.empty(candidates.shape, dtype=object)
    X, y, sample_weight = data
    stages = trainings(model, X, y, sample_weight, candidates.ps)
    for j, (at_p, training) in enumerate(stages):
        for k, regularizer in enumerate(candidates.regularizers):
            member = with_params(at_p, regularizer=regularizer)
            grid = strength_grid(member, training, candidates.alphas)
            unknown = grid[0][0].on_path and _has_own_scale(regularizer)
            path = walk(member, training, grid) if unknown else None
            for i, strengths in enumerate(grid):
                alphas[i, j, k] = alpha_of(path[i] if path else strengths)
            if (j, k) == best[1:]:
                with progress.task("refit", 1, len(training.tasks)) as solving:
                    fits = (
                        path[best[0]]
                        if path
                        else member._solve(training, grid[best[0]], solving)
                    )
                winner = fitted(member, training, fits)
    return winner, fits, alphas


def _has_own_scale(regularizer: Any) -> bool:
    """Tell whether only the solution shows which alpha a point of the path has."""
    phi = as_regularizer(regularizer)
    return phi.scalable and not phi.squared


def _results(
    candidates: Candidates, alphas: NDArray[np.object_], scores: Vector
) -> dict[str, Any]:
    """Return ``cv_results_``, in the order and with the keys of ``GridSearchCV``."""
    params = [
        {
            "alpha": alphas[i, j, k],
            "p": candidates.ps[j],
            "regularizer": candidates.regularizers[k],
        }
        for i, j, k in np.ndindex(candidates.shape)
    ]
    scores = scores.reshape(len(scores), -1)
    typical = [gmean(a) if np.ndim(a := each["alpha"]) else a for each in params]
    return {
        "param_alpha": np.array(typical),
        "param_p": np.array([each["p"] for each in params]),
        "param_regularizer": [each["regularizer"] for each in params],
        "params": params,
        **{f"split{number}_test_score": row for number, row in enumerate(scores)},
        "mean_test_score": scores.mean(axis=0),
        "std_test_score": scores.std(axis=0),
        "rank_test_score": _ranks(scores.mean(axis=0)),
    }
