"""The third stage: a certified solution of each problem, at one strength or at many."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
from joblib import effective_n_jobs
from sklearn import config_context, get_config
from sklearn.utils.parallel import Parallel, delayed

from sklearn_rkbs import _solver
from sklearn_rkbs._backend.arrays import Vector
from sklearn_rkbs._backend.threads import map_blocks, spans
from sklearn_rkbs._fit.calibration import fit_sigmoids
from sklearn_rkbs._fit.choose import Plan
from sklearn_rkbs._fit.progress import Progress
from sklearn_rkbs._fit.sample import Fit
from sklearn_rkbs._linalg.systems import SystemSolver
from sklearn_rkbs._solver import Problem, Strength, WarmPath
from sklearn_rkbs.exceptions import ConflictError

# Pairs of classes of these sizes are too small for threads within, and large enough to
# free the GIL. It takes some of them to pay for threads, which take a few at a time.
_THREADED_ROWS, _THREADED_TASKS, _BATCH = (600, 3000), 10, 3


@dataclass(frozen=True)
class Result:
    """A plan with a fit for each of its tasks."""

    plan: Plan
    fits: list[Fit]
    #: Each task's slope and offset from decision values to log odds, if asked for.
    sigmoids: Vector | None


@dataclass(frozen=True)
class WarmStart:
    """The fits of an earlier result, whose data and parameters may have been others."""

    fits: list[Fit]
    p: float


def solve(plan: Plan, progress: Progress, start: WarmStart | None = None) -> Result:
    """Solve each task at its strength."""
    return _result(plan, _fits(plan, progress, start))


def solve_path(plan: Plan, grid: Sequence[list[Strength]]) -> list[Result]:
    """Solve at each point of a grid, from strong to weak, each from those before it."""
    settings = plan.settings
    order = np.argsort([-strengths[0].value for strengths in grid], kind="stable")
    fits: list[list[Fit]] = [[] for _ in grid]
    for problems in _problem_groups(plan):
        paths = {k: WarmPath(problem) for k, problem in problems.items()}
        for i, (k, path) in itertools.product(order, paths.items()):
            with _naming_rows(plan):
                found = path.advance(grid[i][k], settings.regularizer, settings.options)
            fits[i].append(plan.tasks[k].record(plan.sample, found))
    return [
        _result(replace(plan, strengths=strengths), each)
        for strengths, each in zip(grid, fits, strict=True)
    ]


def _result(plan: Plan, fits: list[Fit]) -> Result:
    if not plan.settings.calibrate:
        return Result(plan, fits, None)
    at_alphas = replace(plan, strengths=[Strength(fit.alpha) for fit in fits])
    return Result(plan, fits, fit_sigmoids(at_alphas, _fits))


def _fits(
    plan: Plan, progress: Progress | None = None, start: WarmStart | None = None
) -> list[Fit]:
    sample, settings, count = plan.sample, plan.settings, len(plan.tasks)
    progress, p = progress or Progress(), settings.p
    if start and (len(start.fits), len(start.fits[0].eta)) != (
        count,
        len(sample.masses),
    ):
        start = None

    def solve_batch(indices: range) -> list[Fit]:
        # Targets on the same rows of a Hilbert space share a factorisation.
        fits, systems, shared = [], SystemSolver(), sample.space(p)
        for index in progress.while_wanted(indices):
            task, earlier = plan.tasks[index], start.fits[index] if start else None
            space = shared
            if task.rows is not None or (earlier and not shared.hilbert):
                eta = earlier.eta if start and earlier and p == start.p else None
                space = sample.space(p, task.rows, eta)
            problem = task.problem(space, settings.fit_intercept, systems)
            point = task.resume(problem, earlier) if earlier else None
            with progress.problem(index, count) as report, _naming_rows(plan):
                options = replace(settings.options, report=report)
                solution = _solver.solve(
                    problem, settings.regularizer, plan.strengths[index], options, point
                )
            fits.append(task.record(sample, solution))
        return fits

    return _in_batches(solve_batch, plan) if count > 1 else solve_batch(range(1))


def _in_batches(solve_batch: Callable[[range], list[Fit]], plan: Plan) -> list[Fit]:
    """Return a fit for each task, on as many threads as pay or jobs as asked for."""
    tasks, n_jobs = plan.tasks, plan.settings.n_jobs
    jobs, numbers = min(effective_n_jobs(n_jobs), len(tasks)), range(len(tasks))
    size = np.mean([0 if task.rows is None else len(task.rows) for task in tasks])
    suits_threads = _THREADED_ROWS[0] < size < _THREADED_ROWS[1]
    if n_jobs is None and jobs == 1 and suits_threads and len(tasks) >= _THREADED_TASKS:
        config = get_config()  # Each thread has its own.

        def solve_span(span: slice) -> list[Fit]:
            with config_context(**config):
                return solve_batch(numbers[span])

        parts = map_blocks(solve_span, spans(len(tasks), _BATCH))
        return [fit for part in parts for fit in part]
    batches = [numbers[first::jobs] for first in range(jobs)]
    fits = Parallel(n_jobs, prefer="threads")(map(delayed(solve_batch), batches))
    return [fits[index % jobs][index // jobs] for index in numbers]


def _problem_groups(plan: Plan) -> Iterator[dict[int, Problem]]:
    """Yield the tasks as problems; together where they can share a factorisation."""
    settings, together = plan.settings, {}
    shared, systems = plan.sample.space(settings.p), SystemSolver()
    for k, task in enumerate(plan.tasks):
        if task.rows is None and shared.hilbert and settings.loss.squared:
            together[k] = task.problem(shared, settings.fit_intercept, systems)
        else:
            space = plan.sample.space(settings.p, task.rows)
            yield {k: task.problem(space, settings.fit_intercept)}
    yield together


@contextmanager
def _naming_rows(plan: Plan) -> Iterator[None]:
    """Make a conflict name the user's rows, not the merged ones."""
    try:
        yield
    except ConflictError as error:
        raise plan.conflict(error.rows) from None
