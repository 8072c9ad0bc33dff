"""The strength by held-out loss on the path, where no leave-one-out formula holds."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from sklearn_rkbs._backend.arrays import ROUNDOFF, Vector
from sklearn_rkbs._solver import (
    Iterate,
    Options,
    Problem,
    Strength,
    WarmPath,
    fit_offsets,
)
from sklearn_rkbs.regularizers import Power

# The strength falls by this factor a step, and by at most this one in all.
_STEP, _RANGE = 3.0, 1e-10
# The fits only have to rank the strengths.
_ROUGH = Options(tol=3e-3, max_iter=30)
# Those that count signs of the dual vector need more: in a rough one, rounding decides.
_FINE = Options(tol=1e-6, max_iter=30)
# A fit has moved once its loss falls by this share. One that stands still this far down
# the path has reached the end.
_MOVED, _FLAT = 1e-3, 1e-3
# A held-out loss is clearly better or clearly worse from these factors on.
_BETTER, _WORSE = 0.98, 1.05
# Steps without a better score that end the search: before any clear gain, and after.
_PATIENCE = 4, 2
# A step that cuts the fitted loss to this share, for no clear gain, has fitted noise.
_OVERFIT = 0.75
# A fit is exact once its loss is this share of the held-out one, or of a constant's.
_EXACT = 1e-2, 1e-9
# A tail may hold this much more than its share of the rows.
_EXCESS = 0.13
# Even a fit that removes little of the loss may fall short, so that search starts
# higher.
_HEADROOM = _STEP**3
# A dual coefficient below this share of its bound counts as 0.
_NEGLIGIBLE = 1e-3


class Fold(NamedTuple):
    """A problem on some of the observations, and how a solution does on the others."""

    problem: Problem
    #: Gives the loss and the errors there.
    score: Callable[[Iterate], tuple[float, Vector]]


class Validated(NamedTuple):
    """A strength, its losses summed over the folds, and the first fold's solution."""

    strength: float
    fitted: float
    score: float
    errors: Vector
    point: Iterate


def first_strength(problem: Problem) -> float:
    """Return one at which f removes a little of the loss; 0 if it can remove none."""
    if not problem.scale > 0:
        return 0.0
    point, space = fit_offsets(problem), problem.space
    # If the offsets can do all that f can, the slope is what rounding leaves of a sum.
    sizes = np.abs(point.a)
    rounding = ROUNDOFF * space.element(sizes, space.lift(sizes)).dual_norm
    slope = point.element.dual_norm
    return slope**2 / problem.scale if slope > rounding else 0.0


def validate(
    folds: list[Fold], first: float, disparity: float = 1.0, least: float = 0.0
) -> list[Validated]:
    """Return points of falling strength, up to a little past the best held-out loss.

    ``disparity`` is the ratio of the largest input's variance to the smallest's.
    """
    found: list[Validated] = []
    best, worse, patience = math.inf, 0, _PATIENCE[0]
    for each in _descend(folds, first, disparity, least):
        found.append(each)
        if each.score < best:
            # Until something has been learned, a rise may be a large, useless column.
            if each.score < _BETTER * best < math.inf:
                patience = _PATIENCE[1]
            best, worse = each.score, 0
        elif (worse := worse + 1 + (each.score > _WORSE * best)) >= patience:
            break
    return found


def covering_strength(problem: Problem, level: float, least: float) -> float:
    """Return the least strength, from ``least`` up, at which a quantile holds anew.

    A fit passes through many of its rows, and so covers fewer new ones. Leaving a row
    out puts it beyond the fit exactly if its coefficient points that way, so one fit
    gives the leave-one-out coverage.
    """
    weights, path = problem.loss.weights, WarmPath(problem)
    shares = weights / weights.sum()
    tail, side = min(level, 1 - level), np.sign(level - 0.5)
    allowed = (1 + _EXCESS) * tail + shares @ shares
    strength, excess = _HEADROOM * first_strength(problem), math.nan
    while strength > least / _STEP:
        a = path.advance(Strength(strength), Power(2), _FINE).point.a
        beyond = side * a / weights > _NEGLIGIBLE * tail
        before, excess = excess, float(shares @ beyond) - allowed
        if excess > 0:
            back = 0.0 if math.isnan(before) else excess / (excess - before)
            return max(strength * _STEP**back, least)
        strength /= _STEP
    return least


def _descend(
    folds: list[Fold], first: float, disparity: float, least: float
) -> Iterator[Validated]:
    """Yield points of ever less strength, as long as the path leads anywhere new."""
    paths = [WarmPath(fold.problem) for fold in folds]
    strength, last, last_score = max(first, least), math.inf, math.inf
    while strength >= max(_RANGE * first / disparity, least):
        found = [path.advance(Strength(strength), Power(2), _ROUGH) for path in paths]
        fitted = sum(each.objective - strength * each.point.norm**2 for each in found)
        scored = [
            fold.score(each.point) for fold, each in zip(folds, found, strict=True)
        ]
        score = sum(loss for loss, _ in scored)
        if moved := fitted < (1 - _MOVED) * last:
            errors = np.concatenate([errors for _, errors in scored])
            yield Validated(strength, fitted, score, errors, found[0].point)
            # The next steps are the dearest.
            overfits = fitted < _OVERFIT * last and score > _BETTER * last_score
            if overfits and strength < first / disparity:
                return
            last, last_score = fitted, score
        # Inputs in very different units make flat stretches, which are not the end.
        elif strength < _FLAT * first / disparity:
            return
        exact = fitted < max(_EXACT[0] * score, _EXACT[1] * folds[0].problem.scale)
        if exact or any(each.status == "stalled" for each in found):
            return
        strength /= _STEP if moved else _STEP**2
