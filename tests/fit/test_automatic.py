"""What ``alpha="auto"``, ``epsilon="auto"`` and ``n_components="auto"`` promise."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import (
    load_breast_cancer,
    load_diabetes,
    make_classification,
    make_friedman1,
)
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from sklearn_rkbs import BanachKernelRidge, BanachRegressor, BanachSVC
from sklearn_rkbs._fit.automatic.leave_one_out import RidgePath
from sklearn_rkbs._fit.automatic.subsample import choose_rows
from sklearn_rkbs._losses import CLASSIFICATION_LOSSES, REGRESSION_LOSSES, LossChoice
from sklearn_rkbs.measures.fourier import Normal, Uniform
from sklearn_rkbs.regularizers import Power

KERNELS = {
    "auto": {},
    "rbf": {"kernel": "rbf"},
    "poly": {"kernel": "poly"},
    "linear, p=1": {"kernel": "linear", "p": 1},
    "nodes, p=1.3": {"kernel": "rbf", "p": 1.3, "n_components": 32},
    "nodes, p=4": {"kernel": "rbf", "p": 4, "n_components": 32},
}
every_kernel = pytest.mark.parametrize("options", KERNELS.values(), ids=KERNELS)
every_loss = pytest.mark.parametrize("loss", REGRESSION_LOSSES)


def regressor(loss, **options):
    level = {"quantile": 0.8} if loss == "quantile" else {}
    return BanachRegressor(loss=loss, **level, **options)


def noisy(size, seed=0, noise=0.3):
    """Return X, noisy targets and the function behind them."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (size, 2))
    truth = np.sin(2 * X[:, 0]) + X[:, 1]
    return X, truth + noise * rng.normal(size=size), truth


def error(model, X, truth):
    return root_mean_squared_error(truth, model.predict(X))


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_pilot_predictions_equal_refits_without_the_row(fit_intercept):
    X, y, _ = noisy(15)
    weights = np.linspace(0.2, 1.8, 15)
    spectrum = RidgePath(X @ X.T, weights, fit_intercept, (1e-6, 1e3))
    ridge = Ridge(spectrum.fit(y[:, None]).strength, fit_intercept=fit_intercept)
    expected = [
        ridge.fit(X[others], y[others], weights[others]).predict(X[~others])
        for others in ~np.eye(15, dtype=bool)
    ]
    assert_allclose(spectrum.predict(y[:, None]), expected, atol=1e-9)


@every_loss
def test_curvature_is_that_of_the_loss_averaged_over_the_noise(loss):
    choice, noise, step = LossChoice(loss, quantile=0.8), 0.7, 0.02
    z = np.linspace(-8, 8, 20001)
    shares = np.exp(-(z**2) / 2) / np.exp(-(z**2) / 2).sum()
    bound = choice.bind(noise * z, shares, 0.5)
    best = noise * 0.8416 if loss == "quantile" else 0.0
    values = [bound.value(np.full(len(z), best + k * step)) for k in (-1, 0, 1)]
    expected = np.diff(values, 2)[0] / step**2 / 2
    assert choice.curvature(noise, 0.5) == pytest.approx(expected, rel=2e-3)


def test_subsample_keeps_rare_classes_and_neighbours():
    labels = np.zeros(10_000)
    labels[[5, 5000, 9000]] = 1
    chosen = choose_rows(10_000, 400, labels, run=8)
    assert labels[chosen].sum() == 3
    assert 395 <= len(chosen) <= 405
    assert np.mean(np.diff(chosen) == 1) > 0.8
    assert np.diff(chosen).max() < 250


@every_loss
@pytest.mark.parametrize("options", [KERNELS["auto"], KERNELS["rbf"]])
@pytest.mark.parametrize(("unit", "offset"), [(1e8, 0), (1e-8, 0), (1, 1e8)])
def test_units_and_offset_of_the_targets_do_not_matter(loss, options, unit, offset):
    X, y, _ = noisy(40)
    model = regressor(loss, tol=1e-7, **options).fit(X, y)
    moved = clone(model).fit(X, unit * y + offset)
    assert moved.epsilon_ == pytest.approx(unit * model.epsilon_, rel=1e-3, abs=0)
    assert_allclose((moved.predict(X) - offset) / unit, model.predict(X), atol=2e-3)


