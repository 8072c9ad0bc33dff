"""The third stage: a certified solution of each problem, at one strength or at many."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from sklearn import config_context, get_config
from sklearn.utils.parallel import Parallel, delayed

from sklearn_rkbs import _solver
from sklearn_rkbs._backend.arrays import ULPS, Vector
from sklearn_rkbs._backend.threads import map_blocks, spans
from sklearn_rkbs._backend.verbosity import announce
from sklearn_rkbs._fit import continuous, quadrature
from sklearn_rkbs._fit.calibration import Calibration, calibrate
from sklearn_rkbs._fit.choose import Plan
from sklearn_rkbs._fit.pairs import SmallPairs
from sklearn_rkbs._fit.progress import Progress
from sklearn_rkbs._fit.sample import Fit
from sklearn_rkbs._fit.warm import WarmStart
from sklearn_rkbs._linalg.systems import SystemSolver
from sklearn_rkbs._norms.sampled import SampledSpace
from sklearn_rkbs._solver import (
    Iterate,
    Method,
    Options,
    Problem,
    Solution,
    Strength,
    WarmPath,
)
from sklearn_rkbs.exceptions import ConflictError
from sklearn_rkbs.measures.discrete import Nodes

# Pairs of classes of these sizes gain less from threads within, and are large enough to
# free the GIL. It takes some of them to pay for threads, which take a few at a time.
_THREADED_ROWS, _THREADED_TASKS, _BATCH = (400, 6000), 10, 3
# A solve that only shows where the mass lies may be this rough.
_ROUGH_TOL = 1e-3


@dataclass(frozen=True)
class Result:
    """A plan with a fit for each of its tasks."""

    plan: Plan
    fits: list[Fit]
    calibration: Calibration | None


def solve(plan: Plan, progress: Progress, start: WarmStart | None = None) -> Result:
    """Solve each task at its strength."""
    start = start and start.at(plan.rows)
    announce(f"solving on {len(plan.rows.y)} distinct rows")
    if quadrature.splits(plan) > 1:
        options = replace(plan.settings.options, tol=_ROUGH_TOL)
        rough = replace(plan, settings=replace(plan.settings, options=options))
        plan = quadrature.refined(plan, _fits(rough))
    if (limits := continuous.support(plan)) is None:
        return _result(plan, _fits(plan, progress, start))
    resumed, start = _resumed(plan, limits, start)
    located = _solve_tasks(resumed, progress, start, limits)
    return _result(*continuous.with_nodes(plan, located))


def solve_path(
    plan: Plan, grid: Sequence[list[Strength]], same_nodes: bool = False
) -> list[Result]:
    """Solve at each point of a grid, from strong to weak, each from those before it.

    With ``same_nodes`` the results share the plan's sample, even at or near p = 1.
    """
    settings, limits = plan.settings, None if same_nodes else continuous.support(plan)
    order = np.argsort([-strengths[0].value for strengths in grid], kind="stable")
    plans = [replace(plan, strengths=strengths) for strengths in grid]
    if not same_nodes and quadrature.splits(plan) > 1:
        return [solve(each, Progress()) for each in plans]
    fits: list[list[Any]] = [[] for _ in grid]
    for problems in _problem_groups(plan):
        paths = {k: WarmPath(problem) for k, problem in problems.items()}
        for i, (k, path) in itertools.product(order, paths.items()):
            with _naming_rows(plan):
                found = path.advance(grid[i][k], settings.regularizer, settings.options)
                fits[i].append(
                    _finish(plans[i], k, path.problem, found, settings.options, limits)
                )
    solved = zip(plans, fits, strict=True)
    if limits is None:
        return [_result(*each) for each in solved]
    return [_result(*continuous.with_nodes(*each)) for each in solved]


def _finish(
    plan: Plan,
    index: int,
    problem: Problem,
    solution: Solution,
    options: Options,
    limits: Vector | None,
) -> Any:
    """Return a task's fit; within ``limits``, the continuous one with its nodes."""
    if limits is None:
        return plan.tasks[index].record(plan.sample, solution)
    return continuous.Exchange(plan, index, limits, options).run(problem, solution)


def _resumed(
    plan: Plan, limits: Vector, start: WarmStart | None
) -> tuple[Plan, WarmStart | None]:
    """Add the nodes that an earlier fit found, if they are in the support."""
    if not (start and start.p == 1 and isinstance(start.measure, Nodes)):
        return plan, start
    assert isinstance(plan.sample.measure, Nodes)
    frequencies = np.asarray(start.measure.frequencies)
    if frequencies.shape[1] != len(limits):
        return plan, None
    own = np.isin(frequencies, plan.sample.measure.frequencies)
    if not (own | (np.abs(frequencies) <= (1 + ULPS) * limits)).all():
        return plan, None
    located = [continuous.Located(fit, frequencies) for fit in start.fits]
    plan, fits = continuous.with_nodes(plan, located)
    return plan, replace(start, fits=fits)


