"""What few rows have is the signal: a rare class, or a target that is seldom not 0."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

from sklearn_rkbs import (
    BanachRegressor,
    BanachRegressorCV,
    BanachSVC,
)

rng = np.random.default_rng(0)
X = rng.normal(size=(3000, 5))
Z = X[:, 0] + np.sin(2 * X[:, 1])
RAINFALL = np.maximum(Z + 0.2 * rng.normal(size=3000) - np.quantile(Z, 0.93), 0)
CLAIMS = (rng.random(3000) < expit(1.5 * Z - 3)) * rng.gamma(3, size=3000)


def score(model, y):
    return model.fit(X[:700], y[:700]).score(X[700:], y[700:])


@pytest.mark.parametrize("y", [RAINFALL, 100 - RAINFALL], ids=["zeros", "capped"])
@pytest.mark.parametrize(
    "loss", ["auto", "epsilon_insensitive", "huber", "absolute_error"]
)
def test_the_rows_off_the_commonest_value_are_not_outliers(y, loss):
    assert score(BanachRegressor(loss=loss), y) > 0.6
    assert score(BanachRegressor(loss=loss, kernel="rbf"), y) > 0.25


@pytest.mark.parametrize(
    "model", [BanachRegressor(), BanachRegressorCV(5, ps=[1.5], cv=4)]
)
def test_claims_get_their_mean(model):
    # The true mean scores 0.2, and the median, which is nearly always 0, below 0.
    assert score(model, CLAIMS) > 0.1
    assert model.loss_ == "squared_error"
    assert model.predict(X[:700]).mean() == pytest.approx(CLAIMS[:700].mean(), rel=0.01)


@pytest.mark.parametrize(
    ("options", "y"),
    [({}, Z), ({"C": 1}, CLAIMS), ({"epsilon": 0.1}, CLAIMS), ({"gamma": 1}, CLAIMS)],
)
def test_otherwise_the_loss_is_that_of_svr(options, y):
    model = BanachRegressor(**options).fit(X[:60], y[:60])
    assert model.loss_ == "epsilon_insensitive"


def test_a_rare_class_is_ranked_and_calibrated():
    generator = np.random.default_rng(1)
    X = generator.normal(size=(12_000, 8))
    chances = expit(X[:, 0] - 0.7 * X[:, 1] - 3.8)
    y = generator.random(12_000) < chances
    fitted = BanachSVC().fit(X[:2000], y[:2000]).predict_proba(X[2000:])[:, 1]
    y, chances = y[2000:], chances[2000:]
    assert roc_auc_score(y, fitted) > roc_auc_score(y, chances) - 0.03
    assert log_loss(y, fitted) < 1.05 * log_loss(y, chances)
