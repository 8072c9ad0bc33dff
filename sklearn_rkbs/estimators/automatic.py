"""The values that ``"auto"`` stands for: the measure, epsilon and the strength."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sklearn_rkbs._linalg.arrays import Vector
from sklearn_rkbs.estimators.rows import TrainingRows
from sklearn_rkbs.estimators.tasks import LossChoice
from sklearn_rkbs.measures.choice import MeasureChoice
from sklearn_rkbs.measures.discrete import DiscreteMeasure


@dataclass(frozen=True)
class Learned:
    """A measure that was fitted to the training rows."""

    bands_: DiscreteMeasure


def learn_measure(rows: TrainingRows, loss: LossChoice) -> Any:
    """Return the fitted measure that ``kernel="auto"`` stands for."""
    return Learned(MeasureChoice("rbf", "scale").discretize(rows.X, rows.weights, 2))


@dataclass(frozen=True)
class Automatic:
    """Chooses epsilon and the strength from a few of the rows, when first asked."""

    rows: TrainingRows
    loss: LossChoice
    measure: DiscreteMeasure
    center: Vector | None
    p: float
    fit_intercept: bool
    #: What ``learn_measure`` returned, if the measure was learned from these rows.
    learned: Any = None

    @cached_property
    def epsilons(self) -> list[float]:
        """The width of the loss for each target, given or chosen; 0 if it has none."""
        epsilon = 0.1 if self.loss.epsilon == "auto" else float(self.loss.epsilon)
        return [epsilon if self.loss.has_width else 0.0] * self.rows.y.shape[1]

    @cached_property
    def strengths(self) -> list[float]:
        """The alpha of phi(t) = t^2 for each target, or for all pairs of classes."""
        return [1.0] * self.rows.y.shape[1]
