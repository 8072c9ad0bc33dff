"""The task matrix R of a penalty on W R, and what it leaves unpenalised."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_rkbs._backend.arrays import Array, Vector
from sklearn_rkbs._checks import check_matrix
from sklearn_rkbs._norms.matrix.space import outer_rows
from sklearn_rkbs.matrix._features import check_size
from sklearn_rkbs.matrix._regression import Cells

# Relative singular values below these are rounding: of a task matrix, which may be the
# root of a singular one, and of the unpenalised terms.
_TASK_RANK_TOL, _TERM_RANK_TOL = 1e-7, 1e-10


@dataclass(frozen=True)
class Coupling:
    """A task matrix R, as a change of variables.

    With ``W = V @ factor.T + N @ unseen.T``, W R has the singular values of V.
    """

    matrix: Vector | None
    factor: Vector | None
    unseen: Vector

    @classmethod
    def of(cls, given: Any, count: int) -> Coupling:
        R = check_matrix(given, "task_matrix").copy()
        if len(R) != count or not R.any():
            raise ValueError(
                f"task_matrix must be nonzero and have a row for each of the {count} "
                f"tasks, got shape {R.shape}."
            )
        vectors, sizes, _ = np.linalg.svd(R, full_matrices=R.shape[1] < count)
        rank = np.count_nonzero(sizes > _TASK_RANK_TOL * sizes[0])
        return cls(R, vectors[:, :rank] / sizes[:rank], vectors[:, rank:])

    @classmethod
    def shared_mean(cls, count: int) -> Coupling:
        check_size((count, count), "The task matrix", "Use task_matrix=None.")
        R, inverse = (np.eye(count) + (count**k - 1) / count for k in (-0.5, 0.5))
        return cls(R, inverse, np.zeros((count, 0)))


class FreeTerms:
    """The intercepts, and the part N of W that the task matrix does not see."""

    def __init__(
        self, features: Vector, unseen: Vector, cells: Cells, intercepts: Array
    ) -> None:
        self.unseen, self.shape = unseen, (features.shape[1], unseen.shape[1])
        self.count, self.design = intercepts.shape[1], intercepts
        self.projection = np.zeros((0, 0))
        self.means = np.zeros((self.count, 0))
        if not unseen.size:
            return
        size = len(cells.y), self.count + self.shape[0] * self.shape[1]
        check_size(size, "The unpenalised terms", "Use a task_matrix of full rank.")
        ones = intercepts.dense() if self.count else intercepts
        terms = outer_rows(features[cells.rows], unseen[cells.columns])
        # The solver wants independent columns, and inputs are often collinear.
        self.means = ones.T @ terms / np.maximum(ones.sum(axis=0), 1)[:, None]
        left, sizes, right = np.linalg.svd(terms - ones @ self.means, False)
        kept = sizes > _TERM_RANK_TOL * np.linalg.norm(terms)
        self.projection = right[kept].T / sizes[kept]
        self.design = np.hstack([ones, left[:, kept]])

    def split(self, offsets: Vector) -> tuple[Vector, Vector]:
        """Return that part of W and the intercepts, from the solver's offsets."""
        flat = self.projection @ offsets[self.count :]
        intercepts = offsets[: self.count] - self.means @ flat
        W = flat.reshape(self.shape) @ self.unseen.T
        return W, intercepts if self.count else np.zeros(len(self.unseen))
