"""The defaults of the matrix estimators on ordinary, untidy data."""

import numpy as np
import pandas as pd
import pytest
from models import assert_same, outputs
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from sklearn_rkbs import (
    BanachMetricLearner,
    BanachMultiTaskRegressor,
    BanachPairwiseRegressor,
)
from sklearn_rkbs._losses import REGRESSION_LOSSES
from sklearn_rkbs._outliers import column_deviations
from sklearn_rkbs.functionals import Derivatives
from sklearn_rkbs.spaces import FourierSpace

UNITS, OFFSETS = np.array([1e3, 1, 1e-2, 7]), np.array([0, 0, 5, -1e4])


def tasks(n=80):
    """Return inputs, four linear tasks without noise, and the same with it."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 4))
    F = X @ (1 + rng.normal(size=(4, 4)))
    return X, F, F + 0.3 * rng.normal(size=F.shape)


def least_r2(expected, predicted):
    return r2_score(expected, predicted, multioutput="raw_values").min()


def observed(Y, form):
    rows = np.arange(len(Y))[:, None]
    masks = {
        "full": True,
        "gaps": np.random.default_rng(1).random(Y.shape) < 0.6,
        "one task a row": rows % 4 == np.arange(4),
        "few rows": rows < [1, len(Y), 2, len(Y)],
    }
    return np.where(masks[form], Y, np.nan)


@pytest.mark.parametrize(
    ("form", "params"),
    [
        ("full", {}),
        ("one task a row", {}),
        ("few rows", {}),
        ("few rows", {"loss": "huber"}),
        ("gaps", {"kernel": "rbf"}),
        ("gaps", {"p": 1, "regularizer": "linear"}),
        ("gaps", {"task_matrix": "shared_mean", "fit_intercept": False}),
        *[("gaps", {"loss": loss}) for loss in REGRESSION_LOSSES],
    ],
    ids=str,
)
def test_the_units_of_a_task_change_only_its_predictions(form, params):
    X, _, Y = tasks(48)
    model, Y = BanachMultiTaskRegressor(**params), observed(Y, form)
    offsets = OFFSETS * model.fit_intercept
    converted = clone(model).fit(X, Y * UNITS + offsets).predict(X)
    assert_same((converted - offsets) / UNITS, model.fit(X, Y).predict(X), 1e-4)


def test_every_task_is_learned_whatever_its_units():
    X, F, Y = tasks()
    model = BanachMultiTaskRegressor().fit(X, Y * UNITS)
    assert least_r2(F * UNITS, model.predict(X)) > 0.99
    assert_allclose(X @ model.coef_.T + model.intercept_, model.predict(X))


@pytest.mark.parametrize("loss", ["squared_error", "huber"])
def test_a_constant_task_is_predicted_by_its_constant(loss):
    X, F, Y = tasks()
    Y[:, 0], Y[:, 1] = 1e9 * (1 + 1e-15 * Y[:, 0]), 0
    model = BanachMultiTaskRegressor(loss=loss).fit(X, Y)
    assert_array_equal(model.task_scales_[:2], 0)
    assert_allclose(model.predict(100 * X)[:, :2], Y[:, :2], rtol=1e-12)
    assert least_r2(F[:, 2:], model.predict(X)[:, 2:]) > 0.99


def test_the_scaled_and_the_plain_problem_are_ridge_at_p_2():
    X, _, Y = tasks()
    Y *= UNITS
    ridge = Ridge(3.0).fit(X, Y)
    costs = ((Y - ridge.predict(X)) ** 2).sum(axis=0) + 3 * (ridge.coef_**2).sum(axis=1)
    for scale_tasks, scales in [("auto", np.ones(4)), (True, Y.std(axis=0))]:
        model = BanachMultiTaskRegressor(3.0, p=2, scale_tasks=scale_tasks, tol=1e-12)
        assert_allclose(model.fit(X, Y).task_scales_, scales)
        assert_allclose(model.objective_, (costs / scales**2).sum())
        assert_allclose(model.coef_, ridge.coef_, rtol=1e-3)
        assert_allclose(model.dual_coef_.T @ X, model.coef_, rtol=1e-3)


@pytest.mark.parametrize(
    "params",
    [
        {"scale_tasks": False},
        {"task_matrix": np.eye(4)},
        {"loss": "huber", "epsilon": 1},
    ],
)
def test_parameters_in_the_units_of_y_leave_it_unscaled(params):
    X, _, Y = tasks()
    assert_array_equal(BanachMultiTaskRegressor(**params).fit(X, Y).task_scales_, 1)


@pytest.mark.parametrize("loss", ["huber", "epsilon_insensitive", "absolute_error"])
def test_a_gross_error_moves_no_task_under_a_robust_loss(loss):
    X, F, Y = tasks()
    Y[3, 0] = 1e7
    assert least_r2(F, BanachMultiTaskRegressor(loss=loss).fit(X, Y).predict(X)) > 0.98


def test_a_gross_error_moves_no_other_cell_under_a_robust_loss():
    rng = np.random.default_rng(0)
    table = np.outer(rng.normal(size=12), rng.normal(size=12))
    cells, y = np.argwhere(table), table.ravel() + 0.1 * rng.normal(size=144)
    y[3] = 1e7
    predicted = BanachPairwiseRegressor(loss="huber").fit(cells, y).predict(cells)
    others = y < 1e7
    assert r2_score(table.ravel()[others], predicted[others]) > 0.7


@pytest.mark.parametrize("params", [{}, {"kernel": "rbf"}, {"loss": "huber"}])
@pytest.mark.parametrize("binary", [False, True])
def test_the_levels_of_a_factor_are_learned_from_their_repeats(params, binary):
    rng = np.random.default_rng(0)
    X = np.eye(4)[np.arange(400) % 4]
    means = X @ [[0.2, 0.8], [0.8, 0.2], [0.3, 0.7], [0.7, 0.3]]
    Y = rng.random(means.shape) < means if binary else rng.normal(means, 0.4)
    model = BanachMultiTaskRegressor(**params).fit(X, Y)
    assert np.mean((model.predict(X) > 0.5) == (means > 0.5)) == 1
    assert np.ptp(model.predict(X)) > 0.45


def test_a_small_table_is_learned_from_its_repeats_or_their_weights():
    rng = np.random.default_rng(0)
    cells, table = rng.integers(3, size=(400, 2)), rng.normal(size=(3, 3))
    means = table[tuple(cells.T)]
    y = rng.normal(means).round()
    predicted = BanachPairwiseRegressor().fit(cells, y).predict(cells)
    assert r2_score(means, predicted) > 0.9
    rows, counts = np.unique(np.c_[cells, y], axis=0, return_counts=True)
    weighted = BanachPairwiseRegressor().fit(rows[:, :2], rows[:, 2], counts)
    assert_allclose(weighted.predict(cells), predicted)


@pytest.mark.parametrize(("factors", "levels"), [(1, 2), (2, 2), (3, 3)])
def test_a_metric_on_factors_with_conflicting_labels(factors, levels):
    rng = np.random.default_rng(0)
    X = rng.integers(levels, size=(400, factors))
    y = (X[:, 0] > 0) ^ (rng.random(400) < 0.2)
    model = BanachMetricLearner().fit(X, y)
    lengths = np.linalg.norm(model.components_, axis=0)
    assert lengths[0] > 3 * lengths[1:].max(initial=0)
    anchor, own, other = y[model.constraints_.T]
    assert (anchor == own).all()
    assert (anchor != other).all()


@pytest.mark.parametrize("level", [0.3, 1e9])
@pytest.mark.parametrize("cls", [BanachMultiTaskRegressor, BanachMetricLearner])
def test_a_column_constant_up_to_rounding_has_no_effect(cls, level):
    X, _, Y = tasks()
    X[:, 3] = level * (1 + 1e-15 * X[:, 3])
    model = cls().fit(X, Y[:, 0] > 0 if cls is BanachMetricLearner else Y)
    moved = np.c_[X[:, :3], level * np.arange(len(X))]
    assert_same(outputs(model, moved), outputs(model, X), 1e-4)


def test_a_far_cell_does_not_hide_its_column_from_the_metric():
    X = tasks(300)[0]
    y, X[3, 0] = X[:, 0] > 0, 99999
    neighbours = make_pipeline(BanachMetricLearner(), KNeighborsClassifier(3))
    assert neighbours.fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.93


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_column_deviations_are_standard_deviations_without_far_cells(form):
    X, weights = tasks()[0], np.arange(80) % 3 + 1
    X[:, 1], X[:, 2], X[:, 3] = X[:, 1] > 1.5, 0, X[:, 3] + 1e6
    expected = np.repeat(X, weights, axis=0).std(axis=0)
    assert_allclose(column_deviations(form(X), 0.1 * weights), expected)


@pytest.mark.parametrize("cls", [BanachMultiTaskRegressor, BanachMetricLearner])
def test_dates_are_days_in_any_unit(cls):
    days = np.arange("2020-01-01", "2020-02-10", dtype="datetime64[D]")[:, None]
    y = np.arange(40) // 20
    model, numbers = cls().fit(days, y), days.astype(float)
    expected = outputs(cls().fit(numbers, y), numbers)
    assert_same(outputs(model, days.astype("datetime64[ns]")), expected)
    with pytest.raises(ValueError, match="held dates"):
        outputs(model, numbers)
    days[0] = np.datetime64("NaT", "D")
    with pytest.raises(ValueError, match="NaT"):
        outputs(model, days)


def test_times_are_refused_where_only_numbers_have_a_meaning():
    cells, y = np.array([[0, 0], [0, 1], [1, 0]]), np.array([1, 2, 3])
    dates, durations = cells.astype("datetime64[D]"), y.astype("timedelta64[s]")
    space, table = FourierSpace("rbf", 2, gamma=1.0), BanachPairwiseRegressor(1.0)
    for call, *arguments in [
        (BanachMultiTaskRegressor().fit, cells, durations),
        (table.fit, cells, durations),
        (table.fit, dates, y),
        (clone(table).fit(cells, y).predict, dates),
        (space.interpolate, dates, y),
        (space.interpolate, pd.Series(durations), y),
        (space.interpolate, y, durations),
        (space.interpolate(y, y), durations),
        (Derivatives, durations),
    ]:
        with pytest.raises(ValueError, match="dates or durations"):
            call(*arguments)
