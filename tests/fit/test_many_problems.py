"""Default fits of many classes, targets, strengths and rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.datasets import make_blobs, make_friedman1
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from sklearn_rkbs import BanachKernelRidge, BanachKernelRidgeCV, BanachSVC
from sklearn_rkbs._fit import calibration, choose
from sklearn_rkbs._fit.progress import Progress
from sklearn_rkbs._fit.read import read
from sklearn_rkbs._fit.solve import solve
from sklearn_rkbs._solver import methods, newton
from sklearn_rkbs.measures import _choice

X, Y = make_friedman1(2100, 5, noise=1, random_state=0)
BLOBS, LABELS = make_blobs(1200, 4, centers=4, cluster_std=3.0, random_state=1)


def kernel_of(model, X):
    measure = model.measure_
    terms = zip(measure.masses(), measure.embed(X), strict=True)
    return sum(weight * kernel.block(A, A) for weight, (kernel, A) in terms)


@pytest.mark.parametrize(("rows", "targets", "p"), [(300, 1, 1.5), (300, 7, 2)])
def test_a_large_job_takes_p_2_unless_p_is_given(rows, targets, p):
    y = Y[:rows, None] + X[:rows, :1] * np.arange(targets)
    assert BanachKernelRidge().fit(X[:rows], y).p_ == p
    assert BanachKernelRidge(p=1.5).fit(X[:rows], y).p_ == 1.5


@pytest.mark.parametrize("rows", [700, 2100])
def test_targets_that_share_a_summed_kernel_get_their_closed_form(rows):
    inputs, y, alphas = X[:rows], np.c_[Y, Y * X[:, 0], X[:, 1]][:rows], [0.1, 1, 0.02]
    kernel = BanachKernelRidge().fit(X[:200], Y[:200]).measure_
    model = BanachKernelRidge(
        alphas, kernel=kernel, p=2, fit_intercept=False, tol=1e-10
    )
    gram = kernel_of(model.fit(inputs, y), inputs)
    for k, alpha in enumerate(alphas):
        exact = np.linalg.solve(gram + alpha * np.eye(rows), y[:, k])
        assert_allclose(model.predict(inputs[:50])[:, k], gram[:50] @ exact, atol=1e-4)
        assert model.norm_[k] ** 2 == pytest.approx(exact @ gram @ exact, rel=1e-4)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("kernel", ["rbf", "learned"])
def test_many_targets_share_their_products_and_match_the_closed_form(
    kernel, fit_intercept, monkeypatch
):
    rng, alphas = np.random.default_rng(0), np.geomspace(0.02, 5, 6)
    y = np.c_[1e30 * Y, 1e-30 * Y, np.zeros(2100), np.sin(5 * X[:, :3])]
    weights = rng.uniform(0.5, 3, 2100)
    if kernel == "learned":
        kernel = BanachKernelRidge().fit(X[:200], Y[:200]).measure_
    model = BanachKernelRidge(alphas, kernel=kernel, p=2, fit_intercept=fit_intercept)
    monkeypatch.setattr(newton, "descend", None)  # No target may need steps of its own.
    model.set_params(tol=1e-5).fit(X, y, weights)
    assert (model.n_iter_ == 1).all()
    gram = kernel_of(model, X) + 1e6 * fit_intercept
    for k in (0, 1, 2, 5):
        exact = gram @ np.linalg.solve(gram + np.diag(alphas[k] / weights), y[:, k])
        assert_allclose(model.predict(X)[:, k], exact, atol=1e-3 * np.ptp(y[:, k]))


def test_the_default_search_narrows_on_many_rows_of_a_learned_kernel():
    search = BanachKernelRidgeCV(cv=2).fit(X[:520], Y[:520])
    alphas = search.cv_results_["param_alpha"]
    assert set(search.cv_results_["param_p"]) == {2}
    centre = BanachKernelRidge().fit(X[:520], Y[:520]).alpha_
    assert_allclose(alphas / centre, np.logspace(1, -1, 5))
    given = BanachKernelRidgeCV(3, ps=[1.5], cv=2).fit(X[:520], Y[:520]).cv_results_
    assert_allclose(given["param_alpha"] / centre, [10, 1, 0.1])


def test_the_largest_pair_decides_on_landmarks(monkeypatch):
    monkeypatch.setattr(_choice, "MANY_ROWS", 300)
    assert BanachSVC().fit(BLOBS[:400], LABELS[:400]).n_components_ is None
    monkeypatch.setattr(_choice, "_in_cells", lambda *_: None)
    assert BanachSVC().fit(BLOBS[:400], LABELS[:400] % 2).n_components_ > 0


@pytest.mark.parametrize("dense_rows", [0, 300])
def test_small_logistic_fits_agree_with_scikit_learn(monkeypatch, dense_rows):
    monkeypatch.setattr(methods, "_DENSE_ROWS", dense_rows)
    inputs, y = BLOBS[:80], LABELS[:80] % 2
    model = BanachSVC(C=3, kernel="precomputed", loss="log_loss", tol=1e-12)
    model.fit(inputs @ inputs.T, y)
    peer = LogisticRegression(alpha=1 / 3, solver="newton-cholesky", tol=1e-12).fit(
        inputs, y
    )
    values = model.decision_function(inputs @ inputs.T)
    assert_allclose(values, peer.decision_function(inputs), atol=1e-5)


def test_one_newton_step_gives_nearly_the_values_of_refits_without_each_row():
    inputs, y = BLOBS[:60], LABELS[:60] % 2
    model = BanachSVC(0.1, kernel="rbf", gamma=0.02, loss="log_loss", tol=1e-9)
    settings = model._settings()
    plan = choose.choose(read(model, settings, inputs, y, None), settings)
    (fit,), rows = solve(plan, Progress()).fits, plan.rows
    found = calibration._left_out(plan, plan.tasks[0], fit, np.ones(60))
    refitted = [
        model.fit(rows.X, rows.y[:, 0], np.arange(60) != j).decision_function(x[None])[
            0
        ]
        for j, x in enumerate(rows.X)
    ]
    fitted = model.fit(inputs, y).decision_function(rows.X)
    assert np.abs(found - refitted).mean() < 0.15 * np.abs(fitted - refitted).mean()


@pytest.mark.parametrize("factor", [0.01, 30])
def test_the_odds_of_many_classes_make_up_for_the_strength(factor):
    train, test = slice(400), slice(400, None)
    default = BanachSVC().fit(BLOBS[train], LABELS[train])
    model = BanachSVC(factor * default.alpha_).fit(BLOBS[train], LABELS[train])
    calibrated = log_loss(LABELS[test], model.predict_proba(BLOBS[test]))
    assert (-model.probA_[0] < 1) == (factor < 1)
    model.probA_ = -np.ones(6)
    assert calibrated < log_loss(LABELS[test], model.predict_proba(BLOBS[test]))


def test_few_rows_never_rule_a_class_out():
    X, y = make_blobs(90, centers=10 * np.eye(3), cluster_std=0.1, random_state=0)
    chances = BanachSVC(1e-9).fit(X, y).predict_proba(X)
    assert_allclose(chances.sum(axis=1), 1)
    assert chances.min() == pytest.approx(1 / (90 * 3 + 3), rel=0.01)
    pair = BanachSVC().fit(X, y > 0)
    assert_allclose(pair.predict_proba(X)[:, 1], expit(pair.decision_function(X)))


def test_verbose_shows_the_learning(capsys):
    BanachKernelRidge(verbose=1).fit(X[:200], Y[:200])
    assert "learning the measure: step 21/25\n" in capsys.readouterr().out
    BanachKernelRidge().fit(X[:200], Y[:200])
    assert capsys.readouterr().out == ""
