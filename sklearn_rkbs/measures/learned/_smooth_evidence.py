"""Smooth bands of the greatest marginal likelihood, found by damped Newton steps.

The model is that of ``fit_evidence``, with each band's scales free as well. The
curvature is the average information of Gilmour, Thompson and Cullis (1995), which
costs no more than the gradient.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sklearn_rkbs._backend.arrays import Vector
from sklearn_rkbs._linalg.factors import Cholesky
from sklearn_rkbs.measures._kernel import AffineKernel, RadialKernel
from sklearn_rkbs.measures.kernels import Gaussian, Linear, MaternKernel
from sklearn_rkbs.measures.learned._targets import Targets


class Prior(NamedTuple):
    """Student's distribution for a logarithm."""

    centre: float
    width: float


# The tails are heavy, so that an input without effect can lose its scale altogether.
_DEGREES = 4
# The weights and the noise may differ by many orders of magnitude. The bands on one
# input share the weight of one band on all.
_MAIN_WEIGHT, _WEIGHT, _NOISE = Prior(0, 4), Prior(-2, 4), Prior(-6, 6)
# The scales of a band's inputs, times the root of their number, put two rows at a
# distance of about 1. The linear band's are looser, as many slopes are 0.
_SCALE, _SLOPE = Prior(-0.7, 1.5), Prior(0, 2)
# The second and third bands add finer detail: these are their scales over the first's.
_DETAIL, _ROUGH_DETAIL = Prior(0.4, 1), Prior(0.75, 1)
# From scales that are too small, the search takes a quick oscillation for noise. It
# starts at the best of these multiples of the priors' centres.
_FIRST_FACTORS = (1, 3, 9)
# The search ends at a gain in the log posterior that predictions do not feel.
_MOST_STEPS, _TOLERANCE = 40, 0.02
# A longer step in a logarithm would switch a band off before its scales have settled.
_LONGEST_STEP = 2.5
# The damping falls after a step that gains. It rises after each of a few that do not.
_FALL, _RISE, _LEAST_RISEN, _TRIALS = 3, 5, 0.3, 6


class Evidence:
    """The fit of a Gaussian process with a free intercept and amplitude."""

    def __init__(self, gram: Vector, noise: float, targets: Targets) -> None:
        self.weights, y = targets.weights, targets.values
        self.ridge = noise / self.weights
        self._factor = Cholesky(gram, self.ridge)
        white = self._factor.whiten(np.vstack([np.ones(len(y)), y.T]))
        length = np.linalg.norm(white[0])
        self._unit = white[0] / length
        #: ``y.T @ root``.
        self.white = white[1:] - np.outer(white[1:] @ self._unit, self._unit)
        self.energy = float(np.vdot(self.white, self.white))
        self.freedom = y.size - y.shape[1]
        volume = np.log(self._factor.lower.diagonal()).sum() + np.log(length)
        #: The negative logarithm of the marginal likelihood, up to a constant.
        self.cost = float(self.freedom * np.log(self.energy) / 2 + y.shape[1] * volume)

    @cached_property
    def root(self) -> Vector:
        """The matrix R for which R R' is the ``precision``."""
        root = self._factor.inverse_root()
        return root - np.outer(root @ self._unit, self._unit)

    @cached_property
    def dual(self) -> Vector:
        """The dual solution, with a column for each target."""
        return self.root @ self.white.T

    @cached_property
    def squares(self) -> Vector:
        """Each row's weighted squared leave-one-out error."""
        errors = self.dual / np.vecdot(self.root, self.root)[:, None]
        return self.weights * np.mean(errors**2, axis=1)


@dataclass(frozen=True)
class Point:
    """The bands at one value of the parameters."""

    logs: Vector
    kernels: list[AffineKernel]
    weights: Vector
    noise: float
    grams: list[Vector]
    evidence: Evidence
    #: The evidence's cost plus the prior's.
    cost: float


