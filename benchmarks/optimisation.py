"""Bayesian optimisation by expected improvement, beside a Gaussian process.

Run ``python -m benchmarks.optimisation --help`` for the options. The regret is the
least value found less the function's minimum. For a seed, both models start from the
same Latin hypercube and draw the same random numbers for their candidates.
"""

import argparse

import numpy as np
from joblib import Memory
from scipy.stats import gmean, norm, qmc
from threadpoolctl import threadpool_limits

from benchmarks import simulations
from benchmarks.surrogates import gaussian_process
from sklearn_rkbs import BanachKernelRidge

# For each function: its inputs, its minimum, and the first and all evaluations.
PROBLEMS = {"branin": (2, 0.397887, 6, 30), "hartmann6": (6, -3.322368, 12, 50)}
# Half the candidates are uniform. The others lie around the best row, this far off.
CANDIDATES, NEAREST, FARTHEST = 1000, 0.002, 0.2


def expected_improvement(mean, std, best):
    z = (best - mean) / np.maximum(std, 1e-12)
    return std * (z * norm.cdf(z) + norm.pdf(z))


def regret(fit, name, seed):
    width, minimum, first, budget = PROBLEMS[name]
    function, rng = getattr(simulations, name), np.random.default_rng(seed)
    X = qmc.LatinHypercube(width, seed=seed).random(first)
    radii = np.geomspace(NEAREST, FARTHEST, CANDIDATES // 2)[:, None]
    for _ in range(budget - first):
        y = function(X)
        near = X[y.argmin()] + radii * rng.normal(size=(len(radii), width))
        candidates = np.vstack([rng.random(near.shape), near.clip(0, 1)])
        mean, std = fit(X, y).predict(candidates, return_std=True)
        gains = expected_improvement(mean, std, y.min())
        X = np.vstack([X, candidates[gains.argmax()]])
    return function(X).min() - minimum


def peer(name, seed):
    return regret(gaussian_process, name, seed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--functions", nargs="+", choices=PROBLEMS, default=PROBLEMS)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--cache", help="a folder that keeps the peer's results")
    options = parser.parse_args()
    cached_peer, seeds = Memory(options.cache, verbose=0).cache(peer), options.seeds
    print(f"{'function':11}{'model':18}{'median':>9}{'mean':>9}{'geometric':>10}")
    for name in options.functions:
        ours = [regret(BanachKernelRidge().fit, name, seed) for seed in range(seeds)]
        theirs = [cached_peer(name, seed) for seed in range(seeds)]
        for model, values in ("BanachKernelRidge", ours), ("Gaussian process", theirs):
            print(
                f"{name:11}{model:18}{np.median(values):9.2g}{np.mean(values):9.2g}"
                f"{gmean(values):10.2g}",
                flush=True,
            )
        print(
            f"{'':11}ours is lower for {np.less(ours, theirs).sum()} seeds of {seeds}"
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
