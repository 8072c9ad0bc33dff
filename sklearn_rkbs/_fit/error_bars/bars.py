"""All the error bars of one fitted regression."""

import copy
import threading
from dataclasses import replace

import numpy as np
from scipy import sparse

from sklearn_rkbs._backend.arrays import Array, Vector, dense
from sklearn_rkbs._fit.error_bars.beyond import Beyond
from sklearn_rkbs._fit.error_bars.process import Process, Regression, processes
from sklearn_rkbs._fit.evaluate import evaluate
from sklearn_rkbs._outliers import root_mean_square


class ErrorBars:
    """Computes each part once, at its first use. The last axis is that of the targets.

    It does not keep the fitted function alive, so that can be its key in a weak cache.
    """

    def __init__(self, model: Regression, beyond: Beyond | None) -> None:
        self._model = replace(model, function=copy.copy(model.function))
        self._beyond, self._lock = beyond, threading.Lock()
        self._known_processes: list[Process] = []
        y, weights = model.rows.y, model.rows.weights
        self._spreads = root_mean_square(y - weights @ y / weights.sum(), weights)

    def mean(self, X: Array) -> Vector:
        """Return the predictions."""
        return evaluate(self._model.function, self._model.offsets, X)

    def deviation(self, X: Array) -> Vector:
        """Return the standard deviation of a new observation at each row."""
        X = self._like_training(X)
        variances = [each.variance(X) + each.noise for each in self._processes()]
        return np.hypot(np.sqrt(variances).T, self._far_deviation(X))

    def covariance(self, X: Array) -> Vector:
        """Return the covariance of new observations at each pair of rows."""
        X = self._like_training(X)
        out = np.stack([each.covariance(X) for each in self._processes()], axis=2)
        if self._beyond is not None:
            terms = self._beyond.terms(X)
            out += (terms @ terms.T)[:, :, None] * self._spreads**2
        return out

    def _far_deviation(self, X: Array) -> Vector:
        if self._beyond is None:
            return np.zeros((X.shape[0], len(self._spreads)))
        return np.outer(np.linalg.norm(self._beyond.terms(X), axis=1), self._spreads)

    def _processes(self) -> list[Process]:
        with self._lock:
            if not self._known_processes:
                self._known_processes = processes(self._model)
        return self._known_processes

    def _like_training(self, X: Array) -> Array:
        return sparse.csr_array(X) if sparse.issparse(self._model.rows.X) else dense(X)
