"""On ordinary, awkward data the defaults never lose badly to a constant or a line."""

import os

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_rkbs import BanachKernelRidge, BanachRegressor, BanachSVC

NEW_ROWS = 1500
seeded = settings(
    max_examples=int(os.environ.get("RKBS_EXAMPLES", "40")),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
COLUMNS = {
    "normal": lambda Z: Z,
    "ties": np.round,
    "two values": np.sign,
    "mostly zero": lambda Z: np.maximum(Z - 0.8, 0),
    "heavy tails": np.exp,
    "unscaled": lambda Z: 5e4 + Z * np.logspace(-3, 4, Z.shape[1]),
}
SIGNALS = {
    "none": lambda Z: 0 * Z[:, 0],
    "linear": lambda Z: Z[:, 0] - Z[:, 1] / 2,
    "curved": lambda Z: np.sin(2 * Z[:, 0]) + Z[:, 0] * Z[:, 1] / 2,
}
TARGETS = {
    "plain": lambda z, rng: z + 0.5 * rng.normal(size=len(z)),
    "heavy noise": lambda z, rng: z + 0.5 * rng.standard_t(3, len(z)),
    "skewed": lambda z, rng: np.exp(z / 2 + 0.5 * rng.normal(size=len(z))),
    "very skewed": lambda z, rng: np.exp(1.5 * z + 0.3 * rng.normal(size=len(z))),
    "counts": lambda z, rng: rng.poisson(2 * expit(z)).astype(float),
    "ratings": lambda z, rng: np.clip(np.round(z + rng.normal(size=len(z))), -2, 2),
    "rainfall": lambda z, rng: np.maximum(z + 0.5 * rng.normal(size=len(z)) - 1, 0),
    "claims": lambda z, rng: (
        rng.gamma(2, size=len(z)) * (rng.random(len(z)) < expit(z - 2))
    ),
}


def table(seed, rows, width, columns, signal, far):
    """Return training and new inputs, the signal at both, and the generator."""
    rng = np.random.default_rng(seed)
    Z = rng.normal(size=(rows + NEW_ROWS, width))
    X = COLUMNS[columns](Z)
    if far == "training":
        X[:rows:25, -1] = -999_999
    elif far == "new":
        X[rows::25, -1] = 1e9
    return X[:rows], X[rows:], SIGNALS[signal](Z), rng


tables = st.fixed_dictionaries(
    {
        "seed": st.integers(0, 1000),
        "rows": st.sampled_from([300, 100, 30]),
        "width": st.sampled_from([3, 10]),
        "columns": st.sampled_from(list(COLUMNS)),
        "signal": st.sampled_from(list(SIGNALS)),
        "far": st.sampled_from([None, "new", "training"]),
    }
)


def allowance(rows):
    """Return how much worse is not much: on few rows, luck alone moves any model."""
    return 1.1 + 10 / rows


def regression_ratio(cls, drawn, target):
    X, X_new, signal, rng = table(**drawn)
    y, y_new = np.split(TARGETS[target](signal, rng), [len(X)])
    peers = DummyRegressor(), make_pipeline(StandardScaler(), RidgeCV([0.1, 10, 1e3]))
    ours, *theirs = (
        root_mean_squared_error(y_new, model.fit(X, y).predict(X_new))
        for model in (cls(), *peers)
    )
    return ours / min(theirs)


def classification_ratio(drawn, offsets):
    X, X_new, signal, rng = table(**drawn)
    scores = np.outer(signal, np.linspace(-1, 1, len(offsets))) + offsets
    labels = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    labels[: 2 * len(offsets)] = np.arange(len(offsets)).repeat(2)
    y, y_new = np.split(labels, [len(X)])
    linear = LogisticRegressionCV(
        alphas=[100, 10, 1],
        cv=2,
        scoring="neg_log_loss",
        l1_ratios=[0],
    )
    peers = DummyClassifier(), make_pipeline(StandardScaler(), linear)
    ours, *theirs = (
        log_loss(y_new, model.fit(X, y).predict_proba(X_new), labels=np.unique(y))
        for model in (BanachSVC(), *peers)
    )
    return ours / min(theirs)


@seeded
@given(
    st.sampled_from([BanachKernelRidge, BanachRegressor]),
    tables,
    st.sampled_from(list(TARGETS)),
)
def test_regressors(cls, drawn, target):
    assert regression_ratio(cls, drawn, target) < allowance(drawn["rows"])


@seeded
@given(tables, st.sampled_from([(0, 0), (0, -3.5), (0, 0, 0), (0, -3, 0)]))
def test_the_classifier(drawn, offsets):
    assert classification_ratio(drawn, offsets) < allowance(drawn["rows"])
