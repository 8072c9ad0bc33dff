"""
Filling a gap in atmospheric CO2, and forecasting it
====================================================

The CO2 record of Mauna Loa (Keeling and Whorf) is a rising trend with a yearly cycle.
Given only the dates of the raw record, the defaults find both, and carry them across a
gap of six years and five years into the future. A searched RBF kernel sees no cycle
where it has no data.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import GridSearchCV
from statsmodels.datasets import co2

from sklearn_rkbs import BanachKernelRidge
from sklearn_rkbs.inspection import SpectrumDisplay, spectral_lines

y = co2.load_pandas().data["co2"].resample("MS").mean().dropna()
X = pd.DataFrame({"date": y.index}, index=y.index)
gap, future = (y.index.year >= 1980) & (y.index.year < 1986), y.index.year >= 1997
seen = ~gap & ~future

banach = BanachKernelRidge().fit(X[seen], y[seen])

# %%
# scikit-learn's ``KernelRidge`` needs the dates as numbers, centred targets and a
# search. The folds are not shuffled, so the search rewards what fills gaps.

years, mean = (y.index.year + y.index.month / 12).to_numpy()[:, None], y[seen].mean()
grid = {"gamma": np.logspace(-4, 2, 7), "alpha": np.logspace(-4, 0, 5)}
hilbert = GridSearchCV(KernelRidge(kernel="rbf"), grid).fit(years[seen], y[seen] - mean)

_, ax = plt.subplots(figsize=(8, 3.4), layout="constrained")
for part in (gap, future):
    ax.axvspan(y.index[part][0], y.index[part][-1], color="0.94", zorder=0)
ax.plot(y[seen], "k.", markersize=3, label="training data")
ax.plot(y[~seen], "k.", markersize=5, markerfacecolor="white", label="held out")
for name, predicted, color in [
    ("searched RBF KernelRidge", hilbert.predict(years) + mean, "C1"),
    ("BanachKernelRidge()", banach.predict(X), "C0"),
]:
    error = root_mean_squared_error(y[~seen], predicted[~seen])
    ax.plot(y.index, predicted, color, label=f"{name}: RMSE {error:.2f} ppm", zorder=1)
ax.set(ylabel="CO2 (ppm)", xlim=(pd.Timestamp("1976"), y.index[-1]), ylim=(326, 378))
_ = ax.figure.legend(loc="outside upper center", ncols=2, frameon=False)

# %%
# The fit has found the year and its first harmonics.

pd.DataFrame(spectral_lines(banach))

# %%
# They are bands of the measure, beside those of the trend.

SpectrumDisplay.from_estimator(banach)
plt.show()
