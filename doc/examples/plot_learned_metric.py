"""
A distance that ignores useless columns
=======================================

Thirty columns of noise are added to the 13 measurements of the wine data. They swamp
the Euclidean distance. The learned one gives them little weight, and at p = 1 it has
exactly low rank.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.neighbors import KNeighborsClassifier, NeighborhoodComponentsAnalysis
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_rkbs import BanachMetricLearner

X, y = load_wine(return_X_y=True)
X = np.c_[X, np.random.default_rng(0).normal(size=(len(X), 30))]
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.4, random_state=0)

maps = {
    "Euclidean": PCA(),
    "NeighborhoodComponentsAnalysis": NeighborhoodComponentsAnalysis(),
    "BanachMetricLearner(p=1)": BanachMetricLearner(p=1),
}
figure, axes = plt.subplots(1, 3, figsize=(10, 3.6), layout="constrained")
for ax, (name, mapping) in zip(axes, maps.items(), strict=True):
    classifier = make_pipeline(StandardScaler(), mapping, KNeighborsClassifier(3))
    accuracy = cross_val_score(classifier, X, y).mean()
    view = make_pipeline(StandardScaler(), mapping, PCA(2)).fit(X_train, y_train)
    ax.scatter(*view.transform(X_test).T, c=y_test, s=16)
    ax.set(title=f"{name}\n3 neighbours: {accuracy:.1%}", xticks=[], yticks=[])
_ = figure.supxlabel("Test rows, in the two leading directions of each distance")

# %%
# Each bar is the weight of one standardised column in the squared distance.

metric = maps["BanachMetricLearner(p=1)"]
weights = (metric.components_**2).sum(axis=0)
_, ax = plt.subplots(figsize=(7, 2.6), layout="constrained")
ax.bar(range(13), weights[:13], label="measurements")
ax.bar(range(13, 43), weights[13:], label="noise")
ax.set(xlabel="column", ylabel="weight", title=f"Rank {metric.rank_} of 43")
ax.legend()
plt.show()
