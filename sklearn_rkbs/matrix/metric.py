"""A distance learned from class labels, or from similar and dissimilar pairs."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from sklearn_rkbs._backend.arrays import Array, Indices, Vector
from sklearn_rkbs._checks import check_choice, check_matrix, check_number
from sklearn_rkbs._fit.progress import Progress
from sklearn_rkbs._fit.publish import Model
from sklearn_rkbs._fit.rows import TrainingRows, check_weights
from sklearn_rkbs._linalg.intercepts import ratio
from sklearn_rkbs._losses import CLASSIFICATION_LOSSES, LossChoice
from sklearn_rkbs._norms.matrix.schatten import SemidefiniteSpace
from sklearn_rkbs._outliers import column_deviations
from sklearn_rkbs._solver import Iterate, Options
from sklearn_rkbs.estimators._docs import documented
from sklearn_rkbs.matrix._base import (
    SECTIONS,
    KernelInputs,
    MatrixPlan,
    MatrixSettings,
    principal_parts,
    publish,
)
from sklearn_rkbs.matrix._triplets import (
    Triplets,
    accumulated,
    choose_anchors,
    nearest_triplets,
    representative_rows,
)
from sklearn_rkbs.matrix._validation import (
    MatrixTask,
    best_strength,
    held_out_folds,
    matrix_of,
)
from sklearn_rkbs.measures.discrete import Inputs
from sklearn_rkbs.spaces.expansions import FeatureExpansion

# The rounds before the last only serve to find neighbours.
_ROUGH = Options(tol=0.03, max_iter=10)


@documented(sections=SECTIONS)
class BanachMetricLearner(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, KernelInputs
):
    """Learns a squared distance ``d(x, y) = (x - y)' Z (x - y)`` under a Schatten norm.

    Minimises ``sum_j s_j L(m_j) + alpha * phi(||R' Z R||_p)`` over the positive
    semidefinite Z, which is equation 15 of Argyriou and Dinuzzo (2014). From labels,
    each margin m_j is ``d(x, other) - d(x, own)`` for a row x, a neighbour of its own
    class and one of another. From pairs it is ``b - d`` for a similar pair and
    ``d - b`` for a dissimilar one. :meth:`transform` makes d Euclidean.

    Parameters
    ----------
    alpha : float or "auto", default="auto"
        The strength of the penalty, positive. ``"auto"`` follows the distances of the
        neighbours with labels, and best predicts held-out pairs with pairs.
    {penalty}
    penalty_matrix : array-like of shape (n_features, k), "auto" or None, default="auto"
        R, of rank n_features, for the linear kernel. None is the identity. ``"auto"``
        holds the columns' standard deviations, with far cells moved in, so that their
        units do not matter; with any other kernel it is the identity.
    loss : str, default="log_loss"
        Any loss of :class:`BanachSVC`.
    n_neighbors : int, default=3
        With labels, the number of triplets that a row gets in each round. Beyond
        5,000 distinct rows, a random 5,000 get them.
    n_rounds : int, default=3
        With labels, how often neighbours are sought: first under the penalty's own
        distance, then under the one learned so far. Triplets accumulate.
    n_components : int, default=None
        The most columns of the output, largest first. By default, the rank of Z.
    {kernel}
    n_landmarks : int or "auto", default="auto"
        Z is sought in the span of this many random rows, and certified there. With all
        distinct rows that loses nothing. ``"auto"`` takes all of them with the linear
        kernel, and otherwise up to 200.
    {stopping}

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        With the linear kernel, the map: Z is ``components_.T @ components_``.
    rank_ : int
        The rank of Z. At 0, the output is one column of zeros.
    eigenvalues_ : ndarray of shape (rank,)
        Those of R' Z R, in decreasing order.
    constraints_ : ndarray of shape (n_constraints, 3) or (n_constraints, 2)
        The rows of X in each triplet (x, own, other), or in each pair.
    constraint_weights_ : ndarray of shape (n_constraints,)
        The s_j: the weight of x times how often the triplet was found, damped if it
        is widely spread; or the product of a pair's two weights.
    threshold_ : float
        b, the squared distance that separates the pairs; 0 with labels.
    function_ : FeatureExpansion or KernelExpansion
        What :meth:`transform` evaluates.
    {certificate}

    Notes
    -----
    From labels, a row's k-th nearest neighbour in its own class should be nearer than
    its k-th nearest in the others, for k up to ``n_neighbors``. A triplet whose two
    squared distances sum to more than the median has its weight divided by the square
    of the ratio, which tames outliers. An input that has several labels counts for the
    class of which it holds the largest share. A column that is constant up to rounding
    is ignored.

    The certificate is for the final, convex problem, which ``constraints_`` and
    ``constraint_weights_`` spell out.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_rkbs import BanachMetricLearner
    >>> X = np.random.default_rng(0).normal(size=(200, 4))
    >>> metric = BanachMetricLearner(p=1).fit(X, X[:, 2] > 0)
    >>> int(abs(metric.components_[0]).argmax())
    2
    """

    _most_landmarks = 200

    def __init__(
        self,
        alpha: float | str = "auto",
        *,
        p: float | str = "auto",
        regularizer: Any = "squared",
        penalty_matrix: Any = "auto",
        loss: str = "log_loss",
        n_neighbors: int = 3,
        n_rounds: int = 3,
        n_components: int | None = None,
        kernel: Any = "linear",
        gamma: float | str | None = "scale",
        degree: float = 3,
        coef0: float = 1,
        n_landmarks: int | str = "auto",
        tol: float = 1e-4,
        max_iter: int = -1,
        random_state: Any = 0,
        verbose: int = 0,
    ) -> None:
        self.alpha = alpha
        self.p = p
        self.regularizer = regularizer
        self.penalty_matrix = penalty_matrix
        self.loss = loss
        self.n_neighbors = n_neighbors
        self.n_rounds = n_rounds
        self.n_components = n_components
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.n_landmarks = n_landmarks
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        sample_weight: Any = None,
        *,
        similar: ArrayLike | None = None,
        dissimilar: ArrayLike | None = None,
    ) -> Self:
        """Learn the distance, and certify how close it is to the optimum.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The inputs; their kernel matrix with ``kernel="precomputed"``.
        y : array-like of shape (n_samples,), default=None
            Class labels. Given pairs take their place, so that in a pipeline y can
            serve a later step.
        sample_weight : array-like of shape (n_samples,), default=None
            Nonnegative. With labels, an integer weight is the same as repeating a row.
        similar, dissimilar : array-like of shape (n_pairs, 2), default=None
            Row numbers of X that should be near, and far. Give both or neither.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return self._fit(X, y, sample_weight, similar, dissimilar)

    def transform(self, X: ArrayLike) -> Vector:
        """Map the inputs to where the learned distance is Euclidean.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The inputs; with ``kernel="precomputed"``, their kernel with the training
            rows.

        Returns
        -------
        embedded : ndarray of shape (n_samples, n_components)
            The mapped inputs.
        """
        return self._evaluate("function_", X)

    @property
    def components_(self) -> Vector:
        """The linear map, with the linear kernel."""
        return self._linear("function_")

    @property
    def _n_features_out(self) -> int:
        return int(self.function_.coef.shape[1])

    def _check_own_parameters(self) -> None:
        check_number(self.alpha, "alpha", above=0, words=["auto"])
        check_choice(self.loss, "loss", CLASSIFICATION_LOSSES)
        for name in ("n_neighbors", "n_rounds"):
            check_number(getattr(self, name), name, at_least=1, integer=True)
        check_number(
            self.n_components, "n_components", at_least=1, integer=True, words=[None]
        )

    def _stages(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        progress: Progress,
        similar: Any = None,
        dissimilar: Any = None,
    ) -> Model:
        settings = self._settings(progress)
        self._check_own_parameters()
        (X, schema), paired = self._read(X), not (similar is dissimilar is None)
        weights = check_weights(sample_weight, X.shape[0])
        labels = np.zeros(X.shape[0]) if paired else _class_numbers(X, y)
        rows = self._distinct(X, labels, weights)

        whitening = self._whitening(rows)
        whitened = rows if whitening is None else replace(rows, X=rows.X @ whitening)
        coordinates = self._coordinates(X, whitened, centred=True)
        if paired:
            constraints, signs = _checked_pairs(similar, dissimilar, weights)
            pairs, weights = rows.positions[constraints], weights[constraints].prod(1)
            plan = self._choose_pairs(
                settings, coordinates.values, pairs, signs, weights
            )
        else:
            plan, constraints = self._choose_triplets(
                settings, coordinates.values, rows
            )

        solution = plan.solve(settings)

        values, root = _root(matrix_of(solution.point))
        function = coordinates.functions(root[:, : self.n_components])
        if self._kernel_is("linear"):
            coef = function.coef if whitening is None else whitening @ function.coef
            function = FeatureExpansion(Inputs(np.arange(len(coef))), None, coef)
        return publish(schema, settings, solution).adding(
            function_=function,
            eigenvalues_=values,
            rank_=len(values),
            threshold_=float(solution.point.offsets.sum()),
            constraints_=constraints,
            constraint_weights_=plan.task.weights,
        )

    def _whitening(self, rows: TrainingRows) -> Array:
        """Return T such that, with Z = T V T', R' Z R has the eigenvalues of V."""
        given, linear = self.penalty_matrix, self._kernel_is("linear")
        if given is None or isinstance(given, str):
            check_choice(given, "penalty_matrix", ("auto", None))
            return _inverse_deviations(rows) if given and linear else None
        if not linear:
            raise ValueError('A penalty_matrix needs kernel="linear".')
        R = check_matrix(given, "penalty_matrix")
        vectors, sizes, _ = principal_parts(R)
        if not len(R) == len(sizes) == rows.X.shape[1]:
            raise ValueError(
                f"penalty_matrix must have {rows.X.shape[1]} independent rows, one "
                f"for each feature, got shape {R.shape} and rank {len(sizes)}."
            )
        return vectors / sizes

    def _choose_pairs(
        self,
        settings: MatrixSettings,
        points: Vector,
        pairs: Indices,
        signs: Vector,
        weights: Vector,
    ) -> MatrixPlan:
        space = SemidefiniteSpace(
            Triplets.among(points, pairs[:, [0, 1, 0]]), settings.p
        )
        threshold = np.ones((len(signs), 1))
        task = MatrixTask(space, signs, weights, threshold, LossChoice(self.loss).bind)
        if not settings.chooses_strength:
            return MatrixPlan(task)
        units = pairs.min(axis=1) * len(points) + pairs.max(axis=1)
        folds = held_out_folds(units, (signs > 0).astype(np.intp), self.random_state)
        best = best_strength(task, folds)
        return MatrixPlan(task, best.strength, best.start)

    def _choose_triplets(
        self, settings: MatrixSettings, points: Vector, rows: TrainingRows
    ) -> tuple[MatrixPlan, Indices]:
        """Return the plan of the last round, and the rows of X in its triplets."""
        sizes = np.unique_counts(rows.y).counts
        if len(sizes) < 2 or sizes.max() < 2:
            raise ValueError(
                "Learning from labels needs two classes, and two distinct rows in some "
                f"class, got {len(sizes)} class(es) of up to {sizes.max()}."
            )
        kept = representative_rows(rows)
        first_rows = np.unique(rows.positions, return_index=True)[1][-len(points) :]
        points, labels = points[kept], rows.y[kept, 0].astype(np.intp)
        anchors = choose_anchors(labels, self.random_state)
        point: Iterate | None = None
        found, embedded, typical = [], points, 0.0
        for remaining in reversed(range(self.n_rounds)):
            found.append(nearest_triplets(embedded, labels, anchors, self.n_neighbors))
            indices, counts, earlier = accumulated(found)
            triplets = Triplets.among(points, indices)
            extents = triplets.extents()
            typical = typical or float(np.median(extents)) or 1.0
            # An outlier's triplets would otherwise rule the fit, and slow it down.
            damping = (typical / np.maximum(extents, typical)) ** 2
            weights = counts * rows.weights[kept[indices[:, 0]]] * damping
            signs, no_terms = np.ones(len(weights)), np.zeros((len(weights), 0))
            space, loss = SemidefiniteSpace(triplets, settings.p), LossChoice(self.loss)
            task = MatrixTask(space, signs, weights, no_terms, loss.bind)
            # The cost of I / typical, which makes margins about 1, is then that of
            # one anchor's triplets.
            cost = points.shape[1] ** (2 / settings.p) / typical**2
            start = task.extend(point, earlier) if point else None
            plan = MatrixPlan(task, float(weights.sum()) / len(anchors) / cost, start)
            if remaining:
                point = plan.solve(replace(settings, options=_ROUGH)).point
                if point.norm > 0:
                    embedded = points @ _root(matrix_of(point))[1]
        return plan, first_rows[kept[indices]]


def _class_numbers(X: Array, y: Any) -> Vector:
    if y is None:
        raise ValueError(
            "This requires y to be passed, but the target y is None. Give class "
            "labels, or the pairs similar and dissimilar."
        )
    y = column_or_1d(
        check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True
    )
    check_consistent_length(X, y)
    check_classification_targets(y)
    return np.unique(y, return_inverse=True)[1].astype(np.float64)


def _checked_pairs(
    similar: Any, dissimilar: Any, weights: Vector
) -> tuple[Indices, Vector]:
    """Return the pairs of positive weight, and 1 or -1 for each."""
    parts = []
    for name, given in [("similar", similar), ("dissimilar", dissimilar)]:
        pairs = np.asarray(given)
        if pairs.shape[1:] != (2,) or not np.isin(pairs, np.arange(len(weights))).all():
            raise ValueError(
                f"{name} must have shape (n_pairs, 2) and hold row numbers of X, from "
                f"0 to {len(weights) - 1}."
            )
        pairs = pairs.astype(np.intp)
        parts.append(pairs[weights[pairs].all(axis=1)])
        if not len(parts[-1]):
            raise ValueError(f"{name} has no pair of positive weight.")
    return np.concatenate(parts), np.repeat([1.0, -1.0], list(map(len, parts)))


def _inverse_deviations(rows: TrainingRows) -> Array:
    """Return the diagonal matrix that standardises the columns; 0 for a constant."""
    deviations = column_deviations(rows.X, rows.weights)
    return sparse.diags_array(ratio(np.ones(len(deviations)), deviations))


def _root(Z: Vector) -> tuple[Vector, Vector]:
    """Return the nonzero eigenvalues, and an L with L L' = Z that has a column."""
    vectors, values, _ = principal_parts(Z)
    return values, vectors * np.sqrt(values) if len(values) else np.zeros((len(Z), 1))
