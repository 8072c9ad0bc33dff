"""The matrix estimators as scikit-learn estimators, on awkward input too."""

import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_wine, make_circles
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process.kernels import RBF
from sklearn.metrics import pairwise_distances, r2_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_rkbs import (
    BanachMetricLearner,
    BanachMultiTaskRegressor,
    BanachPairwiseRegressor,
)
from sklearn_rkbs.matrix import pairwise
from sklearn_rkbs.measures import Bands, Matern, Nodes
from sklearn_rkbs.regularizers import Ivanov, Power

# Each of these fits a matrix with three or more columns.
WIDE_CHECKS = [
    "check_all_zero_sample_weights_error",
    "check_array_api_input",
    "check_dict_unchanged",
    "check_dont_overwrite_parameters",
    "check_dtype_object",
    "check_estimators_dtypes",
    "check_estimators_nan_inf",
    "check_estimators_pickle",
    "check_f_contiguous_array_estimator",
    "check_fit2d_1sample",
    "check_fit2d_predict1d",
    "check_fit_score_takes_y",
    "check_methods_sample_order_invariance",
    "check_methods_subset_invariance",
    "check_n_features_in_after_fitting",
    "check_non_transformer_estimators_n_iter",
    "check_pipeline_consistency",
    "check_regressor_data_not_an_array",
    "check_regressors_int",
    "check_regressors_no_decision_function",
    "check_regressors_train",
    "check_sample_weight_equivalence_on_dense_data",
    "check_sample_weights_list",
    "check_supervised_y_2d",
]


def expected_failures(estimator):
    names = WIDE_CHECKS if isinstance(estimator, BanachPairwiseRegressor) else []
    return dict.fromkeys(names, "Its X has over two columns, so is not index pairs.")


@parametrize_with_checks(
    [
        BanachMultiTaskRegressor(),
        BanachMultiTaskRegressor(0.01, p=1, kernel="rbf"),
        BanachMetricLearner(),
        BanachPairwiseRegressor(),
    ],
    expected_failed_checks=expected_failures,
    xfail_strict=True,
)
def test_estimator_contract(estimator, check):
    check(estimator)


@parametrize_with_checks(
    [BanachPairwiseRegressor(1.0)],
    expected_failed_checks=lambda _: {
        "check_regressors_train": "Its target depends on a column that is dropped."
    },
)
def test_pairwise_contract_on_the_first_two_columns(estimator, check, monkeypatch):
    whole = pairwise._index_pairs
    monkeypatch.setattr(pairwise, "_index_pairs", lambda X: whole(np.floor(X[:, :2])))
    check(estimator)


def tasks(n=40, d=6, count=5, noise=0.3):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d))
    Y = np.outer(X[:, 0] - X[:, 1], rng.normal(size=count))
    Y += noise * rng.normal(size=Y.shape)
    Y[rng.random(Y.shape) < 0.3] = np.nan
    return X, Y


def cells(n=60):
    rng = np.random.default_rng(0)
    X = rng.integers(8, size=(n, 2))
    return X, np.sin(X[:, 0]) * np.cos(X[:, 1]) + 0.1 * rng.normal(size=n)


def classes():
    X = np.random.default_rng(0).normal(size=(40, 4))
    return X, np.digitize(X[:, 0], [-0.5, 0.5])


def output(model, X):
    if isinstance(model, BanachMetricLearner):
        return pairwise_distances(model.transform(X), metric="sqeuclidean")
    return model.predict(X)


KERNEL = rbf_kernel(np.arange(8)[:, None], gamma=0.5)
REGRESSORS = [
    (BanachMultiTaskRegressor(), tasks()),
    (BanachPairwiseRegressor(row_kernel=KERNEL), cells()),
]
MODELS = [*REGRESSORS, (BanachMetricLearner(), classes())]
each_model = pytest.mark.parametrize(("model", "data"), MODELS)
each_regressor = pytest.mark.parametrize(("model", "data"), REGRESSORS)


