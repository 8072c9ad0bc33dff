"""Representer theorems for a penalty of your own.

Argyriou and Dinuzzo (2014), "A Unifying View of Representer Theorems", attach a
subspace S(x) to every point x. If the map S is *regular* and the penalty is
*orthomonotone* under it, then

    minimise over w    error(<w, w_1>, ..., <w, w_m>) + penalty(w)

has a minimiser, if it has any, in S(w_1) + ... + S(w_m). This module has the paper's
maps, randomised checks of both conditions, and the reduction to that subspace.
Points are arrays of any one shape with at most 5,000 entries, under the entrywise inner
product. A sum or a composition of regular maps need not be regular.
"""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array, check_random_state, check_scalar

__all__ = [
    "Reduction",
    "SubspaceMap",
    "Verdict",
    "check_orthomonotone",
    "check_regular",
    "column_span",
    "operator_span",
    "reduce_problem",
    "row_column_span",
    "span",
]

Array = NDArray[np.float64]
Seed = int | np.random.RandomState | None

# Subspaces are held as dense bases, whose cost grows as the cube of the dimension.
_MAX_DIMENSION = 5_000
# Relative singular values below this are the rounding of sums of projections.
_RANK_TOL = 1e-10
# Far above rounding, even for a penalty that takes roots of computed eigenvalues.
_VIOLATION_TOL = 1e-6
# Ranges of powers of ten, since a penalty may fail at one scale alone: for a point,
# for its entries if they are uneven, and for a step relative to the point.
_POINT_SCALES, _ENTRY_SCALES, _STEP_SCALES = (-2, 2), (-2, 0), (-3, 1)


@dataclass(frozen=True)
class SubspaceMap:
    """A map from points to linear subspaces.

    ``S(x)`` is an orthonormal basis of shape ``(dimension, *x.shape)``, and ``S1 + S2``
    is the sum of two maps (Proposition 3.3).

    Parameters
    ----------
    spanning_set : callable
        Takes a point and returns arrays of its shape that span its subspace.

    Examples
    --------
    >>> from sklearn_rkbs.representer import SubspaceMap
    >>> with_reverse = SubspaceMap(lambda x: [x, x[::-1]])
    >>> with_reverse([1.0, 2.0, 4.0]).shape
    (2, 3)
    """

    spanning_set: Callable[[Array], ArrayLike]

    def __call__(self, x: ArrayLike) -> Array:
        """Return an orthonormal basis of the subspace at `x`."""
        point = _finite(x, "x")
        _check_dimension(point.size)
        vectors = np.asarray(self.spanning_set(point), dtype=float)
        if vectors.size and vectors.shape[1:] != point.shape:
            raise ValueError(
                f"The map must return arrays of the point's shape {point.shape}, "
                f"but returned an array of shape {vectors.shape}."
            )
        return _orthonormal(vectors.reshape(-1, *point.shape))

    def __add__(self, other: "SubspaceMap") -> "SubspaceMap":
        """Return the map for a nondecreasing function of the two maps' penalties."""
        return SubspaceMap(lambda x: np.concatenate([self(x), other(x)]))

    def shift(self, offset: ArrayLike) -> "SubspaceMap":
        """Return the map for ``penalty(x + offset)`` (Proposition 3.2)."""
        fixed = self(offset)
        return self + SubspaceMap(lambda x: fixed)

    def compose(self, operator: ArrayLike) -> "SubspaceMap":
        """Return the map T' S(T x) for ``penalty(T x)`` (Proposition 3.4).

        `operator` is the square matrix T, which acts on the flattened point.
        """
        T = _finite(operator, "operator")
        return SubspaceMap(lambda x: [_apply(T.T, v) for v in self(_apply(T, x))])


def span() -> SubspaceMap:
    """Return the map of the classical theorem, x -> span{x} (Example 2.1).

    Examples
    --------
    >>> from sklearn_rkbs.representer import span
    >>> abs(span()([3.0, 4.0]))
    array([[0.6, 0.8]])
    """
    return SubspaceMap(lambda x: [x])


def operator_span(operators: ArrayLike) -> SubspaceMap:
    """Return the map x -> span{T_1 x, ..., T_r x} (Example 2.2).

    It is regular if the operators' span holds the identity and all their products.

    Parameters
    ----------
    operators : array-like of shape (r, size, size)
        The matrices T_i, which act on the flattened point.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_rkbs.representer import operator_span
    >>> groups = operator_span([np.diag([1, 1, 0]), np.diag([0, 0, 1])])
    >>> groups([3.0, 4.0, 5.0]).shape
    (2, 3)
    """
    matrices = _finite(operators, "operators")
    return SubspaceMap(lambda x: [_apply(T, x) for T in matrices])


def column_span() -> SubspaceMap:
    """Return the map of multi-task learning, X -> {X C} (Example 2.3).

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_rkbs.representer import column_span
    >>> column_span()(np.ones((5, 2))).shape
    (2, 5, 2)
    """
    return SubspaceMap(_right_multiples)


def row_column_span() -> SubspaceMap:
    """Return the map X -> {X C + D X} (Example 4.3).

    The paper calls it regular, but it is not idempotent, and gives no theorem.

    Examples
    --------
    >>> from sklearn_rkbs.representer import check_regular, row_column_span
    >>> check_regular(row_column_span(), (3, 3)).failed
    'idempotence'
    """
    return column_span() + SubspaceMap(lambda X: _right_multiples(X.T).mT)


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
        if not _contains(at_x, x[None]):
            return Verdict(trial, "containment", {"x": x})
        if not _contains(at_x, S(multiple)):
            return Verdict(trial, "quasilinearity", {"x": x, "c x": multiple})
        if not _contains(_orthonormal(np.concatenate([at_x, S(y)])), S(x + y)):
            return Verdict(trial, "quasilinearity", {"x": x, "y": y})
        member = _random_member(at_x, rng)
        if not _contains(at_x, S(member)):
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
        direction = _residual(subspace_map(x), rng.standard_normal((1, *x.shape)))[0]
        if (length := np.linalg.norm(direction)) < _VIOLATION_TOL:
            continue
        step = direction / length * np.linalg.norm(x) * 10 ** rng.uniform(*_STEP_SCALES)
        for y in (step, -step):
            if _is_lower(float(penalty(x + y)), float(penalty(x))):
                return Verdict(trial, "orthomonotonicity", {"x": x, "y": y})
    return Verdict(n_trials)


