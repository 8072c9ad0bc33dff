"""
Learning a terrain from heights, slopes and averages
====================================================

A space takes any mix of linear observations, not only values. Here 60 sites of a real
terrain, Matplotlib's sample elevation model of the Jacksboro fault, give first their
heights and then their slopes as well. A coarse map of block averages is added last.
"""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.cbook import get_sample_data
from scipy.ndimage import gaussian_filter

from sklearn_rkbs.functionals import Averages, Derivatives
from sklearn_rkbs.measures import Bands, Matern
from sklearn_rkbs.spaces import FourierSpace

elevation = get_sample_data("jacksboro_fault_dem.npz")["elevation"].astype(float)
# Smoothing over a few cells makes a slope speak for its neighbourhood.
terrain = gaussian_filter(elevation, 3)[100:196:2, 100:196:2]
cells = np.indices(terrain.shape).reshape(2, -1).T
sites = cells[np.random.default_rng(0).choice(len(cells), 60, replace=False)]
blocks = cells // 8 @ [6, 1]

data = [sites, Derivatives(sites, [1, 0]), Derivatives(sites, [0, 1])]
targets = [layer[*sites.T] for layer in (terrain, *np.gradient(terrain))]
data.append(Averages(cells, blocks))
targets.append(np.bincount(blocks, terrain.ravel()) / 64)

# %%
# The norm chooses among three length scales. Each group of data has its own loss:
# the heights are met exactly, and the other observations nearly.

space = FourierSpace(Bands([Matern(scale, 2.5).kernel() for scale in (4, 8, 16)]), 1.5)
losses = ["exact", "squared_error", "squared_error", "squared_error"]
surveys = {"heights": 1, "+ slopes": 3, "+ block averages": 4}

figure, axes = plt.subplots(1, 4, figsize=(10, 2.9), layout="constrained")
style = {"cmap": "terrain", "vmin": terrain.min(), "vmax": terrain.max()}
figure.colorbar(axes[0].imshow(terrain, **style), ax=axes, label="elevation (m)")
axes[0].plot(*sites.T[::-1], "k.", markersize=4)
axes[0].set_title("terrain and sites")
for ax, (name, count) in zip(axes[1:], surveys.items(), strict=True):
    f = space.minimize(
        data[:count],
        targets[:count],
        loss=losses[:count],
        alpha=1e-4,
        fit_intercept=True,
    )
    estimate = f(cells).reshape(terrain.shape)
    ax.imshow(estimate, **style)
    ax.set_title(f"{name}\nRMSE {np.sqrt(np.mean((estimate - terrain) ** 2)):.1f} m")
for ax in axes:
    ax.set_axis_off()
plt.show()
