"""Evenly spread points of the unit cube, which measures map to frequencies."""

from typing import Any

import numpy as np
from scipy.stats import qmc

from sklearn_rkbs._backend.arrays import Vector
from sklearn_rkbs._checks import generator

_MOST_ENTRIES = 2**28
# Beyond this, independent draws are nearly orthogonal and Sobol points no better.
_SOBOL_DIMENSIONS = 1024


def unit_points(count: int, dimension: int, random_state: Any) -> Vector:
    """Return points whose first coordinate is above 1/2, as t and -t are one node.

    The midpoint rule serves one dimension and a golden-ratio lattice two; neither
    reads ``random_state``. Scrambled Sobol points serve the rest.
    """
    if count * dimension > _MOST_ENTRIES:
        raise ValueError(
            f"{count} nodes in {dimension} dimensions would take "
            f"{count * dimension * 8 / 2**30:.1f} GiB. Lower n_components, or use p=2."
        )
    if dimension <= 2:
        steps = np.arange(count) + 0.5
        golden = steps * (5**0.5 - 1) / 2 % 1
        points = np.column_stack([steps / count, golden][:dimension])
    else:
        rng = generator(random_state)
        if dimension > _SOBOL_DIMENSIONS:
            points = rng.random((count, dimension))
        else:
            sobol = qmc.Sobol(dimension, rng=rng)
            points = sobol.random_base2(int(count - 1).bit_length())[:count]
    points[:, 0] = (1 + points[:, 0]) / 2
    return np.clip(points, 1e-12, 1 - 1e-12)
