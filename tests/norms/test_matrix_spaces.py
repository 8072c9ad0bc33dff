from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklearn_rkbs._norms.matrix.schatten import SemidefiniteSpace, schatten_space
from sklearn_rkbs._norms.matrix.space import Entries
from sklearn_rkbs._norms.matrix.two_sided import TwoSidedSpace
from sklearn_rkbs.matrix._triplets import Triplets


def products(d, k, size=25):
    rng = np.random.default_rng(0)
    left, right = rng.normal(size=(size, d)), rng.normal(size=(size, k))
    return Entries(left, right, np.arange(size), np.arange(size), (size, size))


def triplets(size=25):
    rng = np.random.default_rng(0)
    return Triplets(rng.normal(size=(12, 5)) / 2, rng.integers(12, size=(size, 3)))


POWERS = [1, 1.001, 1.1, 1.5, 2, 3, 100]
SPACES = [
    *(
        schatten_space(products(*shape), p)
        for p in POWERS
        for shape in [(6, 4), (3, 7)]
    ),
    *(SemidefiniteSpace(triplets(), p) for p in POWERS),
    TwoSidedSpace(products(3, 4), np.array([0.1, 1, 9]), np.array([0.01, 1, 2, 30])),
]


def element_at(space, a):
    return space.element(a, space.lift(a))


@pytest.mark.parametrize("space", SPACES)
def test_derivatives_match_differences(space):
    a, earlier, direction = np.random.default_rng(1).normal(size=(3, 25))
    space = element_at(space, earlier).loosened()
    element, step = element_at(space, a), 1e-6
    up, down = (element_at(space, a + h * direction) for h in (step, -step))
    slope = (up.energy - down.energy) / (2 * step)
    assert slope == pytest.approx(element.values @ direction, rel=1e-6)

    change = (up.values - down.values) / (2 * step)
    assert_allclose(element.curvature(False).multiply(direction), change, atol=1e-5)
    features = element.features(*space.observations.factors())
    assert_allclose(features @ (direction @ features), change, atol=1e-5)


@pytest.mark.parametrize("space", SPACES)
def test_sharpening_reaches_the_duality_map(space):
    a = np.random.default_rng(1).normal(size=25)
    for _ in range(40):
        element = element_at(space, a)
        assert a @ element.values <= element.norm * element.dual_norm * (1 + 1e-12)
        space = element.sharpened() or space
    assert element.norm == pytest.approx(element.dual_norm, rel=1e-8)
    assert a @ element.values == pytest.approx(element.dual_norm**2, rel=1e-8)


@pytest.mark.parametrize("size", [10, 500])
@pytest.mark.parametrize("identities", [(), ("left",), ("right",), ("left", "right")])
def test_entries_agree_with_their_factors(size, identities):
    rng = np.random.default_rng(0)
    left, right = rng.normal(size=(40, 5)), rng.normal(size=(30, 3))
    rows, columns = rng.integers(40, size=size), rng.integers(30, size=size)
    rows[1], columns[1] = rows[0], columns[0]
    entries = Entries(left, right, rows, columns, (40, 30))
    entries = replace(entries, **dict.fromkeys(identities))
    u, v = entries.factors()
    W, a = rng.normal(size=entries.shape), rng.normal(size=size)
    assert_allclose(entries.read(W), ((u @ W) * v).sum(axis=1))
    assert_allclose(entries.lift(a), (u.T * a) @ v)
