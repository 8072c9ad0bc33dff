"""Error bars: against scikit-learn's Gaussian process, and against new rows."""

import gc
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import (
    RBF,
    ConstantKernel,
    DotProduct,
    Matern,
    WhiteKernel,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_rkbs import (
    BanachKernelRidge,
    BanachKernelRidgeCV,
    BanachRegressor,
    BanachRegressorCV,
)
from sklearn_rkbs._fit.error_bars import held_out, process
from sklearn_rkbs.estimators import _error_bars
from sklearn_rkbs.measures import Bands

SEARCH = {"alphas": 3, "ps": [2, 1.5], "cv": 2}
MODELS = [
    BanachKernelRidge(),
    BanachKernelRidge(n_components=40),
    BanachKernelRidge(kernel="rbf", gamma=0.5, p=1.2, n_components=32),
    BanachKernelRidge(kernel="linear", p=1, regularizer="linear"),
    BanachKernelRidge(kernel="poly", fit_intercept=False),
    BanachRegressor(kernel="rbf"),
    BanachRegressor(kernel="rbf", loss="quantile", quantile=0.8),
    BanachRegressor(kernel="linear", loss="huber"),
    BanachKernelRidgeCV(kernel="linear", **SEARCH),
    BanachRegressorCV(kernel=Bands([RBF(1.0), RBF(3.0)]), **SEARCH),
]


@pytest.fixture
def few_folds(monkeypatch):
    monkeypatch.setattr(held_out, "_FOLDS", (3, 3))


def table(size, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (size, 2))
    return X, 3 + np.sin(2 * X[:, 0]) + X[:, 1] + 0.3 * rng.normal(size=size)


def gaussian_process(kernel, alpha, X, y, fit_intercept):
    """Return scikit-learn's, and the amplitude of the greatest likelihood."""
    kernel = kernel + WhiteKernel(alpha)
    if fit_intercept:  # All but a flat prior.
        kernel += ConstantKernel(1e6)
    peer = GaussianProcessRegressor(kernel, alpha=0, optimizer=None).fit(X, y)
    return peer, y @ peer.alpha_ / (len(y) - fit_intercept)


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize(
    ("model", "kernel"),
    [
        (BanachKernelRidge(0.2, kernel="rbf", gamma=0.5), RBF(1.0)),
        (BanachKernelRidge(0.2, kernel="linear"), DotProduct(0, "fixed")),
        (BanachRegressor(0.2, kernel=RBF(2.0), loss="squared_error"), RBF(2.0)),
    ],
)
def test_equal_to_the_gaussian_process(model, kernel, fit_intercept):
    (X, y), new = table(50), 2 * table(9, 1)[0]
    X[1], X[3], y[3] = X[0], X[2], y[2]
    peer, amplitude = gaussian_process(kernel, 0.2, X, y, fit_intercept)
    model = clone(model).set_params(fit_intercept=fit_intercept, tol=1e-10).fit(X, y)
    for asked, factor in [("return_std", amplitude**0.5), ("return_cov", amplitude)]:
        mean, spread = model.predict(new, **{asked: True})
        expected_mean, expected = peer.predict(new, **{asked: True})
        assert_array_equal(mean, model.predict(new))
        assert_allclose(mean, expected_mean, atol=1e-4)
        assert_allclose(spread, factor * expected, 1e-4, 1e-6, strict=True)


def test_at_another_p_it_is_the_process_of_the_fitted_kernel():
    (X, y), new, bands = table(50), table(9, 1)[0], [RBF(0.5), RBF(2.0)]
    model = BanachKernelRidge(0.1, kernel=Bands(bands), p=1.2, tol=1e-12).fit(X, y)
    eta = model.measure_.eta_
    kernel = eta[0] * bands[0] + eta[1] * bands[1]
    peer, amplitude = gaussian_process(kernel, 0.1, X, y, True)
    mean, std = peer.predict(new, return_std=True)
    assert_allclose(model.predict(new, True), [mean, std * amplitude**0.5], 1e-4)


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_shapes_and_sizes_with_several_targets(model):
    (X, y), (new, truth) = table(80), table(200, 1)
    model = clone(model).fit(X, np.column_stack([y, -100 * y]))
    mean, std = model.predict(new, return_std=True)
    cov = model.predict(new, return_cov=True)[1]
    assert (std.shape, cov.shape) == ((200, 2), (200, 200, 2))
    assert model.sample_y(new[:5], 3).shape == (5, 2, 3)
    assert_allclose(cov.diagonal().T, std**2)
    errors = (np.column_stack([truth, -100 * truth]) - mean) / std
    assert_allclose(np.sqrt(np.mean(errors**2, axis=0)), 1, atol=0.35)


def test_a_poor_strength_does_not_hide_the_errors():
    new, truth = table(200, 1)
    for C in (1e-3, 1e3):
        model = BanachRegressor(kernel="rbf", C=C, epsilon=0.1).fit(*table(80))
        mean, std = model.predict(new, return_std=True)
        assert np.mean(np.abs(truth - mean) < 2 * std) > 0.9


def test_what_a_tube_leaves_unfitted_is_noise_and_no_amplitude():
    X, new = np.linspace(0, 6, 12)[:, None], np.linspace(0, 6.5, 50)[:, None]
    model = BanachRegressor(1e-6, kernel=RBF(1.0), epsilon=0.05).fit(X, np.sin(X[:, 0]))
    assert model.predict(new, return_std=True)[1].max() < 0.2


def test_draws_have_the_mean_and_the_covariance():
    model, new = BanachKernelRidge().fit(*table(40)), [[0, 0], [0, 0.1], [9, 0], [8, 0]]
    (mean, cov), draws = model.predict(new, return_cov=True), model.sample_y(new, 10**5)
    scales = np.sqrt(cov.diagonal())
    assert_allclose((draws.mean(axis=1) - mean) / scales, 0, atol=0.02)
    assert_allclose((np.cov(draws) - cov) / np.outer(scales, scales), 0, atol=0.02)
    assert_array_equal(model.sample_y(new), model.sample_y(new))
    assert model.sample_y(new).shape == (4, 1)


def test_through_a_pipeline():
    X, y = table(40)
    pipeline = make_pipeline(StandardScaler(), BanachKernelRidge(kernel="rbf"))
    found = pipeline.fit(X, y).predict(X, return_std=True)
    assert_array_equal(found, pipeline[1].predict(pipeline[0].transform(X), True))


@pytest.mark.parametrize("alpha", [0, 1e-10])
def test_without_noise_the_deviation_vanishes_at_the_rows(alpha):
    X = np.linspace(0, 6, 8)[:, None]
    model = BanachKernelRidge(alpha, kernel=RBF(1.0), fit_intercept=False)
    model.fit(X, np.sin(X[:, 0]))
    peer, amplitude = gaussian_process(RBF(1.0), 1e-12, X, np.sin(X[:, 0]), False)
    expected = amplitude**0.5 * peer.predict(X + 0.4, return_std=True)[1]
    assert_allclose(model.predict(X + 0.4, True)[1], expected, 1e-2)
    assert model.predict(X, True)[1].max() < 1e-2 * expected.min()


def test_a_raw_column_keeps_the_digits_of_least_squares():
    X, y = table(50)
    model = BanachKernelRidge(1e-9, kernel="linear")
    expected = model.fit(X, y).predict(X, True)[1]
    raw = X * [1e9, 1] + [1e12, 0]
    assert_allclose(model.fit(raw, y).predict(raw, True)[1], expected, 1e-4)


def test_a_sample_stands_for_many_rows(monkeypatch):
    (X, y), new = table(900), table(50, 1)[0]
    model = BanachKernelRidge(0.1, kernel="rbf")
    exact = model.fit(X, y).predict(new, True)[1]
    monkeypatch.setattr(process, "_MOST_ROWS", 300)
    assert_allclose(model.fit(X, y).predict(new, True)[1], exact, 0.1)


def test_a_sample_of_a_rough_function_is_as_sure_as_all_the_rows(monkeypatch):
    rng, kernel = np.random.default_rng(0), Matern(1.0, nu=0.5)
    X = rng.uniform(size=(700, 1))
    y = np.linalg.cholesky((kernel + WhiteKernel(1e-3))(X)) @ rng.normal(size=700)
    model, new = BanachKernelRidge(1e-3, kernel=kernel), np.r_[X[600:], [[50]]]
    exact = model.fit(X[:600], y[:600]).predict(new, True)[1]
    monkeypatch.setattr(process, "_MOST_ROWS", 60)
    found = model.fit(X[:600], y[:600]).predict(new, True)[1]
    assert_allclose([found[:-1].mean(), found[-1]], [exact[:-1].mean(), exact[-1]], 0.2)
    assert_allclose(model.predict(new, return_cov=True)[1].diagonal(), found**2)


def spread(model, X):
    """Return the standard deviation and the width of the interval."""
    lower, upper = model.predict_interval(X).T
    return np.column_stack([model.predict(X, return_std=True)[1], upper - lower])


def inside(model, X, y, coverage=0.9):
    lower, upper = np.moveaxis(model.predict_interval(X, coverage), -1, 0)
    return np.mean((lower <= y) & (y <= upper), axis=0)


@pytest.mark.parametrize("model", MODELS[2:], ids=repr)
@pytest.mark.usefixtures("few_folds")
def test_intervals_cover_new_rows_and_quantiles_never_cross(model):
    (X, y), (new, truth) = table(250), table(2000, 1)
    model = clone(model).fit(X, np.column_stack([y, -100 * y]))
    found = inside(model, new, np.column_stack([truth, -100 * truth]))
    assert_allclose(found, 0.905, atol=0.045)
    levels = np.r_[1e-9, np.linspace(0.001, 0.999, 30), 1 - 1e-9]
    quantiles = model.predict_quantiles(10 * new[:50], levels)
    assert quantiles.shape == (50, 2, 32)
    assert (np.diff(quantiles) > 0).all()
    again = model.predict_quantiles(10 * new[:5], levels[[9, 2]])
    assert_allclose(again, quantiles[:5, :, [9, 2]])


@pytest.mark.usefixtures("few_folds")
def test_a_learned_measure_does_not_flatter_itself():
    # Among so many inputs it finds some that happen to predict the training rows.
    rng = np.random.default_rng(0)
    X, found = rng.normal(size=(2000, 30)), []
    y = X[:, 0] + rng.normal(size=2000)
    for rows in np.arange(200).reshape(4, -1):
        model = BanachKernelRidge().fit(X[rows], y[rows])
        found.append(inside(model, X[200:], y[200:]))
    assert 0.87 < np.mean(found) < 0.96


def test_quantiles_follow_the_size_and_the_skew_of_the_noise():
    rng, levels = np.random.default_rng(0), np.array([0.1, 0.5, 0.9])
    X, new = rng.uniform(size=(1200, 2)), np.array([[0.5, 0.15], [0.5, 0.85]])
    y = 3 * X[:, 0] + (0.1 + X[:, 1]) * (rng.exponential(size=1200) - 1)
    found = BanachKernelRidge(kernel="rbf").fit(X, y).predict_quantiles(new, levels)
    errors = (found - 1.5) / (0.1 + new[:, 1:])
    assert_allclose(errors, [-np.log1p(-levels) - 1] * 2, 0.25, 0.15)


def test_intervals_cover_without_noise():
    X = np.random.default_rng(0).uniform(size=(1060, 2))
    y = np.sin(4 * X[:, 0]) * X[:, 1]
    assert 0.85 < inside(BanachKernelRidge().fit(X[:60], y[:60]), X[60:], y[60:]) < 0.99


def test_weights_say_which_rows_are_to_be_covered():
    (X, y), (new, truth) = table(600), table(2000, 1)
    y[::2] += np.random.default_rng(2).normal(size=300)
    model = BanachKernelRidge(kernel="rbf").fit(X, y, np.tile([1e-3, 1.1], 300))
    assert_allclose(inside(model, new, truth), 0.905, atol=0.045)


def test_one_heavy_row_does_not_set_the_width():
    (X, y), model = table(120), BanachKernelRidge(0.1, kernel="rbf")
    expected = spread(model.fit(X, y), X)[:, 1].mean()
    found = spread(model.fit(X, y, np.r_[1e4, np.ones(119)]), X)[:, 1].mean()
    assert_allclose(found, expected, 0.3)


def test_a_scorer_gets_the_intervals_of_its_candidate():
    X, y = table(40)
    split = np.arange(30), np.arange(30, 40)

    def width(model, X, y):
        return spread(model, X)[:, 1].mean()

    search = BanachKernelRidgeCV([9.0], ps=[2], kernel="rbf", cv=[split], scoring=width)
    alone = BanachKernelRidge(9.0, kernel="rbf").fit(X[:30], y[:30])
    assert_allclose(search.fit(X, y).best_score_, width(alone, X[30:], None), 1e-4)


def test_many_rows_take_few_folds_and_keep_their_landmarks(monkeypatch):
    assert [len(held_out.folds(n)) for n in (4, 99, 1500, 10**6)] == [4, 10, 5, 1]
    assert len(held_out.folds(10**6)[0]) < 3100
    monkeypatch.setattr(held_out, "_ENOUGH_ERRORS", 400)
    monkeypatch.setattr(process, "_MOST_ROWS", 300)
    model = BanachKernelRidge(kernel=RBF(1.0), n_components=30).fit(*table(3000))
    assert_allclose(inside(model, *table(2000, 1)), 0.905, atol=0.035)


@pytest.mark.parametrize("cls", [BanachKernelRidge, BanachRegressor])
@pytest.mark.parametrize("kernel", ["auto", "linear"])
def test_targets_and_inputs_that_hardly_vary(cls, kernel):
    X, y = table(6)
    model = cls(kernel=kernel)
    assert_allclose(model.fit(X, np.full(6, 7.0)).predict_interval(X), 7)
    for inputs, targets in [(X, np.eye(6)[0]), (0 * X, y), (X[:3], y[:3])]:
        found = spread(model.fit(inputs, targets), X) / np.ptp(targets)
        assert (found > 0).all()
        assert (found < 100).all()


@pytest.mark.usefixtures("few_folds")
def test_parameters_set_after_the_fit_do_not_count():
    X, y = table(30)
    model = BanachKernelRidge(kernel="rbf")
    expected = spread(model.fit(X, y), X)
    model.fit(X, y).set_params(alpha=1e3, kernel="linear", fit_intercept=False)
    assert_array_equal(spread(model, X), expected)


@pytest.mark.usefixtures("few_folds")
def test_a_given_generator_is_left_alone():
    (X, y), rng = table(30), np.random.RandomState(0)
    model = BanachKernelRidge(kernel="rbf", p=1.5, random_state=rng).fit(X, y)
    twin = pickle.loads(pickle.dumps(model))
    twin.random_state.rand()
    assert_array_equal(spread(model, X), spread(twin, X))


@pytest.mark.parametrize("n_components", ["auto", 40])
@pytest.mark.usefixtures("few_folds")
def test_wider_and_wider_beyond_the_range(n_components):
    model = BanachKernelRidge(n_components=n_components).fit(*table(100))
    for sign in (-1, 1):
        found = spread(model, sign * np.outer([0, 3, 10, 1000], [1, 0]))
        assert (found[1:] > 1.3 * found[:-1]).all()


@pytest.mark.parametrize("model", [BanachKernelRidge(), BanachRegressor(kernel="rbf")])
@pytest.mark.usefixtures("few_folds")
def test_weights_are_repeats_and_have_no_unit(model):
    X, y = table(40)
    counts = np.arange(40) % 4
    expected = spread(clone(model).fit(X.repeat(counts, 0), y.repeat(counts)), X)
    assert_allclose(spread(clone(model).fit(X, y, counts), X), expected, 1e-6)
    assert_allclose(spread(clone(model).fit(X, y, counts / 64), X), expected, 1e-2)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("cls", [BanachKernelRidge, BanachRegressor])
@pytest.mark.usefixtures("few_folds")
def test_wide_sparse_input_equals_dense(cls, kernel):
    X, y = table(30)
    X = sparse.hstack([X, sparse.random_array((30, 2100), rng=0)], format="csr")
    model = cls(1.0, kernel=kernel, tol=1e-10)
    model.set_params(**{"epsilon": 0.2} if cls is BanachRegressor else {})
    expected = spread(clone(model).fit(X.toarray(), y), X)
    for new in (X, X.toarray()):
        assert_allclose(spread(model.fit(X, y), new), expected, 1e-3)


@pytest.mark.usefixtures("few_folds")
def test_a_new_level_and_a_first_gap_are_off_by_their_effect():
    rng = np.random.default_rng(0)
    codes, numbers = np.arange(80) % 4, rng.normal(size=80)
    frame = pd.DataFrame({"a": numbers, "b": np.array([*"wxyz"])[codes]})
    frame["c"] = np.where(np.arange(80) % 9, rng.normal(size=80), np.nan)
    y = 2 * numbers + codes + 0.2 * rng.normal(size=80)
    model = BanachKernelRidge().fit(frame, y)
    new = pd.DataFrame({"a": [0, 0, np.nan], "b": [*"x?x"], "c": np.nan})
    expected = np.hypot(0.2, [0, codes.std(), 2 * numbers.std()])
    assert_allclose(spread(model, new) / [1, 3.29], np.c_[expected, expected], 0.4)
    assert_allclose(model.predict(new, False, True)[1].diagonal() ** 0.5, expected, 0.4)


def test_a_forecast_of_steady_cycles_is_as_sure_as_the_noise():
    steps = np.arange(180)
    noise = 0.2 * np.random.default_rng(0).normal(size=180)
    y = 0.02 * steps + np.sin(2 * np.pi * steps / 7) + noise
    dates = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=180)})
    model = BanachKernelRidge().fit(dates[:120], y[:120])
    assert_allclose(model.predict(dates[120:], return_std=True)[1], 0.2, 0.25)


