"""Convex losses: the named ones, their combinations, and a user's own."""

from sklearn_rkbs._losses.base import Axes, BoxLoss, Loss
from sklearn_rkbs._losses.choice import LossChoice
from sklearn_rkbs._losses.named import loss_class, loss_names, make_loss

REGRESSION_LOSSES = loss_names(classifies=False)
CLASSIFICATION_LOSSES = loss_names(classifies=True)

__all__ = [
    "CLASSIFICATION_LOSSES",
    "REGRESSION_LOSSES",
    "Axes",
    "BoxLoss",
    "Loss",
    "LossChoice",
    "loss_class",
    "make_loss",
]
