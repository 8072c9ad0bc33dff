"""Grids of strengths, and the fitted estimators along them."""

import copy
from dataclasses import replace
from numbers import Integral
from typing import Any, Protocol, Self

import numpy as np

from sklearn_rkbs._checks import check_number
from sklearn_rkbs._fit.choose import Plan, with_penalty
from sklearn_rkbs._fit.publish import Model, common_alpha
from sklearn_rkbs._fit.solve import Result
from sklearn_rkbs._solver import Strength

#: A counted grid reaches this many decades to each side of the automatic strength.
DECADES = 3


class Publisher(Protocol):
    """An estimator that can take on a result."""

    def _publish(self, result: Result) -> Model: ...

    def _adopt(self, model: Model) -> Self: ...


def check_alphas(alphas: Any) -> int | list[float]:
    """Return a checked count, or a list of checked strengths."""
    if isinstance(alphas, Integral):
        check_number(alphas, "alphas", at_least=1, integer=True)
        return int(alphas)
    return check_values(alphas, "alphas", at_least=0)


def check_values(values: Any, name: str, at_least: float) -> list[float]:
    """Return a parameter that lists numbers as a list of floats."""
    if np.ndim(values) != 1 or not len(values):
        raise ValueError(f"{name} must be a nonempty list of numbers, got {values!r}.")
    for value in values:
        check_number(value, f"Each of {name}", at_least=at_least)
    return [float(value) for value in values]


def first_alpha(alphas: int | list[float]) -> float | str:
    """Return the ``alpha`` of the plan that a grid is built on."""
    return "auto" if isinstance(alphas, int) else max(alphas)


def strength_grid(
    plan: Plan, alphas: int | list[float], decades: int = DECADES
) -> list[list[Strength]]:
    """Return each task's strength at the given alphas, or at so many around its own."""
    if not isinstance(alphas, int):
        regularizer = plan.settings.regularizer
        return [with_penalty(plan, alpha, regularizer).strengths for alpha in alphas]
    # A few points stay a factor of ten apart, and so near the centre.
    reach = min(decades, (alphas - 1) / 2)
    return [
        [replace(each, value=each.value * float(factor)) for each in plan.strengths]
        for factor in np.logspace(reach, -reach, alphas)
    ]


def fitted_copy(estimator: Publisher, model: Model, **params: Any) -> Any:
    """Return a copy of the estimator that holds the model and has its strength."""
    alpha = common_alpha([each.alpha for each in model.certificates])
    return copy.copy(estimator)._adopt(model.adding(alpha=alpha, **params))
