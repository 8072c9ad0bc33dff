"""The README's job: search p, alpha and phi in a Pipeline, beside ``SVR``."""

import time

from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import load_diabetes
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

from sklearn_rkbs import BanachRegressor

X, y = load_diabetes(return_X_y=True, scaled=False)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
searches = [
    (SVR(), {"C": [0.1, 1, 10], "gamma": [0.001, 0.01, 0.1]}),
    (
        BanachRegressor(),
        {"p": [1, 1.5, 2], "alpha": [0.3, 3], "regularizer": ["squared", "linear"]},
    ),
]

for model, grid in searches:
    pipeline = Pipeline([("scale", StandardScaler()), ("model", model)])
    search = GridSearchCV(pipeline, {f"model__{k}": v for k, v in grid.items()}, cv=3)
    scaled = TransformedTargetRegressor(search, transformer=StandardScaler())
    start = time.perf_counter()
    search = scaled.fit(X_train, y_train).regressor_
    print(f"{model} searched in {time.perf_counter() - start:.1f} s")
    print(f"  best parameters {search.best_params_}")
    print(f"  R^2 {search.best_score_:.3f} in the search, ", end="")
    print(f"{scaled.score(X_test, y_test):.3f} on the test rows")

best = search.best_estimator_[-1]
print(f"  objective {best.objective_:.4f}, within {best.dual_gap_:.1e} of the optimum")
