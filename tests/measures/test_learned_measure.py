import pickle
import tracemalloc

import array_api_strict
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from sklearn.base import clone
from sklearn.datasets import make_friedman1
from sklearn.gaussian_process.kernels import RBF
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import root_mean_squared_error as rmse
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

from sklearn_rkbs import BanachKernelRidge, BanachSVC
from sklearn_rkbs.measures.learned import (
    LearnedMeasure,
    _band,
    _levels,
    _mixture,
    fit_evidence,
)
from sklearn_rkbs.measures.learned._batches import neighbourhoods
from sklearn_rkbs.measures.learned._evidence import precision
from sklearn_rkbs.measures.learned._leave_one_out import error_gradient
from sklearn_rkbs.measures.learned._targets import Targets, draw_rows


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def friedman(n, d=6, noise=0.5, seed=0):
    return make_friedman1(n, d, noise=noise, random_state=seed)


def gram(bands, X, Y=None):
    left, right = bands.embed(X), bands.embed(X if Y is None else Y)
    terms = zip(bands.masses(), left, right, strict=True)
    return sum(w * kernel.block(A, B) for w, (kernel, A), (_, B) in terms)


def ridge(K, y, diagonal, K_new):
    """Kernel ridge with an intercept, from its bordered linear system."""
    ones = np.ones((len(K), 1))
    system = np.block([[K + np.eye(len(K)) * diagonal, ones], [ones.T, 0]])
    solution = np.linalg.solve(system, np.append(y, 0))
    return K_new @ solution[:-1] + solution[-1]


def predict(X, y, X_new):
    learned = LearnedMeasure().fit(X, y)
    bands = learned.bands_
    return ridge(gram(bands, X), y, learned.noise_, gram(bands, X_new, X))


def assert_same(first, X_first, second, X_second, noise_factor=1, tol=1e-7):
    assert_allclose(
        gram(first.bands_, X_first), gram(second.bands_, X_second), rtol=tol, atol=tol
    )
    assert second.noise_ == pytest.approx(noise_factor * first.noise_, rel=tol)


# The mathematics


def test_error_gradient_matches_refits_without_each_row(rng):
    X, y, slopes = rng.normal(size=(12, 2)), rng.normal(size=12), rng.normal(size=12)
    K, diagonal = RBF()(X), rng.uniform(0.1, 1, 12)

    def errors(K):
        return y - [
            ridge(K[np.ix_(rest, rest)], y[rest], diagonal[rest], K[i, rest])
            for i, rest in enumerate(~np.eye(12, dtype=bool))
        ]

    inverse = precision(K, diagonal)
    assert_allclose(inverse @ y / inverse.diagonal(), errors(K))
    direction = RBF(0.5)(rng.normal(size=(12, 2)))
    change = (errors(K + 1e-6 * direction) - errors(K - 1e-6 * direction)) / 2e-6
    gradient = error_gradient(inverse, errors(K)[:, None], slopes[:, None])
    assert np.vdot(gradient, direction) == pytest.approx(slopes @ change, rel=1e-6)


def test_parameter_gradients_are_those_of_the_finished_bands(rng, monkeypatch):
    X = np.c_[rng.lognormal(size=(30, 2)), rng.integers(3, size=30), np.ones(30)]
    X = np.c_[X, rng.integers(4, size=(30, 2))]
    X[:7, 1] = np.nan
    monkeypatch.setattr(_band, "_COLLINEAR", np.inf)
    monkeypatch.setattr(_levels, "_ROWS_OF_OWN_RADIUS", 1)
    targets = Targets.of(X[:, :1], rng.uniform(0.5, 2, 30))
    model = _mixture.Mixture(X, targets, np.arange(6) >= 4)
    for parameter in model.parameters:
        parameter.value += 0.2 * rng.normal(size=parameter.value.shape)
    outer = precision(RBF()(rng.normal(size=(30, 2))), np.ones(30))
    monkeypatch.setattr(_mixture, "kernel_gradient", lambda *_: outer.copy())
    model.add_gradients(np.tile(np.arange(30), (2, 1)))

    def loss():
        total = sum(band.weight() for band in model.bands)
        ridge = np.exp(model.log_noise.value) / model.targets.weights
        return np.vdot(outer, total * gram(model.finished()[0], X) + np.diag(ridge))

    for parameter in model.parameters:
        direction = rng.normal(size=parameter.value.shape)
        parameter.value += 1e-6 * direction
        above = loss()
        parameter.value -= 2e-6 * direction
        slope = (above - loss()) / 2e-6
        parameter.value += 1e-6 * direction
        assert np.vdot(parameter.gradient, direction) == pytest.approx(slope, rel=1e-5)


