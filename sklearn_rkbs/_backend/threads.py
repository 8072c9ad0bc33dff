"""Running a function over blocks of rows, on as many threads as BLAS may use.

The user's functions need not be safe on several threads, so they run one at a time.
"""

import functools
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

from sklearn import get_config
from threadpoolctl import ThreadpoolController

from sklearn_rkbs._backend.arrays import Array, on_host

#: A matrix up to this size is kept. A larger one is recomputed block by block.
STORED_BYTES = 2**30
# A block of elementwise work fits a core's cache: 1 MiB. A matrix product wants more
# rows than that, and a device as few calls as its memory allows.
_CACHE_ENTRIES, _PRODUCT_ENTRIES, _DEVICE_ENTRIES = 2**17, 2**22, 2**27

# Held by the one loop that has the threads. Nested and concurrent loops run serially.
_threads_taken = threading.RLock()


class _ThreadState(threading.local):
    """The pool that this thread's loops may use, its size, and what it is doing."""

    threads = 1
    pool: ThreadPoolExecutor | None = None
    #: Whether this thread is working on one of a loop's blocks, beside others.
    busy = False
    #: How many calls of ``OneAtATime`` this thread is within.
    depth = 0


_local = _ThreadState()


@functools.cache
def _blas() -> ThreadpoolController:
    """Return the BLAS libraries with threads. Some packages bring their own without."""
    found = ThreadpoolController().select(user_api="blas")
    return found.select(
        filepath=[
            each["filepath"]
            for each in found.info()
            if each.get("threading_layer") not in ("disabled", "sequential")
        ]
    )


@functools.cache
def _blas_of_each_thread() -> ThreadpoolController:
    """Return the BLAS libraries whose limit holds only in the thread that set it."""
    return _blas().select(internal_api="mkl", threading_layer="openmp")


@functools.cache
def _limited() -> ThreadpoolController:
    """Return the libraries whose limit is the budget.

    Apple's Accelerate reports none. scikit-learn's OpenMP obeys the same settings.
    """
    return _blas() or ThreadpoolController().select(user_api="openmp")


@contextmanager
def one_blas_thread() -> Iterator[int]:
    """Take BLAS's threads away from it, and yield how many the caller may use instead.

    The BLAS thread limit is the budget, so whatever caps BLAS (joblib's workers,
    ``threadpool_limits``, ``OMP_NUM_THREADS``) caps all our threads too.
    """
    threads = min((lib.num_threads for lib in _limited().lib_controllers), default=1)
    if threads == 1 or _local.busy:
        yield 1
        return
    if not _threads_taken.acquire(blocking=False):
        with _blas_of_each_thread().limit(limits=1):
            yield 1
        return
    try:
        with _blas().limit(limits=1):
            yield threads
    finally:
        _threads_taken.release()


def block_entries(array: Array, in_cache: bool = True) -> int:
    """Return how many entries a temporary block beside this array should have."""
    allowed = int(get_config()["working_memory"] * 2**20) // 8
    if not on_host(array):
        return min(allowed, _DEVICE_ENTRIES)
    return min(allowed, _CACHE_ENTRIES if in_cache else _PRODUCT_ENTRIES)


def spans(size: int, step: int) -> list[slice]:
    """Cut range(size) into nearly equal slices of at most ``step`` entries."""
    count = -(-size // max(step, 1))
    return [slice(size * i // count, size * (i + 1) // count) for i in range(count)]


@contextmanager
def block_threads() -> Iterator[None]:
    """Hand BLAS's threads to the loops below. Idle, they would spin beside them."""
    if _local.pool or _local.busy:  # Asking the libraries would cost more than a block.
        yield
        return
    with one_blas_thread() as threads:
        if threads == 1:
            yield
            return
        with ThreadPoolExecutor(threads, initializer=_start_helper) as pool:
            _local.pool, _local.threads = pool, threads
            try:
                yield
            finally:
                _local.pool, _local.threads = None, 1


def _start_helper() -> None:
    _local.busy = True
    _blas_of_each_thread().limit(limits=1)  # For the life of the thread.


def blas_threads() -> AbstractContextManager[Any]:
    """Give BLAS back the threads that ``block_threads`` took, if it took any."""
    taken = _local.pool and not _local.busy
    return _blas().limit(limits=_local.threads) if taken else nullcontext()


def map_blocks[B, T](
    function: Callable[[B], T], blocks: Sequence[B], threaded: bool = True
) -> list[T]:
    """Return ``function(block)`` for each block.

    A generator would keep the threads for as long as its caller left it unfinished.
    """
    results: list[Any] = [None] * len(blocks)

    def fill(k: int) -> None:
        results[k] = function(blocks[k])

    for_blocks(fill, range(len(blocks)), threaded)
    return results


def for_blocks[B](
    function: Callable[[B], None], blocks: Sequence[B], threaded: bool = True
) -> None:
    """Call a function that writes its own result for each block.

    The caller works too, and no thread waits between blocks, so short loops gain.
    """
    waiting = iter(blocks)

    def work() -> None:
        try:
            for block in waiting:
                function(block)
        finally:  # After an error or Ctrl-C, leave nothing for the others.
            deque(waiting, maxlen=0)

    if not threaded or len(blocks) < 2 or _local.busy:
        work()
        return
    with block_threads():
        helpers: list[Future[None]] = []
        # Once the main thread has ended a pool takes no work, and the caller does all.
        with suppress(RuntimeError):
            while _local.pool and len(helpers) + 1 < min(_local.threads, len(blocks)):
                helpers.append(_local.pool.submit(work))
        _local.busy = bool(helpers)
        try:
            work()
        finally:
            _local.busy = False
        for helper in helpers:
            if not helper.cancel():
                helper.result()


# One lock for all functions, as they may share state: Numba's parallel ones do, and
# abort the process if two overlap. A function that itself fits or predicts holds its
# lock while it waits for threads, so each depth of nesting has its own.
_locks: dict[int, Any] = {}


class OneAtATime:
    """A function that never runs beside another such function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.depth = function, _local.depth

    def __call__(self, *arguments: Any) -> Any:
        outer, depth = _local.depth, max(self.depth, _local.depth)
        with _locks.setdefault(depth, threading.RLock()):
            _local.depth = depth + 1
            try:
                return self.function(*arguments)
            finally:
                _local.depth = outer
