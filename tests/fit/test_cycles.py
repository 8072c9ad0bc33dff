"""The default finds cycles, and only where there are some."""

import pickle

import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime

from sklearn_rkbs import BanachKernelRidge, BanachRegressor, BanachSVC
from sklearn_rkbs._columns import Schema
from sklearn_rkbs._columns.kinds import Dates
from sklearn_rkbs.inspection import SpectrumDisplay, spectral_lines
from sklearn_rkbs.inspection._lines import band_label
from sklearn_rkbs.measures import Bands, LearnedMeasure, Nodes, Periodic
from sklearn_rkbs.measures.kernels import MaternKernel
from sklearn_rkbs.measures.learned._cycles.likelihood import Likelihood
from sklearn_rkbs.measures.learned._cycles.measure import find_cycles
from sklearn_rkbs.measures.periodic import MONTH, Lines, calendar_days
from sklearn_rkbs.storage import stored_types


def wave(t, period, phase=0.0):
    return np.cos(2 * np.pi * t / period + phase)


def noise(size, seed=0):
    return np.random.default_rng(seed).normal(size=size)


def dated(size, step, start="2001-01-01"):
    return pd.DataFrame({"date": pd.date_range(start, periods=size, freq=step)})


def rmse(errors):
    return np.sqrt(np.mean(errors**2))


def search(t, y, dates=False):
    schema = Schema(1, kinds={0: Dates.name} if dates else {})
    return find_cycles(t[:, None], y[:, None], np.ones(len(y)), schema)


@pytest.fixture(scope="module")
def table():
    """Return X, y and a model. Only column 1 has a cycle, and column 2 no effect."""
    rng = np.random.default_rng(0)
    X = rng.uniform([-2, 0, 0], [2, 200, 1], (300, 3))
    y = X[:, 0] ** 2 + wave(X[:, 1], 7.3) + 0.1 * noise(300)
    return X, y, BanachKernelRidge().fit(X, y)


@pytest.mark.parametrize("model", [BanachKernelRidge(), BanachRegressor()], ids=repr)
def test_a_daily_cycle_is_forecast(model):
    X, y = dated(400, "h"), wave(np.arange(400), 24, 1.0)
    model.fit(X[:300], y[:300] + 0.15 * noise(300))
    assert rmse(model.predict(X[300:]) - y[300:]) < 0.05
    lines = pd.DataFrame(spectral_lines(model))
    assert lines[["feature", "period"]].values.tolist() == [
        ["date", pd.Timedelta("1D")]
    ]
    assert_allclose(lines[["frequency", "amplitude", "phase"]], [[1, 1, 1]], atol=0.05)


SHAPES = {
    "two cycles": lambda t: wave(t, 9.1) + 0.5 * wave(t, 31.7),
    "sawtooth": lambda t: 3 * (t % 20) / 20,
    "spikes": lambda t: 4.0 * (t % 15 == 3),
    "growing": lambda t: (1 + t / 200) * wave(t, 13.3),
    "from nothing": lambda t: t / 100 * wave(t, 13.3),
    "trend": lambda t: t / 30 + (t / 200) ** 2 + wave(t, 17),
}


@pytest.mark.parametrize("name", SHAPES)
def test_shapes_go_on(name):
    t = np.arange(280.0)
    y = SHAPES[name](t)
    model = BanachKernelRidge().fit(t[:250, None], y[:250] + 0.2 * noise(250))
    assert rmse(model.predict(t[250:, None]) - y[250:]) < 0.17


@pytest.mark.parametrize("shape", [lambda t: 5.0 * (t == 30), lambda t: t / 30])
def test_harmonics_that_are_each_too_faint_are_found_together(shape):
    t = np.arange(420.0)
    [cycle] = search(t, shape(t % 60) + 0.1 * noise(420)).columns[0].cycles
    assert_allclose(419 / cycle.frequencies[0], 60, rtol=3e-3)


def test_close_tones_are_told_apart():
    t = np.arange(400.0)
    y = wave(t, 20) + wave(t, 21.2, 1) + 0.1 * noise(400)
    [tones] = search(t, y).columns[0].cycles
    assert_allclose(np.sort(399 / tones.frequencies), [20, 21.2], atol=0.03)


