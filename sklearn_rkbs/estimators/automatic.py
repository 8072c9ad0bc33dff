"""The values that ``"auto"`` stands for: the measure, epsilon and the strength."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sklearn_rkbs._linalg.arrays import Vector
from sklearn_rkbs.estimators.rows import TrainingRows
from sklearn_rkbs.estimators.subsample import Subsample, choose_rows
from sklearn_rkbs.estimators.tasks import LossChoice
from sklearn_rkbs.measures.discrete import DiscreteMeasure
from sklearn_rkbs.measures.learned import LearnedMeasure

_LEARNING_ROWS = 30_000


@dataclass(frozen=True)
class Learned:
    """The bands that were fitted to the training rows, and the ridge that suits them."""

    bands_: DiscreteMeasure
    noise_: float


def learn_measure(
    rows: TrainingRows, loss: LossChoice, random_state: Any = 0
) -> Learned:
    """Return the fitted measure that ``kernel="auto"`` stands for."""
    labels = rows.y[:, 0] if loss.classifies else None
    chosen = choose_rows(len(rows.y), _LEARNING_ROWS, labels)
    part = Subsample.of(rows, chosen, loss.classifies)
    learned = LearnedMeasure(random_state).fit(part.X, part.y, part.weights)
    return Learned(learned.bands_, learned.noise_ * part.unit)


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
        ridge = self.learned.noise_ if self.learned else 1.0
        return [ridge / 2 if self.loss.classifies else ridge] * self.rows.y.shape[1]
