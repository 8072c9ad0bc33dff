"""Searches over parameters."""

from functools import partial

import numpy as np
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_limits

from benchmarks.speed.timing import Comparison, standardised, timed
from sklearn_rkbs import BanachKernelRidge, BanachKernelRidgeCV, BanachSVC, BanachSVCCV


def cv_estimators():
    """Score 20 strengths by 3 values of p on the same folds, then refit."""
    comparison = Comparison("CV estimator against GridSearchCV")
    alphas, ps = np.geomspace(1e-3, 1e1, 20), [2, 1.5, 1.2]
    for name, plain, search in [
        ("concrete", BanachKernelRidge, BanachKernelRidgeCV),
        ("phoneme", BanachSVC, BanachSVCCV),
    ]:
        X, y = standardised(name, 500)
        for kernel in ("auto", "rbf"):
            plain(1.0, kernel=kernel, p=1.5).fit(X, y)
            ours = search(alphas, ps=ps, kernel=kernel, cv=3)
            peer = GridSearchCV(plain(kernel=kernel), {"alpha": alphas, "p": ps}, cv=3)
            times = [timed(partial(model.fit, X, y))[0] for model in (ours, peer)]
            scores = [model.cv_results_["mean_test_score"] for model in (ours, peer)]
            difference = np.abs(scores[0] - scores[1]).max()
            comparison.add(f"{name} {kernel}, scores within {difference:.0e}", *times)
    comparison.close()


def parallel_search():
    comparison = Comparison("GridSearchCV, two jobs against one thread")
    grid = {"alpha": np.geomspace(0.03, 3, 4), "gamma": [0.03, 0.1, 0.3]}
    for name, rows, model in [
        ("magic", 10_000, BanachSVC()),
        ("compactiv", 2500, BanachKernelRidge()),
    ]:
        X, y = standardised(name, rows)
        search = GridSearchCV(model, grid, cv=4, n_jobs=2, refit=False).fit(X, y)
        two = timed(partial(search.fit, X, y))[0]
        with threadpool_limits(1):
            one = timed(partial(search.set_params(n_jobs=1).fit, X, y))[0]
        comparison.add(name, two, one)
    comparison.close()
