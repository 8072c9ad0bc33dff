"""
Searching over p, the strength and phi
======================================

:class:`~sklearn_rkbs.BanachSVCCV` scores every combination of ``alphas``, ``ps`` and
``regularizers``, and is the last step of a pipeline like any other classifier. Here a
linear model reads the 30 measurements of the Wisconsin breast cancer data. Its norm is
the p-norm of the coefficients, so p = 1 selects inputs. The scaler before the search
sees all the training inputs, but no labels.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_rkbs import BanachSVC, BanachSVCCV, regularization_path, vanishing_alpha
from sklearn_rkbs.inspection import SearchDisplay, SpectrumDisplay

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0, stratify=y)

search = BanachSVCCV(
    alphas=np.geomspace(0.03, 30, 7),
    ps=[2, 1.5, 1],
    regularizers=["squared", "linear"],
    cv=3,
    scoring="neg_log_loss",
    kernel="linear",
    loss="log_loss",
)
scaler = StandardScaler().set_output(transform="pandas")
pipeline = make_pipeline(scaler, search).fit(X_train, y_train)
print(search.best_params_)
print(f"test accuracy {pipeline.score(X_test, y_test):.3f}")

# %%
# ``cv_results_`` has the columns of ``GridSearchCV``. The best scores are close.

results = pd.DataFrame(search.cv_results_)
print(results.groupby(["param_regularizer", "param_p"]).mean_test_score.max().round(3))

# %%
# Every convex phi leads to the same models, but at other values of alpha.

_, axes = plt.subplots(1, 2, figsize=(9, 3.5), sharey=True, layout="constrained")
for ax, regularizer in zip(axes, search.regularizers, strict=True):
    SearchDisplay.from_estimator(search, regularizer=regularizer, ax=ax)
    ax.set_title(f"regularizer={regularizer!r}")

# %%
# With p = 1 and phi(t) = t the model is 0 from a known alpha on. Below it, inputs
# enter one by one.

inputs = scaler.transform(X_train)
sparse = BanachSVC(kernel="linear", loss="log_loss", p=1, regularizer="linear")
alphas = vanishing_alpha(sparse, inputs, y_train) * np.geomspace(1, 0.01, 20)
models = regularization_path(sparse, inputs, y_train, alphas=alphas)

_, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
left.semilogx(alphas, [model.coef_[0] for model in models])
left.set(xlabel="alpha", ylabel="Coefficient")
SpectrumDisplay.from_estimator(models[-1], max_bars=12, ax=right)
right.set_title(f"alpha = {alphas[-1]:.1f}")
plt.show()
