"""The problem written out for cvxpy, sharing no code with the package."""

import cvxpy as cp
import numpy as np
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern

from sklearn_rkbs import BanachRegressor, BanachSVC
from sklearn_rkbs.measures import Bands, Nodes
from sklearn_rkbs.regularizers import Ivanov, Power

REGRESSION = {
    "epsilon_insensitive": lambda e: cp.pos(cp.abs(e) - 0.2),
    "squared_error": cp.square,
    "absolute_error": cp.abs,
    "huber": lambda e: cp.huber(e, 0.2),
    "quantile": lambda e: cp.maximum(0.8 * e, -0.2 * e),
    "power": lambda e: cp.power(cp.abs(e), 1.25),
}
CLASSIFICATION = {
    "hinge": lambda m: cp.pos(1 - m),
    "squared_hinge": lambda m: cp.square(cp.pos(1 - m)),
    "log_loss": lambda m: cp.logistic(-m),
    "exponential": lambda m: cp.exp(-m),
}
LOSSES = [*REGRESSION, *CLASSIFICATION]
LOSS_PARAMETERS = {
    "epsilon_insensitive": {"epsilon": 0.2},
    "huber": {"epsilon": 0.2},
    "quantile": {"quantile": 0.8},
    "power": {"power": 1.25},
}


def make_data(loss, n=24, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    y = np.sin(2 * X[:, 0]) + 0.5 * X[:, 1] + 0.3 + 0.3 * rng.normal(size=n)
    return X, np.sign(y) if loss in CLASSIFICATION else y, rng.uniform(0.5, 2, n)


def make_measure(kind):
    rng = np.random.default_rng(1)
    if kind == "nodes":
        return Nodes(rng.normal(size=(8, 3)), rng.uniform(0.5, 2, 8))
    if kind == "bands":
        return Bands([RBF(1.0), Matern(2.0, nu=0.5), DotProduct(0.0)], [3, 2, 1])
    return kind


def make_estimator(loss, alpha, **parameters):
    estimator = BanachSVC if loss in CLASSIFICATION else BanachRegressor
    return estimator(alpha, loss=loss, **LOSS_PARAMETERS.get(loss, {}), **parameters)


def component_features(measure, X):
    """Return the weights w_k, and matrices F_k with K_k = F_k F_k'."""
    if isinstance(measure, str):
        return np.ones(X.shape[1]), [column[:, None] for column in X.T]
    weights = np.asarray(measure.weights) / np.sum(measure.weights)
    if isinstance(measure, Nodes):
        phases = np.asarray(measure.frequencies) @ X.T
        return weights, [np.column_stack([np.cos(t), np.sin(t)]) for t in phases]
    features = []
    for kernel in measure.kernels:
        values, vectors = np.linalg.eigh(kernel(X, X))
        kept = values > 1e-12 * values.max()
        features.append(vectors[:, kept] * np.sqrt(values[kept]))
    return weights, features


def total_loss(loss, y, z, weights):
    """Return the loss of predictions z, a cvxpy expression."""
    if loss in REGRESSION:
        return weights @ REGRESSION[loss](y - z)
    return weights @ CLASSIFICATION[loss](cp.multiply(y, z))


def least_objective(
    X, y, s, *, loss, kernel, p, alpha, regularizer="squared", fit_intercept=True
):
    """Return the minimum over g_k and b, with f = sum_k w_k g_k."""
    weights, features = component_features(kernel, X)
    parts = [cp.Variable(F.shape[1]) for F in features]
    z = sum(w * F @ g for w, F, g in zip(weights, features, parts, strict=True))
    z = z + cp.Variable() if fit_intercept else z
    sizes, norm = cp.Variable(len(parts)), cp.Variable(nonneg=True)
    constraints = [cp.norm(g) <= sizes[k] for k, g in enumerate(parts)]
    constraints.append(cp.pnorm(cp.multiply(weights ** (1 / p), sizes), p) <= norm)
    if isinstance(regularizer, Ivanov):
        constraints.append(norm <= regularizer.radius)
        penalty = 0
    elif isinstance(regularizer, Power):
        penalty = norm**regularizer.exponent
    else:
        penalty = {"squared": norm**2, "linear": norm}[regularizer]
    objective = cp.Minimize(total_loss(loss, y, z, s) + alpha * penalty)
    problem = cp.Problem(objective, constraints)
    try:
        return problem.solve("CLARABEL", max_step_fraction=0.9)
    except cp.SolverError:  # Shorter steps get Clarabel past its rare stalls.
        return problem.solve("CLARABEL", max_step_fraction=0.7)


def outputs(model, X):
    """Return f + b."""
    return getattr(model, "decision_function", model.predict)(X)


def coefficients(model, n_samples):
    """Return c for every training row of a model with one problem."""
    if not hasattr(model, "support_"):
        return model.dual_coef_
    c = np.zeros(n_samples)
    c[model.support_] = model.dual_coef_[0]
    return c
