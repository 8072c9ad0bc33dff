"""Record all that the stored models show, and store the kinds that make.py lacks.

Run ``python tests/stored/interface.py`` after ``make.py``, with the release that wrote
the models on the path. Version 1 was recorded by commit 8812d94.
"""

import gzip
import json
import pickle
from pathlib import Path
from zipfile import ZIP_DEFLATED

import numpy as np
import pandas as pd
import skops.io
from scipy import sparse
from sklearn.base import clone

import sklearn_rkbs as rkbs
from sklearn_rkbs.measures import Bands, Inputs, Landmarks, LearnedMeasure, Nodes
from sklearn_rkbs.storage import FORMAT_VERSION

#: Fits that are compared with each other are solved to this ``tol``.
TIGHT = 1e-9
METHODS = {
    "predict": "X",
    "decision_function": "X",
    "predict_proba": "X",
    "predict_log_proba": "X",
    "transform": "X",
    "shared_features": "X",
    "gradient": "X",
    "get_feature_names_out": "",
    "score": "Xy",
    "characterization_residual": "Xy",
    "discretization_error": "Xy",
}
NEED_INPUTS = ["gradient", "as_function", "function_"]
MEASURE_PARTS = ["eta_", "frequencies", "columns", "points"]


def more_cases():
    """Return estimators by name, with their data. See ``as_input`` for the names."""
    rng = np.random.default_rng(1)
    X = rng.normal(size=(15, 2))
    y = np.sin(2 * X[:, 0]) + X[:, 1] + 0.1 * rng.normal(size=15)
    Y = np.column_stack([y, X[:, 0] - y, X[:, 1]])
    gaps = np.where(rng.random(Y.shape) < 0.2, np.nan, Y)
    labels = y.argsort().argsort() // 5
    wide = np.zeros((15, 1001))
    wide[:, [3, 1000]] = X * (X > -1)
    cells = np.column_stack(np.divmod(rng.permutation(20)[:15], 4))
    K = np.eye(5) + 0.5
    mixed = np.column_stack([gaps[:, 0], X[:, 1].round(), labels])
    days = np.arange(60.0)[:, None]
    weekly = np.sin(days[:, 0] * 2 * np.pi / 7) + 0.1 * np.cos(days[:, 0] ** 2)
    ridge, svr, svc = rkbs.BanachKernelRidge, rkbs.BanachRegressor, rkbs.BanachSVC
    tasks, metric = rkbs.BanachMultiTaskRegressor, rkbs.BanachMetricLearner
    pairwise = rkbs.BanachPairwiseRegressor
    rbf = {"kernel": "rbf", "gamma": 0.5}
    return {
        "ridge_frame": (ridge(0.1, p=2, **rbf), X, y),
        "ridge_learned_sparse": (ridge(), wide, y),
        "regressor_learned": (svr(), X, y),
        "regressor_sparse": (svr(C=1.0, epsilon=0.1, p=2, **rbf), X, y),
        "svc_default_frame": (svc(), X, y > 0),
        "ridge_default_text": (ridge(), mixed, y),
        "ridge_default_cycle": (ridge(), days, weekly),
        "svc_landmarks": (svc(n_components=6), X, labels),
        "svc_linear_sparse": (svc(C=1.0, kernel="linear", p=1.5), X, labels),
        "svc_cv_frame": (rkbs.BanachSVCCV(alphas=2, ps=[2], cv=2, **rbf), X, y > 0),
        "multi_task_gaps_frame": (tasks(0.1, task_matrix="shared_mean"), X, gaps),
        "multi_task_flat_sparse": (tasks(0.1, loss="huber", epsilon=0.5), X, y),
        "multi_task_landmarks": (tasks(0.1, p=1, n_landmarks=6, **rbf), X, gaps),
        "metric_frame": (metric(0.1, n_components=1), X, labels),
        "metric_landmarks_sparse": (metric(0.1, n_landmarks=6, **rbf), X, labels),
        "pairwise_frame": (pairwise(0.1, p=1), cells, y),
        "pairwise_two_sided": (
            pairwise(0.1, row_kernel=K, column_kernel=K[1:, 1:], penalty="two_sided"),
            cells,
            y,
        ),
        "measure": (LearnedMeasure(), X, y),
    }


