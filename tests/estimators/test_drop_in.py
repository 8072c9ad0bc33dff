"""Programs for scikit-learn's estimators, with only the import changed."""

import numpy as np
import pytest
import skops.io
from models import small_search
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.datasets import load_diabetes, load_digits, load_wine, make_friedman1
from sklearn.gaussian_process import kernels
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Lasso
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel, sigmoid_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import scale
from sklearn.svm import SVC, SVR

from sklearn_rkbs import (
    BanachKernelRidge,
    BanachKernelRidgeCV,
    BanachRegressor,
    BanachSVC,
)
from sklearn_rkbs.measures import Matern
from sklearn_rkbs.storage import stored_types

WINE = scale(load_wine().data), load_wine().target
DIABETES = scale(load_diabetes().data), scale(load_diabetes().target)
KERNELS = [
    {"kernel": "rbf"},
    {"kernel": "rbf", "gamma": "auto"},
    {"gamma": 0.3},
    {"kernel": "linear"},
    {"kernel": "poly", "degree": 2, "coef0": 1.0},
    {"kernel": "poly"},
    {"kernel": laplacian_kernel},
]


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("kernel", KERNELS)
def test_svc_attributes(kernel, n_classes):
    X, y = WINE[0], np.array(["b", "c", "a"])[WINE[1] % n_classes]
    settings = {"C": 0.5, "class_weight": "balanced", "tol": 1e-10, **kernel}
    ours = BanachSVC(**settings).fit(X, y)
    theirs = SVC(break_ties=True, **settings).fit(X, y)
    for name in ("classes_", "support_", "n_support_", "shape_fit_", "fit_status_"):
        assert_array_equal(getattr(ours, name), getattr(theirs, name))
    for name in ("dual_coef_", "intercept_", "class_weight_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-4)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-4)
    assert_array_equal(ours.predict(X + 0.5), theirs.predict(X + 0.5))
    assert hasattr(ours, "coef_") == hasattr(theirs, "coef_")
    if hasattr(theirs, "coef_"):
        assert_allclose(ours.coef_, theirs.coef_, atol=1e-4)


def test_scores_by_pair_on_many_classes():
    X, y = load_digits(return_X_y=True)
    settings = {"C": 3, "gamma": 1e-3, "decision_function_shape": "ovo", "tol": 1e-8}
    ours = BanachSVC(n_jobs=2, **settings).fit(X[:600], y[:600])
    theirs = SVC(**settings).fit(X[:600], y[:600])
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-4)
    assert ours.dual_gap_.shape == (45,)


@pytest.mark.parametrize("kernel", KERNELS)
def test_svr_attributes(kernel):
    X, y = DIABETES
    settings = {"C": 0.7, "epsilon": 0.3, "tol": 1e-10, **kernel}
    ours, theirs = BanachRegressor(**settings).fit(X, y), SVR(**settings).fit(X, y)
    assert_array_equal(ours.support_, theirs.support_)
    assert_array_equal(ours.n_support_, theirs.n_support_)
    assert_allclose(ours.dual_coef_, theirs.dual_coef_, atol=2e-3)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-4)
    assert_allclose(ours.predict(X + 0.1), theirs.predict(X + 0.1), atol=1e-4)


@pytest.mark.parametrize(
    "kernel", ["rbf", "laplacian", "linear", "poly", "polynomial", "precomputed"]
)
def test_kernel_ridge_attributes(kernel):
    X, y = DIABETES
    X = rbf_kernel(X) if kernel == "precomputed" else X
    Y, weights = np.column_stack([y, y**2]), 1 + np.arange(len(y)) % 3
    ours = BanachKernelRidge([0.1, 2.0], kernel=kernel, fit_intercept=False)
    theirs = KernelRidge([0.1, 2.0], kernel=kernel).fit(X, Y, weights)
    assert_allclose(ours.fit(X, Y, weights).dual_coef_, theirs.dual_coef_, atol=1e-7)
    assert_allclose(ours.predict(X[:50]), theirs.predict(X[:50]), atol=1e-7)
    assert_array_equal(ours.X_fit_, theirs.X_fit_)


