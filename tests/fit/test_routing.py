"""Fits with scikit-learn's metadata routing switched on."""

import numpy as np
import pytest
from callbacks import Recorder, logged_r2, r2_monitor
from models import (
    CORE,
    assert_same,
    data_for,
    each_model,
    one_of_each,
    outputs,
)
from sklearn import config_context
from sklearn.base import clone
from sklearn.metrics import make_scorer, r2_score
from sklearn.model_selection import GridSearchCV


@each_model(one_of_each())
def test_routing_changes_neither_the_fit_nor_what_callbacks_hear(model):
    X, y = data_for(model)
    weights, plain, routed = 1 + np.arange(len(y)) % 3, Recorder(), Recorder()
    expected = outputs(clone(model).set_callbacks(plain).fit(X, y, weights), X)
    with config_context(enable_metadata_routing=True):
        assert_same(outputs(clone(model).fit(X, y, weights), X), expected)
        clone(model).set_callbacks(routed).fit(X, y, weights)
    assert plain.gaps
    assert routed.gaps == plain.gaps


@pytest.mark.parametrize("cls", CORE)
def test_weights_reach_a_monitor_that_requests_them(cls):
    model = cls(kernel="rbf")
    X, y = data_for(model)
    weights = 1 + np.arange(len(y)) % 3
    with config_context(enable_metadata_routing=True):
        scorer = make_scorer(r2_score).set_score_request(sample_weight=True)
        monitor = r2_monitor(scorer)
        model.set_callbacks(monitor).fit(X, y, weights)
    expected = r2_score(y, model.predict(X), sample_weight=weights)
    assert logged_r2(monitor) == pytest.approx(expected)


@pytest.mark.parametrize("cls", CORE)
def test_weights_come_down_from_a_search(cls):
    model = cls(kernel="rbf")
    X, y = data_for(model)
    weights = 1 + np.arange(len(y)) % 3
    with config_context(enable_metadata_routing=True):
        model.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        search = GridSearchCV(model, {"tol": [model.tol]}, cv=2)
        search.fit(X, y, sample_weight=weights)
    assert_same(outputs(search, X), outputs(model.fit(X, y, weights), X))
