"""Telling scikit-learn's callbacks, and with ``verbose`` the user, how a fit goes."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from sklearn import get_config
from sklearn.callback import CallbackContext
from sklearn.utils.metadata_routing import process_routing

from sklearn_rkbs._backend.verbosity import verbosity

# Beyond this many problems their steps are not tasks, as each would get its own bar.
_MOST_BARS = 15


@dataclass(frozen=True)
class Progress:
    """A task of a fit. Without a context, no callback hears of it."""

    estimator: Any = None
    context: CallbackContext | None = None
    #: What has ended the fit, such as Ctrl-C. Threads that still work on it look here.
    failures: list[type] = field(default_factory=list)

    def while_wanted(self, items: Iterable[int]) -> Iterator[int]:
        """Yield the items until the fit fails."""
        return itertools.takewhile(lambda _: not self.failures, items)

    @contextmanager
    def task(
        self, name: str, number: int, subtasks: int | None = 0
    ) -> Iterator[Progress]:
        """Run a part of this task. It has ``subtasks`` parts: None for some steps."""
        if self.context is None or self.context.max_subtasks == 0:
            yield replace(self, context=None)
            return
        context = self.context.subcontext(name, number, subtasks, subtasks is None)
        context.call_on_fit_task_begin(estimator=self.estimator)
        yield replace(self, context=context)
        context.call_on_fit_task_end(estimator=self.estimator)

    @contextmanager
    def problem(
        self, index: int, count: int
    ) -> Iterator[Callable[[float, float, str], bool]]:
        """Run one of several problems, and give the solver's ``report`` for it."""
        with self.task("problem", index, None if count <= _MOST_BARS else 0) as task:
            yield task.steps(f"problem {index + 1}/{count}  " if count > 1 else "")

    def steps(self, label: str = "") -> Callable[[float, float, str], bool]:
        """Return a ``report`` that makes each of the solver's steps a part of this."""
        numbers, estimator, context = itertools.count(1), self.estimator, self.context

        def report(objective: float, gap: float, method: str) -> bool:
            # One write, so that threads cannot mix their lines.
            if estimator is not None and estimator.verbose:
                state = f"objective {objective:.8g}  gap {gap:.2e}  {method}"
                print(f"{label}step {next(numbers)}  {state}\n", end="", flush=True)
            if self.failures or context is None or context.max_subtasks == 0:
                return bool(self.failures)
            step = context.subcontext("step")
            step.objective, step.dual_gap = objective, gap
            step.call_on_fit_task_begin(estimator=estimator)
            return bool(step.call_on_fit_task_end(estimator=estimator))

        return report


@contextmanager
def reported_fit(
    estimator: Any,
    subtasks: int | None,
    X: Any,
    y: Any,
    sample_weight: Any,
    params: dict[str, Any] | None = None,
) -> Iterator[Progress]:
    """Run a whole fit, inside a method that has ``with_callbacks``.

    The estimator must be fitted by the end, where callbacks may score it.
    """
    context = estimator._init_callback_context(
        max_subtasks=subtasks, sequential_subtasks=subtasks is None
    )
    metadata = {} if sample_weight is None else {"sample_weight": sample_weight}
    at_begin = at_end = metadata
    if get_config()["enable_metadata_routing"]:
        routed = process_routing(estimator, "fit", **metadata, **params or {}).callback
        at_begin, at_end = routed.on_fit_task_begin, routed.on_fit_task_end
    data = {"estimator": estimator, "X": X, "y": y}
    context.call_on_fit_task_begin(**data, metadata=at_begin)
    progress = Progress(estimator, context)
    try:
        with verbosity(bool(estimator.verbose)):
            yield progress
    except BaseException as error:
        progress.failures.append(type(error))
        raise
    context.call_on_fit_task_end(**data, metadata=at_end, reconstruction_attributes={})
