"""scikit-learn's callbacks, and ``verbose``."""

import re

import numpy as np
import pytest
from callbacks import Recorder, logged_r2, r2_monitor
from joblib import parallel_config
from models import (
    CORE,
    SEARCHES,
    data_for,
    each_model,
    one_of_each,
    outputs,
    small_search,
)
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.callback import ProgressBar
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_rkbs import (
    BanachKernelRidge,
    BanachKernelRidgeCV,
    BanachRegressor,
    BanachSVC,
)


@each_model(one_of_each())
def test_tasks_nest_and_leave_the_model_as_it_is(model):
    X, y = data_for(model)
    recorder, plain = Recorder(), clone(model).fit(X, y)
    model = clone(model).set_callbacks(recorder).fit(X, y)
    assert [recorder.events[k][0] for k in (0, -1)] == ["setup", "teardown"]
    running = [None]
    for event, context in recorder.events[1:-1]:
        if event == "begin":
            assert context.parent is running[-1]
            running.append(context)
        else:
            assert context is running.pop()
    assert running == [None]
    assert len(recorder.ended("step")) == np.sum(model.n_iter_)
    assert_array_equal(outputs(model, X), outputs(plain, X))
    assert vars(model.set_callbacks()).keys() == vars(plain).keys()


@pytest.mark.parametrize(("classes", "with_steps"), [(3, True), (7, False)])
def test_a_task_for_each_problem_on_threads(classes, with_steps):
    recorder, model = Recorder(), BanachSVC(kernel="rbf", n_jobs=2)
    model.set_callbacks(recorder).fit(*data_for(model, classes=classes))
    numbers = sorted(context.task_id for context in recorder.ended("problem"))
    assert numbers == list(range(classes * (classes - 1) // 2))
    assert bool(recorder.ended("step")) == with_steps


@pytest.mark.parametrize("cls", SEARCHES)
def test_a_task_for_each_fold(cls):
    recorder, model = Recorder(), small_search(cls, kernel="rbf", cv=3)
    model.set_callbacks(recorder).fit(*data_for(model))
    assert [context.task_id for context in recorder.ended("fold")] == [0, 1, 2]


@pytest.mark.parametrize(
    "params",
    [{}, {"regularizer": "linear"}, {"regularizer": "log", "alpha": 1}, {"alpha": 0}],
)
def test_a_callback_can_stop_the_fit(params):
    recorder = Recorder(stop=True)
    model = BanachKernelRidge(kernel="rbf", p=1.2, **params).set_callbacks(recorder)
    X, y = data_for(model)
    assert np.isfinite(model.fit(X, y).predict(X)).all()
    assert model.n_iter_ <= 1
    assert model.dual_gap_ > model.tol * model.objective_


def test_callbacks_are_torn_down_after_an_error():
    recorder = Recorder()
    with pytest.raises(ValueError, match="infinity"):
        BanachRegressor().set_callbacks(recorder).fit([[np.inf]], [0])
    assert recorder.events[-1][0] == "teardown"


def test_callbacks_come_down_from_a_search_and_a_pipeline():
    recorder, model = Recorder(), BanachRegressor(kernel="rbf")
    pipeline = make_pipeline(StandardScaler(), model)
    search = GridSearchCV(pipeline, {"banachregressor__C": [1, 10]}, cv=2)
    search.set_callbacks(recorder).fit(*data_for(model))
    assert len(recorder.ended("problem")) == 5
    assert len({context.root_uuid for _, context in recorder.events}) == 1
    assert [event for event, _ in recorder.events].count("setup") == 1


@each_model(one_of_each())
def test_progress_bar(model, capsys):
    search = GridSearchCV(model, {"tol": [1e-3]}, cv=2, scoring=lambda *_: 0)
    search.set_callbacks(ProgressBar()).fit(*data_for(model))
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) > 3
    assert all("100%" in line for line in lines if "%" in line)


def test_progress_bar_hears_from_other_processes(capsys):
    model = small_search(BanachKernelRidgeCV, kernel="linear", n_jobs=2)
    with parallel_config("loky"):
        model.set_callbacks(ProgressBar()).fit(*data_for(model))
    assert re.search(r"BanachKernelRidgeCV - folds.*100%", capsys.readouterr().out)


@pytest.mark.parametrize("cls", CORE)
def test_scoring_monitor_scores_the_fitted_model(cls):
    monitor = r2_monitor("r2")
    model = cls(kernel="rbf").set_callbacks(monitor)
    X, y = data_for(model)
    model.fit(X, y)
    assert logged_r2(monitor) == pytest.approx(
        1 - ((model.predict(X) - y) ** 2).mean() / y.var()
    )


@each_model(one_of_each())
def test_verbose_prints_a_line_for_each_step(model, capsys):
    X, y = data_for(model, classes=2)
    clone(model).fit(X, y)
    assert capsys.readouterr() == ("", "")
    model = clone(model).set_params(verbose=1).fit(X, y)
    printed = capsys.readouterr().out
    lines = re.findall(r"^step (\d+)  objective \S+  gap (\S+)  \w.*$", printed, re.M)
    assert [int(step) for step, _ in lines] == list(range(1, np.sum(model.n_iter_) + 1))
    assert float(lines[-1][1]) == pytest.approx(model.dual_gap_, rel=0.01)


def test_verbose_names_the_problem(capsys):
    model = BanachSVC(kernel="rbf", verbose=True)
    model.fit(*data_for(model))
    found = re.findall(r"^problem (\d)/3  step", capsys.readouterr().out, re.M)
    assert found == np.repeat(["1", "2", "3"], model.n_iter_).tolist()
