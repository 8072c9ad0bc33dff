"""Inputs that have broken other kernel libraries."""

import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from models import (
    CORE,
    SEARCHES,
    assert_certified,
    assert_same,
    data_for,
    each_model,
    one_of_each,
    outputs,
    peak_bytes,
    small_search,
    takes_labels,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.gaussian_process.kernels import RBF
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import cross_val_score
from sklearn.utils import get_tags

import sklearn_rkbs
from sklearn_rkbs import (
    BanachKernelRidge,
    BanachKernelRidgeCV,
    BanachMetricLearner,
    BanachMultiTaskRegressor,
    BanachPairwiseRegressor,
    BanachRegressor,
    BanachSVC,
    BanachSVCCV,
)
from sklearn_rkbs._losses import CLASSIFICATION_LOSSES, REGRESSION_LOSSES
from sklearn_rkbs.measures import Bands, Matern, Nodes
from sklearn_rkbs.regularizers import Ivanov, Power

SPACES = [
    {},
    {"kernel": "rbf"},
    {"kernel": "laplacian", "p": 1.5, "n_components": 32},
    {"kernel": "linear", "p": 1},
    {"kernel": "poly"},
]
PLAIN = [cls(**space) for cls in CORE for space in SPACES]
NAMED = [model for model in PLAIN if model.kernel != "auto"]
CLASSIFIERS = [model for model in PLAIN if is_classifier(model)]
REGRESSORS = [model for model in PLAIN if not is_classifier(model)]
MATRIX = [
    BanachMultiTaskRegressor(),
    BanachMultiTaskRegressor(kernel="rbf"),
    BanachMetricLearner(),
    BanachPairwiseRegressor(),
]
WITH_KERNELS = MATRIX[:3]
SEARCHING = [small_search(cls) for cls in SEARCHES]


def refit(model, X, y, sample_weight=None, **params):
    return clone(model).set_params(**params).fit(X, y, sample_weight)


@each_model(CLASSIFIERS, [BanachSVC(loss="log_loss"), small_search(BanachSVCCV)])
@pytest.mark.parametrize("absent", [0, 1, 2])
def test_class_without_weight(model, absent):
    X, y = data_for(model)
    labels = np.array(["a", "b", "c"])
    model.fit(X, labels[y], sample_weight=y != absent)
    queries = np.vstack([X, 1e3 * X])
    scores = model.decision_function(queries)
    assert scores.shape == (60, 3)
    assert_array_equal(model.classes_, labels)
    assert_array_equal(model.predict(queries), labels[scores.argmax(axis=1)])
    assert labels[absent] not in model.predict(queries)


@each_model(one_of_each())
def test_weights_that_cannot_be_used(model):
    X, y = data_for(model)
    for weights, cause in [
        (np.zeros(30), "zero"),
        (np.r_[-1, np.ones(29)], "negative"),
        (np.r_[np.nan, np.ones(29)], "sample_weight contains NaN"),
        (np.ones(29), "sample_weight has shape"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.fit(X, y, sample_weight=weights)


BALANCED = [clone(each).set_params(class_weight="balanced") for each in CLASSIFIERS]


@each_model(PLAIN, BALANCED, MATRIX)
def test_integer_weights_are_repeated_rows(model):
    X, y = data_for(model)
    counts = np.random.default_rng(1).integers(0, 4, len(y))
    repeated = refit(model, X.repeat(counts, axis=0), y.repeat(counts))
    assert_same(outputs(model.fit(X, y, counts), X), outputs(repeated, X), 1e-7)


@each_model(PLAIN, MATRIX, SEARCHING)
def test_automatic_strength_ignores_the_scale_of_weights(model):
    X, y = data_for(model)
    weights = np.random.default_rng(1).dirichlet(np.ones(len(y)))
    model.set_params(tol=1e-8)
    expected = outputs(refit(model, X, y, len(y) * weights), X)
    assert_same(outputs(model.fit(X, y, weights), X), expected, 1e-3)


@each_model(CLASSIFIERS, [small_search(BanachSVCCV, kernel="rbf")])
@pytest.mark.parametrize("loss", ["hinge", "log_loss"])
@pytest.mark.parametrize("n", [6, 45])
def test_predictions_agree_with_scores(model, loss, n):
    X, y = np.random.default_rng(0).normal(size=(n, 2)), np.arange(n) % 3
    grid = np.mgrid[-3:3:50j, -3:3:50j].reshape(2, -1).T
    predicted = model.set_params(loss=loss).fit(X, y).predict(grid)
    assert_array_equal(predicted, model.decision_function(grid).argmax(axis=1))
    if loss == "log_loss":
        assert_array_equal(predicted, model.predict_proba(grid).argmax(axis=1))


@each_model([m for m in PLAIN + SEARCHING if not isinstance(m, BanachKernelRidge)])
def test_support_indexes_the_given_rows(model):
    X, y = data_for(model)
    model.fit(X, y, sample_weight=np.arange(len(y)) >= 5)
    assert model.support_.min() >= 5
    assert_array_equal(X[model.support_], model.support_vectors_)


@pytest.mark.parametrize("C", [1, 1e5, 1e10])
@pytest.mark.parametrize("kernel", ["auto", "linear", "rbf", "poly", "laplacian"])
@pytest.mark.parametrize("cls", CORE)
def test_two_close_rows_far_from_the_origin(cls, kernel, C):
    X, y = np.array([[1, 99999], [2, 99999]]), np.array([0, 1])
    model = cls(0.5 / C, kernel=kernel).fit(X, y)
    assert_certified(model, X)
    assert np.max(model.n_iter_) < 50
    if kernel == "linear" and cls is BanachSVC:
        assert_array_equal(model.predict(X), y)


@each_model(
    [cls(kernel=kernel) for cls in CORE for kernel in ("auto", "linear")],
    [cls(kernel="rbf", n_components=32) for cls in CORE],
    [BanachMultiTaskRegressor(), BanachMetricLearner(), BanachPairwiseRegressor()],
)
@pytest.mark.parametrize("p", [1.001, 100])
def test_extreme_exponents_and_targets(model, p):
    X, y = data_for(model)
    for targets in [y] if takes_labels(model) else [1e8 * y, 1e-8 * y, 1e8 + y]:
        model.set_params(p=p).fit(X, targets)
        assert_certified(model, X)
        assert np.all(model.dual_gap_ <= model.tol * model.objective_)


@each_model(PLAIN, SEARCHING, MATRIX[:2], [cls(kernel="sinc") for cls in CORE])
def test_constant_inputs(model):
    X, y = data_for(model)
    model.fit(np.full_like(X, 0.1), y)
    assert_certified(model, X)
    assert np.ptp(outputs(model, X), axis=0).max() < 1e-6


@each_model(REGRESSORS, MATRIX[:2], MATRIX[3:], SEARCHING[:2])
@pytest.mark.parametrize("value", [0.0, 0.1, -3e8])
def test_constant_targets_and_one_row(model, value):
    X, y = data_for(model)
    assert_allclose(model.fit(X, np.full_like(y, value)).predict(X), value)
    if not hasattr(model, "cv"):
        assert_allclose(model.fit(X[:1], [value]).predict(X), value)


@each_model(REGRESSORS, MATRIX[:2], MATRIX[3:])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_targets_that_are_zero_but_for_one(model, fit_intercept):
    X, _ = data_for(model)
    model.set_params(fit_intercept=fit_intercept).fit(X, 1e4 * (np.arange(30) == 0))
    assert_certified(model, X)


@each_model(CLASSIFIERS[:2], SEARCHING[2:], [BanachMetricLearner()])
@pytest.mark.parametrize("n", [1, 30])
def test_one_class_is_refused(model, n):
    with pytest.raises(ValueError, match=r"\bclass"):
        model.fit(data_for(model)[0][:n], np.zeros(n))


@each_model([m for m in PLAIN + MATRIX + SEARCHING if hasattr(m, "epsilon")])
def test_tube_wider_than_the_targets(model):
    X, y = data_for(model)
    model.set_params(loss="epsilon_insensitive", epsilon=100).fit(X, y)
    assert_certified(model, X)
    assert np.ptp(model.predict(X)) == 0
    assert np.abs(model.predict(X) - y).max() <= 100


SQUARED = [
    BanachKernelRidge(),
    BanachKernelRidge(kernel="rbf"),
    BanachKernelRidge(kernel="rbf", p=1),
    BanachRegressor(loss="squared_error"),
    BanachRegressor(loss="squared_error", kernel="laplacian", p=3),
    BanachMultiTaskRegressor(kernel="rbf"),
    BanachPairwiseRegressor(),
]


@each_model(SQUARED)
def test_repeated_inputs_with_different_targets(model):
    points, y = data_for(model, 5)[0], np.random.default_rng(0).normal(size=20)
    X = points.repeat(4, axis=0)
    model.set_params(alpha=1e-12).fit(X, y)
    assert_allclose(model.predict(points), y.reshape(5, 4).mean(axis=1), atol=1e-5)
    with pytest.raises(ValueError, match=r"rows 0, 1, 2, .* conflict"):
        model.set_params(alpha=0).fit(X, y)


def test_search_names_the_conflicting_rows():
    X, y = data_for(BanachKernelRidgeCV())
    X[20] = X[25]
    with pytest.raises(ValueError, match="rows 20, 25 conflict"):
        small_search(BanachKernelRidgeCV, alphas=[0], kernel="laplacian").fit(X, y)


@each_model([m for m in NAMED if not is_classifier(m)])
@pytest.mark.parametrize("alpha", ["auto", 0.1, np.geomspace(0.01, 10, 15)])
def test_more_targets_than_rows(model, alpha):
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(10, 3)), rng.normal(size=(10, 15))
    model.set_params(alpha=alpha, tol=1e-8)
    columns = [
        refit(model, X, y, alpha=alpha[k] if np.ndim(alpha) else alpha).predict(X)
        for k, y in enumerate(Y.T)
    ]
    assert_same(model.fit(X, Y).predict(X), np.column_stack(columns), 1e-4)


def untidy_csr(X):
    """Return X with 64-bit indices, each row's in falling order."""
    rows, columns = np.nonzero(X[:, ::-1])
    columns = X.shape[1] - 1 - columns
    matrix = sparse.csr_array(X.shape)
    matrix.data, matrix.indices = X[rows, columns], columns.astype(np.int64)
    matrix.indptr = np.searchsorted(rows, np.arange(len(X) + 1)).astype(np.int64)
    return matrix


@each_model(PLAIN, WITH_KERNELS, SEARCHING[:1])
@pytest.mark.parametrize("width", [3, 2100])
def test_untidy_sparse_input(model, width):
    narrow, y = data_for(model)
    X = np.zeros((len(y), width))
    X[1:, [0, width // 2, -1]] = (narrow * (narrow > -0.5))[1:]
    matrix = untidy_csr(X)
    model.set_params(tol=1e-8)
    expected = outputs(refit(model, X, y), X)
    assert_same(outputs(model.fit(matrix, y), matrix), expected, 1e-3)
    assert_same(outputs(model, X), expected, 1e-3)
    assert_array_equal(matrix.indices, untidy_csr(X).indices)


@each_model(
    [cls(kernel=kernel) for cls in CORE for kernel in ("auto", "rbf", "linear")],
    [BanachSVC(kernel="laplacian"), BanachSVC(kernel="poly")],
    [BanachMultiTaskRegressor(1.0), BanachMetricLearner(kernel="rbf", n_rounds=1)],
)
def test_wide_sparse_input_stays_sparse(model):
    shape = 150, 100_000
    X = sparse.random_array(shape, density=1e-4, format="csr", rng=0)
    y = data_for(model, shape[0], classes=2)[1]
    assert peak_bytes(lambda: outputs(model.fit(X, y), X)) < 4 * np.prod(shape)


@each_model(PLAIN, MATRIX, SEARCHING)
def test_read_only_inputs_and_models(model, tmp_path):
    X, y = data_for(model)
    given = X, y, np.linspace(1, 2, len(y))
    frozen = [array.copy() for array in given]
    for array in frozen:
        array.flags.writeable = False
    expected = outputs(model.fit(*frozen), frozen[0])
    joblib.dump(model, tmp_path / "model")
    mapped = joblib.load(tmp_path / "model", mmap_mode="r")
    assert_same(outputs(mapped, frozen[0]), expected)
    if hasattr(mapped, "warm_start"):
        mapped.set_params(warm_start=True)
    assert_certified(mapped.fit(*given), X)
    for array, original in zip(given, frozen, strict=True):
        assert_array_equal(array, original)


@pytest.mark.filterwarnings("ignore:The number of unique classes")
@each_model(
    [BanachSVC(), BanachSVC(kernel="rbf"), BanachSVCCV(), BanachMetricLearner()]
)
def test_every_label_distinct(model):
    X = np.random.default_rng(0).normal(size=(47_000, 2))
    with pytest.raises(ValueError, match=r"\bclass"):
        model.fit(X, np.arange(len(X)))


@each_model(
    [BanachKernelRidge(), BanachRegressor(kernel="rbf", p=1.5, n_components=64)],
    [BanachSVC(kernel="rbf"), BanachMultiTaskRegressor(1.0, kernel="rbf")],
    [BanachPairwiseRegressor(1.0)],
)
def test_a_million_predictions(model):
    X, y = data_for(model, 200)
    queries = np.tile(X, (5000, 1))
    # The kernel between the queries and the rows would take 1.6 GB.
    assert peak_bytes(model.fit(X, y).predict, queries) < 2e8


WARM = [m for m in PLAIN + MATRIX if hasattr(m, "warm_start")]


@each_model(WARM)
def test_warm_start_after_any_change(model):
    X, y = data_for(model, 40)
    model.set_params(alpha=0.3, warm_start=True, tol=1e-9).fit(X[:30], y[:30])
    changes = [
        (30, {"alpha": 3.0}),
        (30, {"p": 1.2}),
        (40, {}),
        (20, {}),
        (20, {"p": 1}),
    ]
    if hasattr(model, "loss"):
        other = "log_loss" if is_classifier(model) else "power"
        changes += [(20, {"loss": other}), (20, {"loss": model.loss})]
    for n, change in changes:
        model.set_params(**change).fit(X[:n], y[:n])
        cold = refit(model, X[:n], y[:n])
        assert_allclose(model.objective_, cold.objective_, rtol=1e-8)
        assert_allclose(model.norm_, cold.norm_, rtol=1e-3, atol=1e-3)


@each_model(WARM)
@pytest.mark.parametrize("regularizer", ["squared", "linear"])
def test_identical_warm_refit_is_nearly_free(model, regularizer):
    X, y = data_for(model)
    model.set_params(alpha=0.3, regularizer=regularizer, warm_start=True)
    objective = model.fit(X, y).objective_
    assert np.mean(model.fit(X, y).n_iter_) <= 1
    assert_allclose(model.objective_, objective, rtol=model.tol)


@each_model(
    [cls(p=2) for cls in CORE],
    [small_search(cls, ps=[2]) for cls in SEARCHES],
    [BanachMultiTaskRegressor(0.1)],
)
def test_precomputed_kernel_under_cross_validation(model):
    X, y = data_for(model)
    named = clone(model).set_params(kernel="rbf", gamma=0.3, tol=1e-9)
    model.set_params(kernel="precomputed", tol=1e-9)
    scores = cross_val_score(model, rbf_kernel(X, gamma=0.3), y, cv=3)
    assert_same(scores, cross_val_score(named, X, y, cv=3), 1e-4)


KERNELS = [
    {"kernel": "auto"},
    {"kernel": "rbf"},
    {"kernel": "laplacian", "p": 1.5, "n_components": 16},
    {"kernel": "sinc", "n_components": 16},
    {"kernel": "linear"},
    {"kernel": "poly"},
    {"kernel": "precomputed"},
    {"kernel": rbf_kernel},
    {"kernel": Matern(1.0, 1.5)},
    {"kernel": Nodes(np.random.default_rng(0).normal(size=(8, 3)))},
    {"kernel": Bands([RBF(0.5), RBF(2.0)])},
]
REGULARIZERS = ["squared", "linear", "log", Power(0.5), Power(3), Ivanov(2), np.expm1]


@pytest.mark.parametrize("space", KERNELS, ids=lambda space: str(space["kernel"])[:12])
@pytest.mark.parametrize("loss", [*REGRESSION_LOSSES, *CLASSIFICATION_LOSSES])
def test_every_combination(loss, space):
    model = (BanachSVC if loss in CLASSIFICATION_LOSSES else BanachRegressor)(loss=loss)
    X, y = data_for(model, classes=2)
    X = rbf_kernel(X) if space["kernel"] == "precomputed" else X
    for phi, intercept in itertools.product(REGULARIZERS, [True, False]):
        model.set_params(regularizer=phi, fit_intercept=intercept, **space).fit(X, y)
        assert_certified(model, X)


@each_model(one_of_each())
@pytest.mark.parametrize(
    ("bad", "cause"), [(np.nan, "NaN"), (np.inf, "infinity"), ("high", "'high'")]
)
def test_entries_that_are_not_numbers(model, bad, cause):
    X, y = data_for(model)
    spoiled = X.astype(object if isinstance(bad, str) else float)
    spoiled[3, 1] = bad
    if cause == "NaN" and get_tags(model).input_tags.allow_nan:
        assert np.isfinite(outputs(model.fit(spoiled, y), spoiled)).all()
        return
    with pytest.raises(ValueError, match=cause):
        model.fit(spoiled, y)
    with pytest.raises(ValueError, match=cause):
        outputs(model.fit(X, y), spoiled)


@each_model(one_of_each())
@pytest.mark.parametrize("scale", [1e-170, 1e160])
def test_numbers_whose_squares_leave_float64(model, scale):
    X, y = data_for(model)
    given = {"X": X, "y": y, "sample_weight": np.ones(len(y))}
    scalable = {"X": hasattr(model, "kernel"), "y": not takes_labels(model)}
    for name in filter(lambda name: scalable.get(name, True), given):
        with pytest.raises(ValueError, match=f"Rescale {name}"):
            model.fit(**given | {name: scale * given[name]})


@each_model([cls() for cls in CORE], [BanachMultiTaskRegressor()])
@pytest.mark.parametrize("scale", [1e-130, 1e130])
def test_units_do_not_matter_within_that_range(model, scale):
    if isinstance(model, BanachMultiTaskRegressor):  # Its limits are half as wide.
        scale **= 0.5
    X, y = data_for(model)
    expected, unit = outputs(refit(model, X, y), X), 1 if takes_labels(model) else scale
    actual = outputs(model.fit(scale * X, unit * y), scale * X)
    assert_same(actual / unit, expected, 1e-2)


@pytest.mark.parametrize("params", [{"degree": 2}, {"coef0": 0.5}])
@pytest.mark.parametrize("cls", CORE)
def test_polynomial_parameters_need_their_kernel(cls, params):
    model = cls(**params)
    with pytest.warns(UserWarning, match="no effect with kernel='auto'") as caught:
        model.fit(*data_for(model))
    assert [warning.filename for warning in caught] == [__file__]


def test_weak_penalty_on_unscaled_columns():
    rng = np.random.default_rng(0)
    prices, rooms = rng.lognormal(12, 0.5, 150), rng.integers(1, 6, 150)
    X = np.column_stack([prices, rooms, rng.normal(2000, 20, 150), rng.random(150)])
    y = X @ [0.5, 2e4, 100, 1e4] + rng.normal(0, 1e4, 150)
    model = BanachRegressor(1, kernel="linear", loss="huber", p=3).fit(X, y)
    assert_certified(model, X)
    assert model.score(X, y) > 0.95


@each_model(one_of_each())
def test_columns_in_another_order(model):
    X, y = data_for(model)
    frame = pd.DataFrame(X).add_prefix("x")
    with pytest.raises(ValueError, match="same order"):
        outputs(model.fit(frame, y), frame[frame.columns[::-1]])


@pytest.mark.filterwarnings("ignore:A column-vector y was passed")
@each_model(one_of_each(), [cls(kernel="rbf") for cls in CORE])
def test_containers(model):
    X, y = data_for(model)
    X = np.column_stack([np.abs(4 * X[:, 0]).round(), X[:, 1] > np.median(X[:, 1])])
    expected = outputs(refit(model, X, y), X)
    columns = {"count": X[:, 0].astype(int), "flag": X[:, 1].astype(bool)}
    nullable = pd.DataFrame(columns).astype({"count": "Int64", "flag": "boolean"})
    for table, targets in [
        (nullable, pd.Series(y).convert_dtypes()),
        (pd.DataFrame(columns), pd.Series(y)),
        (pl.DataFrame(columns), pl.Series(y)),
        (X.tolist(), y.tolist()),
        (np.asfortranarray(X, np.float32), y[:, None]),
    ]:
        actual = outputs(refit(model, table, targets), table)
        assert_same(actual.reshape(expected.shape), expected)


def test_nowhere_to_write(tmp_path):
    package = tmp_path / "sklearn_rkbs"
    source, caches = Path(sklearn_rkbs.__file__).parent, "__pycache__"
    shutil.copytree(source, package, ignore=shutil.ignore_patterns(caches))
    # A file where a folder should be stops even root, which permissions do not.
    for module in package.rglob("__init__.py"):
        (module.parent / caches).touch()
    (home := tmp_path / "home").touch()
    environment = {k: v for k, v in os.environ.items() if "CACHE" not in k}
    program = (
        "import sklearn_rkbs; print(sklearn_rkbs.__file__);"
        "model = sklearn_rkbs.BanachSVC(C=9, kernel='linear').fit([[0], [1]], [3, 4]);"
        "print(model.predict([[0], [1]]))"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", program],
        cwd=tmp_path,
        env=environment | {"HOME": str(home)},
        text=True,
    )
    assert printed.splitlines() == [str(package / "__init__.py"), "[3 4]"]
