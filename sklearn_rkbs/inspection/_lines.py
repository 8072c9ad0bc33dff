"""The spectral lines of a fitted function."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from sklearn_rkbs._backend.arrays import Vector, dense, to_host
from sklearn_rkbs._checks import check_number
from sklearn_rkbs._columns import Schema
from sklearn_rkbs.estimators._base import KernelMachine
from sklearn_rkbs.measures._chain_rule import push_forward
from sklearn_rkbs.measures.discrete import Nodes
from sklearn_rkbs.measures.kernels import Gaussian, Laplacian, MaternKernel
from sklearn_rkbs.measures.learned._cycles.measure import dates_of
from sklearn_rkbs.measures.learned._cycles.search import Axis, find_lines
from sklearn_rkbs.measures.passthrough import Passthrough
from sklearn_rkbs.measures.periodic import Lines, MonthTotals

# Harmonics of two cycles are one line if their frequencies agree to so many digits.
_DIGITS = 10
# A fit on nodes has a line of its targets if it keeps this share of the amplitude.
_KEPT = 0.1
# A display has room for so many periods, of lines with this share of the top amplitude.
_LABELS, _VISIBLE = 4, 0.05
# How a band changes, by its envelope.
_PACES: dict[type, str] = {Laplacian: "rough", MaternKernel: "smooth", Gaussian: "slow"}
_MICROSECONDS_A_DAY = 86_400e6


class _Found(NamedTuple):
    """The wave Re(amplitude exp(2 pi i frequency x)) along a column."""

    column: int
    frequency: float
    amplitude: complex


def spectral_lines(model: Any, problem: int = 0) -> dict[str, Vector]:
    """Return the sinusoids in a fitted function, the strongest first.

    Each is ``amplitude * cos(2 pi frequency x + phase)``, where x is a column; a date
    counts as days since 1970. Of a cycle that grows or drifts, they are the means over
    the training rows.

    The lines are those that ``kernel="auto"`` found, and the harmonics of any
    :class:`~sklearn_rkbs.measures.Periodic`. Nodes that the data resolves are lines as
    they are. A finer grid of nodes spreads a line over many, so there the lines are
    those that stand out from the noise of the targets, as far as the fit follows them.
    Only lines along a single column are returned.

    Parameters
    ----------
    model : BanachKernelRidge, BanachRegressor, BanachSVC or one of their CV forms
        Fitted.
    problem : int, default=0
        The target, or the pair of classes.

    Returns
    -------
    lines : dict of ndarray of shape (n_lines,)
        Ready for ``pandas.DataFrame``.

        feature
            The name of the column, or ``"x0"``, ``"x1"`` and so on.
        frequency
            Cycles per unit of the column, or per day for dates.
        period
            Its inverse; a duration for dates. If lines lie along both dates and
            numbers, the array holds objects.
        amplitude, phase
            In the units of the target, and in radians.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_rkbs import BanachKernelRidge
    >>> from sklearn_rkbs.inspection import spectral_lines
    >>> t = np.arange(200.0)
    >>> y = 3 * np.sin(2 * np.pi * t / 12) + np.random.default_rng(0).normal(size=200)
    >>> lines = spectral_lines(BanachKernelRidge().fit(t[:, None], y))
    >>> lines["period"].round(), lines["amplitude"].round()
    (array([12.]), array([3.]))
    """
    if not isinstance(model, KernelMachine):
        raise TypeError(
            "model must be a BanachKernelRidge, BanachRegressor or BanachSVC, got "
            f"{model!r}. Of a pipeline, pass the last step."
        )
    check_is_fitted(model)
    function, schema = model.function_, Schema.of(model)
    check_number(
        problem, "problem", at_least=0, below=function.n_functions, integer=True
    )
    found = []
    if isinstance(function.measure, Nodes):
        found = _of_nodes(model, problem)
    elif hasattr(function.measure, "kernels"):
        found = _of_bands(model, problem)
    found.sort(key=lambda line: -abs(line.amplitude))
    columns = np.array([line.column for line in found], np.intp)
    frequencies = np.array([line.frequency for line in found], float)
    amplitudes = np.array([line.amplitude for line in found], complex)
    names = [f"x{j}" if schema.names is None else schema.names[j] for j in columns]
    return {
        "feature": np.array(names, object),
        "frequency": frequencies,
        "period": _periods(frequencies, dates_of(schema)[columns]),
        "amplitude": np.abs(amplitudes),
        "phase": np.angle(amplitudes),
    }


def band_label(model: Any, kernel: Any) -> str:
    """Return a name for one of a model's bands, with the periods of a cycle."""
    if not isinstance(kernel, Lines):
        return getattr(kernel, "__name__", type(kernel).__name__)
    if isinstance(kernel, MonthTotals):
        return "trading days"
    frequencies, pace = kernel.frequencies, _PACES.get(type(kernel.envelope))
    if not frequencies.any():
        return f"{pace} trend"
    if np.allclose(frequencies / frequencies[0], np.arange(len(frequencies)) + 1):
        frequencies = frequencies[:1]
    column = _column(kernel, model.measure_.warp, model._profile["X"])
    dates = dates_of(Schema.of(model))[column]
    periods = ", ".join(_written(f, dates) for f in frequencies[:_LABELS])
    more = ", ..." * (len(frequencies) > _LABELS)
    return f"period {periods}{more}" + (f", {pace} drift" if pace else "")


