"""Against general solvers of the same problem on the same nodes."""

from functools import partial

import cvxpy as cp
import numpy as np
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from benchmarks import tables
from benchmarks.speed.timing import Comparison, check_objective, standardised, timed
from sklearn_rkbs import BanachKernelRidge, BanachSVC
from sklearn_rkbs.measures import Nodes


def gaussian_nodes(count, X):
    frequencies = np.random.default_rng(0).normal(size=(count, X.shape[1]))
    return Nodes(frequencies * (2 / X.shape[1]) ** 0.5)


def features(nodes, X):
    phases = X @ nodes.frequencies.T
    return np.cos(phases), np.sin(phases)


def _cvxpy(X, y, nodes, p, alpha, hinge):
    cosines, sines = features(nodes, X)
    m = cosines.shape[1]
    g, z = cp.Variable((2, m)), cp.Variable(len(y))
    loss = cp.sum(cp.pos(1 - cp.multiply(y, z))) if hinge else cp.sum_squares(z - y)
    # g stands for w_k g_k, which keeps the constraint matrix well scaled.
    norm = cp.pnorm(cp.norm(g, axis=0), p) * m ** (1 - 1 / p)
    link = [z == cosines @ g[0] + sines @ g[1] + cp.Variable()]
    problem = cp.Problem(cp.Minimize(loss + alpha * norm**2), link)
    return problem.solve("CLARABEL", tol_gap_rel=1e-6, tol_gap_abs=1e-6, tol_feas=1e-6)


def cvxpy():
    comparison = Comparison("cvxpy with Clarabel")
    for name in ("quakes", "compactiv", "magic"):
        X, y = standardised(name, 1000)
        hinge, nodes = not tables.is_regression(name), gaussian_nodes(512, X)
        estimator = BanachSVC if hinge else BanachKernelRidge
        y = 2.0 * y - 1 if hinge else y
        for p in (1.125, 1.5):
            model = estimator(0.1, kernel=nodes, p=p, tol=1e-6).fit(X, y)
            peer, objective = timed(partial(_cvxpy, X, y, nodes, p, 0.1, hinge))
            check_objective(model.objective_, objective)
            comparison.add(f"{name} p={p}", timed(partial(model.fit, X, y))[0], peer)
    comparison.close()


def _lbfgs(X, y, nodes, p, alpha):
    """Descend the dual until its own gap is 1e-4 of the objective."""
    F, q, last = np.hstack(features(nodes, X)), p / (p - 1), {}

    def dual(a):
        lifted = (a @ F).reshape(2, -1)
        sizes = np.hypot(*lifted)
        norm = sizes.max() * np.mean((sizes / sizes.max()) ** q) ** (1 / q)
        values = F @ (lifted * (sizes / norm) ** (q - 2) / len(sizes)).ravel()
        gradient, penalty = a / 2 - y + values / (2 * alpha), norm**2 / (4 * alpha)
        last["objective"] = np.sum((y - values / (2 * alpha)) ** 2) + penalty
        last["gap"] = gradient @ gradient
        return a @ a / 4 - a @ y + penalty, gradient

    def stop(intermediate_result):
        if last["gap"] <= 1e-4 * last["objective"]:
            raise StopIteration

    options = {"ftol": 0, "gtol": 0, "maxiter": 20_000, "maxfun": 40_000}
    minimize(
        dual, 1e-3 * y, jac=True, method="L-BFGS-B", callback=stop, options=options
    )
    return last["objective"]


def lbfgs():
    comparison = Comparison("L-BFGS-B")
    for name in ("compactiv", "winequality_white"):
        X, y = standardised(name, 2000)
        nodes = gaussian_nodes(1024, X)
        for p in (1.1, 1.5, 4):
            for alpha in (0.01, 1.0):
                model = BanachKernelRidge(alpha, kernel=nodes, p=p, fit_intercept=False)
                ours = timed(partial(model.fit, X, y))[0]
                # On two threads SciPy's and NumPy's pools fight, which slows the peer.
                with threadpool_limits(1):
                    peer, objective = timed(partial(_lbfgs, X, y, nodes, p, alpha))
                check_objective(model.objective_, objective)
                comparison.add(f"{name} p={p} alpha={alpha}", ours, peer)
    comparison.close()


def _group_lasso(X, y, nodes, alpha, tol):
    from skglm import GroupLasso

    F = np.asfortranarray(np.stack(features(nodes, X), axis=2).reshape(len(y), -1))
    model = GroupLasso(2, alpha / (2 * len(y)), tol=tol, fit_intercept=False).fit(F, y)
    norm = np.hypot(*model.coef_.reshape(-1, 2).T).sum()
    return np.sum((y - F @ model.coef_) ** 2) + alpha * norm


def skglm():
    comparison = Comparison("skglm's group lasso")
    # The solver was tuned on the first two tables only.
    for name in ("compactiv", "ccpp", "winequality_white", "puma32h"):
        X, y = standardised(name, 2000)
        nodes = gaussian_nodes(1024, X)
        vanishing = 2 * np.hypot(*(y @ F for F in features(nodes, X))).max()
        for share in (0.1, 0.01):
            alpha = share * vanishing
            model = BanachKernelRidge(
                alpha, kernel=nodes, p=1, regularizer="linear", fit_intercept=False
            )
            ours = timed(partial(model.fit, X, y))[0]
            # The peer gets the loosest tolerance that reaches our objective to 1e-4.
            for tol in 10.0 ** -np.arange(2, 9, 0.5):
                run = partial(_group_lasso, X, y, nodes, alpha, tol)
                if run() <= model.objective_ * (1 + 1e-4):
                    break
            peer, objective = timed(run)
            check_objective(model.objective_, objective)
            comparison.add(f"{name} alpha={share} of the vanishing one", ours, peer)
    comparison.close()
