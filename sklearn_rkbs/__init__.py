"""Regularized learning in reproducing kernel Banach spaces."""

from sklearn_rkbs.estimators.classification import BanachSVC
from sklearn_rkbs.estimators.cv._paths import regularization_path, vanishing_alpha
from sklearn_rkbs.estimators.cv.search import (
    BanachKernelRidgeCV,
    BanachRegressorCV,
    BanachSVCCV,
)
from sklearn_rkbs.estimators.regression import BanachKernelRidge, BanachRegressor
from sklearn_rkbs.matrix.metric import BanachMetricLearner
from sklearn_rkbs.matrix.multi_task import BanachMultiTaskRegressor
from sklearn_rkbs.matrix.pairwise import BanachPairwiseRegressor

__all__ = [
    "BanachKernelRidge",
    "BanachKernelRidgeCV",
    "BanachMetricLearner",
    "BanachMultiTaskRegressor",
    "BanachPairwiseRegressor",
    "BanachRegressor",
    "BanachRegressorCV",
    "BanachSVC",
    "BanachSVCCV",
    "regularization_path",
    "vanishing_alpha",
]
