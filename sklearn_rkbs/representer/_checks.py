"""Randomised checks of the theorem's two conditions."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from sklearn.utils import check_random_state, check_scalar

from sklearn_rkbs.representer._bases import (
    VIOLATION_TOL,
    Array,
    check_dimension,
    contains,
    orthonormal,
    random_member,
    residual,
)
from sklearn_rkbs.representer._maps import SubspaceMap

Seed = int | np.random.RandomState | None

# Ranges of powers of ten, since a penalty may fail at one scale alone: for a point,
# for its entries if they are uneven, and for a step relative to the point.
_POINT_SCALES, _ENTRY_SCALES, _STEP_SCALES = (-2, 2), (-2, 0), (-3, 1)


@dataclass(frozen=True)
class Verdict:
    """The outcome of a randomised check: true when no counterexample was found.

    Attributes
    ----------
    n_trials : int
        The number of trials made.
    failed : str or None
        The property that was violated.
    counterexample : dict of str to ndarray, or None
        The points that violate it.
    """

    n_trials: int
    failed: str | None = None
    counterexample: dict[str, Array] | None = None

    def __bool__(self) -> bool:
        """Return whether no counterexample was found."""
        return self.failed is None

    def __repr__(self) -> str:
        """Say what was found, and what it shows."""
        if self.counterexample is None:
            return f"No counterexample in {self.n_trials} trials. That is no proof."
        points = "".join(f"\n{k} =\n{v}" for k, v in self.counterexample.items())
        return f"Counterexample to {self.failed}:{points}"


def check_regular(
    subspace_map: SubspaceMap,
    shape: int | tuple[int, ...],
    *,
    n_trials: int = 100,
    random_state: Seed = 0,
) -> Verdict:
    """Look for a counterexample to regular quasilinearity (Definition 2.3).

    The properties are *containment*, x in S(x); *quasilinearity*, S(x + y) and S(c x)
    in S(x) + S(y) and S(x); and *idempotence*, S(y) in S(x) for y in S(x). The
    definition also implies S(0) = {0}. The theorem does not need that and shifted
    maps lack it, so it is not checked.

    Parameters
    ----------
    subspace_map : SubspaceMap
        The map S.
    shape : int or tuple of int
        The shape of the points.
    n_trials : int, default=100
        The number of random points, among them sparse and low-rank ones.
    random_state : int, RandomState or None, default=0
        Seeds the points.

    Returns
    -------
    Verdict
        A counterexample, if one was found. Finding none is no proof.

    Examples
    --------
    >>> from sklearn_rkbs.representer import check_regular, column_span
    >>> check_regular(column_span(), (4, 2))
    No counterexample in 100 trials. That is no proof.
    """
    S, rng = subspace_map, _start_trials(shape, n_trials, random_state)
    for trial in range(1, n_trials + 1):
        x, y = _random_point(shape, rng), _random_point(shape, rng)
        at_x, multiple = S(x), rng.standard_normal() * x
        if not contains(at_x, x[None]):
            return Verdict(trial, "containment", {"x": x})
        if not contains(at_x, S(multiple)):
            return Verdict(trial, "quasilinearity", {"x": x, "c x": multiple})
        if not contains(orthonormal(np.concatenate([at_x, S(y)])), S(x + y)):
            return Verdict(trial, "quasilinearity", {"x": x, "y": y})
        member = random_member(at_x, rng)
        if not contains(at_x, S(member)):
            return Verdict(trial, "idempotence", {"x": x, "y": member})
    return Verdict(n_trials)


def check_orthomonotone(
    penalty: Callable[[Array], float],
    subspace_map: SubspaceMap,
    shape: int | tuple[int, ...],
    *,
    n_trials: int = 500,
    random_state: Seed = 0,
) -> Verdict:
    """Look for x, and y orthogonal to S(x), with penalty(x + y) < penalty(x).

    Parameters
    ----------
    penalty : callable
        Takes a point and returns a number, which may be infinite.
    subspace_map : SubspaceMap
        The map S.
    shape : int or tuple of int
        The shape of the points.
    n_trials : int, default=500
        The number of random points, among them sparse and low-rank ones.
    random_state : int, RandomState or None, default=0
        Seeds the points.

    Returns
    -------
    Verdict
        A counterexample to Definition 3.3, if one was found. Finding none is no proof.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_rkbs.representer import check_orthomonotone, span
    >>> check_orthomonotone(np.linalg.norm, span(), 3)
    No counterexample in 500 trials. That is no proof.
    >>> check_orthomonotone(lambda w: abs(w).sum(), span(), 3).failed
    'orthomonotonicity'
    """
    rng = _start_trials(shape, n_trials, random_state)
    for trial in range(1, n_trials + 1):
        x = _random_point(shape, rng)
        direction = residual(subspace_map(x), rng.standard_normal((1, *x.shape)))[0]
        if (length := np.linalg.norm(direction)) < VIOLATION_TOL:
            continue
        step = direction / length * np.linalg.norm(x) * 10 ** rng.uniform(*_STEP_SCALES)
        for y in (step, -step):
            if _is_lower(float(penalty(x + y)), float(penalty(x))):
                return Verdict(trial, "orthomonotonicity", {"x": x, "y": y})
    return Verdict(n_trials)


def _start_trials(
    shape: int | tuple[int, ...], n_trials: int, random_state: Seed
) -> np.random.RandomState:
    check_dimension(int(np.prod(shape)))
    check_scalar(n_trials, "n_trials", Integral, min_val=1)
    rng: np.random.RandomState = check_random_state(random_state)
    return rng


def _is_lower(after: float, before: float) -> bool:
    if np.isnan(after) or np.isnan(before):
        raise ValueError("The penalty returned NaN.")
    return after < before and not np.isclose(after, before, VIOLATION_TOL, atol=0.0)


def _random_point(shape: int | tuple[int, ...], rng: np.random.RandomState) -> Array:
    """Draw a plain, sparse, uneven or low-rank point: plain ones hide violations."""
    x, kind = np.asarray(rng.standard_normal(shape)), rng.randint(4)
    if kind == 1:
        x.flat[rng.permutation(x.size)[: rng.randint(x.size)]] = 0.0
    elif kind == 2:
        x *= 10 ** rng.uniform(*_ENTRY_SCALES, x.shape)
    elif kind == 3 and x.ndim == 2:
        rank = rng.randint(1, max(min(x.shape), 2))
        x = x[:, :rank] @ rng.standard_normal((rank, x.shape[1]))
    return np.asarray(x * 10 ** rng.uniform(*_POINT_SCALES))
