"""
Filling a six-year gap in atmospheric CO2
=========================================

Around its trend, the CO2 record of Mauna Loa (Keeling and Whorf) is mostly a yearly
cycle and its harmonics. A Hilbert norm spreads its weight over all frequencies, so its
fit fades away from the data. A small p puts the weight on the few that matter, and
carries the cycle across the gap.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import GridSearchCV
from statsmodels.datasets import co2

from sklearn_rkbs import BanachKernelRidgeCV
from sklearn_rkbs.inspection import SearchDisplay, SpectrumDisplay

monthly = co2.load_pandas().data["co2"].resample("MS").mean().dropna()
years = (monthly.index.year + (monthly.index.month - 0.5) / 12).to_numpy()
gap = (years > 1980) & (years < 1986)
trend = np.polynomial.Polynomial.fit(years[~gap], monthly[~gap], 2)
X, y = years[:, None], monthly.to_numpy() - trend(years)

# %%
# The sinc kernel allows every angular frequency up to ``gamma``, here six cycles a
# year. The folds are not shuffled, so each is a gap of its own, and the search
# rewards what fills gaps.

banach = BanachKernelRidgeCV(ps=[2, 1.5, 1.2, 1.1], kernel="sinc", gamma=12 * np.pi)
banach.fit(X[~gap], y[~gap])
grid = {"gamma": np.logspace(-2, 3, 6), "alpha": np.logspace(-3, 1, 5)}
hilbert = GridSearchCV(KernelRidge(kernel="rbf"), grid).fit(X[~gap], y[~gap])

shown = (years > 1977) & (years < 1989)
_, ax = plt.subplots(figsize=(8, 3.2), layout="constrained")
ax.axvspan(1980, 1986, color="0.94")
ax.plot(years[shown & ~gap], y[shown & ~gap], "k.", label="training data")
ax.plot(years[gap], y[gap], "k.", markerfacecolor="white", label="held out")
for name, model, color in [
    ("RBF KernelRidge", hilbert, "C1"),
    (f"BanachKernelRidgeCV, p = {banach.p_:g}", banach, "C0"),
]:
    error = root_mean_squared_error(y[gap], model.predict(X[gap]))
    label = f"{name}: RMSE {error:.2f} ppm"
    ax.plot(years[shown], model.predict(X[shown]), color, label=label, zorder=1)
ax.set(xlabel="Year", ylabel="CO2 above its trend (ppm)", xlim=(1977, 1989))
_ = ax.figure.legend(loc="outside upper center", ncols=2, frameon=False)

# %%
# The search prefers a small p, and the fit has found the year, the half year and a
# slow drift.

_, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
SearchDisplay.from_estimator(banach, score_name="R²", ax=left)
left.legend(loc=(0.05, 0.2))
SpectrumDisplay.from_estimator(banach, ax=right)
right.set_xticks(2 * np.pi * np.arange(7), np.arange(7))
right.set_xlabel("Cycles a year")
plt.show()
