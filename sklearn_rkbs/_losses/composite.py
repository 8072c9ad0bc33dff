"""Losses that are built from others: stacked, shifted, or of complex errors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from sklearn_rkbs._backend.arrays import Indices, Vector
from sklearn_rkbs._losses.base import Axes, Loss


@dataclass(frozen=True)
class StackedLoss(Loss):
    """A sum of losses, each on its own rows."""

    parts: tuple[tuple[Indices, Loss], ...]

    @classmethod
    def of(cls, parts: Sequence[tuple[Indices, Loss]]) -> StackedLoss:
        """Return the sum. Between them the parts must hold each row once."""
        order = np.argsort(np.concatenate([rows for rows, _ in parts]))
        targets = np.concatenate([loss.targets for _, loss in parts])
        weights = np.concatenate([loss.weights for _, loss in parts])
        return cls(targets[order], weights[order], tuple(parts))

    @property
    def smooth(self) -> bool:
        return all(loss.smooth for _, loss in self.parts)

    @property
    def diagonal(self) -> bool:
        return all(loss.diagonal for _, loss in self.parts)

    def value(self, z: Vector) -> float:
        return sum(loss.value(z[rows]) for rows, loss in self.parts)

    def conjugate(self, a: Vector) -> float:
        return sum(loss.conjugate(a[rows]) for rows, loss in self.parts)

    def project(self, a: Vector) -> Vector:
        out = np.empty_like(a)
        for rows, loss in self.parts:
            out[rows] = loss.project(a[rows])
        return out

    def response(
        self, z: Vector, anchor: Vector, smoothing: Vector | float
    ) -> tuple[Vector, Vector]:
        a, curvature = np.empty_like(z), np.empty_like(z)
        for rows, loss, arguments in self._split(z, anchor, smoothing):
            a[rows], curvature[rows] = loss.response(*arguments)
        return a, curvature

    def axes(self, z: Vector, anchor: Vector, smoothing: Vector | float) -> Axes | None:
        if self.diagonal:
            return None
        rotations, curvatures = [], []
        for rows, loss, arguments in self._split(z, anchor, smoothing):
            picked = sparse.eye_array(len(z), format="csr")[rows]
            axes = loss.axes(*arguments)
            rotations.append(picked if axes is None else axes[0] @ picked)
            curvatures.append((axes or loss.response(*arguments))[1])
        return sparse.vstack(rotations, format="csr"), np.concatenate(curvatures)

    def _split(
        self, z: Vector, anchor: Vector, smoothing: Vector | float
    ) -> Iterator[tuple[Indices, Loss, tuple[Vector, Vector, Vector | float]]]:
        for rows, loss in self.parts:
            width = 0.0 if loss.smooth else np.broadcast_to(smoothing, z.shape)[rows]
            yield rows, loss, (z[rows], anchor[rows], width)


@dataclass(frozen=True)
class ShiftedLoss(Loss):
    """``loss(z + shift)``."""

    loss: Loss
    shift: Vector

    @property
    def smooth(self) -> bool:
        return self.loss.smooth

    def value(self, z: Vector) -> float:
        return self.loss.value(z + self.shift)

    def conjugate(self, a: Vector) -> float:
        return self.loss.conjugate(a) + float(a @ self.shift)

    def project(self, a: Vector) -> Vector:
        return self.loss.project(a)

    def response(
        self, z: Vector, anchor: Vector, smoothing: Vector | float
    ) -> tuple[Vector, Vector]:
        return self.loss.response(z + self.shift, anchor, smoothing)


@dataclass(frozen=True)
class ModulusLoss(Loss):
    """A loss of the moduli of complex errors, with real parts before imaginary ones."""

    #: An even loss whose targets are 0.
    radial: Loss

    @property
    def smooth(self) -> bool:
        return self.radial.smooth

    @property
    def diagonal(self) -> bool:
        return False

    def value(self, z: Vector) -> float:
        return self.radial.value(_polar(self.targets - z)[0])

    def conjugate(self, a: Vector) -> float:
        return self.radial.conjugate(_polar(a)[0]) - float(a @ self.targets)

    def project(self, a: Vector) -> Vector:
        sizes, phases = _polar(a)
        return (self.radial.project(sizes) * phases).ravel()

    def response(
        self, z: Vector, anchor: Vector, smoothing: Vector | float
    ) -> tuple[Vector, Vector]:
        sizes, phases, along, across = self._respond(z, anchor, smoothing)
        return (sizes * phases).ravel(), (across + (along - across) * phases**2).ravel()

    def axes(self, z: Vector, anchor: Vector, smoothing: Vector | float) -> Axes:
        _, (cos, sin), along, across = self._respond(z, anchor, smoothing)
        rotation = sparse.diags_array(
            [np.tile(cos, 2), sin, -sin], offsets=[0, len(sin), -len(sin)], format="csr"
        )
        return rotation, np.concatenate([along, across])

    def _respond(
        self, z: Vector, anchor: Vector, smoothing: Vector | float
    ) -> tuple[Vector, Vector, Vector, Vector]:
        """Return the response's moduli and phases, and its two curvatures."""
        errors, phases = _polar(self.targets - z + smoothing * anchor)
        width = np.broadcast_to(smoothing, z.shape)[: len(errors)]
        sizes, along = self.radial.response(-errors, np.zeros_like(errors), width)
        across = np.divide(sizes, errors, out=along.copy(), where=errors > 0)
        return sizes, phases, along, across


def _polar(stacked: Vector) -> tuple[Vector, Vector]:
    """Return the moduli, and the cosines above the sines of the phases."""
    pairs = stacked.reshape(2, -1)
    sizes = np.hypot(*pairs)
    return sizes, np.where(sizes > 0, pairs, [[1], [0]]) / np.where(sizes > 0, sizes, 1)
