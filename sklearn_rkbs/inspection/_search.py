"""The plot of a search's scores."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from sklearn_rkbs.estimators.cv._selection import BanachSearch
from sklearn_rkbs.inspection._drawing import PLAIN_TEXT, add_legend, axes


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
        self.ax_ = ax = axes(ax)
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
        ax.set_ylabel(self.score_name, **PLAIN_TEXT)
        add_legend(ax, [*self.lines_, self.best_])
        return self


def _position(regularizer: Any, listed: list[Any]) -> int:
    """Find a regularizer in a list; equal parameters make the same regularizer."""
    names = list(map(repr, listed))
    if repr(regularizer) not in names:
        raise ValueError(f"regularizer must be one of {listed}, got {regularizer!r}.")
    return names.index(repr(regularizer))