@pytest.mark.parametrize("seed", range(6))
def test_rounding_does_not_decide_the_strength_of_a_tail(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(500, 3))
    y = np.sin(2 * X[:, 0]) + X[:, 1] + 0.3 * rng.normal(size=500)
    model = BanachRegressor(kernel="rbf", loss="quantile", quantile=0.8)
    first, second = (model.fit(X, y + offset).alpha_ for offset in (0, 1e8))
    assert second == pytest.approx(first, rel=1e-3)


@every_kernel
@pytest.mark.parametrize("cls", [BanachKernelRidge, BanachRegressor, BanachSVC])
def test_weights_are_repeats_up_to_a_common_factor(cls, options):
    X, y, _ = noisy(40)
    y = np.digitize(y, [-1, 1]) if cls is BanachSVC else y
    counts = np.random.default_rng(0).integers(0, 4, 40)
    repeated = cls(**options).fit(X.repeat(counts, axis=0), y.repeat(counts))
    weighted = cls(**options).fit(X, y, counts)
    shares = cls(**options).fit(X, y, counts / counts.sum())
    assert weighted.alpha_ == repeated.alpha_
    assert shares.alpha_ * counts.sum() == pytest.approx(weighted.alpha_, rel=1e-4)


@pytest.mark.parametrize("loss", ["squared_error", "epsilon_insensitive", "quantile"])
@pytest.mark.parametrize("repeats", [False, True])
def test_several_targets_are_fitted_as_each_alone(loss, repeats):
    X, y, truth = noisy(240)
    X = X.round() if repeats else X
    Y = np.column_stack([y, 1e3 * truth, np.round(y)])
    together = regressor(loss, kernel="rbf").fit(X, Y)
    for column, targets in enumerate(Y.T):
        alone = clone(together).fit(X, targets)
        assert together.alpha_[column] == pytest.approx(alone.alpha_, rel=1e-9)
        assert together.epsilon_[column] == pytest.approx(alone.epsilon_, rel=1e-9)


@pytest.mark.parametrize("regularizer", ["linear", Power(3)])
def test_every_convex_regularizer_gives_the_same_point(regularizer):
    X, y, _ = noisy(60)
    squared = BanachRegressor(kernel="rbf", tol=1e-7).fit(X, y)
    other = clone(squared).set_params(regularizer=regularizer).fit(X, y)
    assert other.alpha_ != squared.alpha_
    assert_allclose(other.predict(X), squared.predict(X), atol=2e-3)


@every_kernel
@every_loss
@pytest.mark.parametrize("case", ["constant y", "constant X", "one row", "two rows"])
def test_degenerate_data_gives_a_finite_fit(options, loss, case):
    X, y, _ = noisy({"one row": 1, "two rows": 2}.get(case, 24))
    X = np.ones_like(X) if case == "constant X" else X
    y = np.full_like(y, 3.0) if case == "constant y" else y
    model = regressor(loss, **options).fit(X, y)
    assert 0 < model.alpha_ < np.inf
    predictions = model.predict(X)
    assert y.min() - 1e-3 <= predictions.min() <= predictions.max() <= y.max() + 1e-3
    assert case == "two rows" or np.ptp(predictions) < 1e-9


@every_loss
@pytest.mark.parametrize("noise", [0.03, 1.0])
def test_strength_is_near_the_best_for_every_loss(loss, noise):
    X, y, _ = noisy(300, noise=noise)
    X_test, _, truth = noisy(500, seed=1)
    model = BanachRegressor(kernel="rbf", gamma=0.5, loss=loss).fit(X, y)
    best = min(
        error(clone(model).set_params(alpha=alpha).fit(X, y), X_test, truth)
        for alpha in model.alpha_ * np.logspace(-2, 2, 5)
    )
    assert error(model, X_test, truth) < 1.3 * best


