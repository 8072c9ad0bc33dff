"""Whatever the data and the parameters, a fit is certified or is refused.

It may warn instead only where the manual says that float64 cannot certify it.
"""

import os
import re
import warnings

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from models import assert_certified, takes_labels
from scipy.spatial.distance import pdist
from sklearn.exceptions import ConvergenceWarning

from sklearn_rkbs import (
    BanachKernelRidge,
    BanachMetricLearner,
    BanachMultiTaskRegressor,
    BanachPairwiseRegressor,
    BanachRegressor,
    BanachSVC,
)
from sklearn_rkbs._losses import CLASSIFICATION_LOSSES, REGRESSION_LOSSES
from sklearn_rkbs.measures import Matern
from sklearn_rkbs.regularizers import Ivanov, Power, as_regularizer

# Set RKBS_EXAMPLES to search further.
EXAMPLES = int(os.environ.get("RKBS_EXAMPLES", "100"))
REFUSALS = re.compile(
    "Cannot interpolate|alpha=0 means interpolation|2 classes must|needs two classes"
    "|comes within epsilon"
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


def loss_of_a_constant(model, y, weights):
    """Return the loss at f = 0, or a little more, and the size of the errors there."""
    if takes_labels(model):
        return 4 * weights.sum(), 1.0  # No loss is higher for an intercept in [-1, 1].
    y = np.ma.masked_invalid(y.reshape(len(y), -1))
    errors = abs(y - model.fit_intercept * np.ma.average(y, 0, weights)).filled(0)
    loss = getattr(model, "loss", "squared_error")
    power = {"squared_error": 2, "huber": 2, "power": 1.5}.get(loss, 1)
    return np.sum(weights @ errors**power), errors[weights > 0].max()


def kernel_diagonal(model, X):
    """Return about the largest entry of the kernel."""
    kernel, squares = getattr(model, "kernel", None), (X**2).sum(axis=1).max()
    if kernel == "poly":
        spread = X.var() if getattr(model, "gamma", None) == "scale" else 1
        return (squares / X.shape[1] / (spread or 1) + 1) ** 3
    return squares if kernel == "linear" else 1.0


def is_beyond_float64(model, X, y, weights):
    """Tell whether alpha is under 1e-12 of the kernel's diagonal, as the limits say.

    For any loss and phi, that is the penalty on the least function that could reach
    the targets, over the loss at f = 0. A ball counts by how much of it that fills.
    Under a phi that is not convex, 1e-8 is already the far end of the path.
    """
    loss, size = loss_of_a_constant(model, y, weights)
    norm = size / (kernel_diagonal(model, X) or 1) ** 0.5
    phi = as_regularizer(getattr(model, "regularizer", "squared"))
    if isinstance(phi, Ivanov):
        # A ball with room to spare is alpha = 0, and would part nearly equal rows.
        gaps = pdist(X)
        near = ((gaps > 0) & (gaps < 1e-6 * gaps.max(initial=0))).any()
        return (norm / phi.radius) ** 2 < (1 if near else 1e-12)
    least = 1e-12 if phi.convex else 1e-8
    return model.alpha != "auto" and 0 < model.alpha * phi(norm) < least * loss


def check_fit(model, X, y, weights):
    X, y = posed(model, X, y)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("error", RuntimeWarning)
        action = "always" if is_beyond_float64(model, X, y, weights) else "error"
        warnings.simplefilter(action, ConvergenceWarning)
        try:
            model.fit(X, y, weights)
        except ValueError as error:
            if type(error) is np.linalg.LinAlgError or not REFUSALS.search(str(error)):
                raise
            return
        assert_certified(model, X)
    floor = 1e-14 * loss_of_a_constant(model, y, weights)[0]
    within = np.all(model.dual_gap_ <= np.maximum(model.tol * model.objective_, floor))
    assert within or any(w.category is ConvergenceWarning for w in caught)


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
