"""Whatever the data and the parameters, a fit is certified, warns or is refused."""

import os
import re
import warnings

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from models import assert_certified, takes_labels
from sklearn.exceptions import ConvergenceWarning

from sklearn_rkbs import (
    BanachKernelRidge,
    BanachMetricLearner,
    BanachMultiTaskRegressor,
    BanachPairwiseRegressor,
    BanachRegressor,
    BanachSVC,
)
from sklearn_rkbs.losses import CLASSIFICATION_LOSSES, REGRESSION_LOSSES
from sklearn_rkbs.measures import Matern
from sklearn_rkbs.regularizers import Ivanov, Power

# Set RKBS_EXAMPLES to search further.
EXAMPLES = int(os.environ.get("RKBS_EXAMPLES", "100"))
REFUSALS = re.compile(
    "Cannot interpolate|alpha=0 means interpolation|2 classes must|needs two classes"
)


def among(*values):
    return st.sampled_from(values)


def powers_of_ten(most):
    return st.just(1.0) | st.integers(-most, most).map(lambda k: 10.0**k)


@st.composite
def tables(draw):
    """Draw X, y and weights, with ties, repeats and wild units."""
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    n, d = draw(among(12, 1, 2, 3, 5, 25, 60)), draw(among(2, 1, 4, 30))
    X = rng.normal(size=(n, d))
    X = draw(among(np.positive, np.round, np.sign, np.exp))(X)
    if draw(st.booleans()):
        X = X[rng.integers(0, 1 + n // 2, n)] + draw(among(0, 1e-9)) * X
    y = draw(among(0, 1)) * X[:, 0] + draw(among(0.3, 0, 1e-6)) * rng.normal(size=n)
    y[0] += draw(among(0, 0, 1e4))
    X[:, -1] = draw(among(X[:, -1], X[:, 0], 0.1, 1e6 * X[:, -1], 1e5 + X[:, -1]))
    counts = np.r_[1, rng.integers(0, 3, n - 1)]
    weights = draw(among(np.ones(n), counts, 10 ** rng.uniform(-4, 4, n)))
    scales = [draw(powers_of_ten(8)) for _ in range(3)]
    return scales[0] * X, scales[1] * y, scales[2] * weights


@st.composite
def estimators(draw):
    """Draw an estimator with valid parameters."""
    kinds = [BanachKernelRidge, BanachRegressor, BanachSVC] * 3
    kinds += [BanachMultiTaskRegressor, BanachMetricLearner, BanachPairwiseRegressor]
    model = draw(among(*kinds))()
    labelled, learns = takes_labels(model), hasattr(model, "n_jobs")
    kernels = ["auto"] * learns + ["rbf", "linear", "laplacian", "sinc", "poly"]
    choices = {
        "alpha": among("auto", "auto", "auto", 1.0 if labelled else 0.0)
        | powers_of_ten(8),
        "p": among("auto", 2, 1, 1.001, 1.2, 3, 100),
        "kernel": among(*kernels, Matern(1.0, 0.5)),
        "regularizer": st.just("squared")
        | among("linear", "log", Power(0.5), Power(4), Ivanov(1.0)),
        "loss": among(*(CLASSIFICATION_LOSSES if labelled else REGRESSION_LOSSES)),
        "fit_intercept": among(True, False),
    }
    known = model.get_params()
    model.set_params(**{k: draw(v) for k, v in choices.items() if k in known})
    if learns and model.kernel != "linear":
        model.set_params(n_components=draw(among(16, "auto", 1)))
    return model


def posed(model, X, y):
    """Return the table as the kind of input that the model takes."""
    if isinstance(model, BanachPairwiseRegressor):
        X = np.unique(X[:, [0, -1]], return_inverse=True)[1].reshape(-1, 2) % [5, 3]
    if isinstance(model, BanachMultiTaskRegressor):
        y = np.column_stack([y, np.where(np.arange(len(y)) % 3, y[::-1], np.nan)])
    return X, y.argsort().argsort() * 3 // len(y) if takes_labels(model) else y


def check_fit(model, X, y, weights):
    X, y = posed(model, X, y)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("error", RuntimeWarning)
        warnings.simplefilter("always", ConvergenceWarning)
        try:
            model.fit(X, y, weights)
        except ValueError as error:
            if type(error) is np.linalg.LinAlgError or not REFUSALS.search(str(error)):
                raise
            return "refused"
        assert_certified(model, X)
    if any(warning.category is ConvergenceWarning for warning in caught):
        return "warned"
    # An objective near 0 is measured against the loss of a constant.
    sizes = np.ones(len(y)) if takes_labels(model) else np.abs(np.nan_to_num(y))
    floor = 1e-8 * np.sum(weights @ (sizes + sizes**2))
    assert np.all(model.dual_gap_ <= model.tol * (model.objective_ + 100 * floor))
    return "certified"


@settings(
    max_examples=EXAMPLES,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(estimators(), tables())
def test_every_fit_ends_well(model, table):
    check_fit(model, *table)
