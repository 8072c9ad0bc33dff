"""``probability=True``: calibrated probabilities for the losses that have none."""

import numpy as np
import pytest
from models import assert_same, data_for, small_search
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import rbf_kernel

from sklearn_rkbs import BanachSVC, BanachSVCCV

MODEL = BanachSVC(C=1, kernel="rbf", probability=True)


def draw(n_classes, size=900):
    """Return inputs, labels, and the probabilities that those were drawn with."""
    rng = np.random.default_rng(0)
    X, angles = rng.normal(size=(size, 2)), np.arange(n_classes) * 2.4
    truth = softmax(1.5 * X @ [np.cos(angles), np.sin(angles)] - angles / 10, axis=1)
    return X, (truth.cumsum(axis=1) < rng.random((size, 1))).sum(axis=1), truth


@pytest.mark.parametrize("n_classes", [2, 3, 5])
@pytest.mark.parametrize("params", [{}, {"class_weight": "balanced"}])
def test_probabilities_are_near_the_true_ones(n_classes, params):
    X, y, truth = draw(n_classes)
    model = clone(MODEL).set_params(kernel="linear", tol=1e-8, **params).fit(X, y)
    # Where the hinge's optimum is f = 0, the sigmoid would rest on the solver's error.
    assert np.linalg.norm(model.coef_, axis=1).min() > 0.1
    assert np.abs(model.predict_proba(X) - truth).mean() < 0.03
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    plain = clone(model).set_params(probability=False).fit(X, y)
    assert_same(model.decision_function(X), plain.decision_function(X))


@pytest.mark.parametrize("weight", [1.0, 7.5])
def test_a_model_that_memorises_noise_is_not_confident(weight):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 8)), rng.random(300) < 0.3
    model = BanachSVC(C=100, gamma=0.5, probability=True).fit(X, y, weight)
    assert model.score(X, y) == 1
    assert np.abs(model.predict_proba(X + 0.3)[:, 1] - y.mean()).mean() < 0.07


def test_weights_change_the_odds():
    X, y, truth = draw(2)
    model = clone(MODEL).set_params(kernel="linear").fit(X, y, np.where(y, 2.5, 0.5))
    expected = 5 * truth[:, 1] / (5 * truth[:, 1] + truth[:, 0])
    assert np.abs(model.predict_proba(X)[:, 1] - expected).mean() < 0.03


def test_repeated_rows_with_conflicting_labels():
    X, y = [[0.0], [0.0], [1.0], [1.0]], [0, 1, 0, 1]
    counts = [160, 40, 20, 180]
    weighted = clone(MODEL).fit(X, y, counts).predict_proba(X)
    repeated = clone(MODEL).fit(np.repeat(X, counts, 0), np.repeat(y, counts))
    assert_same(repeated.predict_proba(X), weighted)
    assert_allclose(weighted[:, 1], [0.2, 0.2, 0.9, 0.9], atol=0.01)


def test_classes_of_one_row_and_of_no_weight():
    X, y = data_for(MODEL)
    y[:2], weights = [3, 4], np.arange(len(y)) > 0
    probabilities = clone(MODEL).fit(X, y, weights).predict_proba(X)
    assert probabilities[:, 3].max() < 1e-12
    assert probabilities[:, 4].argmax() == 1


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_sigmoids_have_the_signs_of_libsvm(n_classes):
    X, y, _ = draw(n_classes)
    model = clone(MODEL).set_params(class_weight={0: 3}).fit(X, y)
    # Class 0 was favoured, so the odds against it go up.
    assert model.probA_[0] < 0 < model.probB_[0]
    if n_classes == 2:
        against = model.probB_ - model.probA_ * model.decision_function(X)
        assert_same(model.predict_proba(X)[:, 1], expit(against))


def test_a_precomputed_kernel_gives_the_same():
    X, y = data_for(MODEL, 60)
    model = BanachSVC(C=1, gamma=0.5, probability=True, tol=1e-10)
    X = X[np.argsort(X[:, 0])]  # The order in which the rows are dealt to folds.
    expected, gram = model.fit(X, y).predict_proba(X), rbf_kernel(X, gamma=0.5)
    model.set_params(kernel="precomputed").fit(gram, y)
    assert_same(model.predict_proba(gram), expected, 1e-5)


@pytest.mark.parametrize("params", [{"kernel": "auto"}, {"p": 1, "n_components": 64}])
def test_other_spaces(params):
    X, y, truth = draw(3, 600)
    model = clone(MODEL).set_params(**params).fit(X[:300], y[:300])
    loss = log_loss(y[300:], model.predict_proba(X[300:]))
    assert loss < 1.2 * log_loss(y[300:], truth[300:])


@pytest.mark.parametrize("scoring", [None, "neg_log_loss"])
def test_a_search_calibrates_its_winner(scoring):
    search = small_search(BanachSVCCV, ps=[2], kernel="rbf", probability=True)
    X, y = data_for(search, 60)
    search.set_params(scoring=scoring).fit(X, y)
    plain = BanachSVC(kernel="rbf", probability=True, **search.best_params_).fit(X, y)
    assert_same(search.predict_proba(X), plain.predict_proba(X), 1e-6)


def test_asking_after_the_fit_is_too_late():
    X, y = data_for(MODEL)
    model = BanachSVC(C=1, kernel="rbf").fit(X, y).set_params(probability=True)
    with pytest.raises(NotFittedError, match="probability=False"):
        model.predict_proba(X)