@each_model
def test_weights_are_repeats_in_any_order_and_unit(model, data):
    X, y = data
    rng = np.random.default_rng(0)
    weights = rng.integers(3, size=len(X))
    rows = rng.permutation(np.repeat(np.arange(len(X)), weights))
    expected = output(clone(model).fit(X[rows], y[rows]), X)
    assert_allclose(output(clone(model).fit(X, y, weights), X), expected, atol=1e-9)
    shares = clone(model).fit(X, y, weights / weights.sum())
    assert_allclose(output(shares, X), expected, rtol=1e-3, atol=1e-3)


@each_model
def test_containers_agree_and_inputs_stay_unchanged(model, data):
    X, y = (array.copy() for array in data)
    X.flags.writeable = y.flags.writeable = False
    fitted = clone(model).fit(X, y)
    expected = output(pickle.loads(pickle.dumps(fitted)), X)
    frames = [pd.DataFrame(X).convert_dtypes(), pd.DataFrame(y).convert_dtypes()]
    frames[1] = frames[1].squeeze()
    for pair in (frames, (X.tolist(), y.tolist())):
        assert_allclose(output(clone(model).fit(*pair), X), expected, atol=1e-9)


@each_model
def test_auto_is_one_point_for_every_convex_regularizer(model, data):
    squared = clone(model).set_params(tol=1e-8).fit(*data)
    if isinstance(model, BanachMetricLearner):  # Rough rounds find other neighbours.
        squared.set_params(n_rounds=1).fit(*data)
    for regularizer in ("linear", Power(3)):
        other = clone(squared).set_params(regularizer=regularizer).fit(*data)
        assert other.norm_ == pytest.approx(squared.norm_, rel=1e-3)


@each_model
@pytest.mark.parametrize("regularizer", ["log", Ivanov(0.5), lambda t: t + t**2])
@pytest.mark.parametrize("p", [1, 1.001, 100])
def test_extreme_settings_are_certified(model, data, regularizer, p):
    fitted = clone(model).set_params(alpha=0.5, p=p, regularizer=regularizer).fit(*data)
    assert 0 <= fitted.dual_gap_ <= 1e-4 * fitted.objective_
    assert np.isfinite(output(fitted, data[0])).all()


@each_regressor
@pytest.mark.parametrize(("scale", "shift"), [(1e8, 0), (1e-8, 0), (1, 1e8)])
@pytest.mark.parametrize("loss", ["squared_error", "huber"])
def test_units_of_the_targets_do_not_matter(model, data, scale, shift, loss):
    X, y = data
    model = clone(model).set_params(loss=loss)
    expected = model.fit(X, y).predict(X)
    predicted = model.fit(X, scale * y + shift).predict(X)
    assert_allclose((predicted - shift) / scale, expected, atol=5e-3)


@each_regressor
@pytest.mark.parametrize("loss", ["squared_error", "epsilon_insensitive", "quantile"])
def test_degenerate_data_gives_a_constant(model, data, loss):
    X, y = data[0], np.nan_to_num(data[1])
    model = clone(model).set_params(loss=loss, p=1)
    assert_allclose(model.fit(X, 0 * y + 3).predict(X), 3)
    assert model.rank_ == 0
    assert_allclose(model.fit(X[:1], y[:1]).predict(X), y[[0] * len(X)], atol=1e-9)
    assert np.ptp(model.fit(0 * X, y).predict(X), axis=0).max() < 1e-9


@each_regressor
@pytest.mark.parametrize("p", [1, 1.5, 4])
def test_warm_start(model, data, p):
    X, y = data
    warm = clone(model).set_params(alpha=1.0, p=p, warm_start=True, tol=1e-8)
    assert warm.fit(X, y).fit(X, y).n_iter_ <= 1
    changes = [{"alpha": 0.1}, {"p": 1.1}, {"loss": "absolute_error"}, {}]
    for change, size in zip(changes, [None, None, None, 30], strict=True):
        warm.set_params(**change).fit(X[:size], y[:size])
        cold = clone(warm).fit(X[:size], y[:size])
        assert warm.objective_ == pytest.approx(cold.objective_, rel=1e-7)


