"""A prediction as the sum over training rows that the representer theorem makes it."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from sklearn_rkbs._backend.arrays import Array, Indices, Vector, dense, to_host
from sklearn_rkbs._backend.threads import spans
from sklearn_rkbs._checks import check_number
from sklearn_rkbs._fit.error_bars.posterior import FittedKernel
from sklearn_rkbs._fit.inputs import host_rows, validate_inputs
from sklearn_rkbs._fit.rows import canonical
from sklearn_rkbs._fit.tasks import pairs_of_classes
from sklearn_rkbs.estimators._base import KernelMachine
from sklearn_rkbs.measures.discrete import Bands, Nodes

# The terms are taken in blocks of so many inputs by so many training rows.
_INPUTS, _ROWS = 512, 2048


def influential_rows(model: Any, X: ArrayLike, n_rows: int | None = 5) -> Bunch:
    """Return the training rows that contribute most to each prediction.

    A prediction is an intercept plus a term ``c_j sum_k eta_k K_k(x, x_j)`` for each
    training row j. Rows like x that the model had to work for have large terms. For a
    classifier, the predictions are the decision values of each pair of classes.

    Parameters
    ----------
    model : BanachKernelRidge, BanachRegressor, BanachSVC or one of their CV forms
        Fitted. It must hold its training rows, as it does unless they were in a Dask
        collection or a large mapped file.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The inputs to explain.
    n_rows : int or None, default=5
        How many training rows to return for each; None for all that have a term.

    Returns
    -------
    result : :class:`~sklearn.utils.Bunch`
        With several targets or pairs, each array has an axis for them before the rows.

        rows : ndarray of shape (n_samples, n_rows)
            Positions in the training data, from the largest term in size down.
        terms : ndarray of shape (n_samples, n_rows)
            Their terms, with their signs.
        intercept : float or ndarray of shape (n_problems,)
            What the sum of all the terms lacks to be the prediction.

    Examples
    --------
    >>> from sklearn_rkbs import BanachKernelRidge
    >>> from sklearn_rkbs.inspection import influential_rows
    >>> X, y = [[0], [3], [6], [9]], [0, 4, 0, 1]
    >>> model = BanachKernelRidge(0.1, gamma=1.0).fit(X, y)
    >>> result = influential_rows(model, [[3.2]], n_rows=1)
    >>> result.rows, result.terms.round(1)
    (array([[1]]), array([[2.4]]))
    """
    if not isinstance(model, KernelMachine):
        raise TypeError(
            "model must be a BanachKernelRidge, BanachRegressor or BanachSVC, got "
            f"{model!r}. Of a pipeline, pass the last step and the transformed X."
        )
    check_is_fitted(model)
    check_number(n_rows, "n_rows", at_least=1, integer=True, words=[None])
    X = validate_inputs(model, X)
    positions, coefficients = _coefficients(model)
    kernel, count = _kernel(model, positions), n_rows or len(positions)
    parts = [
        _largest(kernel(canonical(host_rows(X, span))), coefficients, count)
        for span in spans(X.shape[0], _INPUTS)
    ]
    places, terms = (np.concatenate(each) for each in zip(*parts, strict=True))
    rows, offsets = positions[places], to_host(model._offsets)
    if len(offsets) == 1:
        return Bunch(rows=rows[:, 0], terms=terms[:, 0], intercept=offsets.item())
    return Bunch(rows=rows, terms=terms, intercept=offsets)


def _coefficients(model: Any) -> tuple[Indices, Array]:
    """Return the training rows that the model keeps, and their c in each problem."""
    c = to_host(dense(model.dual_coef_))
    if "support_" not in vars(model):
        return np.arange(len(c)), sparse.csr_array(c.reshape(len(c), -1))
    positions = to_host(model.support_).astype(np.intp)
    if not is_classifier(model):
        return positions, sparse.csr_array(c.T)
    sizes = to_host(model.n_support_).astype(np.intp)
    problems = pairs_of_classes(len(sizes))[0].repeat(sizes, axis=0)
    parts = c.T.ravel(), problems.ravel(), np.arange(0, c.size + 1, len(c))
    return positions, sparse.csr_array(parts, (len(positions), model._offsets.shape[0]))


#: Some training rows, a problem, and its kernel between the inputs and those rows.
_Blocks = Iterator[tuple[slice, int, Vector]]


def _kernel(model: Any, positions: Indices) -> Callable[[Array], _Blocks]:
    """Return what gives ``sum_k eta_k K_k`` between some inputs and those rows."""
    measure, blocks = model.measure_, spans(len(positions), _ROWS) or [slice(0, 0)]
    eta = np.atleast_2d(measure.eta_)

    def of_matrix(X: Array) -> _Blocks:
        for span, k in product(blocks, range(len(eta))):
            yield span, k, dense(X[:, positions[span]])

    if model._kernel_is("precomputed"):
        return of_matrix
    kept = model.support_vectors_ if "support_" in vars(model) else model.X_fit_
    if kept.shape[0] != len(positions):
        raise ValueError(
            "The model does not hold its training rows, which were in a Dask "
            "collection or a large mapped file."
        )
    rows = canonical(host_rows(kept, slice(None)))

    def of_bands(X: Array) -> _Blocks:
        X = sparse.csr_array(X) if sparse.issparse(rows) else dense(X)
        for span in blocks:
            pairs = zip(measure.embed(X), measure.embed(rows[span]), strict=True)
            grams = np.array([kernel.block(A, B) for (kernel, A), (_, B) in pairs])
            for k, shares in enumerate(eta):
                yield span, k, np.tensordot(shares, grams, 1)

    if isinstance(measure, Bands):
        return of_bands
    center = getattr(model.function_, "center", None)

    def of_nodes(X: Array) -> _Blocks:
        for span, (k, shares) in product(blocks, enumerate(eta)):
            yield (
                span,
                k,
                FittedKernel(measure, shares, center)(dense(X), dense(rows[span])),
            )

    if isinstance(measure, Nodes):
        return of_nodes
    features, weights = measure.matrix(rows, center), eta[:, measure.groups()]

    def of_features(X: Array) -> _Blocks:
        A = dense(measure.matrix(X, center).rows(None))
        for span in blocks:
            B = features.rows(span)
            for k, shares in enumerate(weights):
                yield span, k, (A * shares) @ B.T

    return of_features


def _largest(blocks: _Blocks, c: Array, count: int) -> tuple[Indices, Vector]:
    """Return the places and values of the largest terms, (n, n_problems, count)."""
    best: dict[int, tuple[Indices, Vector]] = {}
    for span, k, kernel in blocks:
        terms = kernel * c[span, [k]].toarray().T
        places = np.broadcast_to(np.arange(span.start, span.stop), terms.shape)
        if k in best:
            places, terms = (
                np.hstack([best[k][0], places]),
                np.hstack([best[k][1], terms]),
            )
        order = np.argsort(-np.abs(terms), axis=1, kind="stable")[:, :count]
        best[k] = (
            np.take_along_axis(places, order, 1),
            np.take_along_axis(terms, order, 1),
        )
    places, terms = (
        np.stack(each, axis=1) for each in zip(*best.values(), strict=True)
    )
    return places, terms
