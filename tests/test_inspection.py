"""The plots show the fitted numbers, and users' text as it was written."""

import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process.kernels import RBF
from sklearn.metrics.pairwise import linear_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_rkbs import BanachKernelRidge, BanachKernelRidgeCV, BanachSVC
from sklearn_rkbs.inspection import CoverageDisplay, SearchDisplay, SpectrumDisplay
from sklearn_rkbs.measures import Bands
from sklearn_rkbs.regularizers import Power

matplotlib.use("agg")
X = np.random.default_rng(0).normal(size=(40, 3))
Y = X @ [1, -3, 0] + 0.1 * np.sin(5 * X[:, 2])
BAD_MATH = r"_cost in $\frac{ or $"


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def search():
    return BanachKernelRidgeCV(
        [1, 10, 0.1],
        ps=[2, 1],
        regularizers=["linear", Power(3)],
        cv=3,
        scoring="neg_mean_squared_error",
        kernel="linear",
    ).fit(X, Y)


def names(display):
    display.figure_.canvas.draw()
    return [text.get_text() for text in display.ax_.get_yticklabels()][::-1]


def test_stems_peak_at_the_tones_of_each_target():
    t = np.arange(60.0)
    model = BanachKernelRidge(1.0, kernel="sinc", gamma=3.0, p=1.2)
    model.fit(t[:, None], np.c_[np.sin(t), np.sin(2 * t)])
    for problem in (0, 1):
        ax = pyplot.subplots()[1]
        display = SpectrumDisplay.from_estimator(model, problem=problem, ax=ax)
        tips = np.array(display.eta_artist_.get_segments())[:, 1]
        assert display.ax_ is ax
        assert tips[tips[:, 1].argmax(), 0] == pytest.approx(problem + 1, abs=0.02)
        assert tips[:, 1].sum() == pytest.approx(1)
    with pytest.raises(ValueError, match="problem must be"):
        SpectrumDisplay.from_estimator(model, problem=2)
    with pytest.raises(ValueError, match="labels name bars"):
        SpectrumDisplay.from_estimator(model, labels=["a"])


def test_bars_are_the_largest_inputs_under_their_own_names():
    frame = pd.DataFrame(X, columns=["a", BAD_MATH, "c"])
    model = BanachKernelRidge(1.0, kernel="linear", p=1).fit(frame, Y)
    display = SpectrumDisplay.from_estimator(model, max_bars=2, label=BAD_MATH)
    assert names(display) == [BAD_MATH, "a"]
    # At p = 1 eta is in proportion to the size of the coefficients.
    expected = np.abs(model.coef_[:2]) / np.abs(model.coef_).sum()
    assert_allclose([bar.get_width() for bar in display.eta_artist_], expected, 1e-3)
    assert "2 largest of 3" in display.ax_.get_xlabel()
    assert display.ax_.get_legend().get_texts()[0].get_text() == BAD_MATH


def test_bands_are_named_by_their_kernels_or_by_the_user():
    bands = Bands([RBF(0.01), linear_kernel], weights=[1, 3])
    model = BanachSVC(1.0, kernel=bands).fit(X, np.digitize(Y, [-1, 1]))
    display = SpectrumDisplay.from_estimator(model)
    assert names(display) == ["1: linear_kernel", "0: RBF"]
    assert_allclose(display.weights_artist_.get_xdata(), [0.25, 0.75])
    assert names(SpectrumDisplay.from_estimator(model, labels="ab")) == ["b", "a"]
    with pytest.raises(ValueError, match="1 entries for 2 components"):
        SpectrumDisplay.from_estimator(model, labels=["a"])


@pytest.mark.parametrize(
    "params", [{}, {"n_components": 10}, {"kernel": "rbf"}, {"kernel": "linear"}]
)
@pytest.mark.parametrize("y", [Y, np.ones(40)])
def test_shares_sum_to_one(params, y):
    model = BanachKernelRidge(p=1.5, **params).fit(X, y)
    assert SpectrumDisplay.from_estimator(model).eta.sum() == pytest.approx(1)


