"""A Newton system in the coordinates where the loss's curvature is diagonal."""

from dataclasses import dataclass, replace

from scipy import sparse

from sklearn_rkbs._backend.arrays import Indices, Vector
from sklearn_rkbs._linalg.gram import BlockGram, DenseGram, Gram
from sklearn_rkbs._solver.subproblem import Subproblem


@dataclass
class _TurnedGram(Gram):
    """The matrix ``turn @ matrix @ turn.T``."""

    gram: DenseGram
    turn: sparse.csr_array

    def __post_init__(self) -> None:
        self.size = self.gram.size

    def multiply(self, values: Vector, columns: Indices | None = None) -> Vector:
        turn = self.turn if columns is None else self.turn[columns]
        return self.turn @ self.gram.multiply(values @ turn)

    def restrict(self, rows: Indices | None) -> Gram:
        turn = self.turn if rows is None else self.turn[rows]
        return DenseGram(turn @ (turn @ self.gram.matrix).T)

    @property
    def mean_diagonal(self) -> float:
        return self.gram.mean_diagonal


def turned(sub: Subproblem, turn: sparse.csr_array) -> Subproblem:
    """Return the subproblem's matrix and design after an orthogonal map of the rows."""
    gram, notes = sub.gram, sub.problem.notes
    if isinstance(gram, BlockGram):  # Else f = 0, and the matrix is 0 in any axes.
        if notes.get("turned", [None])[0] is not gram:
            notes["turned"] = gram, DenseGram(gram.block(None, None))
        gram = _TurnedGram(notes["turned"][1], turn)
    problem = replace(sub.problem, design=turn @ sub.problem.design)
    return replace(sub, problem=problem, gram=gram)
