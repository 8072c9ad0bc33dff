"""Test functions of computer experiments. Each takes rows in the unit cube."""

import numpy as np
from scipy.stats import qmc


def branin(U):
    x, y = qmc.scale(U, [-5, 0], [10, 15]).T
    valley = y - 5.1 * (x / (2 * np.pi)) ** 2 + 5 * x / np.pi - 6
    return valley**2 + (10 - 10 / (8 * np.pi)) * np.cos(x) + 10


def borehole(U):
    """The flow of water through a borehole between two aquifers."""
    rw, r, tu, hu, tl, hl, length, kw = qmc.scale(
        U,
        [0.05, 100, 63_070, 990, 63.1, 700, 1120, 9855],
        [0.15, 50_000, 115_600, 1110, 116, 820, 1680, 12_045],
    ).T
    resistance = np.log(r / rw) * (1 / tu + 1 / tl) + 2 * length / (rw**2 * kw)
    return 2 * np.pi * (hu - hl) / resistance


def ishigami(U):
    x, y, z = 2 * np.pi * (U.T - 0.5)
    return np.sin(x) + 7 * np.sin(y) ** 2 + z**4 * np.sin(x) / 10


def friedman(U):
    """Only the first five inputs have an effect."""
    a, b, c, d, e = U.T[:5]
    return 10 * np.sin(np.pi * a * b) + 5 * (2 * c - 1) ** 2 + 10 * d + 5 * e


def _wells(U, steepness, centres):
    squares = steepness * (U[:, None] - np.divide(centres, 1e4)) ** 2
    return -np.exp(-squares.sum(axis=2)) @ [1, 1.2, 3, 3.2]


def hartmann3(U):
    centres = [
        [3689, 1170, 2673],
        [4699, 4387, 7470],
        [1091, 8732, 5547],
        [381, 5743, 8828],
    ]
    return _wells(U, [[3, 10, 30], [0.1, 10, 35]] * 2, centres)


def hartmann6(U):
    steepness = [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
    centres = [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
    return _wells(U, steepness, centres)


def camel(U):
    """The six-hump camel."""
    x, y = qmc.scale(U, [-2, -1], [2, 1]).T
    return 4 * x**2 - 2.1 * x**4 + x**6 / 3 + x * y - 4 * y**2 + 4 * y**4


def circuit(U):
    """The midpoint voltage of an output transformerless push-pull circuit."""
    b1, b2, f, c1, c2, gain = qmc.scale(
        U, [50, 25, 0.5, 1.2, 0.25, 50], [150, 70, 3, 2.5, 1.2, 300]
    ).T
    base, load = 12 * b2 / (b1 + b2), gain * (c2 + 9)
    return ((base + 0.74) * load + 11.35 * f + 0.74 * f * load / c1) / (load + f)


def piston(U):
    """The time of a piston's cycle."""
    mass, area, volume, spring, pressure, ambient, gas = qmc.scale(
        U,
        [30, 0.005, 0.002, 1000, 90_000, 290, 340],
        [60, 0.02, 0.01, 5000, 110_000, 296, 360],
    ).T
    force = pressure * area + 19.62 * mass - spring * volume / area
    work = pressure * volume * ambient / gas
    filled = area / (2 * spring) * (np.sqrt(force**2 + 4 * spring * work) - force)
    return 2 * np.pi * np.sqrt(mass / (spring + work * (area / filled) ** 2))


def sobol_g(U):
    """Sobol's g function, with a kink along each of its four inputs."""
    calm = np.array([0, 1, 4.5, 9])
    return np.prod((np.abs(4 * U - 2) + calm) / (1 + calm), axis=1)


def wing(U):
    """The weight of a light aircraft's wing."""
    area, fuel, aspect, sweep, pressure, taper, thickness, load, gross, paint = (
        qmc.scale(
            U,
            [150, 220, 6, -10, 16, 0.5, 0.08, 2.5, 1700, 0.025],
            [200, 300, 10, 10, 45, 1, 0.18, 6, 2500, 0.08],
        ).T
    )
    cosine = np.cos(np.radians(sweep))
    shape = (
        (aspect / cosine**2) ** 0.6 * taper**0.04 * (cosine / thickness / 100) ** 0.3
    )
    loads = fuel**0.0035 * pressure**0.006 * (load * gross) ** 0.49
    return 0.036 * area**0.758 * shape * loads + area * paint


def robot_arm(U):
    """How far an arm of four segments reaches."""
    angles = 2 * np.pi * np.cumsum(U[:, :4], axis=1)
    return np.abs(np.sum(U[:, 4:] * np.exp(1j * angles), axis=1))


def franke(U):
    x, y = 9 * U.T
    return (
        0.75 * np.exp(-((x - 2) ** 2 + (y - 2) ** 2) / 4)
        + 0.75 * np.exp(-((x + 1) ** 2) / 49 - (y + 1) / 10)
        + 0.5 * np.exp(-((x - 7) ** 2 + (y - 3) ** 2) / 4)
        - 0.2 * np.exp(-((x - 4) ** 2) - (y - 7) ** 2)
    )


def currin(U):
    x, y = U.T
    ratio = np.polyval([2300, 1900, 2092, 60], x) / np.polyval([100, 500, 4, 20], x)
    return -np.expm1(-0.5 / y) * ratio


def rosenbrock(U):
    X = 4 * U - 2
    return np.sum(100 * (X[:, 1:] - X[:, :-1] ** 2) ** 2 + (1 - X[:, :-1]) ** 2, axis=1)


def cone(U):
    """The distance from a point, with a kink there."""
    return np.linalg.norm(U - 0.4, axis=1)
