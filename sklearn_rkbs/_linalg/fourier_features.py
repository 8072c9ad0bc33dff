"""Features that are the cosines and the sines of linear phases.

a cos(u) + b sin(u) is one shifted cosine, so a product with a vector needs half the
waves, and none of a pair whose coefficients are 0.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from sklearn_rkbs._backend.arrays import Array, Indices, Vector, like, to_host
from sklearn_rkbs._backend.streams import map_rows
from sklearn_rkbs._linalg.elementwise import shifted_cosines, waves
from sklearn_rkbs._linalg.rows import RowMatrix

#: Gives the phases of a block of rows at the given frequencies.
Phases: TypeAlias = Callable[[Vector, Array], Array]


@dataclass(frozen=True, kw_only=True)
class FourierFeatures(RowMatrix):
    """The cosines of ``phases(frequencies, source)`` beside their sines."""

    phases: Phases
    frequencies: Vector

    @classmethod
    def of(cls, X: Array, phases: Phases, frequencies: Vector) -> "FourierFeatures":
        """Return the features of the rows of X."""
        compute = partial(_waves, phases, frequencies)
        return cls(
            X, 2 * len(frequencies), compute, phases=phases, frequencies=frequencies
        )

    def select(self, columns: Indices) -> RowMatrix:
        cosines, sines = np.array_split(columns, 2)
        if not np.array_equal(cosines + len(self.frequencies), sines):
            return super().select(columns)
        kept = self.of(self.source, self.phases, self.frequencies[cosines])
        return replace(kept, single=self.single).stored()

    def dot(self, coefficients: Vector) -> Vector:
        if coefficients.size != self.width:
            return super().dot(coefficients)
        a, b = coefficients.reshape(2, -1)
        used = np.flatnonzero(sizes := np.hypot(a, b))
        phases = partial(self.phases, self.frequencies[used])
        shifts, sizes = -np.arctan2(b, a)[used], sizes[used]

        def values(X: Array) -> Array:
            cosines = shifted_cosines(phases(X), shifts)
            return cosines @ like(sizes, cosines)

        total = to_host(map_rows(self.source, values, self._light_step))
        return total.reshape(-1, *coefficients.shape[1:])


def _waves(phases: Phases, frequencies: Vector, X: Array) -> Array:
    return waves(phases(frequencies, X))
