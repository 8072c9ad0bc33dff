"""scikit-learn's own contract, with no expected failures."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_rkbs import BanachKernelRidge, BanachRegressor, BanachSVC


@pytest.mark.filterwarnings("ignore:n_components=1 has no effect")
@parametrize_with_checks(
    [
        BanachKernelRidge(),
        BanachRegressor(),
        BanachSVC(),
        BanachKernelRidge(0.1, kernel="linear", p=1, regularizer="linear"),
        BanachRegressor(0.5, kernel="rbf", epsilon=0.1),
        BanachSVC(C=10, kernel="rbf", p=1.5, n_components=64, loss="log_loss"),
    ]
)
def test_estimator_contract(estimator, check):
    check(estimator)
