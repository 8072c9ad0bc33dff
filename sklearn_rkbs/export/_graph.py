"""Tracing prediction into an ONNX graph.

The kernels, the warps and the classifier's scores are the package's own code, run on
ndonnx's arrays. Only the loops around them are written here.
"""

from collections.abc import Callable
from typing import Any

import ndonnx as ndx
import numpy as np
import spox.opset.ai.onnx.v21 as op
from scipy import sparse

from sklearn_rkbs._backend.arrays import (
    Array,
    Vector,
    dense,
    matmul,
    take,
    to_host,
    to_numpy,
)
from sklearn_rkbs._columns import Schema
from sklearn_rkbs.estimators.classification import BanachSVC
from sklearn_rkbs.export._columns import numbers, refusing
from sklearn_rkbs.measures._chain_rule import InputMap
from sklearn_rkbs.measures.discrete import Bands
from sklearn_rkbs.measures.kernels import ChiSquared, Kernel, Precomputed
from sklearn_rkbs.spaces.expansions import (
    Expansion,
    FeatureExpansion,
    KernelExpansion,
    LandmarkExpansion,
)

#: Gives the values of the fitted functions at some rows.
Values = Callable[[Array], Array]

# A chunk of rows has temporaries of about this many entries, and at least so many rows,
# which share each pass over the centers.
_CHUNK_ENTRIES, _LEAST_ROWS = 2**20, 4
# An ONNX file holds at most 2 GiB, and tracing makes several copies of the centers.
_MOST_ENTRIES = 2**26


def build(model: Any, sample: dict[str, Vector]) -> Any:
    """Return the ONNX model of a fitted estimator, with inputs like these."""
    function, schema = model.function_, Schema.of(model)
    _check_measure(function.measure)
    inputs = {
        name: ndx.argument(
            shape=("N", *tensor.shape[1:]),
            dtype=ndx.utf8
            if tensor.dtype == object
            else ndx.from_numpy_dtype(tensor.dtype),
        )
        for name, tensor in sample.items()
    }
    X = _checked(numbers(schema, list(inputs.values())), schema, function.measure)
    values = _values(function, X) + to_host(model._offsets)
    outputs = _outputs(model, values)
    if taken := inputs.keys() & outputs.keys():
        raise ValueError(
            f"Column {taken.pop()!r} has the name of an output. Rename it."
        )
    graph = ndx.build(inputs, outputs)
    graph.producer_name = "sklearn_rkbs"
    return graph


def _check_measure(measure: Any) -> None:
    """Raise if it has a part that only Python can run."""
    for kernel in getattr(measure, "kernels", []):
        if isinstance(kernel, Precomputed):
            raise ValueError(
                'A model with kernel="precomputed" cannot be exported: it does not '
                "know its kernel. Fit it on the inputs, with a named kernel."
            )
        if not isinstance(kernel, Kernel):
            raise ValueError(
                f"The kernel {kernel!r} is a Python callable, which ONNX cannot hold. "
                "Fit with a named kernel, or those of sklearn_rkbs.measures."
            )
    if not isinstance(warp := getattr(measure, "warp", None), InputMap | None):
        raise ValueError(
            f"The warp {warp!r} is Python code, which ONNX cannot hold. Apply it to X "
            "before the fit instead."
        )


def _checked(X: Array, schema: Schema, measure: Any) -> Array:
    """Return X, and refuse what ``predict`` does, rather than give it a label."""
    faults, what = ndx.isinf(X), "infinity"
    if not schema.raw:
        faults, what = faults | ndx.isnan(X), f"{what} or NaN"
    kernels = getattr(measure, "kernels", [])
    if any(isinstance(kernel, ChiSquared) for kernel in kernels):
        faults, what = faults | (X < 0), f"{what} or negative values"
    return refusing(X, faults, f"Input X contains {what}")


def _outputs(model: Any, values: Array) -> dict[str, Array]:
    if not isinstance(model, BanachSVC):
        return {"predict": model._shape_outputs(values)}
    classes = to_numpy(model.classes_)
    classes = np.array(classes.tolist()) if classes.dtype == object else classes
    if classes.dtype.kind not in "biufU":
        raise ValueError(
            f"ONNX has no labels of the type {classes.dtype}. Fit on numbers or text."
        )
    labels: Array = ndx.take(ndx.asarray(classes), model._winners(values))
    outputs = {"predict": labels}
    if hasattr(model, "predict_proba"):
        outputs["predict_proba"] = model._probabilities(values)
    return outputs | {"decision_function": model._decisions(values)}


