"""Fits on other array libraries. scikit-learn's own checks run with the others."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.datasets import make_friedman1

from sklearn_rkbs import BanachKernelRidge, BanachRegressor, BanachSVC, BanachSVCCV
from sklearn_rkbs._backend.arrays import to_numpy
from sklearn_rkbs._linalg import rows
from sklearn_rkbs._losses import CLASSIFICATION_LOSSES, REGRESSION_LOSSES
from sklearn_rkbs.measures import Matern

X, y = make_friedman1(600, 5, noise=0.5, random_state=0)
LABELS = np.digitize(y, [12, 17])


@pytest.fixture(params=["array_api_strict", "torch", "torch-cuda", "cupy"])
def move(request):
    """Copy a NumPy array to the library and device, with dispatch switched on."""
    name, _, device = request.param.partition("-")
    library = pytest.importorskip(name)
    if device and not library.cuda.is_available():
        pytest.skip("PyTorch has no GPU here.")
    if name == "array_api_strict":
        device = library.Device("device1")  # NumPy cannot read it by accident.
    options = {"device": device} if device else {}
    with config_context(array_api_dispatch=True):
        yield lambda array: library.asarray(array, **options)


def check_same_model(model, move, size):
    data, targets = X[:size], (LABELS if is_classifier(model) else y)[:size]
    usual = clone(model).fit(data, targets)
    moved = move(data)
    fitted = clone(model).fit(moved, move(targets))
    method = "decision_function" if is_classifier(model) else "predict"
    outputs = getattr(fitted, method)(moved)
    for array in (outputs, fitted.dual_coef_, fitted.predict(moved)):
        assert type(array) is type(moved)
        assert array.device == moved.device
    objective = fitted.objective_
    objective = objective if np.isscalar(objective) else to_numpy(objective)
    assert_allclose(objective, usual.objective_, rtol=2 * model.tol)
    assert_allclose(to_numpy(outputs), getattr(usual, method)(data), atol=0.02)


@pytest.mark.parametrize("tall", [False, True])
@pytest.mark.parametrize("loss", REGRESSION_LOSSES + CLASSIFICATION_LOSSES)
def test_every_loss(move, loss, tall, monkeypatch):
    kind = BanachRegressor if loss in REGRESSION_LOSSES else BanachSVC
    model = kind(0.1, loss=loss, kernel="rbf", tol=1e-7)
    if tall:
        monkeypatch.setattr(rows, "MANY_ROWS", 0)
        monkeypatch.setattr(rows, "STORED_BYTES", 0)
        model.set_params(n_components=8, p=1.5)
    check_same_model(model, move, size=250 if tall else len(y))


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"n_components": 40},
        {"n_components": 40, "p": 1},
        {"kernel": "laplacian"},
        {"kernel": "rbf", "n_components": 64, "p": 1},
        {"kernel": "sinc", "p": 2},
        {"kernel": "poly"},
        {"kernel": "linear", "p": 1.2},
        {"kernel": "sinc", "n_components": 64},
        {"kernel": Matern(nu=1.2)},
        {"kernel": lambda A, B: (A @ B.T + 1) ** 2},
    ],
)
def test_every_measure(move, parameters):
    check_same_model(BanachKernelRidge(tol=1e-7, **parameters), move, size=150)


@pytest.mark.parametrize("nodes", [{}, {"p": 1.5, "n_components": 256}])
def test_working_sets_of_many_free_rows(move, nodes):
    data, targets = make_friedman1(1200, 10, noise=1, random_state=0)
    model = BanachRegressor(0.01, kernel="rbf", gamma=1.0, epsilon=0.1, **nodes)
    expected = model.fit(data, targets).objective_
    assert_allclose(model.fit(move(data), move(targets)).objective_, expected, 2e-4)


def test_precomputed_kernel(move):
    gram = np.exp(X[:80] @ X[:80].T)
    model = BanachKernelRidge(0.1, kernel="precomputed")
    expected = model.fit(gram, y[:80]).predict(gram[:9])
    outputs = model.fit(move(gram), y[:80]).predict(move(gram[:9]))
    assert_allclose(to_numpy(outputs), expected)


def test_text_labels_and_host_weights(move):
    names, weights = np.array(list("abc"))[LABELS[:90]], 1.0 + np.arange(90) % 3
    model = BanachSVC(C=1, kernel="rbf", loss="log_loss", class_weight="balanced")
    expected = clone(model).fit(X[:90], names, weights)
    model.fit(move(X[:90]), names, weights)
    assert_array_equal(model.predict(move(X)), expected.predict(X))
    probabilities = to_numpy(model.predict_proba(move(X)))
    assert_allclose(probabilities, expected.predict_proba(X), atol=1e-6)


def test_search(move):
    model = BanachSVCCV([0.01, 1.0], ps=[2], kernel="rbf", cv=2)
    expected = clone(model).fit(X[:60], LABELS[:60])
    model.fit(move(X[:60]), move(LABELS[:60]))
    assert model.best_score_ == pytest.approx(expected.best_score_)
    assert_array_equal(to_numpy(model.predict(move(X))), expected.predict(X))


def test_device_without_float64_is_refused():
    xp = pytest.importorskip("array_api_strict")
    data = xp.asarray(X, dtype=xp.float32, device=xp.Device("no_float64"))
    with (
        config_context(array_api_dispatch=True),
        pytest.raises(ValueError, match="has no float64, which the duality gap needs"),
    ):
        BanachKernelRidge().fit(data, y)


@pytest.mark.parametrize("kernel", ["rbf", Matern(nu=2.5)], ids=str)
def test_a_sentinel_costs_no_digits(move, kernel):
    data = X[:150].copy()
    data[3, 1] = 9_999_999
    scale = {"gamma": 1.0} if kernel == "rbf" else {}
    model = BanachKernelRidge(1e-3, kernel=kernel, tol=1e-10, **scale)
    expected = clone(model).fit(data, y[:150]).predict(data)
    outputs = model.fit(move(data), y[:150]).predict(move(data))
    assert_allclose(to_numpy(outputs), expected, atol=1e-6)


@pytest.mark.parametrize("factor", [1e200, 1e-200])
def test_extreme_magnitudes_are_refused(move, factor):
    with pytest.raises(ValueError, match="largest magnitude in X"):
        BanachKernelRidge().fit(move(X * factor), y)


def test_arrays_arrive_writable(move):
    assert to_numpy(move(X)).flags.writeable


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_torch_tensors_from_a_network(dtype, requires_grad):
    torch = pytest.importorskip("torch")
    tensors = [
        torch.tensor(
            each[:90], dtype=getattr(torch, dtype), requires_grad=requires_grad
        )
        for each in (X, y, y)
    ]
    arrays = [each.detach().double().numpy() for each in tensors]
    model = BanachKernelRidge(0.1, kernel="rbf", tol=1e-10)
    expected = clone(model).fit(*arrays).predict(arrays[0])
    with config_context(array_api_dispatch=True):
        outputs = model.fit(*tensors).predict(tensors[0])
    assert_allclose(outputs.numpy(), expected, atol=1e-6)


@pytest.mark.parametrize("cls", [BanachKernelRidge, BanachRegressor])
def test_error_bars_come_back_on_the_device(move, cls):
    model, moved = cls(0.1, kernel="rbf", tol=1e-9), move(X[:60])
    usual, fitted = clone(model).fit(X[:60], y[:60]), model.fit(moved, move(y[:60]))
    for ask in (lambda m, X: m.predict(X, True)[1], lambda m, X: m.predict_interval(X)):
        found = ask(fitted, moved)
        assert found.device == moved.device
        assert_allclose(to_numpy(found), ask(usual, X[:60]), atol=0.02)


def test_many_targets_on_a_stored_triangle(move):
    data, column = make_friedman1(2100, 5, noise=0.5, random_state=0)
    targets, model = np.c_[column, data], BanachKernelRidge(0.1, kernel="rbf", tol=1e-6)
    expected = model.fit(data, targets).predict(data[:20])
    found = model.fit(move(data), move(targets)).predict(move(data[:20]))
    assert_allclose(to_numpy(found), expected, atol=1e-3)