def test_collinear_inputs_show_a_signal_that_varies_little(rng):
    factors = rng.normal(size=(300, 6))
    X = factors * [1, 1, 0.3, 0.1, 0.03, 0.01] @ rng.normal(size=(6, 40))
    y = factors[:, 3] + factors[:, 4] + factors[:, 4] ** 2 / 2
    assert BanachKernelRidge().fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.99


def test_neighbourhoods_are_distinct_rows_close_together(rng):
    x = rng.random(5000)
    rows = neighbourhoods(lambda at: np.exp(-np.abs(x[at, None] - x)), 5000, 512, rng)
    assert len(set(rows)) == 512
    ranks = np.sort(x.argsort().argsort()[rows])
    assert (np.diff(ranks) > 1).sum() < 8


def test_the_evidence_takes_matrices_in_either_order(rng):
    X = rng.normal(size=(50, 2))
    grams, y = [RBF()(x[:, None]) for x in X.T], np.sin(X).sum(axis=1) + X[::-1, 0] / 9
    found = fit_evidence([np.asfortranarray(each) for each in grams], y)
    assert_allclose(np.append(*found), np.append(*fit_evidence(grams, y)))


def test_one_band_has_the_noise_of_two_equal_ones(rng):
    X, weights = rng.uniform(0, 5, (80, 2)), rng.uniform(1, 4, 80)
    K, y = RBF()(X), np.sin(X) + 0.3 * rng.normal(size=(80, 2))
    one, two = (fit_evidence([K] * count, y, weights)[1] for count in (1, 2))
    assert one == pytest.approx(two, rel=1e-9)


def test_evidence_reaches_the_maximum_of_the_likelihood(rng):
    X, weights = rng.uniform(0, 5, (120, 2)), rng.uniform(1, 4, 120)
    grams = [RBF()(X[:, :1]), RBF(0.5)(X[:, 1:])]
    covariance = 0.7 * grams[0] + 0.3 * grams[1] + np.diag(0.2 / weights)
    y = 5 + 3 * np.linalg.cholesky(covariance) @ rng.normal(size=(120, 2))
    contrasts = np.linalg.svd(np.ones((1, 120)))[2][1:]

    def cost(point):
        share, noise = point
        total = share * grams[0] + (1 - share) * grams[1] + np.diag(noise / weights)
        total, z = contrasts @ total @ contrasts.T, contrasts @ y
        energy = np.vdot(z, np.linalg.solve(total, z))
        return 119 * np.log(energy) + np.linalg.slogdet(total)[1]

    best = optimize.minimize(cost, [0.5, 0.5], bounds=[(0, 1), (0.01, 9)]).x
    masses, noise = fit_evidence(grams, y, weights)
    assert_allclose([masses[0], noise], best, rtol=0.02)


# Invariance


