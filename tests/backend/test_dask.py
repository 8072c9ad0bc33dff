"""Dask arrays and joblib's Dask back end, on two workers that the tests start."""

import itertools
import pickle
import threading

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.datasets import make_friedman1

from sklearn_rkbs import (
    BanachKernelRidge,
    BanachKernelRidgeCV,
    BanachRegressor,
    BanachSVC,
)

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")
psutil = pytest.importorskip("psutil")  # distributed needs it too.

X, y = make_friedman1(600, 5, noise=0.5, random_state=0)
LABELS = np.array(["low", "middle", "high"])[np.digitize(y, [12, 17])]
NODES = {"kernel": "rbf", "p": 1.5, "n_components": 16}


@pytest.fixture(scope="module")
def cluster():
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(cluster):
    import dask

    with cluster.as_current(), dask.config.set(scheduler=cluster):
        yield cluster


def check_same_model(model, lazy, data=X, rows=slice(None), weights=None):
    targets = (LABELS if is_classifier(model) else y)[rows]
    local = clone(model).fit(data, targets, weights)
    weights = None if weights is None else da.from_array(weights, chunks=77)
    model.fit(lazy, da.from_array(targets, chunks=250), weights)
    assert model.n_components_ == local.n_components_
    assert_allclose(model.objective_, local.objective_, rtol=model.tol)
    return local


@pytest.mark.parametrize(
    "model",
    [
        BanachKernelRidge(n_components=40),
        BanachKernelRidge(1.0, kernel="linear", p=1, regularizer="linear"),
        BanachKernelRidge(0.1, kernel="sinc", n_components=16),
        BanachKernelRidge(1.0, kernel="rbf", p=1, n_components=100),
        BanachRegressor(0.1, epsilon=0.3, **NODES),
        BanachRegressor(0.1, loss="huber", epsilon=1.0, **NODES),
        BanachSVC(C=1, loss="log_loss", **NODES),
    ],
    ids=repr,
)
def test_any_chunks_give_the_local_fit(model):
    lazy = da.from_array(X, chunks=((200, 0, 1, 399), (2, 3)))
    local = check_same_model(model, lazy)
    for method in ("predict", "decision_function", "predict_proba"):
        if hasattr(model, method):
            outputs = getattr(local, method)(lazy)
            expected = getattr(local, method)(X)
            assert isinstance(outputs, da.Array)
            assert (outputs.shape, outputs.dtype) == (expected.shape, expected.dtype)
            compare = assert_allclose if expected.dtype == float else assert_array_equal
            compare(outputs.compute(), expected)


def test_repeats_weights_and_unknown_chunk_sizes():
    rows = np.append(np.arange(500), np.arange(50))
    data = X[rows].round(1)
    lazy = da.from_array(data, chunks=(200, 5))
    model = BanachKernelRidge(0.1, **NODES)
    check_same_model(model, lazy[lazy[:, 0] > -1], data, rows, np.arange(550.0) % 3)


def test_a_named_kernel_gets_landmarks():
    model = BanachKernelRidge(0.1, kernel="rbf")
    exact = clone(model).fit(X, y)
    model.fit(da.from_array(X, chunks=200), y)
    assert 0 < model.n_components_ <= len(X)
    assert_allclose(model.objective_, exact.objective_, rtol=model.tol)


def test_bad_input_is_named():
    model, holed = BanachKernelRidge(**NODES), np.where(X > 0.999, np.nan, X)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(da.from_array(holed, chunks=200), y)
    with pytest.raises(ValueError, match="inconsistent numbers of samples"):
        model.fit(da.from_array(X), y[1:])
    with pytest.raises(ValueError, match="4 features"):
        model.fit(X, y).predict(da.from_array(X[:, 1:]))
    with pytest.raises(ValueError, match="precomputed"):
        BanachKernelRidge(kernel="precomputed").fit(da.from_array(X @ X.T), y)


def test_search_on_a_dask_array():
    model = BanachKernelRidgeCV([0.1, 10], ps=[2], kernel="rbf", n_components=16, cv=2)
    local = clone(model).fit(X, y)
    model.fit(da.from_array(X, chunks=300), y)
    assert model.best_score_ == pytest.approx(local.best_score_, abs=1e-3)


def test_rows_stay_on_the_workers(client, monkeypatch):
    from sklearn_rkbs._backend import cluster

    data, targets = make_friedman1(24_000, 20, random_state=0)
    compute, sizes = cluster._compute, []

    def spy(tasks):
        results = compute(tasks)
        sizes.append(sum(np.size(result) for result in results))
        return results

    monkeypatch.setattr(cluster, "_compute", spy)
    model = BanachRegressor(0.1, loss="squared_error", **NODES)
    local = clone(model).fit(data, targets)
    model.fit(client.persist(da.from_array(data, chunks=(12_000, 20))), targets)
    # One sample of 4,096 rows, for the importances; else at most a number a row.
    assert [size for size in sizes if size > len(data)] == [4096 * 20]
    assert_allclose(model.objective_, local.objective_, rtol=model.tol)
    assert pickle.loads(pickle.dumps(model)).support_vectors_.size == 0


