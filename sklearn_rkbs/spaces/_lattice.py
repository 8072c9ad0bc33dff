"""The L^p norm on the whole line of a finite Shannon series, and its dual norm.

With f(u) = sum_k b_k sinc(u - k), f(u) = sin(pi u) R(u), where R is the sum of
(-1)^k b_k / (pi (u - k)). Near the series the integral of |f|^p is a midpoint rule.
Far from it R is smooth, so |sin|^p is replaced by its mean and the nodes are spaced
geometrically. Coefficients have a row of real parts, and one of imaginary parts if
they are complex.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft, special

from sklearn_rkbs._backend.arrays import TINY, ULPS, Vector
from sklearn_rkbs._linalg.elementwise import column_lengths
from sklearn_rkbs._linalg.factors import Cholesky
from sklearn_rkbs._norms.weighting import power_mean

# How far the even grid goes beyond the series, and the step of the logarithm after it.
_OVERHANG = 8
_TAIL_STEP = 0.1
# The corner of |R| at 0 is rounded over this share of the largest |R|.
_FLOOR = 1e-10
# The nodes go out to this many times the series' length, where R is c / u.
_TAIL_LENGTH = 1e3
# The sincs are orthogonal, so these few corrections of a dual bound reach rounding.
_CORRECTIONS = 4
# Newton's method ends at this relative decrement. The two limits are safeguards.
_DECREMENT, _MOST_STEPS, _MOST_HALVINGS = 1e-12, 200, 40
# A step must gain this share of what the model predicts, less rounding.
_ARMIJO = 0.1


class Lattice:
    """A quadrature for series of ``size`` sincs, ``spacing`` apart."""

    def __init__(self, size: int, spacing: float, p: float, oversampling: int) -> None:
        self.size, self.spacing, self.p = size, spacing, p
        self._signs = (-1.0) ** np.arange(size)
        self._cells = size - 1 + 2 * _OVERHANG
        self._phases = (np.arange(oversampling) + 0.5) / oversampling
        # On the even grid, products with 1 / (u - k) are convolutions.
        self._length = fft.next_fast_len(self._cells + size, real=True)
        lags = np.arange(self._length)
        lags[self._cells :] -= self._length
        near = 1 / (np.pi * (lags - _OVERHANG + self._phases[:, None]))
        logarithms = np.arange(_TAIL_STEP / 2, np.log(_TAIL_LENGTH * size), _TAIL_STEP)
        self._distances = _OVERHANG * np.exp(logarithms)
        right = 1 / (np.pi * (self._distances[:, None] + np.arange(size)[::-1]))
        self._near = fft.rfft([near, near**2])
        self._far = np.vstack([right, -right[:, ::-1]]) * self._signs
        self.weights = self._weights(p)
        decay = np.tile(_OVERHANG / self._distances, 2)
        self._floors = _FLOOR * np.append(np.ones(oversampling * self._cells), decay)

    def envelope(self, coef: Vector) -> Vector:
        """Return R at the nodes."""
        signed = coef * self._signs
        spectrum = fft.rfft(signed, self._length)[:, None] * self._near[0]
        near = fft.irfft(spectrum, self._length)[..., : self._cells]
        return np.hstack([near.reshape(len(coef), -1), coef @ self._far.T])

    def gather(self, masses: Vector) -> Vector:
        """Return the transpose of ``envelope``, applied to masses at the nodes."""
        far = masses[:, -len(self._far) :] @ self._far
        return self._near_sums(masses, 0) * self._signs + far

    def sizes(self, envelope: Vector) -> Vector:
        """Return |R|, kept above its rounding error so that its powers are stable."""
        moduli = column_lengths(envelope)
        largest = moduli.max()
        return largest * np.sqrt((moduli / (largest or 1)) ** 2 + self._floors**2)

    def norm(self, envelope: Vector) -> float:
        """Return the norm of a function."""
        return power_mean(self.sizes(envelope), self.weights, self.p)

    def gradient(self, envelope: Vector) -> Vector:
        """Return the gradient of half the squared norm, as masses at the nodes."""
        sizes = self.sizes(envelope) / (self.norm(envelope) or 1.0)
        return self.weights * np.where(sizes > 0, sizes, 1) ** (self.p - 2) * envelope

    def hessian(self, envelope: Vector, trust: Vector | float = 1.0) -> Vector:
        """Return the Hessian of half the squared norm; at 0, that of p = 2.

        Where ``trust`` is 0 a node has the curvature of a quadratic that lies above
        |R|^p for p < 2, instead of its own.
        """
        parts, sizes = len(envelope), self.sizes(envelope)
        if not sizes.any():
            return self.spacing * np.eye(parts * self.size)
        norm = self.norm(envelope)
        unit, radial = envelope / sizes, (self.p - 2) * trust
        masses = self.weights * (sizes / norm) ** (self.p - 2)
        blocks = [
            [
                self._moment(masses * ((i == j) + radial * unit[i] * unit[j]))
                for j in range(parts)
            ]
            for i in range(parts)
        ]
        gradient = self.gather(masses * envelope).ravel() / norm
        matrix = np.block(blocks) if parts > 1 else blocks[0][0]
        matrix -= np.outer((self.p - 2) * gradient, gradient)
        return matrix

    def dual_bound(self, functional: Vector, envelope: Vector) -> float:
        """Return an upper bound on a functional's norm, tight at its dual function.

        Any masses that give the functional bound its norm, by Hoelder's inequality.
        """
        masses, plain = self.gradient(envelope), self._weights(2) / self.spacing
        for _ in range(_CORRECTIONS):
            masses += plain * self.envelope(functional - self.gather(masses))
        weights = np.maximum(self.weights, TINY)
        return power_mean(
            column_lengths(masses) / weights, weights, self.p / (self.p - 1)
        )

    def _weights(self, p: float) -> Vector:
        near = np.sin(np.pi * self._phases) ** p / len(self._phases)
        lengths = _TAIL_STEP * self._distances
        lengths[-1] += self._distances[-1] / (p - 1)  # From there on R is c / u.
        far = special.beta(0.5, (p + 1) / 2) / np.pi * lengths
        return self.spacing * np.concatenate([near.repeat(self._cells), far, far])

    def _near_sums(self, masses: Vector, which: int) -> Vector:
        """Sum the even grid's masses times 1 / (pi (u - k)), or times its square."""
        count = len(self._phases) * self._cells
        near = masses[:, :count].reshape(len(masses), -1, self._cells)
        spectrum = (fft.rfft(near, self._length) * self._near[which].conj()).sum(axis=1)
        return fft.irfft(spectrum, self._length)[:, : self.size]

    def _moment(self, masses: Vector) -> Vector:
        """Return the Gram matrix of the envelopes, by partial fractions."""
        # The far nodes would lose their digits that way, so they are summed directly.
        far = masses[-len(self._far) :]
        sums, diagonal = (self._near_sums(masses[None], k)[0] for k in (0, 1))
        matrix = sums[:, None] - sums
        matrix *= self._reciprocals
        matrix.flat[:: self.size + 1] = diagonal
        matrix += (self._far.T * far) @ self._far
        return matrix

    @cached_property
    def _reciprocals(self) -> Vector:
        lags = np.arange(self.size)[:, None] - np.arange(self.size)
        return np.outer(self._signs, self._signs) / (np.pi * np.where(lags, lags, 1))


