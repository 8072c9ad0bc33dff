"""Surrogates of noise-free functions on small designs, beside a Gaussian process.

Run ``python -m benchmarks.surrogates --help`` for the options. It prints test RMSE over
the Gaussian process's, as a geometric mean over the seeds and then over the designs.
"""

import argparse
import warnings

import numpy as np
from joblib import Memory
from scipy.stats import gmean, qmc
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, Matern, WhiteKernel
from sklearn.metrics import root_mean_squared_error
from threadpoolctl import threadpool_limits

from benchmarks import simulations
from benchmarks.clock import cpu_timed
from sklearn_rkbs import BanachKernelRidge, BanachRegressor

# For each function: its number of inputs, and the sizes of its designs.
GROUPS = {
    "main": {
        "branin": (2, 20, 60),
        "borehole": (8, 30, 160),
        "ishigami": (3, 50, 200),
        "friedman": (8, 50, 200),
    },
    "further": {
        "hartmann3": (3, 30, 100),
        "hartmann6": (6, 60, 150),
        "camel": (2, 20, 60),
        "circuit": (6, 30, 100),
        "piston": (7, 35, 120),
        "sobol_g": (4, 40, 120),
        "wing": (10, 40, 120),
        "robot_arm": (8, 60, 160),
        "franke": (2, 25, 80),
        "currin": (2, 15, 50),
        "rosenbrock": (4, 40, 120),
        "cone": (3, 30, 100),
    },
}
MODELS = {"ridge": BanachKernelRidge, "regressor": BanachRegressor}
TEST_ROWS = 2000


def design(name, width, rows, seed, noise=0.0):
    """Return a Latin hypercube with its targets, and uniform rows with the truth."""
    function, rng = getattr(simulations, name), np.random.default_rng(seed)
    X = qmc.LatinHypercube(width, seed=seed).random(rows)
    X_test = rng.random((TEST_ROWS, width))
    truth = function(X_test)
    return X, function(X) + noise * truth.std() * rng.normal(size=rows), X_test, truth


def gaussian_process(X, y, noisy=False):
    """Return the likelier of an RBF and a Matern process, with a scale per input."""
    # From scikit-learn's own start and bounds, the scales often collapse to 0.
    scales = np.full(X.shape[1], 0.5), (0.05, 1e3)
    kernels = [1.0 * RBF(*scales), 1.0 * Matern(*scales, nu=2.5)]
    if noisy:
        kernels = [kernel + WhiteKernel(1e-2, (1e-8, 1)) for kernel in kernels]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        fits = [
            GaussianProcessRegressor(
                kernel,
                alpha=1e-8,
                normalize_y=True,
                n_restarts_optimizer=2,
                random_state=0,
            ).fit(X, y)
            for kernel in kernels
        ]
    return max(fits, key=lambda fit: fit.log_marginal_likelihood_value_)


def measure(fit, X, y, X_test, truth):
    """Return the test RMSE and the seconds of the fit."""
    seconds, model = cpu_timed(lambda: fit(X, y))
    return root_mean_squared_error(truth, model.predict(X_test)), seconds


def peer(name, width, rows, seed, noise):
    data = design(name, width, rows, seed, noise)
    return measure(lambda X, y: gaussian_process(X, y, noise > 0), *data)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--model", choices=MODELS, default="ridge")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument(
        "--noise",
        type=float,
        default=0.0,
        help="over the function's standard deviation; the peer then fits a noise term",
    )
    parser.add_argument("--cache", help="a folder that keeps the peer's results")
    options = parser.parse_args()
    cached_peer = Memory(options.cache, verbose=0).cache(peer)
    print(f"{'function':12}{'rows':>5}{'ratio':>8}{'ours (s)':>10}{'peer (s)':>10}")
    for group in options.groups:
        ratios = []
        for name, (width, *sizes) in GROUPS[group].items():
            for rows in sizes:
                cases = [
                    (name, width, rows, seed, options.noise)
                    for seed in range(options.seeds)
                ]
                fit = MODELS[options.model]().fit
                ours = gmean([measure(fit, *design(*case)) for case in cases])
                theirs = gmean([cached_peer(*case) for case in cases])
                ratios.append(ours[0] / theirs[0])
                print(
                    f"{name:12}{rows:5}{ratios[-1]:8.3f}{ours[1]:10.2f}{theirs[1]:10.2f}",
                    flush=True,
                )
        print(f"{group:17}{gmean(ratios):8.3f}\n")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
