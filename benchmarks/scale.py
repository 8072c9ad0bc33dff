"""Time, peak memory and test error from 40,000 rows to a million.

Run ``python -m benchmarks.scale [case or group ...]``. Each case has a process of its
own, whose peak resident memory the operating system reports. The time is that of
``fit``. The case ``nystroem`` needs 17 GiB.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.datasets import make_friedman1
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

from benchmarks.clock import wall_timed
from sklearn_rkbs import BanachKernelRidge, BanachRegressor, BanachSVC

TEST_ROWS = 50_000


def rmse(predicted, y):
    return float(np.sqrt(np.mean((predicted - y) ** 2)))


def evaluate(model, X, y, X_test, y_test):
    ours = hasattr(model, "regularizer")
    if ours:  # Loads the compiled loops.
        clone(model).fit(np.array(X[:600]), y[:600])
    start = time.process_time()
    result = {"seconds": wall_timed(model.fit, X, y)[0]}
    result["CPU seconds"] = time.process_time() - start
    if is_classifier(model):
        result["error"] = float(np.mean(model.predict(X_test) != y_test))
    else:
        result["error"] = rmse(model.predict(X_test), y_test)
    if ours:
        result["n_components"] = model.n_components_
        result["gap"] = model.dual_gap_ / model.objective_
    return result


def diamonds_split():
    from benchmarks import tables

    X, y = tables.load("diamonds")
    train, test = np.split(np.random.default_rng(0).permutation(len(y)), [40_000])
    return X[train], y[train], X[test], y[test]


def diamonds(model):
    return evaluate(model, *diamonds_split())


def diamonds_catboost():
    from catboost import CatBoostRegressor

    return diamonds(CatBoostRegressor(verbose=0, allow_writing_files=False))


def diamonds_svr():
    X, y, X_test, y_test = diamonds_split()
    scale, mean, spread = StandardScaler().fit(X).transform, y.mean(), y.std()
    y, y_test = (y - mean) / spread, (y_test - mean) / spread
    result = evaluate(SVR(), scale(X), y, scale(X_test), y_test)
    return result | {"error": result["error"] * spread}


def friedman_split(rows):
    X, y = make_friedman1(rows, 20, noise=1, random_state=0)
    return X, y, *make_friedman1(TEST_ROWS, 20, noise=1, random_state=1)


def friedman(model, rows):
    X, y, X_test, y_test = friedman_split(rows)
    if is_classifier(model):
        y, y_test = y > np.median(y), y_test > np.median(y)
    return evaluate(model, X, y, X_test, y_test)


def nystroem():
    """Transform in chunks and let Ridge work in place, or this would need 32 GiB."""
    X, y, X_test, y_test = friedman_split(1_000_000)
    mapping = Nystroem(n_components=2000, random_state=0)
    ridge = Ridge(1e-3, copy_X=False)

    def fit():
        mapping.fit(X)
        features = np.empty((len(X), 2000))
        for start in range(0, len(X), 10_000):
            rows = slice(start, start + 10_000)
            features[rows] = mapping.transform(X[rows])
        ridge.fit(features, y)

    seconds = wall_timed(fit)[0]
    predicted = ridge.predict(mapping.transform(X_test))
    return {"seconds": seconds, "error": rmse(predicted, y_test)}


def mapped_file():
    X, y, X_test, y_test = friedman_split(1_000_000)
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "X.npy"), X)
        X = np.load(path, mmap_mode="r")
        return evaluate(BanachKernelRidge(n_components=256), X, y, X_test, y_test)


def on_two_workers(model, rows, columns, kill):
    """Fit made-up chunks on workers of 0.6 GB each, and then the same data locally."""
    import dask.array as da
    import distributed
    import psutil

    shape, chunks = (rows, columns), (4_000_000 // columns, columns)
    X = da.random.default_rng(0).random(shape, chunks=chunks)
    noise = da.random.default_rng(1).standard_normal(rows, chunks=chunks[0])
    y = 10 * da.sin(np.pi * X[:, 0] * X[:, 1]) + 10 * X[:, 2] + noise
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit="600MB",
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster),
    ):
        victim, y = psutil.Process(cluster.workers[0].pid), y.compute()
        if kill:
            threading.Timer(10, victim.kill).start()
        result = {"seconds": wall_timed(model.fit, X, y)[0], "data GB": X.nbytes / 1e9}
        result |= {"workers killed": int(not victim.is_running()), "GiB": peak_memory()}
    local = clone(model)
    result["local seconds"] = wall_timed(local.fit, X.compute(), y)[0]
    return result | {"objectives differ": abs(model.objective_ / local.objective_ - 1)}


def peak_memory():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**30


MODELS = {
    "ridge": BanachKernelRidge(),
    "regressor": BanachRegressor(),
    "classifier": BanachSVC(),
}
NODES = BanachKernelRidge(1.0, kernel="rbf", p=1.5, n_components=32)
CASES = {
    "diamonds-ridge": partial(diamonds, MODELS["ridge"]),
    "diamonds-regressor": partial(diamonds, MODELS["regressor"]),
    "diamonds-svr": diamonds_svr,
    "diamonds-catboost": diamonds_catboost,
    **{
        f"{name}-{label}": partial(friedman, model, rows)
        for name, model in MODELS.items()
        for label, rows in [("100k", 100_000), ("1m", 1_000_000)]
    },
    "file-256": mapped_file,
    "dask-256": partial(
        on_two_workers, BanachKernelRidge(n_components=256), 400_000, 20, kill=False
    ),
    "dask-killed": partial(on_two_workers, NODES, 500_000, 400, kill=True),
    "nystroem": nystroem,
}
RATIOS = [
    ("diamonds-ridge", "diamonds-svr"),
    ("diamonds-regressor", "diamonds-svr"),
    *((f"{name}-1m", f"{name}-100k") for name in MODELS),
    ("ridge-1m", "nystroem"),
    ("file-256", "nystroem"),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        result = CASES[args.cases[0]]()
        print(json.dumps({"GiB": peak_memory()} | result))
        return
    wanted = args.cases or CASES
    if unknown := [w for w in wanted if not any(c.startswith(w) for c in CASES)]:
        parser.error(f"no case begins with {unknown[0]}")
    seconds = {}
    for case in filter(lambda case: case.startswith(tuple(wanted)), CASES):
        command = [sys.executable, "-m", "benchmarks.scale", "--child", case]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
        result = json.loads(output.splitlines()[-1])
        seconds[case] = result["seconds"]
        figures = ", ".join(f"{name} {value:.5g}" for name, value in result.items())
        print(f"{case:20} {figures}", flush=True)
    for top, bottom in RATIOS:
        if top in seconds and bottom in seconds:
            print(f"time of {top} / {bottom}: {seconds[top] / seconds[bottom]:.2f}")


if __name__ == "__main__":
    main()
