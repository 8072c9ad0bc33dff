"""How far a fit is from the characterization equation, and from a finer space's fit."""

from collections.abc import Callable

import numpy as np

from sklearn_rkbs._backend.arrays import Array, Vector
from sklearn_rkbs._solver import Penalty, Problem, fit_offsets, typical_diagonal
from sklearn_rkbs.regularizers import JUST_OUTSIDE, Regularizer

# A penalty this far above the largest multiplier acts as a constraint.
_AMPLE = 1e3
# Enough points for a root mean square to a few percent.
_MIDPOINTS = 1000
# Relative to its values, a function that varies less is constant up to rounding.
_CONSTANT = 1e-12


def equation_residual(
    problem: Problem,
    regularizer: Regularizer,
    alpha: float,
    *,
    dual_coef: Vector,
    values: Vector,
    offsets: Vector,
    norm: float,
    strength: float,
) -> float:
    """Return the relative residual of Theorem 8 of Zhang and Zhang.

    That is the dual norm of sum_j L_j'(z_j) (observation j) + alpha phi' f* / ||f||,
    over that of the first sum at f = 0; or the imbalance of the slopes along an
    unpenalised term, if that is greater. ``values`` are the observations of f.
    """

    def size(a: Vector) -> float:
        return problem.space.element(a, problem.space.lift(a)).dual_norm

    if norm == 0:
        slope = size(fit_offsets(problem).a)
        return (
            max(1 - alpha * regularizer.derivative(0.0) / slope, 0.0) if slope else 0.0
        )
    loss, base = problem.loss, problem.design @ offsets
    if regularizer.scalable:  # At a kink, one function has many strengths.
        strength = alpha * regularizer.derivative(norm) / (2 * norm) or strength
    own = 2 * strength * dual_coef
    smoothing = 0.0 if loss.smooth else typical_diagonal(problem) / (2 * strength)

    def residual(anchor: Vector, penalty: Vector) -> float:
        # At a kink, take the subgradient that a proximal step from the anchor finds.
        slopes, first = (
            loss.response(z, anchor, smoothing)[0] for z in (base + values, base)
        )
        error = size(slopes - penalty) / (max(size(first), size(penalty)) or 1.0)
        totals = np.abs(first) @ np.abs(np.asarray(problem.design))
        imbalance = np.abs(slopes @ problem.design) / np.where(totals > 0, totals, 1)
        return float(imbalance.max(initial=error))

    # On the boundary of a ball every slope is a subgradient of phi; inside, only 0.
    if regularizer.derivative(JUST_OUTSIDE * norm) > 0:
        return residual(own, own)
    return min(residual(anchor, 0 * own) for anchor in (own, 0 * own))


def ample_penalty(dual_coef: Vector, strength: float) -> Penalty:
    """Return a penalty that makes a fit's exact rows constraints."""
    largest = float(np.abs(dual_coef).max())
    return Penalty(_AMPLE * strength * largest if largest else 1.0)


def midpoints(points: Array) -> Array:
    """Return points halfway between random pairs of rows, where no fit is pinned."""
    rng = np.random.default_rng(0)
    first, second = rng.integers(points.shape[0], size=(2, _MIDPOINTS))
    return (points[first] + points[second]) / 2


def relative_change(
    coarse: Callable[[Array], Array], fine: Callable[[Array], Array], X: Array
) -> Array:
    """Return the root mean square change, over the standard deviation of ``fine``."""
    values = fine(X)
    change = np.sqrt(np.mean(np.abs(coarse(X) - values) ** 2, axis=0))
    scale = np.maximum(values.std(axis=0), _CONSTANT * np.abs(values).max(axis=0))
    return change / np.where(scale > 0, scale, 1)
