"""The plot of a fitted measure."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from sklearn_rkbs._backend.arrays import Vector
from sklearn_rkbs._checks import check_number
from sklearn_rkbs.inspection._drawing import PLAIN_TEXT, add_legend, axes
from sklearn_rkbs.inspection._lines import band_label, period_labels
from sklearn_rkbs.measures.discrete import Inputs, Nodes


class SpectrumDisplay:
    """How a fit weighs the components of its measure.

    The fitted function uses the kernel sum_k eta_k K_k. The plot shows eta beside the
    measure's own weights w, both scaled to sum to 1. They agree at p = 2; a smaller p
    moves eta onto the components that the data needs. Nodes are drawn against their
    frequency, and bands or inputs as bars. Cycles are labelled with their periods.

    Parameters
    ----------
    eta : array-like of shape (n_components,)
        The fitted share of each component.
    weights : array-like of shape (n_components,)
        Its share of the measure.
    frequencies : array-like of shape (n_components,), default=None
        Where to draw each node. None draws bars.
    labels : sequence of str, default=None
        The name of each bar; its number by default.
    periods : dict, default=None
        Text to write above the nodes, by angular frequency.

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    eta_artist_, weights_artist_ : matplotlib Artist
        The stems or bars of ``eta``, and the marks of ``weights``.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_rkbs import BanachKernelRidge
    >>> from sklearn_rkbs.inspection import SpectrumDisplay
    >>> t = np.arange(60.0)[:, None]
    >>> model = BanachKernelRidge(1.0, kernel="sinc", gamma=3.0, p=1.2)
    >>> display = SpectrumDisplay.from_estimator(model.fit(t, np.sin(2 * t[:, 0])))
    >>> float(display.frequencies[display.eta.argmax()].round(1))
    2.0
    """

    def __init__(
        self,
        *,
        eta: ArrayLike,
        weights: ArrayLike,
        frequencies: ArrayLike | None = None,
        labels: Sequence[str] | None = None,
        periods: dict[float, str] | None = None,
    ) -> None:
        self.eta = np.asarray(eta)
        self.weights = np.asarray(weights)
        self.frequencies = None if frequencies is None else np.asarray(frequencies)
        self.labels = labels
        self.periods = periods

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        *,
        problem: int | None = None,
        labels: Sequence[str] | None = None,
        ax: Any = None,
        max_bars: int = 20,
        **kwargs: Any,
    ) -> Self:
        """Plot the measure of a fitted estimator.

        Parameters
        ----------
        estimator : estimator
            A fitted estimator with a ``measure_``. A node is drawn at the length of
            its angular frequency.
        problem : int, default=None
            The target or pair of classes to show; by default their mean.
        labels : sequence of str, default=None
            A name for each band or input; by default its kernel or feature name.
        ax : matplotlib Axes, default=None
            Where to draw; by default a new figure.
        max_bars : int, default=20
            How many of the largest bars to draw.
        **kwargs : dict
            The style of the stems or bars.

        Returns
        -------
        display : SpectrumDisplay
        """
        check_is_fitted(estimator)
        if not hasattr(estimator, "measure_"):
            raise TypeError(
                f"{type(estimator).__name__} has no measure_. Of a pipeline, pass the "
                "last step; of a GridSearchCV, its best_estimator_."
            )
        measure = estimator.measure_
        shares, weights = _shares(np.atleast_2d(measure.eta_)), measure.masses()
        if problem is not None:
            check_number(
                problem, "problem", at_least=0, below=len(shares), integer=True
            )
        frequencies = periods = None
        if isinstance(measure, Nodes):
            frequencies = np.linalg.norm(measure.frequencies, axis=1)
            periods = period_labels(estimator, problem or 0)
        elif labels is None:
            labels = _component_names(estimator)
        return cls(
            eta=shares.mean(axis=0) if problem is None else shares[problem],
            weights=_shares(weights),
            frequencies=frequencies,
            labels=labels,
            periods=periods,
        ).plot(ax, max_bars=max_bars, **kwargs)

    def plot(self, ax: Any = None, *, max_bars: int = 20, **kwargs: Any) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default a new figure.
        max_bars : int, default=20
            How many of the largest bars to draw.
        **kwargs : dict
            The style of the stems or bars.

        Returns
        -------
        display : SpectrumDisplay
        """
        check_number(max_bars, "max_bars", at_least=1, integer=True)
        if self.labels is not None and self.frequencies is not None:
            raise ValueError("labels name bars, but nodes are drawn by frequency.")
        if self.labels is not None and len(self.labels) != len(self.eta):
            raise ValueError(
                f"labels has {len(self.labels)} entries for {len(self.eta)} components."
            )
        self.ax_ = axes(ax)
        self.figure_ = self.ax_.figure
        style = {"label": "fitted", **kwargs}
        if self.frequencies is None:
            self._draw_bars(max_bars, style)
        else:
            self._draw_stems(self.frequencies, style)
        add_legend(self.ax_, [self.eta_artist_, self.weights_artist_])
        return self

    def _draw_stems(self, frequencies: Vector, style: dict[str, Any]) -> None:
        self.eta_artist_ = self.ax_.vlines(frequencies, 0, self.eta, **style)
        (self.weights_artist_,) = self.ax_.plot(
            frequencies, self.weights, "k.", markersize=2, label="measure"
        )
        for frequency, text in (self.periods or {}).items():
            place = {"xycoords": ("data", "axes fraction"), "ha": "right", "va": "top"}
            self.ax_.annotate(text, (frequency, 0.98), rotation=90, **place)
        self.ax_.set(xlabel="Angular frequency", ylabel="Share of the weight")

    def _draw_bars(self, count: int, style: dict[str, Any]) -> None:
        shown = np.argsort(-self.eta, kind="stable")[:count][::-1]
        places = np.arange(len(shown))
        self.eta_artist_ = self.ax_.barh(places, self.eta[shown], **style)
        (self.weights_artist_,) = self.ax_.plot(
            self.weights[shown], places, "k|", markersize=10, label="measure"
        )
        names = list(range(len(self.eta)) if self.labels is None else self.labels)
        self.ax_.set_yticks(places, [str(names[k]) for k in shown], **PLAIN_TEXT)
        part = f" ({count} largest of {len(self.eta)})" * (count < len(self.eta))
        self.ax_.set_xlabel(f"Share of the weight{part}")


def _shares(weights: Vector) -> Vector:
    return weights / weights.sum(axis=-1, keepdims=True)


def _component_names(estimator: Any) -> list[str]:
    measure = estimator.measure_
    if isinstance(measure, Inputs):
        names = getattr(estimator, "feature_names_in_", None)
        return [f"x{k}" if names is None else names[k] for k in measure.columns]
    return [
        f"{k}: {band_label(estimator, kernel)}"
        for k, kernel in enumerate(measure.kernels)
    ]