@pytest.mark.parametrize("classes", [False, True])
def test_units_offsets_order_and_weight_scale_change_nothing(rng, classes):
    X, y = friedman(400)
    X[:, 2], X[:, 5] = np.round(3 * X[:, 2]), X[:, 5] > 0.8
    y = np.eye(3)[np.digitize(y, [12, 17])] if classes else y
    weights, order = rng.integers(1, 4, 400), rng.permutation(400)
    moved = X * [1e-9, 3, 1e9, 0.1, 7, 2.5] + [0, 1e4, -1e9, 5, -273, 1]
    first = LearnedMeasure().fit(X, y, weights)
    second = LearnedMeasure().fit(
        moved[order], (1e8 * y - 3e8)[order], weights[order] / 1000
    )
    assert_same(first, X, second, moved, noise_factor=1e-3)


def test_rounding_to_float32_is_not_amplified():
    X, y = friedman(500)
    single = LearnedMeasure().fit(X.astype(np.float32), y)
    assert_same(LearnedMeasure().fit(X, y), X, single, X, tol=1e-4)


def test_rows_of_no_weight_and_constant_columns_change_nothing():
    X, y = friedman(120)
    padded = np.c_[np.where(np.arange(120) % 2, 0.3, 0.1 + 0.2), X, np.zeros(120)]
    second = LearnedMeasure().fit(padded, y, np.arange(120) >= 20)
    assert_same(LearnedMeasure().fit(X[20:], y[20:]), X, second, padded)


@pytest.mark.parametrize("width", [8, 1500])
def test_sparse_input_gives_the_dense_model(rng, width):
    X = sparse.random_array((80, width), density=0.3, format="csr", rng=rng)
    y = X @ rng.normal(size=width)
    first, second = LearnedMeasure().fit(X.toarray(), y), LearnedMeasure().fit(X, y)
    centre = np.eye(80) - 1 / 80  # Only the dense linear band is centred.
    assert_allclose(
        centre @ gram(first.bands_, X.toarray()) @ centre,
        centre @ gram(second.bands_, X) @ centre,
        atol=1e-8,
    )
    assert second.noise_ == pytest.approx(first.noise_)


# Awkward data


@pytest.mark.parametrize("width", [2, 1200])
@pytest.mark.parametrize("case", ["one row", "two rows", "constant X", "constant y"])
def test_degenerate_data_gives_a_valid_measure(rng, case, width):
    size = {"one row": 1, "two rows": 2}.get(case, 20)
    X = rng.normal(size=(size, width)) * (case != "constant X") + 0.1
    y = rng.normal(size=size) * (case != "constant y") + 0.1
    learned = LearnedMeasure().fit(X, y)
    assert 0 < learned.noise_ < np.inf
    assert learned.bands_.weights.sum() == pytest.approx(1)
    K = gram(learned.bands_, np.r_[X, rng.normal(size=(5, width))])
    assert np.linalg.eigvalsh(K)[0] > -1e-9 * K.max()


@pytest.mark.parametrize("weights", [[0, 0], [1, -1], [1, np.nan], [1, 1, 1]])
def test_bad_weights_are_refused(weights):
    with pytest.raises(ValueError, match="sample_weight"):
        LearnedMeasure().fit([[0], [1]], [0, 1], weights)


