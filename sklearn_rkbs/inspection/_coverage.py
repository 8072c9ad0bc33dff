"""The calibration plot of a regressor's intervals."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array

from sklearn_rkbs._backend.arrays import to_host
from sklearn_rkbs._checks import check_levels
from sklearn_rkbs._fit.rows import check_weights
from sklearn_rkbs.inspection._drawing import add_legend, axes

_LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_REFERENCE = "Perfectly calibrated"


class CoverageDisplay:
    """The calibration of intervals: their coverage against its nominal level.

    A curve below the diagonal means that the intervals are too narrow.

    Parameters
    ----------
    levels : array-like of shape (n_levels,)
        The nominal coverages.
    coverage : array-like of shape (n_levels,)
        The share of rows inside each interval.
    name : str, default=None
        The curve's name in the legend.

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    line_ : matplotlib Artist
        The curve.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn_rkbs import BanachKernelRidge
    >>> from sklearn_rkbs.inspection import CoverageDisplay
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = BanachKernelRidge(kernel="linear").fit(X[:250], y[:250])
    >>> display = CoverageDisplay.from_estimator(model, X[250:], y[250:], levels=[0.9])
    >>> display.coverage.round(1)
    array([0.9])
    """

    def __init__(
        self, *, levels: ArrayLike, coverage: ArrayLike, name: str | None = None
    ) -> None:
        self.levels = np.asarray(levels)
        self.coverage = np.asarray(coverage)
        self.name = name

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: ArrayLike,
        y: ArrayLike,
        *,
        levels: ArrayLike = _LEVELS,
        sample_weight: ArrayLike | None = None,
        name: str | None = None,
        ax: Any = None,
        **kwargs: Any,
    ) -> Self:
        """Plot the coverage of a fitted regressor's intervals.

        Parameters
        ----------
        estimator : estimator
            A fitted regressor with ``predict_quantiles``, or a pipeline ending in one.
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows that it was not fitted to.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Their targets. Several are pooled.
        levels : array-like of shape (n_levels,), default=(0.1, ..., 0.9, 0.95, 0.99)
            The nominal coverages, strictly between 0 and 1.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row counts.
        name : str, default=None
            The curve's name in the legend; by default that of the regressor's class.
        ax : matplotlib Axes, default=None
            Where to draw; by default a new figure.
        **kwargs : dict
            The style of the curve.

        Returns
        -------
        display : CoverageDisplay
        """
        while isinstance(estimator, Pipeline):
            X = estimator[:-1].transform(X) if len(estimator) > 1 else X
            estimator = estimator[-1]
        if not hasattr(estimator, "predict_quantiles"):
            raise TypeError(
                f"{type(estimator).__name__} has no predict_quantiles. Pass its "
                "intervals to from_predictions; of a GridSearchCV, its best_estimator_."
            )
        ends = 0.5 + np.outer(check_levels(levels, "levels"), [-0.5, 0.5])
        quantiles = to_host(estimator.predict_quantiles(X, ends.ravel()))
        return cls.from_predictions(
            y,
            quantiles.reshape(*quantiles.shape[:-1], -1, 2),
            levels=levels,
            sample_weight=sample_weight,
            name=type(estimator).__name__ if name is None else name,
            ax=ax,
            **kwargs,
        )

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike,
        intervals: ArrayLike,
        *,
        levels: ArrayLike,
        sample_weight: ArrayLike | None = None,
        name: str | None = None,
        ax: Any = None,
        **kwargs: Any,
    ) -> Self:
        """Plot the coverage of given intervals, from any model.

        Parameters
        ----------
        y_true : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets. Several are pooled.
        intervals : array-like of shape ``(*y_true.shape, n_levels, 2)``
            The lower and the upper end at each level. Both count as inside.
        levels : array-like of shape (n_levels,)
            The nominal coverages, strictly between 0 and 1.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row counts.
        name : str, default=None
            The curve's name in the legend.
        ax : matplotlib Axes, default=None
            Where to draw; by default a new figure.
        **kwargs : dict
            The style of the curve.

        Returns
        -------
        display : CoverageDisplay
        """
        levels, ends = check_levels(levels, "levels"), np.asarray(intervals, float)
        y = to_host(check_array(y_true, ensure_2d=False, input_name="y_true"))
        y = y[:, 0] if y.shape[1:] == (1,) and ends.ndim == 3 else y
        if ends.shape != (expected := (*y.shape, len(levels), 2)):
            raise ValueError(
                f"Targets of shape {y.shape} need intervals of shape {expected}, got "
                f"{ends.shape}."
            )
        if np.isnan(ends).any():
            raise ValueError("intervals contains NaN.")
        inside = (ends[..., 0] <= y[..., None]) & (y[..., None] <= ends[..., 1])
        shares = inside.reshape(len(y), -1, len(levels)).mean(axis=1)
        coverage = np.average(shares, 0, check_weights(sample_weight, len(y)))
        return cls(levels=levels, coverage=coverage, name=name).plot(ax, **kwargs)

    def plot(self, ax: Any = None, *, name: str | None = None, **kwargs: Any) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default a new figure.
        name : str, default=None
            The curve's name in the legend; by default the display's own.
        **kwargs : dict
            The style of the curve.

        Returns
        -------
        display : CoverageDisplay
        """
        self.ax_ = ax = axes(ax)
        self.figure_, order = ax.figure, np.argsort(self.levels)
        if _REFERENCE not in [line.get_label() for line in ax.lines]:
            ax.plot([0, 1], [0, 1], "k:", label=_REFERENCE)
        style = {"marker": "o", "label": name or self.name or "Intervals", **kwargs}
        (self.line_,) = ax.plot(self.levels[order], self.coverage[order], **style)
        ax.set(xlabel="Nominal coverage", ylabel="Share of rows inside")
        # Earlier curves on these axes stay in the legend.
        named = [each for each in ax.lines[:-1] if each.get_label()[:1] != "_"]
        add_legend(ax, [*named, self.line_])
        return self