class SmoothBands:
    """The posterior of the logarithms of weights, scales and noise, on standardised X.

    Two Gaussian bands and a Matern band read all inputs, a Gaussian band reads each
    input alone, and the last band is linear. The noise is at least ``least_noise``
    times the mean of the kernel's diagonal.
    """

    def __init__(self, X: Vector, targets: Targets, least_noise: float) -> None:
        self.X, self.targets, self.least_noise = X, targets, least_noise
        width = X.shape[1]
        every = np.arange(width)
        scale, slope = (_divided(prior, width**0.5) for prior in (_SCALE, _SLOPE))
        bands: list[tuple[AffineKernel, Prior, Prior]] = [
            (Gaussian(columns=every), _MAIN_WEIGHT, scale),
            (Gaussian(columns=every), _WEIGHT, _DETAIL),
            (MaternKernel(columns=every, nu=2.5), _WEIGHT, _ROUGH_DETAIL),
            *(
                (Gaussian(columns=column), _divided(_WEIGHT, width), _SCALE)
                for column in every[:, None]
            ),
            (Linear(columns=every), _WEIGHT, slope),
        ]
        self.kernels = [band[0] for band in bands]
        # Each band has its weight and then its scales. The noise comes last.
        priors = [[first] + [rest] * len(k.columns) for k, first, rest in bands]
        self.starts = np.cumsum([0, *map(len, priors)])
        centres, widths = np.vstack([*priors, _NOISE]).T
        contrasts = np.eye(len(centres))
        for start in self.starts[1:3]:
            contrasts[start + 1 + every, 1 + every] = -1
        self.centres = np.linalg.solve(contrasts, centres)
        self.standardise = contrasts / widths[:, None]

    def at(self, logs: Vector) -> Point:
        """Return the bands and their cost."""
        *parts, noise = np.split(np.exp(logs), self.starts[1:])
        weights = np.array([part[0] for part in parts])
        kernels = [
            type(kernel)(**vars(kernel) | {"scale": part[1:]})
            for kernel, part in zip(self.kernels, parts, strict=True)
        ]
        grams = [
            weight * kernel.block(A := kernel.embed(self.X), A)
            for weight, kernel in zip(weights, kernels, strict=True)
        ]
        total = sum(grams[1:], grams[0])
        level = (noise[0] + self.least_noise) * total.diagonal().mean()
        evidence = Evidence(total, level, self.targets)
        scores = self.standardise @ (logs - self.centres)
        prior = (_DEGREES + 1) / 2 * np.log1p(scores**2 / _DEGREES).sum()
        return Point(
            logs, kernels, weights, level, grams, evidence, evidence.cost + prior
        )

    def derivatives(self, point: Point) -> tuple[Vector, Vector]:
        """Return the gradient of the cost, and a positive definite curvature."""
        evidence = point.evidence
        dual, root = evidence.dual, evidence.root
        inverse = root @ root.T
        parts = [
            _band_derivatives(kernel, weight, gram, self.X, inverse, dual)
            for kernel, weight, gram in zip(
                point.kernels, point.weights, point.grams, strict=True
            )
        ]
        parts.append((np.zeros((1, *dual.T.shape)), np.zeros(1), np.zeros(1)))
        moves, traces, growth = map(np.concatenate, zip(*parts, strict=True))
        # The noise is a multiple of the diagonal, so whatever moves that moves it too.
        growth /= growth[self.starts[:-1]].sum()
        growth[-1] = 1 / (1 + self.least_noise * np.exp(-point.logs[-1]))
        moves += growth[:, None, None] * (dual.T * evidence.ridge)
        traces += growth * (inverse.diagonal() @ evidence.ridge)

        white = (moves @ root).reshape(len(moves), -1)
        shares = white @ evidence.white.ravel() / evidence.energy
        gradient = (dual.shape[1] * traces - evidence.freedom * shares) / 2
        information = white @ white.T / evidence.energy - np.outer(shares, shares)
        scores = self.standardise @ (point.logs - self.centres)
        firm = self.standardise.T * (_DEGREES + 1) / (_DEGREES + scores**2)
        curvature = evidence.freedom / 2 * information + firm @ self.standardise
        return gradient + firm @ scores, curvature

    def maximise(self) -> Point:
        """Return a mode of the posterior, by the method of Levenberg and Marquardt."""
        radial = np.arange(len(self.centres)) < self.starts[-2]
        radial[self.starts] = False
        firsts = (self.centres + np.log(factor) * radial for factor in _FIRST_FACTORS)
        point, damping = min(map(self.at, firsts), key=lambda each: each.cost), 1.0
        for _ in range(_MOST_STEPS):
            gradient, curvature = self.derivatives(point)
            for _ in range(_TRIALS):
                damped = curvature + damping * np.eye(len(gradient))
                step = np.linalg.solve(damped, -gradient)
                step /= max(1, np.abs(step).max() / _LONGEST_STEP)
                if (trial := self.at(point.logs + step)).cost < point.cost:
                    break
                damping = max(_RISE * damping, _LEAST_RISEN)
            else:
                break
            point, gain, damping = trial, point.cost - trial.cost, damping / _FALL
            if gain < _TOLERANCE:
                break
        return point


def _divided(prior: Prior, divisor: float) -> Prior:
    return Prior(prior.centre - np.log(divisor), prior.width)


def _band_derivatives(
    kernel: AffineKernel,
    weight: float,
    gram: Vector,
    X: Vector,
    inverse: Vector,
    dual: Vector,
) -> tuple[Vector, Vector, Vector]:
    """Return ``dual.T @ D``, ``trace(inverse @ D)`` and D's mean diagonal, for each D.

    D is the derivative of the weighted ``gram`` in the logarithm of its weight, and
    then in that of each scale.
    """
    A = kernel.embed(X)
    if isinstance(kernel, RadialKernel):
        slopes = 2 * weight * kernel._profile_derivative(A, A, 1)
        moves = _squared_differences(slopes, A, dual)
        ones = np.ones((len(A), 1))
        traces = _squared_differences(slopes * inverse, A, ones).sum(axis=(1, 2))
        diagonals = np.zeros(A.shape[1])
    else:
        moves = 2 * weight * (A.T @ dual)[:, :, None] * A.T[:, None]
        traces = 2 * weight * np.vecdot(A.T, A.T @ inverse)
        diagonals = 2 * weight * np.mean(A**2, axis=0)
    return (
        np.concatenate([[dual.T @ gram], moves]),
        np.append(np.vdot(inverse, gram), traces),
        np.append(gram.diagonal().mean(), diagonals),
    )


def _squared_differences(M: Vector, A: Vector, B: Vector) -> Vector:
    """Return sum_j M[i, j] (A[i, k] - A[j, k])^2 B[j, t], indexed by k, t and i."""
    A, shape = A.T[:, None], (A.shape[1], *B.T.shape)
    first, second = (
        ((power * B.T).reshape(-1, len(M)) @ M).reshape(shape) for power in (A, A**2)
    )
    return A**2 * (B.T @ M) - 2 * A * first + second
