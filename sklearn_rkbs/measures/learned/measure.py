"""The estimator that learns a measure."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse, stats
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from sklearn_rkbs._backend.arrays import Array, Vector, dense
from sklearn_rkbs._backend.threads import block_threads
from sklearn_rkbs._checks import generator
from sklearn_rkbs._columns import Schema, read_training
from sklearn_rkbs._linalg.compiled import weighted_sum
from sklearn_rkbs.measures.discrete import Bands, gram_matrix
from sklearn_rkbs.measures.kernels import Gaussian
from sklearn_rkbs.measures.learned._cycles.measure import (
    Cycles,
    find_cycles,
    searched_rows,
)
from sklearn_rkbs.measures.learned._evidence import fit_evidence
from sklearn_rkbs.measures.learned._leave_one_out import outlier_factor, squared_errors
from sklearn_rkbs.measures.learned._levels import gap_columns
from sklearn_rkbs.measures.learned._mixture import Mixture
from sklearn_rkbs.measures.learned._screening import MOST_COLUMNS, telling_columns
from sklearn_rkbs.measures.learned._targets import Targets, draw_rows, varying
from sklearn_rkbs.measures.learned._trends import supported_trends
from sklearn_rkbs.measures.learned._wide import wide_bands
from sklearn_rkbs.measures.learned._words import as_words, word_bands
from sklearn_rkbs.measures.learned.warp import Clip, Warp

#: Input with more columns than this is wide: too wide for a curve and a scale each.
MAX_WARPED_COLUMNS = 1000
# The descent draws its batches from a subsample of at most this many rows and entries.
_SAMPLE_ROWS, _SAMPLE_ENTRIES = 30_000, 4_000_000
# The marginal likelihood takes all its rows at once.
_EVIDENCE_ROWS = 1500
# Wide input is screened on so many entries. One row in so many is held out to show
# whether that pays, which takes at least so many.
_SCREENED_ENTRIES, _HELD_OUT, _LEAST_HELD_OUT = 2**24, 4, 10
# If more columns tell something than are kept, they must gain this share of the error.
_CLEAR_GAIN = 0.15


class LearnedMeasure(BaseEstimator):
    """Learns the bands of ``kernel="auto"`` from training data.

    It learns an increasing curve and a scale for each input, the weights of five bands
    on them, and the ridge strength that suits those bands. Input with more than 1,000
    columns gets all that for a few of them, or only weights and a strength for all; or
    one linear band if it is like text. It stays sparse if it is.

    Parameters
    ----------
    random_state : int, RandomState instance or None, default=0
        Draws the subsample and the batches.
    categorical_features : array-like or "from_dtype", default="from_dtype"
        As in :class:`~sklearn_rkbs.BanachKernelRidge`.

    Attributes
    ----------
    bands_ : Bands
        The measure. It works on raw X, as the ``kernel`` of any estimator here.
    noise_ : float
        The alpha of ``sum_j s_j e_j^2 + alpha ||f||^2`` that suits the bands at p = 2.
    n_features_in_ : int
        The number of columns of X.

    Notes
    -----
    A step of the descent takes two batches of up to 384 rows, on a thread each. There
    are up to 32 steps; above 3,000 rows up to 75, and above 25,000 up to 150. On those
    tables, once the relevant inputs are known, the second batch is the nearest
    neighbours of four rows, which are as dense as the whole table.
    Gross outliers in y are clipped in its loss. ``noise_`` comes from the marginal
    likelihood of at most 1,500 rows.

    A curve is linear between quantiles, and starts halfway between the column and its
    ranks. Inputs count as collinear if most eigenvalues of their covariance are under
    1% of the mean; they level off only a whole range beyond the data. Above 300 varying
    columns there is no mixing matrix or whitening. A table of categories alone has no
    Matern or Gaussian band. A level with 30 rows learns its own radius, and the others
    share that of their column.

    Columns are screened by rank tests of the targets' level and spread across their
    quartiles or levels. Of wide input, those at a false discovery rate of 0.2 are tried
    alone, and a quarter of up to 1,500 rows is held out to judge that.

    Where all columns of wide input are read, zero counts as "absent", so an offset on a
    mostly zero column changes its scale. A value counts up to one range beyond its
    column's range, and no trend goes on.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from sklearn_rkbs.measures.learned import LearnedMeasure
    >>> X, y = make_friedman1(200, noise=1, random_state=0)
    >>> learned = LearnedMeasure().fit(X, y)
    >>> [type(kernel).__name__ for kernel in learned.bands_.kernels]
    ['Laplacian', 'Laplacian', 'MaternKernel', 'Gaussian', 'Linear']
    """

    categorical_features: Any = "from_dtype"  # For one that was stored without it.

    def __init__(
        self, random_state: Any = 0, categorical_features: Any = "from_dtype"
    ) -> None:
        self.random_state = random_state
        self.categorical_features = categorical_features

    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Learn the measure.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The inputs, in any units, with any categories and gaps.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Numbers, or classes as one-hot rows. Two values count as two classes.
        sample_weight : array-like of shape (n_samples,), default=None
            Nonnegative. A common factor only multiplies ``noise_``.

        Returns
        -------
        self : LearnedMeasure
        """
        (inputs, targets), schema = read_training(
            self,
            X,
            y,
            raw=True,
            declared=self.categorical_features,
            accept_sparse="csr",
            multi_output=True,
            y_numeric=True,
        )
        targets = np.asarray(targets, dtype=np.float64).reshape(len(targets), -1)
        weights = np.ones(len(targets))
        if sample_weight is not None:
            weights = np.asarray(sample_weight, dtype=np.float64)
        if weights.shape != (len(targets),) or not (
            weights.min() >= 0 and 0 < weights.max() < np.inf
        ):
            raise ValueError(
                "sample_weight needs a finite, nonnegative entry for each row, and "
                "they must not all be zero."
            )
        for name, value in schema.attributes().items():
            setattr(self, name, value)
        seed, found = self.random_state, None

        def learn(part: Cycles | None) -> tuple[Bands, float]:
            if part is None:
                return learn_bands(inputs, targets, weights, schema, seed)
            return learn_bands(part.X, part.y - part.waves, part.weights, schema, seed)

        if len(rows := searched_rows(inputs, weights, seed)):
            numbers = inputs[rows].astype(np.float64)
            found = find_cycles(numbers, targets[rows], weights[rows], schema)
        self.bands_, self.noise_ = (
            found.measure(lambda part: learn(part)[0], 0, seed)
            if found
            else learn(None)
        )
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.sparse = inputs.allow_nan = inputs.categorical = inputs.string = True
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags


