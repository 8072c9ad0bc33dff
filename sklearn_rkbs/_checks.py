"""Checks of parameters, with errors that name the parameter."""

import math
from collections.abc import Collection, Hashable
from numbers import Integral, Real
from typing import Any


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