@pytest.mark.parametrize("regularizer", ["linear", Power(3)])
def test_curves_are_the_mean_scores(search, regularizer):
    display = SearchDisplay.from_estimator(search, regularizer=regularizer)
    table = pd.DataFrame(search.cv_results_).sort_values("param_alpha")
    table = table[table.param_regularizer.map(repr) == repr(regularizer)]
    for p, line in zip([2, 1], display.lines_, strict=True):
        rows = table[table.param_p == p]
        assert line.get_label() == f"p = {p}"
        assert_allclose(line.get_xydata(), rows[["param_alpha", "mean_test_score"]])
    assert display.ax_.get_ylabel() == "neg_mean_squared_error"
    assert display.ax_.get_xscale() == "log"


def test_the_best_candidate_is_marked(search):
    display = SearchDisplay.from_estimator(search, score_name=BAD_MATH)
    display.figure_.canvas.draw()
    assert_allclose(display.best_.get_xydata(), [[search.alpha_, search.best_score_]])
    assert display.plot(color="red").lines_[0].get_color() == "red"


def test_alpha_zero_stays_on_the_axis():
    display = SearchDisplay(alphas=[[0], [0.1]], ps=[2], scores=[[[1], [0]]]).plot()
    assert display.ax_.get_xscale() == "symlog"


def test_wrong_estimators_are_named(search):
    with pytest.raises(NotFittedError):
        SpectrumDisplay.from_estimator(BanachKernelRidge())
    with pytest.raises(NotFittedError):
        SearchDisplay.from_estimator(BanachKernelRidgeCV())
    with pytest.raises(TypeError, match="pass the last step"):
        SpectrumDisplay.from_estimator(make_pipeline(search))
    with pytest.raises(TypeError, match="must be a BanachKernelRidgeCV"):
        SearchDisplay.from_estimator(BanachKernelRidge())
    with pytest.raises(ValueError, match="regularizer must be one of"):
        SearchDisplay.from_estimator(search, regularizer="log")


def test_matplotlib_is_needed_only_to_plot():
    code = (
        "import sys; sys.modules['matplotlib'] = None\n"
        "from sklearn_rkbs.inspection import SpectrumDisplay\n"
        "SpectrumDisplay(eta=[1], weights=[1]).plot()"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True)
    assert b"Plots need matplotlib" in result.stderr


@pytest.mark.parametrize("y", [Y, np.column_stack([Y, Y**2])])
def test_coverage_is_the_weighted_share_inside_each_interval(y):
    pipeline = make_pipeline(StandardScaler(), BanachKernelRidge(kernel="linear"))
    pipeline.fit(X[:20], y[:20])
    weights, levels, expected = np.arange(40.0), [0.8, 0.3], []
    for level in levels:
        ends = pipeline[1].predict_interval(pipeline[0].transform(X), level)
        inside = (ends[..., 0] <= y) & (y <= ends[..., 1])
        expected.append(np.mean(weights @ inside / weights.sum()))
    display = CoverageDisplay.from_estimator(
        pipeline, X, y, levels=levels, sample_weight=weights
    )
    assert_allclose(display.line_.get_xydata().T, [levels[::-1], expected[::-1]])


def test_coverage_curves_share_their_axes():
    intervals = [[[0, 1], [0, 2]]] * 4
    display = CoverageDisplay.from_predictions(
        [0, 1, 2, 3], intervals, levels=[0.5, 0.9], name="first"
    )
    assert_allclose(display.coverage, [0.5, 0.75])
    display.plot(display.ax_, name=BAD_MATH).figure_.canvas.draw()
    texts = [text.get_text() for text in display.ax_.get_legend().get_texts()]
    assert texts == ["Perfectly calibrated", "first", BAD_MATH]
    with pytest.raises(ValueError, match=r"need intervals of shape \(4, 1, 2\)"):
        CoverageDisplay.from_predictions([0, 1, 2, 3], intervals, levels=[0.5])
    with pytest.raises(TypeError, match="BanachSVC has no predict_quantiles"):
        CoverageDisplay.from_estimator(BanachSVC(), X, Y)
