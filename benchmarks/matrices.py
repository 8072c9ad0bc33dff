"""The matrix estimators against their peers, in CPU seconds on one thread.

    python -m benchmarks.matrices [--school school.npz] [--davis davis.npz] [--full]

``school.npz`` holds ``X``, ``y``, ``task`` and the mask ``test``; ``davis.npz`` holds
``affinity``, ``drug_similarity``, ``target_similarity`` and the mask ``test``.
doc/matrices.rst says where both come from. School's constant column is dropped, the
others are standardised, and its test rows are ``default_rng(0).random(n) < 0.25``.
"""

import argparse

import cvxpy as cp
import numpy as np
from sklearn.linear_model import RidgeCV
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import KNeighborsClassifier, NeighborhoodComponentsAnalysis
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from benchmarks import tables
from benchmarks.clock import cpu_timed
from sklearn_rkbs import (
    BanachMetricLearner,
    BanachMultiTaskRegressor,
    BanachPairwiseRegressor,
)

METRIC_TABLES = ("magic", "spambase", "phoneme", "satimage", "letter")
METRIC_ROWS = 2000
NOISE_COLUMNS = 20


def school(path):
    data = np.load(path)
    y, task, test = data["y"], data["task"], data["test"]
    X = StandardScaler().fit(data["X"][~test]).transform(data["X"])
    member = task[:, None] == np.arange(task.max() + 1)
    Y = np.where(member, y[:, None], np.nan)

    def report(name, predicted, seconds):
        error = np.sqrt(np.mean((predicted - y[test]) ** 2))
        print(f"  {name:42}{error:8.3f}{seconds:8.2f}")

    print(f"{'School':44}{'RMSE':>8}{'seconds':>8}")
    pooled = np.c_[X, member]
    ridge = RidgeCV(np.geomspace(1e-2, 1e3, 11))
    seconds, ridge = cpu_timed(ridge.fit, pooled[~test], y[~test])
    report(
        "RidgeCV, pooled, a column for each school",
        ridge.predict(pooled[test]),
        seconds,
    )
    for settings in [{}, {"p": 1}, {"p": 2}, {"task_matrix": None}]:
        model = BanachMultiTaskRegressor(**settings)
        seconds, _ = cpu_timed(model.fit, X[~test], Y[~test])
        report(
            str(settings or "defaults"), model.predict(X[test])[member[test]], seconds
        )


def davis(path):
    data = np.load(path)
    affinity, test = data["affinity"], data["test"]
    print(f"{'Davis':44}{'MSE':>8}{'seconds':>8}")
    for settings in [{}, {"p": 1}, {"p": 1.2}, {"p": 2}, {"penalty": "two_sided"}]:
        model = BanachPairwiseRegressor(
            row_kernel=data["drug_similarity"],
            column_kernel=data["target_similarity"],
            **settings,
        )
        seconds, _ = cpu_timed(model.fit, np.argwhere(~test), affinity[~test])
        error = np.mean((model.predict(np.argwhere(test)) - affinity[test]) ** 2)
        print(f"  {settings or 'defaults'!s:42}{error:8.4f}{seconds:8.2f}")


def multi_task_problem(rng, n=500, d=60, count=50):
    X = rng.normal(size=(n, d))
    Y = X @ rng.normal(size=(d, 3)) @ rng.normal(size=(3, count)) / d**0.5
    Y += rng.normal(size=Y.shape)
    Y[rng.random(Y.shape) < 0.7] = np.nan
    W, b, (i, t) = cp.Variable((d, count)), cp.Variable(count), np.nonzero(~np.isnan(Y))
    objective = cp.sum_squares(Y[i, t] - (X @ W)[i, t] - b[t]) + 5 * cp.normNuc(W) ** 2
    model = BanachMultiTaskRegressor(5.0, p=1)
    return f"{count} tasks, {d} inputs, {len(i)} entries", model, (X, Y), objective


def metric_problem(rng, n=500, d=30):
    X = rng.normal(size=(n, d))
    y = X[:, 0] * X[:, 1] + X[:, 2] + 0.3 * rng.normal(size=n) > 0
    model = BanachMetricLearner(10.0, p=1, penalty_matrix=None, n_rounds=1).fit(X, y)
    x, own, other = X[model.constraints_.T]
    Z = cp.Variable((d, d), PSD=True)
    margins = cp.sum(cp.multiply((own - other) @ Z, 2 * x - own - other), axis=1)
    objective = (
        model.constraint_weights_ @ cp.logistic(-margins) + 10 * cp.trace(Z) ** 2
    )
    return f"metric, {d} inputs, {len(x)} triplets", model, (X, y), objective


