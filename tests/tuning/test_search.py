"""The cross-validated estimators, against ``GridSearchCV`` over the plain ones."""

import pickle
from importlib import import_module
from inspect import signature

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, UnsetMetadataPassedError
from sklearn.gaussian_process.kernels import RBF
from sklearn.metrics import d2_pinball_score, make_scorer, mean_absolute_error
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, LeaveOneOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_rkbs import (
    BanachKernelRidge,
    BanachKernelRidgeCV,
    BanachRegressorCV,
    BanachSVCCV,
)
from sklearn_rkbs._tuning import folds
from sklearn_rkbs.measures import Bands
from sklearn_rkbs.regularizers import Ivanov

RNG = np.random.default_rng(0)
X = RNG.normal(size=(45, 3))
Y = X[:, 0] + np.sin(2 * X[:, 1]) + 0.3 * RNG.normal(size=45)
LABELS = np.array(["low", "mid", "high"])[np.digitize(Y, [-0.6, 0.6])]
WEIGHTS = RNG.uniform(0.1, 3, size=45)
GROUPS = np.arange(45) % 6
BANDS = Bands([RBF(0.5), RBF(2.0)])
CLASSES = [BanachKernelRidgeCV, BanachRegressorCV, BanachSVCCV]


def small(cls=BanachKernelRidgeCV, **params):
    defaults = {"ps": [2, 1.5], "cv": 3, "kernel": BANDS, "tol": 1e-10}
    return cls(**{"alphas": [1.0, 0.1]} | defaults | params)


def grid_search(search):
    grid = {"alpha": search.alphas, "p": search.ps, "regularizer": search.regularizers}
    return GridSearchCV(
        search._plain_model(), grid, cv=search.cv, scoring=search.scoring
    )


def assert_same_scores(search, peer):
    for key, expected in peer.cv_results_.items():
        if key.endswith("test_score") and not key.startswith("rank"):
            assert_allclose(search.cv_results_[key], expected, atol=1e-4)


@pytest.mark.filterwarnings("ignore:n_components=1 has no effect")
@parametrize_with_checks(
    [
        BanachKernelRidgeCV(2, ps=[1.5], cv=2),
        BanachRegressorCV(2, ps=[2], cv=2, kernel="rbf"),
        BanachSVCCV([1, 0.1], ps=[2], cv=2, kernel="rbf", loss="log_loss"),
    ]
)
def test_estimator_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize("cls", CLASSES)
def test_every_parameter_is_searched_or_passed_on_and_documented(cls):
    plain, own = cls._searched().get_params(), cls().get_params()
    assert set(plain) - set(own) <= {"alpha", "C", "p", "regularizer", "warm_start"}
    assert all(own[name] == plain[name] for name in set(plain) & set(own))
    section = cls.__doc__.partition("Attributes")[0].splitlines()
    names = [line.split(" : ")[0] for line in section if " : " in line]
    assert names == list(signature(cls).parameters)


@pytest.mark.parametrize(
    ("search", "inputs", "y"),
    [
        (small(regularizers=["squared", "linear", "log", Ivanov(2)]), X, Y),
        (small(kernel="rbf", ps=[1.5, 2, 3]), X[:, :1], np.c_[Y, Y**2]),
        (small(kernel="auto"), X, Y),
        (small(BanachSVCCV, n_components=12), X, LABELS),
        (small(kernel="linear", ps=[1, 2]), sparse.csr_array(X), Y),
        (small(kernel="precomputed"), rbf_kernel(X), Y),
        (small(BanachRegressorCV, scoring="neg_mean_absolute_error"), X, Y),
        (small(BanachSVCCV, class_weight="balanced"), X, LABELS),
        (small(BanachSVCCV, scoring="roc_auc", kernel="linear"), X, Y > 0),
        (small(BanachSVCCV, loss="log_loss", scoring="neg_log_loss"), X, LABELS),
        (small(BanachSVCCV, kernel="precomputed"), rbf_kernel(X), LABELS),
    ],
)
def test_equals_grid_search(search, inputs, y):
    peer = grid_search(search).fit(inputs, y, sample_weight=WEIGHTS)
    search = clone(search).fit(inputs, y, WEIGHTS)
    assert_same_scores(search, peer)
    assert repr(search.cv_results_["params"][-1]["regularizer"]) == repr(
        peer.cv_results_["params"][-1]["regularizer"]
    )
    assert search.best_score_ == pytest.approx(peer.best_score_, abs=1e-4)
    assert search.cv_results_["rank_test_score"][search.best_index_] == 1

    plain = search._plain_model().set_params(**search.best_params_)
    plain.fit(inputs, y, WEIGHTS)
    assert (search.alpha_, search.p_) == (plain.alpha_, plain.p_)
    assert {name for name in vars(plain) if name.endswith("_")} <= set(vars(search))
    restored = pickle.loads(pickle.dumps(search))
    assert_array_equal(restored.predict(inputs), plain.predict(inputs))
    assert len(pd.DataFrame(search.cv_results_)) == len(peer.cv_results_["params"])


