"""The results of Zhang and Zhang (2012), by their equation numbers."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import (
    coefficients,
    component_features,
    make_data,
    make_estimator,
    make_measure,
    outputs,
)
from scipy.optimize import minimize, root
from scipy.special import expit
from sklearn.metrics.pairwise import rbf_kernel

from sklearn_rkbs import BanachKernelRidge, BanachSVC
from sklearn_rkbs.regularizers import Power

NODES = make_measure("nodes")
EXACT = {"fit_intercept": False, "tol": 1e-13}
SLOPES = {
    "squared_error": lambda z, y: 2 * (z - y),
    "log_loss": lambda z, y: -y * expit(-y * z),
    "exponential": lambda z, y: -y * np.exp(-y * z),
}


def from_dual(c, X, queries, p):
    """Return f(queries) and its norm, where f* = sum_j c_j G(x_j, .)*.

    This is the paper's own construction in L^p of the symmetrised measure.
    """
    t = np.vstack([NODES.frequencies, -NODES.frequencies])
    mu, q = np.tile(NODES.weights, 2) / (2 * NODES.weights.sum()), p / (p - 1)
    v = np.exp(-1j * t @ X.T) @ c
    norm = (mu @ np.abs(v) ** q) ** (1 / q)
    u = v * (np.abs(v) / norm) ** (q - 2)
    return (np.exp(1j * queries @ t.T) @ (mu * u)).real, norm


@pytest.mark.parametrize("p", [1.1, 1.5, 2, 4])
@pytest.mark.parametrize("loss", ["squared_error", "quantile", "hinge", "log_loss"])
def test_representer_form_12(loss, p):
    X, y, s = make_data(loss)
    model = make_estimator(loss, 0.3, kernel=NODES, p=p).fit(X, y, s)
    values, norm = from_dual(coefficients(model, len(y)), X, X + 0.5, p)
    assert_allclose(outputs(model, X + 0.5), values + model.intercept_, atol=1e-9)
    assert model.norm_ == pytest.approx(norm)


@pytest.mark.parametrize("p", [1.5, 3])
def test_dual_coef_minimises_23(p):
    X, y, _ = make_data("squared_error", n=8)

    def objective(c):
        values, norm = from_dual(c, X, X, p)
        return np.sum((values - y) ** 2) + 0.3 * norm**2

    model = BanachKernelRidge(0.3, kernel=NODES, p=p, **EXACT).fit(X, y)
    assert objective(model.dual_coef_) == pytest.approx(model.objective_)
    starts = np.random.default_rng(0).normal(size=(4, 8))
    found = min(minimize(objective, start).fun for start in starts)
    assert found == pytest.approx(model.objective_, rel=1e-6)
    assert found >= model.objective_ - 1e-10


@pytest.mark.parametrize("regularizer", ["squared", "linear", "log"])
@pytest.mark.parametrize("p", [1, 1.5, 4])
def test_hinge_solution_lies_in_the_cone_of_proposition_7(p, regularizer):
    X, y, _ = make_data("hinge")
    model = BanachSVC(0.3, kernel=NODES, p=p, regularizer=regularizer).fit(X, y)
    signed = y * coefficients(model, len(y))
    assert signed.min() == 0 < signed.max()


@pytest.mark.parametrize("exponent", [1, 2, 3])
@pytest.mark.parametrize("p", [1.2, 2, 4])
@pytest.mark.parametrize("loss", SLOPES)
def test_characterization_equations_30_and_38(loss, p, exponent):
    X, y, s = make_data(loss)
    model = make_estimator(loss, 0.5, kernel=NODES, p=p, regularizer=Power(exponent))
    c = coefficients(model.set_params(**EXACT).fit(X, y, s), len(y))
    values, norm = from_dual(c, X, X, p)
    residual = s * SLOPES[loss](values, y) + 0.5 * exponent * norm ** (exponent - 2) * c
    assert_allclose(residual, 0, atol=1e-5)
    assert from_dual(residual, X, X, p)[1] < 1e-5


@pytest.mark.parametrize("p", [1, 1.5, 2, 4])
@pytest.mark.parametrize("loss", SLOPES)
def test_zero_solution_on_both_sides_of_31(loss, p):
    X, y, s = make_data(loss)
    weights, features = component_features(NODES, X)
    sizes = np.array([np.linalg.norm(s * SLOPES[loss](0, y) @ F) for F in features])
    q = p / (p - 1) if p > 1 else None
    threshold = (weights @ sizes**q) ** (1 / q) if q else sizes.max()
    settings = {
        "kernel": NODES,
        "p": p,
        "regularizer": "linear",
        "fit_intercept": False,
    }
    above = make_estimator(loss, 1.001 * threshold, **settings).fit(X, y, s)
    below = make_estimator(loss, 0.999 * threshold, **settings).fit(X, y, s)
    assert above.norm_ == 0
    assert not outputs(above, X).any()
    assert below.norm_ > 0


def test_linear_system_27_at_p_2():
    X, y, _ = make_data("squared_error")
    model = BanachKernelRidge(0.3, gamma=0.7, fit_intercept=False).fit(X, y)
    assert_allclose(model.dual_coef_ @ (0.3 * np.eye(24) + rbf_kernel(X, gamma=0.7)), y)


@pytest.mark.parametrize(
    ("kernel", "transform", "n_features", "final_error"),
    [
        ("rbf", lambda u: np.exp(-0.5 * (u**2).sum(-1)), 1, 1e-6),
        ("rbf", lambda u: np.exp(-0.5 * (u**2).sum(-1)), 2, 1e-3),
        ("rbf", lambda u: np.exp(-0.5 * (u**2).sum(-1)), 3, 1e-2),
        ("sinc", lambda u: np.sinc(0.5 * u / np.pi).prod(-1), 1, 1e-6),
        ("laplacian", lambda u: np.exp(-0.5 * np.abs(u).sum(-1)), 1, 1e-2),
    ],
)
def test_nodes_converge_to_the_polynomial_system_at_q_4(
    kernel, transform, n_features, final_error
):
    X, y, _ = make_data("squared_error", n=6)
    X = X[:, :n_features]
    indices = np.array(list(itertools.product(range(6), repeat=4))).T
    i, j, k, m = X[indices]
    tensor = transform(i - j + k - m).reshape(6, 6, 6, 6)

    def values(c):
        cubic = tensor @ c @ c @ c
        return cubic / np.sqrt(cubic @ c)

    exact = root(lambda c: values(c) + 0.2 * c - y, y, tol=1e-13).x
    assert_allclose(values(exact) + 0.2 * exact, y, atol=1e-9)
    errors = []
    for count in (16, 256, 8192):
        model = BanachKernelRidge(0.2, kernel=kernel, gamma=0.5, p=4 / 3, **EXACT)
        model.set_params(n_components=count).fit(X, y)
        errors.append(np.abs(model.predict(X) - values(exact)).max())
    assert errors[2] < errors[1] < errors[0]
    assert errors[2] < final_error
