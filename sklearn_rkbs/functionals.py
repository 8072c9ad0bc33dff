"""Linear observations of a function: values, derivatives and averages."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import check_array

from sklearn_rkbs._backend.arrays import Array, Vector
from sklearn_rkbs._backend.threads import spans
from sklearn_rkbs._columns import refuse_times

__all__ = ["Averages", "Derivatives", "Values"]

#: Gives a row for each point: values there, or derivatives along the directions.
type Probe = Callable[[Vector, Vector | None], Array]

# Points are read this many at a time, which bounds the memory of their features.
CHUNK_POINTS = 512


def check_points(points: Any, name: str = "X") -> Vector:
    """Return points as the rows of a matrix. A vector is points on a line."""
    refuse_times(points, name)
    if np.ndim(points) < 2:
        points = np.reshape(points, (-1, 1))
    return check_array(points, dtype=np.float64, input_name=name, copy=True)


class Functionals:
    """Base class: observations that each read a function at finitely many points."""

    points: Vector
    #: None where the values are read.
    directions: Vector | None = None

    def __len__(self) -> int:
        return len(self.points)

    def __call__(self, function: Any) -> Array:
        """Return these observations of a function of one of the spaces."""
        return self._observe(function._probe)

    def __repr__(self) -> str:
        return f"<{len(self)} {type(self).__name__} on {self.points.shape[1]} inputs>"

    def _observe(self, probe: Probe) -> Array:
        """Return a row for each observation."""
        chunks = spans(len(self.points), CHUNK_POINTS)
        return np.concatenate([self._read(probe, chunk) for chunk in chunks])

    def _point_weights(self, coef: Array) -> Array:
        """Return the weight of each point in a combination of the observations."""
        return coef

    def _read(self, probe: Probe, chunk: slice) -> Array:
        """Return what the probe finds at some of the points."""
        directions = None if self.directions is None else self.directions[chunk]
        return probe(self.points[chunk], directions)


class Values(Functionals):
    """The values f(x_j). A plain array of points means the same.

    Parameters
    ----------
    points : array-like of shape (n_observations, n_features)
        A vector is read as points on a line.

    Examples
    --------
    >>> from sklearn_rkbs.functionals import Values
    >>> Values([0.0, 0.5, 2.0])
    <3 Values on 1 inputs>
    """

    def __init__(self, points: ArrayLike) -> None:
        self.points = check_points(points)


class Derivatives(Functionals):
    """The derivatives of f(x_j + t d_j) in t at 0.

    Parameters
    ----------
    points : array-like of shape (n_observations, n_features)
        The x_j. A vector is read as points on a line.
    directions : array-like of shape (n_observations, n_features) or (n_features,)
        The d_j, or one for all points. They are not normalised. On a line the
        default is 1.

    Examples
    --------
    >>> from sklearn_rkbs.functionals import Derivatives
    >>> from sklearn_rkbs.spaces import FourierSpace
    >>> slopes = Derivatives([[0.0, 0.0], [1.0, 1.0]], [1.0, 0.0])
    >>> f = FourierSpace("rbf", 1.5, gamma=1.0).interpolate(slopes, [2.0, -1.0])
    >>> slopes(f).round(4)
    array([ 2., -1.])
    """

    def __init__(self, points: ArrayLike, directions: ArrayLike | None = None) -> None:
        self.points = check_points(points)
        size, width = self.points.shape
        if directions is None and width > 1:
            raise ValueError(f"Derivatives on {width} inputs need directions.")
        given = np.asarray(1.0 if directions is None else directions)
        if given.ndim < 2:
            given = given.reshape((-1, 1) if width == 1 else (1, -1))
        if given.shape not in ((size, width), (1, width)):
            raise ValueError(
                f"directions must have shape {(size, width)} or {(width,)}, got "
                f"{np.asarray(directions).shape}."
            )
        self.directions = check_points(
            np.broadcast_to(given, (size, width)), "directions"
        )


class Averages(Functionals):
    """The weighted mean of f over each group of points, in the order of ``labels``.

    Parameters
    ----------
    points : array-like of shape (n_points, n_features)
        A vector is read as points on a line.
    groups : array-like of shape (n_points,)
        The label of each point's group.
    weights : array-like of shape (n_points,), default=None
        Nonnegative, and scaled to sum to 1 in each group. Equal by default.

    Attributes
    ----------
    labels : ndarray of shape (n_observations,)
        The distinct labels, sorted.

    Examples
    --------
    >>> from sklearn_rkbs.functionals import Averages
    >>> from sklearn_rkbs.spaces import FourierSpace
    >>> means = Averages([0.0, 1.0, 2.0, 3.0], ["a", "a", "b", "b"])
    >>> f = FourierSpace("rbf", 1.5, gamma=1.0).interpolate(means, [1.0, 3.0])
    >>> float(f([2.0, 3.0]).mean().round(4))
    3.0
    """

    def __init__(
        self, points: ArrayLike, groups: ArrayLike, weights: ArrayLike | None = None
    ) -> None:
        self.points = check_points(points)
        size = len(self.points)
        masses = np.ones(size) if weights is None else np.asarray(weights, np.float64)
        groups = np.asarray(groups)
        for name, shape in [("groups", groups.shape), ("weights", masses.shape)]:
            if shape != (size,):
                raise ValueError(f"{name} has shape {shape}, expected ({size},).")
        if not (np.isfinite(masses).all() and masses.min() >= 0):
            raise ValueError("The weights of Averages must be finite and not negative.")
        self.labels, members = np.unique(groups, return_inverse=True)
        if (self.labels != self.labels).any():
            raise ValueError("groups contains NaN.")
        totals = np.bincount(members, masses)
        if not totals.all():
            raise ValueError(f"Groups {self.labels[totals == 0]} have no weight.")
        self._shares = sparse.csc_array(
            (masses / totals[members], (members, np.arange(size)))
        )

    def __len__(self) -> int:
        return len(self.labels)

    def _observe(self, probe: Probe) -> Array:
        """Return a row for each observation."""
        chunks = spans(len(self.points), CHUNK_POINTS)
        return sum(self._shares[:, c] @ self._read(probe, c) for c in chunks)

    def _point_weights(self, coef: Array) -> Array:
        """Return the weight of each point in a combination of the observations."""
        return self._shares.T @ coef


def as_groups(data: Any) -> list[Functionals]:
    """Return points, functionals or a list of such groups as a list of functionals."""
    listed = isinstance(data, list | tuple) and any(
        isinstance(item, Functionals) or np.ndim(item) == 2 for item in data
    )
    groups = [
        item if isinstance(item, Functionals) else Values(item)
        for item in (data if listed else [data])
    ]
    widths = [group.points.shape[1] for group in groups]
    if len(set(widths)) > 1:
        raise ValueError(f"The groups of data differ in their inputs: {widths}.")
    return groups


def observe(groups: Sequence[Functionals], probe: Probe) -> Array:
    """Return a row for each observation of each group, in order."""
    return np.concatenate([group._observe(probe) for group in groups])


def all_points(groups: Sequence[Functionals]) -> Vector:
    """Return every point that the groups read."""
    return np.concatenate([group.points for group in groups])
