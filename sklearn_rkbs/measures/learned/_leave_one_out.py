"""The leave-one-out loss of kernel ridge, and its gradient in the kernel matrix.

The marginal likelihood is no guide to a learned warp: it grows without bound as rows
with equal targets are moved together. Errors on rows left out gain nothing from that.
"""

import numpy as np
from scipy.special import softmax

from sklearn_rkbs._backend.arrays import Vector
from sklearn_rkbs._backend.threads import for_blocks, spans
from sklearn_rkbs.measures.learned._targets import Targets

# The share of the squared loss in the loss for classes; the rest is the log loss.
_SQUARED_SHARE = 0.55
# An error beyond this many typical ones marks an outlier.
_OUTLIER = 8.0


def kernel_gradient(inverse: Vector, targets: Targets) -> Vector:
    """Return the loss's gradient in K, where ``inverse`` is K's ``precision``.

    The loss is on the scale of a negative log likelihood summed over the rows.
    """
    y, diagonal = targets.values, inverse.diagonal()[:, None]
    shares = targets.weights / targets.weights.sum()
    if targets.classes:
        errors = inverse @ y / diagonal
        slopes = _class_slopes(errors, y, shares)
    else:
        errors = inverse @ _without_outliers(inverse, y, targets.majority) / diagonal
        slopes = _huber_slopes(errors, _typical(errors, targets.majority), shares)
    return error_gradient(inverse, errors, slopes * (len(y) * shares[:, None]))


def error_gradient(inverse: Vector, errors: Vector, slopes: Vector) -> Vector:
    """Return the gradient in K of ``sum(slopes * errors)``.

    Leave-one-out errors are ``A @ y / diag(A)``, and dA = -A dK A.
    """
    diagonal = inverse.diagonal()[:, None]
    slopes = slopes / diagonal
    left, right = inverse @ slopes, errors * diagonal
    scales, gradient = np.vecdot(slopes, errors), np.empty_like(inverse)
    first, second = np.hstack([left, right]) / 2, np.hstack([right, left])

    def fill(rows: slice) -> None:  # One triangle of blocks gives the other.
        rest = slice(rows.start, None)
        part = (inverse[rows] * scales) @ inverse[rest].T
        part -= first[rows] @ second[rest].T
        gradient[rest, rows], gradient[rows, rest] = part.T, part

    for_blocks(fill, spans(len(inverse), 96))
    return gradient


def _typical(errors: Vector, majority: Vector) -> Vector:
    """Return the size that four fifths of each column's errors stay under.

    Those at a value that most rows have do not count, unless there are no others.
    """
    skipped = majority & ~majority.all(axis=0)
    ranks = 4 * (~skipped).sum(axis=0) // 5
    sizes = np.sort(np.where(skipped, np.inf, np.abs(errors)), axis=0)
    return sizes[ranks, np.arange(len(ranks))] + 1e-6


def _without_outliers(inverse: Vector, y: Vector, majority: Vector) -> Vector:
    """Move wild targets towards what the other rows predict for them."""
    diagonal = inverse.diagonal()[:, None]
    cleaned = y
    for _ in range(3):
        errors = inverse @ cleaned / diagonal + (y - cleaned)
        bound = _OUTLIER * _typical(errors, majority)
        cleaned = y - errors + np.clip(errors, -bound, bound)
    return cleaned


def _huber_slopes(errors: Vector, typical: Vector, shares: Vector) -> Vector:
    """Return the derivative of a smooth Huber loss whose scale follows the errors."""
    slopes = errors / np.sqrt(1 + (errors / (1.5 * typical)) ** 2)
    return slopes / (shares @ (slopes * errors) + 1e-10) / errors.shape[1]


def _class_slopes(errors: Vector, y: Vector, shares: Vector) -> Vector:
    """Return the derivative of a blend of the log loss and the squared loss."""
    scores = y - errors
    sharpness = _sharpness(scores, y, shares)
    logistic = sharpness * (y - softmax(sharpness * scores, axis=1))
    # The floor keeps classes that are already well apart from being pushed further.
    variance = 1 - np.sum((shares @ y) ** 2)
    squared = 2 * errors / (shares @ np.vecdot(errors, errors) + 0.1 * variance + 1e-6)
    return (1 - _SQUARED_SHARE) * logistic + _SQUARED_SHARE * squared


def _sharpness(scores: Vector, y: Vector, shares: Vector) -> float:
    """Return the factor on the scores that gives the least log loss, by Newton."""
    sharpness, truth = 2.0, shares @ np.vecdot(scores, y)
    for _ in range(5):
        weighted = softmax(sharpness * scores, axis=1) * scores
        means = weighted.sum(axis=1)
        curvature = shares @ (np.vecdot(weighted, scores) - means**2) + 1e-5
        step = (truth - shares @ means) / curvature
        sharpness = min(max(sharpness + step, sharpness / 2), 2 * sharpness, 20.0)
    return sharpness