def test_monthly_totals_count_their_weekdays():
    days = pd.date_range("2001-01-01", "2012-12-31")
    y = pd.Series(days.day_of_week < 5, days).resample("MS").sum()
    y += 5 * wave(np.arange(144), 12)
    X = y.index.to_frame()
    model = BanachKernelRidge().fit(X[:120], y[:120] + 0.1 * noise(120))
    assert rmse(model.predict(X[120:]) - y[120:]) < 0.1  # The weekdays vary by 0.8.
    labels = [band_label(model, kernel) for kernel in model.measure_.kernels]
    assert "trading days" in labels
    stored = skops.io.loads(skops.io.dumps(model), trusted=stored_types())
    assert_allclose(stored.predict(X), model.predict(X))


def test_an_amplitude_that_drifts_is_followed():
    t, gap = np.arange(300.0), np.arange(300) % 100 // 10 == 5
    y = (1.5 + wave(t, 300)) * wave(t, 10)
    model = BanachKernelRidge().fit(t[~gap, None], (y + 0.2 * noise(300))[~gap])
    assert rmse(model.predict(t[gap, None]) - y[gap]) < 0.15


@pytest.mark.parametrize("step", ["MS", "ME"])
def test_calendar_months(step):
    X = dated(120, step)
    y = noise(12)[X["date"].dt.month - 1]
    model = BanachKernelRidge().fit(X[:96], y[:96])
    assert rmse(model.predict(X[96:]) - y[96:]) < 0.01


def test_the_first_of_each_month():
    X = dated(360, "D")
    y = np.exp(-(X["date"].dt.day.to_numpy() - 1) / 4)
    model = BanachKernelRidge().fit(X[:280], y[:280] + 0.05 * noise(280))
    assert rmse(model.predict(X[280:]) - y[280:]) < 0.04


def test_the_clock_of_months_agrees_with_numpy():
    months = np.arange(-5000, 5000)
    days = months.astype("M8[M]").astype("M8[D]").astype(float)
    middles = (days[1:] + days[:-1]) / 2
    assert_allclose(calendar_days(days)[0], months * MONTH, atol=1e-8)
    assert_allclose(calendar_days(middles)[0], (months[:-1] + 0.5) * MONTH)


@pytest.mark.parametrize("jitter", [0, 1e-3])
def test_the_lowest_alias_is_taken(jitter):
    t = np.sort(np.random.default_rng(0).choice(500, 200, replace=False))
    t = t + jitter * noise(200, 1)
    model = BanachKernelRidge().fit(t[:, None], wave(t, 1 / 0.8) + 0.1 * noise(200))
    assert_allclose(spectral_lines(model)["frequency"], [0.2], atol=1e-3)


@pytest.mark.parametrize("dates", [False, True])
@pytest.mark.parametrize("regular", [False, True])
def test_noise_walks_and_smooth_curves_have_no_lines(dates, regular):
    rng = np.random.default_rng(0)
    for _ in range(10):
        t = np.arange(300.0) if regular else np.sort(rng.uniform(0, 300, 300))
        steps = rng.normal(size=300)
        walk = (steps * np.diff(t, prepend=t[0]) ** 0.5).cumsum()
        for y in (steps, walk, walk.cumsum(), np.tanh(t / 30 - 4), 1.0 * (t > 99)):
            assert search(t, y, dates) is None


def test_no_lines_are_empty_arrays():
    model = BanachKernelRidge().fit(dated(100, "D"), noise(100))
    lines = pd.DataFrame(spectral_lines(model))
    assert list(lines) == ["feature", "frequency", "period", "amplitude", "phase"]
    assert lines.empty


@pytest.mark.parametrize(
    "model",
    [BanachKernelRidge(), BanachKernelRidge(0.3, kernel="sinc", gamma=3.0, p=1.2)],
    ids=["auto", "nodes"],
)
def test_frequencies_come_near_the_cramer_rao_bound(model):
    frequencies, sizes, errors = np.array([0.113, 0.291]), np.array([2.0, 1.0]), []
    for seed in range(6):
        t = np.random.default_rng(seed).uniform(0, 200, 200)
        y = wave(t[:, None], 1 / frequencies, seed) @ sizes + 0.5 * noise(200, seed)
        lines = spectral_lines(model.fit(t[:, None], y))
        bound = 0.5 * (2 / (200 * t.var())) ** 0.5 / (2 * np.pi * sizes)
        errors.append((lines["frequency"] - frequencies) / bound)
        assert_allclose(lines["amplitude"], sizes, atol=0.2)
    assert rmse(np.array(errors)) < 2


