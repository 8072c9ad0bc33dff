"""At and near p = 1, a fit is that of the continuous measure."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import CLASSIFICATION, LOSSES, make_estimator, total_loss
from scipy.special import jv
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from sklearn_rkbs import (
    BanachKernelRidge,
    BanachKernelRidgeCV,
    BanachRegressor,
    BanachSVC,
    regularization_path,
    vanishing_alpha,
)
from sklearn_rkbs._linalg.peaks import _TAIL, Box, DualFunction, degree
from sklearn_rkbs.inspection import influential_rows
from sklearn_rkbs.measures import Matern, Nodes
from sklearn_rkbs.regularizers import Ivanov, Power

SINC = {"kernel": "sinc", "gamma": 3.0, "p": 1}


def tones(n=24, n_features=1, span=40.0, noise=0.1):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, span, (n, n_features))
    y = np.sin(2.0317 * X[:, 0]) + 0.7 * np.cos(0.7123 * X[:, -1])
    return X, y + noise * rng.normal(size=n)


def grid(limits, count):
    axes = [np.linspace(-limit, limit, count) for limit in limits]
    axes[0] = np.linspace(0, limits[0], count)
    return np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, len(limits))


def least_on_nodes(X, y, t, loss, alpha):
    """Return cvxpy's minimum on these frequencies."""
    phases, g = (X - X.mean(axis=0)) @ t.T, cp.Variable((2, len(t)))
    z = np.cos(phases) @ g[0] + np.sin(phases) @ g[1] + cp.Variable()
    penalty = cp.square(cp.sum(cp.norm(g, axis=0)))
    objective = total_loss(loss, y, z, np.ones(len(y))) + alpha * penalty
    return cp.Problem(cp.Minimize(objective)).solve("CLARABEL", max_step_fraction=0.9)


def assert_within_gap(model, least, share):
    """The optimum on a fine grid is above the bound, and hardly below the fit."""
    assert model.dual_gap_ <= model.tol * model.objective_
    assert model.objective_ - model.dual_gap_ <= least * (1 + 1e-7)
    assert_allclose(model.objective_, least, rtol=share)


def test_the_degree_leaves_the_stated_tail():
    for phase in np.geomspace(1e-3, 1e6, 60):
        orders = degree(phase) + 1 + np.arange(2000)
        assert 2 * np.abs(jv(orders, phase)).sum() < _TAIL


@pytest.mark.parametrize(("n_features", "count"), [(1, 20_001), (2, 301), (3, 51)])
@pytest.mark.parametrize("cancelling", [False, True])
def test_the_bound_on_a_peak(n_features, count, cancelling):
    rng = np.random.default_rng(n_features)
    X, limits = rng.uniform(0, 4, (20, n_features)), np.full(n_features, 1.5)
    waves, a = np.exp(1j * grid(limits, count) @ X.T), rng.normal(size=20)
    if cancelling:  # Far smaller in the box than outside it.
        values, vectors = np.linalg.eigh((waves.conj().T @ waves).real)
        a = vectors[:, np.argmax(values > 1e-8 * values.max())]
    bound, highest = DualFunction(Box(X, limits), a).bound(0.0, 1e-7)
    attained = abs(np.exp(1j * X @ highest) @ a)
    assert np.all(np.abs(highest) <= limits * (1 + 1e-12))
    assert max(np.abs(waves @ a).max(), attained) <= bound <= attained * (1 + 2e-7)


@pytest.mark.parametrize("loss", LOSSES)
def test_against_cvxpy_on_a_fine_grid(loss):
    X, y = tones(16, span=20)
    y = np.sign(y) if loss in CLASSIFICATION else y
    model = make_estimator(loss, 0.3, **SINC, tol=1e-7).fit(X, y)
    assert_within_gap(model, least_on_nodes(X, y, grid([3.0], 1501), loss, 0.3), 5e-5)
    on_nodes = clone(model).set_params(n_components=256).fit(X, y)
    assert on_nodes.objective_ - on_nodes.dual_gap_ > model.objective_


