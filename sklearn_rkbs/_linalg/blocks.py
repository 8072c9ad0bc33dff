"""Running a function over blocks of rows, on as many threads as BLAS may use."""

import functools
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

from sklearn import get_config
from threadpoolctl import ThreadpoolController

from sklearn_rkbs._linalg.arrays import Array, on_host

B = TypeVar("B")
T = TypeVar("T")

#: A matrix up to this size is kept. A larger one is recomputed block by block.
STORED_BYTES = 2**30
_CACHE_ENTRIES = 2**17
_DEVICE_ENTRIES = 2**27

# Held by the one loop that has the threads. Nested and concurrent loops run serially.
_threads_taken = threading.RLock()


class _Workers(threading.local):
    """The pool that this thread's loops may use, and its size."""

    threads = 1
    pool: ThreadPoolExecutor | None = None


_local = _Workers()


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[int]:
    """Take BLAS's threads away from it, and yield how many the caller may use instead.

    The BLAS thread limit is the budget, so whatever caps BLAS (joblib's workers,
    ``threadpool_limits``, ``OMP_NUM_THREADS``) caps all our threads too.
    """
    threads = min((lib.num_threads for lib in _blas().lib_controllers), default=1)
    if threads == 1 or not _threads_taken.acquire(blocking=False):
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
    return min(allowed, _CACHE_ENTRIES if in_cache else 32 * _CACHE_ENTRIES)


def spans(size: int, step: int) -> list[slice]:
    """Cut range(size) into nearly equal slices of at most ``step`` entries."""
    count = -(-size // max(step, 1))
    return [slice(size * i // count, size * (i + 1) // count) for i in range(count)]


@contextmanager
def block_threads() -> Iterator[None]:
    """Hand BLAS's threads to the loops below. Idle, they would spin beside them."""
    with one_blas_thread() as threads:
        if threads == 1:
            yield
            return
        outer = _local.pool, _local.threads
        with ThreadPoolExecutor(threads) as pool:
            _local.pool, _local.threads = pool, threads
            try:
                yield
            finally:
                _local.pool, _local.threads = outer


def blas_threads() -> AbstractContextManager[Any]:
    """Give BLAS back the threads that ``block_threads`` took, if it took any."""
    return _blas().limit(limits=_local.threads) if _local.pool else nullcontext()


def map_blocks(
    function: Callable[[B], T], blocks: Sequence[B], threaded: bool = True
) -> Iterator[T]:
    """Yield ``function(block)`` for each block, in order."""
    if not threaded or len(blocks) < 2:
        yield from map(function, blocks)
        return
    with block_threads():
        yield from (_local.pool.map if _local.pool else map)(function, blocks)


def for_blocks(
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

    if not threaded or len(blocks) < 2:
        work()
        return
    with block_threads():
        pool, count = _local.pool, min(_local.threads, len(blocks)) - 1
        helpers = [pool.submit(work) for _ in range(count)] if pool else []
        work()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
