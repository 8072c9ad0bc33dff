"""Regression on (row, column) pairs, with a similarity on each side."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from sklearn_rkbs._backend.arrays import Indices, Vector, dense
from sklearn_rkbs._checks import check_choice, check_matrix
from sklearn_rkbs._columns import Schema, read_training, refuse_times
from sklearn_rkbs._fit.progress import Progress
from sklearn_rkbs._fit.publish import Model
from sklearn_rkbs._fit.rows import check_weights
from sklearn_rkbs._linalg.intercepts import Intercepts
from sklearn_rkbs._norms.matrix.schatten import schatten_space
from sklearn_rkbs._norms.matrix.space import Entries, MatrixSpace, paired_products
from sklearn_rkbs._norms.matrix.two_sided import TwoSidedSpace
from sklearn_rkbs.estimators._docs import documented
from sklearn_rkbs.matrix._base import DEFAULT_P, SECTIONS, principal_parts, publish
from sklearn_rkbs.matrix._features import check_size, eigenpairs
from sklearn_rkbs.matrix._regression import CellRegressor, Cells
from sklearn_rkbs.matrix._validation import matrix_of


@documented(sections=SECTIONS)
class BanachPairwiseRegressor(CellRegressor):
    """Completion of a table from some of its cells and the similarities of its sides.

    Minimises ``sum_j s_j L(y_j - F[row_j, column_j] - b) + alpha * phi(||F||)``. By
    default ``F = Kr^(1/2) W Kc^(1/2)`` and the norm is the Schatten norm of W, so p = 2
    is Kronecker kernel ridge. No Kronecker product is ever formed.

    Parameters
    ----------
    alpha : float or "auto", default="auto"
        The strength of the penalty. ``"auto"`` picks the point on the regularization
        path that best predicts held-out cells. 0 interpolates with least norm.
    {penalty}
    row_kernel : array-like of shape (n_rows, n_rows), default=None
        Kr, positive semidefinite. It lets a row with no observation be predicted. None
        is the identity, under which such a row is predicted by the intercept.
    column_kernel : array-like of shape (n_columns, n_columns), default=None
        Kc, likewise.
    penalty : {"schatten", "two_sided"}, default="schatten"
        ``"two_sided"`` is ``||Q F|| + ||F R||`` in Frobenius norms, with Q'Q and R R'
        the inverses of Kr and Kc: Example 4.3 of Argyriou and Dinuzzo (2014). It takes
        no p but 2.
    {loss}
    fit_intercept : bool, default=True
        Whether to fit an unpenalised intercept.
    warm_start : bool, default=False
        Whether a fit with a numeric alpha starts from the last fit.
    {stopping}

    Attributes
    ----------
    row_factors_ : ndarray of shape (n_rows, rank)
    column_factors_ : ndarray of shape (n_columns, rank)
        F is ``row_factors_ @ column_factors_.T``.
    row_indices_ : ndarray of shape (n_rows,)
    column_indices_ : ndarray of shape (n_columns,)
        The index that each factor belongs to: all those of a kernel, and without one
        the observed ones.
    intercept_ : float
        The intercept b.
    rank_ : int
        The rank of F.
    singular_values_ : ndarray of shape (rank,)
        Those of W, in decreasing order.
    dual_coef_ : ndarray of shape (n_samples,)
        The dual coefficient of each observation.
    epsilon_ : float
        The width that was used; 0 for a loss that has none.
    {certificate}

    Notes
    -----
    ``alpha="auto"`` works as in :class:`BanachMultiTaskRegressor`, but holds out single
    cells. To tune for rows that were never observed, search over ``alpha`` with
    ``GroupKFold``. The Schatten penalties are solved in the span of the observed rows
    and columns, and the two-sided one on the whole table.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_rkbs import BanachPairwiseRegressor
    >>> table = np.outer([1, 2, 3, 4], [4, 3, 2, 1])
    >>> X = np.argwhere(table)[:-1]
    >>> model = BanachPairwiseRegressor(1e-4, p=1, fit_intercept=False)
    >>> model.fit(X, table.ravel()[:-1]).predict([[3, 3]]).round(1)
    array([4.])
    """

    def __init__(
        self,
        alpha: float | str = "auto",
        *,
        p: float | str = "auto",
        regularizer: Any = "squared",
        row_kernel: ArrayLike | None = None,
        column_kernel: ArrayLike | None = None,
        penalty: str = "schatten",
        loss: str = "squared_error",
        epsilon: float | str = "auto",
        quantile: float = 0.5,
        power: float = 1.5,
        fit_intercept: bool = True,
        warm_start: bool = False,
        tol: float = 1e-4,
        max_iter: int = -1,
        random_state: Any = 0,
        verbose: int = 0,
    ) -> None:
        self.alpha = alpha
        self.p = p
        self.regularizer = regularizer
        self.row_kernel = row_kernel
        self.column_kernel = column_kernel
        self.penalty = penalty
        self.loss = loss
        self.epsilon = epsilon
        self.quantile = quantile
        self.power = power
        self.fit_intercept = fit_intercept
        self.warm_start = warm_start
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.positive_only = True
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: Any = None) -> Self:
        """Fit the model, and certify how close it is to the optimum.

        Parameters
        ----------
        X : array-like of shape (n_samples, 2)
            The row and the column of each observation, as integers from 0.
        y : array-like of shape (n_samples,)
            The observed values.
        sample_weight : array-like of shape (n_samples,), default=None
            Nonnegative. An integer weight gives the same fit as repeating the row.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return self._fit(X, y, sample_weight)

    def predict(self, X: ArrayLike) -> Vector:
        """Predict cells of the table.

        Parameters
        ----------
        X : array-like of shape (n_samples, 2)
            The row and the column of each cell.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            The predictions.
        """
        check_is_fitted(self)
        refuse_times(X, "X")
        pairs = _index_pairs(validate_data(self, X, reset=False))
        rows, known_rows = self._locate(pairs[:, 0], "row")
        columns, known_columns = self._locate(pairs[:, 1], "column")
        values = paired_products(self.row_factors_, rows, self.column_factors_, columns)
        return np.asarray(values * (known_rows & known_columns) + self.intercept_)

    def _locate(self, indices: Indices, side: str) -> tuple[Indices, Any]:
        """Return where each index has its factor, and whether it has one."""
        known = getattr(self, f"{side}_indices_")
        if getattr(self, f"{side}_kernel") is not None:
            _check_range(indices, len(known), side)
        places = np.minimum(np.searchsorted(known, indices), len(known) - 1)
        return places, known[places] == indices

    def _stages(self, X: Any, y: Any, sample_weight: Any, progress: Progress) -> Model:
        check_choice(self.penalty, "penalty", ("schatten", "two_sided"))
        # The two-sided penalty has no representer theorem: unobserved rows matter.
        whole = self.penalty == "two_sided"
        settings = self._settings(progress, 2.0 if whole else DEFAULT_P)
        if whole and settings.p != 2:
            raise ValueError(
                f'penalty="two_sided" is in Frobenius norms, so p must be 2, got '
                f"p={self.p}."
            )
        cells, schema = self._read(X, y, sample_weight)

        left = _Side.of(self.row_kernel, cells.rows, "row", whole)
        right = _Side.of(self.column_kernel, cells.columns, "column", whole)
        intercept = Intercepts(np.zeros_like(cells.rows), 1)
        model = self._space(left, right, settings.p), self._design(intercept)
        plan = self._choose(settings, cells, [model], intercept, cells.merged.inputs)

        solution = plan.solve(settings)

        U, values, V = principal_parts(matrix_of(solution.point))
        rows, row_factors = left.factors(U * np.sqrt(values))
        columns, column_factors = right.factors(V * np.sqrt(values))
        return publish(schema, settings, solution).adding(
            singular_values_=values,
            rank_=len(values),
            row_indices_=rows,
            row_factors_=row_factors,
            column_indices_=columns,
            column_factors_=column_factors,
            intercept_=float(plan.offsets(solution).sum()),
            dual_coef_=cells.dual_coefficients(solution.point),
            **plan.attributes(solution),
        )

    def _read(self, X: Any, y: Any, sample_weight: Any) -> tuple[Cells, Schema]:
        refuse_times(X, "X")
        (X, y), schema = read_training(self, X, y)
        y = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
        rows, columns = _index_pairs(X).T
        weights = check_weights(sample_weight, len(y))
        cells = Cells(rows, columns, y, weights, self._loss.squared, np.arange(len(y)))
        return cells, schema

    def _space(self, left: _Side, right: _Side, p: float) -> MatrixSpace:
        grid = len(left.observed), len(right.observed)
        check_size(grid, "The observed table", "Keep fewer rows or columns.")
        cells, entangled = (left.places, right.places), right.coordinates is not None
        entries = Entries(left.seen, right.seen, *cells, grid, entangled)
        if self.penalty == "two_sided":
            return TwoSidedSpace(entries, left.spectrum, right.spectrum)
        return schatten_space(entries, p)