def period_labels(model: Any, problem: int) -> dict[float, str]:
    """Return the periods of the strongest lines on nodes, by angular frequency."""
    if not (isinstance(model, KernelMachine) and _has_rows(model)):
        return {}
    lines = sorted(_of_nodes(model, problem), key=lambda line: -abs(line.amplitude))
    dates = dates_of(Schema.of(model))
    return {
        2 * np.pi * frequency: f"period {_written(frequency, dates[column])}"
        for column, frequency, amplitude in lines[:_LABELS]
        if abs(amplitude) > _VISIBLE * abs(lines[0].amplitude)
    }


def _written(frequency: float, dates: bool) -> str:
    if dates and frequency > 1:
        return f"{24 / frequency:.4g} h"
    return f"{1 / frequency:.4g}" + " d" * bool(dates)


def _column(kernel: Lines, warp: Any, X: Vector) -> int:
    """Return the column of X that a band reads."""
    if not isinstance(warp, Passthrough):
        return kernel.column
    return int(warp.columns[kernel.column - warp.transform(X[:1]).shape[1]])


def _periods(frequencies: Vector, dates: Vector) -> Vector:
    if not dates.any():
        return 1 / frequencies
    ticks = np.rint(_MICROSECONDS_A_DAY / np.where(dates, frequencies, 1))
    durations = ticks.astype(np.int64).astype("m8[us]")
    if dates.all():
        return durations
    return np.where(dates, durations.astype(object), (1 / frequencies).astype(object))


def _of_bands(model: Any, problem: int) -> list[_Found]:
    function = model.function_
    kernels, warp = function.measure.kernels, function.measure.warp
    if not any(isinstance(kernel, Lines) for kernel in kernels):
        return []
    rows = push_forward(warp, model._profile["X"], None)[0]
    totals: dict[tuple[int, float], complex] = defaultdict(complex)
    distinct = {}
    for points, served, bands in function._runs():
        points = push_forward(warp, points, None)[0]
        for k, weights in bands:
            if not (isinstance(kernel := kernels[k], Lines) and problem in served):
                continue
            column = _column(kernel, warp, model._profile["X"])
            A, B = kernel.embed(rows), kernel.embed(points)
            weights = weights[:, served == problem][:, 0]
            amplitudes = kernel.mean_amplitudes(A, B, weights)
            shown = kernel.powers > 0 if kernel.distinct is None else kernel.distinct
            for h, frequency in enumerate(kernel.frequencies):
                key = column, float(f"{frequency:.{_DIGITS}g}")
                totals[key] += amplitudes[h]
                if shown[h]:
                    distinct[key] = frequency
    return [
        _Found(key[0], f, totals[key]) for key, f in distinct.items() if totals[key]
    ]


def _of_nodes(model: Any, problem: int) -> list[_Found]:
    function = model.function_
    nodes = np.asarray(function.measure.frequencies, float) / (2 * np.pi)
    cosines, sines = np.split(function.coef[:, problem], 2)
    amplitudes = cosines - 1j * sines
    if function.center is not None:
        amplitudes *= np.exp(-2j * np.pi * nodes @ function.center)
    alone = (np.count_nonzero(nodes, axis=1) == 1) & (amplitudes != 0)
    spans, found = np.ptp(dense(model._profile["X"]), axis=0), []
    for j in np.flatnonzero(nodes[alone].any(axis=0)).tolist():
        own = np.flatnonzero(alone & (nodes[:, j] != 0))
        frequencies = np.abs(nodes[own, j])
        if (np.diff(np.sort(frequencies)) * spans[j] < 1).any():
            found += _of_grid(model, problem, j)
            continue
        waves = np.where(nodes[own, j] > 0, amplitudes[own], amplitudes[own].conj())
        found += [_Found(j, *pair) for pair in zip(frequencies, waves, strict=True)]
    return found


def _of_grid(model: Any, problem: int, column: int) -> list[_Found]:
    """Return the lines of the targets, with their amplitudes in the fit."""
    X, y, weights = _training_rows(model, problem)
    values = dense(X[:, [column]])[:, 0].astype(float)
    if (axis := Axis.of(values, False)) is None:
        return []
    lines = find_lines(axis, (y - y[0]) / (np.ptp(y) or 1), weights, X.shape[1])
    frequencies = np.array([line.frequency for line in lines]) / axis.span
    phases = 2 * np.pi * np.outer(values[axis.rows] - axis.origin, frequencies)
    design = np.column_stack([np.ones(len(phases)), np.cos(phases), np.sin(phases)])
    both = np.column_stack([model.function_(X)[:, problem], y])[axis.rows]
    cosines, sines = np.split(np.linalg.lstsq(design, both)[0][1:], 2)
    fitted, given = (cosines - 1j * sines).T
    fitted *= np.exp(-2j * np.pi * frequencies * axis.origin)
    kept = np.flatnonzero(np.abs(fitted) > _KEPT * np.abs(given))
    return [_Found(column, frequencies[k], fitted[k]) for k in kept]


def _has_rows(model: Any) -> bool:
    vectors = getattr(model, "support_vectors_", np.zeros(0))
    return bool(vars(model).get("_training") or vectors.shape[0])


def _training_rows(model: Any, problem: int) -> tuple[Any, Vector, Vector]:
    """Return X, y and positive weights. A classifier's y is its decision value."""
    if not _has_rows(model):
        raise ValueError(
            "The lines of a fit on a grid of nodes need its training rows, which "
            "this model has not kept. Fit it again, on rows in memory."
        )
    if vars(model).get("_training"):
        table = model._training_table()
        X, y = table.X, table.y.reshape(len(table.y), -1)[:, problem]
        weights = np.ones(len(y)) if table.weights is None else table.weights
    else:
        X = model.support_vectors_
        X = X if sparse.issparse(X) else to_host(X)
        y, weights = model.function_(X)[:, problem], np.ones(X.shape[0])
    rows = np.flatnonzero(weights)
    return X[rows], y[rows], weights[rows]