@pytest.mark.parametrize(("n_features", "count"), [(2, 200), (3, 40)])
def test_several_inputs(n_features, count):
    X, y = tones(20, n_features, span=2)
    model = BanachKernelRidge(0.3, **SINC).fit(X, y)
    fine = clone(model).set_params(kernel=Nodes(grid([3.0] * n_features, count)))
    fine.set_params(gamma=None, tol=1e-8).fit(X, y)
    assert_within_gap(model, fine.objective_, 2e-3)
    assert np.abs(model.measure_.frequencies).max() <= 3 + 1e-12


@pytest.mark.parametrize(
    ("alpha", "regularizer"),
    [
        (2.0, "linear"),
        (0.1, Power(3)),
        (1.0, Ivanov(1.0)),
        (2.0, "log"),
        (2.0, Power(0.5)),
        (1.0, np.expm1),
        (0.0, "squared"),
    ],
    ids=repr,
)
@pytest.mark.parametrize("estimator", [BanachKernelRidge, BanachSVC])
def test_any_regularizer(estimator, alpha, regularizer):
    X, y = tones(16, span=60)
    y = y > 0 if estimator is BanachSVC else y
    model = estimator(alpha, **SINC, regularizer=regularizer).fit(X, y)
    fine = clone(model).set_params(kernel=Nodes(grid([3.0], 8000)), tol=1e-5)
    fine.set_params(gamma=None).fit(X, y)
    assert_within_gap(model, fine.objective_, 2e-4)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", Matern(2.0)], ids=repr)
def test_an_unbounded_support_is_cut_where_the_nodes_end(kernel):
    X, y = tones(span=10)
    model = BanachKernelRidge(0.1, kernel=kernel, p=1).fit(X, y)
    nodes = clone(model).set_params(p=1.5).fit(X, y).measure_.frequencies
    cut = np.quantile(nodes, 1 if kernel == "rbf" else 0.95)
    fine = clone(model).set_params(kernel=Nodes(np.vstack([nodes, grid([cut], 9000)])))
    assert_within_gap(model, fine.set_params(tol=1e-8).fit(X, y).objective_, 1e-4)


def test_each_line_has_one_node_at_its_frequency():
    X, y = tones(60, span=100, noise=0)
    model = BanachKernelRidge(1e-2, **SINC, tol=1e-6).fit(X, y)
    eta, frequencies = model.measure_.eta_, model.measure_.frequencies[:, 0]
    assert_allclose(frequencies[eta > 1e-3], [0.7123, 2.0317], atol=2e-5)


def test_a_fit_that_is_cut_short_has_a_true_gap():
    X, y = tones()
    least = BanachKernelRidge(0.3, **SINC, tol=1e-9).fit(X, y).objective_
    for max_iter in (1, 2, 3):
        with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
            model = BanachKernelRidge(0.3, **SINC, tol=1e-9, max_iter=max_iter).fit(
                X, y
            )
        assert model.n_iter_ == max_iter
        assert model.objective_ - model.dual_gap_ <= least <= model.objective_


def test_constant_and_repeated_inputs():
    X, y = tones(span=10)
    least = BanachKernelRidge(0.3, **SINC).fit(X, y).objective_
    padded = BanachKernelRidge(0.3, **SINC).fit(np.hstack([0 * X + 5, X]), y)
    assert_allclose(padded.objective_, least, rtol=1e-4)
    # Collinear inputs stay on their nodes.
    assert clone(padded).fit(np.hstack([X, 2 * X]), y).n_components_ == 4096
    assert np.ptp(clone(padded).fit(0 * X, y).predict(X)) < 1e-9


def test_a_peak_in_a_corner_of_the_support():
    X = np.random.default_rng(0).uniform(0, 4, (40, 2))
    model = BanachKernelRidge(0.1, **SINC).fit(X, np.cos(3.1 * X.sum(axis=1)))
    assert_allclose(model.measure_.frequencies[model.measure_.eta_.argmax()], 3)


