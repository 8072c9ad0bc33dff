"""The band for input like text: many columns, of which a row fills few.

Such rows are nearly orthogonal, so a Gaussian band would add little to a linear one
but its cost. Each column is scaled by how much its presence says about the targets.
"""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, cg

from sklearn_rkbs._backend.arrays import ROUNDOFF, TINY, Array, Vector
from sklearn_rkbs._linalg.elementwise import squared_lengths
from sklearn_rkbs._linalg.intercepts import ratio
from sklearn_rkbs._linalg.sparse import (
    is_wide_and_sparse,
    with_entries,
    without_empty_columns,
)
from sklearn_rkbs.measures.discrete import Bands
from sklearn_rkbs.measures.kernels import Linear
from sklearn_rkbs.measures.learned._targets import Targets
from sklearn_rkbs.measures.learned.warp import Clip

# Unless its rows have been normalised, input like text fills at most this share.
_FULLEST = 0.02
# The lengths of normalised rows have at most this relative deviation.
_EVEN = 0.1
# Its variation is spread over at least so many columns: no few of them rule distances.
_FEWEST_COLUMNS = 60
# A column's effect is shrunk as if this many more rows had shown none.
_PRIOR_ROWS = 4
# The share of an effect's uncertainty that counts. It leaves rare columns some say.
_DOUBT = 0.2
# One row in so many is held out. The ridge is chosen on a few targets, by a few steps.
_HELD_OUT, _MOST_TARGETS, _STEPS = 4, 3, 24
# The ridges to try on rows of unit length, and the belief in each before any error.
_RIDGES = np.geomspace(1e-3, 1e3, 25)
_PRIOR = -((np.log(_RIDGES) / 1.5) ** 2) / 2
# No held-out rows can show that labels are purer than this.
_LEAST_UNEXPLAINED = 0.01
# Each class against all others: the ridge, the steps, and the factor on its scores.
_CLASS_RIDGE, _CLASS_STEPS, _CLASS_SCALE = 2.0, 10, 6.0
# Those scores flatter their own rows, so noisier labels would get too sure of them.
_MOST_UNEXPLAINED = 0.55
# Each class adds an entry to every row, and a coefficient to every column.
_MOST_CLASSES, _MOST_ENTRIES = 128, 2**24


def as_words(X: Array) -> Array | None:
    """Return X as a CSR matrix, if it is like text."""
    if not is_wide_and_sparse(X):
        return None
    X = sparse.csr_array(X, dtype=np.float64)
    if not X.nnz or np.isnan(X.data).any():
        return None
    filled = np.bincount(X.indices, X.data != 0) / X.shape[0]
    variances = np.minimum(filled, 0.5) * (1 - np.minimum(filled, 0.5))
    spread = variances.sum() ** 2 > _FEWEST_COLUMNS * (variances @ variances)
    thin = filled.sum() <= _FULLEST * X.shape[1] or _is_normalised(X)
    return X if spread and thin else None


def word_bands(
    X: Array, y: Vector, weights: Vector, rng: np.random.Generator
) -> tuple[Bands, float]:
    """Return a linear band on scaled columns, and its ridge at weights of mean 1."""
    (X, used), width = without_empty_columns(X[weights > 0]), X.shape[1]
    targets = Targets.of(y[weights > 0], weights[weights > 0])
    units = np.ones(len(used)) if _is_normalised(X) else _typical_entries(X)
    Z = with_entries(X, ratio(X.data, units[X.indices]))
    scales, reach, directions = _scales(Z, targets), np.zeros(width), None
    # One input among so many matters little, until it is far beyond all that were seen.
    reach[used] = 3 * np.abs(Z.data).max() * units
    ridge, unexplained = _held_out_ridge(Z, targets, rng)
    if targets.classes and y.shape[1] > 1:
        # Log odds are a fit of the labels over its error, so purer classes need less.
        ridge *= unexplained
    if targets.classes and (count := targets.values.shape[1]) > 2:
        affordable = count <= _MOST_CLASSES and count * len(used) <= _MOST_ENTRIES
        if affordable and unexplained < _MOST_UNEXPLAINED:
            scaled = with_entries(Z, Z.data * scales[Z.indices])
            directions = _class_directions(scaled, targets)
        else:  # A pair of classes is purer than one class against all others.
            ridge *= unexplained
    kernel = Linear(ratio(scales, units), columns=used, directions=directions)
    return Bands([kernel], np.ones(1), Clip(-reach, reach)), ridge


def _class_directions(X: Array, targets: Targets) -> Vector:
    """Return the coefficients of each class against all others, as columns.

    A pair of classes sees no other rows, so a text that is like neither class would go
    to the one that the intercept favours. These show how unlike each it is.
    """
    weights = targets.weights[:, None]
    y = targets.values - np.average(targets.values, axis=0, weights=targets.weights)
    right = X.T @ (weights * y)

    def product(flat: Vector) -> Vector:  # One pass over X serves all classes.
        each = flat.reshape(right.shape)
        return (X.T @ (weights * (X @ each)) + _CLASS_RIDGE * each).ravel()

    system = LinearOperator((right.size,) * 2, product, dtype=np.float64)
    coefficients = cg(system, right.ravel(), maxiter=_CLASS_STEPS)[0]
    return _CLASS_SCALE * coefficients.reshape(right.shape)


