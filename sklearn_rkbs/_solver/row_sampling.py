"""Which rows a Newton step on a tall problem needs to look at."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from sklearn_rkbs._backend.arrays import TINY, Indices, Vector
from sklearn_rkbs._linalg.rows import RowMatrix
from sklearn_rkbs._linalg.running import RunningSum

# With so many, a sampled Hessian is within about a quarter of the true one.
_ROWS_PER_FEATURE = 16
# The outer product of this many features costs about as much as a pass spends on them.
_CHEAP_WIDTH = 100
# A step that meets this many times the sample's curvature shows a sample too small.
_UNDERESTIMATE = 1.3
# A cold start solves on subsets first: from this share of a sample's rows up to at most
# that share of all. A step or two lead from each solution to the next.
_FIRST_SUBSET, _LAST_SHARE, _GROWTH = 0.14, 0.4, 4


class Sampler:
    """Keeps a row with a chance that is in proportion to the root of its curvature.

    Where all rows have little curvature, each has the more leverage.
    """

    def __init__(self, size: int, width: int) -> None:
        self.count = max(_ROWS_PER_FEATURE * width, _CHEAP_WIDTH * size // width)
        # Reusing the draws means that few rows enter or leave between steps.
        self.draws = np.random.default_rng(0).random(size)
        self.pinned = np.zeros(size, dtype=bool)

    def growing_shares(self) -> list[float]:
        """Return those of the rows to solve on in turn, before all of them."""
        first = _FIRST_SUBSET * self.count / len(self.draws)
        count = math.floor(math.log(_LAST_SHARE / first, _GROWTH)) + 1
        return [first * _GROWTH**k for k in range(count)]

    def sample(self, curvature: Vector, share: float = 1.0) -> Vector:
        """Return an unbiased estimate of the curvature that is 0 on most rows.

        It must be 0 already where the draw is not below ``share``.
        """
        if np.count_nonzero(curvature) <= 2 * self.count:
            return curvature
        # About the root, in steps, so that few rows change their weight between calls.
        roots = 4.0 ** (-(-np.frexp(curvature / (2 * curvature.max()))[1] // 4))
        importance, level = curvature / roots, np.inf
        for _ in range(3):
            level = np.minimum(importance, level).sum() / self.count
        drawn = importance > level / share * self.draws
        return np.where(
            self.pinned, curvature, drawn * roots * np.maximum(importance, level)
        )

    def review(self, true: Vector, assumed: float) -> None:
        """Take more rows if a step met more curvature than the sample showed."""
        if true.sum() > _UNDERESTIMATE * assumed:
            self.pinned |= true > true.sum() / self.count
            self.count += self.count // 2


@dataclass(frozen=True)
class Screen:
    """The rows near a kink. The loss is linear at the others, until z has drifted."""

    rows: Indices
    #: The predictions at those rows when they were chosen.
    origin: Vector
    reach: float

    @classmethod
    def around(
        cls,
        z: Vector,
        change: Vector,
        response: Callable[[Vector], tuple[Vector, Vector]],
    ) -> Screen | None:
        """Return the rows that steps like the last could affect, if they are few."""
        free = response(z)[1] > 0
        if not 0 < 4 * np.count_nonzero(free) < len(z):
            return None
        reach = 2 * _root_mean_square(change[free])
        margin = 2 * np.abs(change) + 3 * reach
        rows = np.flatnonzero(
            free | (response(z - margin)[0] != response(z + margin)[0])
        )
        if not (reach > 0 and 3 * len(rows) < len(z)):
            return None
        return cls(rows, z[rows], reach)

    def holds(self, z: Vector) -> bool:
        """Tell whether the other rows are likely to be still clear of the kinks."""
        return _root_mean_square(z[self.rows] - self.origin) <= self.reach

    def share(self, change: Vector) -> float:
        """Return how much of a change the screened rows can be trusted to judge."""
        return 2 * self.reach / (_root_mean_square(change[self.rows]) or TINY)


@dataclass
class SampledRows:
    """The rows' state, which one subproblem hands on to the next."""

    sampler: Sampler
    #: A loss with kinks is smoothed over this width, around this dual vector.
    width: float
    anchor: Vector
    #: The predictions; only roughly, outside the screen.
    z: Vector
    screen: Screen | None = None
    #: The gap that the last subproblem began with.
    gap: float = math.inf
    #: The products of these features with each column of the weighted design.
    features: RowMatrix | None = None
    sums: list[RunningSum] = field(default_factory=list)


def _root_mean_square(values: Vector) -> float:
    return float(np.sqrt(np.mean(values**2)))
