"""Fits that fail, stop early or are refused, and what a model must not depend on."""

import copy
import signal
import threading
import time

import joblib
import numpy as np
import pytest
from models import (
    CORE,
    MATRICES,
    SEARCHES,
    assert_same,
    data_for,
    each_model,
    name_of,
    one_of_each,
    outputs,
    small_search,
)
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.callback import FitCallback
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.gaussian_process.kernels import RBF
from sklearn.metrics.pairwise import rbf_kernel

from sklearn_rkbs import (
    BanachKernelRidge,
    BanachMetricLearner,
    BanachMultiTaskRegressor,
    BanachPairwiseRegressor,
    BanachSVC,
)
from sklearn_rkbs._linalg import factors, lapack
from sklearn_rkbs.measures import Bands, Landmarks, Matern, Nodes


class AtEachStep(FitCallback):
    """A callback that calls a function."""

    def __init__(self, function):
        self.function = function

    def setup(self, estimator, context):
        pass

    teardown = on_fit_task_begin = setup

    def on_fit_task_end(self, estimator, context):
        if context.task_name == "step":
            self.function()


def interrupt():
    raise KeyboardInterrupt


def fitted_state(model):
    """Return a digest of all but the parameters."""
    parameters = model.get_params(deep=False)
    return {k: joblib.hash(v) for k, v in vars(model).items() if k not in parameters}


@each_model(one_of_each())
def test_failed_and_interrupted_refits_leave_the_last_fit(model):
    X, y = data_for(model)
    other, targets = data_for(model, 40, seed=1, classes=4)
    model = clone(model).fit(X, y)
    before, expected = fitted_state(model), outputs(model, X)
    with pytest.raises(ValueError, match="negative"):
        model.fit(other[:, :2], targets, sample_weight=-np.ones(40))
    with pytest.raises(KeyboardInterrupt):
        model.set_callbacks(AtEachStep(interrupt)).fit(other[:, :2], targets)
    assert fitted_state(model.set_callbacks()) == before
    assert_array_equal(outputs(model, X), expected)


@each_model(one_of_each())
def test_interrupted_first_fit_leaves_no_model(model):
    X, y = data_for(model)
    model = clone(model).set_callbacks(AtEachStep(interrupt))
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        outputs(model, X)


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_ctrl_c_stops_the_threads_too():
    workers, released, first = [], threading.Event(), threading.Lock()

    def step():
        workers.append(threading.current_thread())
        if first.acquire(blocking=False):
            time.sleep(0.1)  # Until joblib waits for results.
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        released.wait()

    model = BanachSVC(kernel="rbf", p=1, n_jobs=2).set_callbacks(AtEachStep(step))
    handler = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit(*data_for(model, classes=5))
    finally:
        signal.signal(signal.SIGUSR1, handler)
        released.set()
    for worker in workers:
        worker.join()
    assert len(workers) <= 2


@pytest.mark.parametrize("regularizer", ["squared", "linear"])
@pytest.mark.parametrize("max_iter", [0, 1])
@pytest.mark.parametrize("cls", CORE + MATRICES)
def test_max_iter_warns_once_and_leaves_an_honest_gap(cls, max_iter, regularizer):
    model = cls(0.1, p=1.1, regularizer=regularizer, tol=1e-9)
    X, y = data_for(model)
    if cls is BanachMetricLearner:  # Later rounds would pose another problem.
        model.set_params(n_rounds=1)
    if cls is BanachMultiTaskRegressor:  # With one task, p has no effect.
        y = np.column_stack([y, X[:, 2]])
    least = clone(model).set_params(tol=1e-6).fit(X, y).objective_
    with pytest.warns(ConvergenceWarning, match="Raise max_iter") as caught:
        model.set_params(max_iter=max_iter).fit(X, y)
    assert [warning.filename for warning in caught] == [__file__]
    assert np.max(model.n_iter_) == max_iter
    assert np.all(model.objective_ - model.dual_gap_ <= least * (1 + 1e-12))
    assert np.isfinite(outputs(model, X)).all()


@pytest.mark.parametrize("cls", SEARCHES)
def test_max_iter_warns_once_in_a_search(cls):
    model = small_search(cls, max_iter=1, tol=1e-9)
    with pytest.warns(ConvergenceWarning, match="Raise max_iter") as caught:
        model.fit(*data_for(model))
    assert [warning.filename for warning in caught] == [__file__]


