"""
Which inputs matter
===================

The diabetes data of Efron, Hastie, Johnstone and Tibshirani relates ten measurements
to the progress of the disease a year later. We add a shuffled copy of each as a decoy,
and ask a default model which of the twenty it uses.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from sklearn_rkbs import BanachKernelRidge

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
rng = np.random.default_rng(0)
X = X.join(X.apply(rng.permutation).add_prefix("shuffled "))
model = BanachKernelRidge().fit(X, y)

# %%
# ``feature_importances_`` is each column's share of the error that shuffling it would
# add. ``gradient`` gives the slopes, here in points of progress for each unit of body
# mass index. The decoys show how much importance chance alone can give on 442 rows.

_, (left, right) = plt.subplots(1, 2, figsize=(9, 4.2), layout="constrained")
order = model.feature_importances_.argsort()
colors = np.where(X.columns.str.startswith("shuffled"), "0.7", "C0")
left.barh(X.columns[order], model.feature_importances_[order], color=colors[order])
left.set(xlabel="importance", ymargin=0.01)

slopes = model.gradient(X)[:, X.columns.get_loc("bmi")]
dots = right.scatter(X["bmi"], slopes, c=X["bp"], s=12)
right.set(xlabel="body mass index", ylabel="slope of the prediction", ylim=(0, None))
plt.colorbar(dots, label="blood pressure")
plt.show()

# %%
# scikit-learn's selectors read the importances.

selector = SelectFromModel(BanachKernelRidge())
print("selected:", *selector.fit(X, y).get_feature_names_out())
for name, candidate in [("all", model), ("selected", make_pipeline(selector, model))]:
    print(f"R^2 on {name} inputs: {cross_val_score(candidate, X, y, cv=3).mean():.2f}")
