"""Scoring every candidate of a search on one split of the rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sklearn_rkbs._backend.arrays import Array, Indices, Vector
from sklearn_rkbs._backend.threads import spans
from sklearn_rkbs._fit.choose import Plan, choose, with_p, with_penalty
from sklearn_rkbs._fit.evaluate import KnownOutputs, evaluate
from sklearn_rkbs._fit.publish import functions
from sklearn_rkbs._fit.read import Data, Settings, Table, merge
from sklearn_rkbs._fit.sample import Fit
from sklearn_rkbs._fit.solve import Result, solve_path
from sklearn_rkbs._solver import Certificate
from sklearn_rkbs._tuning.paths import (
    Publisher,
    first_alpha,
    fitted_copy,
    strength_grid,
)
from sklearn_rkbs.regularizers import as_regularizer

# Candidates are evaluated together while their coefficients have this many entries.
_JOINT_ENTRIES = 2**22


@dataclass(frozen=True)
class Candidates:
    """Every combination of a strength, an exponent and a regularizer."""

    alphas: int | list[float]
    ps: list[float]
    regularizers: list[Any]
    #: How many powers of ten a count of strengths may reach to each side.
    decades: int

    @property
    def shape(self) -> tuple[int, int, int]:
        """How many there are of each."""
        count = self.alphas if isinstance(self.alphas, int) else len(self.alphas)
        return count, len(self.ps), len(self.regularizers)

    def plans(self, data: Data, settings: Settings) -> Iterator[list[Plan]]:
        """Yield for each p a plan for each regularizer. They share what they can."""
        alpha = first_alpha(self.alphas)
        phis = [as_regularizer(regularizer) for regularizer in self.regularizers]
        plan = choose(data, replace(settings, alpha=alpha, p=self.ps[0]))
        for j, p in enumerate(self.ps):
            plan = with_p(plan, p) if j else plan
            yield [with_penalty(plan, alpha, phi) for phi in phis]


def score_fold(
    estimator: Publisher,
    settings: Settings,
    table: Table,
    split: tuple[Indices, Indices],
    candidates: Candidates,
    scorer: Callable[..., float],
) -> tuple[Vector, list[Certificate]]:
    """Return the scores, of shape ``candidates.shape``, and the fits' certificates.

    The measure and every automatic value come from the training part alone.
    """
    columns = split[0] if settings.precomputed else None
    train, test = (table.part(rows, columns) for rows in split)
    scores, certificates, previous = np.empty(candidates.shape), [], None
    for j, plans in enumerate(candidates.plans(merge(train, settings), settings)):
        # A single component is the same space at every p.
        if (sample := plans[0].sample) is previous and len(sample.active) == 1:
            scores[:, j] = scores[:, j - 1]
            continue
        previous = sample
        for k, plan in enumerate(plans):
            grid = strength_grid(plan, candidates.alphas, candidates.decades)
            path = solve_path(plan, grid, same_nodes=True)  # To be evaluated together.
            params = {"p": candidates.ps[j], "regularizer": candidates.regularizers[k]}
            scores[:, j, k] = [
                scorer(each, test.X, test.y)
                for each in _estimators(estimator, path, test.X, params)
            ]
            certificates += [_certificate(f) for result in path for f in result.fits]
    return scores, certificates


def _estimators(
    estimator: Publisher, path: list[Result], X: Array, params: dict[str, Any]
) -> Iterator[Any]:
    """Yield a fitted estimator for each result, which knows its outputs on X.

    Those of many cost one pass over the kernel. They stay on the host, wherever X is.
    """
    plan = path[0].plan
    entries = len(plan.tasks) * (len(plan.data.y) + X.shape[0])
    for span in spans(len(path), _JOINT_ENTRIES // entries):
        joint = functions(plan, [result.fits for result in path[span]])
        outputs = np.hsplit(np.asarray(evaluate(*joint, X)), len(path[span]))
        for result, values in zip(path[span], outputs, strict=True):
            model = estimator._publish(result).adding(_known=KnownOutputs(X, values))
            yield fitted_copy(estimator, model, **params)


def _certificate(fit: Fit) -> Certificate:
    """Return the little of a fit that is worth sending back from another process."""
    return Certificate(fit.alpha, fit.objective, fit.gap, fit.n_iter, fit.status)
