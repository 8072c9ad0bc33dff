"""The README's first command: the defaults beside their peers, and a search over p."""

import time

import numpy as np
from sklearn import datasets
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

from sklearn_rkbs import BanachKernelRidge, BanachSVC

FOLDS = KFold(5, shuffle=True, random_state=0)


def searched(machine, n_features):
    """Return an RBF machine as it is usually run: scaled, with C and gamma searched."""
    grid = {"C": [0.3, 3, 30], "gamma": np.array([0.1, 0.3, 1]) / n_features}
    return make_pipeline(StandardScaler(), GridSearchCV(machine, grid, cv=3))


def contenders(classifies, n_features):
    if classifies:
        return (
            BanachSVC(),
            searched(SVC(), n_features),
            HistGradientBoostingClassifier(),
        )
    svr = TransformedTargetRegressor(
        searched(SVR(), n_features), transformer=StandardScaler()
    )
    return BanachKernelRidge(), svr, HistGradientBoostingRegressor()


def compare_defaults():
    print("Error over 5 folds, and the seconds that they take\n")
    names = ["our defaults", "searched SVC or SVR", "HistGradientBoosting"]
    print(" " * 22 + "".join(f"{name:>22}" for name in names))
    for name in ["breast_cancer", "wine", "digits", "diabetes"]:
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        classifies = name != "diabetes"
        print(f"{name + (', % wrong' if classifies else ', RMSE'):<22}", end="")
        models = contenders(classifies, X.shape[1])
        models[0].fit(X, y).predict(X)  # The first use compiles some loops.
        for model in models:
            start = time.perf_counter()
            found = cross_val_predict(model, X, y, cv=FOLDS)
            seconds = time.perf_counter() - start
            error = 100 * np.mean(found != y) if classifies else rms(found - y)
            print(f"{error:13.1f} {seconds:6.1f} s", end="", flush=True)
        print()


def search_p():
    print("\nGridSearchCV in a Pipeline: three noisy tones at 80 random times\n")
    rng = np.random.default_rng(0)
    times = rng.uniform(0, 100, (1080, 1))
    signal = np.cos(times * [0.7, 1.9, 3.1] + [0, 1, 2]).sum(axis=1)
    noisy = signal[:80] + rng.normal(0, 0.1, 80)
    model = BanachKernelRidge(kernel="sinc", gamma=4)
    grid = {
        "model__p": [1, 1.5, 2],
        "model__alpha": [0.01, 0.3, 10],
        "model__regularizer": ["squared", "linear"],
    }
    pipeline = Pipeline([("center", StandardScaler(with_std=False)), ("model", model)])
    search = GridSearchCV(pipeline, grid, cv=FOLDS).fit(times[:80], noisy)
    scores = search.cv_results_["mean_test_score"].reshape(3, 3, 2)
    print("R^2 at alpha =        " + "".join(f"{a:8}" for a in grid["model__alpha"]))
    for i, p in enumerate(grid["model__p"]):
        for j, phi in enumerate(grid["model__regularizer"]):
            print(
                f"p = {p:<4} {phi:<13}" + "".join(f"{s:8.2f}" for s in scores[:, i, j])
            )
    best = search.best_estimator_[-1]
    print(f"\nThe best: p = {best.p}, alpha = {best.alpha}, {best.regularizer}.")
    print(f"Its R^2 at new times is {search.score(times[80:], signal[80:]):.3f}.")
    print(f"Its objective is {best.objective_:.4f}, ", end="")
    print(f"at most {best.dual_gap_:.0e} above the optimum.")


def rms(errors):
    return np.sqrt(np.mean(errors**2))


compare_defaults()
search_p()