@each_regressor
def test_repeats_with_different_targets(model, data):
    X, y = data[0][:4].repeat(2, axis=0), np.nan_to_num(data[1][:8])
    fitted = clone(model).set_params(alpha=1e-12).fit(X, y)
    assert_allclose(fitted.predict(X[::2]), (y[::2] + y[1::2]) / 2, atol=1e-5)
    with pytest.raises(ValueError, match=r"rows 0, 1, 2.* conflict"):
        fitted.set_params(alpha=0).fit(X, y)


@each_model
def test_a_short_fit_warns(model, data):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        clone(model).set_params(alpha=0.1, p=1, max_iter=1, tol=1e-10).fit(*data)


def test_p_1_recovers_the_shared_direction():
    X, Y = tasks(n=80, count=10)
    model = BanachMultiTaskRegressor(60.0, p=1, regularizer="linear").fit(X, Y)
    assert model.rank_ == np.linalg.matrix_rank(model.coef_, tol=1e-12) == 1
    assert abs(model.components_[0] @ [1, -1, 0, 0, 0, 0]) > 0.99 * 2**0.5
    projected = (X - X[0]) @ model.components_.T
    features = model.shared_features(X)
    assert_allclose(features - features[0], projected, atol=1e-12)


def test_auto_finds_a_shared_mean_only_where_there_is_one():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 8))
    mask = np.where(np.arange(300)[:, None] % 30 == np.arange(30), 1, np.nan)
    common = (X.sum(axis=1, keepdims=True) + rng.normal(size=(300, 30))) * mask
    assert BanachMultiTaskRegressor().fit(X, common).task_matrix_ is not None
    assert BanachMultiTaskRegressor(1.0).fit(X, common).task_matrix_ is None
    opposed = common * (-1) ** np.arange(30)
    assert BanachMultiTaskRegressor().fit(X, opposed).task_matrix_ is None


def test_auto_walks_past_columns_in_large_units():
    X, Y = tasks(n=200)
    X[:, 5] *= 1e5
    assert (
        BanachMultiTaskRegressor().fit(X[:150], Y[:150]).score(X[150:], Y[150:]) > 0.7
    )


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber"])
def test_tasks_with_one_or_no_observation(loss):
    X, Y = tasks()
    Y[:, :2], Y[0, 1] = np.nan, 7.0
    predicted = BanachMultiTaskRegressor(loss=loss).fit(X, Y).predict(X)
    assert np.isfinite(predicted).all()
    assert predicted[0, 1] == pytest.approx(7.0, abs=1e-2)


@pytest.mark.parametrize("loss", ["squared_error", "huber"])
def test_inputs_in_very_different_units_are_certified(loss):
    X, Y = tasks(n=200, d=40, count=30)
    X *= np.geomspace(1e-2, 1e3, 40)
    model = BanachMultiTaskRegressor(1.0, loss=loss).fit(X, Y)
    assert model.dual_gap_ <= 1e-4 * model.objective_


@each_model
def test_persistence_with_skops_and_memory_maps(model, data, tmp_path):
    fitted = clone(model).set_params(alpha=0.5, p=1).fit(*data)
    stored = skops.io.dumps(fitted)
    types = skops.io.get_untrusted_types(data=stored)
    assert all(name.startswith("sklearn_rkbs.") for name in types)
    joblib.dump(fitted, tmp_path / "model")
    for loaded in (skops.io.loads(stored, types), joblib.load(tmp_path / "model", "r")):
        assert_allclose(output(loaded, data[0]), output(fitted, data[0]))


