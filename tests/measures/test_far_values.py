"""Beyond the data, only a trend that the data supports goes on."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from sklearn_rkbs import BanachKernelRidge, BanachRegressor, BanachSVC

REGRESSORS = [
    BanachKernelRidge(),
    BanachRegressor(),
    BanachKernelRidge(n_components=200),
]


def signal(X):
    return np.sin(2 * X[:, 0]) + X[:, 1]


@pytest.fixture
def data():
    """Return X, y and new rows. Columns 2 to 4 have no effect."""
    rng = np.random.default_rng(1)
    X, new = rng.normal(size=(400, 5)), rng.normal(size=(300, 5))
    return X, signal(X) + 0.2 * rng.normal(size=400), new


@pytest.mark.parametrize("model", REGRESSORS, ids=repr)
@pytest.mark.parametrize(
    "column",
    [np.positive, np.sign, np.exp, np.argsort, lambda x: 1e-16 * x, np.zeros_like],
)
def test_a_column_without_effect_has_none_at_any_value(data, model, column):
    X, y, new = data
    X[:, 4] = column(X[:, 4])
    model.fit(X, y)
    for far in (-999, 1e6, 1e100):
        new[:, 4] = far
        assert model.score(new, signal(new)) > 0.93


def test_a_far_value_leaves_the_classes(data):
    X, y, new = data
    model = BanachSVC().fit(X, np.digitize(y, [-1, 1]))
    before = model.predict(new)
    new[:, 3] = -99_999
    assert np.mean(model.predict(new) == before) > 0.9


@pytest.mark.parametrize("effect", [np.tanh, np.sign, np.sin, lambda x: x.clip(-1, 1)])
@pytest.mark.parametrize("noise", [0, 0.3])
def test_a_bounded_effect_stays_bounded(data, effect, noise):
    X, y, new = data
    y = signal(X) + effect(X[:, 2]) + noise * X[::-1, 3]
    new[:, 2] = np.resize([-25_000, 25_000], len(new))
    assert np.abs(BanachKernelRidge().fit(X, y).predict(new) - signal(new)).max() < 3


@pytest.mark.parametrize("model", REGRESSORS, ids=repr)
@pytest.mark.parametrize("shift", [-100, 10])
def test_a_supported_trend_goes_on(data, model, shift):
    X, y, new = data
    new[:, 1] += shift
    errors = model.fit(X, y).predict(new) - signal(new)
    assert np.abs(errors).mean() < 0.1 * abs(shift)


def test_no_target_follows_the_trend_of_another(data):
    X, y, new = data
    model = BanachKernelRidge().fit(X, np.c_[y, y + X[:, 2]])
    new[:, 2] = 1e6
    assert np.abs(model.predict(new)[:, 0] - signal(new)).mean() < 0.5


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_far_value_in_wide_input(container):
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(150, 2))
    X = hidden @ rng.normal(size=(2, 1100)) + rng.normal(size=(150, 1100))
    X[:, :2] = rng.normal([0, 1000], size=(150, 2))
    model = BanachKernelRidge().fit(container(X[:100]), hidden[:100, 0])
    before, X[100:, :2] = model.predict(container(X[100:])), [1e9, 0]
    assert_allclose(model.predict(container(X[100:])), before, atol=0.3)
    slopes = model.gradient(container(X[100:102]))
    assert not slopes[:, :2].any()
    assert slopes[:, 2:].all()
