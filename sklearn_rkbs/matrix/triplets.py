"""From class labels to constraints: a row should be nearer its own class's rows."""

import numpy as np

from sklearn_rkbs._linalg.arrays import Indices, Vector
from sklearn_rkbs._linalg.blocks import block_entries, spans


def nearest_triplets(
    points: Vector, labels: Indices, anchors: Indices, count: int
) -> Indices:
    """Return rows (anchor, its k-th nearest of its class, its k-th nearest outside).

    k runs up to ``count``, or as far as there are such points.
    """
    lengths, found = np.einsum("ij,ij->i", points, points), []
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
        own[np.arange(len(rows)), rows] = np.inf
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
