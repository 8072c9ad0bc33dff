"""What ``warm_start`` takes over from the last fit, whose rows may have been others."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_rkbs._backend.arrays import Array, Indices, Vector
from sklearn_rkbs._backend.streams import map_rows
from sklearn_rkbs._backend.threads import block_entries
from sklearn_rkbs._columns import Schema
from sklearn_rkbs._fit.automatic.measure import Learned
from sklearn_rkbs._fit.rows import TrainingRows
from sklearn_rkbs._fit.sample import Fit
from sklearn_rkbs._linalg.sparse import with_entries
from sklearn_rkbs._losses import LossChoice
from sklearn_rkbs.measures.discrete import Bands

# A measure is learned again once this share of the rows has come or gone since.
_MOST_TURNOVER = 0.2
# Or if this share of the new rows leave the range of a column, where it levels off.
_MOST_BEYOND = 0.25
# An odd number with well-mixed bits: 2^64 over the golden ratio.
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def memory(rows: TrainingRows, learned: Learned | None, loss: LossChoice) -> Any:
    """Return what a later warm start needs beside the fits, as plain values."""
    kept = learned and {"noise": learned.noise, "turnover": learned.turnover}
    return {"keys": _keys(rows), "learned": kept, "loss": loss.name}


@dataclass(frozen=True)
class WarmStart:
    """The fits of an earlier result, whose data and parameters may have been others."""

    fits: list[Fit]
    p: float
    measure: Any
    #: From ``memory``. None for a model that was stored without it.
    memory: dict[str, Any] | None

    def at(self, rows: TrainingRows) -> WarmStart:
        """Return the start with each coefficient at the place that its row has now."""
        if (places := self._places(rows)) is None:
            return self
        fits = []
        for fit in self.fits:
            support = places[fit.support]
            kept = support >= 0
            fits.append(
                replace(fit, support=support[kept], dual_coef=fit.dual_coef[kept])
            )
        return replace(self, fits=fits, memory=None)

    def learned(
        self, rows: TrainingRows, loss: LossChoice, schema: Schema
    ) -> Learned | None:
        """Return the learned measure, if a few rows like the others were added."""
        memory, X = self.memory, rows.X
        if not (memory and memory["learned"] and memory["loss"] == loss.name):
            return None
        if not isinstance(X, np.ndarray) or (places := self._places(rows)) is None:
            return None
        old = np.isin(np.arange(len(X)), places)
        changes = np.count_nonzero(~old) + np.count_nonzero(places < 0)
        turnover = memory["learned"]["turnover"] + changes / len(X)
        warp = self.measure.warp
        if old.all() or turnover > _MOST_TURNOVER or not _reads(warp, schema):
            return None
        known, new = X[old], X[~old]
        beyond = (new < np.fmin.reduce(known)) | (new > np.fmax.reduce(known))
        beyond |= np.isnan(new) & ~np.isnan(known).any(axis=0)
        if beyond.mean(axis=0).max() > _MOST_BEYOND:
            return None
        bands = Bands(self.measure.kernels, self.measure.weights, warp)
        return Learned(bands, memory["learned"]["noise"], turnover)

    def _places(self, rows: TrainingRows) -> Indices | None:
        """Return where each earlier row is now, or -1; None if that is not known."""
        before = self.memory["keys"] if self.memory else None
        if before is None or (now := _keys(rows)) is None:
            return None
        order = np.argsort(now)
        places = order[np.minimum(now[order].searchsorted(before), len(now) - 1)]
        found = now[places] == before
        # If all have changed, it is likely the targets or the units that did.
        return np.where(found, places, -1) if found.any() else None


def _reads(warp: Any, schema: Schema) -> bool:
    """Tell whether a warp was made for these kinds of column and these levels."""
    known = getattr(warp, "encoding", None)
    return (
        known is not None
        and (known["kinds"], list(known["levels"])) == (schema.kinds, [*schema.levels])
        and all(np.array_equal(known["levels"][k], v) for k, v in schema.levels.items())
    )


def _keys(rows: TrainingRows) -> Vector | None:
    """Return a hash of each row with its targets, if the rows are in memory."""
    if not (isinstance(rows.X, np.ndarray) or sparse.issparse(rows.X)):
        return None
    return ((_hashes(rows.X) * _MIXER + _hashes(rows.y)) >> 32).astype(np.uint32)


def _hashes(X: Array) -> Vector:
    factors = np.arange(1, 2 * X.shape[1], 2, dtype=np.uint64) * _MIXER
    factors ^= factors >> 32 << 1
    if sparse.issparse(X):
        return with_entries(X, _mixed(X.data)) @ factors
    step = block_entries(X) // X.shape[1]
    return map_rows(X, lambda rows: _mixed(rows) @ factors, step)


def _mixed(entries: Vector) -> Vector:
    bits = entries.astype(np.float64, copy=False).view(np.uint64)
    return bits ^ (bits >> 32)  # Round numbers differ only in their high bits.
