"""All the error bars of one fitted regression."""

import copy
import threading
from dataclasses import replace

import numpy as np
from scipy import sparse

from sklearn_rkbs._backend.arrays import Array, Vector, dense, take
from sklearn_rkbs._fit.automatic.repeats import split_repeats
from sklearn_rkbs._fit.automatic.subsample import Subsample
from sklearn_rkbs._fit.error_bars.beyond import Beyond
from sklearn_rkbs._fit.error_bars.distribution import Distribution, Prediction
from sklearn_rkbs._fit.error_bars.held_out import folds, refits
from sklearn_rkbs._fit.error_bars.process import Process, Regression, processes
from sklearn_rkbs._fit.evaluate import evaluate
from sklearn_rkbs._outliers import root_mean_square
from sklearn_rkbs.measures.discrete import Bands
from sklearn_rkbs.measures.landmarks import Landmarks

# A fold needs two rows to show a spread, beside the one that it leaves out.
_FEWEST_ROWS = 3
# A fold that leaves out the one odd target finds no noise. It gets this share of ours.
_LEAST_DEVIATION = 0.5


class ErrorBars:
    """Computes each part once, at its first use.

    It does not keep the fitted function alive, so that can be its key in a weak cache.
    ``importances`` are those of the inputs, if the measure was learned.
    """

    def __init__(self, model: Regression, importances: Vector | None) -> None:
        self._model = replace(model, function=copy.copy(model.function))
        self._importances, self._lock = importances, threading.RLock()
        self._known_processes: list[Process] = []
        self._known_distributions: list[Distribution] = []
        rows, self._beyond = model.rows, None
        if importances is not None:
            assert isinstance(model.measure, Bands | Landmarks)
            warp, categorical = model.measure.warp, model.schema.categorical
            self._beyond = Beyond.of(rows.X, warp, importances, categorical)
        center = np.average(rows.y, axis=0, weights=rows.weights)
        self._spreads = root_mean_square(rows.y - center, rows.weights)

    def mean(self, X: Array) -> Vector:
        """Return shape (n_rows, n_targets)."""
        return evaluate(self._model.function, self._model.offsets, X)

    def prediction(self, X: Array) -> Prediction:
        """Return the mean and the deviation of a new observation, in that shape."""
        mean, X = self.mean(X), self._like_training(X)
        near = np.sqrt([each.variance(X) + each.noise for each in self._processes()]).T
        far = np.sqrt(self._beyond.variance(X)) if self._beyond else np.zeros(len(mean))
        return Prediction(mean, near, np.outer(far, self._spreads))

    def covariance(self, X: Array) -> Vector:
        """Return that of new observations, shape (n_rows, n_rows, n_targets)."""
        X = self._like_training(X)
        near = np.stack([each.covariance(X) for each in self._processes()], axis=2)
        if self._beyond is None:
            return near
        return near + self._beyond.covariance(X)[:, :, None] * self._spreads**2

    def quantiles(self, X: Array, levels: Vector) -> Vector:
        """Return shape (n_rows, n_targets, n_levels)."""
        with self._lock:
            if not self._known_distributions:
                self._known_distributions = self._distributions()
        new, X = self.prediction(X), self._like_training(X)
        each = enumerate(self._known_distributions)
        return np.stack(
            [d.quantiles(X, new.column(k), levels) for k, d in each], axis=1
        )

    def _processes(self) -> list[Process]:
        with self._lock:
            if not self._known_processes:
                self._known_processes = processes(self._model)
        return self._known_processes

    def _distributions(self) -> list[Distribution]:
        model = self._model
        rows = split_repeats(model.rows, model.rows.weights, model.schema)
        if len(rows.y) < _FEWEST_ROWS:
            raise ValueError(
                f"Quantiles and intervals need at least {_FEWEST_ROWS} distinct "
                f"training rows, but the fit had {len(rows.y)}."
            )
        held = folds(len(rows.y))
        parts = [
            ErrorBars(refit, self._importances).prediction(take(rows.X, fold))
            for refit, fold in zip(refits(model, rows, held), held, strict=True)
        ]
        mean, near, far = map(np.concatenate, zip(*parts, strict=True))
        least = _LEAST_DEVIATION * np.sqrt([each.noise for each in self._processes()])
        found = Prediction(mean, np.maximum(near, least), far)
        part = Subsample.of(rows, np.concatenate(held), classes=False)
        return [
            Distribution.fit(
                kernel, part.X, part.y[:, k], part.weights, found.column(k)
            )
            for k, kernel in enumerate(model.kernels)
        ]

    def _like_training(self, X: Array) -> Array:
        return sparse.csr_array(X) if sparse.issparse(self._model.rows.X) else dense(X)