def pairwise_problem(rng, penalty, shape=(50, 60)):
    kernels = [rbf_kernel(rng.normal(size=(n, 5)), gamma=0.2) for n in shape]
    left, right = map(np.linalg.cholesky, kernels)
    table = left @ rng.normal(size=(shape[0], 3)) @ rng.normal(size=(3, shape[1]))
    table = table @ right.T + 0.3 * rng.normal(size=shape)
    X = np.argwhere(rng.random(shape) < 0.4)
    y, W = table[tuple(X.T)], cp.Variable(shape)
    if penalty == "two_sided":
        F, Q, R = W, np.linalg.inv(left), np.linalg.inv(right).T
        norm, settings = cp.norm(Q @ F, "fro") + cp.norm(F @ R, "fro"), {}
    else:
        F, norm, settings = left @ W @ right.T, cp.normNuc(W), {"p": 1}
    objective = cp.sum_squares(y - F[tuple(X.T)] - cp.Variable()) + 0.02 * norm**2
    model = BanachPairwiseRegressor(
        0.02,
        row_kernel=kernels[0],
        column_kernel=kernels[1],
        penalty=penalty,
        **settings,
    )
    return (
        f"{shape[0]} x {shape[1]}, {len(y)} cells, {penalty}",
        model,
        (X, y),
        objective,
    )


def against_scs():
    print(f"{'Against cvxpy with SCS':44}{'ours':>8}{'SCS':>8}{'ratio':>8}  objectives")
    rng = np.random.default_rng(0)
    for name, model, data, objective in [
        multi_task_problem(rng),
        metric_problem(rng),
        pairwise_problem(rng, "schatten"),
        pairwise_problem(rng, "two_sided"),
    ]:
        ours = min(cpu_timed(model.fit, *data)[0] for _ in range(3))
        theirs, least = cpu_timed(cp.Problem(cp.Minimize(objective)).solve, cp.SCS)
        print(
            f"  {name:42}{ours:8.3f}{theirs:8.2f}{theirs / ours:8.0f}"
            f"  {model.objective_:.6g} {least:.6g}"
        )


def metric_scores(name, noise, seed):
    """Return the accuracy of 3 neighbours under each distance, then the two times."""
    X, y = tables.load(name)
    rng = np.random.default_rng(seed)
    size = min(METRIC_ROWS, int(0.7 * len(y)))
    rows = rng.permutation(len(y))[: size + tables.TEST_ROWS]
    X, y = np.c_[X[rows], rng.normal(size=(len(rows), noise))], y[rows]
    X = StandardScaler().fit(X[:size]).transform(X)
    learners = NeighborhoodComponentsAnalysis(random_state=0), BanachMetricLearner()
    seconds = [cpu_timed(learner.fit, X[:size], y[:size])[0] for learner in learners]
    accuracies = [
        KNeighborsClassifier(3).fit(Z[:size], y[:size]).score(Z[size:], y[size:])
        for Z in [X, *(learner.transform(X) for learner in learners)]
    ]
    return [*accuracies, *seconds]


def against_nca(names, seeds):
    columns = "plain", "NCA", "ours", "NCA s", "ours s"
    for noise in (0, NOISE_COLUMNS):
        title = f"3 neighbours, {noise} noise columns"
        print(f"{title:44}" + "".join(f"{column:>8}" for column in columns))
        results = []
        for name in [*names, "mean"]:
            runs = (
                results
                if name == "mean"
                else [metric_scores(name, noise, s) for s in seeds]
            )
            results.append(np.mean(runs, axis=0))
            print(f"  {name:42}" + "".join(f"{value:8.3f}" for value in results[-1]))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--school", help="the path of school.npz")
    parser.add_argument("--davis", help="the path of davis.npz")
    parser.add_argument("--full", action="store_true", help="every table, three seeds")
    options = parser.parse_args()
    every = [*tables.ARENA, *tables.FURTHER]
    every = [name for name in every if not tables.is_regression(name)]
    with threadpool_limits(1):
        if options.school:
            school(options.school)
        if options.davis:
            davis(options.davis)
        against_scs()  # Also compiles the metric learner's loops.
        against_nca(*(every, range(3)) if options.full else (METRIC_TABLES, [0]))


if __name__ == "__main__":
    main()
