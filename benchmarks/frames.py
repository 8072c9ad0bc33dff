"""The defaults beside CatBoost's on raw tables of TabArena (Erickson et al., 2025).

Run ``python -m benchmarks.frames FOLDER``. The folder holds ``index.csv``, with each
table's ``name`` and ``task`` (regression, binary or multiclass), and ``NAME.csv.gz``,
whose last column is the target. The error is the RMSE, 1 - AUC or the log loss, on all
three folds of a table of under 2,500 rows and on the first of a larger one.
"""

import argparse
import pathlib
import time

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.inspection import permutation_importance
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error
from sklearn.model_selection import KFold, StratifiedKFold

from sklearn_rkbs import BanachKernelRidge, BanachSVC

FEW_ROWS, SHUFFLED_ROWS = 2500, 1000


def folds(path, task):
    """Yield X_train, y_train, X_test, y_test."""
    table = pd.read_csv(path, low_memory=False)
    X, y = table.iloc[:, :-1], table.iloc[:, -1]
    kind = KFold if task == "regression" else StratifiedKFold
    splits = list(kind(3, shuffle=True, random_state=0).split(X, y))
    for train, test in splits if len(y) < FEW_ROWS else splits[:1]:
        yield X.iloc[train], y.iloc[train], X.iloc[test], y.iloc[test]


def banach(task, X):
    """Return a model, and what prepares a frame for it."""
    return BanachKernelRidge() if task == "regression" else BanachSVC(), lambda X: X


def catboost(task, X):
    from catboost import CatBoostClassifier, CatBoostRegressor

    text = list(X.select_dtypes(exclude=["number", "bool"]))
    cls = CatBoostRegressor if task == "regression" else CatBoostClassifier
    model = cls(verbose=0, allow_writing_files=False, cat_features=text)
    if task == "multiclass":
        model.set_params(one_hot_max_size=64)
    return model, lambda X: X.fillna(dict.fromkeys(text, "missing"))


def scores(task, model, X, y):
    """Return the error, and for two classes the log loss too."""
    if task == "regression":
        return {"error": root_mean_squared_error(y, model.predict(X))}
    chances = model.predict_proba(X)
    loss = log_loss(y, chances, labels=model.classes_)
    if task == "multiclass":
        return {"error": loss}
    ranking = roc_auc_score(y == model.classes_[1], chances[:, 1])
    return {"error": 1 - ranking, "log loss": loss}


def agreement(task, model, X, y):
    """Return the correlation of the importances with those of shuffling test rows."""
    X, y = X[:: -(-len(y) // SHUFFLED_ROWS)], y[:: -(-len(y) // SHUFFLED_ROWS)]

    def score(model, X, y):
        found = scores(task, model, X, y)
        return -found.get("log loss", found["error"] ** (1 + (task == "regression")))

    drops = permutation_importance(
        model, X, y, scoring=score, n_repeats=2, random_state=0
    )
    return np.corrcoef(model.feature_importances_, drops.importances_mean)[0, 1]


def run(method, path, task, importances):
    """Return the method's figures on a table, as means over the folds."""
    runs = []
    for X, y, X_test, y_test in folds(path, task):
        model, prepare = method(task, X)
        X, X_test, start = prepare(X), prepare(X_test), time.perf_counter()
        model.fit(X, y)
        runs.append({"seconds": time.perf_counter() - start})
        runs[-1] |= scores(task, model, X_test, y_test)
        if importances and len(runs) == 1:
            runs[-1]["agreement"] = agreement(task, model, X_test, y_test)
    return pd.DataFrame(runs).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=pathlib.Path)
    parser.add_argument("--importances", action="store_true")
    options = parser.parse_args()
    X = np.random.default_rng(0).normal(size=(600, 4))
    BanachSVC().fit(X, X[:, 0] > 0)  # Keeps compilation out of the timings.
    rows = {}
    for table in pd.read_csv(options.folder / "index.csv").itertuples():
        path = options.folder / f"{table.name}.csv.gz"
        ours = run(banach, path, table.task, options.importances)
        theirs = run(catboost, path, table.task, False)
        ratios = (ours / theirs).drop(["seconds", "agreement"], errors="ignore")
        rows[table.name] = {**ours, **ratios, "CatBoost seconds": theirs["seconds"]}
        print(
            table.name,
            {k: round(float(v), 3) for k, v in rows[table.name].items()},
            flush=True,
        )
    results = pd.DataFrame(rows).T
    print("\nOver CatBoost's, as geometric means:")
    print(results[["error", "log loss"]].apply(gmean, nan_policy="omit").round(3))
    speedups = results["CatBoost seconds"] / results["seconds"]
    print(f"CatBoost's time over ours: {gmean(speedups):.2f}")
    print(results[["seconds", "CatBoost seconds"]].sum().round())


if __name__ == "__main__":
    main()