@pytest.mark.parametrize("nu", [0.5, 1.2, 1.5, 2.5, np.inf])
def test_matern_is_the_gaussian_process_kernel(nu):
    X, y = DIABETES[0][:80, :3], DIABETES[1][:80]
    gram = kernels.Matern([1.0, 2.0, 3.0], nu=nu)(X)
    theirs = KernelRidge(0.5, kernel="precomputed").fit(gram, y).predict(gram)
    ours = BanachKernelRidge(
        0.5, kernel=Matern([1.0, 2.0, 3.0], nu), fit_intercept=False
    )
    assert_allclose(ours.fit(X, y).predict(X), theirs, atol=1e-7)
    ours.set_params(n_components=8192)
    assert_allclose(ours.fit(X, y).predict(X), theirs, atol=0.05)


def test_grid_over_c_and_gamma():
    grid = {"C": [0.1, 1, 100], "gamma": [0.01, 0.1, 1]}
    ours = GridSearchCV(BanachSVC(), grid).fit(*WINE)
    theirs = GridSearchCV(SVC(break_ties=True), grid).fit(*WINE)
    assert ours.best_params_ == theirs.best_params_
    assert_allclose(
        *(search.cv_results_["mean_test_score"] for search in (ours, theirs))
    )


def test_decision_function_rebuilt_from_the_attributes():
    X, y = WINE[0], WINE[1] == 1
    model = BanachSVC(C=2, gamma=0.1).fit(X, y)
    gram = rbf_kernel(X, model.support_vectors_, gamma=0.1)
    rebuilt = gram @ model.dual_coef_[0] + model.intercept_
    assert_allclose(model.decision_function(X), rebuilt, atol=1e-12)


def test_working_sets_and_iterative_solves_on_thousands_of_rows():
    X, y = make_friedman1(3000, noise=1, random_state=0)
    X, y = scale(X), scale(y)
    for ours, theirs in [
        (BanachRegressor(C=3, epsilon=0.1, gamma=0.1), SVR(C=3, gamma=0.1, tol=1e-6)),
        (
            BanachKernelRidge(0.1, gamma=0.1, fit_intercept=False),
            KernelRidge(0.1, kernel="rbf", gamma=0.1),
        ),
    ]:
        expected = theirs.fit(X, y).predict(X)
        assert_allclose(ours.fit(X, y).predict(X), expected, atol=5e-3)
        assert_allclose(
            ours.set_params(tol=1e-10).fit(X, y).predict(X), expected, atol=1e-4
        )


def test_p_1_on_linear_inputs_is_the_lasso_with_its_exact_zeros():
    X, y = DIABETES
    ours = BanachKernelRidge(40.0, kernel="linear", p=1, regularizer="linear").fit(X, y)
    theirs = Lasso(40.0 / (2 * len(y)), tol=1e-12).fit(X, y)
    assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)
    assert_allclose(ours.coef_, theirs.coef_, atol=5e-3)
    assert len(ours.function_.coef) == np.count_nonzero(theirs.coef_) < 10


def test_an_indefinite_kernel_is_refused():
    X, y = WINE
    for model, data in [
        (BanachSVC(C=1, kernel=sigmoid_kernel), X),
        (BanachSVC(C=1, kernel="precomputed"), -rbf_kernel(X)),
        (BanachSVC(C=1, kernel="poly", coef0=-1.0), X),
        (BanachSVC(C=1, kernel="sigmoid"), X),
        (BanachKernelRidge(kernel="additive_chi2"), X),
    ]:
        with pytest.raises(ValueError, match="positive semidefinite"):
            model.fit(data, y)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(BanachSVC, SVC), (BanachRegressor, SVR), (BanachKernelRidge, KernelRidge)],
)
def test_every_parameter_is_taken(ours, theirs):
    X, y = WINE
    params = (theirs() if theirs is KernelRidge else theirs(tol=1e-9)).get_params()
    extra = {"fit_intercept": theirs is not KernelRidge}
    expected = theirs(**params).fit(X, y).predict(X + 0.5)
    model = ours(**params, **extra).fit(X, y)
    assert_allclose(model.predict(X + 0.5), expected, atol=1e-4)


def test_tied_votes():
    rng = np.random.default_rng(0)
    X, y, new = rng.normal(size=(60, 4)), np.arange(60) % 5, rng.normal(size=(300, 4))
    found = []
    for break_ties in (True, False):
        settings = {"kernel": "linear", "C": 1, "tol": 1e-9, "break_ties": break_ties}
        found.append(BanachSVC(**settings).fit(X, y).predict(new))
        assert_array_equal(found[-1], SVC(**settings).fit(X, y).predict(new))
    assert (found[0] != found[1]).any()


def histograms(width):
    rng = np.random.default_rng(0)
    X = rng.random((40, width)) * (rng.random((40, width)) < 0.5)
    X[0] = 0
    return X, X[:, 0] - X[:, 1]


