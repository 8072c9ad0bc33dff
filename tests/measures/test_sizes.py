"""Too many nodes or landmarks are refused before any work is done."""

import numpy as np
import pytest
from models import CORE, SEARCHES, assert_same, data_for, outputs, small_search

from sklearn_rkbs import BanachKernelRidge
from sklearn_rkbs.measures import Matern, Nodes


@pytest.mark.parametrize("size", [10, 1000, 20_000])
@pytest.mark.parametrize("kernel", ["auto", "rbf", "sinc", Matern()])
@pytest.mark.parametrize("cls", CORE)
def test_on_any_number_of_rows(cls, kernel, size):
    model = cls(kernel=kernel, n_components=10**7)
    with pytest.raises(ValueError, match=f"on {size} rows .* Lower n_components"):
        model.fit(*data_for(model, size))


def test_given_nodes():
    model = BanachKernelRidge(kernel=Nodes(np.ones((200_000, 3))))
    with pytest.raises(ValueError, match="200000 nodes on 1000 rows"):
        model.fit(*data_for(model, 1000))


def test_landmarks_of_one_band_stop_at_its_rank():
    model = BanachKernelRidge(1.0, kernel="poly")
    X, y = data_for(model)
    exact = outputs(model.fit(X, y), X)
    assert_same(outputs(model.set_params(n_components=10**7).fit(X, y), X), exact, 1e-6)


@pytest.mark.parametrize("cls", SEARCHES)
def test_a_search_refuses_what_only_its_refit_could_not_hold(cls):
    # A split without rows would be refused too, had the search begun.
    model = small_search(cls, kernel="rbf", n_components=10_000, cv=[([], [])])
    with pytest.raises(ValueError, match="on 17000 rows"):
        model.fit(*data_for(model, 17_000))
