"""The weights of cycles, their drift and growth, by the marginal likelihood.

Each cycle gives a steady band, a drifting one, and one whose slow change goes on into a
forecast. Each column with cycles also gives four trends, which are bands of a single
line at frequency 0. All the parameters are logarithms, and time is counted in spans of
the column.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize

from sklearn_rkbs._backend.arrays import TINY, Vector
from sklearn_rkbs._linalg.factors import Cholesky
from sklearn_rkbs.measures.kernels import Gaussian, Kernel, Laplacian, MaternKernel
from sklearn_rkbs.measures.learned._cycles.harmonics import Cycle, trading_days
from sklearn_rkbs.measures.learned._cycles.search import Axis
from sklearn_rkbs.measures.periodic import Lines, damped

# Variances lie within these multiples of the targets', and the noise above the last.
_VARIANCES, _LEAST_NOISE = (1e-10, 1e3), 1e-7
# The standard deviations of the priors on the logarithms of a variance and a length,
# on the growth over a span, and on the power of h by which harmonics fall.
_VARIANCE_PRIOR, _LENGTH_PRIOR, _GROWTH_PRIOR, _DECAY_PRIOR = 3.5, 2.0, 1.0, 1.0
# Where the descent starts: a drift has this share of its cycle's power, and the
# harmonics that the search did not find this share of the noise, falling as 1 / h^2.
_DRIFT_SHARE, _FLOOR_SHARE, _DECAY = 0.05, 0.1, 2.0
# A slow change starts at this share of its cycle's power, with this length and least
# length; trading days at this share of the noise.
_SLOW_SHARE, _SLOW, _TRADING_SHARE = 0.03, (3.0, 1.0), 0.03
# The variance, the length and the least length of each trend. The slow one is all but a
# parabola over the data, and carries its bend into a forecast. The rough one is all
# but a random walk, and keeps the intervals widening.
_TRENDS = {
    "slow": (10.0, 3.0, 2.5),
    "smooth": (0.003, 0.1, 0.02),
    "rough": (0.03, 5.0, 2.0),
}
# Correlated noise starts at a few rows' length, and at most this; a drift at the
# second. No length exceeds the last.
_LONGEST_ROUGH, _DRIFT_LENGTH, _LONGEST = 0.1, 0.5, 10.0
# The weight of the other kernel starts here, and growth stays within this.
_OTHER_WEIGHT, _MOST_GROWTH = 0.3, 5.0
# Growth slows down at the ends of the data, as few series keep an exponential pace.
_REACH = 0.5
# The envelopes exp(-d), (1 + d) exp(-d) and exp(-d^2), given the rate of d.
_ENVELOPES: dict[str, Callable[[float], Kernel]] = {
    "rough": Laplacian,
    "smooth": lambda rate: MaternKernel(rate / 3**0.5),
    "slow": Gaussian,
}
# The log likelihood that a changing term must add, and the unseen harmonics of a cycle.
_TERM_GAIN, _HARMONICS_GAIN = 0.05, 1.5
# Predictions do not feel later steps, or a smaller change in the log likelihood.
_STEPS, _TOLERANCE = 40, 0.02


class Prior(NamedTuple):
    """A normal distribution within bounds. The descent starts at its mean."""

    mean: float
    deviation: float
    low: float
    high: float


@dataclass
class Term:
    """One band, with the places of its parameters."""

    axis: Axis
    column: int
    cycle: Cycle
    #: "steady", or the name of one.
    envelope: str
    #: The cosines and sines at the rows, and the rows' times.
    waves: Vector
    times: Vector
    places: dict[str, int]

    def powers(self, theta: Vector) -> tuple[Vector, Vector]:
        """Return each line's variance in two parts: as found, and as a harmonic."""
        found = self.cycle.powers * np.exp(theta[self.places["weight"]])
        if "floor" not in self.places:
            return found, np.zeros(len(found))
        floor, decay = theta[[self.places["floor"], self.places["decay"]]]
        return found, np.exp(floor - decay * np.log(np.arange(1, len(found) + 1)))

    def as_found(self) -> Term:
        """Return the term with only the lines that the search found."""
        places = {name: k for name, k in self.places.items() if name != "floor"}
        waves = self.waves[:, np.tile(self.cycle.powers > 0, 2)]
        return replace(self, cycle=self.cycle.as_found(), waves=waves, places=places)

    def gram(
        self, theta: Vector, distances: Vector
    ) -> tuple[Vector, Callable[[Vector, Vector], None]]:
        """Return K, and what adds the gradient of ``sum(G * K)`` to a vector."""
        places, (found, floor), waves = self.places, self.powers(theta), self.waves
        if "growth" in places:
            waves = waves * np.exp(theta[places["growth"]] * self.times)[:, None]
        weighted = waves * np.tile(found + floor, 2)
        gram = weighted @ waves.T
        if self.envelope != "steady":
            scaled = distances * -np.exp(-theta[places["length"]])
            if self.envelope == "slow":
                scaled *= -scaled
            factor = np.exp(scaled)
            stretch = scaled * gram
            stretch *= factor  # The derivative in the log length, but for its sign.
            if self.envelope == "smooth":
                factor *= 1 - scaled
                stretch *= -scaled
            elif self.envelope == "slow":
                stretch *= 2
            gram *= factor

        def add_gradient(outer: Vector, out: Vector) -> None:
            if self.envelope != "steady":
                out[places["length"]] -= np.vdot(outer, stretch)
                outer = outer * factor
            moved = outer @ waves
            by_line = (moved * waves).sum(axis=0).reshape(2, -1).sum(axis=0)
            out[places["weight"]] += by_line @ found
            if "floor" in places:
                out[places["floor"]] += by_line @ floor
                orders = np.arange(1, len(floor) + 1)
                out[places["decay"]] -= by_line @ (floor * np.log(orders))
            if "growth" in places:
                out[places["growth"]] += 2 * self.times @ np.vecdot(moved, weighted)

        return gram, add_gradient

    def kernel(self, theta: Vector, factor: float, column: int) -> Lines:
        """Return the band times a factor, reading its times from ``column``."""
        axis, cycle, places, envelope = self.axis, self.cycle, self.places, None
        if self.envelope != "steady":
            rate = float(np.exp(-theta[places["length"]]) / axis.span)
            envelope = _ENVELOPES[self.envelope](rate)
        return cycle.kind(
            cycle.frequencies / axis.span,
            factor * np.add(*self.powers(theta)),
            column,
            float(axis.origin),
            envelope,
            float(theta[places["growth"]] / axis.span) if "growth" in places else 0.0,
            float(_REACH * axis.span),
            cycle.calendar,
            (cycle.powers > 0) & (cycle.frequencies > 0) & (cycle.kind is Lines),
        )


