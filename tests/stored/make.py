"""Write the stored models that every later release must open.

Run ``python tests/stored/make.py`` once for each new format version, and never
rewrite the folder of a version that has been released.
"""

import pickle
from pathlib import Path
from zipfile import ZIP_DEFLATED

import numpy as np
import skops.io
from sklearn.gaussian_process.kernels import RBF
from sklearn.metrics.pairwise import rbf_kernel

import sklearn_rkbs as rkbs
from sklearn_rkbs.measures import Bands, Matern, Nodes
from sklearn_rkbs.regularizers import Ivanov, Power
from sklearn_rkbs.storage import FORMAT_VERSION

METHODS = ["predict", "decision_function", "predict_proba", "transform", "gradient"]


def cases():
    """Return estimators of every kind, each with the X and y to fit it on."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(18, 2))
    y = np.sin(2 * X[:, 0]) + X[:, 1] + 0.1 * rng.normal(size=18)
    Y, K = np.column_stack([y, X[:, 0] - y]), rbf_kernel(X)
    labels = np.array(["low", "mid", "high"])[y.argsort().argsort() // 6]
    cells = np.column_stack(np.divmod(rng.permutation(24)[:18], 4))
    search = {"alphas": 2, "ps": [2, 1.5], "cv": 2}
    ridge, svr, svc = rkbs.BanachKernelRidge, rkbs.BanachRegressor, rkbs.BanachSVC
    return {
        "ridge_learned": (ridge(), X, Y),
        "ridge_landmarks": (ridge(n_components=8), X, y),
        "ridge_lasso": (ridge(0.1, kernel="linear", p=1, regularizer="linear"), X, y),
        "ridge_sinc": (ridge(kernel="sinc", p=2, regularizer=Power(3)), X, y),
        "ridge_matern": (ridge(kernel=Matern(1.0, 2.5), regularizer=Ivanov(2)), X, y),
        "regressor_sampled": (svr(kernel="rbf", p=1.2, n_components=8), X, y),
        "regressor_nodes": (svr(kernel=Nodes(X[:4]), loss="huber"), X, Y),
        "regressor_bands": (svr(kernel=Bands([RBF(0.5), RBF(2.0)])), X, y),
        "regressor_precomputed": (svr(kernel="precomputed"), K, y),
        "svc_learned": (svc(loss="log_loss"), X, labels),
        "svc_poly": (svc(kernel="poly", class_weight={"low": 2}), X, labels),
        "svc_callable": (svc(kernel=rbf_kernel), X, y > 0),
        "ridge_cv": (rkbs.BanachKernelRidgeCV(kernel="linear", **search), X, y),
        "regressor_cv": (rkbs.BanachRegressorCV([1.0], ps=[2], kernel="rbf"), X, y),
        "svc_cv": (rkbs.BanachSVCCV(**search), X, labels),
        "multi_task_linear": (rkbs.BanachMultiTaskRegressor(p=1), X, Y),
        "multi_task_kernel": (rkbs.BanachMultiTaskRegressor(kernel="laplacian"), X, Y),
        "metric_linear": (rkbs.BanachMetricLearner(), X, labels),
        "metric_precomputed": (
            rkbs.BanachMetricLearner(kernel="precomputed"),
            K,
            labels,
        ),
        "pairwise": (rkbs.BanachPairwiseRegressor(row_kernel=K[:6, :6]), cells, y),
    }


def results(model, X):
    """Return what each of the model's methods gives on X."""
    hides_inputs = getattr(model, "kernel", None) == "precomputed"
    methods = METHODS[:-1] if hides_inputs else METHODS
    return {name: getattr(model, name)(X) for name in methods if hasattr(model, name)}


def write(folder):
    """Write all models into one pickle and one skops file, and what they predict."""
    models, expected = {}, {}
    for name, (model, X, y) in cases().items():
        models[name] = model.fit(X, y)
        expected[f"{name}.X"] = X
        expected |= {f"{name}.{key}": v for key, v in results(model, X).items()}
    folder.mkdir(exist_ok=True)
    (folder / "models.pickle").write_bytes(pickle.dumps(models, protocol=5))
    skops.io.dump(models, folder / "models.skops", compression=ZIP_DEFLATED)
    np.savez_compressed(folder / "expected.npz", **expected)


if __name__ == "__main__":
    write(Path(__file__).parent / f"version_{FORMAT_VERSION}")