def test_scores_do_not_depend_on_how_candidates_are_batched(monkeypatch):
    search = small(BanachSVCCV, loss="log_loss", scoring="neg_log_loss")
    together = clone(search).fit(X, LABELS)
    monkeypatch.setattr(folds, "_JOINT_ENTRIES", 1)
    assert_same_scores(search.fit(X, LABELS), together)


def test_a_class_without_weight_keeps_its_column():
    search = small(BanachSVCCV, loss="log_loss", scoring="neg_log_loss")
    weights = 1.0 * (LABELS != "low")
    peer = grid_search(search).fit(X, LABELS, sample_weight=weights)
    assert_same_scores(search.fit(X, LABELS, weights), peer)
    assert search.predict_proba(X).shape == (45, 3)


@pytest.mark.parametrize("regularizer", ["squared", "linear"])
def test_a_counted_grid_reports_the_alphas_of_all_rows(regularizer):
    search = small(alphas=5, ps=[1.5], regularizers=[regularizer]).fit(X, Y)
    plain = search._plain_model().set_params(p=1.5, regularizer=regularizer)
    alphas = search.cv_results_["param_alpha"]
    assert alphas[2] == pytest.approx(plain.fit(X, Y).alpha_, rel=1e-3)
    assert (np.diff(alphas) < 0).all()
    assert search.alpha_ == alphas[search.best_index_]
    plain.set_params(**search.best_params_).fit(X, Y)
    assert_allclose(search.predict(X), plain.predict(X), atol=1e-3)


@pytest.mark.parametrize("cls", CLASSES)
def test_a_fold_never_sees_its_validation_targets(cls):
    def predictions(y):
        seen = []

        def scorer(model, inputs, _):
            seen.append(getattr(model, "decision_function", model.predict)(inputs))
            return 0.0

        split = (np.arange(30), np.arange(30, 45))
        cls(3, ps=[2, 1.5], cv=[split], scoring=scorer).fit(X, y)
        return seen

    y = LABELS if cls is BanachSVCCV else Y
    assert_array_equal(predictions(y), predictions(np.append(y[:30], y[:15])))


def test_a_scorer_gets_a_whole_fitted_model():
    def scorer(model, inputs, y):
        elsewhere = model.predict(inputs + 1).mean()
        return model.score(inputs, y) + elsewhere - model.norm_ * model.alpha

    search = small(scoring=scorer)
    assert_same_scores(search.fit(X, Y), grid_search(search).fit(X, Y))


def test_a_quantile_is_scored_by_its_own_loss():
    search = small(BanachRegressorCV, loss="quantile", quantile=0.9)
    scorer = make_scorer(d2_pinball_score, alpha=0.9)
    explicit = clone(search).set_params(scoring=scorer)
    assert_same_scores(search.fit(X, Y), explicit.fit(X, Y))


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error"])
def test_groups_and_weights_reach_the_splitter_and_the_scorer(routing, scoring):
    search = small(cv=GroupKFold(3), scoring=scoring)
    peer = grid_search(search).fit(X, Y, groups=GROUPS, sample_weight=WEIGHTS)
    with config_context(enable_metadata_routing=routing):
        search.fit(X, Y, WEIGHTS, groups=GROUPS)
    assert_same_scores(search, peer)


@config_context(enable_metadata_routing=True)
def test_routing_through_a_pipeline_with_an_alias():
    scorer = make_scorer(mean_absolute_error, greater_is_better=False)
    scorer.set_score_request(sample_weight=None)  # It asks by default.
    search = small(cv=GroupKFold(3), scoring=scorer)
    with pytest.raises(UnsetMetadataPassedError):
        search.fit(X, Y, WEIGHTS, groups=GROUPS)
    scorer.set_score_request(sample_weight="importance")
    search.set_fit_request(sample_weight=True)
    scaler = StandardScaler(with_std=False).set_fit_request(sample_weight=False)
    metadata = {"groups": GROUPS, "sample_weight": WEIGHTS, "importance": 1 / WEIGHTS}
    make_pipeline(scaler, search).fit(X, Y, **metadata)
    peer = grid_search(search)
    peer.estimator.set_fit_request(sample_weight=True)
    assert_same_scores(search, peer.fit(X, Y, **metadata))


@pytest.mark.parametrize("scoring", ["neg_max_error", lambda model, X, y: 0.0])
def test_a_scorer_without_weights_warns(scoring):
    with pytest.warns(UserWarning, match="takes no sample_weight"):
        small(scoring=scoring).fit(X, Y, WEIGHTS)


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_jobs_do_not_change_the_scores(backend):
    with parallel_config(backend):
        assert_same_scores(small(n_jobs=2).fit(X, Y), small().fit(X, Y))


