"""Where p matters and where it does not.

``python -m benchmarks.spectra`` fits signals with a sparse spectrum, and then tables.
Every figure is an error on rows that neither a fit nor a search has seen.
"""

import argparse
import time
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import GridSearchCV

from benchmarks import tables
from sklearn_rkbs import BanachKernelRidge, BanachKernelRidgeCV, BanachSVC
from sklearn_rkbs._linalg import nufft

PS = (2, 1.5, 1.2, 1)
TABLES = ("airfoil", "concrete", "wizmir", "puma32h", "phoneme", "spambase", "vehicle")


def tones(seed):
    """Return four tones at 120 random times with noise of 0.1, and 1,000 without."""
    rng = np.random.default_rng(seed)
    frequencies, phases = rng.uniform(0.2, 3, 4), rng.uniform(0, 2 * np.pi, 4)
    amplitudes = rng.uniform(0.5, 1, 4)
    t = rng.uniform(0, 200, (1120, 1))
    y = np.cos(t * frequencies + phases) @ amplitudes
    return t[:120], y[:120] + 0.1 * rng.normal(size=120), t[120:], y[120:]


def co2(first_year):
    """Return monthly CO2 at Mauna Loa, in ppm, outside and inside a six-year gap.

    The data are Keeling and Whorf's, as statsmodels ships them. A parabola, fitted
    outside the gap, is taken off.
    """
    from statsmodels.datasets import co2

    series = co2.load_pandas().data["co2"].resample("MS").mean().dropna()
    years = series.index.year.to_numpy()
    t = 12.0 * (years - years[0]) + series.index.month.to_numpy()
    gap, y = (first_year <= years) & (years < first_year + 6), series.to_numpy()
    y = y - np.polynomial.Polynomial.fit(t[~gap], y[~gap], 2)(t)
    return t[~gap, None], y[~gap], t[gap, None], y[gap]


def long_record(n_rows=20_000):
    """Return twelve tones at random times with noise of 1, and 1,000 without."""
    rng = np.random.default_rng(0)
    t, frequencies = rng.uniform(0, 1000, (n_rows + 1000, 1)), rng.uniform(0.2, 3, 12)
    y = np.cos(t * frequencies + rng.uniform(0, 6, 12)) @ rng.uniform(0.5, 1, 12)
    return t[:n_rows], y[:n_rows] + rng.normal(size=n_rows), t[n_rows:], y[n_rows:]


def compare_products(t, y, t_test, y_test):
    """Return the time of a fit with non-uniform FFTs, and with dense products."""
    model, row = BanachKernelRidge(kernel="sinc", gamma=np.pi), {}
    model.fit(t[:2000], y[:2000])  # Compile and import.
    for name, least in [("nufft", nufft._LEAST_ENTRIES), ("dense", np.inf)]:
        with mock.patch.object(nufft, "_LEAST_ENTRIES", least):
            start = time.process_time()
            model.fit(t, y)
            row[f"{name}_seconds"] = time.process_time() - start
        row[f"{name}_rmse"] = root_mean_squared_error(y_test, model.predict(t_test))
    return row | {"speedup": row["dense_seconds"] / row["nufft_seconds"]}


def searched_rbf():
    grid = {"gamma": np.logspace(-4, 1, 11), "alpha": np.logspace(-4, 1, 6)}
    return GridSearchCV(KernelRidge(kernel="rbf"), grid)


def compare_on_signal(t, y, t_test, y_test):
    """Return the errors of the peer and of the default search, and its choice of p."""

    def error(model):
        return root_mean_squared_error(y_test, model.fit(t, y).predict(t_test))

    search = BanachKernelRidgeCV(kernel="sinc", gamma=np.pi)
    row, start = {"rbf_grid": error(searched_rbf())}, time.process_time()
    row["search"] = error(search)
    row |= {"ratio": row["search"] / row["rbf_grid"], "p_": search.p_}
    row["cpu_seconds"] = time.process_time() - start
    # The scores at one p already tell which alpha a search at that p would choose.
    results = pd.DataFrame(search.cv_results_)
    for p in PS:
        best = results.loc[results[results.param_p == p].mean_test_score.idxmax()]
        model = BanachKernelRidge(kernel="sinc", gamma=np.pi, **best.params)
        row[f"p={p}"] = error(model)
    return row


def compare_on_table(name, seeds):
    """Return the default estimator's error at each p, over that at p = 2."""
    estimator = BanachKernelRidge if tables.is_regression(name) else BanachSVC
    errors = np.zeros(len(PS))
    for seed in range(seeds):
        X, y, X_test, y_test = tables.split(name, seed)
        for j, p in enumerate(PS):
            errors[j] += tables.error(
                name, y_test, estimator(p=p).fit(X, y).predict(X_test)
            )
    return {f"p={p}": error / errors[0] for p, error in zip(PS, errors, strict=True)}


def show(title, rows):
    table = pd.DataFrame(rows).T
    table.loc["geometric mean"] = np.exp(np.log(table).mean())
    print(f"\n{title}\n{table.round(3).to_string()}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["tones", "co2", "long", "tables"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    if "tones" in args.parts:
        rows = {seed: compare_on_signal(*tones(seed)) for seed in range(args.seeds)}
        show("Four tones: RMSE, by seed", rows)
    if "co2" in args.parts:
        rows = {year: compare_on_signal(*co2(year)) for year in (1970, 1980, 1990)}
        show("Mauna Loa: RMSE in ppm, by the first year of the gap", rows)
    if "long" in args.parts:
        rows = {20_000: compare_products(*long_record())}
        show("A long record, by its rows", rows)
    if "tables" in args.parts:
        rows = {name: compare_on_table(name, args.seeds) for name in TABLES}
        show("Tables: test error over that at p = 2", rows)


if __name__ == "__main__":
    main()
