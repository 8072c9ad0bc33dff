"""Smooth functions with little noise get smooth bands, and tables keep the mixture."""

import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from sklearn.datasets import load_diabetes
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.metrics import root_mean_squared_error as rmse

from sklearn_rkbs import BanachKernelRidge, BanachRegressor
from sklearn_rkbs.measures.learned import _smooth
from sklearn_rkbs.measures.learned._smooth_evidence import Evidence, SmoothBands
from sklearn_rkbs.measures.learned._targets import Targets

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def signal(X):
    """Column 2 has a linear effect, and any later one has none."""
    return np.sin(3 * X[:, 0] * X[:, 1]) + np.cos(5 * X[:, 1]) + 2 * X[:, 2]


def design(rows, width=4):
    X = stats.qmc.LatinHypercube(width, seed=0).random(rows)
    return X, signal(X), np.random.default_rng(1).random((300, width))


def is_smooth(model):
    """The mixture has a curve for each of its bands; smooth bands share two lines."""
    return len(model.measure_.warp.levels) == 2


# The mathematics


def test_evidence_is_the_likelihood_of_contrasts_and_the_error_that_of_refits(rng):
    X = rng.random((12, 2))
    targets = Targets.of(rng.normal(size=(12, 2)), rng.uniform(1, 3, 12))
    y, contrasts = targets.values, np.linalg.svd(np.ones((1, 12)))[2][1:]
    differences = []
    for gram, noise in (RBF(0.3)(X), 0.1), (5 * RBF()(X), 1e-3):
        total, z = gram + np.diag(noise / targets.weights), contrasts @ y
        covariance = contrasts @ total @ contrasts.T
        covariance *= np.vdot(z, np.linalg.solve(covariance, z)) / z.size
        likelihood = stats.multivariate_normal(cov=covariance).logpdf(z.T).sum()
        evidence = Evidence(gram, noise, targets)
        differences.append(evidence.cost + likelihood)
    assert differences[0] == pytest.approx(differences[1])

    errors, ones = [], np.ones((11, 1))
    for i, rest in enumerate(~np.eye(12, dtype=bool)):
        system = np.block([[total[np.ix_(rest, rest)], ones], [ones.T, 0]])
        solution = np.linalg.solve(system, np.vstack([y[rest], [0, 0]]))
        errors.append(y[i] - np.append(gram[i, rest], 1) @ solution)
    squares = np.mean(np.square(errors), axis=1)
    assert_allclose(evidence.squares, targets.weights * squares)


@pytest.mark.parametrize(("width", "n_targets"), [(1, 1), (3, 2)])
def test_the_gradient_is_that_of_the_cost(rng, width, n_targets):
    targets = Targets.of(rng.normal(size=(25, n_targets)), rng.uniform(1, 3, 25))
    model = SmoothBands(rng.normal(size=(25, width)), targets, least_noise=1e-3)
    logs = model.centres + 0.5 * rng.normal(size=len(model.centres))
    gradient, curvature = model.derivatives(model.at(logs))
    steps = 1e-5 * np.eye(len(logs))
    changes = [model.at(logs + h).cost - model.at(logs - h).cost for h in steps]
    assert_allclose(gradient, np.divide(changes, 2e-5), atol=1e-6)
    assert np.linalg.eigvalsh(curvature)[0] > 0


# Accuracy


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize("cls", [BanachKernelRidge, BanachRegressor])
def test_the_defaults_beat_a_gaussian_process_that_knows_the_noise(rng, cls, noise):
    X, y, new = design(50, 3)
    y = y + noise * rng.normal(size=len(y))
    peer = GaussianProcessRegressor(
        1.0 * RBF([0.5] * 3, (0.05, 1e3)), alpha=noise**2 + 1e-8
    )
    # Without noise, rounding decides whether the peer's last line search succeeds.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        peer.fit(X, y)
    ours, theirs = (rmse(signal(new), m.predict(new)) for m in (cls().fit(X, y), peer))
    assert ours < theirs < 0.05


@pytest.mark.parametrize(
    "model",
    [
        BanachKernelRidge(p=1),
        BanachKernelRidge(p=4),
        BanachKernelRidge(alpha=0),
        BanachKernelRidge(fit_intercept=False),
        BanachRegressor(loss="absolute_error"),
    ],
    ids=repr,
)
def test_other_problems_are_solved_in_that_space(model, monkeypatch):
    X, y, new = design(80)
    error = rmse(signal(new), model.fit(X, y).predict(new))
    monkeypatch.setattr(_smooth, "_MOST_ROWS", 0)
    assert error < rmse(signal(new), model.fit(X, y).predict(new)) / 3


@pytest.mark.parametrize("seed", range(3))
def test_data_without_noise_is_solved_in_one_step_at_p_2(seed):
    X = np.random.default_rng(seed).normal(size=(300, 3))
    model = BanachKernelRidge().fit(X, np.sin(2 * X[:, 0]) + np.tanh(X[:, 1]))
    assert (model.p_, model.n_iter_) == (2, 1)


