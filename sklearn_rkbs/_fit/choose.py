"""The second stage: the loss, the measure, and a strength for each problem."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sklearn_rkbs._backend.arrays import Vector
from sklearn_rkbs._checks import check_number
from sklearn_rkbs._fit.automatic.cycles import learn_with_cycles
from sklearn_rkbs._fit.automatic.repeats import split_repeats
from sklearn_rkbs._fit.automatic.strength import Automatic
from sklearn_rkbs._fit.read import Data, Settings
from sklearn_rkbs._fit.rows import TrainingRows
from sklearn_rkbs._fit.sample import Sample
from sklearn_rkbs._fit.tasks import Task
from sklearn_rkbs._fit.warm import WarmStart
from sklearn_rkbs._losses import LossChoice
from sklearn_rkbs._outliers import at_majority
from sklearn_rkbs._solver import Strength
from sklearn_rkbs.exceptions import ConflictError
from sklearn_rkbs.measures._choice import center_of
from sklearn_rkbs.measures.discrete import Bands, DiscreteMeasure, Inputs
from sklearn_rkbs.measures.kernels import Precomputed
from sklearn_rkbs.regularizers import Regularizer

# A learned measure has its weights tuned at p = 2. A smaller p gains under 1% on that,
# for three times the solver's work, which matters above so many rows in all problems.
_SMALL_JOB = 2000
# With less noise than this, the rounding of the bands' shares would exceed the errors.
_NOISELESS = 1e-9


@dataclass(frozen=True)
class Plan:
    """The problems to solve, with nothing left open."""

    data: Data
    settings: Settings
    #: The rows of the problems: under the squared error, one for each distinct input.
    rows: TrainingRows
    sample: Sample
    #: The width of the loss for each target.
    epsilons: list[float]
    tasks: list[Task]
    strengths: list[Strength]
    #: What the automatic values come from; None if they were all given.
    automatic: Automatic | None = None

    @property
    def deviations(self) -> Vector:
        """How far each of the user's targets is from that of the row it went into."""
        deviations = self.data.y - self.rows.y[self.rows.positions]
        return deviations * (self.data.weights > 0)[:, None]

    @property
    def rows_of_a_pair(self) -> int:
        """The mean for a pair of classes among several; 0 if there are no such."""
        return sum(len(t.rows) for t in self.tasks if t.rows is not None) // len(
            self.tasks
        )

    def conflict(self, rows: Any) -> ConflictError:
        """Return the error for some of these rows, which names the user's own."""
        return ConflictError(np.flatnonzero(np.isin(self.rows.positions, rows)))


def choose(data: Data, settings: Settings, start: WarmStart | None = None) -> Plan:
    """Settle whatever the parameters leave open."""
    p_is_open, settings = settings.p_is_open, settle(data, settings)
    choice, loss, targets = settings.measure, settings.loss, data.targets
    rows = data.rows.pooled() if loss.squared else data.rows
    schema = data.table.schema
    observations = split_repeats(data.rows, targets.sample_weights(data.rows), schema)
    learned = None
    if choice.name == "auto":
        kept = start.learned(rows, loss, schema) if start else None
        learned = kept or learn_with_cycles(
            observations, loss, schema, choice.random_state
        )
        choice = replace(choice, kernel=learned.bands)
        noiseless = learned.noise < _NOISELESS * observations.weights.mean()
        if p_is_open and noiseless and isinstance(settings.alpha, str):
            settings = replace(settings, p=2.0)
    # How the targets split equal inputs must not show, even in the rounding.
    inputs = rows if loss.classifies else rows.pooled()
    measure = choice.discretize(inputs.X, targets.sample_weights(inputs), settings.p)
    if settings.precomputed:
        measure = Bands([Precomputed(data.table.X)])
    center = _center(measure, inputs, settings)
    noise = learned.noise if learned else 0.0
    smooth = loss.squared or loss.gives_odds
    size = targets.largest_task(rows)
    reduced = choice.reduce(measure, rows.X, rows.weights, size, noise, smooth)
    sample = Sample(reduced, rows.X, center)
    automatic = Automatic(
        observations, loss, measure, center, settings.p, settings.fit_intercept, learned
    )
    return _completed(Plan(data, settings, rows, sample, [], [], [], automatic))


