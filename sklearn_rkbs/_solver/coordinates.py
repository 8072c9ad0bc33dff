"""Dual coordinate descent on sparse features (Hsieh et al., 2008; Yu et al., 2011).

A step moves one row's dual variable, and costs as much as that row has entries. The
intercept is the multiplier of sum(a) = 0, which an augmented Lagrangian enforces.
"""

import math
from functools import partial

import numba
import numpy as np
from scipy.special import expit

from sklearn_rkbs._backend.arrays import TINY, Indices, Vector
from sklearn_rkbs._linalg.compiled import compiled
from sklearn_rkbs._linalg.sparse import SparseGram
from sklearn_rkbs._losses import BoxLoss
from sklearn_rkbs._solver.problem import State, Subproblem
from sklearn_rkbs._solver.smo import directional_slopes

# The price of an imbalance, as a share of a row's own curvature. More would shorten
# every step, and less would slow the intercept.
_PRICE = 0.1
# A round sweeps its rows until it has cost about this many passes over all of them,
# and more when progress is slow.
_ROUND_PASSES, _MOST_SWEEPS = 4, 60
# Rows that are left out of a round hold at most about this share of the gap.
_NEGLIGIBLE = 0.03
# Newton's method takes over once this many rounds have not halved the gap.
_PATIENCE = 20
# A last step along the tangent squares an error of this size in a row's margin.
_MARGIN_ERROR, _MOST_MARGIN_STEPS = 0.02, 60


def descend(sub: Subproblem, state: State) -> tuple[State, bool]:
    """Improve the state, and tell whether it reached the goal."""
    loss, gram, factor = sub.problem.loss, sub.gram, sub.factor
    assert isinstance(gram, SparseGram)  # The table of methods sees to that.
    # The log loss has the box of the hinge.
    ends = loss.targets * loss.weights
    box = loss.box or BoxLoss(
        loss.targets, loss.weights, np.minimum(ends, 0), np.maximum(ends, 0)
    )
    ridge = np.zeros(gram.size) if box.ridge is None else box.ridge
    paired, rng = sub.problem.has_plain_intercept, np.random.default_rng(0)
    price = paired * _PRICE * (factor * gram.mean_diagonal + ridge.mean())
    matrix, _, less = gram.roots
    features = matrix.indptr, matrix.indices, matrix.data, less, matrix.shape[1]
    quadratic = factor, price, np.maximum(factor * gram.diagonal + price, TINY)
    terms = loss.logistic, box.targets, box.lower, box.upper, float(box.epsilon), ridge
    best, least, marked, idle = state, np.inf, np.inf, 0
    while True:
        gap, goal = sub.progress(state)
        if gap <= goal:
            return state, True
        if gap < least:
            best, least = state, gap
        marked, idle = (gap, 0) if gap < marked / 2 else (marked, idle + 1)
        if idle > _PATIENCE:
            return best, False
        a, z = state.a.copy(), state.values + state.offsets.sum()
        if loss.logistic:  # A row far from the boundary hardly adds to the gap.
            sizes = np.maximum(np.abs(a), box.weights * expit(-box.targets * z))
            rows = np.flatnonzero(sizes > _NEGLIGIBLE * gap / len(a))
        else:
            rows = _unsettled(z - box.targets + ridge * a, a, box)
        steps = _ROUND_PASSES * (1 + idle) * len(a)
        count = min(steps // max(len(rows), 1), _MOST_SWEEPS)
        order = rng.permuted(np.tile(rows, (count, 1)), axis=1)
        shift = _sweep(*features, *quadratic, *terms, order, z, a)
        a = sub.problem.feasible(_balanced(a, box) if paired else a)
        values = state.values + factor * gram.multiply(a - state.a)
        state = State(a, values, state.offsets + shift)


def _unsettled(slopes: Vector, a: Vector, loss: BoxLoss) -> Indices:
    """Return the rows that the next sweeps may move."""
    box = loss.lower, loss.upper, float(loss.epsilon)
    rising, falling, *_ = directional_slopes(slopes, a, *box)
    violations = np.maximum(-rising, falling)
    return np.flatnonzero(violations >= -max(violations.max(), 0))


def _balanced(a: Vector, loss: BoxLoss) -> Vector:
    """Take the imbalance out of the free rows, so that the others stay at bounds."""
    room = np.minimum(np.minimum(a - loss.lower, loss.upper - a), np.abs(a))
    return a - room * np.clip(a.sum() / (room.sum() or 1.0), -1, 1)


@numba.njit(error_model="numpy")
def _logistic_share(without: float, pull: float, margin: float) -> float:
    """Return expit(-m) at the m with ``m = without + pull * expit(-m)``.

    The equation is convex on one side of m = 0 and concave on the other, so Newton's
    method converges once it is kept on the side of the root.
    """
    side = 1.0 if without + pull / 2 > 0 else -1.0
    for _ in range(_MOST_MARGIN_STEPS):
        margin = side * max(side * margin, 0.0)
        share = 1 / (1 + math.exp(margin))
        error, slope = without + pull * share - margin, share * (1 - share)
        step = error / (1 + pull * slope)
        if abs(error) <= _MARGIN_ERROR:
            return share - step * slope
        margin += step
    return share


@partial(compiled, reordered=True)
def _sweep(
    starts: Indices,
    columns: Indices,
    entries: Vector,
    less: Vector,
    width: int,
    factor: float,
    price: float,
    curvatures: Vector,
    logistic: bool,
    targets: Vector,
    lower: Vector,
    upper: Vector,
    epsilon: float,
    ridge: Vector,
    order: Indices,
    z: Vector,
    a: Vector,
) -> float:
    """Step along each row in ``order``, in place, and return the intercept's move."""
    moved, moved_less, imbalance, shift = np.zeros(width), 0.0, a.sum(), 0.0
    for rows in order:
        for i in rows:
            at, row = columns[starts[i] : starts[i + 1]], entries[starts[i] :]
            product = -less[i] * moved_less
            for k in range(at.size):
                product += row[k] * moved[np.uintp(at[k])]
            now = z[i] + factor * product + shift + price * imbalance
            y, without = targets[i], now - curvatures[i] * a[i]
            if logistic:
                weight = upper[i] - lower[i]
                pull = curvatures[i] * weight
                wanted = y * weight * _logistic_share(y * without, pull, y * now)
            else:
                excess = y - without - min(max(y - without, -epsilon), epsilon)
                wanted = excess / (curvatures[i] + ridge[i])
                wanted = min(max(wanted, lower[i]), upper[i])
            step, a[i] = wanted - a[i], wanted
            if step:
                for k in range(at.size):
                    moved[np.uintp(at[k])] += step * row[k]
                moved_less += step * less[i]
                imbalance += step
        shift += price * imbalance
    return shift