def test_several_targets():
    X, y, new = design(80)
    predicted = BanachKernelRidge().fit(X, np.c_[y, np.exp(X[:, 3])]).predict(new)
    assert_allclose(predicted, np.c_[signal(new), np.exp(new[:, 3])], atol=0.02)


def test_more_rows_than_are_searched():
    X, y, new = design(400, 3)
    assert rmse(signal(new), BanachKernelRidge().fit(X, y).predict(new)) < 2e-5


@pytest.mark.parametrize(("frequency", "rows"), [(3, 11), (25, 41)])
def test_a_symmetric_function_on_a_grid(frequency, rows):
    X, new = (np.linspace(-1, 1, size)[:, None] for size in (rows, 200))
    model = BanachKernelRidge().fit(X, np.cos(frequency * np.abs(X[:, 0])))
    assert rmse(np.cos(frequency * new[:, 0]), model.predict(new)) < 0.01


def test_rows_that_crowd_around_a_minimum(rng):
    def bowl(X):
        return np.cosh(8 * (X[:, 0] - 0.3)) + (9 * X[:, 1] - 8 * X[:, 0] ** 2 - 4) ** 2

    near = [0.3, 0.52] + 0.02 * rng.normal(size=(120, 2))
    X, new = np.r_[rng.random((5, 2)), near[:20]], near[20:]
    model = BanachKernelRidge().fit(X, bowl(X))
    assert is_smooth(model)
    assert rmse(bowl(new), model.predict(new)) < 0.05 * bowl(new).std()


def test_with_some_noise_the_evidence_decides(rng, monkeypatch):
    X, y, new = design(120, 3)
    y = y + 0.02 * rng.normal(size=120)
    model = BanachKernelRidge().fit(X, y)
    assert is_smooth(model)
    error = rmse(signal(new), model.predict(new))
    monkeypatch.setattr(_smooth, "_DECISIVE", np.inf)
    assert error < rmse(signal(new), model.fit(X, y).predict(new))


@pytest.mark.parametrize(
    ("usual", "worst", "promising"),
    [(0.25, 0.25, True), (0.1, 9, True), (0.4, 9, False)],
)
def test_a_few_hard_rows_do_not_rule_out_the_search(usual, worst, promising):
    errors = np.r_[np.full(95, usual), np.full(5, worst)]
    assert _smooth._is_promising(SimpleNamespace(squares=errors**2)) is promising


# The guarantees of every learned measure


def test_units_offsets_order_and_weight_scale_change_nothing(rng):
    X, y, new = design(60)
    y, weights = y + 0.01 * rng.normal(size=60), rng.uniform(1, 2, 60)
    order, units = rng.permutation(60), [1e-9, 3, 1e9, 0.1]

    def moved(X):
        return np.c_[(X + 10) * units, np.ones(len(X))]

    first = BanachKernelRidge().fit(X, y, weights)
    second = BanachKernelRidge().fit(
        moved(X)[order], (1e8 * y - 3e8)[order], weights[order] / 1000
    )
    assert is_smooth(first)
    assert_allclose(second.predict(moved(new)) / 1e8 + 3, first.predict(new), atol=1e-5)


def test_sparse_input_gives_the_dense_model():
    X, y, new = design(60)
    model = BanachKernelRidge().fit(sparse.csr_array(X), y)
    assert_allclose(model.predict(new), model.fit(X, y).predict(new), atol=1e-4)


def test_far_values_are_bounded_and_a_trend_goes_on():
    X, y, new = design(100)
    model = BanachKernelRidge().fit(X, y)
    assert is_smooth(model)
    for far in -999, 1e100:
        assert_allclose(
            model.predict(np.c_[new[:, :3], [far] * 300]), signal(new), atol=0.02
        )
        assert np.abs(model.predict(np.c_[[far] * 300, new[:, 1:]])).max() < 5
    new[:, 2] -= 100
    assert_allclose(model.predict(new), signal(new), rtol=0.02)


def test_gaps_and_categories_keep_the_mixture():
    X, y, new = design(60)
    model = BanachKernelRidge().fit(X, y)
    new[:, 3] = np.nan
    assert_allclose(model.predict(new), signal(new), atol=0.05)
    X[:, 3] = X[:, 3] > 0.5
    assert not is_smooth(BanachKernelRidge(categorical_features=[3]).fit(X, y))
    X[3, 0] = np.nan
    assert not is_smooth(model.fit(X, y))


# Tables


@pytest.mark.parametrize("rows", [20, 50])
def test_noise_keeps_the_mixture(rng, rows):
    for width in 1, 2, 5, 10:
        X = rng.normal(size=(rows, width))
        assert not is_smooth(
            BanachKernelRidge().fit(X, X[:, 0] + rng.normal(size=rows))
        )


def test_tables_are_not_searched(rng, monkeypatch):
    monkeypatch.setattr(_smooth, "_search", lambda *_: pytest.fail("It was searched."))
    X, y, _ = design(200)
    for table in (
        load_diabetes(return_X_y=True),
        (X, y.round()),
        (X, y + rng.normal(size=200)),
    ):
        assert not is_smooth(BanachKernelRidge().fit(*table))
