"""Fitted estimators as ONNX models, to be served without Python."""

from typing import Any

from sklearn.utils.validation import check_is_fitted

from sklearn_rkbs._backend.arrays import Vector
from sklearn_rkbs.estimators._base import KernelMachine
from sklearn_rkbs.export._inputs import read_inputs

__all__ = ["onnx_inputs", "to_onnx"]


def to_onnx(model: Any, X_sample: Any) -> Any:
    """Return an ONNX model that predicts as the estimator does, for any number of rows.

    It computes in float64. It needs the ``onnx`` extra.

    Parameters
    ----------
    model : estimator
        A fitted ``BanachKernelRidge``, ``BanachRegressor`` or ``BanachSVC``, or a
        ``CV`` form. Its kernel must be the package's own: not a callable, not
        ``"precomputed"``, and ``Matern`` only with a ``nu`` of 0.5, 1.5 or 2.5.
    X_sample : {array-like, sparse matrix} of shape (n_samples, n_features)
        A row or more, in the form that will be served. The inputs of the graph are
        those that :func:`onnx_inputs` makes of it.

    Returns
    -------
    graph : onnx.ModelProto
        Its outputs are named after the methods: ``predict``, and for a classifier
        ``predict_proba``, if it has that, and ``decision_function``. A run fails where
        ``predict`` would, as on infinity.

    Examples
    --------
    >>> from onnxruntime import InferenceSession
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_rkbs import BanachSVC
    >>> from sklearn_rkbs.export import to_onnx
    >>> X, y = load_iris(return_X_y=True)
    >>> graph = to_onnx(BanachSVC(kernel="rbf").fit(X, y), X[:1])
    >>> session = InferenceSession(graph.SerializeToString())
    >>> session.run(["predict"], {"X": X[[0, 50, 100]]})
    [array([0, 1, 2], dtype=int64)]
    """
    inputs = onnx_inputs(model, X_sample)
    try:
        from sklearn_rkbs.export._graph import build
    except ModuleNotFoundError as error:
        raise ImportError(
            f'to_onnx needs {error.name}. In a clone, run pip install ".[onnx]".'
        ) from error
    return build(model, inputs)


def onnx_inputs(model: Any, X: Any) -> dict[str, Vector]:
    """Return rows as the inputs of the estimator's ONNX model.

    An array of numbers is one dense matrix named ``"X"``: float32 if it is, and
    otherwise float64. A frame, or an array with text, gives a vector for each column,
    under its name or as ``"x0"``, ``"x1"`` and so on:

    * Numbers, booleans and categories that are numbers are float64, and a gap is NaN.
    * Dates are float64 days since the start of 1970, in UTC if they have a time zone.
      Durations are days too.
    * Text is strings. A gap is any of ``""``, ``"nan"``, ``"None"`` and ``"<NA>"``
      that was not a level in ``fit``.

    Parameters
    ----------
    model : estimator
        As in :func:`to_onnx`.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The rows, as ``predict`` takes them.

    Returns
    -------
    inputs : dict of str to ndarray
        What ``InferenceSession.run`` takes.

    Examples
    --------
    >>> from sklearn_rkbs import BanachKernelRidge
    >>> from sklearn_rkbs.export import onnx_inputs
    >>> X = [[1, "red"], [2, "blue"], [3, None]]
    >>> onnx_inputs(BanachKernelRidge().fit(X, [1.0, 2.0, 4.0]), X)
    {'x0': array([1., 2., 3.]), 'x1': array(['red', 'blue', ''], dtype=object)}
    """
    if not isinstance(model, KernelMachine):
        raise TypeError(
            "Only BanachKernelRidge, BanachRegressor, BanachSVC and their CV forms can "
            f"be exported, got {type(model).__name__}. Of a search, pass its "
            "best_estimator_; of a pipeline, its last step, with transformed rows."
        )
    check_is_fitted(model)
    return read_inputs(model, X)