def test_targets_and_pairs_of_classes_are_as_if_alone():
    X, y = tones(40)
    Y, model = (
        np.column_stack([y, np.cos(1.3 * X[:, 0])]),
        BanachKernelRidge(0.3, **SINC),
    )
    alone = [clone(model).fit(X, column).predict(X + 1) for column in Y.T]
    assert_allclose(model.fit(X, Y).predict(X + 1), np.transpose(alone), atol=1e-9)
    labels, model = (
        np.digitize(y, [-0.5, 0.5]),
        BanachSVC(0.3, **SINC, probability=True),
    )
    pair = clone(model).fit(X[labels < 2], labels[labels < 2])
    assert_allclose(model.fit(X, labels).objective_[0], pair.objective_, rtol=1e-4)
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)


@pytest.mark.parametrize("p", [1, 1.001])
def test_warm_starts_paths_and_searches(p):
    X, y = tones()
    model, alphas = BanachKernelRidge(**SINC | {"p": p}), [1.0, 0.3]
    cold = [clone(model).set_params(alpha=alpha).fit(X, y) for alpha in alphas]
    objectives = [each.objective_ for each in cold]
    path = regularization_path(model, X, y, alphas=alphas)
    assert_allclose([each.objective_ for each in path], objectives, rtol=1e-4)
    warm = cold[0].set_params(warm_start=True, alpha=0.3).fit(X, y)
    assert_allclose(warm.objective_, objectives[1], rtol=1e-4)
    assert warm.fit(X, y).n_iter_ < cold[1].n_iter_
    assert warm.set_params(gamma=1.0).fit(X, y).measure_.frequencies.max() <= 1
    search = BanachKernelRidgeCV([0.3], ps=[p], kernel="sinc", gamma=3.0).fit(X, y)
    assert_allclose(search.objective_, objectives[1])


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error"])
def test_the_vanishing_alpha_is_that_of_the_continuous_measure(loss):
    X, y = tones(25)
    model = BanachRegressor(**SINC, loss=loss, regularizer="linear", tol=1e-8)
    fine = clone(model).set_params(n_components=256)
    waves = np.exp(1j * grid([3.0], 100_001) @ X.T)
    a = 2 * (y - y.mean()) if loss == "squared_error" else np.sign(y - np.median(y))
    assert_allclose(vanishing_alpha(model, X, y), np.abs(waves @ a).max(), rtol=1e-6)
    assert vanishing_alpha(fine, X, y) < vanishing_alpha(model, X, y)


@pytest.mark.parametrize("p", [1, 1.001])
def test_looking_into_the_model(p):
    X, y = tones()
    model = BanachKernelRidge(0.3, **SINC | {"p": p}, tol=1e-8).fit(X, y)
    Z, f = X + 0.5, model.as_function()
    assert_allclose(f(Z), model.predict(Z), atol=1e-10)
    assert_allclose(f.space.norm(f), model.norm_)
    slopes = (model.predict(Z + 1e-6) - model.predict(Z - 1e-6)) / 2e-6
    assert_allclose(model.gradient(Z)[:, 0], slopes, atol=1e-6)
    rows = influential_rows(model, Z, n_rows=None)
    assert_allclose(rows.terms.sum(axis=1) + rows.intercept, f(Z), atol=1e-10)
    assert model.characterization_residual(X, y) < 1e-3
    assert model.discretization_error(X, y) < 1e-3
    assert model.n_components_ == len(model.measure_.eta_)


@pytest.mark.parametrize(("n_features", "span", "p"), [(1, 40, 1.001), (2, 12, 1.005)])
def test_near_1_the_quadrature_is_refined(n_features, span, p):
    X, y = tones(24, n_features, span)
    model = BanachKernelRidge(0.3, **SINC | {"p": p}, tol=1e-7).fit(X, y)
    count = clone(model).set_params(p=1.5).fit(X, y).n_components_
    plain, exact = (
        clone(model).set_params(n_components=k * count).fit(X, y).objective_
        for k in (1, 32)
    )
    assert abs(model.objective_ - exact) < abs(plain - exact) / 10
    assert model.n_components_ < 4 * count
