"""Wide, sparse input: the methods that never write a matrix down, and the default."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import make_estimator
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC, LinearSVR

from sklearn_rkbs import BanachKernelRidge, BanachRegressor, BanachSVC
from sklearn_rkbs._linalg.gram import FeatureGram
from sklearn_rkbs._losses import CLASSIFICATION_LOSSES
from sklearn_rkbs._norms import components
from sklearn_rkbs._solver import newton
from sklearn_rkbs.measures import Bands
from sklearn_rkbs.measures.kernels import Linear


def word_counts(rows, classes=2, words=3000, uneven=False):
    """Return counts of Zipf-distributed words, some from the class's own topic."""
    rng = np.random.default_rng(0)
    y, zipf = rng.integers(classes, size=rows), 1 / np.arange(1, words + 1)
    if uneven:
        y = rng.choice(classes, rows, p=zipf[:classes] / zipf[:classes].sum())
    owners = np.arange(rows).repeat(rng.poisson(30, rows))
    tokens = rng.choice(words, len(owners), p=zipf / zipf.sum())
    topical = 100 + classes * rng.integers(40, size=len(owners)) + y[owners]
    share = 0.2 if uneven else 0.08
    tokens = np.where(rng.random(len(owners)) < share, topical, tokens)
    places = owners.astype(np.int32), tokens.astype(np.int32)
    return sparse.csr_array((np.ones(len(owners)), places), (rows, words)), y


def text(rows, classes=2, uneven=False):
    counts, y = word_counts(rows, classes, uneven=uneven)
    return sparse.csr_array(TfidfTransformer().fit_transform(counts)), y


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize(
    "loss", ["hinge", "squared_hinge", "log_loss", "epsilon_insensitive", "huber"]
)
def test_coordinates_match_the_written_matrix(loss, fit_intercept, monkeypatch):
    (X, y), rng = text(150), np.random.default_rng(1)
    y = y if loss in CLASSIFICATION_LOSSES else y + rng.normal(size=len(y))
    s, settings = rng.uniform(0.2, 3, len(y)), {"fit_intercept": fit_intercept}
    peer = make_estimator(loss, 0.2, kernel="precomputed", tol=1e-10, **settings)
    peer.fit(K := (X @ X.T).toarray(), y, s)
    monkeypatch.setattr(newton, "descend", None)
    model = make_estimator(loss, 0.2, kernel=Bands([Linear()]), tol=1e-10, **settings)
    assert model.fit(X, y, s).objective_ == pytest.approx(peer.objective_, rel=1e-9)
    method = "decision_function" if loss in CLASSIFICATION_LOSSES else "predict"
    assert_allclose(getattr(model, method)(X), getattr(peer, method)(K), atol=1e-4)


@pytest.mark.parametrize("p", [1, 1.5, 2])
@pytest.mark.parametrize("loss", ["hinge", "log_loss", "squared_error"])
def test_the_linear_kernel_is_that_of_dense_input(loss, p, monkeypatch):
    monkeypatch.setattr(components, "_STACKED_ROWS", 0)
    monkeypatch.setattr(components, "DIRECT_ROWS", 0)
    X, y = word_counts(60, words=2100)
    model = make_estimator(loss, 0.5, kernel="linear", p=p, tol=1e-7)
    used = X[:, np.unique(X.indices)].toarray()
    expected = model.fit(used, y).objective_
    assert model.fit(X, y).objective_ == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("classes", [2, 4])
def test_the_default_reads_text_at_least_as_well_as_liblinear(classes, monkeypatch):
    if classes == 2:  # The odds of more classes are calibrated on small matrices.
        monkeypatch.setattr(FeatureGram, "block", None)
    X, y = text(3000, classes)
    ours, peer = (m.fit(X[:1000], y[:1000]) for m in (BanachSVC(), LinearSVC()))
    assert ours.measure_.is_linear
    assert ours.score(X[1000:], y[1000:]) >= peer.score(X[1000:], y[1000:])


def test_many_classes_of_unequal_size_are_read_as_well_as_by_liblinear():
    X, y = text(3000, 16, uneven=True)
    ours, peer = (m.fit(X[:1000], y[:1000]) for m in (BanachSVC(), LinearSVC()))
    assert ours.measure_.kernels[0].directions.shape[1] == 16
    assert ours.score(X[1000:], y[1000:]) >= peer.score(X[1000:], y[1000:])
    expected, stored = ours.predict_proba(X[-20:]), pickle.loads(pickle.dumps(ours))
    assert_allclose(stored.predict_proba(X[-20:].toarray()), expected, atol=1e-9)


@pytest.mark.parametrize(
    "models", [(BanachKernelRidge(), Ridge()), (BanachRegressor(), LinearSVR())]
)
def test_the_default_regressors_read_text(models):
    X, y = text(2000)
    y = y + np.random.default_rng(1).normal(0, 0.3, len(y))
    ours, peer = (m.fit(X[:1000], y[:1000]) for m in models)
    assert ours.score(X[1000:], y[1000:]) >= peer.score(X[1000:], y[1000:])


def test_counts_have_no_units_and_may_be_dense():
    X, y = word_counts(300)
    units = np.random.default_rng(1).lognormal(0, 3, X.shape[1])
    first, second = (
        BanachSVC(tol=1e-10).fit(A[:200], y[:200]).decision_function(A[200:])
        for A in (X, X.toarray() * units)
    )
    assert_allclose(first, second, atol=1e-3)


def test_a_few_full_columns_keep_the_gaussian_bands():
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(200, 3))
    X = sparse.hstack([numbers, sparse.eye_array(3000).tocsr()[:200]], format="csr")
    model = BanachKernelRidge().fit(X, numbers[:, 0] ** 2)
    assert not model.measure_.is_linear


@pytest.mark.parametrize("rows", [2, 5])
def test_a_few_texts_with_an_empty_one_and_a_constant_target(rows):
    X = sparse.random_array((rows, 9000), density=0.01, format="csr", rng=0)
    X = sparse.vstack([X, sparse.csr_array((1, 9000))], format="csr")
    assert_allclose(BanachKernelRidge().fit(X, np.full(rows + 1, 3.0)).predict(X), 3)
    labels = np.arange(rows + 1) % 2
    assert np.isfinite(BanachSVC().fit(X, labels).decision_function(X)).all()