@dataclass(frozen=True)
class _Side:
    """The rows or the columns of the table, in the eigenvectors of their kernel."""

    #: The distinct observed indices, and the place among them of each cell's.
    observed: Indices
    places: Indices
    #: Coordinates for every index of the kernel; None for the identity.
    coordinates: Vector | None
    spectrum: Vector

    @classmethod
    def of(cls, kernel: Any, indices: Indices, side: str, whole: bool) -> _Side:
        observed, places = np.unique(indices, return_inverse=True)
        if kernel is None:
            return cls(observed, places, None, np.ones(len(observed)))
        name = f"{side}_kernel"
        K = check_matrix(kernel, name, accept_sparse="csr")
        if K.shape[0] != K.shape[1]:
            raise ValueError(f"{name} must be square, got shape {K.shape}.")
        _check_range(observed, K.shape[0], side)
        used = np.arange(K.shape[0]) if whole else observed
        check_size((K.shape[0], len(used)), name, f"Keep fewer {side}s.")
        block = dense(K[:, used])
        spectrum, vectors = eigenpairs(block[used])
        return cls(observed, places, block @ (vectors / np.sqrt(spectrum)), spectrum)

    @property
    def seen(self) -> Vector | None:
        """The coordinates of the observed indices."""
        return None if self.coordinates is None else self.coordinates[self.observed]

    def factors(self, matrix: Vector) -> tuple[Indices, Vector]:
        """Return the indices that have a factor, and the factors."""
        if self.coordinates is None:
            return self.observed, matrix
        return np.arange(len(self.coordinates)), self.coordinates @ matrix


def _index_pairs(X: Vector) -> Indices:
    if X.min() < 0:
        raise ValueError("Negative values in data: X holds indices, which start at 0.")
    if X.shape[1] != 2:
        raise ValueError(
            f"X must hold (row, column) index pairs, but has {X.shape[1]} feature(s)."
        )
    if X.max() >= 2**63 or (np.floor(X) != X).any():
        raise ValueError("X must hold (row, column) index pairs, which are integers.")
    return X.astype(np.intp)


def _check_range(indices: Indices, size: int, side: str) -> None:
    if indices.max() >= size:
        raise ValueError(
            f"X has the {side} index {indices.max()}, but {side}_kernel covers only "
            f"0 to {size - 1}."
        )
