"""Non-uniform FFTs give what direct products do."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklearn_rkbs import BanachKernelRidge, BanachRegressor, BanachSVC
from sklearn_rkbs._fit.sample import Sample
from sklearn_rkbs._linalg import nufft
from sklearn_rkbs._linalg.nufft import Transform, TransformedFeatures
from sklearn_rkbs._norms.nodes import NodeGram
from sklearn_rkbs.inspection import influential_rows
from sklearn_rkbs.measures.fourier import Cauchy, Uniform


def assert_close(found, expected, share=1e-11):
    assert_allclose(found, expected, rtol=0, atol=share * np.abs(expected).max())


@pytest.mark.parametrize("n_features", [1, 2, 3])
def test_products(n_features):
    rng = np.random.default_rng(0)
    X, center = rng.uniform(95, 105, (3000, n_features)), np.full(n_features, 99.0)
    nodes = Uniform(1.0).nodes(1536, n_features)
    matrix, F = nodes.matrix(X, center), nodes.features(X - center)
    assert isinstance(matrix, TransformedFeatures)
    a, coef = rng.normal(size=3000), rng.normal(size=(3072, 2))
    assert_close(matrix.transposed_dot(a), a @ F)
    assert_close(pickle.loads(pickle.dumps(matrix)).dot(coef), F @ coef)
    rows, columns = np.arange(0, 3000, 2), np.arange(0, 3072, 2)
    assert_close(matrix.restrict(rows).dot(coef[:, 0]), F[rows] @ coef[:, 0])
    assert_close(matrix.select(columns).transposed_dot(a), a @ F[:, columns])


def test_moments():
    rng = np.random.default_rng(0)
    X, weights = rng.uniform(0, 50, (20_000, 1)), rng.random(20_000)
    nodes = Uniform(2.0).nodes(128, 1)
    matrix, F = nodes.matrix(X), nodes.features(X)
    assert isinstance(matrix, TransformedFeatures)
    assert_close(matrix.moment(weights), F.T * weights @ F)


def test_far_frequencies_are_summed_directly():
    rng = np.random.default_rng(0)
    x, t = rng.uniform(-50, 50, (300, 1)), Cauchy().nodes(4096, 1).frequencies
    transform, waves = Transform(x, t), np.exp(1j * t @ x.T)
    assert 0 < np.count_nonzero(~transform.near) < 400
    a, b = rng.normal(size=300), rng.normal(size=4096)
    assert_close(transform(a), waves @ a)
    assert_close(transform.adjoint(b), b @ waves.conj())


@pytest.mark.parametrize("p", [1.2, 2, 3])
def test_entries_of_the_hessian(p):
    rng = np.random.default_rng(0)
    X, a = rng.uniform(0, 500, (300, 1)), rng.normal(size=300)
    space = Sample(Uniform(3.0).nodes(8192, 1), X, X[0]).space(p)
    gram = space.element(a, space.lift(a)).curvature(single=False)
    assert isinstance(gram, NodeGram)
    features = gram.features.rows(None)
    assert_close(gram.block(None, None), gram.metric.products(features, features))


@pytest.mark.parametrize(
    "model",
    [
        BanachKernelRidge(0.1, p=1.3),
        BanachKernelRidge(1e-7, p=2),
        BanachKernelRidge(1.0, p=1),
        BanachRegressor(0.1, epsilon=0.1, p=2),
        BanachSVC(0.1, loss="log_loss", p=1.5),
    ],
    ids=repr,
)
def test_a_fit_is_that_of_direct_products(model, monkeypatch):
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 100, (1100, 1))
    y = np.sin(2 * t[:, 0]) + 0.2 * rng.normal(size=1100)
    y = y > 0 if isinstance(model, BanachSVC) else y
    model.set_params(kernel="sinc", gamma=3.0, n_components=2048, tol=1e-6)
    fast = model.fit(t, y).objective_
    monkeypatch.setattr(nufft, "_LEAST_ENTRIES", np.inf)
    assert_allclose(fast, model.fit(t, y).objective_, rtol=1e-6)


def test_a_long_record_has_the_nodes_that_it_needs_and_no_matrix():
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 10_000, (4200, 1))
    y = np.sin(2.9 * t[:, 0])
    model = BanachKernelRidge(1e-3, kernel="sinc", gamma=3.0)
    tracemalloc.start()
    model.fit(t[:4000], y[:4000])
    explained = influential_rows(model, t[-3:], n_rows=None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.n_components_ > 29_000
    assert peak < 2**28
    assert model.score(t[4000:], y[4000:]) > 0.99
    total = explained.terms.sum(axis=1) + explained.intercept
    assert_allclose(total, model.predict(t[-3:]), atol=1e-8)
    given = model.set_params(n_components=50_000).fit(t[:4000], y[:4000])
    assert given.score(t[4000:], y[4000:]) > 0.99


def test_error_bars_on_many_nodes(monkeypatch):
    t = np.random.default_rng(0).uniform(0, 100, (60, 1))
    model = BanachKernelRidge(0.1, kernel="sinc", gamma=3.0, n_components=10_000)
    fast = model.fit(t, np.sin(t[:, 0])).predict(t + 1, return_std=True)[1]
    monkeypatch.setattr(nufft, "_HELD_NODES", np.inf)
    direct = model.fit(t, np.sin(t[:, 0])).predict(t + 1, return_std=True)[1]
    assert_allclose(fast, direct)


def test_the_default_gamma_covers_what_irregular_samples_resolve():
    def tones(t):
        return np.sin(0.7 * t[:, 0]) + np.cos(2.3 * t[:, 0])

    later = np.linspace(100, 120, 200)[:, None]
    for seed in range(3):
        t = np.random.default_rng(seed).uniform(0, 100, (60, 1))
        model = BanachKernelRidge(kernel="sinc", p=1.1).fit(t, tones(t))
        assert model.score(later, tones(later)) > 0.9


@pytest.mark.parametrize("missing", [[], [3, 4, 20]])
def test_the_default_gamma_of_a_regular_grid_is_its_nyquist_frequency(missing):
    t = np.delete(np.arange(40) / 2, missing)[:, None]
    model = BanachKernelRidge(1.0, kernel="sinc").fit(t, np.sin(t[:, 0]))
    assert_allclose(model.measure_.frequencies.max(), 2 * np.pi, rtol=1e-2)
