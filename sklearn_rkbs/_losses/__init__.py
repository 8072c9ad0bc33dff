"""Convex losses: the named ones, their combinations, and a user's own."""

from sklearn_rkbs._losses.choice import LossChoice
from sklearn_rkbs._losses.named import (
    CLASSIFICATION_LOSSES,
    REGRESSION_LOSSES,
    Axes,
    BoxLoss,
    ExponentialLoss,
    LogLoss,
    Loss,
    PowerLoss,
    make_loss,
)

__all__ = [
    "CLASSIFICATION_LOSSES",
    "REGRESSION_LOSSES",
    "Axes",
    "BoxLoss",
    "ExponentialLoss",
    "LogLoss",
    "Loss",
    "LossChoice",
    "PowerLoss",
    "make_loss",
]
