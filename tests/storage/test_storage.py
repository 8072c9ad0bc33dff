"""Models that were stored: just now, and by earlier releases."""

import copy
import gzip
import io
import json
import pickle
import pkgutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from models import (
    assert_certified,
    assert_same,
    data_for,
    each_model,
    one_of_each,
    outputs,
)
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from stored.interface import as_input, observe, refitted
from stored.make import cases, results

from sklearn_rkbs import (
    BanachKernelRidge,
    BanachRegressor,
    BanachSVC,
    _packing,
    storage,
)
from sklearn_rkbs.measures import LearnedMeasure
from sklearn_rkbs.storage import FORMAT_VERSION, stored_types

TESTS = Path(__file__).parents[1]
STORED = TESTS / "stored"
RECORDS = {
    (path.parent.name, name): record
    for path in sorted(STORED.glob("version_*/interface.json.gz"))
    for name, record in json.loads(gzip.decompress(path.read_bytes())).items()
}
FORMATS = ["pickle", "skops"]
# This method solves a problem again, to the model's own tol.
TOLERANCES = {"discretization_error": 1e-2}
# These are the cases' own kernels.
TRUSTED = [
    *stored_types(),
    "sklearn.gaussian_process.kernels.RBF",
    "sklearn.metrics.pairwise.rbf_kernel",
]

READER = """
import pickle, sys, joblib, skops.io
from pathlib import Path
from stored.make import results

folder = Path(sys.argv[1])
inputs, trusted = joblib.load(folder / "inputs")
loaded = [
    pickle.loads((folder / "pickle").read_bytes()),
    joblib.load(folder / "joblib"),
    joblib.load(folder / "joblib", mmap_mode="r"),
    skops.io.load(folder / "skops", trusted=trusted),
]
found = [{k: results(models[k], X) for k, X in inputs.items()} for models in loaded]
joblib.dump(found, folder / "results")
"""


@pytest.fixture(scope="module")
def fitted():
    return {name: (model.fit(X, y), X) for name, (model, X, y) in cases().items()}


def assert_same_results(actual, expected, tolerance):
    assert expected
    for method, values in expected.items():
        if values.dtype.kind == "f":
            assert_same(actual[method], values, tolerance)
        else:
            assert_array_equal(actual[method], values)


def test_every_format_predicts_the_same_in_a_new_process(fitted, tmp_path):
    models = {name: model for name, (model, _) in fitted.items()}
    inputs = {name: X for name, (_, X) in fitted.items()}
    (tmp_path / "pickle").write_bytes(pickle.dumps(models))
    joblib.dump(models, tmp_path / "joblib")
    skops.io.dump(models, tmp_path / "skops")
    joblib.dump((inputs, TRUSTED), tmp_path / "inputs")
    subprocess.run([sys.executable, "-c", READER, tmp_path], cwd=TESTS, check=True)
    for found in joblib.load(tmp_path / "results"):
        for name, (model, X) in fitted.items():
            assert_same_results(found[name], results(model, X), 1e-12)


def test_stored_types_are_public_and_complete(fitted):
    untrusted = skops.io.get_untrusted_types(data=skops.io.dumps(fitted))
    assert set(untrusted) <= set(TRUSTED)
    for name in stored_types():
        assert "._" not in name or name.startswith("scipy.")
        cls = pkgutil.resolve_name(name)
        assert f"{cls.__module__}.{cls.__name__}" == name


@each_model(one_of_each())
def test_frames_and_a_refit_after_skops(model):
    X, y = data_for(model)
    X = pd.DataFrame(X).add_prefix("x")
    model = clone(model).fit(X, y)
    loaded = skops.io.loads(skops.io.dumps(model), trusted=stored_types())
    assert vars(loaded).keys() == vars(model).keys()
    assert_same(outputs(loaded, X), outputs(model, X), 1e-12)
    assert_same(outputs(loaded.fit(X, y), X), outputs(model, X), 1e-12)


@pytest.mark.parametrize("cls", [BanachKernelRidge, BanachSVC])
@pytest.mark.parametrize("kernel", ["auto", "rbf", "linear"])
def test_wide_sparse_models(cls, kernel, tmp_path):
    model, X = cls(kernel=kernel), sparse.random_array((30, 3000), format="csr", rng=0)
    expected = outputs(model.fit(X, data_for(model)[1]), X)
    joblib.dump(model, tmp_path / "model")
    mapped = joblib.load(tmp_path / "model", mmap_mode="r")
    for loaded in (mapped, skops.io.loads(skops.io.dumps(model), stored_types())):
        assert_same(outputs(loaded, X), expected, 1e-12)


