"""Rows as the tensors that an ONNX model takes. Nothing here needs ONNX."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from sklearn_rkbs._backend.arrays import Vector, dense, to_host
from sklearn_rkbs._columns import Schema
from sklearn_rkbs._columns.tables import Column, columns_of
from sklearn_rkbs._fit.inputs import validate_inputs

# A tensor of strings has no gaps. onnxruntime reads Python's own as the last three.
_GAPS = ("", "nan", "None", "<NA>")


def gap_spellings(levels: Vector) -> list[str]:
    """Return the texts that stand for a gap in a column with these levels."""
    return [text for text in _GAPS if text not in levels]


def read_inputs(model: Any, X: Any) -> dict[str, Vector]:
    """Return the tensors by name."""
    schema = Schema.of(model)
    numbers = np.array(to_host(dense(validate_inputs(model, X))), order="C")
    tensors = list(numbers.T)
    columns = columns_of(X) if schema.levels else []
    for k, levels in schema.levels.items():  # The graph finds the codes itself.
        tensors[k] = _categories(columns[k], levels)
    if nw.dependencies.is_into_dataframe(X):
        labels = nw.from_native(X, eager_only=True).columns
    elif any(tensor.dtype == object for tensor in tensors):
        labels = list(range(schema.width))
    else:
        single = str(getattr(X, "dtype", "")).endswith("float32")
        matrix = np.column_stack(tensors) if columns else numbers
        return {"X": matrix.astype(np.float32) if single else matrix}
    names = [x if isinstance(x, str) and x else f"x{k}" for k, x in enumerate(labels)]
    return dict(zip(names, map(np.ascontiguousarray, tensors), strict=True))


def _categories(column: Column, levels: Vector) -> Vector:
    """Return the level of each row, as text or as a number."""
    present, is_text = ~column.gaps, levels.dtype == object
    if is_text and not (present.all() or gap_spellings(levels)):
        raise ValueError(
            f"Column {column.label!r} has a gap, but each of {_GAPS} is one of its "
            "levels, which leaves ONNX no text for a gap. Rename one, and fit again."
        )
    values = np.full(len(present), np.nan, object if is_text else np.float64)
    if not present.all() and is_text:
        values[:] = gap_spellings(levels)[0]
    if present.any():
        values[present] = column.values[present]
    return values if column.rows is None else values[column.rows]
