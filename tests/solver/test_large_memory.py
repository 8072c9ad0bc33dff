"""Working memory, mapped files and requests that cannot fit."""

import numpy as np
import pytest
from models import peak_bytes
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.datasets import make_friedman1

from sklearn_rkbs import BanachKernelRidge, BanachRegressor, BanachSVC
from sklearn_rkbs._backend import streams
from sklearn_rkbs._fit import inputs, sample
from sklearn_rkbs._linalg import rows

X, y = make_friedman1(400, 6, noise=0.5, random_state=0)
MODELS = [
    BanachKernelRidge(tol=1e-9),
    BanachKernelRidge(n_components=50, tol=1e-9),
    BanachKernelRidge(0.1, kernel="sinc", n_components=20, tol=1e-9),
    BanachRegressor(0.1, kernel="rbf", p=1.5, n_components=40, tol=1e-9),
    BanachRegressor(0.1, kernel="linear", loss="huber", tol=1e-9),
    BanachSVC(C=1, n_components=50, tol=1e-9),
]


def targets_for(model):
    return np.digitize(y, [12, 17]) if is_classifier(model) else y


def mapped(array, folder):
    np.save(folder / "X.npy", array)
    return np.load(folder / "X.npy", mmap_mode="r")


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_working_memory_leaves_the_model_alone(model):
    usual = clone(model).fit(X, targets_for(model))
    with config_context(working_memory=0.05):
        small = clone(model).fit(X, targets_for(model))
        predictions = small.predict(X)
    assert small.n_components_ == usual.n_components_
    assert_allclose(small.objective_, usual.objective_, rtol=1e-6)
    assert_allclose(predictions, usual.predict(X), atol=1e-2)


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_streamed_file_gives_the_same_model(model, tmp_path, monkeypatch):
    # Repeats and ties, in float32, which must be converted chunk by chunk.
    order = np.append(np.arange(len(y)), np.arange(40))
    data, targets = X[order].round(2).astype(np.float32), targets_for(model)[order]
    usual = clone(model).fit(data, targets)
    monkeypatch.setattr(inputs, "_COPIED_BYTES", 0)
    monkeypatch.setattr(streams, "_CHUNK_ENTRIES", 500)
    file = mapped(data, tmp_path)
    streamed = clone(model).fit(file, targets)
    assert_allclose(streamed.objective_, usual.objective_, rtol=1e-6)
    assert_allclose(streamed.predict(file), usual.predict(data), atol=1e-2)


def test_a_mapped_file_is_never_copied(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    file = mapped(rng.random((40_000, 500), dtype=np.float32), tmp_path)
    monkeypatch.setattr(streams, "_CHUNK_ENTRIES", 2**18)
    monkeypatch.setattr(rows, "STORED_BYTES", 0)
    model = BanachRegressor(1.0, kernel="rbf", epsilon=0.1, n_components=8)
    with config_context(working_memory=2):
        assert peak_bytes(model.fit, file, file[:, 0]) < file.nbytes / 4
    assert model.support_vectors_.size == 0


@pytest.mark.parametrize("parameters", [{}, {"n_components": 100}])
def test_prediction_is_chunked(parameters):
    model = BanachKernelRidge(**parameters).fit(X[:200], y[:200])
    queries = np.random.default_rng(0).random((200_000, 6))
    assert peak_bytes(model.predict, queries) < len(queries) * 200 * 8 / 2


@pytest.mark.parametrize("kernel", ["auto", "rbf", "poly"])
def test_too_many_components_are_refused(kernel):
    model = BanachKernelRidge(kernel=kernel, n_components=100_000)
    size = 149.0 if kernel == "rbf" else 74.5  # A node has two features.
    with pytest.raises(ValueError, match=rf"{size} GiB.*Lower n_components"):
        model.fit(np.zeros((100_000, 2)), np.zeros(100_000))


def test_a_large_precomputed_matrix_of_integers_is_read_as_float64(monkeypatch):
    counts = (10 * X).astype(int)
    model, gram = BanachKernelRidge(0.3, kernel="precomputed"), counts @ counts.T
    expected = model.fit(gram, y).predict(gram)
    monkeypatch.setattr(inputs, "_COPIED_BYTES", 0)
    assert_allclose(model.fit(gram, y).predict(gram), expected)


def test_exact_kernel_on_a_huge_file_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "_COPIED_BYTES", 0)
    monkeypatch.setattr(sample, "_LOADED_BYTES", 1000)
    with pytest.raises(ValueError, match=r"GiB.*Set n_components"):
        BanachKernelRidge(kernel="rbf").fit(mapped(X, tmp_path), y)