def _is_normalised(X: Array) -> bool:
    """Tell whether the rows are about equally long, so that the columns share units."""
    lengths = np.sqrt(squared_lengths(with_entries(X, X.data / np.abs(X.data).max())))
    lengths = lengths[lengths > 0]
    plain = (np.abs(X.data) == np.abs(X.data[0])).all()  # Flags are even by chance.
    return bool(lengths.std() <= _EVEN * lengths.mean() and not plain)


def _typical_entries(X: Array) -> Vector:
    """Return the mean size of each column's nonzero entries."""
    sizes, counts = (
        np.bincount(X.indices, each, X.shape[1])
        for each in (np.abs(X.data), X.data != 0)
    )
    return ratio(sizes, counts)


def _scales(X: Array, targets: Targets) -> Vector:
    """Return the root of each column's effect, so as to give rows unit length.

    The effect is how far the targets of its rows are from those of all entries. For
    classes that is the naive Bayes weighting of Wang and Manning (2012).
    """
    y, weights, effects = targets.values, targets.weights, np.ones(X.shape[1])
    lengths = np.diff(X.indptr) + TINY
    if y.size:
        if targets.classes:  # Every class gets the same share of the entries.
            totals = (weights * lengths) @ y
            weights = weights * (y @ ratio(np.full_like(totals, totals.mean()), totals))
        y = y - np.average(y, axis=0, weights=weights * lengths)
        present = with_entries(X, np.ones(X.nnz)).T
        counts = present @ weights + _PRIOR_ROWS
        sums = present @ (weights[:, None] * y)
        doubt = _DOUBT * np.average(np.vecdot(y, y), weights=weights) / counts
        # Only what different rows agree on counts, as a row's own target is also noise.
        agreed = np.vecdot(sums, sums) - present @ (weights**2 * np.vecdot(y, y))
        effects = np.sqrt(np.maximum(agreed, 0) / counts**2 + doubt + TINY)
    squares = with_entries(X, X.data**2) @ effects
    return np.sqrt(effects / (np.average(squares, weights=targets.weights) or 1.0))


def _held_out_ridge(
    X: Array, targets: Targets, rng: np.random.Generator
) -> tuple[float, float]:
    """Return the ridge that held-out rows favour, and the variance that it leaves.

    Those rows have no part in the scales, which would flatter any other error.
    """
    order = rng.permutation(X.shape[0])
    held, seen = map(np.sort, np.split(order, [len(order) // _HELD_OUT]))
    if not (len(held) and targets.values.size):
        return 1.0, 1.0
    Z = with_entries(X, X.data * _scales(X[seen], targets.take(seen))[X.indices])
    weights, y = targets.weights, targets.values
    y = y - np.average(y[seen], axis=0, weights=weights[seen])
    count = 1 if targets.classes and y.shape[1] == 2 else _MOST_TARGETS
    y = y[:, np.argsort(-weights @ y**2, kind="stable")[:count]]
    fitted, new = Z[seen], Z[held]
    errors = sum(
        weights[held]
        @ (_ridge_path(fitted, each[seen], weights[seen], new) - each[held, None]) ** 2
        for each in y.T
    )
    scores = _PRIOR - len(held) / 2 * np.log(errors + TINY)
    beliefs = np.exp(scores - scores.max())
    ridge = float(np.exp(np.average(np.log(_RIDGES), weights=beliefs)))
    unexplained = np.min(errors) / ((weights[held] @ y[held] ** 2).sum() + TINY)
    return ridge, float(np.clip(unexplained, _LEAST_UNEXPLAINED, 1))


def _ridge_path(X: Array, y: Vector, weights: Vector, new: Array) -> Vector:
    """Return the predictions of new rows at each ridge, from one run of Lanczos."""
    roots, transposed = np.sqrt(weights), X.T
    constant = roots / np.linalg.norm(roots)
    mean = transposed @ weights / weights.sum()
    images: list[Vector] = []
    basis, diagonal, beside = [constant], [], []
    residual = roots * y
    while len(images) < _STEPS and (size := np.linalg.norm(residual)) > ROUNDOFF:
        basis.append(residual / size)
        coefficients = transposed @ (roots * basis[-1])
        images.append(new @ coefficients - mean @ coefficients)
        residual = roots * (X @ coefficients)
        diagonal.append(basis[-1] @ residual)
        beside.append(size)
        for _ in range(2):  # The second time removes what rounding left.
            residual -= ((known := np.array(basis)) @ residual) @ known
    if not images:
        return np.zeros((new.shape[0], len(_RIDGES)))
    values, vectors = linalg.eigh_tridiagonal(diagonal, beside[1:])
    mixtures = vectors @ (vectors[0, :, None] / (values[:, None] + _RIDGES))
    return beside[0] * np.transpose(images) @ mixtures