AWKWARD = {
    "duplicate": lambda X, rng: np.c_[X, X, X[:, :1]],
    "one-hot": lambda X, rng: np.c_[X, np.eye(40)[rng.integers(40, size=len(X))]],
    "heavy-tailed": lambda X, rng: np.tan(np.pi * (X - 0.5)),
    "sentinel": lambda X, rng: np.where(np.arange(len(X))[:, None] % 100, X, 1e12),
    "irrelevant": lambda X, rng: np.c_[X, rng.random((len(X), 250))],
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_columns_are_ordinary_input(rng, name):
    X, y = friedman(1000, noise=0)
    X, noisy = AWKWARD[name](X, rng), y + 0.5 * rng.normal(size=1000)
    errors = predict(X[:500], noisy[:500], X[500:]) - y[500:]
    # A linear model leaves over 1, and the noise alone is 0.34.
    assert np.median(np.abs(errors)) < 0.45


def test_a_linear_trend_continues_beyond_the_data(rng):
    X, far = rng.random((300, 3)), rng.random((50, 3))
    far[:, 0] = 5
    y, truth = (3 * Z[:, 0] + np.sin(6 * Z[:, 1]) for Z in (X, far))
    assert_allclose(predict(X, y + 0.1 * rng.normal(size=300), far), truth, rtol=0.15)


def test_gross_outliers_leave_the_bands_useful(rng):
    (X, y), (X_new, truth) = friedman(500), friedman(300, noise=0, seed=1)
    spoilt = y + 100 * rng.choice([-1, 0, 1], size=500, p=[0.025, 0.95, 0.025])
    bands = LearnedMeasure().fit(X, spoilt).bands_
    K, K_new = gram(bands, X), gram(bands, X_new, X)
    best = min(rmse(ridge(K, y, a, K_new), truth) for a in np.logspace(-4, 0, 5))
    assert best < 1.5 * rmse(predict(X, y, X_new), truth)


def test_the_ridge_counts_gross_outliers_as_noise():
    X, y = make_friedman1(1000, n_features=5, noise=0.3, random_state=0)
    y[:500:20] += np.resize([50, -50], 25)
    model = BanachKernelRidge().fit(X[:500], y[:500])
    assert model.score(X[500:], y[500:]) > 0.87  # A ridge for the others scores 0.79.


def test_wide_sparse_input_stays_sparse(rng):
    X = sparse.random_array((600, 50_000), density=1e-3, format="lil", rng=rng)
    labels = np.arange(600) % 2
    for row, label in enumerate(labels):
        X[row, 100 * label + rng.choice(100, 10, replace=False)] = rng.random(10)
    X = X.tocsr()
    tracemalloc.start()
    predicted = predict(X[:400], labels[:400], X[400:])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400 * 50_000 * 8 / 4
    assert np.mean((predicted > 0.5) == labels[400:]) > 0.97


def test_a_subsample_keeps_rare_classes_and_no_row_of_zero_weight(rng):
    labels, weights = np.arange(50_000) < 20, np.arange(50_000) % 2.0
    rows = draw_rows(labels[:, None].astype(float), weights, 500, rng)
    assert len(np.unique(rows)) == 500
    assert weights[rows].all()
    assert labels[rows].sum() == 10


# The measure in use


def test_the_warp_works_on_other_array_libraries():
    X, y = friedman(40)
    warp = LearnedMeasure().fit(X, y).bands_.warp
    result = warp.transform(array_api_strict.asarray(3 * X - 1))
    assert_allclose(np.from_dlpack(result), warp.transform(3 * X - 1))
    with pytest.raises(ValueError, match="learned on 6 features, but X has 5"):
        warp.transform(X[:, :5])


def test_the_measure_survives_clone_and_pickle_as_a_kernel():
    X, y = friedman(100)
    first = BanachKernelRidge(0.01).fit(X, y)
    second = clone(BanachKernelRidge(0.01, kernel=first.measure_))
    second = pickle.loads(pickle.dumps(second)).fit(X, y)
    assert_allclose(second.predict(X), first.predict(X), rtol=1e-6)


def test_the_defaults_beat_a_searched_rbf_kernel():
    (X, y), (X_new, truth) = friedman(400, 10), friedman(500, 10, noise=0, seed=1)
    grid = {"gamma": [0.03, 0.1, 0.3, 1]}
    peer = GridSearchCV(KernelRidge(kernel="rbf"), grid | {"alpha": [1e-3, 1e-2, 0.1]})
    ours, theirs = (m.fit(X, y).predict(X_new) for m in (BanachKernelRidge(), peer))
    assert rmse(ours, truth) < 0.5 * rmse(theirs, truth)
    peer = GridSearchCV(SVC(), grid | {"C": [1, 10, 100]})
    ours, theirs = (
        m.fit(X, y > 14).score(X_new, truth > 14) for m in (BanachSVC(), peer)
    )
    assert ours > theirs
