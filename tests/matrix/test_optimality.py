"""The three matrix estimators against cvxpy and closed forms."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import sqrtm
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel

from sklearn_rkbs import (
    BanachMetricLearner,
    BanachMultiTaskRegressor,
    BanachPairwiseRegressor,
)
from sklearn_rkbs.regularizers import Ivanov, Power
from sklearn_rkbs.representer import column_span, reduce_problem

# cvxpy's remarks on its own accuracy; a real error fails the comparison.
pytestmark = pytest.mark.filterwarnings("ignore:pnorm with|Solution may be inaccurate")

TOL = 1e-8
LOSSES = {
    "squared_error": ({}, cp.square),
    "absolute_error": ({}, cp.abs),
    "huber": ({"epsilon": 0.3}, lambda e: cp.huber(e, 0.3)),
    "epsilon_insensitive": ({"epsilon": 0.3}, lambda e: cp.pos(cp.abs(e) - 0.3)),
    "quantile": ({"quantile": 0.8}, lambda e: cp.maximum(0.8 * e, -0.2 * e)),
    "power": ({"power": 1.25}, lambda e: cp.abs(e) ** 1.25),
}
MARGIN_LOSSES = {
    "hinge": lambda m: cp.pos(1 - m),
    "squared_hinge": lambda m: cp.square(cp.pos(1 - m)),
    "log_loss": lambda m: cp.logistic(-m),
    "exponential": lambda m: cp.exp(-m),
}


def schatten(M, p):
    """Return a bound on the norm and its constraints, by weak majorisation."""
    if p in (1, 2):
        return cp.norm(M, "nuc" if p == 1 else "fro"), []
    rows, columns = M.shape
    both = cp.bmat([[np.zeros((rows, rows)), M], [M.T, np.zeros((columns, columns))]])
    sizes = cp.Variable(min(M.shape), nonneg=True)
    sums = [
        cp.lambda_sum_largest(both, k) <= cp.sum(sizes[:k])
        for k in range(1, sizes.size + 1)
    ]
    return cp.pnorm(sizes, p), [*sums, cp.diff(sizes) <= 0]


def minimum(objective, constraints):
    return cp.Problem(cp.Minimize(objective), constraints).solve(solver=cp.CLARABEL)


def assert_optimal(model, least):
    assert model.objective_ == pytest.approx(least, rel=1e-6)
    assert 0 <= model.dual_gap_ <= TOL * model.objective_


def tasks(n=14, d=4):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d)) + 1
    Y = np.outer(X[:, 0] - X[:, 1], [1, 2, -1]) + 0.5 * rng.normal(size=(n, 3)) + 3
    Y[rng.random(Y.shape) < 0.25] = np.nan
    return X, Y, rng.uniform(0.5, 2, n)


def task_problem(X, Y, weights, loss="squared_error", intercept=True):
    W, b = cp.Variable((X.shape[1], 3)), cp.Variable(3)
    i, t = np.nonzero(~np.isnan(Y))
    errors = Y[i, t] - (X @ W)[i, t] - intercept * b[t]
    return W, b, weights[i] @ LOSSES[loss][1](errors)


@pytest.mark.parametrize(
    ("p", "loss"),
    [(p, "squared_error") for p in (1.05, 2, 4, 20)]
    + [(p, loss) for p in (1, 1.5) for loss in LOSSES],
)
def test_multi_task_losses_and_exponents(p, loss):
    X, Y, weights = tasks()
    model = BanachMultiTaskRegressor(0.7, p=p, loss=loss, tol=TOL, **LOSSES[loss][0])
    model.fit(X, Y, weights)
    W, b, error = task_problem(X, Y, weights, loss)
    norm, constraints = schatten(W, p)
    assert_optimal(model, minimum(error + 0.7 * norm**2, constraints))

    W.value, b.value = model.coef_.T, model.intercept_
    sizes = np.linalg.svd(model.coef_, compute_uv=False)
    assert model.norm_ == pytest.approx(np.linalg.norm(sizes, p))
    assert model.objective_ == pytest.approx(error.value + 0.7 * model.norm_**2)
    assert_allclose(model.predict(X), X @ model.coef_.T + model.intercept_)


@pytest.mark.parametrize("regularizer", ["linear", Power(3), Ivanov(1.5)])
@pytest.mark.parametrize("p", [1, 1.5])
def test_multi_task_regularizers(regularizer, p):
    X, Y, weights = tasks()
    model = BanachMultiTaskRegressor(4.0, p=p, regularizer=regularizer, tol=TOL)
    W, _, error = task_problem(X, Y, weights)
    norm, constraints = schatten(W, p)
    if isinstance(regularizer, Ivanov):
        least = minimum(error, [*constraints, norm <= 1.5])
    else:
        exponent = 1 if regularizer == "linear" else 3
        least = minimum(error + 4 * norm**exponent, constraints)
    assert_optimal(model.fit(X, Y, weights), least)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("loss", ["squared_error", "absolute_error"])
@pytest.mark.parametrize(
    "given",
    [
        "shared_mean",
        np.eye(3) - 1 / 3,
        np.random.default_rng(0).normal(size=(3, 5)),
        [[1], [-1], [0]],
    ],
)
def test_task_matrix(given, loss, intercept):
    X, Y, weights = tasks()
    X = np.c_[X, X[:, 0] + X[:, 1], np.ones(len(X))]
    model = BanachMultiTaskRegressor(
        0.7, p=1, task_matrix=given, loss=loss, fit_intercept=intercept, tol=TOL
    ).fit(X, Y, weights)
    W, b, error = task_problem(X, Y, weights, loss, intercept)
    objective = error + 0.7 * cp.normNuc(W @ model.task_matrix_) ** 2
    assert_optimal(model, minimum(objective, []))
    W.value, b.value = model.coef_.T, model.intercept_
    assert model.objective_ == pytest.approx(objective.value)


def test_multi_task_kernel():
    X, Y, weights = tasks(n=9)
    model = BanachMultiTaskRegressor(0.2, p=1, kernel="rbf", gamma=0.3, tol=TOL)
    root = sqrtm(rbf_kernel(X, gamma=0.3))
    W, b, error = task_problem(root, Y, weights)
    assert_optimal(
        model.fit(X, Y, weights), minimum(error + 0.2 * cp.normNuc(W) ** 2, [])
    )
    between = rbf_kernel(X + 0.3, X, gamma=0.3)
    expected = between @ np.linalg.solve(root, W.value) + b.value
    assert_allclose(model.predict(X + 0.3), expected, atol=1e-3)


def test_multi_task_at_p_2_is_kernel_ridge():
    X, Y, weights = tasks()
    Y, kernel = np.nan_to_num(Y), {"kernel": "rbf", "gamma": 0.3}
    model = BanachMultiTaskRegressor(0.2, p=2, fit_intercept=False, tol=TOL, **kernel)
    peer = KernelRidge(0.2, **kernel).fit(X, Y, weights)
    assert_allclose(model.fit(X, Y, weights).dual_coef_, peer.dual_coef_, atol=1e-6)


@pytest.mark.parametrize("p", [1, 1.5, 3])
def test_multi_task_solution_is_in_the_representer_subspace(p):
    X, Y, weights = tasks(n=5, d=9)
    model = BanachMultiTaskRegressor(0.7, p=p, fit_intercept=False, tol=TOL)
    W, _, error = task_problem(X, Y, weights, intercept=False)
    norm, constraints = schatten(W, p)
    least = minimum(error + 0.7 * norm**2, constraints)
    assert_optimal(model.fit(X, Y, weights), least)

    data = [np.outer(X[i], np.eye(3)[t]) for i, t in np.argwhere(~np.isnan(Y))]
    reduction = reduce_problem(column_span(), data)
    assert len(reduction.basis) < model.coef_.size
    coordinates = np.tensordot(reduction.basis, model.coef_.T)
    assert_allclose(reduction.expand(coordinates), model.coef_.T, atol=1e-10)


def test_multi_task_interpolates_with_least_norm():
    X, Y, _ = tasks(n=5, d=9)
    model = BanachMultiTaskRegressor(0, p=1, fit_intercept=False, tol=TOL).fit(X, Y)
    W, (i, t) = cp.Variable((9, 3)), np.nonzero(~np.isnan(Y))
    assert_optimal(model, minimum(cp.normNuc(W), [(X @ W)[i, t] == Y[i, t]]) ** 2)
    assert_allclose(model.predict(X)[i, t], Y[i, t], atol=1e-6)


def margins(model, points, Z, signs=None, b=0):
    def distance(i, j):
        steps = points[i] - points[j]
        return cp.sum(cp.multiply(steps @ Z, steps), axis=1)

    x, *others = model.constraints_.T
    if signs is None:
        return distance(x, others[1]) - distance(x, others[0])
    return cp.multiply(signs, b - distance(x, others[0]))


def classes(n=16, d=3):
    X = np.random.default_rng(0).normal(size=(n, d))
    return X, X[:, 0] + 0.5 * X[:, 1] ** 2 > 0.3


@pytest.mark.parametrize(
    ("p", "loss"),
    [(p, "squared_hinge") for p in (2, 4)]
    + [(p, loss) for p in (1, 1.5) for loss in MARGIN_LOSSES],
)
def test_metric_from_labels(p, loss):
    X, y = classes()
    R = np.random.default_rng(1).normal(size=(3, 4))
    model = BanachMetricLearner(0.3, p=p, loss=loss, penalty_matrix=R, tol=TOL).fit(
        X, y
    )
    x, own, other = model.constraints_.T
    assert ((y[x] == y[own]) & (y[x] != y[other]) & (x != own)).all()

    Z = cp.Variable((3, 3), PSD=True)
    error = model.constraint_weights_ @ MARGIN_LOSSES[loss](margins(model, X, Z))
    norm, constraints = schatten(R.T @ Z @ R, p)
    assert_optimal(model, minimum(error + 0.3 * norm**2, constraints))
    Z.value = model.components_.T @ model.components_
    assert model.objective_ == pytest.approx(error.value + 0.3 * model.norm_**2)
    eigenvalues = np.linalg.eigvalsh(R.T @ Z.value @ R)[::-1]
    assert_allclose(model.eigenvalues_, eigenvalues[: model.rank_], atol=1e-10)


@pytest.mark.parametrize(("kernel", "d"), [("linear", 3), ("linear", 12), ("rbf", 3)])
@pytest.mark.parametrize("loss", ["hinge", "log_loss"])
def test_metric_from_pairs(kernel, d, loss):
    X, y = classes(9, d)
    pairs = np.transpose(np.triu_indices(9, 1))
    same = y[pairs[:, 0]] == y[pairs[:, 1]]
    model = BanachMetricLearner(
        0.3, p=1, loss=loss, regularizer="linear", penalty_matrix=None, tol=TOL
    ).set_params(kernel=kernel, gamma="scale" if kernel == "linear" else 0.3)
    model.fit(X, similar=pairs[same], dissimilar=pairs[~same])

    points = X if kernel == "linear" else sqrtm(rbf_kernel(X, gamma=0.3))
    Z, b = cp.Variable((points.shape[1],) * 2, PSD=True), cp.Variable()
    signs = np.repeat([1, -1], [same.sum(), (~same).sum()])
    error = cp.sum(MARGIN_LOSSES[loss](margins(model, points, Z, signs, b)))
    assert_optimal(model, minimum(error + 0.3 * cp.trace(Z), []))

    embedded, identity = model.transform(X), np.eye(model.rank_)
    fitted = margins(model, embedded, identity, signs, model.threshold_)
    error = cp.sum(MARGIN_LOSSES[loss](fitted)).value
    assert model.objective_ == pytest.approx(error + 0.3 * model.norm_)


def test_metric_is_in_the_representer_subspace():
    X, y = classes(8, 15)
    model = BanachMetricLearner(0.3, p=1.5, penalty_matrix=None).fit(X, y)
    projection = np.linalg.pinv(X) @ X
    assert model.rank_ > 0
    assert_allclose(model.components_ @ projection, model.components_, atol=1e-10)


def table():
    """Return cells of a 5 x 4 table whose last row and column are never observed."""
    rng = np.random.default_rng(0)
    Kr, Kc = (rbf_kernel(rng.normal(size=(n, 3)), gamma=0.3) for n in (5, 4))
    X = np.c_[rng.integers(4, size=14), rng.integers(3, size=14)]
    return X, X[:, 0] * (X[:, 1] - 1) + rng.normal(size=14), Kr, Kc


def all_cells(model):
    return model.predict(np.argwhere(np.ones((5, 4)))).reshape(5, 4)


@pytest.mark.parametrize("loss", ["squared_error", "quantile"])
@pytest.mark.parametrize("kernels", ["both", "rows", "none"])
@pytest.mark.parametrize("p", [1, 1.5, 4, "two_sided"])
def test_pairwise(p, kernels, loss):
    X, y, Kr, Kc = table()
    model = BanachPairwiseRegressor(
        0.1,
        row_kernel=None if kernels == "none" else Kr,
        column_kernel=Kc if kernels == "both" else None,
        loss=loss,
        tol=TOL,
        **{"penalty" if p == "two_sided" else "p": p},
        **LOSSES[loss][0],
    ).fit(X, y)
    Q = np.eye(5) if kernels == "none" else np.linalg.inv(sqrtm(Kr))
    R = np.linalg.inv(sqrtm(Kc)) if kernels == "both" else np.eye(4)
    F, b = cp.Variable((5, 4)), cp.Variable()
    if p == "two_sided":
        norm, constraints = cp.norm(Q @ F, "fro") + cp.norm(F @ R, "fro"), []
    else:
        norm, constraints = schatten(Q @ F @ R, p)
    error = cp.sum(LOSSES[loss][1](y - F[X[:, 0], X[:, 1]] - b))
    assert_optimal(model, minimum(error + 0.1 * norm**2, constraints))
    if loss == "squared_error":
        assert_allclose(all_cells(model), F.value + b.value, atol=5e-3)


def test_pairwise_at_p_2_is_kronecker_ridge():
    X, y, Kr, Kc = table()
    model = BanachPairwiseRegressor(
        0.1, p=2, row_kernel=Kr, column_kernel=Kc, fit_intercept=False, tol=TOL
    ).fit(X, y)
    K, cells = np.kron(Kr, Kc), X @ [4, 1]
    peer = KernelRidge(0.1, kernel="precomputed").fit(K[np.ix_(cells, cells)], y)
    assert_allclose(all_cells(model).ravel(), peer.predict(K[:, cells]), atol=1e-7)
    assert_allclose(model.dual_coef_, peer.dual_coef_, atol=1e-6)


def test_two_sided_penalty_leaves_the_subspace_of_example_4_3():
    K = np.linalg.inv([[2, 1], [1, 2]])
    model = BanachPairwiseRegressor(
        0, row_kernel=K, column_kernel=K, penalty="two_sided", fit_intercept=False
    ).set_params(tol=1e-10)
    model.fit([[0, 0]], [1.0])
    F = model.row_factors_ @ model.column_factors_.T
    assert_allclose(F, np.array([[7, -2], [-2, 1]]) / 7, atol=1e-5)
