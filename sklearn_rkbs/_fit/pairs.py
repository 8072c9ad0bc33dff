"""Small pairs of classes on a Gaussian kernel, solved many at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import batched

import numpy as np

from sklearn_rkbs._fit.choose import Plan
from sklearn_rkbs._fit.sample import Fit
from sklearn_rkbs._linalg.tiles import RowKernel
from sklearn_rkbs._solver import End, Part, descend_parts, suits_sweeps

# The pairs of one call have about so many rows, which repay Python's part of it.
_CALL_ROWS = 4000


@dataclass(frozen=True)
class SmallPairs:
    """The tasks of a plan that ``descend_parts`` serves."""

    plan: Plan
    kernel: RowKernel
    parts: dict[int, Part]
    #: How many make one call.
    step: int

    @classmethod
    def of(cls, plan: Plan) -> SmallPairs | None:
        """Return them, if the typical task is one."""
        settings, size = plan.settings, plan.rows_of_a_pair
        if not (size and settings.regularizer.squared and settings.options.max_iter):
            return None
        kernel = plan.sample.space(settings.p).row_kernel
        if not kernel or kernel.degree or not suits_sweeps(kernel, size):
            return None
        parts = {
            k: Part(task.rows, task.loss.box, 0.5 / strength.value)
            for k, (task, strength) in enumerate(
                zip(plan.tasks, plan.strengths, strict=True)
            )
            if task.rows is not None and suits_sweeps(kernel, len(task.rows))
            if task.loss.box and task.loss.has_bounds and 0 < strength.value < np.inf
        }
        return cls(plan, kernel, parts, _CALL_ROWS // size or 1) if parts else None

    def fits(self, indices: range) -> Iterator[Fit | None]:
        """Yield a fit for each task that is served. One that "stalled" is a start."""
        settings = self.plan.settings
        for some in batched(indices, self.step, strict=False):
            parts = [self.parts[k] for k in some if k in self.parts]
            limits = settings.fit_intercept, settings.options.tol
            ends = iter(descend_parts(self.kernel, parts, *limits) if parts else ())
            for k in some:
                yield self._record(k, next(ends)) if k in self.parts else None

    def _record(self, index: int, end: End) -> Fit:
        plan, part, support = self.plan, self.parts[index], end.a.nonzero()[0]
        strength, gap = plan.strengths[index].value, max(end.objective - end.bound, 0.0)
        return Fit(
            alpha=strength,
            objective=end.objective,
            gap=gap,
            n_iter=1,
            status="converged"
            if gap <= plan.settings.options.tol * end.bound
            else "stalled",
            support=part.rows[support],
            dual_coef=part.factor * end.a[support],
            eta=plan.sample.masses,
            coef=np.zeros(0),
            offsets=np.array([end.intercept] * plan.settings.fit_intercept),
            norm=max(part.factor * float(end.a @ end.values), 0.0) ** 0.5,
            strength=strength,
        )