def test_folds_run_on_a_dask_cluster():
    from distributed import Client, get_worker

    def scorer(model, inputs, y):
        get_worker()  # Raises anywhere else.
        return model.score(inputs, y)

    with Client(processes=False, dashboard_address=None), parallel_config("dask"):
        search = small(n_jobs=2, scoring=scorer).fit(X, Y)
    assert_same_scores(search, small().fit(X, Y))


@pytest.mark.parametrize("library", ["dask.array", "array_api_strict"])
def test_other_arrays_give_the_same_scores(library):
    xp, labels = import_module(library), np.digitize(Y, [-0.6, 0.6])
    search = small(BanachSVCCV, kernel="rbf", n_components=16, loss="log_loss")
    search.set_params(scoring="neg_log_loss", cv=2)
    expected = clone(search).fit(X, labels)
    with config_context(array_api_dispatch=library != "dask.array"):
        predictions = search.fit(xp.asarray(X), xp.asarray(labels)).predict(
            xp.asarray(X)
        )
    assert_same_scores(search, expected)
    assert_array_equal(np.asarray(predictions), expected.predict(X))


def test_frames_keep_their_names():
    frame = pd.DataFrame(X, columns=["a", "b", "c"], index=np.arange(45)[::-1])
    search = small().fit(frame, pd.Series(Y, index=frame.index))
    assert list(search.feature_names_in_) == ["a", "b", "c"]
    assert_allclose(search.predict(frame), small().fit(X, Y).predict(X))
    assert not hasattr(search.fit(X, Y), "feature_names_in_")


def test_a_failed_refit_leaves_the_old_model_whole():
    search = small(BanachSVCCV).fit(X, LABELS)
    before, scores = dict(vars(search)), search.decision_function(X)

    def scorer(model, inputs, y):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        search.set_params(scoring=scorer).fit(X[:, :2], Y > 0)
    assert vars(search.set_params(scoring=None)).keys() == before.keys()
    assert all(vars(search)[name] is value for name, value in before.items())
    assert_array_equal(search.decision_function(X), scores)


def test_short_fits_warn_once():
    with pytest.warns(ConvergenceWarning, match="of 7 fits") as caught:
        small(ps=[1.1], max_iter=1).fit(X, Y)
    assert len(caught) == 1


@pytest.mark.filterwarnings("ignore:R\\^2 score is not well-defined")
@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"alphas": 0.1}, "alphas must be a nonempty list"),
        ({"ps": 1.5}, "ps must be a nonempty list"),
        ({"ps": [2, 0.5]}, "Each of ps must be"),
        ({"regularizers": "linear"}, "regularizers must be a nonempty list"),
        ({"regularizers": ["cubic"]}, "regularizer must be"),
        ({"scoring": ["r2"]}, "one name or one callable"),
        ({"cv": []}, "no splits"),
        ({"cv": [(np.arange(45), np.arange(0))]}, "no validation row"),
        ({"cv": LeaveOneOut(), "alphas": [1], "ps": [2]}, "score is NaN"),
        ({"tol": -1}, "tol must be"),
    ],
)
def test_bad_parameters_are_named(params, message):
    with pytest.raises(ValueError, match=message):
        small(**params).fit(X, Y)


def test_a_split_with_one_class_is_named():
    split = (np.flatnonzero(Y > 0), np.flatnonzero(Y <= 0))
    with pytest.raises(ValueError, match="Split 0 has only 1 class"):
        small(BanachSVCCV, cv=[split]).fit(X, Y > 0)


def test_the_analysis_methods_are_those_of_the_winner():
    search = small(kernel="rbf", n_components=32, regularizers=["linear"]).fit(X, Y)
    plain = search._plain_model().set_params(**search.best_params_).fit(X, Y)
    assert_allclose(search.feature_importances_, plain.feature_importances_)
    assert_allclose(search.gradient(X), plain.gradient(X))
    for method in ("characterization_residual", "discretization_error"):
        assert getattr(search, method)(X, Y) == getattr(plain, method)(X, Y)


def test_unknown_metadata_is_refused():
    with pytest.raises(TypeError, match="enable_metadata_routing"):
        small().fit(X, Y, group=GROUPS)


def test_default_grids_find_a_sparse_spectrum():
    rng = np.random.default_rng(1)
    t, queries = rng.uniform(0, 100, (2, 60, 1))

    def tones(t):
        return np.sin(0.9 * t[:, 0]) + np.cos(2.3 * t[:, 0])

    y = tones(t) + 0.05 * rng.normal(size=60)
    search = BanachKernelRidgeCV(kernel="sinc", gamma=np.pi, cv=KFold(3)).fit(t, y)
    hilbert = BanachKernelRidge(kernel="sinc", gamma=np.pi, p=2).fit(t, y)
    errors = [np.std(m.predict(queries) - tones(queries)) for m in (search, hilbert)]
    assert search.p_ <= 1.2
    assert errors[0] < 0.1 * errors[1]
