"""The user's functions never run on two threads at once."""

import threading
import time

import pytest
from joblib import parallel_config
from models import assert_same, data_for, small_search
from sklearn.metrics.pairwise import rbf_kernel
from threadpoolctl import threadpool_limits

from sklearn_rkbs import BanachKernelRidge, BanachKernelRidgeCV, BanachSVC
from sklearn_rkbs.measures import Bands

BUSY = threading.Lock()


def alone(result):
    assert BUSY.acquire(blocking=False), "Two calls overlap."
    time.sleep(1e-4)
    BUSY.release()
    return result


def kernel(X, Y):
    return alone(rbf_kernel(X, Y))


class Identity:
    def transform(self, X):
        return alone(X)


@pytest.fixture(autouse=True)
def _threads():
    with threadpool_limits(4), parallel_config("threading"):
        yield


@pytest.mark.parametrize(
    ("model", "size"),
    [
        (BanachKernelRidge(1.0, kernel=kernel), 1200),
        (
            BanachKernelRidge(
                1.0, kernel=Bands([kernel, kernel], warp=Identity()), n_components=64
            ),
            20_000,
        ),
        (BanachSVC(C=1, kernel=kernel, n_jobs=3), 90),
        (small_search(BanachKernelRidgeCV, kernel=kernel, n_jobs=2), 90),
        (BanachSVC(C=1, gamma=1, regularizer=alone, tol=0.1, n_jobs=3), 30),
    ],
)
def test_calls_do_not_overlap(model, size):
    X, y = data_for(model, size)
    assert model.fit(X, y).score(X, y) > 0.7


def test_a_kernel_may_itself_predict_on_threads():
    inner = BanachKernelRidge(1.0, kernel=kernel)
    X, y = data_for(inner, 1200)
    values = inner.fit(X, y).predict(X)

    def outer(A, B):
        assert_same(inner.predict(X), values)
        return A @ B.T

    assert BanachSVC(C=1, kernel=outer).fit(X[:30], y[:30] > 0).norm_ > 0
