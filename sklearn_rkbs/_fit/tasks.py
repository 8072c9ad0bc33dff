"""The single-output problems that a fit consists of, and solving one of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from joblib import effective_n_jobs
from sklearn import config_context, get_config
from sklearn.utils.parallel import Parallel, delayed

from sklearn_rkbs._backend.arrays import Indices, Vector
from sklearn_rkbs._backend.threads import map_blocks, spans
from sklearn_rkbs._fit.sample import Fit, Sample
from sklearn_rkbs._linalg.systems import SystemSolver
from sklearn_rkbs._losses import (
    Loss,
)
from sklearn_rkbs._norms.sampled import SampledSpace
from sklearn_rkbs._solver import (
    Iterate,
    Problem,
    Solution,
    start_from,
)


@dataclass(frozen=True)
class Task:
    """A loss on some of the training rows: one target, or one pair of classes."""

    loss: Loss
    #: None for all rows.
    rows: Indices | None = None
    #: Taken off the targets, and added back to the intercept.
    shift: float = 0.0
    #: The part of the user's loss that no function can change.
    constant: float = 0.0

    def problem(
        self, space: SampledSpace, fit_intercept: bool, systems: SystemSolver
    ) -> Problem:
        """Return the task as a problem in a space at its rows."""
        design = np.ones((len(self.loss.targets), int(fit_intercept)))
        return Problem(space, self.loss, design, systems)

    def record(self, sample: Sample, solution: Solution) -> Fit:
        """Return a solution as a fit of the user's own targets."""
        fit = sample.record(solution, self.rows)
        objective = fit.objective + self.constant
        return replace(fit, offsets=fit.offsets + self.shift, objective=objective)

    def resume(self, problem: Problem, previous: Fit) -> Iterate | None:
        """Return an earlier fit as a start, if it can be one. The data may differ."""
        size = len(problem.design)
        support = previous.support
        if self.rows is not None:
            support = np.searchsorted(self.rows, support)
        if not len(support) or support.max() >= size:
            return None
        a = np.zeros(size)
        a[support] = 2 * previous.strength * previous.dual_coef
        offsets = previous.offsets - self.shift
        if offsets.shape != problem.first_offsets.shape:
            offsets = problem.first_offsets
        start = start_from(problem, a, offsets, previous.strength)
        fits = previous.proof is not None and len(previous.proof) == size
        return replace(start, proof=previous.proof) if fits else start


def constant_fit(sample: Sample, value: float, like: Fit) -> Fit:
    """Return f = 0 with a given intercept, for a task that has nothing to learn."""
    nothing: Vector = np.zeros(0)
    return Fit(
        alpha=like.alpha,
        objective=0.0,
        gap=0.0,
        n_iter=0,
        status="converged",
        support=np.zeros(0, np.intp),
        dual_coef=nothing,
        eta=sample.masses,
        coef=np.zeros_like(like.coef),
        offsets=np.array([value]),
        norm=0.0,
        strength=np.inf,
    )


def solve_in_batches(
    solve: Callable[[range], list[Fit]], tasks: list[Task], n_jobs: int | None
) -> list[Fit]:
    """Return a fit for each task, by calling ``solve`` on batches of them."""
    jobs, numbers = min(effective_n_jobs(n_jobs), len(tasks)), range(len(tasks))
    # Such pairs are too small for threads within, and large enough to free the GIL.
    middling = (
        600 < np.mean([0 if t.rows is None else len(t.rows) for t in tasks]) < 3000
    )
    if n_jobs is None and jobs == 1 and middling and len(tasks) >= 10:
        config = get_config()  # Each thread has its own.

        def solve_span(span: slice) -> list[Fit]:
            with config_context(**config):
                return solve(numbers[span])

        return list(chain.from_iterable(map_blocks(solve_span, spans(len(tasks), 3))))
    batches = [numbers[first::jobs] for first in range(jobs)]
    fits = Parallel(n_jobs, prefer="threads")(map(delayed(solve), batches))
    return [fits[index % jobs][index // jobs] for index in numbers]
