"""Evaluating the fitted functions, in chunks, where the inputs are."""

import copy
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from sklearn_rkbs._backend.arrays import (
    Array,
    Vector,
    is_dask,
    like,
    on_host,
    take,
    to_host,
    with_precision,
)
from sklearn_rkbs._backend.threads import spans
from sklearn_rkbs._fit.inputs import (
    beside,
    check_same_device,
    map_lazily,
    validate_inputs,
)
from sklearn_rkbs._fit.rows import canonical
from sklearn_rkbs.measures.discrete import Bands, Inputs
from sklearn_rkbs.measures.kernels import Precomputed
from sklearn_rkbs.spaces.expansions import Expansion, FeatureExpansion

# Predictions go through in chunks of about this many entries.
_CHUNK_ENTRIES = 2**22


class Predictor(BaseEstimator):
    """The part of an estimator that needs only its functions and their intercepts."""

    function_: Expansion
    n_features_in_: int
    _offsets: Array

    def _intercepts(self) -> Vector:
        """Return the intercepts for uncentred inputs."""
        function = self.function_
        if not isinstance(function, FeatureExpansion) or function.center is None:
            return self._offsets
        if not isinstance(function.measure, Inputs):
            return self._offsets
        return self._offsets - function.center[function.measure.columns] @ function.coef

    def _move_beside(self, X: Array) -> None:
        """Move the fitted arrays to X's device, as scikit-learn's convention asks."""
        if on_host(X):
            return
        parameters = self.get_params(deep=False)
        for name, value in vars(self).items():
            if name not in parameters and isinstance(value, np.ndarray):
                setattr(self, name, beside(value, X))

    def _predicted(self, X: ArrayLike, finish: Any, method: str) -> Array:
        """Return the result of a public method where X is; for Dask, lazily."""
        check_is_fitted(self)
        check_same_device(X, self._offsets, f"{type(self).__name__}.{method}")
        if is_dask(X):
            return self._checked_outputs(validate_inputs(self, X), finish)
        return beside(self._outputs(X, finish), X)

    def _outputs(self, X: ArrayLike, finish: Any = None) -> Vector:
        """Return f + b for each problem, passed through ``finish`` chunk by chunk."""
        return np.asarray(self._checked_outputs(validate_inputs(self, X), finish))

    def _checked_outputs(self, X: Array, finish: Any) -> Array:
        if is_dask(X):
            return self._lazy_outputs(X, finish)
        offsets, parts = to_host(self._offsets), []
        step = _CHUNK_ENTRIES // max(len(offsets), min(X.shape[1], 2000), 16)
        for span in spans(X.shape[0], step):
            rows = with_precision(take(X, span), single=False)
            values = self._evaluate(canonical(rows)) + offsets
            parts.append(values if finish is None else finish(values))
        return np.concatenate(parts)

    def _lazy_outputs(self, X: Array, finish: Any) -> Array:
        """Return a Dask array that a later fit or ``set_params`` cannot change."""
        # The memo makes the copy stand for the estimator in whatever is bound to it.
        outputs = partial(self._checked_outputs, finish=finish)
        outputs = copy.deepcopy(outputs, {id(self): copy.copy(self)})
        values = np.zeros((1, self._offsets.shape[0]))
        return map_lazily(X, outputs, values if finish is None else finish(values))

    def _evaluate(self, X: Array) -> Vector:
        function = self.function_
        bands = function.measure
        if isinstance(bands, Bands) and isinstance(bands.kernels[0], Precomputed):
            function = copy.copy(function)
            function.measure, X = Bands([Precomputed(X)]), row_numbers(X)
        return function(X)


def row_numbers(X: Array) -> Array:
    """Return what stands for the rows of a precomputed kernel matrix."""
    return like(np.arange(X.shape[0])[:, None], with_precision(X[:0, :], single=False))
