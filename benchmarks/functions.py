"""The public spaces against cvxpy, on 500 observations of each kind.

Run ``python -m benchmarks.functions``; add ``--discretization`` for the table of
Paley-Wiener errors alone. Both sides solve the same discretized problem. Ours stops
at a relative duality gap of 1e-6 and includes building the matrices. cvxpy is given
the matrices, and runs Clarabel to the same relative gap.
"""

import argparse
import warnings
from functools import partial

import cvxpy as cp
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.clock import cpu_timed
from sklearn_rkbs.functionals import Averages, Derivatives
from sklearn_rkbs.measures import Nodes
from sklearn_rkbs.spaces import FourierSpace, PaleyWienerSpace

SIZE, NODES, POWER, ALPHA = 500, 512, 1.5, 0.01


def signal(X):
    return np.sin(X[:, 0]) * np.cos(X[:, 1]) + 0.5 * np.sin(2 * X[:, 2])


def observations(rng, frequencies):
    """Return each kind of data with its waves exp(i t.x) and its noisy targets."""
    X, directions = rng.uniform(-3, 3, (SIZE, 3)), rng.normal(size=(SIZE, 3))
    cloud = np.repeat(X, 4, axis=0) + rng.normal(0, 0.3, (4 * SIZE, 3))
    waves = np.exp(1j * X @ frequencies.T)
    slopes = (signal(X + 1e-6 * directions) - signal(X)) / 1e-6
    kinds = {
        "values": (lambda r: X[r], waves, signal(X)),
        "derivatives": (
            lambda r: Derivatives(X[r], directions[r]),
            1j * (directions @ frequencies.T) * waves,
            slopes,
        ),
        "averages": (
            lambda r: Averages(cloud.reshape(-1, 4, 3)[r].reshape(-1, 3), r.repeat(4)),
            np.exp(1j * cloud @ frequencies.T).reshape(SIZE, 4, -1).mean(axis=1),
            signal(cloud).reshape(SIZE, 4).mean(axis=1),
        ),
    }
    table = {}
    for name, names in [*((kind, [kind]) for kind in kinds), ("mixed", list(kinds))]:
        shares = np.array_split(np.arange(SIZE), len(names))
        parts = [(kinds[k], r) for k, r in zip(names, shares, strict=True)]
        table[name] = (
            [kind[0](r) for kind, r in parts],
            np.vstack([kind[1][r] for kind, r in parts]),
            np.concatenate([kind[2][r] for kind, r in parts])
            + rng.normal(0, 0.1, SIZE),
        )
    return table


def fourier_model(waves, is_complex=False):
    """Return cvxpy's observations of f, and its norm."""
    u = cp.Variable((2, NODES))
    norm = cp.pnorm(cp.norm(u, axis=0), POWER) / NODES ** (1 / POWER)
    real = (waves.real @ u[0] - waves.imag @ u[1]) / NODES
    if not is_complex:
        return real, norm
    return cp.vstack([real, (waves.imag @ u[0] + waves.real @ u[1]) / NODES]), norm


def fourier_cases(rng):
    """Yield a name, our fit, and the same problem in cvxpy."""
    frequencies = rng.normal(0, 2, (NODES, 3))
    space, table = (
        FourierSpace(Nodes(frequencies), POWER),
        observations(rng, frequencies),
    )
    fit = partial(space.minimize, alpha=ALPHA)

    def posed(loss, norm, *constraints):
        return cp.Problem(cp.Minimize(loss + ALPHA * norm**2), constraints)

    for name, (data, waves, y) in table.items():
        z, norm = fourier_model(waves)
        yield name, partial(fit, data, y), posed(cp.sum_squares(z - y), norm)
    huber = cp.sum(cp.huber(z - y, 0.1))
    yield "mixed, Huber", partial(fit, data, y, loss="huber"), posed(huber, norm)
    yield (
        "mixed, Huber, linear phi",
        partial(fit, data, y, loss="huber", alpha=0.1, regularizer="linear"),
        cp.Problem(cp.Minimize(huber + 0.1 * norm)),
    )
    yield (
        "mixed, a third exact",
        partial(fit, data, y, loss=["squared_error", "squared_error", "exact"]),
        posed(cp.sum_squares((z - y)[:334]), norm, z[334:] == y[334:]),
    )
    yield (
        "mixed, interpolated",
        partial(space.interpolate, data, y),
        cp.Problem(cp.Minimize(norm**2), [z == y]),
    )
    yield (
        "mixed, own loss",
        partial(fit, data, y, loss=lambda z, y: np.hypot(1, z - y) - 1),
        posed(cp.sum(cp.norm(cp.vstack([np.ones(SIZE), z - y]), axis=0) - 1), norm),
    )
    z, norm = fourier_model(waves, is_complex=True)
    parts = np.array([y, np.roll(y, 1)])
    yield (
        "mixed, complex",
        partial(fit, data, [1, 1j] @ parts),
        posed(cp.sum_squares(z - parts), norm),
    )


def paley_wiener_case(rng):
    """Return the case of 500 values of a function of type pi, at p = 3."""
    x, space = rng.uniform(-60, 60, SIZE), PaleyWienerSpace(np.pi, 3)
    y, k = np.sin(x) * np.cos(0.3 * x) + rng.normal(0, 0.1, SIZE), np.arange(-128, 129)
    lattice = space._discretization(1, False).lattice(range(-128, 129))
    quadrature = lattice.envelope(np.eye(len(k))) * lattice.weights ** (1 / 3)
    b = cp.Variable(len(k))
    loss = cp.sum_squares(np.sinc(x[:, None] - k) @ b - y)
    problem = cp.Problem(cp.Minimize(loss + 0.1 * cp.pnorm(b @ quadrature, 3) ** 2))
    return "Paley-Wiener values", partial(space.minimize, x, y, alpha=0.1), problem


def compare(name, fit, problem):
    ours, f = min((cpu_timed(fit) for _ in range(3)), key=lambda pair: pair[0])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        theirs, optimum = cpu_timed(
            lambda: problem.solve(cp.CLARABEL, tol_gap_rel=1e-6)
        )
    print(
        f"{name:26}{ours:9.3f}{theirs:10.2f}{theirs / ours:8.0f}"
        f"{f.objective / optimum - 1:13.0e}",
        flush=True,
    )


def discretization():
    """Print the largest relative error of G(0, .) on [-5, 5], against margin 512."""
    x, margins = np.linspace(-5, 5, 201), (16, 32, 64, 128)
    print(f"{'margin':8}" + "".join(f"{margin:>9}" for margin in margins))
    for p in 1.25, 1.5, 3, 6:
        best, *others = (
            PaleyWienerSpace(np.pi, p, margin=margin).section(0.0)(x)
            for margin in (512, *margins)
        )
        errors = [np.abs(other - best) / best[100] for other in others]
        print(f"p={p:<6}" + "".join(f"{e.max():9.0e}" for e in errors))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--discretization", action="store_true")
    parser.add_argument("--only", default="", help="run cases whose name holds this")
    arguments = parser.parse_args()
    if arguments.discretization:
        return discretization()
    print(f"{'data':26}{'ours (s)':>9}{'cvxpy (s)':>10}{'ratio':>8}{'objectives':>13}")
    rng = np.random.default_rng(0)
    for name, fit, problem in [*fourier_cases(rng), paley_wiener_case(rng)]:
        if arguments.only in name:
            compare(name, fit, problem)
    return None


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