@pytest.mark.parametrize(
    ("model", "targets"),
    [
        (BanachSVC(C=1, kernel="rbf", n_jobs=3), LABELS),
        (BanachSVC(C=1, n_components=20, n_jobs=3), LABELS),
        (BanachKernelRidgeCV([0.1, 10], kernel="rbf", ps=[2], cv=2, n_jobs=2), y),
    ],
)
def test_pairs_and_folds_spread_through_joblib(client, model, targets):
    local = clone(model).set_params(n_jobs=None).fit(X, targets)
    with distributed.get_task_stream(client) as stream, joblib.parallel_config("dask"):
        model.fit(X, targets)
    assert stream.data
    assert_allclose(model.objective_, local.objective_, rtol=model.tol)


def test_fit_survives_a_killed_worker(client, monkeypatch):
    from sklearn_rkbs._backend import cluster

    compute, calls = cluster._compute, []
    victim = psutil.Process(client.cluster.workers[0].pid)

    def kill_during_the_tenth_pass(tasks):
        calls.append(len(tasks))
        if len(calls) == 10:
            threading.Timer(0.01, victim.kill).start()
        return compute(tasks)

    monkeypatch.setattr(cluster, "_compute", kill_during_the_tenth_pass)
    lazy = client.persist(da.from_array(X, chunks=(100, 5)))
    check_same_model(BanachKernelRidge(0.1, **NODES), lazy)
    assert len(calls) > 10
    assert not victim.is_running()


def reordered_after(passes, array):
    """Return a Dask array of one chunk, whose rows are reversed from some pass on."""
    calls = itertools.count()

    def load(chunk):
        return chunk if next(calls) < passes else chunk[::-1]

    return da.from_array(array, chunks=-1).map_blocks(load, meta=array[:0])


@pytest.mark.parametrize("passes", [1, 2, 5])
@pytest.mark.parametrize(
    "model",
    [
        BanachKernelRidge(0.1, **NODES),
        BanachKernelRidgeCV([0.1], ps=[2], kernel="rbf", n_components=16, cv=2),
    ],
    ids=["plain", "search"],
)
def test_rows_that_change_their_order_are_refused(model, passes):
    with pytest.raises(ValueError, match=r"X gave other rows.*persist"):
        model.fit(reordered_after(passes, X + 1e6), y)


def test_targets_and_weights_that_change_their_order_are_refused():
    with pytest.raises(ValueError, match="y gave other rows"):
        BanachSVC(**NODES).fit(X, reordered_after(1, LABELS))
    with pytest.raises(ValueError, match="sample_weight gave other rows"):
        BanachKernelRidge(**NODES).fit(X, y, reordered_after(1, y))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_passes_may_differ_by_rounding(dtype):
    rng, data = np.random.default_rng(0), X.astype(dtype)
    lazy = da.from_array(data, chunks=-1).map_blocks(
        lambda x: np.nextafter(x, rng.choice([-9, 9], x.shape).astype(dtype)),
        dtype=dtype,
    )
    check_same_model(BanachKernelRidge(0.1, **NODES), lazy, data)


@pytest.mark.parametrize("method", ["disk", "p2p"])
def test_a_merged_frame_must_be_persisted(client, method):
    dd = pytest.importorskip("dask.dataframe", exc_type=ImportError)
    left = pd.DataFrame(X).add_prefix("x").reset_index()
    left["when"] = pd.date_range("2020", periods=len(X), freq="min", tz="Asia/Tokyo")
    right = pd.DataFrame({"y": y}).reset_index().sample(frac=1, random_state=0)
    inputs, model = list(left.columns[1:]), BanachKernelRidge(0.1, kernel="linear")
    local = clone(model).fit(left[inputs], y)
    merged = dd.from_pandas(left, 3).merge(
        dd.from_pandas(right, 3), on="index", shuffle_method=method
    )
    for call in (
        lambda: model.fit(merged[inputs], merged.y),
        lambda: model.fit(merged[inputs].values, merged.y.values),
        lambda: model.fit(X, merged.y),
        lambda: model.fit(X, y, merged.y),
        lambda: local.predict(merged[inputs]),
    ):
        with pytest.raises(ValueError, match=r"a shuffle or a merge.*persist"):
            call()
    merged = merged.persist()
    model.fit(merged[inputs], merged.y)
    assert_allclose(model.predict(left[inputs]), local.predict(left[inputs]), 1e-4)


@pytest.mark.parametrize("factor", [1e200, 1e-200])
def test_extreme_magnitudes_are_refused(factor):
    with pytest.raises(ValueError, match="largest magnitude in X"):
        BanachKernelRidge(**NODES).fit(da.from_array(X * factor, chunks=200), y)


def test_a_lazy_prediction_outlasts_a_refit():
    model = BanachSVC(C=1, kernel="rbf", loss="log_loss").fit(X, LABELS)
    methods = [model.predict, model.predict_proba, model.decision_function]
    expected = [method(X) for method in methods]
    lazy = [method(da.from_array(X, chunks=-1)) for method in methods]
    model.set_params(loss="hinge").fit(X[:, :2], y > 14)
    for outputs, values in zip(lazy, expected, strict=True):
        assert_array_equal(outputs.compute(), values)


def test_a_lazy_prediction_shows_a_kernel_only_the_given_rows():
    def kernel(A, B):
        assert A.all()
        assert B.all()
        return np.log(A) @ np.log(B).T

    model = BanachKernelRidge(0.1, kernel=kernel).fit(X, y)
    assert_allclose(model.predict(da.from_array(X, chunks=200)), model.predict(X))
