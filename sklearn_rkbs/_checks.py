"""Checks of parameters, with errors that name the parameter."""

import math
import warnings
from collections.abc import Collection, Hashable
from inspect import currentframe
from itertools import takewhile
from numbers import Integral, Real
from traceback import walk_stack
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array, check_random_state

from sklearn_rkbs._backend.arrays import namespace


def check_number(
    value: Any,
    name: str,
    *,
    at_least: float = -math.inf,
    above: float = -math.inf,
    below: float = math.inf,
    integer: bool = False,
    words: Collection[str | None] = (),
) -> None:
    """Raise unless the value is a finite number in range, or one of the words."""
    if isinstance(value, Integral if integer else Real) and not isinstance(value, bool):
        if at_least <= float(value) and above < float(value) < below:
            return
    elif (value is None or isinstance(value, str)) and value in words:
        return
    limits = {">=": at_least, ">": above, "<": below}
    wanted = ["an integer" if integer else "a finite number"]
    wanted.append(
        " and ".join(f"{sign} {x:g}" for sign, x in limits.items() if math.isfinite(x))
    )
    options = " or ".join([" ".join(wanted).strip(), *map(repr, words)])
    raise ValueError(f"{name} must be {options}, got {value!r}.")


def check_choice(value: Any, name: str, choices: Collection[Any]) -> None:
    """Raise unless the value is one of the choices."""
    if not (isinstance(value, Hashable) and value in choices):
        raise ValueError(f"{name} must be one of {tuple(choices)}, got {value!r}.")


def check_levels(values: Any, name: str) -> Any:
    """Return one or more probabilities, strictly between 0 and 1, as a vector."""
    levels = np.atleast_1d(np.asarray(values, dtype=object))
    if levels.ndim != 1 or not len(levels):
        raise ValueError(f"{name} must be a list of numbers, got {values!r}.")
    for level in levels:
        check_number(level, f"Each of {name}", above=0, below=1)
    return levels.astype(np.float64)


def check_matrix(value: Any, name: str, accept_sparse: str | bool = False) -> Any:
    """Return a parameter that is a matrix of finite numbers, in float64."""
    try:
        return check_array(value, accept_sparse, dtype=np.float64, input_name=name)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must be a matrix of finite numbers. {error}"
        ) from None


def check_magnitude(values: Any, name: str, limit: float = 1e140) -> None:
    """Raise if the squares of an array's entries overflow, or all underflow."""
    # A sparse matrix would sort its indices in place.
    entries = values.data if sparse.issparse(values) else values
    if 0 in entries.shape:
        return
    xp = namespace(entries)
    largest = max(float(xp.max(entries)), -float(xp.min(entries)))
    if math.isnan(largest):  # Gaps have no magnitude.
        largest = float(xp.max(xp.abs(xp.where(xp.isnan(entries), 0.0, entries))))
    if largest > limit or 0 < largest < 1 / limit:
        raise ValueError(
            f"The largest magnitude in {name} is {largest:.3g}, too extreme for "
            f"float64 to fit. Rescale {name} to between {1 / limit:g} and "
            f"{limit:g}."
        )


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's own line, however deep in this package the cause lies."""
    inner = ("sklearn_rkbs.", "sklearn.callback.", "contextlib")
    modules = [
        frame.f_globals.get("__name__", "") for frame, _ in walk_stack(currentframe())
    ]
    depth = sum(1 for _ in takewhile(lambda name: name.startswith(inner), modules))
    warnings.warn(message, category, stacklevel=depth + 1)


def generator(random_state: Any) -> np.random.Generator:
    """Return a generator seeded by a ``random_state`` parameter."""
    return np.random.default_rng(check_random_state(random_state).randint(2**31 - 1))
