"""Scoring every candidate of a search on one split of the rows."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from sklearn_rkbs._backend.arrays import Array, Indices, Vector, take, to_host
from sklearn_rkbs._backend.threads import spans
from sklearn_rkbs._fit.sample import Fit
from sklearn_rkbs._solver import Certificate
from sklearn_rkbs._tuning.paths import (
    fitted,
    strength_grid,
    trainings,
    walk,
    with_params,
)
from sklearn_rkbs.estimators._base import BanachEstimator, Training

# Candidates are evaluated together while their coefficients have this many entries.
_JOINT_ENTRIES = 2**22


@dataclass(frozen=True)
class Candidates:
    """Every combination of a strength, an exponent and a regularizer."""

    alphas: int | list[float]
    ps: list[float]
    regularizers: list[Any]

    @property
    def shape(self) -> tuple[int, int, int]:
        """How many there are of each."""
        count = self.alphas if isinstance(self.alphas, int) else len(self.alphas)
        return count, len(self.ps), len(self.regularizers)


@dataclass(frozen=True)
class Table:
    """Validated inputs, with the targets and weights as the user gave them."""

    X: Array
    y: Vector
    weights: Vector | None

    def part(self, rows: Indices, columns: Indices | None) -> "Table":
        """Return some rows; of a kernel matrix, some columns too."""
        weights = None if self.weights is None else self.weights[rows]
        return Table(take(take(self.X, rows), columns, axis=1), self.y[rows], weights)


def score_fold(
    model: BanachEstimator,
    table: Table,
    split: tuple[Indices, Indices],
    candidates: Candidates,
    scorer: Callable[..., float],
) -> tuple[Vector, list[Certificate]]:
    """Return the scores, of shape ``candidates.shape``, and the fits' certificates.

    The measure and every automatic value come from the training part alone.
    """
    columns = split[0] if model._is_precomputed() else None
    train, test = (table.part(rows, columns) for rows in split)
    scores, certificates, previous = np.empty(candidates.shape), [], None
    stages = trainings(model, train.X, train.y, train.weights, candidates.ps)
    for j, (at_p, training) in enumerate(stages):
        # A single component is the same space at every p.
        if training.sample is previous and len(training.sample.active) == 1:
            scores[:, j] = scores[:, j - 1]
            continue
        previous = training.sample
        for k, regularizer in enumerate(candidates.regularizers):
            member = with_params(at_p, regularizer=regularizer)
            grid = strength_grid(member, training, candidates.alphas)
            path = walk(member, training, grid)
            ready = _ready_models(member, training, path, test.X)
            scores[:, j, k] = [scorer(each, test.X, test.y) for each in ready]
            certificates += [_certificate(fit) for fits in path for fit in fits]
    return scores, certificates


def _ready_models(
    model: BanachEstimator, training: Training, path: list[list[Fit]], X: Array
) -> Iterator[BanachEstimator]:
    """Yield each fitted model of a path, with its outputs on X already known."""
    # Scores are taken on the host, wherever X is.
    model = with_params(model, _move_beside=lambda X: None)
    entries = len(training.tasks) * (len(training.y) + X.shape[0])
    for span in spans(len(path), _JOINT_ENTRIES // entries):
        models = [fitted(model, training, fits) for fits in path[span]]
        outputs = _joined(models, training, path[span])._outputs(X)
        for each, values in zip(models, np.hsplit(outputs, len(models)), strict=True):
            yield with_params(each, _predicted=partial(_recall, each, X, values))


def _joined(
    models: list[BanachEstimator], training: Training, path: list[list[Fit]]
) -> BanachEstimator:
    """Return a model with the outputs of all, which cost one pass over the kernel."""
    if len(models) == 1:
        return models[0]
    joint = copy.copy(models[0])
    fits = [fit for each in path for fit in joint._complete(training, each)]
    runs = served = None
    if is_classifier(joint) and hasattr(joint.function_, "served"):
        runs, step = training.rows.y[:, 0].astype(np.intp), len(joint._offsets)
        served = np.hstack(
            [joint.function_.served + i * step for i in range(len(models))]
        )
    joint.function_ = training.sample.expansion(fits, runs, served)
    joint._offsets = np.concatenate([to_host(model._offsets) for model in models])
    return joint


def _recall(
    model: BanachEstimator, known: Array, values: Vector, X: Any, finish: Any, _: str
) -> Vector:
    """Stand in for ``model._predicted``. A scorer may also ask about other inputs."""
    return finish(values.copy()) if X is known else model._outputs(X, finish)


def _certificate(fit: Fit) -> Certificate:
    return Certificate(fit.alpha, fit.objective, fit.gap, fit.n_iter, fit.status)
