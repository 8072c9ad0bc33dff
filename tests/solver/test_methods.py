"""The entry picks a method by the table, says which, and guards every caller."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklearn_rkbs._linalg import rows
from sklearn_rkbs._linalg.rows import RowMatrix
from sklearn_rkbs._losses import make_loss
from sklearn_rkbs._norms.components import FeatureComponents
from sklearn_rkbs._norms.sampled import SampledSpace
from sklearn_rkbs._solver import Options, Problem, Strength, dual, solve
from sklearn_rkbs._solver.methods import Method
from sklearn_rkbs.functionals import Values
from sklearn_rkbs.regularizers import Power
from sklearn_rkbs.spaces import FourierSpace


def linear_problem(loss, p, shape=(20, 30), scale=1.0):
    rng, (n, d) = np.random.default_rng(0), shape
    X = rng.normal(size=shape)
    y = np.sign(X[:, 0] + 0.5 * rng.normal(size=n))
    X[:, -1] *= scale
    space = SampledSpace.of(
        FeatureComponents(RowMatrix(X, d), np.arange(d)), np.ones(d), p
    )
    return Problem(space, make_loss(loss, y, np.ones(n)), np.ones((n, 1)))


@pytest.mark.parametrize(
    ("problem", "power", "alpha", "expected"),
    [
        (("log_loss", 1.5), 2, 1, [Method.DUAL, Method.DENSE_NEWTON]),
        (("squared_error", 1.5), 2, 1, [Method.DUAL, Method.NEWTON]),
        (("hinge", 2), 2, 1, [Method.KERNEL_ROWS]),
        (("hinge", 1.5), 2, 1, [Method.DUAL, Method.WORKING_SETS]),
        (("log_loss", 1), 2, 1, [Method.GROUP_NEWTON]),
        (("hinge", 1), 2, 1, [Method.INTERIOR_POINT]),
        (("hinge", 1), 1, 1, [Method.PATH_SEARCH, Method.INTERIOR_POINT]),
        (("log_loss", 2, (3000, 3)), 2, 1, [Method.DUAL, Method.FEATURE_SPACE]),
        (("huber", 2, (100, 3), 1e9), 2, 1, [Method.DUAL, Method.STIFF]),
        (("log_loss", 2), 1, 1, [Method.PATH_SEARCH, Method.DUAL]),
        (("hinge", 2), 2, 0, [Method.HARD_MARGIN, Method.KERNEL_ROWS]),
        (("squared_error", 2), 2, 0, [Method.INTERPOLATION, Method.DUAL]),
    ],
)
def test_the_solution_names_its_methods(problem, power, alpha, expected, monkeypatch):
    monkeypatch.setattr(rows, "MANY_ROWS", 2000)
    heard = []
    options = Options(report=lambda objective, gap, method: bool(heard.append(method)))
    found = solve(linear_problem(*problem), Power(power), Strength(alpha), options)
    assert found.status == "converged"
    assert found.method.startswith(", ".join(expected))
    assert heard[0] in found.method


def test_exact_rows_get_the_check_for_overflow():
    space = FourierSpace("rbf", 1.5, n_components=16)
    with (
        pytest.raises(ValueError, match="overflows float64"),
        np.errstate(over="ignore"),
    ):
        space.minimize(
            [Values([0.0, 1.0]), Values([2.0])],
            [[1e200, -1e200], [0.0]],
            loss=["squared_error", "exact"],
        )


def test_exact_rows_are_tried_again_after_a_stall(monkeypatch):
    minimize, strengths = dual.minimize, []

    def stall_once(problem, strength, options, start=None):
        strengths.append(strength)
        if len(strengths) > 1:
            return minimize(problem, strength, options, start)
        found = minimize(problem, strength, replace(options, max_iter=0), start)
        return replace(found, status="stalled")

    monkeypatch.setattr(dual, "minimize", stall_once)
    x, y = [0.0, 1.0, 2.5], [1.0, 0.0, 2.0]
    f = FourierSpace("rbf", 1.5, n_components=16).interpolate(x, y)
    assert strengths[1] > strengths[0] == strengths[-1]
    assert_allclose(f(x), y, atol=1e-5)
