"""The cross-validated fit that the three ``CV`` estimators share."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from inspect import signature
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.metrics import check_scoring, d2_pinball_score, make_scorer
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    process_routing,
)
from sklearn.utils.parallel import Parallel

from sklearn_rkbs._backend.arrays import Vector
from sklearn_rkbs._checks import warn
from sklearn_rkbs._fit.choose import choose, settle
from sklearn_rkbs._fit.progress import Progress
from sklearn_rkbs._fit.publish import Model
from sklearn_rkbs._fit.read import Settings, read
from sklearn_rkbs._losses import LossChoice
from sklearn_rkbs._tuning.folds import Candidates
from sklearn_rkbs._tuning.paths import (
    DECADES,
    check_alphas,
    check_values,
)
from sklearn_rkbs._tuning.search import Validation, cross_validate, refit
from sklearn_rkbs.estimators._base import KernelMachine
from sklearn_rkbs.regularizers import as_regularizer

# A learned measure comes with weights and a strength that are nearly the best, so a
# wide search is worth its time only on few rows.
_WIDE_GRID = Candidates(13, [2.0, 1.5, 1.2, 1.0], [], DECADES)
_NARROW_GRID, _FEW_ROWS = Candidates(5, [2.0], [], 1), 500


class BanachSearch(KernelMachine):
    """Scores the candidates on each fold, then becomes the best, fitted on all rows."""

    alphas: Any
    ps: Any
    regularizers: Any
    cv: Any
    scoring: Any

    #: The estimator whose alpha, p and regularizer are searched.
    _searched: ClassVar[type[KernelMachine]]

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
        return self._fit(X, y, sample_weight, **params)

    def _stages(
        self, X: Any, y: Any, sample_weight: Any, progress: Progress, **params: Any
    ) -> Model:
        settings = self._settings()
        data = read(self, settings, X, y, sample_weight)
        narrow = self._learns_kernel() and data.problem_rows > _FEW_ROWS
        candidates = self._candidates(_NARROW_GRID if narrow else _WIDE_GRID)
        settings, table = settle(data, settings), data.table
        if np.any(np.equal(candidates.alphas, 0)):
            # A fold would name conflicting rows by their places in the fold.
            choose(data, replace(settings, alpha=0.0))
        validation = self._validation(settings, table.weights, params)
        # The default score is the accuracy, which needs no sigmoids.
        for_folds = replace(
            settings, calibrate=settings.calibrate and bool(self.scoring)
        )
        scores = cross_validate(
            self._plain_model(), for_folds, table, candidates, validation, progress
        )
        result, alphas = refit(data, settings, scores, progress)
        model = self._publish(result).beside(table.X, y)
        model = model.adding(**scores.attributes(alphas))
        return replace(model, certificates=[*scores.certificates, *result.fits])

    def _settings(self) -> Settings:
        return self._plain_model()._settings()

    def get_metadata_routing(self) -> MetadataRouter:
        """Return how ``fit`` passes metadata on to the splitter and the scorer.

        Returns
        -------
        routing : MetadataRouter
            The splitter's and the scorer's requests, and the estimator's own.
        """
        router = super().get_metadata_routing()
        router.add(
            splitter=self.cv if hasattr(self.cv, "split") else None,
            method_mapping=MethodMapping().add(caller="fit", callee="split"),
        )
        return router.add(
            scorer=self.scoring if callable(self.scoring) else None,
            method_mapping=MethodMapping().add(caller="fit", callee="score"),
        )

    def _candidates(self, default: Candidates) -> Candidates:
        regularizers = self.regularizers
        listed = isinstance(regularizers, Sequence | np.ndarray)
        if isinstance(regularizers, str) or not (listed and len(regularizers)):
            raise ValueError(
                "regularizers must be a nonempty list, such as ['squared', 'linear'], "
                f"got {regularizers!r}."
            )
        for regularizer in regularizers:
            as_regularizer(regularizer)
        grid = replace(default, regularizers=list(regularizers))
        if not (isinstance(self.ps, str) and self.ps == "auto"):
            grid = replace(grid, ps=check_values(self.ps, "ps", at_least=1))
        if isinstance(self.alphas, str) and self.alphas == "auto":
            return grid
        return replace(grid, alphas=check_alphas(self.alphas), decades=DECADES)

    def _plain_model(self) -> KernelMachine:
        """Return the searched estimator, with the parameters that are not searched."""
        params, names = (
            self.get_params(deep=False),
            signature(self._searched).parameters,
        )
        return self._searched(**{k: v for k, v in params.items() if k in names})

    def _validation(
        self, settings: Settings, weights: Vector | None, params: Any
    ) -> Validation:
        scorer = self._scorer(settings.loss)
        for_splitter, for_scorer = self._route(scorer, weights, params)
        parallel = Parallel(self.n_jobs, verbose=10 * bool(self.verbose))
        return Validation(self.cv, for_splitter, scorer, for_scorer, parallel)

    def _scorer(self, loss: LossChoice) -> Callable[..., float]:
        if isinstance(self.scoring, list | tuple | set | dict):
            raise ValueError(
                f"scoring must be one name or one callable, got {self.scoring!r}."
            )
        # R^2 would favour whichever candidate misses the quantile toward the mean.
        if self.scoring is None and loss.level is not None:
            return make_scorer(d2_pinball_score, alpha=loss.level)
        return check_scoring(self, self.scoring) if self.scoring else _own_score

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
            warn(
                f"scoring={self.scoring!r} takes no sample_weight, so the fits are "
                "weighted but their scores are not."
            )
            return split, {}
        return split, weighted


def _own_score(model: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    return float(model.score(X, y, sample_weight))


def _takes_weights(scorer: Any) -> bool:
    if hasattr(scorer, "get_metadata_routing"):
        return "sample_weight" in scorer.get_metadata_routing().score.requests
    return "sample_weight" in signature(scorer).parameters