@pytest.mark.parametrize("noise", [0.01, 1.0])
def test_epsilon_follows_the_noise_and_ignores_outliers(noise):
    X, y, _ = noisy(400, noise=noise)
    y[::20] += 1e4
    model = BanachRegressor(kernel="rbf", gamma=0.5, loss="huber").fit(X, y)
    assert model.epsilon_ == pytest.approx(1.345 * noise, rel=0.3)


def test_a_steep_signal_is_not_taken_for_outliers():
    X = np.random.default_rng(0).uniform(-3, 3, (800, 2))
    y = np.exp(X @ [2, 1])
    model = BanachRegressor(kernel="rbf", gamma=1.0).fit(X[:400], y[:400])
    assert error(model, X[400:], y[400:]) < 0.1 * y.std()


@pytest.mark.parametrize("kernel", ["auto", "rbf"])
def test_one_very_heavy_row_does_not_flatten_the_fit(kernel):
    X, y, truth = noisy(100)
    model = BanachRegressor(kernel=kernel).fit(X, y, np.r_[1e6, np.ones(99)])
    assert error(model, X, truth) < 0.3


@pytest.mark.parametrize("cls", [BanachKernelRidge, BanachRegressor])
def test_an_offset_is_fitted_without_an_intercept(cls):
    X, y, truth = noisy(100)
    assert error(cls(fit_intercept=False).fit(X, y + 20), X, truth + 20) < 0.35


def test_a_given_epsilon_is_kept():
    X, y, _ = noisy(30)
    assert BanachRegressor(kernel="rbf", epsilon=0.25).fit(X, y).epsilon_ == 0.25


@pytest.mark.parametrize("jump", [30, 1e5])
def test_gross_outliers_barely_move_the_default_regressor(jump):
    X, y = make_friedman1(300, noise=0.5, random_state=0)
    X_test, truth = make_friedman1(500, random_state=1)
    clean = error(BanachRegressor().fit(X, y), X_test, truth)
    y[::20] += jump
    model = BanachRegressor().fit(X, y)
    assert error(model, X_test, truth) < 1.25 * clean


@pytest.mark.parametrize("level", [0.1, 0.9])
def test_a_quantile_covers_new_rows_when_the_fit_could_interpolate(level):
    X, y = make_friedman1(2500, noise=0.1, random_state=0)
    model = BanachRegressor(loss="quantile", quantile=level, kernel="laplacian")
    covered = y[500:] <= model.fit(X[:500], y[:500]).predict(X[500:])
    assert covered.mean() == pytest.approx(level, abs=0.03)


def test_small_p_finds_tones_that_look_like_noise_at_p_2():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 200, (600, 1))
    truth = np.sin(X * [0.4, 1.1, 2.7] + 1).sum(axis=1)
    y = truth + 0.1 * rng.normal(size=600)
    model = BanachKernelRidge(kernel="sinc", gamma=np.pi, p=1).fit(X[:100], y[:100])
    assert error(model, X[100:], truth[100:]) < 0.1


def test_small_p_finds_a_few_inputs_among_many():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 300))
    y = X[:, :3].sum(axis=1) + 0.5 * rng.normal(size=120)
    coef = BanachKernelRidge(kernel="linear", p=1).fit(X, y).coef_
    assert np.linalg.norm(coef - (np.arange(300) < 3)) < 0.4


def test_detail_finer_than_the_subsample_is_not_taken_for_noise():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 1000, (2500, 1))
    truth = np.sin(3 * X[:, 0])
    model = BanachKernelRidge(kernel="rbf", gamma=2.0)
    model.fit(X, truth + 0.02 * rng.normal(size=2500))
    assert error(model, X, truth) < 0.03


