import cvxpy as cp
import numpy as np
import pytest
from numpy.linalg import norm
from numpy.testing import assert_allclose

from sklearn_rkbs.representer import (
    SubspaceMap,
    check_orthomonotone,
    check_regular,
    column_span,
    operator_span,
    reduce_problem,
    row_column_span,
    span,
)

RNG = np.random.default_rng(0)
Q, R = RNG.normal(size=(5, 5)), RNG.normal(size=(3, 3))
OFFSET = RNG.normal(size=5)
GROUPS = operator_span([np.diag([1, 1, 0, 0, 0]), np.diag([0, 0, 1, 1, 1])])
CYCLE = [np.roll(np.eye(4), k, axis=0) for k in range(4)]


def schatten(W, p):
    return norm(np.linalg.svd(W, compute_uv=False), p)


def two_sided(W):
    return norm(Q @ W) + norm(W @ R)


@pytest.mark.parametrize(
    ("subspace_map", "shape"),
    [
        (span(), 5),
        (span(), (3, 2)),
        (GROUPS, 5),
        (operator_span(CYCLE), 4),
        (column_span(), (5, 3)),
        (column_span(), (2, 4)),
        (span().shift(OFFSET), 5),
    ],
)
def test_regular_maps_are_accepted(subspace_map, shape):
    verdict = check_regular(subspace_map, shape)
    assert verdict
    assert "no proof" in str(verdict)


@pytest.mark.parametrize(
    ("subspace_map", "shape", "failed"),
    [
        (row_column_span(), (2, 2), "idempotence"),
        (row_column_span(), (5, 3), "idempotence"),
        (operator_span(CYCLE[:2]), 4, "idempotence"),
        (operator_span(CYCLE[1:2]), 4, "containment"),
        (SubspaceMap(lambda x: []), 4, "containment"),
        (SubspaceMap(lambda x: [x, x**3]), 8, "quasilinearity"),
    ],
)
def test_irregular_maps_are_rejected(subspace_map, shape, failed):
    verdict = check_regular(subspace_map, shape)
    assert not verdict
    assert verdict.failed == failed


@pytest.mark.parametrize(
    ("penalty", "subspace_map", "shape"),
    [
        (lambda w: np.log1p(norm(w)), span(), 5),
        (lambda w: 0.0 if norm(w) <= 1 else np.inf, span(), 5),
        (lambda w: norm(w[:2]) + norm(w[2:]), GROUPS, 5),
        (lambda W: schatten(W, 1), column_span(), (5, 3)),
        (lambda W: schatten(W @ R, 1.5), column_span(), (5, 3)),
        (lambda W: schatten(R.T @ W.T @ W @ R, 3), column_span(), (5, 3)),
        (np.linalg.matrix_rank, column_span(), (5, 3)),
        (two_sided, row_column_span(), (5, 3)),
        (lambda w: norm(w + OFFSET), span().shift(OFFSET), 5),
        (lambda w: norm(Q @ w), span().compose(Q), 5),
        (lambda w: max(norm(w), norm(Q @ w)), span() + span().compose(Q), 5),
    ],
)
def test_the_papers_penalties_are_orthomonotone(penalty, subspace_map, shape):
    assert check_orthomonotone(penalty, subspace_map, shape)


@pytest.mark.parametrize(
    ("penalty", "subspace_map", "shape"),
    [
        (lambda w: norm(w, 1), span(), 2),
        (lambda w: norm(w, 1), span(), 200),
        (lambda w: norm(w[:10]) + 5 * norm(w[10:]), span(), 260),
        (lambda w: 0.0 if norm(w, 1) <= 1 else np.inf, span(), 3),
        (lambda W: schatten(W, 1), span(), (5, 3)),
        (lambda w: norm(w + OFFSET), span(), 5),
        (two_sided, column_span(), (5, 3)),
    ],
)
def test_counterexamples_are_real(penalty, subspace_map, shape):
    verdict = check_orthomonotone(penalty, subspace_map, shape)
    x, y = verdict.counterexample["x"], verdict.counterexample["y"]
    assert penalty(x + y) < penalty(x)
    overlap = np.tensordot(subspace_map(x), y, axes=y.ndim)
    assert_allclose(overlap, 0, atol=1e-10 * norm(y))


def test_the_reduced_problem_has_the_same_minimum():
    rng = np.random.default_rng(1)
    data = np.array([np.outer(rng.normal(size=12), np.eye(3)[t % 3]) for t in range(5)])
    y = rng.normal(size=5)
    reduction = reduce_problem(column_span(), data)
    assert reduction.basis.shape == (15, 12, 3)

    def minimum(values, flat):
        trace_norm = cp.normNuc(cp.reshape(flat, (12, 3), order="C") @ R)
        objective = cp.Minimize(cp.sum_squares(values - y) + trace_norm)
        return cp.Problem(objective).solve(solver=cp.SCS, eps=1e-9)

    w, c = cp.Variable(36), cp.Variable(15)
    full = minimum(data.reshape(5, -1) @ w, w)
    reduced = minimum(reduction.design @ c, c @ reduction.basis.reshape(15, -1))
    assert reduced == pytest.approx(full, rel=1e-6)
    assert_allclose(reduction.expand(c.value).ravel(), w.value, atol=1e-3)


def test_example_4_3_has_no_representer_theorem():
    root = np.linalg.cholesky([[2, 1], [1, 2]])
    W = cp.Variable((2, 2))
    penalty = cp.norm(root.T @ W, "fro") + cp.norm(W @ root, "fro")
    cp.Problem(cp.Minimize(penalty), [W[0, 0] == 1]).solve(solver=cp.CLARABEL)
    assert_allclose(W.value, np.array([[7, -2], [-2, 1]]) / 7, atol=1e-4)

    observed = np.diag([1.0, 0.0])
    assert_allclose(row_column_span()(observed)[:, 1, 1], 0, atol=1e-12)
    with pytest.raises(ValueError, match="not regular"):
        reduce_problem(row_column_span(), [observed])


def test_a_map_that_fails_only_on_the_data_is_refused():
    point = np.array([1.0, 2.0, 3.0])
    faulty = SubspaceMap(lambda x: [x[::-1] if (x == point).all() else x])
    with pytest.raises(ValueError, match="on this data"):
        reduce_problem(faulty, [point])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: column_span()([1.0, 2.0]), "acts on matrices"),
        (lambda: span()([1.0, np.nan]), "NaN"),
        (lambda: GROUPS([1.0, 2.0]), "must have shape"),
        (lambda: SubspaceMap(lambda x: x)([1.0, 2.0]), "point's shape"),
        (lambda: check_regular(span(), (10**6, 10**6)), "entries"),
        (lambda: check_regular(span(), 3, n_trials=0), "n_trials"),
        (lambda: check_orthomonotone(lambda w: np.nan, span(), 3), "NaN"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
