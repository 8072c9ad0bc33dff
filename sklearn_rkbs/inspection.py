"""Plots of a fitted measure and of a search. Only ``plot`` needs matplotlib."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from sklearn_rkbs._backend.arrays import Vector
from sklearn_rkbs._checks import check_number
from sklearn_rkbs.estimators._influence import influential_rows
from sklearn_rkbs.estimators.cv._selection import BanachSearch
from sklearn_rkbs.measures.discrete import Inputs, Nodes

__all__ = ["SearchDisplay", "SpectrumDisplay", "influential_rows"]

# Dollar signs and underscores in a name that the user chose are not mathematics.
_PLAIN_TEXT = {"parse_math": False, "usetex": False}


class SpectrumDisplay:
    """How a fit weighs the components of its measure.

    The fitted function uses the kernel sum_k eta_k K_k. The plot shows eta beside the
    measure's own weights w, both scaled to sum to 1. They agree at p = 2; a smaller p
    moves eta onto the components that the data needs. Nodes are drawn against their
    frequency, and bands or inputs as bars.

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
    ) -> None:
        self.eta = np.asarray(eta)
        self.weights = np.asarray(weights)
        self.frequencies = None if frequencies is None else np.asarray(frequencies)
        self.labels = labels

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
        frequencies = None
        if isinstance(measure, Nodes):
            frequencies = np.linalg.norm(measure.frequencies, axis=1)
        elif labels is None:
            labels = _component_names(estimator)
        return cls(
            eta=shares.mean(axis=0) if problem is None else shares[problem],
            weights=_shares(weights),
            frequencies=frequencies,
            labels=labels,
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
        self.ax_ = _axes(ax)
        self.figure_ = self.ax_.figure
        style = {"label": "fitted", **kwargs}
        if self.frequencies is None:
            self._draw_bars(max_bars, style)
        else:
            self._draw_stems(self.frequencies, style)
        _legend(self.ax_, [self.eta_artist_, self.weights_artist_])
        return self

    def _draw_stems(self, frequencies: Vector, style: dict[str, Any]) -> None:
        self.eta_artist_ = self.ax_.vlines(frequencies, 0, self.eta, **style)
        (self.weights_artist_,) = self.ax_.plot(
            frequencies, self.weights, "k.", markersize=2, label="measure"
        )
        self.ax_.set(xlabel="Angular frequency", ylabel="Share of the weight")

    def _draw_bars(self, count: int, style: dict[str, Any]) -> None:
        shown = np.argsort(-self.eta, kind="stable")[:count][::-1]
        places = np.arange(len(shown))
        self.eta_artist_ = self.ax_.barh(places, self.eta[shown], **style)
        (self.weights_artist_,) = self.ax_.plot(
            self.weights[shown], places, "k|", markersize=10, label="measure"
        )
        names = list(range(len(self.eta)) if self.labels is None else self.labels)
        self.ax_.set_yticks(places, [str(names[k]) for k in shown], **_PLAIN_TEXT)
        part = f" ({count} largest of {len(self.eta)})" * (count < len(self.eta))
        self.ax_.set_xlabel(f"Share of the weight{part}")


class SearchDisplay:
    """Cross-validation scores against alpha, with a curve for each p.

    Parameters
    ----------
    alphas : array-like of shape (n_alphas, n_ps)
        The strengths of each curve.
    ps : array-like of shape (n_ps,)
        The exponents.
    scores : array-like of shape (n_splits, n_alphas, n_ps)
        The validation scores.
    score_name : str, default="Score"
        The label of the vertical axis.

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    lines_ : list of matplotlib Artists
        The mean score, for each p.
    fill_between_ : list of matplotlib Artists
        One standard deviation over the splits to each side, for each p.
    best_ : matplotlib Artist
        The mark on the best mean score.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_rkbs import BanachSVCCV
    >>> from sklearn_rkbs.inspection import SearchDisplay
    >>> X, y = load_iris(return_X_y=True)
    >>> search = BanachSVCCV(3, ps=[2, 1.5], kernel="linear").fit(X, y)
    >>> SearchDisplay.from_estimator(search).scores.shape
    (5, 3, 2)
    """

    def __init__(
        self,
        *,
        alphas: ArrayLike,
        ps: ArrayLike,
        scores: ArrayLike,
        score_name: str = "Score",
    ) -> None:
        self.alphas = np.asarray(alphas)
        self.ps = np.asarray(ps)
        self.scores = np.asarray(scores)
        self.score_name = score_name

    @classmethod
    def from_estimator(
        cls,
        estimator: BanachSearch,
        *,
        regularizer: Any = None,
        score_name: str | None = None,
        ax: Any = None,
        **kwargs: Any,
    ) -> Self:
        """Plot the scores of a fitted search.

        Parameters
        ----------
        estimator : BanachKernelRidgeCV, BanachRegressorCV or BanachSVCCV
            Fitted.
        regularizer : str, Power, Ivanov or callable, default=None
            Which of its ``regularizers`` to show; by default the best.
        score_name : str, default=None
            The label of the vertical axis; by default from its ``scoring``.
        ax : matplotlib Axes, default=None
            Where to draw; by default a new figure.
        **kwargs : dict
            The style of the curves.

        Returns
        -------
        display : SearchDisplay
        """
        if not isinstance(estimator, BanachSearch):
            raise TypeError(
                "estimator must be a BanachKernelRidgeCV, BanachRegressorCV or "
                f"BanachSVCCV, got {type(estimator).__name__}."
            )
        check_is_fitted(estimator)
        results, shape = estimator.cv_results_, estimator._grid_shape
        phis = results["param_regularizer"][: shape[2]]
        k = _position(
            estimator.regularizer_ if regularizer is None else regularizer, phis
        )
        scores = [results[f"split{i}_test_score"] for i in range(estimator.n_splits_)]
        if score_name is None:
            named = isinstance(estimator.scoring, str)
            score_name = estimator.scoring if named else "Score"
        return cls(
            alphas=results["param_alpha"].reshape(shape)[..., k],
            ps=results["param_p"].reshape(shape)[0, :, k],
            scores=np.reshape(scores, (-1, *shape))[..., k],
            score_name=score_name,
        ).plot(ax, **kwargs)

    def plot(self, ax: Any = None, **kwargs: Any) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default a new figure.
        **kwargs : dict
            The style of the curves.

        Returns
        -------
        display : SearchDisplay
        """
        self.ax_ = ax = _axes(ax)
        self.figure_, self.lines_, self.fill_between_ = ax.figure, [], []
        means, deviations = self.scores.mean(axis=0), self.scores.std(axis=0)
        for j, p in enumerate(self.ps):
            order = np.argsort(self.alphas[:, j])
            x, y, std = (each[order, j] for each in (self.alphas, means, deviations))
            (line,) = ax.plot(x, y, **{"marker": ".", "label": f"p = {p:g}", **kwargs})
            self.lines_.append(line)
            shade = {"color": line.get_color(), "alpha": 0.12, "linewidth": 0}
            self.fill_between_.append(ax.fill_between(x, y - std, y + std, **shade))
        best = np.nanargmax(means)
        (self.best_,) = ax.plot(
            self.alphas.flat[best], means.flat[best], "k*", markersize=11, label="best"
        )
        if self.alphas.all():
            ax.set_xscale("log")
        else:  # A logarithmic axis would drop alpha = 0.
            ax.set_xscale(
                "symlog", linthresh=self.alphas[self.alphas > 0].min(initial=1)
            )
        ax.set_xlabel("alpha")
        ax.set_ylabel(self.score_name, **_PLAIN_TEXT)
        _legend(ax, [*self.lines_, self.best_])
        return self


def _axes(ax: Any) -> Any:
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("Plots need matplotlib: pip install matplotlib.") from error
    return pyplot.subplots(layout="constrained")[1]


def _legend(ax: Any, artists: list[Any]) -> None:
    labels = [artist.get_label() for artist in artists]
    for text in ax.legend(artists, labels).get_texts():
        text.set(**_PLAIN_TEXT)


def _shares(weights: Vector) -> Vector:
    return weights / weights.sum(axis=-1, keepdims=True)


def _component_names(estimator: Any) -> list[str]:
    measure = estimator.measure_
    if isinstance(measure, Inputs):
        names = getattr(estimator, "feature_names_in_", None)
        return [f"x{k}" if names is None else names[k] for k in measure.columns]
    return [
        f"{k}: {getattr(kernel, '__name__', type(kernel).__name__)}"
        for k, kernel in enumerate(measure.kernels)
    ]


def _position(regularizer: Any, listed: list[Any]) -> int:
    """Find a regularizer in a list; equal parameters make the same regularizer."""
    names = list(map(repr, listed))
    if repr(regularizer) not in names:
        raise ValueError(f"regularizer must be one of {listed}, got {regularizer!r}.")
    return names.index(repr(regularizer))