@each_model(one_of_each())
def test_a_later_format_is_refused(model, monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(storage, "FORMAT_VERSION", FORMAT_VERSION + 1)
        pickled, archived = pickle.dumps(model), skops.io.dumps(model)
    message = f"format version {FORMAT_VERSION + 1}, .* Upgrade"
    with pytest.raises(ValueError, match=message):
        pickle.loads(pickled)
    with pytest.raises(ValueError, match=message):
        skops.io.loads(archived, trusted=stored_types())


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("file", ["models.pickle", "models.skops"])
def test_models_of_every_version_still_open(version, file):
    folder = STORED / f"version_{version}"
    data = (folder / file).read_bytes()
    models = pickle.loads(data) if "pickle" in file else skops.io.loads(data, TRUSTED)
    with np.load(folder / "expected.npz") as stored:
        expected = {}
        for key, values in stored.items():
            name, method = key.split(".")
            expected.setdefault(name, {})[method] = values
    assert models.keys() == expected.keys()
    for name, model in models.items():
        actual = results(model, expected[name].pop("X"))
        assert_same_results(actual, expected[name], 1e-9)


each_record = pytest.mark.parametrize("key", RECORDS, ids="-".join)


@cache
def models_of(version, suffix):
    models = {}
    for path in (STORED / version).glob(f"*models.{suffix}"):
        data = path.read_bytes()
        is_pickle = suffix == "pickle"
        models |= pickle.loads(data) if is_pickle else skops.io.loads(data, TRUSTED)
    return models


def opened(key, suffix):
    (version, name), record = key, RECORDS[key]
    model = copy.deepcopy(models_of(version, suffix)[name])
    return model, as_input(name, record["X"]), np.array(record["y"])


def assert_matches(actual, expected, tolerance, name):
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_matches(actual[key], value, tolerance, f"{name}[{key}]")
    elif np.asarray(expected).dtype.kind == "f":
        np.testing.assert_allclose(
            actual, expected, tolerance, tolerance, err_msg=name, strict=True
        )
    else:
        assert actual == expected, name


def is_automatic(model, record):
    """Whether a stored model left a value that shapes its problem to the defaults."""
    given = {name: getattr(model, name) for name in record["parameters"]}
    strengths = [given.get(name) for name in ("alpha", "C")]
    if not any(isinstance(strength, float) for strength in strengths):
        return True
    has_width = record["members"].get("epsilon_", 0) != 0
    return given.get("kernel") == "auto" or (has_width and given["epsilon"] == "auto")


@pytest.mark.parametrize("suffix", FORMATS)
@each_record
def test_every_attribute_and_method(key, suffix):
    model, X, y = opened(key, suffix)
    assert set(RECORDS[key]["parameters"]) <= set(model.get_params())
    assert repr(model).startswith(type(model).__name__)
    for name, expected in RECORDS[key]["members"].items():
        actual = observe(model, name, X, y)
        assert_matches(actual, expected, TOLERANCES.get(name, 1e-8), name)


@each_record
def test_a_refit_and_a_warm_start_equal_a_fresh_fit(key):
    model, X, y = opened(key, "pickle")
    automatic, fresh = is_automatic(model, RECORDS[key]), refitted(clone(model), X, y)
    if isinstance(model, LearnedMeasure):
        for suffix in FORMATS:
            assert opened(key, suffix)[0].fit(X, y).noise_ == fresh.noise_
        return
    # Automatic values follow today's defaults. A problem given in full stays the same.
    if not automatic:
        np.testing.assert_allclose(fresh.objective_, RECORDS[key]["optimum"], 1e-7)
    starts = [{}, {"warm_start": True}] if hasattr(model, "warm_start") else [{}]
    for suffix in FORMATS:
        for params in starts:
            again = refitted(opened(key, suffix)[0], X, y, **params)
            assert_certified(again, X)
            np.testing.assert_allclose(again.objective_, fresh.objective_, 1e-7)
            assert_same(outputs(again, X), outputs(fresh, X), 1e-3)


def test_every_stored_model_has_a_record():
    for version in {version for version, _ in RECORDS}:
        recorded = {name for each, name in RECORDS if each == version}
        for suffix in FORMATS:
            assert models_of(version, suffix).keys() == recorded


@pytest.mark.parametrize("n_components", ["auto", 20])
def test_what_prediction_keeps_is_neither_stored_nor_stale(n_components):
    model = BanachKernelRidge(n_components=n_components)
    X, y = data_for(model)
    stored = pickle.dumps(model.fit(X, y))
    singly = [model.predict(row[None])[0] for row in X]
    assert len(pickle.dumps(model)) == len(stored)
    np.testing.assert_allclose(singly, pickle.loads(stored).predict(X), atol=1e-9)
    assert_array_equal(model.fit(-X, y).predict(X), clone(model).fit(-X, y).predict(X))


def assert_identical(actual, expected):
    """Compare whole states: the types, and every bit of every array."""
    assert type(actual) is type(expected)
    if sparse.issparse(expected):
        assert_identical(actual.toarray(), expected.toarray())
    elif isinstance(expected, np.ndarray):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert actual.tobytes() == expected.tobytes()
    elif isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for key, value in expected.items():
            assert_identical(actual[key], value)
    elif isinstance(expected, list):
        assert_identical(dict(enumerate(actual)), dict(enumerate(expected)))
    elif hasattr(expected, "__dict__"):
        assert_identical(vars(actual), vars(expected))
    else:
        assert actual == expected


def rows_of(form):
    """Return rows, of which some repeat, and the bytes that hold them once."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 400))
    X[:5] = X[5:10]
    if form == "dense":
        return X, X.nbytes
    if form == "short":
        short = [X[:, :200] > 0, X[:, 200:300].round(), X[:, 300:].astype(np.float32)]
        return np.hstack(short), 120 * (200 * 1 + 100 * 2 + 100 * 4)
    X = sparse.csr_matrix(X * (X > 0))
    X.resize(120, 3000 if form == "wide" else 400)
    return X, 12 * X.nnz


@pytest.mark.parametrize("form", ["dense", "short", "sparse", "wide"])
@pytest.mark.parametrize(
    "model",
    [
        BanachKernelRidge(1.0, kernel="rbf"),
        BanachRegressor(1.0, kernel="rbf", epsilon=0.5),
        BanachSVC(1.0, kernel="cosine", n_components=60),
    ],
    ids=["ridge", "regressor", "landmarks"],
)
def test_rows_are_stored_once_and_come_back_bit_for_bit(model, form):
    (X, once), y = rows_of(form), np.arange(120) % 3
    model = clone(model).fit(X, y)
    before, file = copy.deepcopy(vars(model)), io.BytesIO()
    joblib.dump(model, file)
    pickled, archived = pickle.dumps(model), skops.io.dumps(model)
    assert_identical(vars(model), before)
    # Beside the rows there are a few vectors, each with an entry for a row or a column.
    allowed = once + 8 * (16 * X.shape[0] + 4 * X.shape[1]) + 4000
    assert max(len(pickled), file.tell()) < allowed
    for loaded in (pickle.loads(pickled), skops.io.loads(archived, stored_types())):
        assert_identical(vars(loaded), before)


def test_nodes_are_stored_once():
    X, y = np.random.default_rng(0).normal(size=(2, 12, 50))
    model = BanachKernelRidge(1.0, kernel="rbf", p=1.5, n_components=500).fit(
        X, y[:, :2]
    )
    pickled = pickle.dumps(model)
    assert len(pickled) < 1.3 * model.measure_.frequencies.nbytes
    assert_identical(vars(pickle.loads(pickled)), vars(model))


def test_rows_that_only_hash_alike_are_stored_whole(monkeypatch):
    monkeypatch.setattr(_packing, "_hashes", lambda rows: np.zeros(rows.shape[0]))
    model = BanachKernelRidge(kernel="rbf").fit(rows_of("dense")[0], np.arange(120.0))
    assert_identical(vars(pickle.loads(pickle.dumps(model))), vars(model))


def test_a_shallow_copy_shares_the_fit():
    model = BanachKernelRidge(kernel="rbf").fit(rows_of("short")[0], np.arange(120.0))
    twin = copy.copy(model)
    assert all(vars(twin)[name] is value for name, value in vars(model).items())
