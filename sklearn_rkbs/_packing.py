"""A kernel machine's state with nothing in it twice, and the way back, bit for bit.

The centers, the landmarks and the rows for importances are all training rows. The
functions and the fits take their coefficients from ``dual_coef_``, and their nodes and
weights from ``measure_``. A packed state has only the places of these, in a dictionary
that stands where the array was.
"""

import copy
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_rkbs._backend.arrays import Array, Vector, dense, on_host
from sklearn_rkbs._backend.threads import spans

type State = dict[str, Any]
type Conversion = Callable[[Any], Any]

# Codes, counts and measurements with few digits are exact in one of these.
_NARROW_TYPES = (np.uint8, np.float16, np.float32, np.float64)
# A smaller array takes less room than the dictionary that would replace it. Larger
# training rows stay as they are, for joblib to map and for processes to share.
_LEAST_ENTRIES, _MOST_ENTRIES = 32, 2**24
# Rows are hashed so many entries at a time.
_HASHED_ENTRIES = 2**20


def pack(state: State) -> State:
    """Return the state to store. The objects in the given one stay as they are."""
    if not _is_fitted_on_host(state):
        return state
    state = _with_repeats(state, lambda source: _Source(source).places, _short)
    return _with_training(state, _narrowed)


def unpack(state: State) -> State:
    """Return the state that was packed; any other, as it is."""
    if not _is_fitted_on_host(state):
        return state
    state, long = _with_training(state, _widened), partial(np.asarray, dtype=np.intp)
    return _with_repeats(state, lambda source: partial(_gathered, source), long)


def _is_fitted_on_host(state: State) -> bool:
    return "_fits" in state and on_host(state["dual_coef_"])


def _rows_name(state: State) -> str:
    return "X_fit_" if "X_fit_" in state else "support_vectors_"


def _with_training(state: State, convert: Conversion) -> State:
    """Return the state with its training rows converted."""
    state = state | {_rows_name(state): convert(state[_rows_name(state)])}
    if "X" in (kept := state.get("_training", {})):
        state["_training"] = kept | {"X": convert(kept["X"])}
    return state


def _with_repeats(
    state: State, among: Callable[[Array], Conversion], indices: Conversion
) -> State:
    """Return the state with each array that repeats a source converted by that."""
    X, table = state[_rows_name(state)], state["dual_coef_"]
    if (others := state.get("_training", {}).get("X")) is not None:
        X = (sparse.vstack if sparse.issparse(X) else np.vstack)([X, others])
    rows, weights = among(X), among(state["measure_"].eta_.reshape(-1, 1))
    coefficients = among(
        (table.data if sparse.issparse(table) else table).reshape(-1, 1)
    )

    def with_landmarks(measure: Any) -> Any:
        if hasattr(measure := copy.copy(measure), "points"):
            measure.points = [rows(each) for each in measure.points]
        return measure

    function = copy.copy(state["function_"])
    function.measure = with_landmarks(function.measure)
    if hasattr(function, "centers"):
        function.centers = rows(function.centers)
        function.coef = coefficients(function.coef)
    if hasattr(function.measure, "frequencies"):
        nodes = among(np.asarray(state["measure_"].frequencies))
        function.measure.frequencies = nodes(function.measure.frequencies)
    fields = {"support": indices, "dual_coef": coefficients, "eta": weights}
    fits = [
        fit | {name: convert(fit[name]) for name, convert in fields.items()}
        for fit in state["_fits"]
    ]
    return state | {
        "function_": function,
        "measure_": with_landmarks(state["measure_"]),
        "_profile": state["_profile"] | {"X": rows(state["_profile"]["X"])},
        "_fits": fits,
    }


class _Source:
    """A matrix among whose rows those of other arrays are looked for."""

    def __init__(self, matrix: Array) -> None:
        self.matrix = matrix

    @cached_property
    def _sorted(self) -> tuple[Vector, Vector]:
        order = np.argsort(hashes := _hashes(self.matrix))
        return hashes[order], order

    def places(self, array: Any) -> Any:
        """Return the place of each row, and the rows that have none."""
        size, width = self.matrix.shape
        if not (size and _is_packable(array)):
            return array
        rows = array.reshape(-1, 1) if width == 1 else array
        if rows.shape[1] != width:  # Those of a precomputed kernel are row numbers.
            return array
        (known, order), hashes = self._sorted, _hashes(rows)
        ranks = np.minimum(known.searchsorted(hashes), size - 1)
        places, others = order[ranks], np.flatnonzero(known[ranks] != hashes)
        places[others] = size + np.arange(len(others))
        packed = {
            "places": _short(places),
            "others": rows[others],
            "shape": array.shape,
        }
        return packed if _same(_gathered(self.matrix, packed), array) else array


def _gathered(source: Array, packed: Any) -> Any:
    if not isinstance(packed, dict):
        return packed
    places, others = packed["places"].astype(np.intp), packed["others"]
    known = places < source.shape[0]
    found = source[places[known]].astype(np.float64, copy=False)
    if sparse.issparse(others):
        rows = sparse.vstack([sparse.csr_array(found), others], format="csr")
        return type(others)(rows[np.argsort(np.argsort(~known, kind="stable"))])
    rows = np.empty((len(places), source.shape[1]))
    rows[known], rows[~known] = dense(found), others
    return rows.reshape(packed["shape"])


def _is_packable(array: Any) -> bool:
    return on_host(array) and array.dtype == np.float64 and array.size >= _LEAST_ENTRIES


def _hashes(rows: Array) -> Vector:
    """Return a number for each row, which is the same in sparse and dense form."""
    factors = np.random.default_rng(0).integers(2**63, size=rows.shape[1], dtype="u8")
    factors = 2 * factors + 1  # Odd factors lose no bits.

    def bits(values: Vector) -> Vector:  # A short number has only its first bytes set.
        return np.asarray(values, np.float64).view(np.uint64).byteswap()

    if sparse.issparse(rows):
        words = bits(rows.data), rows.indices, rows.indptr
        return sparse.csr_array(words, rows.shape) @ factors
    parts = spans(len(rows), _HASHED_ENTRIES // rows.shape[1])
    return np.concatenate([bits(rows[span]) @ factors for span in parts])


def _same(first: Array, second: Array) -> bool:
    if sparse.issparse(first):
        return not (first != second).nnz
    return first.tobytes() == second.tobytes()


def _short(indices: Vector) -> Vector:
    return indices.astype(np.min_scalar_type(indices.max(initial=0)))


def _narrowed(X: Any) -> Any:
    """Return the columns in groups, each in the narrowest type that holds it."""
    if not (isinstance(X, np.ndarray) and _is_packable(X) and X.size <= _MOST_ENTRIES):
        return X
    with np.errstate(all="ignore"):
        copies = (X.astype(each).astype(np.float64) for each in _NARROW_TYPES)
        exact = [(each.view("u8") == X.view("u8")).all(axis=0) for each in copies]
    groups = np.argmax(exact, axis=0).astype(np.uint8)
    parts = [X[:, groups == k].astype(each) for k, each in enumerate(_NARROW_TYPES)]
    return X if parts[-1].size == X.size else {"groups": groups, "parts": parts}


def _widened(packed: Any) -> Any:
    if not isinstance(packed, dict):
        return packed
    X = np.empty((len(packed["parts"][0]), len(packed["groups"])))
    for k, part in enumerate(packed["parts"]):
        X[:, packed["groups"] == k] = part
    return X
