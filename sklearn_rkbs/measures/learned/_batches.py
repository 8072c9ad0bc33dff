"""Which rows each step of the descent sees."""

from collections.abc import Callable, Iterator

import numpy as np

from sklearn_rkbs._backend.arrays import Indices, Vector

# A batch costs its cube, and a larger one than this gains nothing for it.
_LEAST_BATCH, _BATCH = 32, 384
# A table gets a step for every so many rows, within these limits; a tiny one fewer.
_ROWS_PER_STEP, _USUAL_STEPS, _TINY_ROWS_PER_STEP = 45, (25, 32), 6
# Only a large table repays more steps: one for every so many rows.
LARGE_TABLE, _LARGE_ROWS_PER_STEP, _MOST_STEPS = 3000, 120, 75
# More inputs than these take more steps. So do so many rows, whose solve is dear.
_FEW_INPUTS, _HUGE_TABLE = 20, 25_000
# So few leave each enough rows that most have their own nearest ones among the others.
_NEIGHBOURHOODS = 4


def schedule(size: int, inputs: int) -> tuple[int, int]:
    """Return the rows in a batch and the number of steps, each of two batches."""
    usual = int(np.clip(size // _ROWS_PER_STEP, *_USUAL_STEPS))
    if size > LARGE_TABLE:
        steps = size / _LARGE_ROWS_PER_STEP * max(inputs / _FEW_INPUTS, 1) ** 0.5
        most = _MOST_STEPS * (2 if size > _HUGE_TABLE else 1)
        return _BATCH, int(np.clip(steps, usual, most))
    # Steps on all the rows at once would fit their noise too closely; halves do not.
    batch = min(size, max(size // 2, _LEAST_BATCH), _BATCH)
    return batch, min(size // _TINY_ROWS_PER_STEP, usual)


def random_batches(
    size: int, batch: int, rng: np.random.Generator
) -> Iterator[Indices]:
    """Go through the rows again and again, each time in a new order."""
    while True:
        order = rng.permutation(size)
        yield from order[: size - size % batch].reshape(-1, batch)


def neighbourhoods(
    similarities: Callable[[Indices], Vector],
    size: int,
    batch: int,
    rng: np.random.Generator,
) -> Indices:
    """Return the rows nearest to a few random ones, which have the table's own density.

    A random batch of a large table is far sparser than the rows of the final fit, so it
    favours too wide a kernel, and seldom holds a rare level twice.
    """
    centers = rng.choice(size, _NEIGHBOURHOODS, replace=False)
    taken, count = np.zeros(size, bool), batch // _NEIGHBOURHOODS
    for row in similarities(centers):
        # Ties, which rounding would settle, go by chance.
        row *= 1 + 1e-6 * rng.random(size)
        row[taken] = -1
        taken[np.argpartition(row, -count)[-count:]] = True
    return np.flatnonzero(taken)
