"""The time of one call."""

import time
from functools import partial


def wall_timed(function, *arguments, clock=time.perf_counter):
    """Return the seconds that a call takes, and its result."""
    start = clock()
    result = function(*arguments)
    return clock() - start, result


cpu_timed = partial(wall_timed, clock=time.process_time)
