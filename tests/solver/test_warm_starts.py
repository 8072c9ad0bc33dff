"""A warm start finds its rows again among others, and knows when to learn anew."""

from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import make_friedman1
from sklearn.exceptions import ConvergenceWarning

from sklearn_rkbs import BanachKernelRidge, BanachSVC
from sklearn_rkbs._fit import choose

X, y = make_friedman1(900, n_features=5, noise=1, random_state=0)


def first_gap(model, *data):
    with pytest.warns(ConvergenceWarning):
        model.set_params(max_iter=0).fit(*data)
    return np.sum(model.dual_gap_)


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize(
    ("model", "targets"),
    [
        (BanachKernelRidge(1.0, kernel="rbf", gamma=1.0), y),
        (BanachSVC(C=1, kernel="rbf", gamma=1.0), np.digitize(y, [12, 17])),
    ],
)
def test_rows_are_found_again_after_some_come_and_go(model, targets, wide):
    A = sparse.hstack([X, sparse.csr_array((900, 2000))], format="csr") if wide else X
    model = clone(model).set_params(warm_start=True).fit(A[:400], targets[:400])
    data = A[403:1:-1], targets[403:1:-1]
    cold = clone(model).fit(*data)
    assert first_gap(model, *data) < 0.05 * first_gap(clone(model), *data)
    model.set_params(max_iter=-1).fit(*data)
    assert model.objective_ == pytest.approx(cold.objective_, rel=2e-4)


def keeps_measure(model, *data):
    with patch.object(
        choose, "learn_with_cycles", wraps=choose.learn_with_cycles
    ) as learn:
        model.fit(*data)
    return not learn.called


def test_a_learned_measure_is_kept_until_many_rows_have_changed():
    model = BanachKernelRidge(warm_start=True).fit(X[:200], y[:200])
    assert keeps_measure(model, X[:225], y[:225])
    cold = clone(model).fit(X[:225], y[:225])
    assert model.score(X[400:], y[400:]) > cold.score(X[400:], y[400:]) - 0.01
    assert not keeps_measure(model, X[:260], y[:260])


@pytest.mark.parametrize(
    "change", ["range", "level", "gap", "targets", "nothing", "rows"]
)
def test_only_more_rows_of_the_same_kind_keep_the_measure(change):
    frame = pd.DataFrame(X[:110, :2], columns=["a", "b"]).assign(c=["u", "v"] * 55)
    model = BanachKernelRidge(warm_start=True).fit(frame[:100], y[:100])
    edits = {"range": ("a", 2.0), "level": ("c", "t"), "gap": ("b", np.nan)}
    if change in edits:
        frame.loc[100:, edits[change][0]] = edits[change][1]
    rows = 100 if change == "nothing" else 110
    targets = y[:rows] + (change == "targets")
    assert keeps_measure(model, frame[:rows], targets) == (change == "rows")