NEGATIVE_IS_VALID = {"coef0", "n_jobs", "cv", "verbose"}


@each_model(one_of_each())
@pytest.mark.parametrize(
    "bad", ["nonsense", -2, np.nan, np.inf, object(), []], ids=type
)
def test_every_parameter_is_checked_by_name(model, bad):
    X, y = data_for(model)
    unnamed = {}
    for name in model.get_params(deep=False):
        if isinstance(bad, int) and name in NEGATIVE_IS_VALID:
            continue
        if bad is np.inf and name == "C":  # The hard margin.
            continue
        if isinstance(bad, list) and name == "categorical_features":  # None are.
            continue
        try:
            clone(model).set_params(**{name: bad}).fit(X, y)
            unnamed[name] = "accepted"
        except (ValueError, TypeError) as error:
            if name.removesuffix("s") not in str(error):
                unnamed[name] = repr(error)
    assert not unnamed


@pytest.mark.parametrize(
    "model",
    one_of_each()
    + [cls(kernel=k) for cls in CORE + MATRICES[:2] for k in ("rbf", "precomputed")]
    + [BanachSVC(kernel="linear"), BanachSVC(kernel=RBF(), n_components=8)],
    ids=name_of,
)
def test_model_keeps_nothing_of_the_users_arrays(model):
    X, y = data_for(model)
    X = rbf_kernel(X) if getattr(model, "kernel", None) == "precomputed" else X
    weights = np.ones(len(y))
    model = clone(model).fit(X, y, weights)
    before = fitted_state(model)
    for array in (X, y, weights):
        array[:] = 0
    assert fitted_state(model) == before


@pytest.mark.parametrize("cls", CORE + MATRICES[:2])
def test_model_keeps_nothing_of_a_sparse_matrix(cls):
    model, X = cls(kernel="rbf"), sparse.random_array((30, 3000), format="csr", rng=0)
    before = fitted_state(model.fit(X, data_for(model)[1]))
    X.data[:] = 0
    assert fitted_state(model) == before


def scramble(value):
    """Change every array and number that a parameter holds, in place."""
    if isinstance(value, np.ndarray):
        value *= 3
    elif isinstance(value, list):
        for item in value:
            scramble(item)
    elif hasattr(value, "get_params"):
        for name, part in vars(value).items():
            scramble(part)
            if isinstance(part, float):
                setattr(value, name, part + 1)


POINTS = np.random.default_rng(0).normal(size=(5, 3))
MEASURES = [
    RBF(np.ones(3)),
    Matern(np.ones(3), 1.5),
    Nodes(POINTS, np.arange(1.0, 6)),
    Bands([RBF(1.0), RBF(np.ones(3))], np.array([1.0, 2])),
    Landmarks([RBF(1.0)], [POINTS]),
]


@pytest.mark.parametrize(
    "model",
    [cls(kernel=k) for cls in [BanachKernelRidge, *MATRICES[:2]] for k in MEASURES]
    + [small_search(SEARCHES[2], kernel=kernel) for kernel in MEASURES]
    + [BanachMultiTaskRegressor(task_matrix=np.ones((1, 1)))]
    + [BanachMetricLearner(penalty_matrix=np.eye(3))]
    + [BanachPairwiseRegressor(row_kernel=np.eye(10) + 1)],
    ids=name_of,
)
def test_model_keeps_nothing_of_the_users_measure(model):
    X, y = data_for(model)
    model = copy.deepcopy(model).fit(X, y)
    before, expected = fitted_state(model), outputs(model, X)
    scramble(list(model.get_params(deep=False).values()))
    assert fitted_state(model) == before
    assert_array_equal(outputs(model, X), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_large_factorisations_go_by_panels_that_ctrl_c_can_end(dtype, monkeypatch):
    for name, size in [("_THREADED", 10), ("_PANEL", 7), ("_STRIP", 5)]:
        monkeypatch.setattr(lapack, name, size)
    matrix, ridge = rbf_kernel(data_for(BanachSVC())[0]).astype(dtype), np.ones(30)
    lower = np.tril(factors.lower_factor(matrix, ridge))
    expected = np.linalg.cholesky(matrix + np.eye(30, dtype=dtype))
    assert_same(lower, expected, 30 * np.finfo(dtype).eps)
    assert factors.lower_factor(matrix, np.r_[ridge[1:], -2]) is None
