"""Short walks down the path of a small problem, where no formula gives a strength."""

import math

import numpy as np

from sklearn_rkbs._backend.arrays import Indices, Vector
from sklearn_rkbs._fit.automatic.leave_one_out import Pilot, favoured
from sklearn_rkbs._fit.sample import Sample
from sklearn_rkbs._losses import Loss, make_loss
from sklearn_rkbs._norms.sampled import SampledElement
from sklearn_rkbs._solver import Iterate, Options, Problem, Strength, solve
from sklearn_rkbs.regularizers import Power

_STRIDE = 4.0


class Walk:
    """Rough fits of some rows of a sample, each started from the last."""

    def __init__(
        self,
        sample: Sample,
        p: float,
        fit_intercept: bool,
        loss: Loss,
        rows: Indices | None = None,
    ) -> None:
        design = np.ones((len(loss.targets), int(fit_intercept)))
        self.problem = Problem(sample.space(p, rows), loss, design)
        self.components, self.rows = sample.components, rows
        self.point: Iterate | None = None

    def to(self, strength: float, tol: float) -> Iterate:
        """Return the fit at this strength."""
        options = Options(tol, max_iter=20)
        self.point = solve(
            self.problem, Power(2), Strength(strength), options, self.point
        ).point
        return self.point

    def predict(self, point: Iterate) -> Vector:
        """Return a fit's values at every row of the sample."""
        assert isinstance(point.element, SampledElement)
        c = np.zeros(self.components.size)
        c[self.rows if self.rows is not None else slice(None)] = point.factor * point.a
        lifted = self.components.lift(c)
        return self.components.values(lifted, point.element.eta) + point.offsets.sum()


def least_error(
    sample: Sample,
    p: float,
    fit_intercept: bool,
    y: Vector,
    weights: Vector,
    least: float,
) -> Pilot:
    """Return the least-squares fit that best predicts every fourth row from the rest.

    No leave-one-out formula holds away from p = 2: a small p picks its components to
    suit the rows that it has seen.
    """
    held = np.arange(len(y)) % 4 == 2
    seen = np.flatnonzero(~held)
    loss = make_loss("squared_error", y[seen], weights[seen])
    walk = Walk(sample, p, fit_intercept, loss, seen)
    strengths, errors, losses = [], [], []
    strength = max(_halving_strength(walk.problem), least)
    while strength >= least:
        strengths.append(strength)
        errors.append(y - walk.predict(walk.to(strength, 1e-2)))
        losses.append(float(weights[held] @ errors[-1][held] ** 2))
        if len(errors) > 2:
            moved = weights[held] @ (errors[-1] - errors[-2])[held] ** 2
            if losses[-1] > 1.15 * min(losses) or moved <= 1e-3 * losses[-1]:
                break
        strength /= _STRIDE
    best = errors[int(np.argmin(losses))] ** 2
    fitted, unseen = (np.average(best[r], weights=weights[r]) for r in (seen, held))
    # The noise lies between the errors at the rows that were seen and at the others.
    noise = float(fitted * unseen) ** 0.25
    return Pilot(favoured(np.array(strengths), np.array(losses), weights[held]), noise)


def honest_quantile(walk: Walk, level: float, least: float) -> float:
    """Return the least strength, from ``least`` up, at which a quantile holds anew.

    A fit passes through many of its rows, and so covers fewer new ones. Leaving a row
    out puts it beyond the fit exactly if its coefficient points that way, so one fit
    gives the leave-one-out coverage.
    """
    weights = walk.problem.loss.weights
    shares = weights / weights.sum()
    tail, side = min(level, 1 - level), np.sign(level - 0.5)
    allowed = 1.1 * tail + shares @ shares
    strength, excess = _halving_strength(walk.problem), math.nan
    while strength > least / _STRIDE:
        pulls = side * walk.to(strength, 1e-3).a / weights
        before, excess = excess, float(shares @ (pulls > 1e-3 * tail)) - allowed
        if excess > 0:
            back = 0.0 if math.isnan(before) else excess / (excess - before)
            return max(strength * _STRIDE**back, least)
        strength /= _STRIDE
    return least


def _halving_strength(problem: Problem) -> float:
    """Return the strength at which ridge fits about half of the targets."""
    loss, space = problem.loss, problem.space
    deviations = loss.targets - problem.design @ problem.first_offsets
    a = loss.weights * deviations
    return space.element(a, space.lift(a)).dual_norm ** 2 / (a @ deviations or 1.0)
