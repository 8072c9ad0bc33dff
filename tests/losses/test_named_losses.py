"""What a loss says of itself, and that one class is all that a new loss takes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.stats import norm

from sklearn_rkbs import BanachRegressor
from sklearn_rkbs._losses import REGRESSION_LOSSES, BoxLoss, LossChoice
from sklearn_rkbs._losses.named import LOSSES, NamedLoss


@pytest.mark.parametrize("name", REGRESSION_LOSSES)
def test_curvature_is_that_of_the_mean_loss_under_noise(name):
    choice, noise, count = LossChoice(name, quantile=0.3), 2.0, 100_000
    errors = noise * norm.ppf((np.arange(count) + 0.5) / count)
    loss = choice.bind(errors, np.full(count, 1 / count), 0.7)
    best, step = noise * norm.ppf(choice.level or 0.5), 0.05
    values = [loss.value(np.full(count, best + k * step)) for k in (-1, 0, 1)]
    half = np.diff(values, 2)[0] / step**2 / 2
    assert choice.curvature(noise, 0.7) == pytest.approx(half, rel=2e-3)


@pytest.mark.parametrize(
    ("power", "squared", "robust"),
    [(1, False, True), (1.5, False, True), (2, True, False), (3, False, False)],
)
def test_the_power_decides_what_kind_of_loss_it_is(power, squared, robust):
    choice = LossChoice("power", power=power)
    assert (choice.squared, choice.robust) == (squared, robust)


def test_a_new_loss_is_one_class(monkeypatch):
    monkeypatch.setitem(LOSSES, "squared_tube", None)  # Takes it out again afterwards.

    class SquaredTube(NamedLoss, BoxLoss):
        name, reads, automatic_width = "squared_tube", ("epsilon",), 0.5

        @classmethod
        def of(cls, y, s, parameters):
            return cls(y, s, -1e6 * s, 1e6 * s, parameters.epsilon, 0.5 / s)

        @classmethod
        def curvature(cls, parameters, noise):
            return 2 * norm.sf(parameters.epsilon / noise)

        @classmethod
        def resists_outliers(cls, parameters):
            return False

    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 3))
    y = X @ [1, -2, 0] + rng.normal(size=60)
    model = BanachRegressor(loss="squared_tube", kernel="linear", p=2, tol=1e-10)
    model.fit(X, y)
    assert model.epsilon_ == pytest.approx(0.5, rel=0.3)

    def objective(w):
        excess = np.maximum(np.abs(y - X @ w[:3] - w[3]) - model.epsilon_, 0)
        return excess @ excess + model.alpha_ * w[:3] @ w[:3]

    assert_allclose(model.coef_[0], minimize(objective, np.zeros(4)).x[:3], atol=1e-4)
