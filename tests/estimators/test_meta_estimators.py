"""The estimators inside scikit-learn's own, with metadata routing on."""

import matplotlib.figure
import numpy as np
import pytest
from models import assert_same, data_for, each_model, small_search
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    BaggingRegressor,
    StackingClassifier,
    StackingRegressor,
)
from sklearn.inspection import PartialDependenceDisplay, permutation_importance
from sklearn.preprocessing import StandardScaler

from sklearn_rkbs import (
    BanachKernelRidge,
    BanachKernelRidgeCV,
    BanachMultiTaskRegressor,
    BanachRegressor,
    BanachSVC,
    BanachSVCCV,
)

REGRESSORS = [
    BanachKernelRidge(),
    BanachRegressor(),
    small_search(BanachKernelRidgeCV, kernel="rbf", ps=[2]),
    BanachMultiTaskRegressor(),
]
CLASSIFIERS = [
    BanachSVC(),
    BanachSVC(loss="log_loss", kernel="rbf"),
    small_search(BanachSVCCV, kernel="rbf", ps=[2]),
]


@pytest.fixture(autouse=True)
def routing():
    with config_context(enable_metadata_routing=True):
        yield


def weighted(model):
    return clone(model).set_fit_request(sample_weight=True)


def spoiled_data(model):
    """Return rows of which half mislead, and the weights that leave those out."""
    X, y = data_for(model, 120)
    weights = np.arange(120) % 2
    return X, np.where(weights, y, 2 - y if is_classifier(model) else -y), weights


def fresh_score(meta, model):
    return meta.score(*data_for(model, 200, seed=1))


@each_model(CLASSIFIERS)
def test_calibration(model):
    X, y, weights = spoiled_data(model)
    meta = CalibratedClassifierCV(weighted(model), cv=3, ensemble=False)
    meta.fit(X, y, sample_weight=weights)
    assert_same(meta.predict_proba(X).sum(axis=1), np.ones(len(y)))
    assert fresh_score(meta, model) > 0.65


@each_model(REGRESSORS)
def test_transformed_target(model):
    X, y, weights = spoiled_data(model)
    meta = TransformedTargetRegressor(weighted(model), transformer=StandardScaler())
    meta.fit(X, 50 * y + 7, sample_weight=weights)
    direct = clone(model).fit(X, y, weights).predict(X)
    assert_same((meta.predict(X) - 7) / 50, direct, 1e-2)


@each_model(REGRESSORS)
def test_bagging(model):
    X, y, weights = spoiled_data(model)
    meta = BaggingRegressor(weighted(model), n_estimators=3, random_state=0)
    assert fresh_score(meta.fit(X, y, sample_weight=weights), model) > 0.75


@each_model(REGRESSORS + CLASSIFIERS)
def test_stacking(model):
    X, y, weights = spoiled_data(model)
    stack, final = StackingRegressor, BanachKernelRidge(kernel="linear")
    if is_classifier(model):
        stack, final = StackingClassifier, BanachSVC(kernel="linear")
    meta = stack([("only", weighted(model))], weighted(final), cv=3)
    # Stacking gives the final estimator its own share of the routed weights.
    assert fresh_score(meta.fit(X, y, sample_weight=weights), model) > 0.65


@each_model(REGRESSORS + CLASSIFIERS)
def test_adaboost(model):
    boost = AdaBoostClassifier if is_classifier(model) else AdaBoostRegressor
    meta = boost(model, n_estimators=3, random_state=0).fit(*data_for(model, 60))
    assert fresh_score(meta, model) > 0.65


@each_model(REGRESSORS + CLASSIFIERS)
def test_permutation_importance(model):
    X, y = data_for(model, 100)
    result = permutation_importance(
        clone(model).fit(X, y), X, y, random_state=0, sample_weight=np.ones(100)
    )
    assert result.importances_mean.argsort().tolist() == [2, 0, 1]


@each_model(REGRESSORS + CLASSIFIERS)
def test_partial_dependence(model):
    X, y = data_for(model, 200, classes=2)
    display = PartialDependenceDisplay.from_estimator(
        clone(model).fit(X, y),
        X,
        [1, 2, (0, 1)],
        grid_resolution=5,
        ax=matplotlib.figure.Figure().subplots(),
    )
    rising, flat = (result.average[0] for result in display.pd_results[:2])
    assert (np.diff(rising) > 0).all()
    assert np.ptp(flat) < 0.3 * np.ptp(rising)
