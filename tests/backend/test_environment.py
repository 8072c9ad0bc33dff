"""What the package assumes about BLAS, the interpreter's threads and Numba's cache."""

import os
import runpy
import subprocess
import sys
import threading

import numba
import numpy as np
import pytest
from threadpoolctl import ThreadpoolController, threadpool_limits

from sklearn_rkbs._backend import threads
from sklearn_rkbs._backend.streams import sum_rows


class Library(threading.local):
    """A library's controller, with a limit for each thread as MKL has."""

    def __init__(self, internal_api, threads, layer, user_api="blas"):
        self.internal_api = self.prefix = self.filepath = internal_api
        self.num_threads, self.threading_layer = threads, layer
        self.user_api = user_api

    def info(self, **_):
        return dict(vars(self))

    def set_num_threads(self, threads):
        self.num_threads = threads


@pytest.fixture
def load(monkeypatch):
    """Make the given libraries the only ones in the process."""

    def replace(*libraries):
        controller = ThreadpoolController()
        controller.lib_controllers = list(libraries)
        monkeypatch.setattr(threads, "ThreadpoolController", lambda: controller)
        forget()

    def forget():
        for cached in (threads._blas, threads._blas_of_each_thread, threads._limited):
            cached.cache_clear()

    yield replace
    forget()


def on_threads(count, function):
    """Return the function's results on this many blocks, which must run at once."""
    barrier = threading.Barrier(count, timeout=30)
    return threads.map_blocks(lambda _: (barrier.wait(), function())[1], range(count))


def test_a_blas_without_threads_does_not_set_the_budget(load):
    load(Library("openblas", 1, "disabled"), Library("blis", 3, "pthreads"))
    assert len(set(on_threads(3, threading.get_ident))) == 3


@pytest.mark.parametrize("limit", [1, 3])
def test_openmp_sets_the_budget_if_blas_reports_none(load, limit):
    load(Library("openmp", limit, None, user_api="openmp"))
    with threads.one_blas_thread() as budget:
        assert budget == limit
    nested = on_threads(limit, lambda: threads.map_blocks(abs, [-1, -2]))
    assert nested == [[1, 2]] * limit


def test_mkl_is_limited_in_every_thread(load):
    load(mkl := Library("mkl", 3, "intel"))
    assert on_threads(3, lambda: mkl.num_threads) == [1, 1, 1]
    assert mkl.num_threads == 3


def test_a_sum_that_fails_gives_the_threads_back():
    with threadpool_limits(2):
        with pytest.raises(ValueError, match="broadcast") as kept:
            sum_rows(np.ones((299, 1)), lambda X, _: X.copy(), 3, np.ones(299))
        with threads.one_blas_thread() as budget:
            assert budget == 2, kept


def test_a_fit_in_a_thread_that_outlives_the_main_one():
    program = """
import threading, numpy as np, threadpoolctl
from sklearn_rkbs import BanachKernelRidge

def fit():
    threading.main_thread().join()
    X = np.random.default_rng(0).random((900, 2))
    with threadpoolctl.threadpool_limits(2):
        model = BanachKernelRidge(1e-3, kernel="rbf").fit(X, X[:, 0])
        print(model.score(X, X[:, 0]) > 0.99)

threading.Thread(target=fit).start()
"""
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [b"True"]


@pytest.mark.parametrize("fault", ["full", "unreadable", "empty", "cut short"])
def test_a_loop_runs_whatever_became_of_its_cache(fault, tmp_path, monkeypatch):
    def no_space(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    (source := tmp_path / "loop.py").write_text(
        "from sklearn_rkbs._linalg.compiled import compiled\n"
        "@compiled\ndef double(x):\n    return 2 * x\n"
    )
    assert runpy.run_path(str(source))["double"](1) == 2
    (index,) = tmp_path.rglob("*.nbi")
    content = index.read_bytes()
    index.unlink()
    if fault == "full":
        monkeypatch.setattr(os, "replace", no_space)
    elif fault == "unreadable":
        index.mkdir()
    else:
        index.write_bytes(b"" if fault == "empty" else content[:-9])
    assert runpy.run_path(str(source))["double"](2) == 4