def _values(function: Expansion, X: Array) -> Array:
    """Return the fitted functions at X, a column each."""
    if not len(function.coef):
        return matmul(ndx.zeros_like(X[:, :1]), np.zeros((1, function.n_functions)))
    entries = len(function.coef) * X.shape[1]
    if isinstance(function, KernelExpansion):
        values = _of_centers(function)
    elif isinstance(function, LandmarkExpansion):
        values = _of_landmarks(function)
    else:
        assert isinstance(function, FeatureExpansion)
        values, entries = _of_features(function), len(function.coef)
    step = max(_CHUNK_ENTRIES // entries, _LEAST_ROWS)
    return _in_chunks(values, X, step, function.n_functions)


def _of_features(function: FeatureExpansion) -> Values:
    center = 0.0 if function.center is None else function.center
    return lambda X: matmul(function.measure.features(X - center), function.coef)


def _of_landmarks(function: LandmarkExpansion) -> Values:
    measure, groups = function.measure, function.measure.groups()
    bands = Bands(measure.kernels, None, measure.warp)
    points = [
        bands.embed(_constant(Z), np.array([k]))[0][1]
        for k, Z in enumerate(measure.points)
    ]

    def values(X: Array) -> Array:
        return sum(
            matmul(kernel.block(A, points[k]), function.coef[groups == k])
            for k, (kernel, A) in enumerate(bands.embed(X))
        )

    return values


def _of_centers(function: KernelExpansion) -> Values:
    used, served = np.flatnonzero(function.eta.any(axis=0)), function.served
    centers = function.measure.embed(_constant(function.centers), used)
    runs = np.flatnonzero(np.diff(function.bounds))
    spans = [slice(*function.bounds[run : run + 2].tolist()) for run in runs]
    coef = [ndx.asarray(function.coef[span]) for span in spans]
    # Each run adds its columns to the functions that it serves.
    owners = served[runs].ravel()

    def values(X: Array) -> Array:
        total, queries = 0.0, function.measure.embed(X, used)
        for k, (kernel, A), (_, B) in zip(used, queries, centers, strict=True):
            block = kernel.block(A, B)
            sums = [matmul(block[:, s], c) for s, c in zip(spans, coef, strict=True)]
            total = total + ndx.concat(sums, axis=1) * function.eta[owners, k]
        return _summed_by(owners, total, function.n_functions)

    return values


def _summed_by(owners: Vector, columns: Array, count: int) -> Array:
    """Return, for each of ``count`` owners, the sum of its columns."""
    sizes = np.bincount(owners, minlength=count)
    places = np.full(
        (count, sizes.max()), len(owners)
    )  # Past the end is a column of 0.
    places[np.arange(sizes.max()) < sizes[:, None]] = np.argsort(owners)
    padded = ndx.concat([columns, ndx.zeros_like(columns[:, :1])], axis=1)
    return sum(take(padded, each, axis=1) for each in places.T)


def _constant(points: Array) -> Array:
    """Return raw points. A runtime embeds them once, which keeps the file small."""
    if points.shape[0] * points.shape[1] > _MOST_ENTRIES:
        kind = (
            "sparse rows, which ONNX holds dense,"
            if sparse.issparse(points)
            else "rows"
        )
        raise ValueError(
            f"The model keeps {points.shape[0]} {kind} of {points.shape[1]} columns: "
            'too large to export. Fit with a lower n_components, or kernel="linear".'
        )
    return ndx.asarray(to_host(dense(points)))


def _in_chunks(values: Values, X: Array, step: int, width: int) -> Array:
    """Apply a function to at most ``step`` rows at a time, which bounds its memory.

    A scan wants equal chunks that are not empty, so rows of 0 fill them up.
    """
    size = X.dynamic_shape[:1]
    count = ndx.maximum((size + step - 1) // step, 1)
    rows = ndx.maximum((size + count - 1) // count, 1)
    columns = ndx.asarray([X.shape[1]])
    filling = ndx.concat([ndx.asarray([0, 0]), count * rows - size, ndx.asarray([0])])
    filled = ndx.asarray(op.pad(X.unwrap_spox(), filling.unwrap_spox()))
    chunks = ndx.reshape(filled, ndx.concat([count, rows, columns]))

    def body(chunk: Any) -> list[Any]:
        return [values(ndx.reshape(ndx.asarray(chunk), (-1, X.shape[1]))).unwrap_spox()]

    (found,) = op.scan([chunks.unwrap_spox()], body=body, num_scan_inputs=1)
    stacked = ndx.reshape(ndx.asarray(found), (-1, width))
    return ndx.take(stacked, ndx.arange(size[0]), axis=0)
