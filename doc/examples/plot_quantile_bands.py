"""
Prediction bands from quantile regression
=========================================

Engel's survey of 235 Belgian households (from Koenker and Bassett, 1982) shows that
spending on food rises with income, and varies more as it does. A fit for each quantile
gives a band that widens with the data, and assumes no distribution for the noise.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.model_selection import KFold, cross_val_predict
from statsmodels.datasets import engel

from sklearn_rkbs import BanachRegressor

households = engel.load_pandas().data
X, y = households[["income"]].to_numpy(), households["foodexp"].to_numpy()
levels = [0.1, 0.25, 0.5, 0.75, 0.9]
models = [BanachRegressor(loss="quantile", quantile=level) for level in levels]

# %%
# The levels are fitted separately, so their curves may cross. Sorting them at each
# income mends that. One household, with an income near 5,000, is off the plot.

incomes = np.linspace(X.min(), 2900, 200)[:, None]
curves = np.sort([model.fit(X, y).predict(incomes) for model in models], axis=0)

_, ax = plt.subplots(figsize=(7, 4), layout="constrained")
ax.fill_between(incomes[:, 0], *curves[[0, 4]], color="C0", alpha=0.2, label="80% band")
ax.fill_between(incomes[:, 0], *curves[[1, 3]], color="C0", alpha=0.4, label="50% band")
ax.plot(incomes, curves[2], "C0", label="median")
ax.plot(X, y, "k.", markersize=3, label="households")
ax.set(xlabel="Income (francs a year)", ylabel="Spending on food", xlim=(300, 2900))
ax.legend(frameon=False)
plt.show()

# %%
# Check a band on rows that it was not fitted to. The share of households below each
# curve should be near its level.

folds = KFold(5, shuffle=True, random_state=0)
for level, model in zip(levels, models, strict=True):
    below = y < cross_val_predict(model, X, y, cv=folds)
    print(f"quantile {level:.2f}: {below.mean():.0%} of held-out households are below")
