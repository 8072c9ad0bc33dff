"""The leave-one-out loss of kernel ridge, and its gradient in the kernel matrix.

The marginal likelihood is no guide to a learned warp: it grows without bound as rows
with equal targets are moved together. Errors on rows left out gain nothing from that.
"""

import numpy as np
from scipy.special import softmax

from sklearn_rkbs._backend.arrays import Vector
from sklearn_rkbs._linalg import lapack
from sklearn_rkbs._linalg.compiled import mirror
from sklearn_rkbs._outliers import repair, robust_deviations
from sklearn_rkbs.measures.learned._evidence import precision
from sklearn_rkbs.measures.learned._targets import Targets

# The share of the squared loss in the loss for classes; the rest is the log loss.
_SQUARED_SHARE = 0.55
# An error beyond this many standard deviations marks an outlier.
_OUTLIER = 10.0
# So many rows, about a batch's, show how much of the error is the outliers'.
_SCREENED_ROWS = 400
# The Huber loss turns linear at this many, and takes smaller ones than the last as 0.
_HUBER_WIDTH, _LEAST_DEVIATION = 1.9, 1e-6
# Keeps classes that are already well apart, to this share of their variance, from being
# pushed further.
_APART = 0.1
# The factor from ridge's scores to logits: where it starts, its cap, and Newton's
# steps.
_FIRST_SHARPNESS, _MOST_SHARPNESS, _NEWTON_STEPS = 2.0, 20.0, 5
# Keeps a step finite where the loss has no curvature left.
_DAMPING = 1e-5


def kernel_gradient(inverse: Vector, targets: Targets) -> Vector:
    """Return the loss's gradient in K, where ``inverse`` is K's ``precision``.

    The loss is on the scale of a negative log likelihood summed over the rows.
    """
    y, shares = targets.values, targets.weights / targets.weights.sum()
    if targets.classes:
        errors = _errors(inverse, y)
        slopes = _class_slopes(errors, y, shares)
    else:
        repaired, predicted = _repaired(inverse, targets, shares)
        errors = repaired - predicted
        deviations = robust_deviations(errors, shares, targets.majority)
        slopes = _huber_slopes(errors, deviations + _LEAST_DEVIATION, shares)
    return error_gradient(inverse, errors, slopes * (len(y) * shares[:, None]))


def squared_errors(gram: Vector, targets: Targets, noise: float) -> Vector:
    """Return each row's weighted, squared error when it is left out."""
    errors = _errors(precision(gram, noise / targets.weights), targets.values)
    return targets.weights * np.vecdot(errors, errors)


def outlier_factor(gram: Vector, targets: Targets, noise: float) -> float:
    """Return the factor by which gross outliers raise the squared errors; 1 if none."""
    if targets.classes:
        return 1.0
    rows = np.arange(0, len(gram), -(-len(gram) // _SCREENED_ROWS))
    targets = targets.take(rows)
    inverse = precision(gram[np.ix_(rows, rows)], noise / targets.weights)
    y, shares = targets.values, targets.weights / targets.weights.sum()
    repaired, predicted = _repaired(inverse, targets, shares)
    whole, kept = (np.sum(shares @ (each - predicted) ** 2) for each in (y, repaired))
    return max(float(whole / (kept + _LEAST_DEVIATION**2)), 1.0)


def _errors(inverse: Vector, y: Vector) -> Vector:
    return inverse @ y / inverse.diagonal()[:, None]


def _repaired(
    inverse: Vector, targets: Targets, shares: Vector
) -> tuple[Vector, Vector]:
    """Return the targets with outliers moved near their predictions, and those."""
    y, majority = targets.values, targets.majority
    return repair(y, lambda y: y - _errors(inverse, y), shares, majority, _OUTLIER)


def error_gradient(inverse: Vector, errors: Vector, slopes: Vector) -> Vector:
    """Return the gradient in K of ``sum(slopes * errors)``.

    Leave-one-out errors are ``A @ y / diag(A)``, and dA = -A dK A.
    """
    diagonal = inverse.diagonal()[:, None]
    slopes = slopes / diagonal
    left, right = inverse @ slopes / -2, errors * diagonal
    gradient = np.hstack([left, right]) @ np.hstack([right, left]).T
    scales = np.vecdot(slopes, errors)
    # A symmetric product takes half the work, and so the signs go one at a time.
    order, falling = np.argsort(scales), np.count_nonzero(scales < 0)
    rows = inverse[order]
    rows *= np.sqrt(np.abs(scales[order, None]))
    lapack.add_square(gradient.T, -1.0, rows[:falling].T)
    lapack.add_square(gradient.T, 1.0, rows[falling:].T)
    mirror(gradient)
    return gradient


def _huber_slopes(errors: Vector, deviations: Vector, shares: Vector) -> Vector:
    """Return the derivative of a smooth Huber loss whose scale follows the errors."""
    slopes = errors / np.sqrt(1 + (errors / (_HUBER_WIDTH * deviations)) ** 2)
    return (
        slopes
        / (shares @ (slopes * errors) + 100 * _LEAST_DEVIATION**2)
        / errors.shape[1]
    )


def _class_slopes(errors: Vector, y: Vector, shares: Vector) -> Vector:
    """Return the derivative of a blend of the log loss and the squared loss."""
    scores = y - errors
    sharpness = _sharpness(scores, y, shares)
    logistic = sharpness * (y - softmax(sharpness * scores, axis=1))
    variance = 1 - np.sum((shares @ y) ** 2)
    squared = (
        2
        * errors
        / (shares @ np.vecdot(errors, errors) + _APART * variance + _LEAST_DEVIATION)
    )
    return (1 - _SQUARED_SHARE) * logistic + _SQUARED_SHARE * squared


def _sharpness(scores: Vector, y: Vector, shares: Vector) -> float:
    """Return the factor on the scores that gives the least log loss, by Newton."""
    sharpness, truth = _FIRST_SHARPNESS, shares @ np.vecdot(scores, y)
    # Sums over a few classes are quick only along the first axis.
    top = (by_class := scores.T.copy()).max(axis=0)
    below, truth = by_class - top, truth - shares @ top
    for _ in range(_NEWTON_STEPS):
        odds = np.exp(sharpness * below)
        weighted = odds * below / odds.sum(axis=0)
        means = weighted.sum(axis=0)
        curvature = shares @ ((weighted * below).sum(axis=0) - means**2) + _DAMPING
        step = (truth - shares @ means) / curvature
        sharpness = min(
            max(sharpness + step, sharpness / 2), 2 * sharpness, _MOST_SHARPNESS
        )
    return sharpness