def test_unscaled_inputs_keep_their_small_columns_under_a_linear_kernel():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 2)) * [1e3, 1e-1]
    y = X @ [1e-3, 10] + 0.1 * rng.normal(size=100)
    model = BanachKernelRidge(kernel="linear").fit(X, y)
    assert_allclose(model.coef_, [1e-3, 10], rtol=0.05)
    X, y = load_breast_cancer(return_X_y=True)
    assert BanachSVC(kernel="linear").fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.93


def test_precomputed_and_sparse_input_get_the_same_strength():
    X, y, _ = noisy(100)
    named = BanachRegressor(kernel="rbf", gamma=0.5).fit(X, y)
    given = BanachRegressor(kernel="precomputed").fit(rbf_kernel(X, gamma=0.5), y)
    wide = sparse.hstack([sparse.csr_array(X), sparse.csr_array((100, 3000))])
    assert given.alpha_ == pytest.approx(named.alpha_, rel=1e-6)
    assert clone(named).fit(wide, y).alpha_ == pytest.approx(named.alpha_, rel=1e-6)


@pytest.mark.parametrize("loss", CLASSIFICATION_LOSSES)
@pytest.mark.parametrize("options", [KERNELS["rbf"], KERNELS["nodes, p=1.3"]])
def test_many_classes_share_one_strength_that_separates_them(loss, options):
    rng = np.random.default_rng(0)
    y = np.arange(12).repeat(15)
    X = np.column_stack([y % 4, y // 4]) + 0.1 * rng.normal(size=(180, 2))
    model = BanachSVC(loss=loss, **options).fit(X, y)
    assert np.ndim(model.alpha_) == 0
    assert_array_equal(model.predict(X), y)


def test_probabilities_are_as_good_as_a_calibrated_svc():
    X, y = make_classification(1400, n_informative=5, n_classes=3, random_state=0)
    ours, theirs = (
        log_loss(y[400:], model.fit(X[:400], y[:400]).predict_proba(X[400:]))
        for model in (BanachSVC(loss="log_loss"), CalibratedClassifierCV(SVC()))
    )
    assert ours <= theirs


def test_default_nodes_reproduce_the_exact_kernel():
    X, y = make_friedman1(1300, noise=0.5, random_state=0)
    exact, sampled = (
        BanachKernelRidge(0.01, kernel="rbf", gamma=0.3, p=p).fit(X[:300], y[:300])
        for p in (2, 1.999)
    )
    expected = error(exact, X[300:], y[300:])
    assert error(sampled, X[300:], y[300:]) == pytest.approx(expected, rel=0.02)


def test_node_count_follows_the_span_and_the_rows():
    spans = np.full(10, 6.0)
    assert Normal(1.0).node_count(spans, 1500) == 4096
    assert Normal(1.0).node_count(spans, 15_000) == 2048
    assert Uniform(np.pi).node_count(np.array([500.0]), 100) == 4096
    with pytest.warns(UserWarning, match="tell apart"):
        Uniform(np.pi).node_count(np.array([1e5]), 100)


@pytest.mark.parametrize("regularizer", ["log", np.sqrt])
def test_a_nonconvex_regularizer_neither_interpolates_nor_vanishes(regularizer):
    X, y = load_diabetes(return_X_y=True)
    squared = BanachKernelRidge(gamma=9).fit(X[:200], y[:200])
    other = BanachKernelRidge(gamma=9, regularizer=regularizer).fit(X[:200], y[:200])
    assert squared.norm_ / 2 <= other.norm_ <= 2 * squared.norm_
    assert other.score(X[200:], y[200:]) > 0.4


@pytest.mark.parametrize("cls", [BanachKernelRidge, BanachRegressor, BanachSVC])
@pytest.mark.parametrize("tick", [1, 1e9])
def test_a_timestamp_does_not_hide_the_other_columns_of_a_linear_fit(cls, tick):
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(600, 3)), tick * rng.uniform(1.6e9, 1.8e9, 600)]
    y = X[:, 0] - X[:, 1] + 0.1 * rng.normal(size=600)
    y = y > 0 if cls is BanachSVC else y
    assert cls(kernel="linear").fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.95
