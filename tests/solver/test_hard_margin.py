"""``C=np.inf``: the least norm at a loss of 0."""

import cvxpy as cp
import numpy as np
import pytest
from models import assert_same
from sklearn.datasets import load_iris
from sklearn.svm import SVC

from sklearn_rkbs import BanachRegressor, BanachSVC, regularization_path

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 4))
SIGNAL = X @ [2, -1, 0.3, 0] + 0.5
SIGNS, TARGETS = np.sign(SIGNAL), SIGNAL + RNG.uniform(-0.3, 0.3, 40)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("p", [1, 1.5, 2])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "epsilon_insensitive"])
def test_the_constraints_hold_and_the_gap_brackets_the_optimum(loss, p, fit_intercept):
    inputs = X if fit_intercept else np.column_stack([X, np.ones(len(X))])
    settings = {"kernel": "linear", "p": p, "fit_intercept": fit_intercept}
    w, b = cp.Variable(inputs.shape[1]), cp.Variable() if fit_intercept else 0
    if loss == "epsilon_insensitive":
        model, y = BanachRegressor(C=np.inf, epsilon=0.4, **settings), TARGETS
        assert np.abs(model.fit(inputs, y).predict(inputs) - y).max() <= 0.4
        constraint = cp.abs(inputs @ w + b - y) <= 0.4
    else:
        model, y = BanachSVC(C=np.inf, loss=loss, **settings), SIGNS
        assert (y * model.fit(inputs, y).decision_function(inputs)).min() >= 1
        constraint = cp.multiply(y, inputs @ w + b) >= 1
    least = cp.Problem(cp.Minimize(cp.pnorm(w, p)), [constraint]).solve("CLARABEL") ** 2
    assert model.alpha_ == 0
    assert model.objective_ == pytest.approx(np.linalg.norm(model.coef_[0], p) ** 2)
    assert model.objective_ - model.dual_gap_ <= least * (1 + 1e-6)
    assert least * (1 - 1e-6) <= model.objective_ <= least * (1 + model.tol)
    assert model.characterization_residual(inputs, y) < 1e-2


def test_several_classes_agree_with_svc():
    inputs, y = load_iris(return_X_y=True)
    settings = {"C": np.inf, "gamma": 2, "tol": 1e-8, "decision_function_shape": "ovo"}
    ours, theirs = (cls(**settings).fit(inputs, y) for cls in (BanachSVC, SVC))
    assert_same(ours.decision_function(inputs), theirs.decision_function(inputs), 1e-4)


def test_it_is_the_end_of_the_path():
    weak, hard = regularization_path(BanachSVC(gamma=1), X, SIGNS, alphas=[1e-6, 0])
    assert_same(hard.decision_function(X), weak.decision_function(X), 1e-2)


def test_a_tube_that_holds_a_constant_gives_one():
    model = BanachRegressor(C=np.inf, gamma=1, epsilon=100).fit(X, TARGETS)
    assert model.norm_ == 0


@pytest.mark.parametrize("params", [{"epsilon": 0}, {"loss": "absolute_error"}])
def test_without_a_tube_it_interpolates(params):
    model = BanachRegressor(C=np.inf, gamma=1, **params).fit(X, TARGETS)
    assert_same(model.predict(X), TARGETS, 1e-6)


def test_data_that_admits_no_solution_is_refused():
    with pytest.raises(ValueError, match="not separable"):
        BanachSVC(C=np.inf, kernel="linear").fit(X, X[:, 0] * X[:, 1] > 0)
    with pytest.raises(ValueError, match="not separable"):
        BanachSVC(C=np.inf, gamma=1).fit([*X, X[0]], [*SIGNS, -SIGNS[0]])
    with pytest.raises(ValueError, match=r"within epsilon=0\.1 of every target"):
        BanachRegressor(C=np.inf, gamma=1, epsilon=0.1).fit([[0], [0], [1]], [0, 1, 2])
    with pytest.raises(ValueError, match="never reaches"):
        BanachSVC(C=np.inf, loss="log_loss").fit(X, SIGNS)