def as_input(name, X):
    """Return X in the form that the end of a model's name asks for."""
    if name.endswith("_frame"):
        return pd.DataFrame(X).add_prefix("x")
    if name.endswith("_text"):
        frame = as_input("_frame", X)
        return frame.assign(x2=frame["x2"].map({0: "low", 1: "mid"}))  # 2 is a gap.
    return sparse.csr_array(X) if name.endswith("_sparse") else np.asarray(X)


def members(model):
    """Return the names of the public attributes and methods of a fitted model."""
    attributes = [name for name in dir(model) if name[0] != "_" and name[-1] == "_"]
    names = [*attributes, *METHODS, "as_function"]
    hidden = NEED_INPUTS if getattr(model, "kernel", None) == "precomputed" else []
    if getattr(model, "_encoding", {}).get("levels"):  # These take codes, not text.
        hidden = ["as_function", "function_"]
    return [name for name in names if name not in hidden and hasattr(model, name)]


def observe(model, name, X, y):
    """Return an attribute, or what a method gives, as JSON would hold it."""
    value = getattr(model, name)
    if name == "as_function":
        f = value(0)
        points = X.toarray() if sparse.issparse(X) else np.asarray(X)
        value = {"values": f(points), "norm": f.space.norm(f)}
    elif name in METHODS:
        value = value(*[{"X": X, "y": y}[letter] for letter in METHODS[name]])
    elif name in ("function_", "subspace_"):
        value = value(X if sparse.issparse(X) else np.asarray(X, dtype=float))
    return plain(value)


def plain(value):
    """Return numbers, strings, lists and dictionaries. A measure gives its parts."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, Nodes | Bands | Inputs | Landmarks):
        parts = {key: vars(value)[key] for key in MEASURE_PARTS if key in vars(value)}
        return plain(parts | {"class": type(value).__name__, "masses": value.masses()})
    if isinstance(value, list):
        return {str(place): plain(item) for place, item in enumerate(value)}
    return np.asarray(value.toarray() if sparse.issparse(value) else value).tolist()


def refitted(model, X, y, **params):
    """Fit the model again, closely enough to compare it with another fit."""
    if "tol" in model.get_params():
        model.set_params(tol=TIGHT, **params)
    return model.fit(X, y)


def record(name, model, X, y):
    """Return the data, the parameters' names, each member, and a refit's objective."""
    given = as_input(name, X)
    return {
        "X": plain(X),
        "y": plain(y),
        "parameters": list(model.get_params(deep=False)),
        "members": {key: observe(model, key, given, y) for key in members(model)},
        "optimum": plain(getattr(refitted(clone(model), given, y), "objective_", None)),
    }


def write(folder, cases):
    """Write the further models, and the record of those and of the folder's own."""
    more = more_cases()
    models = {name: m.fit(as_input(name, X), y) for name, (m, X, y) in more.items()}
    (folder / "more_models.pickle").write_bytes(pickle.dumps(models, protocol=5))
    skops.io.dump(models, folder / "more_models.skops", compression=ZIP_DEFLATED)
    models |= pickle.loads((folder / "models.pickle").read_bytes())
    records = {
        name: record(name, models[name], X, y)
        for name, (_, X, y) in (cases | more).items()
    }
    text = json.dumps(records).encode()
    (folder / "interface.json.gz").write_bytes(gzip.compress(text, mtime=0))


if __name__ == "__main__":
    from make import cases

    write(Path(__file__).parent / f"version_{FORMAT_VERSION}", cases())
