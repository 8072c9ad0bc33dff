"""Callbacks that record a fit, for every supported release of scikit-learn."""

import sklearn.callback
from sklearn.callback import FitCallback, ScoringMonitor

from sklearn_rkbs._fit.progress import ROUTES_TO_CALLBACKS

# scikit-learn 1.9 knows a callback that propagates by its attribute alone.
PROPAGATED = getattr(sklearn.callback, "AutoPropagatedCallbackMixin", None)


class Recorder(*filter(None, [PROPAGATED, FitCallback])):
    max_propagation_depth = None

    def __init__(self, stop=False):
        self.events, self.gaps, self.stop = [], [], stop

    def setup(self, estimator, context):
        self.events.append(("setup", context))

    def teardown(self, estimator, context):
        self.events.append(("teardown", context))

    def on_fit_task_begin(self, estimator, context):
        self.events.append(("begin", context))

    def on_fit_task_end(self, estimator, context):
        self.events.append(("end", context))
        if context.task_name == "step":
            self.gaps.append(context.dual_gap)
        return self.stop

    def ended(self, name):
        return [c for event, c in self.events if (event, c.task_name) == ("end", name)]


def r2_monitor(scorer):
    keyword = "scoring_train" if ROUTES_TO_CALLBACKS else "scoring"
    return ScoringMonitor(**{keyword: {"r2": scorer}})


def logged_r2(monitor):
    log = monitor.get_logs()
    (entry,) = log.train_scores if ROUTES_TO_CALLBACKS else log.data
    return entry["r2"]