def learn_bands(
    X: Array, y: Vector, weights: Vector, schema: Schema, random_state: Any
) -> tuple[Bands, float]:
    """Return the bands of checked input, and the ridge strength that suits them.

    NaN in dense X is a gap. Categorical columns hold codes from 0,
    and the bands take -1 there for a new level. y has shape (n_samples, n_targets).
    """
    learn = _wide if X.shape[1] > MAX_WARPED_COLUMNS else _narrow
    bands, noise = learn(X, y, weights, schema.categorical, generator(random_state))
    bands.warp.set_params(encoding=schema.encoding)
    return bands, noise * float(weights[weights > 0].mean())


@block_threads()
def _narrow(
    X: Array, y: Vector, weights: Vector, categorical: Vector, rng: np.random.Generator
) -> tuple[Bands, float]:
    limit = min(_SAMPLE_ROWS, _SAMPLE_ENTRIES // X.shape[1])
    rows = draw_rows(y, weights, limit, rng)
    X = dense(X[rows]).astype(np.float64, copy=False)
    columns = np.union1d(varying(X), gap_columns(X))
    # No change of units alters this order, so none alters the batches.
    order = np.lexsort([weights[rows], *y[rows].T, *X.T[columns[::-1]]])
    X, targets = X[order], Targets.of(y[rows[order]], weights[rows[order]])
    mixture = Mixture(X, targets, categorical)
    if mixture.relevance.value.size == 0:  # No column tells the rows apart.
        zeros = np.zeros(X.shape[1])
        return Bands([Gaussian(0.0)], np.ones(1), Clip(zeros, zeros)), 1.0
    if targets.values.size == 0:
        return mixture.finished()
    mixture.learn(rng)
    bands, noise = mixture.finished()

    rows = draw_rows(targets.values, targets.weights, _EVIDENCE_ROWS, rng)
    targets = targets.take(rows)
    gram = gram_matrix(bands, X[rows])
    # The descent left gross outliers out, but the ridge must smooth over them.
    noise *= outlier_factor(gram, targets, noise)
    _, noise = fit_evidence(
        [gram], targets.values, targets.weights, noise=noise, steps=2
    )
    trends = supported_trends(
        bands, len(mixture.numbers), X[rows], targets, gram, noise
    )
    return mixture.finished(trends)[0], noise


def _wide(
    X: Array, y: Vector, weights: Vector, categorical: Vector, rng: np.random.Generator
) -> tuple[Bands, float]:
    if not categorical.any() and (words := as_words(X)) is not None:
        return word_bands(words, y, weights, rng)
    bands = wide_bands(X, weights, categorical)
    rows = draw_rows(y, weights, _EVIDENCE_ROWS, rng)
    some, targets = X[rows].astype(np.float64), Targets.of(y[rows], weights[rows])
    inputs = some if sparse.issparse(X) else bands.warp.transform(some)
    grams = [kernel(inputs, inputs) for kernel in bands.kernels]
    masses, noise = fit_evidence(grams, targets.values, targets.weights)
    wide = Bands(bands.kernels, masses, bands.warp), noise

    # A few columns may tell more than all do. Rows that did not choose them decide.
    seen = draw_rows(y[rows], weights[rows], len(rows) - len(rows) // _HELD_OUT, rng)
    held = np.delete(np.arange(len(rows)), seen)
    if len(held) < _LEAST_HELD_OUT:
        return wide
    trial = _screened(some[seen], y[rows[seen]], weights[rows[seen]], categorical, rng)
    if trial is None:
        return wide
    errors = squared_errors(weighted_sum(masses, grams), targets, noise)[held]
    gains = (
        errors - squared_errors(gram_matrix(trial[0], some), targets, trial[1])[held]
    )
    # Columns that tell something and yet are dropped cost more than these errors show.
    crowded = len(trial[0].warp.columns) >= MOST_COLUMNS
    if not gains.mean() > stats.sem(gains) + crowded * _CLEAR_GAIN * errors.mean():
        return wide
    return _screened(X, y, weights, categorical, rng) or wide


def _screened(
    X: Array, y: Vector, weights: Vector, categorical: Vector, rng: np.random.Generator
) -> tuple[Bands, float] | None:
    """Return ``_narrow`` of the columns that tell something on their own, if any do."""
    rows = draw_rows(
        y, weights, max(_SCREENED_ENTRIES // X.shape[1], _EVIDENCE_ROWS), rng
    )
    columns = telling_columns(X[rows], Targets.of(y[rows], weights[rows]), categorical)
    if not len(columns):
        return None
    bands, noise = _narrow(X[:, columns], y, weights, categorical[columns], rng)
    if not isinstance(warp := bands.warp, Warp):
        return None
    warp.set_params(n_features=X.shape[1], columns=columns[warp.columns])
    return bands, noise
