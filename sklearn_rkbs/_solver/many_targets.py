"""Conjugate gradients for many ridge problems on the same rows, side by side.

Each target keeps its own strength and its own steps, but one product with the kernel
matrix serves them all. Scaled by the roots of the weights, the coefficients of a
target solve (H + strength I) c = y, so one eigendecomposition of a Nystroem
approximation preconditions every strength. The intercept is projected out.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg import eigh

from sklearn_rkbs._backend.arrays import TINY, Indices, Vector, to_host
from sklearn_rkbs._backend.streams import map_rows, sum_rows
from sklearn_rkbs._linalg.gram import BlockGram
from sklearn_rkbs._linalg.intercepts import ratio
from sklearn_rkbs._linalg.preconditioners import nystroem_features
from sklearn_rkbs._solver.problem import Problem
from sklearn_rkbs._solver.solution import Iterate

#: Takes a column for each of some targets, and their numbers.
type _Preconditioner = Callable[[Vector, Indices], Vector]

# Targets that need more steps are finished one by one, with a factorisation.
_MOST_STEPS = 100
# The steps may leave this share of the allowed gap. The rest is for float32's rounding.
_SHARE = 0.2
# Threads share the products with the approximation by blocks of so many rows.
_BLOCK_ROWS = 1024


def starts(problems: list[Problem], strengths: Vector, tol: float) -> list[Iterate]:
    """Return a point for each problem, which mostly needs only to be certified."""
    first = problems[0]
    space, design, weights = first.space, first.design, first.loss.weights
    gram, roots = first.first_gram(single=True).blockwise, np.sqrt(weights)[:, None]
    assert gram is not None  # The table of methods sees to that.
    stored, unit = gram.restrict(None), design * roots / np.linalg.norm(roots)

    def centred(columns: Vector) -> Vector:
        return columns - unit @ (unit.T @ columns)

    targets = np.column_stack([problem.loss.targets for problem in problems])
    scales = np.abs(targets).max(axis=0) + TINY  # Keeps float32 in range.
    solved = _conjugate_gradients(
        lambda c: centred(roots * stored.multiply(roots * c)),
        _preconditioner(stored.blockwise or gram, weights, strengths, centred),
        centred(roots * targets / scales),
        strengths,
        _SHARE * tol,
    )
    duals, points = (2 * strengths * scales * roots * centred(solved)).T.copy(), []
    for problem, strength, a, lifted in zip(
        problems, strengths.tolist(), duals, space.lifts(duals), strict=True
    ):
        element = space.element(a, lifted)
        errors = problem.loss.targets - element.values / (2 * strength)
        offsets = (weights * errors) @ design / weights.sum()
        points.append(Iterate(a, lifted, element, offsets, strength))
    return points


def _preconditioner(
    gram: BlockGram,
    weights: Vector,
    strengths: Vector,
    centred: Callable[[Vector], Vector],
) -> _Preconditioner:
    """Return what applies about ``inv(H + strength I)`` to each target's column."""
    features, missed = nystroem_features(gram, weights, gram.usual_rank)
    features = centred(to_host(features) * np.sqrt(weights)[:, None])
    ridges = strengths + (missed * weights).mean()
    values, vectors = eigh(features.T @ features, driver="evd")
    shrinkage = 1 / (np.maximum(values, 0)[:, None] + ridges)

    def apply(columns: Vector, targets: Indices) -> Vector:
        sums = sum_rows(features, lambda F, part: F.T @ part, _BLOCK_ROWS, columns)
        fit = vectors @ (shrinkage[:, targets] * (vectors.T @ sums))
        fitted = map_rows(features, lambda F: F @ fit, _BLOCK_ROWS)
        return (columns - fitted) / ridges[targets]

    return apply


def _conjugate_gradients(
    multiply: Callable[[Vector], Vector],
    precondition: _Preconditioner,
    y: Vector,
    strengths: Vector,
    tol: float,
) -> Vector:
    """Solve for each column, to a duality gap of ``tol`` times its objective."""
    dots = partial(np.einsum, "ij,ij->j")
    c, direction, residual = np.zeros_like(y), np.zeros_like(y), y
    targets, previous, bound = np.arange(y.shape[1]), *np.zeros((2, y.shape[1]))
    sound = np.full(len(targets), True)
    for _ in range(_MOST_STEPS):
        unsolved = sound & (
            dots(residual, residual) > tol * (strengths * bound)[targets]
        )
        if not unsolved.any():
            break
        if not unsolved.all():
            targets, previous = targets[unsolved], previous[unsolved]
            direction, residual = direction[:, unsolved], residual[:, unsolved]
        step = precondition(residual, targets)
        energy = dots(step, residual)
        direction, previous = step + ratio(energy, previous) * direction, energy
        product = multiply(direction) + strengths[targets] * direction
        curvature = dots(direction, product)
        # Rounding can make a system indefinite, and such a target stays where it is.
        sound = (energy > 0) & (curvature > 0)
        length = sound * ratio(energy, curvature)
        c[:, targets] += length * direction
        bound[targets] += length * energy
        residual = residual - length * product
    return c