def _result(plan: Plan, fits: list[Fit]) -> Result:
    wanted = plan.settings.calibrate
    return Result(plan, fits, calibrate(plan, fits, _fits) if wanted else None)


def _fits(
    plan: Plan, progress: Progress | None = None, start: WarmStart | None = None
) -> list[Fit]:
    return _solve_tasks(plan, progress, start, None)


def _solve_tasks(
    plan: Plan,
    progress: Progress | None,
    start: WarmStart | None,
    limits: Vector | None,
) -> list[Any]:
    """Return what ``_finish`` gives for each task."""
    sample, settings, count = plan.sample, plan.settings, len(plan.tasks)
    progress, p = progress or Progress(), settings.p
    if start and (len(start.fits), len(start.fits[0].eta)) != (
        count,
        len(sample.masses),
    ):
        start = None
    pairs = SmallPairs.of(plan)

    def solve_batch(indices: range) -> list[Fit]:
        # Targets on the same rows of a Hilbert space share a factorisation.
        fits, systems, shared = [], SystemSolver(), sample.space(p)
        shared = shared.summed() if len(indices) > 1 else shared
        joint = {} if start else _joint_starts(plan, shared, indices)
        found = pairs.fits(indices) if pairs else itertools.repeat(None)
        for index, fit in zip(progress.while_wanted(indices), found, strict=False):
            if fit and fit.status == "converged":
                with progress.problem(index, count) as report:
                    report(fit.objective, fit.gap, Method.KERNEL_ROWS)
                fits.append(fit)
                continue
            task, earlier = plan.tasks[index], start.fits[index] if start else fit
            space = shared
            if task.rows is not None or (earlier and not shared.hilbert):
                eta = earlier.eta if start and earlier and p == start.p else None
                space = sample.space(p, task.rows, eta)
            problem = task.problem(space, settings.fit_intercept, systems)
            point = task.resume(problem, earlier) if earlier else joint.get(index)
            with progress.problem(index, count) as report, _naming_rows(plan):
                options = replace(settings.options, report=report)
                solution = _solver.solve(
                    problem, settings.regularizer, plan.strengths[index], options, point
                )
                if joint:  # That was its first step.
                    solution = replace(solution, n_iter=max(solution.n_iter, 1))
                fits.append(_finish(plan, index, problem, solution, options, limits))
        return fits

    if count == 1:
        return solve_batch(range(1))
    suits = _THREADED_ROWS[0] < plan.rows_of_a_pair < _THREADED_ROWS[1]
    step = _BATCH if suits and count >= _THREADED_TASKS else count
    return _in_batches(solve_batch, plan, pairs.step if pairs else step)


def _joint_starts(
    plan: Plan, space: SampledSpace, indices: range
) -> dict[int, Iterate]:
    """Return a start for each of some targets, or none."""
    settings, tasks = plan.settings, [plan.tasks[k] for k in indices]
    if not settings.loss.squared or any(task.rows is not None for task in tasks):
        return {}
    points = _solver.joint_starts(
        [task.problem(space, settings.fit_intercept) for task in tasks],
        settings.regularizer,
        [plan.strengths[k] for k in indices],
        settings.options,
    )
    return dict(zip(indices, points, strict=True)) if points else {}


def _in_batches(
    solve_batch: Callable[[range], list[Fit]], plan: Plan, step: int
) -> list[Fit]:
    """Return a fit for each task: so many at a time on threads, or as jobs ask."""
    tasks, n_jobs = plan.tasks, plan.settings.n_jobs
    jobs, numbers = min(effective_n_jobs(n_jobs), len(tasks)), range(len(tasks))
    if n_jobs is None and jobs == 1:
        config = get_config()  # Each thread has its own.

        def solve_span(span: slice) -> list[Fit]:
            with config_context(**config):
                return solve_batch(numbers[span])

        parts = map_blocks(solve_span, spans(len(tasks), step))
        return [fit for part in parts for fit in part]
    batches = [numbers[first::jobs] for first in range(jobs)]
    fits = Parallel(n_jobs, prefer="threads")(map(delayed(solve_batch), batches))
    return [fits[index % jobs][index // jobs] for index in numbers]


def _problem_groups(plan: Plan) -> Iterator[dict[int, Problem]]:
    """Yield the tasks as problems; together where they can share a factorisation."""
    settings, together = plan.settings, {}
    shared, systems = plan.sample.space(settings.p).summed(), SystemSolver()
    for k, task in enumerate(plan.tasks):
        if task.rows is None and shared.hilbert and settings.loss.squared:
            together[k] = task.problem(shared, settings.fit_intercept, systems)
        else:
            space = plan.sample.space(settings.p, task.rows).summed()
            yield {k: task.problem(space, settings.fit_intercept)}
    yield together


@contextmanager
def _naming_rows(plan: Plan) -> Iterator[None]:
    """Make a conflict name the user's rows, not the merged ones."""
    try:
        yield
    except ConflictError as error:
        raise plan.conflict(error.rows) from None
