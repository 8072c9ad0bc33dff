"""A cached property that takes no lock.

That of Python 3.11 holds one lock for all instances while it computes. Two fits on a
Dask worker then deadlock: one holds the lock and waits for the worker's thread, and
the other has the thread and waits for the lock. Python 3.12 has no such lock.
"""

import functools
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    cached_property = functools.cached_property
else:

    class cached_property(functools.cached_property):
        """Computes an attribute at its first use. Two threads may both compute it."""

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            known = vars(instance)
            if self.attrname not in known:
                known.setdefault(self.attrname, self.func(instance))
            return known[self.attrname]