def test_score_ignores_unobserved_entries():
    X, Y = tasks()
    model = BanachMultiTaskRegressor(1.0).fit(X, Y)
    Y[:5], Y[5:] = np.nan, np.nan_to_num(Y[5:])
    pooled = r2_score(Y[5:], model.predict(X[5:]), multioutput="variance_weighted")
    assert model.score(X, Y) == pytest.approx(pooled)


def waves(X, Y):
    return np.cos((X[:, None] - Y) @ np.eye(6)[:2].T) @ [0.25, 0.75]


@pytest.mark.parametrize("estimator", [BanachMultiTaskRegressor, BanachMetricLearner])
@pytest.mark.parametrize(
    ("kernel", "function"),
    [
        (Matern(2.0, 50.0), None),
        (Bands([RBF(1.0), RBF(3.0)], [1, 3]), 0.25 * RBF(1.0) + 0.75 * RBF(3.0)),
        (Nodes(np.eye(6)[:2], [1, 3]), waves),
        (lambda X, Y: (X @ Y.T + 1) ** 2, None),
    ],
)
def test_kernels_agree_with_their_matrices(estimator, kernel, function):
    X, Y = tasks()
    y = Y if estimator is BanachMultiTaskRegressor else X[:, 0] > 0
    function = function or (kernel.kernel() if isinstance(kernel, Matern) else kernel)
    rounds = {} if y is Y else {"n_rounds": 1}
    named = estimator(0.1, kernel=kernel, tol=1e-10, **rounds).fit(X[:30], y[:30])
    given = clone(named).set_params(kernel="precomputed")
    given.fit(function(X[:30], X[:30]), y[:30])
    assert_allclose(output(given, function(X, X[:30])), output(named, X), atol=1e-3)


@pytest.mark.parametrize("estimator", [BanachMultiTaskRegressor, BanachMetricLearner])
def test_wide_sparse_input_equals_dense(estimator):
    X = sparse.random_array((30, 3000), density=0.05, format="csr", rng=0)
    y = np.arange(30) % 3 if estimator is BanachMetricLearner else tasks(30)[1]
    rounds = {"n_rounds": 1} if estimator is BanachMetricLearner else {}
    model = estimator(0.1, tol=1e-10, **rounds)
    expected = output(clone(model).fit(X.toarray(), y), X.toarray())
    assert_allclose(output(model.fit(X, y), X), expected, atol=1e-3)


def test_landmarks_bound_the_size_of_the_model():
    X, Y = tasks(n=300, d=2)
    model = BanachMultiTaskRegressor(kernel="rbf", n_landmarks=25).fit(X, Y)
    assert len(model.function_.centers) == 25
    assert model.score(X, Y) > 0.6


def test_metric_sees_through_units_noise_and_text_labels():
    X, y = load_wine(return_X_y=True)
    X = np.c_[X, np.random.default_rng(0).normal(size=(len(X), 20)), np.ones(len(X))]
    scaled = StandardScaler().fit_transform(X)
    expected = output(BanachMetricLearner().fit(scaled, y), scaled)
    named = np.array(["a", "b", "c"])[y]
    assert_allclose(output(BanachMetricLearner().fit(X, named), X), expected, rtol=1e-2)

    neighbours = KNeighborsClassifier(3)
    learned = cross_val_score(make_pipeline(BanachMetricLearner(), neighbours), X, y)
    assert learned.mean() > cross_val_score(neighbours, scaled, y).mean() + 0.03


def test_kernel_metric_separates_rings_from_pairs():
    X, y = make_circles(100, factor=0.4, noise=0.05, random_state=0)
    pairs = np.random.default_rng(0).integers(100, size=(400, 2))
    same = y[pairs[:, 0]] == y[pairs[:, 1]]
    model = BanachMetricLearner(kernel="rbf", n_components=1)
    model.fit(X, similar=pairs[same], dissimilar=pairs[~same])
    assert model.transform(X).shape == (100, 1)
    assert ((output(model, X) < model.threshold_) == (y[:, None] == y)).mean() > 0.98


