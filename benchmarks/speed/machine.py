"""How near the main loops come to this machine's limits."""

import numpy as np
from scipy.linalg import blas

from benchmarks.speed.timing import timed
from sklearn_rkbs._linalg.factors import Cholesky
from sklearn_rkbs._linalg.gram import DenseGram, FeatureGram
from sklearn_rkbs._linalg.rows import RowMatrix
from sklearn_rkbs.measures.kernels import Gaussian

SIZE = 6000


def fastest(function):
    """Return the least of a few timings: a limit that noise lowered would flatter."""
    return min(timed(function, 0.2)[0] for _ in range(5))


def shares_of_the_machine():
    rng = np.random.default_rng(0)
    F, ones = rng.random((SIZE, SIZE), np.float32), np.ones(SIZE)
    square = np.asfortranarray(F[:3000, :3000])
    flops = 2 * 3000**3 / fastest(lambda: blas.sgemm(1, square, square))
    vector = ones.astype(np.float32)
    reading = F.nbytes / fastest(lambda: F @ vector)
    print(f"float32 products {flops / 1e9:.0f} GFLOP/s, reads {reading / 1e9:.0f} GB/s")

    def report(name, function, work, limit):
        print(f"  {name}: {work / fastest(function) / limit:.0%}")

    for width in (10, 250):
        Z = F[:, :width] / width**0.5
        # As a matrix product, a distance takes 2 operations an input; exp takes 20.
        work = SIZE**2 * (2 * width + 20)
        name = f"RBF product, {width} columns"
        report(name, lambda Z=Z: Gaussian().product(Z, Z, ones), work, flops)
    K = Gaussian()(F[:, :10])
    report("Cholesky", lambda: Cholesky(K, 1.0), SIZE**3 / 3, flops)
    report(
        "stored kernel times vector",
        lambda: DenseGram(K).multiply(ones),
        K.nbytes,
        reading,
    )
    nodes = FeatureGram(RowMatrix(F, SIZE, single=True))
    report(
        "stored nodes times vector", lambda: nodes.multiply(ones), 2 * F.nbytes, reading
    )