@dataclass(frozen=True)
class Reduction:
    """A problem in the coordinates c of its representer subspace.

    Minimise ``error(design @ c) + penalty(expand(c))`` over c.

    Attributes
    ----------
    basis : ndarray of shape ``(dimension, *shape)``
        An orthonormal basis of the subspace.
    design : ndarray of shape (m, dimension)
        The inner products of the data with the basis.
    """

    basis: Array
    design: Array

    def expand(self, coordinates: ArrayLike) -> Array:
        """Return the point with the given coordinates, of shape (dimension,)."""
        return np.tensordot(np.asarray(coordinates, dtype=float), self.basis, axes=1)


def reduce_problem(
    subspace_map: SubspaceMap,
    data: ArrayLike,
    *,
    n_trials: int = 20,
    random_state: Seed = 0,
) -> Reduction:
    """Restrict a problem to the subspace S(w_1) + ... + S(w_m) of Theorem 3.1.

    The subspace holds a minimiser if the penalty is orthomonotone under the map.

    Parameters
    ----------
    subspace_map : SubspaceMap
        The map S.
    data : array-like of shape ``(m, *shape)``
        The points w_i whose inner products with w the error depends on.
    n_trials : int, default=20
        The number of trials in the check that the map is regular.
    random_state : int, RandomState or None, default=0
        Seeds that check.

    Returns
    -------
    Reduction
        The subspace, and the data in its coordinates.

    Raises
    ------
    ValueError
        If the map is found not to be regular, on random points or on the data.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_rkbs.representer import reduce_problem, span
    >>> reduce_problem(span(), np.eye(100)[:3]).design.shape
    (3, 3)
    """
    points = check_array(data, dtype=np.float64, allow_nd=True, input_name="data")
    rng = check_random_state(random_state)
    shape = points.shape[1:]
    verdict = check_regular(subspace_map, shape, n_trials=n_trials, random_state=rng)
    if not verdict:
        raise ValueError(f"The map is not regular, so it gives no theorem. {verdict}")
    basis = np.empty((0, *shape))
    for point in points:
        # Projecting twice removes the rounding that a small residual magnifies.
        fresh = _orthonormal(_residual(basis, subspace_map(point)), scale=1.0)
        basis = np.concatenate([basis, _residual(basis, fresh)])
    image = subspace_map(_random_member(basis, rng))
    if not (_contains(basis, points) and _contains(basis, image)):
        raise ValueError("The map is not regular on this data, so it gives no theorem.")
    return Reduction(basis, _flat(points) @ _flat(basis).T)


def _finite(values: ArrayLike, name: str) -> Array:
    array = np.asarray(values, dtype=float)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return array


def _check_dimension(size: int) -> None:
    if not 1 <= size <= _MAX_DIMENSION:
        raise ValueError(
            f"A point must have 1 to {_MAX_DIMENSION} entries, got {size}."
        )


def _start_trials(
    shape: int | tuple[int, ...], n_trials: int, random_state: Seed
) -> np.random.RandomState:
    _check_dimension(int(np.prod(shape)))
    check_scalar(n_trials, "n_trials", Integral, min_val=1)
    rng: np.random.RandomState = check_random_state(random_state)
    return rng


def _apply(operator: Array, x: Array) -> Array:
    if operator.shape != (x.size, x.size):
        raise ValueError(
            f"An operator on points of shape {x.shape} must have shape "
            f"{(x.size, x.size)}, got {operator.shape}."
        )
    return (operator @ x.ravel()).reshape(x.shape)


def _right_multiples(X: Array) -> Array:
    if X.ndim != 2:
        raise ValueError(f"This map acts on matrices, got a point of shape {X.shape}.")
    products = np.einsum("ki,lj->klij", _orthonormal(X.T), np.eye(X.shape[1]))
    return np.asarray(products.reshape(-1, *X.shape))


def _flat(points: Array) -> Array:
    return points.reshape(len(points), int(np.prod(points.shape[1:])))


def _orthonormal(points: Array, scale: float | None = None) -> Array:
    """Return a basis of the points' span, less what is rounding at the given scale."""
    _, sizes, basis = np.linalg.svd(_flat(points), full_matrices=False)
    keep = sizes > _RANK_TOL * (scale or sizes.max(initial=0.0))
    return np.asarray(basis[keep].reshape(-1, *points.shape[1:]))


def _residual(basis: Array, points: Array) -> Array:
    return points - np.tensordot(_flat(points) @ _flat(basis).T, basis, axes=1)


def _contains(basis: Array, points: Array) -> bool:
    outside = np.linalg.norm(_residual(basis, points))
    return bool(outside <= _VIOLATION_TOL * np.linalg.norm(points))


def _is_lower(after: float, before: float) -> bool:
    if np.isnan(after) or np.isnan(before):
        raise ValueError("The penalty returned NaN.")
    return after < before and not np.isclose(after, before, _VIOLATION_TOL, atol=0.0)


def _random_member(basis: Array, rng: np.random.RandomState) -> Array:
    return np.tensordot(rng.standard_normal(len(basis)), basis, axes=1)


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
