"""
Many tasks with few labels each
===============================

Each country's fertility rate from 1960 to 2011 (World Bank) is a task: a curve to be
learned from about five known years. At p = 2 and with no task matrix the tasks are
separate kernel ridge regressions. At p = 1 they share a few curves, so each learns
its likely shape from the others.
"""

import matplotlib.pyplot as plt
import numpy as np
from statsmodels.datasets import fertility

from sklearn_rkbs import BanachMultiTaskRegressor

years = np.arange(1960, 2012)
table = fertility.load_pandas().data.set_index("Country Name")
table = table[years.astype(str)].dropna().T
X, truth = years[:, None], table.to_numpy()
known = np.random.default_rng(0).random(truth.shape) < 0.1
Y = np.where(known, truth, np.nan)

models = {
    "separate, p = 2": BanachMultiTaskRegressor(p=2, task_matrix=None),
    "shared, p = 1": BanachMultiTaskRegressor(p=1, task_matrix="shared_mean"),
}
countries = ["Brazil", "India", "Kenya", "Spain"]
figure, axes = plt.subplots(1, 4, figsize=(10, 3), sharey=True, layout="constrained")
for name, model in models.items():
    predicted = model.set_params(kernel="rbf", gamma=1 / 30**2).fit(X, Y).predict(X)
    error = np.sqrt(np.mean((predicted - truth)[~known] ** 2))
    for ax, k in zip(axes, table.columns.get_indexer(countries), strict=True):
        ax.plot(years, predicted[:, k], label=f"{name}: RMSE {error:.2f}")
for ax, k in zip(axes, table.columns.get_indexer(countries), strict=True):
    ax.plot(years, truth[:, k], "k:", label="truth")
    ax.plot(years, Y[:, k], "ko", label="known years")
    ax.set_title(table.columns[k])
axes[0].set_ylabel("births per woman")
handles = axes[0].get_legend_handles_labels()
_ = figure.legend(*handles, loc="outside lower center", ncols=4)

# %%
# ``shared_features`` gives the curves that span the shared subspace.

shared = models["shared, p = 1"]
_, ax = plt.subplots(figsize=(6, 3), layout="constrained")
labels = [f"singular value {value:.1f}" for value in shared.singular_values_[:3]]
ax.plot(years, shared.shared_features(X)[:, :3], label=labels)
ax.set_title(f"The first three of {shared.rank_} curves, for {Y.shape[1]} countries")
ax.legend()
plt.show()
