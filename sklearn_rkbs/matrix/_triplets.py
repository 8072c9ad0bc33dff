"""Observations of a metric: how much nearer a point is to one point than another."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from sklearn_rkbs._backend.arrays import TINY, Array, Indices, Vector
from sklearn_rkbs._backend.threads import block_entries, spans
from sklearn_rkbs._fit.rows import TrainingRows
from sklearn_rkbs._linalg.compiled import compiled
from sklearn_rkbs._norms.matrix.space import Observations

# The search for neighbours takes a pass over all rows for each anchor.
_MOST_ANCHORS = 5000
# Points within this factor of 1 keep their products in the range of float32.
_SINGLE_RANGE = 1e10


@dataclass(frozen=True)
class Triplets(Observations):
    """d(x, far) - d(x, near) for rows (x, near, far) of indices into the points.

    For a symmetric Z that is the one product (near - far)' Z (2 x - near - far). With
    far = x it is minus the distance of a pair. Z multiplies each point once, however
    many triplets the point is in.
    """

    points: Array
    indices: Indices

    @classmethod
    def among(cls, points: Vector, indices: Indices) -> Triplets:
        """Return the triplets, on just the points that they use."""
        used, places = np.unique(indices, return_inverse=True)
        return cls(np.ascontiguousarray(points[used]), places.copy())

    @property
    def size(self) -> int:
        return len(self.indices)

    @property
    def shape(self) -> tuple[int, int]:
        return self.points.shape[1], self.points.shape[1]

    @property
    def work(self) -> float:
        return float(self.shape[0] * (self.points.size + 20 * self.size))

    def read(self, matrix: Vector) -> Vector:
        scale = np.abs(matrix).max(initial=TINY)  # Keeps float32 in range.
        mapped = self.points @ (matrix / scale).astype(self.points.dtype)
        return np.asarray(scale * _gather(self.points, mapped, self.indices))

    def lift(self, a: Vector) -> Vector:
        scale = np.abs(a).max(initial=TINY)
        weights = (a / scale).astype(self.points.dtype)
        sums = _scatter(self.points, weights, self.indices)
        return np.asarray(scale * (self.points.T @ sums))

    def restrict(self, kept: Indices) -> Triplets:
        return replace(self, indices=self.indices.take(kept, axis=0))

    def factors(self) -> tuple[Vector, Vector]:
        x, near, far = self.points[self.indices.T].astype(np.float64)
        return near - far, 2 * x - near - far

    def extents(self) -> Vector:
        """Return each triplet's two squared Euclidean distances from x, summed."""
        pairs = (self.indices[:, [0, 0, other]] for other in (1, 2))
        near, far = (_gather(self.points, self.points, pair.copy()) for pair in pairs)
        return np.asarray(near + far)

    @cached_property
    def halved(self) -> Triplets:
        in_range = 1 / _SINGLE_RANGE < np.abs(self.points).max() < _SINGLE_RANGE
        return replace(self, points=self.points.astype("f4")) if in_range else self


@partial(compiled, reordered=True)
def _gather(points: Array, mapped: Array, indices: Indices) -> Vector:
    out = np.empty(len(indices))
    for j in range(len(indices)):
        x, near, far = indices[j, 0], indices[j, 1], indices[j, 2]
        total = points.dtype.type(0)
        for k in range(points.shape[1]):
            both = (points[x, k] - points[near, k]) + (points[x, k] - points[far, k])
            total += (mapped[near, k] - mapped[far, k]) * both
        out[j] = total
    return out


@compiled
def _scatter(points: Array, weights: Array, indices: Indices) -> Array:
    out = np.zeros_like(points)
    for j in np.flatnonzero(weights):
        x, near, far = indices[j, 0], indices[j, 1], indices[j, 2]
        weight = weights[j]
        for k in range(points.shape[1]):
            both = (points[x, k] - points[near, k]) + (points[x, k] - points[far, k])
            out[near, k] += weight * both
            out[far, k] -= weight * both
    return out


def representative_rows(rows: TrainingRows) -> Indices:
    """Return a row for each input: that of the class with the largest share there.

    Another class at the same input is at distance 0 under every metric, so its
    triplets could only pull the whole metric to 0.
    """
    labels = rows.y[:, 0].astype(np.intp)
    shares = rows.weights / np.bincount(labels, rows.weights)[labels]
    # Rounding makes equal shares tie exactly, whatever unit the weights have.
    order = np.lexsort((-shares.astype(np.float32), rows.inputs))
    kept = order[np.diff(rows.inputs[order], prepend=-1) > 0]
    # Where the inputs say nothing of the classes, one of them wins everywhere.
    return kept if np.ptp(labels[kept]) else np.arange(len(labels))


def choose_anchors(labels: Indices, random_state: Any) -> Indices:
    """Return the rows that get triplets."""
    sizes = np.bincount(labels)
    rows = np.flatnonzero(sizes[labels] >= min(2, int(sizes.max())))
    return np.sort(check_random_state(random_state).permutation(rows)[:_MOST_ANCHORS])


def accumulated(found: list[Indices]) -> tuple[Indices, Vector, Indices]:
    """Return the distinct triplets, their counts, and the places of earlier rounds'."""
    stacked = np.concatenate(found)
    ones = np.ones(len(stacked))
    merged = TrainingRows.merge(stacked, ones[:, None], ones)
    return merged.X, merged.weights, np.unique(merged.positions[: -len(found[-1])])


def nearest_triplets(
    points: Vector, labels: Indices, anchors: Indices, count: int
) -> Indices:
    """Return rows (anchor, its k-th nearest of its class, its k-th nearest outside).

    k runs up to ``count``, or as far as there are such points. An anchor that is
    alone in its class is its own neighbour.
    """
    lengths, found = np.einsum("ij,ij->i", points, points), []
    alone = np.bincount(labels)[labels] == 1
    doubled = np.ascontiguousarray(-2 * points.T)
    for span in spans(len(anchors), max(block_entries(points) // len(points), 16)):
        rows = anchors[span]
        squares = points[rows] @ doubled
        squares += lengths
        squares += lengths[rows, None]
        # Rounding makes equal distances tie exactly, whatever units they came from.
        others = squares.astype(np.float32)
        own = np.full_like(others, np.inf)
        same = labels[rows, None] == labels
        np.copyto(own, others, where=same)
        np.copyto(others, np.inf, where=same)
        own[np.arange(len(rows)), rows] = np.where(alone[rows], 0, np.inf)
        for _ in range(count):
            found.append(np.column_stack([rows, _pop(own), _pop(others)]))
    triplets = np.concatenate(found)
    return np.asarray(triplets[triplets.min(axis=1) >= 0])


def _pop(distances: Vector) -> Indices:
    """Return and strike out each row's nearest point; -1 where none is left."""
    nearest = distances.argmin(axis=1)
    cells = np.arange(len(distances)), nearest
    left = distances[cells] < np.inf
    distances[cells] = np.inf
    return np.where(left, nearest, -1)