def test_unobserved_rows_of_the_table():
    X, y = cells(200)
    seen = X[:, 0] != 3
    model = BanachPairwiseRegressor(row_kernel=KERNEL).fit(X[seen], y[seen])
    assert model.score(X[~seen], y[~seen]) > -0.5
    assert np.ptp(model.predict(X[~seen])) > 0
    assert_allclose(model.predict([[0, 10**12]]), model.intercept_)
    with pytest.raises(ValueError, match="row_kernel covers only"):
        model.predict([[8, 0]])


def test_pipelines_and_searches():
    X, y = cells(200)
    for steps, data in [
        ((StandardScaler(), BanachMultiTaskRegressor()), tasks()),
        ((OrdinalEncoder(), BanachPairwiseRegressor()), (X.astype(str), y)),
        ((BanachMetricLearner(), KNeighborsClassifier(3)), classes()),
    ]:
        pipeline = make_pipeline(*steps)
        name = next(name for name in pipeline.named_steps if "banach" in name)
        folds = KFold(3, shuffle=True, random_state=0)
        search = GridSearchCV(pipeline, {f"{name}__p": [1, 2]}, cv=folds)
        assert search.set_params(error_score="raise").fit(*data).best_score_ > 0.7


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (BanachMultiTaskRegressor(p=0.5), tasks(), "p must be"),
        (BanachMultiTaskRegressor(loss="hinge"), tasks(), "loss must be"),
        (BanachMultiTaskRegressor(0, loss="huber"), tasks(), "interpolation"),
        (BanachMultiTaskRegressor(task_matrix=np.eye(4)), tasks(), "row for each"),
        (BanachMultiTaskRegressor(task_matrix="mean"), tasks(), "task_matrix"),
        (BanachMultiTaskRegressor(kernel=lambda X, Y: -X @ Y.T), tasks(), "semidef"),
        (BanachMultiTaskRegressor(), ([[1], [2]], [np.nan] * 2), "only NaN"),
        (BanachMultiTaskRegressor(), ([[1], [2]], [1, np.inf]), "infinity"),
        (BanachPairwiseRegressor(penalty="two_sided", p=1), cells(), "p must be 2"),
        (BanachPairwiseRegressor(row_kernel=np.eye(3)), cells(), "covers only"),
        (BanachPairwiseRegressor(row_kernel=1 - KERNEL), cells(), "semidefinite"),
        (BanachPairwiseRegressor(row_kernel=np.triu(KERNEL)), cells(), "symmetric"),
        (BanachPairwiseRegressor(), ([[0.5, 1]], [1]), "integers"),
        (BanachPairwiseRegressor(), ([[-1, 1]], [1]), "Negative"),
        (
            BanachPairwiseRegressor(),
            (np.c_[:47_000, :47_000], np.ones(47_000)),
            "limit",
        ),
        (BanachMetricLearner(0), classes(), "alpha must be"),
        (BanachMetricLearner(penalty_matrix=np.ones((4, 4))), classes(), "rank 1"),
        (BanachMetricLearner(penalty_matrix=[[1]], kernel="rbf"), classes(), "linear"),
        (BanachMetricLearner(), ([[1], [2]], [0, 0]), "two classes"),
        (BanachMetricLearner(), (np.eye(3), [0.5, 0.1, 0.2]), "continuous"),
        (BanachMetricLearner(), (np.c_[:15], np.arange(15)), "two distinct rows"),
    ],
)
def test_bad_input_is_named(model, data, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*data)


@pytest.mark.parametrize("dissimilar", [None, [], [[0, 40]], [[0, -1]], [0, 1]])
def test_bad_pairs_are_named(dissimilar):
    with pytest.raises(ValueError, match="dissimilar"):
        BanachMetricLearner().fit(classes()[0], similar=[[0, 1]], dissimilar=dissimilar)