class Likelihood:
    """A Gaussian process at some rows: the terms, another kernel, and noise.

    y has a variance of about 1, of which the lines leave ``left``. The first two
    parameters are the noise and the weight of the other kernel.
    """

    def __init__(
        self, X: Vector, y: Vector, weights: Vector, other: Vector, left: float
    ) -> None:
        self.X, self.y, self.weights, self.other = X, y, weights, other
        self.left = max(left, _LEAST_NOISE)
        self.priors: list[Prior] = []
        self.terms: list[Term] = []
        self.distances: dict[int, Vector] = {}
        self._variance(self.left / 2, _LEAST_NOISE)
        self._variance(_OTHER_WEIGHT)
        self.theta, self.value = np.zeros(0), np.inf

    def add_column(
        self, column: int, axis: Axis, cycles: list[Cycle], changing: bool
    ) -> None:
        """Add the steady bands of a column, and if ``changing`` all the others."""
        times = np.nan_to_num(self.X[:, column] - axis.origin) / axis.span
        self.distances[column] = np.abs(times[:, None] - times)
        growth = {}
        if changing:
            prior = Prior(0, _GROWTH_PRIOR, -_MOST_GROWTH, _MOST_GROWTH)
            growth["growth"] = self._parameter(prior)

        def add(cycle: Cycle, envelope: str, **places: int) -> None:
            ones = np.ones(len(cycle.powers))
            lines = cycle.kind(cycle.frequencies / axis.span, ones, column, axis.origin)
            waves = lines.set_params(calendar=cycle.calendar).embed(self.X)[:, 1:]
            near = damped(times, _REACH)
            self.terms.append(Term(axis, column, cycle, envelope, waves, near, places))

        for cycle in cycles:
            shared = dict(growth)
            if cycle.harmonic:
                shared["decay"] = self._parameter(
                    Prior(_DECAY, _DECAY_PRIOR, 0, np.inf)
                )
            for envelope in ["steady", "rough"][: 1 + changing]:
                share = 1.0 if envelope == "steady" else _DRIFT_SHARE
                places = {"weight": self._variance(share), **shared}
                if cycle.harmonic:
                    places["floor"] = self._variance(_FLOOR_SHARE * self.left)
                if envelope == "rough":
                    places["length"] = self._length(
                        _DRIFT_LENGTH, 1 / cycle.frequencies.min()
                    )
                add(cycle, envelope, **places)
            if changing:
                weight, slow = self._variance(_SLOW_SHARE), self._length(*_SLOW)
                add(cycle.as_found(), "slow", weight=weight, length=slow)
        if (week := trading_days(axis)) is not None:
            weight = self._variance(_TRADING_SHARE * self.left)
            add(week, "steady", weight=weight, **growth)
        if changing:
            level = Cycle(np.zeros(1), np.ones(1), False, False)
            for envelope, (variance, length, least) in _TRENDS.items():
                weight = self._variance(variance)
                add(level, envelope, weight=weight, length=self._length(length, least))
            step, weight = 1 / axis.highest, self._variance(self.left / 2)
            length = self._length(min(2 * step, _LONGEST_ROUGH), step / 4)
            add(level, "rough", weight=weight, length=length, **growth)

    def maximise(self) -> None:
        """Set ``theta`` to the likeliest parameters, and ``value`` to their loss."""
        means, deviations, low, high = np.transpose(self.priors)

        def objective(theta: Vector) -> tuple[float, Vector]:
            value, gradient = self.loss(theta)
            errors = (theta - means) / deviations
            return value + errors @ errors / 2, gradient + errors / deviations

        start = means.clip(low, high)
        size = len(self.y) * self.y.shape[1]
        found = minimize(
            objective,
            start,
            jac=True,
            method="L-BFGS-B",
            bounds=np.column_stack([low, high]),
            options={"maxfun": _STEPS, "ftol": _TOLERANCE / size, "maxcor": 20},
        )
        self.theta, self.value = found.x, float(found.fun)

    def grams(self) -> list[Vector]:
        """Return the matrix of each term."""
        return [self._gram(term) for term in self.terms]

    def prune(self) -> None:
        """Drop the changing terms, and the unseen harmonics, that add too little."""
        grams = self.grams()
        value = self.solve(self.theta, grams)[0]
        for k, term in reversed(list(enumerate(self.terms))):
            if term.envelope != "steady" or term.cycle.kind is not Lines:
                simpler, cost = [], _TERM_GAIN
            elif "floor" in term.places:
                simpler, cost = [term.as_found()], _HARMONICS_GAIN
            else:
                continue
            trial = [*grams[:k], *map(self._gram, simpler), *grams[k + 1 :]]
            if (loss := self.solve(self.theta, trial)[0]) < value + cost:
                self.terms[k : k + 1], grams, value = simpler, trial, loss

    def _gram(self, term: Term) -> Vector:
        return term.gram(self.theta, self.distances[term.column])[0]

    def loss(self, theta: Vector) -> tuple[float, Vector]:
        """Return the negative log likelihood and its gradient."""
        parts = [term.gram(theta, self.distances[term.column]) for term in self.terms]
        value, inverse, dual = self.solve(theta, [gram for gram, _ in parts])
        outer = (self.y.shape[1] * inverse - dual @ dual.T) / 2
        gradient = np.zeros(len(theta))
        gradient[0] = np.exp(theta[0]) * outer.diagonal() @ (1 / self.weights)
        gradient[1] = np.exp(theta[1]) * np.vdot(outer, self.other)
        for _, add_gradient in parts:
            add_gradient(outer, gradient)
        return value, gradient

    def solve(self, theta: Vector, grams: list[Vector]) -> tuple[float, Vector, Vector]:
        """Return the loss, the precision with a free intercept, and the dual."""
        total = np.exp(theta[1]) * self.other
        for gram in grams:
            total += gram
        lower = Cholesky(total, np.exp(theta[0]) / self.weights).lower
        determinant = 2 * np.log(lower.diagonal()).sum()
        inverse = np.tril(lapack.dpotri(lower, lower=1, overwrite_c=1)[0])
        inverse += np.tril(inverse, -1).T
        totals = inverse.sum(axis=1)
        mass = max(totals.sum(), TINY)
        inverse -= np.outer(totals, totals / mass)
        dual = inverse @ self.y
        determinant += np.log(mass)
        value = (np.vdot(dual, self.y) + self.y.shape[1] * determinant) / 2
        return float(value), inverse.T, dual

    def _parameter(self, prior: Prior) -> int:
        self.priors.append(prior)
        return len(self.priors) - 1

    def _variance(self, start: float, least: float = _VARIANCES[0]) -> int:
        low, high = np.log([least, _VARIANCES[1]])
        return self._parameter(Prior(np.log(start), _VARIANCE_PRIOR, low, high))

    def _length(self, start: float, least: float) -> int:
        low, high = np.log([least, _LONGEST])
        return self._parameter(Prior(np.log(start), _LENGTH_PRIOR, low, high))