@pytest.mark.usefixtures("few_folds")
def test_the_folds_of_a_continuous_fit_have_their_own_nodes():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 20, (540, 1))
    y = np.sin(1.3 * X[:, 0]) + 0.2 * rng.normal(size=540)
    model = BanachKernelRidge(0.5, kernel="sinc", gamma=2, p=1).fit(X[:40], y[:40])
    assert 0.85 < inside(model, X[40:], y[40:]) < 0.99


@pytest.mark.usefixtures("few_folds")
def test_asking_leaves_the_model_as_it_was_and_a_refit_forgets():
    X, y = table(40)
    model = BanachKernelRidge(kernel="rbf").fit(X, y)
    stored = pickle.dumps(model)
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(spread, [model] * 4, [X] * 4)
    assert len(pickle.dumps(model)) == len(stored)
    for found in [*others, spread(pickle.loads(stored), X)]:
        assert_array_equal(found, first)
    gc.collect()
    known = len(_error_bars._KNOWN)
    model.fit(X, 10 * y)
    gc.collect()
    assert len(_error_bars._KNOWN) == known - 1
    assert_allclose(spread(model, X), 10 * first, 1e-4)


def test_what_cannot_be_served_is_named():
    X, y = table(20)
    with pytest.raises(NotFittedError):
        BanachKernelRidge().predict(X, return_std=True)
    model = BanachKernelRidge(kernel="rbf").fit(X[:2], y[:2])
    with pytest.raises(RuntimeError, match="not both"):
        model.predict(X, True, True)
    with pytest.raises(ValueError, match="at least 3 distinct"):
        model.predict_interval(X)
    for bad in (0, 90, np.nan, "0.5", [], [[0.5]]):
        with pytest.raises(ValueError, match="quantiles must"):
            model.predict_quantiles(X, bad)
        with pytest.raises(ValueError, match="coverage must"):
            model.predict_interval(X, bad)
    with pytest.raises(ValueError, match=r"return_std needs .*precomputed"):
        BanachKernelRidge(kernel="precomputed").fit(X @ X.T, y).predict(X @ X.T, True)
    stored = Path(__file__).parents[1] / "stored/version_1/models.pickle"
    models = pickle.loads(stored.read_bytes())
    for name in ("ridge_learned", "regressor_cv"):
        with pytest.raises(ValueError, match="sample_y needs a refit"):
            models[name].sample_y(X)


def test_dask_is_named():
    (X, y), model = table(20), BanachKernelRidge(kernel="linear")
    lazy = pytest.importorskip("dask.array").from_array(X)
    with pytest.raises(ValueError, match="not in a Dask"):
        model.fit(X, y).predict(lazy, return_cov=True)
    with pytest.raises(ValueError, match="does not keep of a Dask"):
        model.fit(lazy, y).predict(X, return_cov=True)
