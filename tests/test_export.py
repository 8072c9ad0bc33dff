"""ONNX models under onnxruntime, against the estimators themselves."""

import subprocess
import sys

import numpy as np
import onnx
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnxruntime import InferenceSession
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process.kernels import RBF
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import sklearn_rkbs as rkbs
from sklearn_rkbs import BanachKernelRidge, BanachRegressor, BanachSVC
from sklearn_rkbs.export import _graph, onnx_inputs, to_onnx
from sklearn_rkbs.measures import Bands, Matern, Periodic, kernels
from sklearn_rkbs.measures.categorical import Categorical
from sklearn_rkbs.measures.learned import Clip
from sklearn_rkbs.measures.local import Local
from sklearn_rkbs.measures.periodic import Lines, MonthTotals

rng = np.random.default_rng(0)
X, NEW = rng.uniform(0, 3, (40, 3)), rng.uniform(0, 4, (23, 3))
y = np.sin(2 * X[:, 0]) + X[:, 1] + 0.1 * rng.normal(size=40)
Y = np.column_stack([y, X[:, 2] - y])
LABELS = np.array(["low", "mid", "high", "top"])[y.argsort().argsort() // 10]
METHODS = ["predict", "predict_proba", "decision_function"]


def session_of(model, sample):
    graph = to_onnx(model, sample)
    onnx.checker.check_model(graph, full_check=True)
    return InferenceSession(graph.SerializeToString())


def assert_agrees(session, model, rows, inputs=None):
    methods = [name for name in METHODS if hasattr(model, name)]
    assert [output.name for output in session.get_outputs()] == methods
    found = session.run(None, inputs or onnx_inputs(model, rows))
    for name, actual in zip(methods, found, strict=True):
        expected = getattr(model, name)(rows)
        assert actual.shape == expected.shape
        if expected.dtype.kind == "f":
            assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)
        else:
            assert_array_equal(actual, expected)


SPLITS = np.array([[0, 0, -np.inf, 1.5], [1, 1, 1.0, 2.0]])
EVERY_KERNEL = [
    kernels.Laplacian(0.5),
    kernels.MaternKernel(nu=0.5),
    kernels.MaternKernel(np.ones((3, 2)), nu=2.5),
    kernels.Gaussian(columns=np.array([1])),
    kernels.Sinc(),
    kernels.Cosine(),
    Local(kernels.Gaussian(), SPLITS),
    Periodic(2.0, drift=3),
    Lines(np.array([0.3]), np.ones(1), 1, 59.0, growth=0.01, reach=57, calendar=True),
]
SEARCH = {"alphas": 2, "ps": [2], "cv": 2}
CASES = {
    "bands": (BanachKernelRidge(0.1, kernel=Bands(EVERY_KERNEL), p=1.5), Y),
    "nodes": (BanachRegressor(kernel="rbf", p=1.5, n_components=16), Y),
    "landmarks": (BanachKernelRidge(kernel="chi2", n_components=8), y),
    "lasso": (BanachKernelRidge(9.0, kernel="linear", p=1, regularizer="linear"), y),
    "constant": (BanachRegressor(kernel="rbf", epsilon=100.0), y),
    "one column of targets": (BanachKernelRidge(kernel=Matern()), y[:, None]),
    "votes": (BanachSVC(kernel="poly", break_ties=False), LABELS),
    "sigmoids": (BanachSVC(kernel="laplacian", probability=True), LABELS),
    "empty class": (
        BanachSVC(kernel="rbf", class_weight={"mid": 0}, decision_function_shape="ovo"),
        LABELS.astype(object),
    ),
    "ridge search": (rkbs.BanachKernelRidgeCV(kernel="rbf", **SEARCH), y),
    "regressor search": (rkbs.BanachRegressorCV(kernel="linear", **SEARCH), y),
    "classifier search": (rkbs.BanachSVCCV(kernel="rbf", **SEARCH), y > 1.5),
}