def settle(data: Data, settings: Settings) -> Settings:
    """Return the settings with the loss and the p that "auto" means for this data."""
    rows, loss, p = data.rows, settings.loss, settings.p
    if settings.p_is_open and data.problem_rows > _SMALL_JOB:
        p = 2.0
    # A loss that resists outliers would predict little but the commonest value.
    if settings.loss_is_open and at_majority(rows.y, rows.weights).any():
        loss = LossChoice("squared_error")
    return replace(settings, loss=loss, loss_is_open=False, p=p, p_is_open=False)


def with_p(plan: Plan, p: float) -> Plan:
    """Return the plan at another p, with the same measure where that can be."""
    settings, rows = replace(plan.settings, p=p), plan.rows
    # At p = 2 a Fourier measure has a closed form.
    crosses = (p == 2) != (plan.settings.p == 2)
    if crosses and settings.measure.fourier(rows.X, rows.weights) is not None:
        return choose(plan.data, settings)
    assert plan.automatic is not None
    automatic = replace(plan.automatic, p=p)
    return _completed(replace(plan, settings=settings, automatic=automatic))


def with_penalty(plan: Plan, alpha: Any, regularizer: Regularizer) -> Plan:
    """Return the plan with other values of those two parameters."""
    settings = replace(plan.settings, alpha=alpha, regularizer=regularizer)
    plan = replace(plan, settings=settings)
    return replace(plan, strengths=_strengths(plan))


def as_fitted(
    data: Data,
    settings: Settings,
    measure: DiscreteMeasure,
    epsilons: list[float],
    strengths: list[Strength],
) -> Plan:
    """Return the plan of an earlier fit, from what that chose."""
    rows = data.rows.pooled() if settings.loss.squared else data.rows
    if settings.precomputed:
        measure = Bands([Precomputed(data.table.X)])
    sample = Sample(measure, rows.X, _center(measure, rows, settings))
    tasks = data.targets.tasks(rows, settings.loss, epsilons, settings.fit_intercept)
    return Plan(data, settings, rows, sample, epsilons, tasks, strengths)


def check_zero_alpha(loss: LossChoice, regularizer: Regularizer) -> None:
    """Raise if alpha=0, the least norm at a loss of 0, has no meaning."""
    if not loss.reaches_zero:
        raise ValueError(
            f"alpha=0 asks for a loss of 0, which loss={loss.name!r} never reaches. "
            'Use a positive alpha or a finite C, or loss="hinge" for the hard margin.'
        )
    if not regularizer.scalable:
        raise ValueError("alpha=0 means interpolation, which Ivanov's bound excludes.")


def _center(
    measure: DiscreteMeasure, rows: TrainingRows, settings: Settings
) -> Vector | None:
    # Centring keeps digits. It changes a linear function by a constant, so there it
    # needs an intercept.
    centred = settings.fit_intercept or not isinstance(measure, Inputs)
    centred &= not isinstance(measure, Bands)  # Kernels have their own.
    return center_of(rows.X, rows.weights) if centred else None


def _completed(plan: Plan) -> Plan:
    """Fill in what depends on p: the widths, the tasks and their strengths."""
    assert plan.automatic is not None
    settings, epsilons = plan.settings, plan.automatic.epsilons
    tasks = plan.data.targets.tasks(
        plan.rows, settings.loss, epsilons, settings.fit_intercept
    )
    plan = replace(plan, epsilons=epsilons, tasks=tasks)
    return replace(plan, strengths=_strengths(plan))


def _strengths(plan: Plan) -> list[Strength]:
    settings, count = plan.settings, len(plan.tasks)
    if isinstance(settings.alpha, str):
        assert plan.automatic is not None
        values = plan.automatic.strengths
        return [Strength(v, on_path=True) for v in values] * (count // len(values))
    alphas = np.ravel(settings.alpha).tolist()
    for alpha in alphas:
        check_number(alpha, "alpha", at_least=0, words=["auto"])
    if len(alphas) not in (1, count):
        raise ValueError(
            f"alpha has {len(alphas)} entries for {count} problems. Give one, or one "
            "for each target or pair of classes. To search over them, pass them as the "
            "alphas of a CV estimator."
        )
    if 0 in alphas:
        check_zero_alpha(settings.loss, settings.regularizer)
        if (conflicts := plan.deviations.any(axis=1)).any():
            raise plan.conflict(plan.rows.positions[conflicts])
    return [Strength(float(alpha)) for alpha in alphas] * (count // len(alphas))