@dataclass(frozen=True)
class _Trial:
    """A function scaled so that it is the best multiple of itself."""

    coef: Vector
    envelope: Vector
    #: The functional's value at the function over its norm, which is now that norm.
    bound: float

    @classmethod
    def of(
        cls, lattice: Lattice, functional: Vector, coef: Vector, envelope: Vector
    ) -> _Trial:
        norm = lattice.norm(envelope) or 1.0
        bound = float(np.vdot(functional, coef)) / norm
        return cls(coef * (bound / norm), envelope * (bound / norm), abs(bound))


def dual_function(
    lattice: Lattice, functional: Vector, guesses: list[Vector]
) -> Vector:
    """Return the b that minimises ``norm(b)^2 / 2 - functional . b``, by Newton."""
    trials = (_Trial.of(lattice, functional, b, lattice.envelope(b)) for b in guesses)
    current = max(trials, key=lambda trial: trial.bound)
    trust: Vector | float = 1.0
    for _ in range(_MOST_STEPS if current.bound else 0):
        residual = functional - lattice.gather(lattice.gradient(current.envelope))
        factor = Cholesky(lattice.hessian(current.envelope, trust), 0.0)
        step = factor.solve(residual.ravel()).reshape(residual.shape)
        change = lattice.envelope(step)
        decrement = float(np.vdot(step, residual)) / current.bound**2
        for length in 0.5 ** np.arange(_MOST_HALVINGS):
            coef = current.coef + length * step
            envelope = current.envelope + length * change
            trial = _Trial.of(lattice, functional, coef, envelope)
            gain = trial.bound / current.bound - 1
            if gain >= _ARMIJO * length * decrement - ULPS:
                break
        if lattice.p < 2:
            trust = _trust(lattice, current.envelope, change, envelope, trust)
        current = trial
        if decrement < _DECREMENT or gain <= 0:
            break
    return current.coef


def _trust(
    lattice: Lattice, old: Vector, change: Vector, new: Vector, trust: Vector | float
) -> Vector:
    """Return the slope that Newton's model gave each node, over its new slope.

    Plain Newton throws a value near 0 far across it. Damping those nodes alone is a
    primal-dual method, and keeps the fast local convergence.
    """
    p, before, after = lattice.p, lattice.sizes(old), lattice.sizes(new)
    radial = (old * change).sum(axis=0) / before**2
    predicted = old + change + (p - 2) * trust * radial * old
    ratio = (predicted * new).sum(axis=0) / after**2 * (before / after) ** (p - 2)
    return np.clip(ratio, 0, 1)