def test_resolved_nodes_are_lines_as_they_are():
    t = np.linspace(50, 90, 80)
    y = 2 * np.cos(t + 0.5) + np.cos(2 * t - 1)
    model = BanachKernelRidge(1e-8, kernel=Nodes([[-2.0], [1.0]])).fit(t[:, None], y)
    lines = pd.DataFrame(spectral_lines(model))[["period", "amplitude", "phase"]]
    assert_allclose(lines, [[2 * np.pi, 2, 0.5], [np.pi, 1, -1]], atol=1e-4)


def test_a_cycle_beside_other_columns(table):
    X, _, model = table
    new = X[::-1] + np.array([0, 100, 0])
    right = new[:, 0] ** 2 + wave(new[:, 1], 7.3)
    assert model.score(new, right) > 0.99
    assert spectral_lines(model)["feature"].tolist() == ["x1"]
    new[:, 2] = 1e100
    assert model.score(new, right) > 0.98
    for unknown in (np.nan, 1e100):
        new[:, 1] = unknown
        assert np.abs(model.predict(new) - new[:, 0] ** 2).max() < 1.5


def test_the_learned_measure_is_that_of_the_default(table):
    X, y, model = table
    learned = LearnedMeasure().fit(X, y)
    again = BanachKernelRidge(learned.noise_, kernel=learned.bands_).fit(X, y)
    assert_allclose(again.predict(X + 0.1), model.predict(X + 0.1), atol=1e-3)


def test_a_frame_of_many_columns_with_cycles_along_two():
    rng = np.random.default_rng(0)
    X = dated(350, "D").assign(shop=rng.choice(["a", "b"], 350))
    X[list("pqrst")] = rng.uniform(0, 50, (350, 5))
    y = (X["date"].dt.day_of_week > 4) + wave(X["p"], 2.2) + (X["shop"] == "a")
    model = BanachKernelRidge().fit(X[:250], y[:250] + 0.2 * noise(250))
    assert model.score(X[250:], y[250:]) > 0.98
    lines = pd.DataFrame(spectral_lines(model))
    assert lines["feature"][:2].tolist() == ["p", "date"]
    assert lines["period"][1] == pd.Timedelta("7D")


def test_units_order_and_weight_scale_do_not_matter(table):
    X, y, model = table
    moved = X * [1, 1e-6, 5] + [0, 3, -2]
    other = BanachKernelRidge().fit(moved[::-1], 1e5 * y[::-1] + 7, np.full(300, 1e3))
    assert_allclose((other.predict(moved) - 7) / 1e5, model.predict(X), atol=1e-3)


def test_the_gradient_and_the_stored_model(table):
    X, _, model = table
    new, steps = X[:5] + 0.01, 1e-6 * np.eye(3)
    slopes = [(model.predict(new + h) - model.predict(new - h)) / 2e-6 for h in steps]
    assert_allclose(model.gradient(new), np.transpose(slopes), atol=1e-4)
    stored = skops.io.loads(skops.io.dumps(model), trusted=stored_types())
    for copy in (stored, pickle.loads(pickle.dumps(model))):
        assert_allclose(copy.predict(new), model.predict(new))


def test_the_display_labels_periods(table):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    display = SpectrumDisplay.from_estimator(table[2])
    assert any("period 7.3" in label for label in display.labels)
    pyplot.close(display.figure_)


def test_only_a_supported_trend_goes_on():
    t, far = np.arange(200.0), np.array([[-1e5], [1e5]])
    y = wave(t, 11) + 0.2 * noise(200)
    assert np.abs(BanachKernelRidge().fit(t[:, None], y).predict(far)).max() < 1.5
    rising = BanachKernelRidge().fit(t[:, None], y + t / 50)
    assert_allclose(rising.predict(far), far[:, 0] / 50, rtol=0.05)


def test_gaps_in_the_column():
    t = np.arange(300.0)
    y = wave(t, 11) + 0.1 * noise(300)
    t[::17] = np.nan
    later = np.arange(300.0, 330)
    model = BanachKernelRidge().fit(t[:, None], y)
    assert model.score(later[:, None], wave(later, 11)) > 0.95


def test_gross_outliers_do_not_hide_a_cycle_from_a_robust_loss():
    t = np.arange(330.0)
    y = wave(t, 11) + 0.1 * noise(330) + 500 * (noise(330, 1) > 1.7)
    model = BanachRegressor().fit(t[:300, None], y[:300])
    assert model.score(t[300:, None], wave(t[300:], 11)) > 0.95


