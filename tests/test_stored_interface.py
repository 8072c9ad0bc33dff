"""Models of earlier releases open whole: every attribute and method, and new fits."""

import copy
import gzip
import json
import pickle
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import skops.io
from models import assert_certified, assert_same, outputs
from sklearn.base import clone
from stored.interface import as_input, observe, refitted

from sklearn_rkbs.measures import LearnedMeasure
from sklearn_rkbs.storage import stored_types

STORED = Path(__file__).parent / "stored"
RECORDS = {
    (path.parent.name, name): record
    for path in sorted(STORED.glob("version_*/interface.json.gz"))
    for name, record in json.loads(gzip.decompress(path.read_bytes())).items()
}
TRUSTED = [
    *stored_types(),
    "sklearn.gaussian_process.kernels.RBF",
    "sklearn.metrics.pairwise.rbf_kernel",
    "sklearn_rkbs.measures.learned.measure.LearnedMeasure",
]
FORMATS = ["pickle", "skops"]
# This method solves a problem again, to the model's own tol.
TOLERANCES = {"discretization_error": 1e-2}

each_model = pytest.mark.parametrize("key", RECORDS, ids="-".join)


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
@each_model
def test_every_attribute_and_method(key, suffix):
    model, X, y = opened(key, suffix)
    assert set(RECORDS[key]["parameters"]) <= set(model.get_params())
    assert repr(model).startswith(type(model).__name__)
    for name, expected in RECORDS[key]["members"].items():
        actual = observe(model, name, X, y)
        assert_matches(actual, expected, TOLERANCES.get(name, 1e-8), name)


@each_model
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
