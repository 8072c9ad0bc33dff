"""The methods of a fitted regressor that say how far off it may be."""

import copy
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from sklearn_rkbs._backend.arrays import Array, is_dask, on_host, to_host
from sklearn_rkbs._checks import check_levels, check_number
from sklearn_rkbs._columns import Schema
from sklearn_rkbs._fit.error_bars.bars import ErrorBars
from sklearn_rkbs._fit.error_bars.process import Regression
from sklearn_rkbs._fit.inputs import (
    beside,
    check_same_device,
    host_rows,
    validate_inputs,
)
from sklearn_rkbs._fit.read import Settings, Table, merge
from sklearn_rkbs._fit.rows import canonical
from sklearn_rkbs._fit.sample import Fit
from sklearn_rkbs.estimators._importance import importances
from sklearn_rkbs.regularizers import as_regularizer
from sklearn_rkbs.spaces.expansions import Expansion

# Rough importances are enough to share out the variance at values that are new.
_SHUFFLED_ROWS = 64
# Each fit makes a new ``function_``, and its error bars go when it does. No estimator
# holds them, so they are never stored.
_KNOWN: WeakKeyDictionary[Expansion, ErrorBars] = WeakKeyDictionary()


class ErrorBarsMixin:
    """Error bars, which cost nothing until they are first asked for."""

    def predict_quantiles(self: Any, X: ArrayLike, quantiles: ArrayLike) -> Array:
        """Predict quantiles of a new observation. They never cross.

        They follow the size and the skew of held-out errors. To find those, the first
        call after ``fit`` repeats the fit on at most 10 folds.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The inputs.
        quantiles : array-like of shape (n_quantiles,)
            The levels, strictly between 0 and 1, in any order.

        Returns
        -------
        y : ndarray of shape (n_samples, n_quantiles)
            With several targets, of shape (n_samples, n_targets, n_quantiles).
        """
        levels = check_levels(quantiles, "quantiles")
        bars, X = self._error_bars(X, "predict_quantiles")
        return self._by_target(bars.quantiles(X, levels))

    def predict_interval(self: Any, X: ArrayLike, coverage: float = 0.9) -> Array:
        """Predict an interval for a new observation, with equal tails on either side.

        Its ends are those of :meth:`predict_quantiles`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The inputs.
        coverage : float, default=0.9
            The share of new rows that it is to hold, strictly between 0 and 1.

        Returns
        -------
        interval : ndarray of shape (n_samples, 2) or (n_samples, n_targets, 2)
            The lower and the upper end.
        """
        check_number(coverage, "coverage", above=0, below=1)
        bars, X = self._error_bars(X, "predict_interval")
        levels = 0.5 + np.array([-0.5, 0.5]) * float(coverage)
        return self._by_target(bars.quantiles(X, levels))

    def sample_y(
        self: Any, X: ArrayLike, n_samples: int = 1, random_state: Any = 0
    ) -> Array:
        """Draw new observations from the Gaussian process of ``return_cov``.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_rows, n_features)
            The inputs.
        n_samples : int, default=1
            How many draws, each of all the rows together.
        random_state : int, RandomState instance or None, default=0
            Seeds the draws.

        Returns
        -------
        y : ndarray of shape (n_rows, n_samples) or (n_rows, n_targets, n_samples)
            The draws. Targets are independent.
        """
        check_number(n_samples, "n_samples", at_least=1, integer=True)
        rng = check_random_state(random_state)
        bars, X = self._error_bars(X, "sample_y")
        variances, axes = np.linalg.eigh(np.moveaxis(bars.covariance(X), 2, 0))
        normals = rng.standard_normal((*variances.shape, n_samples))
        draws = axes @ (np.sqrt(np.maximum(variances, 0))[:, :, None] * normals)
        return self._by_target(bars.mean(X)[:, :, None] + draws.swapaxes(0, 1))

    def _with_error_bars(
        self: Any, X: ArrayLike, return_std: bool, return_cov: bool
    ) -> tuple[Array, Array]:
        if return_std and return_cov:  # The error that GaussianProcessRegressor raises.
            raise RuntimeError("Ask for return_std or return_cov, not both.")
        bars, X = self._error_bars(X, "return_std" if return_std else "return_cov")
        if return_std:
            found = bars.prediction(X)
            outputs = found.mean, found.scale()
        else:
            outputs = bars.mean(X), bars.covariance(X)
        mean, spread = map(self._shape_outputs, outputs)
        return beside(mean, self._offsets), beside(spread, self._offsets)

    def _by_target(self: Any, values: Array) -> Array:
        """Return values of shape (n_rows, n_targets, k) as a public method does."""
        return beside(values[:, 0] if self._flat else values, self._offsets)

    def _error_bars(self: Any, X: Any, name: str) -> tuple[ErrorBars, Array]:
        """Return the error bars of the fit, and X as they read it."""
        check_is_fitted(self)
        self._check_inputs(name, ValueError)
        if "_training" not in vars(self):
            raise ValueError(
                f"{name} needs a refit: this model was stored by a release that did "
                "not keep its training targets. Fit it again."
            )
        if not self._training:
            raise ValueError(
                f"{name} needs the training rows, which a fit does not keep of a Dask "
                "array or a large mapped file. Fit on rows in memory."
            )
        if is_dask(X):
            raise ValueError(f"{name} needs X in memory, not in a Dask collection.")
        check_same_device(X, self._offsets, f"{type(self).__name__}.predict")
        X = canonical(host_rows(validate_inputs(self, X), slice(None)))
        if (bars := _KNOWN.get(self.function_)) is None:
            bars = _KNOWN.setdefault(self.function_, self._new_error_bars())
        return bars, X

    def _new_error_bars(self: Any) -> ErrorBars:
        settings, table = self._fitted_settings(), self._training_table()
        rows, fits = merge(table, settings).rows, [Fit(**each) for each in self._fits]
        function, offsets = self.function_, to_host(self._offsets)
        model = Regression(
            rows, table.schema, settings, self.measure_, function, offsets, fits
        )
        # Wide sparse input does not level off until a whole range past its own.
        if not settings.measure.takes_raw_input or sparse.issparse(rows.X):
            return ErrorBars(model, None)
        X, shares, spreads = (self._profile[k] for k in ("X", "shares", "spreads"))
        found = importances(
            function, offsets, self._divergence, X, shares, spreads, _SHUFFLED_ROWS
        )
        return ErrorBars(model, found)

    def _fitted_settings(self: Any) -> Settings:
        """Return the fit's parameters, with what a search or the data chose."""
        fitted, as_fitted = vars(self), copy.copy(self)
        vars(as_fitted).update(self._parameters_of_fit)
        settings = as_fitted._settings()
        loss = replace(settings.loss, name=fitted.get("loss_", settings.loss.name))
        settings = replace(
            settings, p=self.p_, loss=loss, loss_is_open=False, p_is_open=False
        )
        if "regularizer_" not in fitted:
            return settings
        alphas = [fields["alpha"] for fields in self._fits]
        regularizer = as_regularizer(self.regularizer_)
        return replace(settings, alpha=alphas, regularizer=regularizer)

    def _training_table(self: Any) -> Table:
        """Return the rows of the fit on the host, in some order."""
        kept = self._training
        parts = [self.support_vectors_, kept["X"]] if "X" in kept else [self.X_fit_]
        X, *others = (part if on_host(part) else to_host(part) for part in parts)
        if others:
            X = (sparse.vstack if sparse.issparse(X) else np.vstack)([X, *others])
        return Table(X, kept["y"], kept["weights"], Schema.of(self))
