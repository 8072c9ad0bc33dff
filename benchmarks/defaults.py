"""How well the automatic strength, epsilon and nodes do on real tables.

Run ``python -m benchmarks.defaults --help`` for the options. Each study prints a row
for each table, averaged over the seeds, and then the mean over the tables: geometric
for ratios, of which lower is better.
"""

import functools

import numpy as np
import pandas as pd
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import log_loss, mean_pinball_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import accuracy, tables
from sklearn_rkbs import BanachKernelRidge, BanachRegressor, BanachSVC

LEVEL = 0.9


def error_of(model, table, seed, corrupt=False):
    """Return the test error; with ``corrupt``, after a fit with 5% gross outliers."""
    X, y, X_test, y_test = tables.split(table, seed)
    if corrupt:
        rng = np.random.default_rng(seed)
        rows = rng.choice(len(y), len(y) // 20, replace=False)
        jumps = rng.choice([-1, 1], len(rows)) * rng.uniform(5, 15, len(rows))
        y[rows] += jumps * y.std()
    return tables.error(table, y_test, model.fit(X, y).predict(X_test))


@functools.cache
def searched(table, seed):
    """Return the RBF machine that a grid search on standardized inputs prefers."""
    X, y, _, _ = tables.split(table, seed)
    regression = tables.is_regression(table)
    search = accuracy.rbf_grid(regression, X.shape[1]).fit(X, y)[-1]
    return (search.regressor_ if regression else search).best_estimator_


def robust(table, seed):
    """RMSE over that of BanachKernelRidge() on the clean targets."""
    boosting = HistGradientBoostingRegressor(loss="absolute_error", random_state=0)
    return {
        "base": error_of(BanachKernelRidge(), table, seed),
        "regressor": error_of(BanachRegressor(), table, seed),
        "outliers: ridge": error_of(BanachKernelRidge(), table, seed, True),
        "outliers: regressor": error_of(BanachRegressor(), table, seed, True),
        "outliers: boosting": error_of(boosting, table, seed, True),
    }


def quantile(table, seed):
    """Test rows below the 0.9 quantile, and the pinball loss over that of boosting."""
    X, y, X_test, y_test = tables.split(table, seed)
    options = {"loss": "quantile", "quantile": LEVEL, "random_state": 0}
    ours = BanachRegressor(**options).fit(X, y).predict(X_test)
    theirs = HistGradientBoostingRegressor(**options).fit(X, y).predict(X_test)
    return {
        "base": mean_pinball_loss(y_test, theirs, alpha=LEVEL),
        "pinball": mean_pinball_loss(y_test, ours, alpha=LEVEL),
        "% covered": 100 * np.mean(y_test <= ours),
        "% covered by boosting": 100 * np.mean(y_test <= theirs),
    }


def probabilities(table, seed):
    """Log loss over that of CalibratedClassifierCV on the searched SVC."""
    X, y, X_test, y_test = tables.split(table, seed)
    machine = make_pipeline(StandardScaler(), searched(table, seed))
    models = {
        "base": CalibratedClassifierCV(machine),
        "temperature scaling": CalibratedClassifierCV(machine, method="temperature"),
        "log_loss": BanachSVC(loss="log_loss"),
    }
    return {
        name: log_loss(y_test, model.fit(X, y).predict_proba(X_test))
        for name, model in models.items()
    }


def _rbf(table, **options):
    model = BanachKernelRidge if tables.is_regression(table) else BanachSVC
    return make_pipeline(StandardScaler(), model(kernel="rbf", **options))


def _searched_options(table, seed):
    best = searched(table, seed).get_params()
    return {name: best[name] for name in ("gamma", "alpha", "C") if name in best}


def strength(table, seed):
    """Test error over that of the searched RBF machine, at the searched gamma."""
    options = _searched_options(table, seed)
    one = {name: 1.0 for name in options if name != "gamma"}
    return {
        "base": error_of(_rbf(table, **options), table, seed),
        'alpha="auto"': error_of(_rbf(table, gamma=options["gamma"]), table, seed),
        "alpha or C = 1": error_of(_rbf(table, **options | one), table, seed),
    }


def nodes(table, seed):
    """Test error at p = 1.999 over that of the exact p = 2, for the searched RBF."""
    options = _searched_options(table, seed)
    return {
        "base": error_of(_rbf(table, **options), table, seed),
        "default nodes": error_of(_rbf(table, p=1.999, **options), table, seed),
    }


#: Each study, and whether it takes regression tables, classification tables or both.
STUDIES = {
    "robust": (robust, [True]),
    "quantile": (quantile, [True]),
    "probabilities": (probabilities, [False]),
    "strength": (strength, [True, False]),
    "nodes": (nodes, [True, False]),
}


def report(study, names, seeds):
    """Print one study. Its columns are divided by "base", unless they are in %."""
    runs = {
        name: pd.DataFrame([study(name, seed) for seed in seeds]).mean()
        for name in names
    }
    frame = pd.DataFrame(runs).T
    shares = frame.filter(like="%")
    ratios = frame.drop(columns=["base", *shares]).div(frame["base"], axis=0)
    frame = ratios.join(shares)
    frame.loc["mean"] = pd.concat([np.exp(np.log(ratios).mean()), shares.mean()])
    print(study.__doc__, frame.round(3).to_string(), "", sep="\n", flush=True)


def main():
    seeds, names, studies = accuracy.parse_options(__doc__, "studies", STUDIES)
    for study, kinds in map(STUDIES.get, studies):
        suited = [name for name in names if tables.is_regression(name) in kinds]
        if suited:
            report(study, suited, seeds)


if __name__ == "__main__":
    main()
