"""
A representer theorem for your own penalty
==========================================

A cubic model of the diabetes data has 285 coefficients. Suppose that the penalty adds
up a Euclidean norm for each degree. With 30 rows, how many unknowns are really needed?
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import minimize
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import PolynomialFeatures, scale

from sklearn_rkbs.representer import (
    check_orthomonotone,
    operator_span,
    reduce_problem,
    span,
)

X, y = load_diabetes(return_X_y=True)
cubic = PolynomialFeatures(3, include_bias=False)
X, y = scale(cubic.fit_transform(X[:30])), scale(y[:30])
groups = [cubic.powers_.sum(axis=1) == degree for degree in (1, 2, 3)]


def penalty(w):
    return sum(np.sqrt(group.sum()) * np.linalg.norm(w[group]) for group in groups)


# %%
# The classical theorem would put the solution in the span of the 30 rows. It does not
# apply: the check finds a step out of a point's span that lowers the penalty.

print(check_orthomonotone(penalty, span(), 285).failed)

# %%
# Under the map that takes a point to the span of its three parts, it finds none.

by_degree = operator_span([np.diag(group) for group in groups])
print(check_orthomonotone(penalty, by_degree, 285))

# %%
# The subspace of that map holds the minimiser. That of the classical map misses it.


def solve(design, expand):
    def objective(c):
        return np.sum((design @ c - y) ** 2) + 2 * penalty(expand(c))

    return minimize(objective, design.T @ y / 1000, method="BFGS")


full = solve(X, lambda w: w)
_, axes = plt.subplots(1, 2, figsize=(8, 3.8), layout="constrained", sharey=True)
for ax, subspace_map in zip(axes, [span(), by_degree], strict=True):
    reduction = reduce_problem(subspace_map, X)
    reduced = solve(reduction.design, reduction.expand)
    ax.axline((0, 0), slope=1, color="0.8", zorder=0)
    ax.plot(full.x, reduction.expand(reduced.x), ".")
    ax.set_title(f"{len(reduction.basis)} unknowns: objective {reduced.fun:.3f}")
    ax.set_xlabel(f"coefficient with all 285 (objective {full.fun:.3f})")
axes[0].set_ylabel("coefficient in the subspace")
plt.show()