def test_classes_and_several_targets():
    t = np.arange(400.0)[:, None]
    y = np.hstack([wave(t, 23.3), 100 * wave(t, 8.7)])
    noisy = y + 0.2 * noise((400, 2)) * [1, 100]
    model = BanachKernelRidge().fit(t[:300], noisy[:300])
    assert model.score(t[300:], y[300:]) > 0.98
    assert_allclose(spectral_lines(model, problem=1)["period"][0], 8.7, rtol=1e-3)
    classifier = BanachSVC().fit(t[:300], noisy[:300, 0] > 0)
    assert classifier.score(t[300:], y[300:, 0] > 0) > 0.92


def test_a_long_record_takes_few_landmarks(monkeypatch):
    monkeypatch.setattr("sklearn_rkbs.measures.learned._cycles.measure._ROWS", 300)
    t = np.random.default_rng(0).uniform(0, 1e4, 20_000)
    y = wave(t, 1.7) + wave(t, 61)
    model = BanachKernelRidge().fit(t[:, None], y + noise(20_000))
    assert model.n_components_ < 20
    assert rmse(model.predict(t[:, None]) - y) < 0.04
    assert_allclose(np.sort(spectral_lines(model)["period"]), [1.7, 61], rtol=1e-4)


def test_intervals_widen_with_the_horizon():
    X = dated(300, "D")
    y = wave(np.arange(300), 7) + 0.1 * noise(300).cumsum() + 0.1 * noise(300, 1)
    model = BanachKernelRidge().fit(X[:200], y[:200])
    widths = np.diff(model.predict_interval(X.iloc[[200, 214, 270]]))[:, 0]
    assert (widths[1:] > 1.2 * widths[:-1]).all()


def test_a_steady_cycle_is_less_sure_far_ahead():
    t = np.arange(150.0)[:, None]
    model = BanachKernelRidge().fit(t, wave(t[:, 0], 7.3) + 0.3 * noise(150))
    std = model.predict([[75], [160], [300], [900]], return_std=True)[1]
    assert_allclose(std[:2], 0.3, rtol=0.15)
    assert (std[2:] > 1.05 * std[1:3]).all()


def test_a_week_without_noise_is_a_week():
    model = BanachKernelRidge().fit(dated(200, "D"), wave(np.arange(200), 7, 1.5))
    assert pd.Series(spectral_lines(model)["period"]).tolist() == [pd.Timedelta("7D")]


def test_the_likelihood_has_its_gradient():
    t = np.arange(80.0)
    found = search(t, t % 8 + noise(80))
    other = np.outer(t, t) / 80**2
    likelihood = Likelihood(found.X, found.y / 3, 1 + t / 80, other, 0.1)
    likelihood.add_column(*found.columns[0], True)
    theta = np.array([prior.mean for prior in likelihood.priors]) + 0.2
    expected = approx_fprime(theta, lambda theta: likelihood.loss(theta)[0], 1e-6)
    assert_allclose(likelihood.loss(theta)[1], expected, atol=1e-3)


def test_periodic_has_its_closed_form():
    X = 10 * noise((6, 2))
    lags = X[:, 1:] - X[:, 1]
    expected = (3 * wave(lags, 7) + wave(lags, 3.5)) / 4 * np.exp(-np.abs(lags) / 14)
    for period in (7, pd.Timedelta("7D"), np.timedelta64(1, "W")):
        assert_allclose(Periodic(period, 1, [3, 1], drift=2)(X), expected, atol=1e-12)


@pytest.mark.parametrize(
    "options", [{"period": 0}, {"column": 1}, {"harmonics": 0}, {"drift": -1}]
)
def test_periodic_names_a_bad_parameter(options):
    model = BanachKernelRidge(kernel=Bands([Periodic(**{"period": 3} | options)]))
    with pytest.raises(ValueError, match=next(iter(options))):
        model.fit(np.arange(9.0)[:, None], noise(9))


def test_lines_have_their_derivatives():
    envelope = MaternKernel(0.02)
    kernel = Lines(np.array([0.1, 0.03]), [1, 2], 0, 40.0, envelope, 0.01, 30.0, True)
    X, Y, h = np.array([[3.3], [45.2], [66.6]]), np.array([[20.5], [99.1]]), 1e-4
    A, B = kernel.embed(X), kernel.embed(Y)
    U, V = (kernel.embed_directions(np.ones_like(Z)) for Z in (X, Y))

    def slope(Y):
        return (kernel(X + h, Y) - kernel(X - h, Y)) / (2 * h)

    mixed = (slope(Y + h) - slope(Y - h)) / (2 * h)
    assert_allclose(kernel.derivative(A, U, B, None), slope(Y), atol=1e-6)
    assert_allclose(kernel.derivative(A, U, B, V), mixed, atol=1e-5)
