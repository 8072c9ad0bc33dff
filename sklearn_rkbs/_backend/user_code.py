"""Calling the user's functions, which need not be safe on several threads at once."""

import threading
from collections.abc import Callable
from typing import Any

# One lock for all functions, as they may share state: Numba's parallel ones do, and
# abort the process if two overlap. A function that itself fits or predicts holds its
# lock while it waits for threads, so each depth of nesting has its own.
_locks: dict[int, Any] = {}


class _Nesting(threading.local):
    depth = 0


_nesting = _Nesting()


class OneAtATime:
    """A function that never runs beside another such function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.depth = function, _nesting.depth

    def __call__(self, *arguments: Any) -> Any:
        outer, depth = _nesting.depth, max(self.depth, _nesting.depth)
        with _locks.setdefault(depth, threading.RLock()):
            _nesting.depth = depth + 1
            try:
                return self.function(*arguments)
            finally:
                _nesting.depth = outer
