"""Regularized learning in reproducing kernel Banach spaces."""

from sklearn_rkbs.estimators.classification import BanachSVC
from sklearn_rkbs.estimators.regression import BanachKernelRidge, BanachRegressor

__all__ = ["BanachKernelRidge", "BanachRegressor", "BanachSVC"]
