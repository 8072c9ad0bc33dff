"""The part of the graph that reads its inputs as numbers, as ``Schema`` does."""

import ndonnx as ndx
import numpy as np
import spox.opset.ai.onnx.v21 as op
from onnx import TensorProto, helper
from spox import inline

from sklearn_rkbs._backend.arrays import Array, Vector, take
from sklearn_rkbs._columns import Schema
from sklearn_rkbs._columns.kinds import UNSEEN, folded_levels
from sklearn_rkbs.export._inputs import gap_spellings

# What str.strip removes, in the syntax of RE2.
_SPACES = r"[\t-\r\x1c-\x1f\x85\pZ]*"
# RE2 limits the size of a pattern, so one tells only so many levels apart.
_LEVELS_AT_ONCE = 255


def numbers(schema: Schema, inputs: list[Array]) -> Array:
    """Return one matrix, or a vector for each column, as a matrix with codes."""
    if inputs[0].ndim == 1:
        for k, levels in schema.levels.items():
            inputs[k] = _codes(inputs[k], levels)
        return ndx.stack(inputs, axis=1)
    X = ndx.astype(inputs[0], ndx.float64)
    codes = [_codes(X[:, k], levels)[:, None] for k, levels in schema.levels.items()]
    order = np.arange(schema.width)
    order[list(schema.levels)] = schema.width + np.arange(len(codes))
    return take(ndx.concat([X, *codes], axis=1), order, axis=1) if codes else X


def _codes(column: Array, levels: Vector) -> Array:
    gap = float(len(levels))
    if levels.dtype != object:
        known = {float(level): float(k) for k, level in enumerate(levels)}
        codes = ndx.extensions.static_map(column, known, UNSEEN)
        codes = ndx.where(ndx.isinf(column), column, codes)
        return ndx.where(ndx.isnan(column), gap, codes)
    texts = {level: float(k) for k, level in enumerate(levels)}
    texts |= dict.fromkeys(gap_spellings(levels), gap)
    codes = ndx.extensions.static_map(column, texts, UNSEEN)
    unseen = codes == UNSEEN
    (found,) = op.if_(
        ndx.any(unseen).unwrap_spox(),
        then_branch=lambda: [
            ndx.where(unseen, _folded_codes(column, levels), codes).unwrap_spox()
        ],
        else_branch=lambda: [codes.unwrap_spox()],
    )
    return ndx.reshape(ndx.asarray(found), (-1,))


def _folded_codes(column: Array, levels: Vector) -> Array:
    """Return the codes of text that is a level but for its case and outer spaces.

    ONNX can fold case only by a pattern. Each pattern finds one binary digit of the
    level's place in its group, counted from 1.
    """
    spellings = [
        (code, "|".join(map(_escaped, sorted({text, levels[code].strip()}))))
        for text, code in folded_levels(levels).items()
    ]
    codes = ndx.asarray(UNSEEN)
    for start in range(0, len(spellings), _LEVELS_AT_ONCE):
        group = spellings[start : start + _LEVELS_AT_ONCE]
        places = ndx.asarray(0)
        for digit in (2**k for k in range(len(group).bit_length())):
            some = "|".join(each for k, (_, each) in enumerate(group, 1) if k & digit)
            pattern = f"(?i){_SPACES}(?:{some}){_SPACES}"
            matches = op.regex_full_match(column.unwrap_spox(), pattern=pattern)
            places = places + digit * ndx.astype(ndx.asarray(matches), ndx.int64)
        known = {k: float(code) for k, (code, _) in enumerate(group, 1)}
        codes = ndx.maximum(codes, ndx.extensions.static_map(places, known, UNSEEN))
    return codes


def _escaped(text: str) -> str:
    return "".join(c if c.isalnum() else rf"\x{{{ord(c):x}}}" for c in text)


def refusing(X: Array, faults: Array, message: str) -> Array:
    """Return X, but make a run with any fault fail.

    ONNX has no assertion. An index out of bounds fails, and names its node.
    """
    types = {"table": TensorProto.DOUBLE, "index": TensorProto.INT64}
    graph = helper.make_graph(
        [helper.make_node("Gather", list(types), ["one"], name=message)],
        "check",
        [helper.make_tensor_value_info(*each, [1]) for each in types.items()],
        [helper.make_tensor_value_info("one", TensorProto.DOUBLE, [1])],
    )
    check = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])
    index = ndx.astype(ndx.any(faults), ndx.int64)[None].unwrap_spox()
    return X * ndx.asarray(inline(check)(op.const(np.ones(1)), index)["one"])