@pytest.mark.parametrize("name", CASES)
def test_an_array_is_one_input(name):
    model, targets = CASES[name]
    assert_agrees(session_of(model.fit(X, targets), X[:1]), model, NEW, {"X": NEW})


def test_any_number_of_rows_in_chunks(monkeypatch):
    monkeypatch.setattr(_graph, "_CHUNK_ENTRIES", 0)
    model = BanachSVC(kernel="rbf", loss="log_loss").fit(X, LABELS)
    single = NEW.astype(np.float32)
    session = session_of(model, single)
    for size in (1, 4, 5, 23):
        assert_agrees(session, model, single[:size], {"X": single[:size]})
    shapes = [each.shape for each in session.run(None, {"X": single[:0]})]
    assert shapes == [(0,), (0, 4), (0, 4)]


def table(size, seed):
    rng = np.random.default_rng(seed)
    days = pd.to_timedelta(rng.uniform(0, 900, size), "D")
    frame = pd.DataFrame(
        {
            "size": rng.normal(size=size),
            "rooms": pd.array(rng.integers(1, 6, size), "Int64"),
            "colour": rng.choice(["red", "Été (a+b)", "None"], size),
            "zone": pd.Categorical(rng.choice([10, 20, 35], size)),
            "new": rng.random(size) < 0.5,
            "sold": pd.Timestamp("2020-01-01", tz="Asia/Tokyo") + days,
        }
    )
    for name in ("size", "rooms", "colour", "zone"):
        frame[name] = frame[name].mask(rng.random(size) < 0.15)
    signal = frame["size"].fillna(1) + (frame["colour"] == "red") + frame["new"]
    return frame, signal + (frame["zone"] == 20) + days.days / 500


