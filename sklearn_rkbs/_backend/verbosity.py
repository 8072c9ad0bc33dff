"""The lines that ``verbose`` prints, from any depth of a fit."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_verbose = ContextVar("verbose", default=False)


@contextmanager
def verbosity(verbose: bool) -> Iterator[None]:
    """Switch ``announce`` on or off in this thread."""
    token = _verbose.set(verbose)
    try:
        yield
    finally:
        _verbose.reset(token)


def announce(line: str) -> None:
    """Print what the fit is about to do, if it is verbose."""
    if _verbose.get():
        print(line, flush=True)
