"""
Prediction bands from one fit
=============================

Engel's survey of 235 Belgian households (from Koenker and Bassett, 1982) shows that
spending on food rises with income, and varies more as it does. ``predict_quantiles``
gives bands that widen with the noise, and assumes no distribution for it.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.model_selection import train_test_split
from statsmodels.datasets import engel

from sklearn_rkbs import BanachRegressor
from sklearn_rkbs.inspection import CoverageDisplay

households = engel.load_pandas().data
X, y = households[["income"]].to_numpy(), households["foodexp"].to_numpy()
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.4, random_state=0)
model = BanachRegressor().fit(X_train, y_train)

# %%
# The curves never cross. One household, with an income near 5,000, is off the plot.

incomes = np.linspace(X.min(), 2900, 200)[:, None]
curves = model.predict_quantiles(incomes, [0.1, 0.25, 0.5, 0.75, 0.9]).T

_, ax = plt.subplots(figsize=(7, 4), layout="constrained")
ax.fill_between(incomes[:, 0], *curves[[0, 4]], color="C0", alpha=0.2, label="80% band")
ax.fill_between(incomes[:, 0], *curves[[1, 3]], color="C0", alpha=0.4, label="50% band")
ax.plot(incomes, curves[2], "C0", label="median")
ax.plot(X, y, "k.", markersize=3, label="households")
ax.set(xlabel="Income (francs a year)", ylabel="Spending on food", xlim=(300, 2900))
ax.legend(frameon=False)
plt.show()

# %%
# Check the bands on rows that the fit has not seen. With 94 of them, chance alone moves
# the middle of the curve by about 0.05.

CoverageDisplay.from_estimator(model, X_test, y_test)
plt.show()
