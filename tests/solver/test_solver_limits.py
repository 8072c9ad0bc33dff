"""What the solver promises, and what it blames, where float64 or memory runs out."""

import warnings

import array_api_strict as xp
import numpy as np
import pytest
from models import peak_bytes
from sklearn.datasets import make_friedman1
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process.kernels import RBF

from sklearn_rkbs import BanachKernelRidge, BanachRegressor, BanachSVC
from sklearn_rkbs._linalg import factors
from sklearn_rkbs.measures import Bands
from sklearn_rkbs.regularizers import Power


def test_running_out_of_device_memory_is_not_blamed_on_the_kernel(monkeypatch):
    def exhausted(matrix):
        raise RuntimeError("out of memory")

    monkeypatch.setattr(xp.linalg, "cholesky", exhausted)
    with pytest.raises(RuntimeError, match="out of memory"):
        factors.Cholesky(xp.eye(3), 1.0)


def test_a_library_may_have_its_own_error_for_a_failed_factorisation(monkeypatch):
    class LinAlgError(RuntimeError):
        pass

    def failed(matrix):
        raise LinAlgError

    assert factors.lower_factor(-xp.eye(3), np.zeros(3)) is None
    monkeypatch.setattr(xp.linalg, "cholesky", failed)
    monkeypatch.setattr(xp.linalg, "LinAlgError", LinAlgError, raising=False)
    assert factors.lower_factor(xp.eye(3), np.zeros(3)) is None


def test_a_hessian_that_rounding_ruined_still_gets_a_factor():
    factor = factors.Cholesky(np.array([[1e-9, 1.0], [1.0, 1e-9]]), 0.0)
    assert factor.solve(np.ones(2)) @ np.ones(2) > 0


def test_the_default_kernel_is_never_called_indefinite():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 5))
    y = np.sin(2 * X[:, 0]) + X[:, 1] + 0.2 * rng.normal(size=300) > 0
    with warnings.catch_warnings():  # The limits allow a stall at so small an alpha.
        warnings.simplefilter("ignore", ConvergenceWarning)
        model = BanachSVC(1e-10, p=1, loss="exponential").fit(X, y)
    assert model.score(X, y) == 1


def test_a_search_goes_on_where_rounding_decides_the_flattest_line():
    rng = np.random.default_rng(0)
    X, y, weights = rng.normal(size=(60, 1)), rng.normal(size=60), np.full(60, 1e6)
    model = BanachRegressor(1e-7, kernel="linear", loss="power", regularizer=Power(0.5))
    model.fit(X, y, weights)
    assert model.dual_gap_ <= model.tol * model.objective_


@pytest.mark.parametrize("alpha", ["auto", 1e-6, 1e-9])
@pytest.mark.parametrize("p", [1, 1.5, 2])
@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "power"])
def test_a_tiny_objective_is_certified_down_to_the_floor(loss, p, alpha):
    X = np.random.default_rng(0).normal(size=(100, 4))
    y = X @ [1, -2, 0.5, 0]
    model = BanachRegressor(alpha, kernel="linear", loss=loss, p=p).fit(X, y)
    power = {"squared_error": 2, "absolute_error": 1, "power": 1.5}[loss]
    floor = 1e-14 * np.sum(np.abs(y - y.mean()) ** power)
    assert model.dual_gap_ <= max(model.tol * model.objective_, floor)


@pytest.mark.parametrize(
    "model", [BanachKernelRidge(0.1), BanachSVC(0.1, loss="log_loss")], ids=repr
)
def test_a_fit_holds_one_kernel_matrix_at_a_time(model):
    X, y = make_friedman1(4000, 5, noise=1, random_state=0)
    model.set_params(kernel=Bands([RBF(1.0), RBF(0.3)]), p=1.5)
    targets = y > 14 if isinstance(model, BanachSVC) else y
    assert peak_bytes(model.fit, X, targets) < 1.7 * 8 * len(X) ** 2


def test_a_weak_ridge_on_a_wide_kernel_is_not_left_to_float32():
    X = np.random.default_rng(0).normal(size=(2500, 3))
    model = BanachKernelRidge(1e-6, gamma=0.01).fit(X, np.sin(X[:, 0]) + X[:, 1] ** 3)
    assert model.n_iter_ == 1
