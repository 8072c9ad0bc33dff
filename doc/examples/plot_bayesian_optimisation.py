"""
Bayesian optimisation
=====================

The default regressor notices that a function is smooth and free of noise, so it can
stand in for a costly simulation. Each step evaluates the candidate with the greatest
expected improvement. The six-hump camel has two lowest points, both at -1.0316.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import norm

from sklearn_rkbs import BanachKernelRidge


def camel(X):
    x, y = X.T
    return 4 * x**2 - 2.1 * x**4 + x**6 / 3 + x * y - 4 * y**2 + 4 * y**4


rng = np.random.default_rng(0)
X = rng.uniform([-2, -1], [2, 1], (10, 2))
for _ in range(30):
    y, candidates = camel(X), rng.uniform([-2, -1], [2, 1], (4000, 2))
    mean, std = BanachKernelRidge().fit(X, y).predict(candidates, return_std=True)
    z = (y.min() - mean) / std
    X = np.vstack([X, candidates[np.argmax(std * (z * norm.cdf(z) + norm.pdf(z)))]])

_, ax = plt.subplots(figsize=(7, 3.8), layout="constrained")
ax.tricontourf(*candidates.T, mean, levels=20, cmap="Blues")
ax.scatter(*X[:10].T, c="black", label="random start")
ax.scatter(*X[10:].T, c="tab:orange", label="chosen")
ax.set_title(f"The surrogate; the least of 40 values is {camel(X).min():.4f}")
ax.legend()
plt.show()
