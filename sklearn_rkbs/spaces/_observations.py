"""Checked data for a space: groups of observations, their targets and their losses."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sklearn_rkbs._backend.arrays import Array, Indices, Vector
from sklearn_rkbs._checks import check_choice, check_number
from sklearn_rkbs._columns import refuse_times
from sklearn_rkbs._losses import (
    CLASSIFICATION_LOSSES,
    REGRESSION_LOSSES,
    BoxLoss,
    Loss,
    loss_class,
    make_loss,
)
from sklearn_rkbs._losses.composite import ModulusLoss, ShiftedLoss, StackedLoss
from sklearn_rkbs._losses.custom import CallableLoss
from sklearn_rkbs._losses.named import readers
from sklearn_rkbs._solver import Penalty
from sklearn_rkbs.functionals import Functionals, as_groups

# The solver needs positive weights, so a row of weight 0 gets this share of the most.
_NEGLIGIBLE = 1e-12


@dataclass(frozen=True)
class GroupLoss:
    """The loss of a group, and the parameters that were given for it."""

    loss: Any
    parameters: dict[str, float]

    def __post_init__(self) -> None:
        if not callable(self.loss):
            names = (*REGRESSION_LOSSES, *CLASSIFICATION_LOSSES, "exact")
            check_choice(self.loss, "loss", names)
        for name, value in self.parameters.items():
            check_number(value, name, **loss_class(self.loss).limits[name])

    def bind(
        self, targets: Array, weights: Vector, shift: Array, penalty: Penalty
    ) -> Loss:
        """Return the loss of ``z + shift``. Exact rows get the penalty."""
        if np.iscomplexobj(targets):
            return self._of_complex(targets - shift, weights, penalty)
        if self.loss == "exact":
            return penalty(targets - shift)
        if self.loss in CLASSIFICATION_LOSSES and (np.abs(targets) != 1).any():
            raise ValueError(f"loss={self.loss!r} needs targets of -1 and 1.")
        loss = self._of_real(targets, weights, targets)
        if isinstance(loss, BoxLoss):
            return replace(loss, targets=targets - shift)
        return (
            ShiftedLoss(targets - shift, weights, loss, shift) if shift.any() else loss
        )

    def _of_real(self, targets: Vector, weights: Vector, typical: Array) -> Loss:
        if callable(self.loss):
            sizes = np.std(typical - typical[0]), np.abs(typical[0]), 1.0
            scale = float(next(size for size in sizes if size))
            return CallableLoss(targets, weights, self.loss, scale)
        return make_loss(self.loss, targets, weights, **self.parameters)

    def _of_complex(self, targets: Array, weights: Vector, penalty: Penalty) -> Loss:
        if self.loss in (*CLASSIFICATION_LOSSES, "quantile"):
            raise ValueError(f"loss={self.loss!r} has no meaning for complex numbers.")
        parts, both = np.concatenate([targets.real, targets.imag]), np.tile(weights, 2)
        if self.loss in ("exact", "squared_error"):  # These split into two sums.
            return self.bind(parts, both, np.zeros_like(parts), penalty)
        radial = self._of_real(np.zeros(len(targets)), weights, targets)
        sizes = np.abs(targets)
        if not np.isclose(radial.value(sizes), radial.value(-sizes), atol=0):
            raise ValueError(
                "With complex numbers a callable loss is applied as loss(|error|, 0), "
                "so it must be even in the error."
            )
        return ModulusLoss(parts, both, radial)


@dataclass(frozen=True)
class Observations:
    """Groups of functionals, with a target and a weight for each row."""

    groups: list[Functionals]
    targets: Array
    weights: Vector
    losses: list[GroupLoss]

    @classmethod
    def check(
        cls, data: Any, targets: Any, weights: Any, loss: Any, **parameters: Any
    ) -> Observations:
        """Return the arguments of ``minimize``, checked."""
        groups = as_groups(data)
        sizes = [len(group) for group in groups]
        if weights is None or np.isscalar(weights):
            weights = np.full(sum(sizes), 1.0 if weights is None else weights)
        weights = joined(weights, sizes, "sample_weight")
        if np.iscomplexobj(weights) or weights.min() < 0 or not weights.any():
            raise ValueError("sample_weight must be nonnegative, and not all zero.")
        losses = _group_losses(loss, len(groups), parameters)
        return cls(groups, joined(targets, sizes, "targets"), weights, losses)

    def made_exact(self) -> Observations:
        """Return the constraints that the squared error becomes at alpha = 0."""
        if any(each.loss not in ("exact", "squared_error") for each in self.losses):
            raise ValueError(
                "alpha=0 means interpolation, which needs the squared error. Use a "
                "small positive alpha."
            )
        return replace(self, losses=[GroupLoss("exact", {})] * len(self.groups))

    @property
    def members(self) -> Indices:
        """The group of each row."""
        return np.repeat(np.arange(len(self.groups)), [len(g) for g in self.groups])

    @property
    def exact(self) -> Array:
        """Whether each row must be met exactly."""
        named = np.array([each.loss == "exact" for each in self.losses])
        return named[self.members] & (self.weights > 0)

    def loss(self, shift: Array, penalty: Penalty) -> Loss:
        """Return the loss of ``z + shift``, on the field of ``shift``."""
        targets, members = self.targets.astype(shift.dtype), self.members
        # Groups with one loss make one part, for which the solver has fast paths.
        kinds = np.array([self.losses.index(each) for each in self.losses])[members]
        kinds[self.weights == 0] = -1
        parts = []
        for kind in np.unique(kinds):
            rows = np.flatnonzero(kinds == kind)
            if kind < 0:
                loss = _ignored(len(rows) * (1 + np.iscomplexobj(shift)), self.weights)
            else:
                bind = self.losses[kind].bind
                loss = bind(targets[rows], self.weights[rows], shift[rows], penalty)
            if np.iscomplexobj(shift):
                rows = np.concatenate([rows, rows + len(members)])
            parts.append((rows, loss))
        return parts[0][1] if len(parts) == 1 else StackedLoss.of(parts)


def _ignored(size: int, weights: Vector) -> Loss:
    """Return the loss 0, whose dual variables stay at 0."""
    zeros, ones = np.zeros(size), np.ones(size)
    return BoxLoss(zeros, _NEGLIGIBLE * weights.max() * ones, zeros, zeros, ridge=ones)


def joined(values: Any, sizes: list[int], name: str) -> Array:
    """Return one vector from a vector, or from a list with one for each group."""
    if isinstance(values, list | tuple) and any(map(np.ndim, values)):
        given = [np.size(part) for part in values]
        if given != sizes and set(given) != {1}:
            raise ValueError(f"{name} has groups of sizes {given}, expected {sizes}.")
        values = np.concatenate([np.ravel(part) for part in values])
    values = np.atleast_1d(values)
    refuse_times(values, name)
    if values.shape not in ((sum(sizes),), (sum(sizes), 1)):
        raise ValueError(
            f"{name} has shape {values.shape}, but there are {sum(sizes)} observations."
        )
    values = values.ravel().astype(complex if np.iscomplexobj(values) else float)
    if not np.isfinite(values).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return values


def _each(value: Any, count: int, name: str) -> list[Any]:
    if not isinstance(value, list | tuple):
        return [value] * count
    if len(value) != count:
        raise ValueError(f"{name} has {len(value)} entries for {count} groups of data.")
    return list(value)


def _group_losses(loss: Any, count: int, parameters: dict[str, Any]) -> list[GroupLoss]:
    losses = _each(loss, count, "loss")
    given: list[dict[str, float]] = [{} for _ in losses]
    for name, value in parameters.items():
        entries = _each(value, count, name)
        for each, entry, own in zip(losses, entries, given, strict=True):
            if entry is not None and each in readers(name):
                own[name] = entry
        if value is not None and not any(name in own for own in given):
            raise ValueError(f"{name} has no effect without a loss in {readers(name)}.")
    return [GroupLoss(each, own) for each, own in zip(losses, given, strict=True)]
