"""Time and memory of default fits along rows, columns, levels, classes and targets.

Run ``python -m benchmarks.sweep [axis ...] [--plot FILE]``. The sizes lie on both sides
of the thresholds in the code. Memory is the peak that NumPy and Python allocate, which
is traced in a second fit.
"""

import argparse
import tracemalloc

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from benchmarks.clock import wall_timed
from sklearn_rkbs import BanachKernelRidge, BanachRegressor, BanachSVC

MODELS = [BanachKernelRidge, BanachRegressor, BanachSVC]
AXES = {
    "rows": [300, 1000, 1001, 2000, 2001, 3001, 8000, 16_384, 16_385, 25_001, 65_537],
    "columns": [5, 20, 100, 300, 301, 1000, 1001, 3000],
    "levels": [2, 30, 300, 1400],
    "classes": [2, 3, 10, 30, 100],
    "targets": [1, 2, 10, 100],
}


def table(model, rows=1500, columns=8, levels=0, classes=2, targets=1):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")
    signal = (np.sin(2 * X.x0) + X.x1 * X.x2).to_numpy()
    if levels:
        X["level"] = pd.Categorical(codes := rng.integers(levels, size=rows))
        signal = signal + rng.normal(size=levels)[codes]
    y = signal[:, None] + rng.normal(0, 0.3, (rows, targets))
    if is_classifier(model):
        return X, pd.qcut(y[:, 0], classes, labels=False)
    return X, y.squeeze()


def measure(model, X, y, memory):
    figures = {"seconds": wall_timed(model.fit, X, y)[0]}
    if memory:
        tracemalloc.start()
        model.fit(X, y)
        figures["MiB"] = tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
    return figures


def plot(results, path):
    import matplotlib.pyplot as plt

    groups = results.groupby("axis", sort=False)
    figure, grid = plt.subplots(
        2,
        len(groups),
        figsize=(3 * len(groups), 5),
        squeeze=False,
        layout="constrained",
    )
    for axes, (axis, part) in zip(grid.T, groups, strict=True):
        for ax, unit in zip(axes, ["seconds", "MiB"], strict=True):
            lines = part.pivot(index="size", columns="model", values=unit)
            lines.plot(ax=ax, loglog=True, marker=".", xlabel=axis, ylabel=unit)
    figure.savefig(path, dpi=80)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("axes", nargs="*", help=f"any of {', '.join(AXES)}")
    parser.add_argument("--plot", help="where to draw time and memory")
    options, results = parser.parse_args(), []
    for model in (cls() for cls in MODELS):
        model.fit(*table(model, levels=3))  # Loads the compiled loops.
        other = "targets" if is_classifier(model) else "classes"
        for axis in [axis for axis in options.axes or AXES if axis != other]:
            for size in AXES[axis]:
                figures = measure(model, *table(model, **{axis: size}), options.plot)
                case = {"model": type(model).__name__, "axis": axis, "size": size}
                print(*case.values(), *(f"{v:.2f} {k}" for k, v in figures.items()))
                results.append(case | figures)
    if options.plot:
        plot(pd.DataFrame(results), options.plot)


if __name__ == "__main__":
    main()