def test_a_default_classifier_on_a_frame():
    frame, signal = table(90, 0)
    model = BanachSVC().fit(frame, pd.qcut(signal, 3, labels=["a", "b", "c"]))
    session, new = session_of(model, frame[:1]), table(30, 1)[0]
    new["zone"] = new["zone"].cat.add_categories(99)
    new.loc[:3, "colour"] = ["green", " RED\n", "ÉTÉ (A+B)", "Été (aab)"]
    new.loc[4, ["zone", "sold"]] = [99, pd.NaT]
    assert_agrees(session, model, new)
    assert_agrees(session, model, new[:1].assign(colour=None))
    assert_agrees(
        session,
        model,
        pl.from_pandas(new.drop(columns="zone").assign(zone=10.0)[new.columns]),
    )
    # The inputs as the documentation describes them.
    numbers = ["size", "rooms", "zone", "new"]
    inputs = {name: new[name].astype(float).to_numpy() for name in numbers}
    days = (new["sold"] - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
    inputs |= {"colour": new["colour"].to_numpy(), "sold": days.to_numpy()}
    assert_agrees(session, model, new, inputs)


def categories(n_levels):
    """Return a quick measure of a number and a category."""
    radii, bounds = np.linspace(0.5, 1, n_levels + 2), np.array([0, n_levels + 2])
    number = kernels.Gaussian(columns=np.array([0]))
    return Categorical(number, np.array([1]), radii, radii / 9, bounds)


def test_many_levels_in_any_case_and_codes_in_an_array():
    levels = np.array([f"level {k:03}" for k in range(300)] + ["ab", "AB"], object)
    for column, queries in [
        (levels, [*(" " + level.upper() for level in levels), "ab", "Ab", None]),
        (np.arange(302.0) * 2, [0.0, 1.0, 602.0, np.nan]),
    ]:
        known = {"kinds": {1: "text"}, "levels": {1: np.sort(column)}, "raw": True}
        if column.dtype != object:
            known["kinds"] = {1: "numbers that stand for categories"}
        warp = Clip(np.full(2, -1.0), np.full(2, 999.0), encoding=known)
        model = BanachKernelRidge(0.1, kernel=Bands([categories(302)], warp=warp))
        model.fit(np.column_stack([np.zeros(302), column]), np.sin(np.arange(302)))
        new = np.array([[0.5, each] for each in queries], column.dtype)
        assert len(onnx_inputs(model, new)) == (2 if column.dtype == object else 1)
        assert_agrees(session_of(model, new), model, new)


def test_a_default_model_of_a_cycle():
    days = np.arange(150.0)
    values = np.sin(days * 2 * np.pi / 7) + days / 99 + 0.1 * rng.normal(size=150)
    dates = (np.datetime64("2021-01-01") + np.arange(200))[:, None]
    model = BanachKernelRidge().fit(dates[:150], values)
    assert any(isinstance(kernel, Lines) for kernel in model.measure_.kernels)
    assert_agrees(session_of(model, dates), model, dates)


def test_a_default_model_of_monthly_totals():
    months = np.datetime64("2001-01") + np.arange(101)
    dates = months.astype("M8[D]")[:, None]
    values = np.busday_count(dates[:-1, 0], dates[1:, 0]) + np.arange(100) % 12
    model = BanachKernelRidge().fit(dates[:80], values[:80] + 0.1 * np.tile(y, 2))
    assert any(isinstance(kernel, MonthTotals) for kernel in model.measure_.kernels)
    assert_agrees(session_of(model, dates), model, dates)


def test_a_default_model_of_wide_sparse_rows():
    wide = sparse.random_array((60, 2100), density=0.1, format="csr", rng=0)
    model = BanachKernelRidge().fit(wide[:40], y)
    assert_agrees(session_of(model, wide), model, wide)


def test_a_linear_band_with_further_directions():
    band = kernels.Linear(np.array([2.0, 0.5, 1.0]), directions=NEW[:3, :2])
    model = BanachSVC(kernel=Bands([band])).fit(X, LABELS)
    assert_agrees(session_of(model, X), model, NEW)


def test_a_run_fails_where_predict_does():
    model, bad = BanachSVC(kernel="chi2").fit(X, y > 1.5), NEW.copy()
    session = session_of(model, X)
    for value in (np.nan, np.inf, -1.0):
        bad[3, 1] = value
        with pytest.raises(ValueError, match=r"NaN|infinity|Negative"):
            model.predict(bad)
        with pytest.raises(Exception, match="X contains infinity or NaN or negative"):
            session.run(None, {"X": bad})


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (RBF(), "Python callable"),
        ("precomputed", "precomputed"),
        (Matern(nu=3.0), "nu=3.0"),
        (Bands([kernels.Gaussian()], warp=FunctionTransformer()), "warp"),
    ],
)
def test_what_only_python_can_run_is_refused(kernel, message):
    rows = X @ X.T if isinstance(kernel, str) else X
    with pytest.raises(ValueError, match=message):
        to_onnx(BanachKernelRidge(1.0, kernel=kernel).fit(rows, y), rows)


def test_wrong_arguments(monkeypatch):
    model = BanachKernelRidge(kernel="rbf")
    with pytest.raises(NotFittedError):
        to_onnx(model, X)
    with pytest.raises(TypeError, match="last step"):
        to_onnx(make_pipeline(model).fit(X, y), X)
    with pytest.raises(ValueError, match="expecting 3 features"):
        to_onnx(model, X[:, :2])
    frame = pd.DataFrame(X, columns=["a", "b", "predict"])
    with pytest.raises(ValueError, match="'predict' has the name of an output"):
        to_onnx(model.fit(frame, y), frame)
    monkeypatch.setattr(_graph, "_MOST_ENTRIES", 100)
    with pytest.raises(ValueError, match="too large"):
        to_onnx(model.fit(X, y), X)


def test_only_the_export_itself_needs_onnx():
    program = """
import sys
sys.modules.update(dict.fromkeys(["onnx", "ndonnx", "spox", "onnxruntime"]))
import sklearn_rkbs.export
model = sklearn_rkbs.BanachKernelRidge(1.0, kernel="linear").fit([[0], [1]], [0, 1])
sklearn_rkbs.export.to_onnx(model, [[0]])
"""
    run = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True
    )
    assert 'pip install ".[onnx]"' in run.stderr.splitlines()[-1]
