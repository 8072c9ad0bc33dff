"""Callbacks that record a fit."""

from sklearn.callback import AutoPropagatedCallbackMixin, FitCallback, ScoringMonitor


class Recorder(AutoPropagatedCallbackMixin, FitCallback):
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
    return ScoringMonitor(scoring_train={"r2": scorer})


def logged_r2(monitor):
    (entry,) = monitor.get_logs().train_scores
    return entry["r2"]