@pytest.mark.parametrize(("form", "width"), [(np.array, 5), (sparse.csr_array, 2100)])
@pytest.mark.parametrize("kernel", ["chi2", "cosine"])
def test_chi2_and_cosine(kernel, form, width):
    X, y = histograms(width)
    settings = {"alpha": 0.1, "kernel": kernel, "gamma": 2 / width}
    ours = BanachKernelRidge(fit_intercept=False, **settings).fit(form(X), y)
    theirs, new = KernelRidge(**settings).fit(X, y), X[:3] + 0.1
    ours = skops.io.loads(skops.io.dumps(ours), trusted=stored_types())
    assert_allclose(ours.predict(form(new)), theirs.predict(new), atol=1e-9)
    step = 1e-6 * np.eye(1, width, 1)
    slopes = (theirs.predict(new + step) - theirs.predict(new - step)) / 2e-6
    assert_allclose(ours.gradient(form(new))[:, 1], slopes, atol=1e-6)
    assert ours.feature_importances_.sum() == pytest.approx(1)


def test_chi2_follows_the_scale_and_refuses_negative_inputs():
    X, y = histograms(5)
    model = BanachRegressor(C=1, kernel="chi2", tol=1e-10)
    expected = model.fit(X, y).predict(X)
    assert_allclose(model.fit(1000 * X, y).predict(1000 * X), expected, atol=1e-5)
    with pytest.raises(ValueError, match=r"Negative values .*chi2"):
        model.predict(-X)


def intersection(x, y, power=1.0):
    return np.minimum(x, y).sum() ** power


@pytest.mark.parametrize("width", [2, 3, 5])
@pytest.mark.parametrize(
    ("kernel", "params"),
    [(intersection, None), (intersection, {"power": 2}), (np.dot, None)],
)
def test_kernels_of_two_rows(kernel, params, width):
    X, y = histograms(width)
    settings = {"kernel": kernel, "kernel_params": params}
    expected = KernelRidge(0.1, **settings).fit(X, y).predict(X + 0.1)
    for model in (
        BanachKernelRidge(0.1, **settings),
        small_search(BanachKernelRidgeCV, alphas=[0.1], **settings),
    ):
        model.set_params(fit_intercept=False).fit(X, y)
        assert_allclose(model.predict(X + 0.1), expected, atol=1e-8)


def test_parameters_of_a_kernel_of_two_matrices():
    X, y = histograms(5)
    ours = BanachKernelRidge(0.1, kernel=rbf_kernel, kernel_params={"gamma": 3})
    expected = BanachKernelRidge(0.1, gamma=3).fit(X, y).predict(X)
    assert_allclose(ours.fit(X, y).predict(X), expected, atol=1e-8)
    with pytest.raises(TypeError, match="width"):
        ours.set_params(kernel_params={"width": 3}).fit(X, y)
    with pytest.warns(UserWarning, match="kernel_params has no effect"):
        ours.set_params(kernel="rbf").fit(X, y)


@pytest.mark.parametrize("interface", ["spmatrix", "sparray"])
@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix, sparse.csc_array])
@pytest.mark.parametrize(("ours", "theirs"), [(BanachSVC, SVC), (BanachRegressor, SVR)])
def test_coefficients_are_sparse_and_read_only_as_there(ours, theirs, form, interface):
    X, y = form(WINE[0]), WINE[1]
    params = theirs(kernel="linear", tol=1e-10).get_params()
    with config_context(sparse_interface=interface):
        models = [cls(**params).fit(X, y) for cls in (ours, theirs)]
        assert type(models[0].dual_coef_) is type(models[1].dual_coef_)
    for name in ("coef_", "dual_coef_", "support_vectors_"):
        found, expected = (getattr(model, name) for model in models)
        assert sparse.issparse(found) == sparse.issparse(expected)
        assert abs(found - expected).max() < 2e-3
    coef = models[0].coef_
    with pytest.raises(ValueError, match="read-only"):
        (coef.data if sparse.issparse(coef) else coef)[0] = 0


@pytest.mark.parametrize("cls", [BanachSVC, BanachRegressor, BanachKernelRidge])
def test_skops_trusts_a_model_of_a_sparse_matrix(cls):
    X, y = sparse.csr_matrix(WINE[0]), WINE[1]
    model = cls(kernel="rbf").fit(X, y)
    loaded = skops.io.loads(skops.io.dumps(model), trusted=stored_types())
    assert_array_equal(loaded.predict(X), model.predict(X))
