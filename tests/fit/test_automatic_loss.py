"""Which loss the classifiers take by default."""

import pytest
from models import assert_same, data_for, small_search
from sklearn.base import clone

from sklearn_rkbs import BanachSVC, BanachSVCCV, regularization_path, vanishing_alpha

X, Y = data_for(BanachSVC())


@pytest.mark.parametrize(
    ("model", "loss"),
    [
        (BanachSVC(), "log_loss"),
        (BanachSVC(0.5, gamma=None), "log_loss"),
        (BanachSVC(C=1), "hinge"),
        (BanachSVC(gamma=0.5), "hinge"),
        (BanachSVC(gamma="auto"), "hinge"),
        (BanachSVC(kernel="rbf"), "hinge"),
        (small_search(BanachSVCCV, scoring="neg_log_loss"), "log_loss"),
        (small_search(BanachSVCCV, gamma=0.5), "hinge"),
    ],
)
def test_the_log_loss_unless_the_call_is_one_for_svc(model, loss):
    assert hasattr(model, "predict_proba") == (loss == "log_loss")
    named = clone(model).set_params(loss=loss).fit(X, Y)
    assert model.fit(X, Y).loss_ == loss
    assert hasattr(model, "predict_proba") == (loss == "log_loss")
    assert_same(model.decision_function(X), named.decision_function(X))


def test_new_parameters_take_effect_at_the_next_fit():
    model = BanachSVC().fit(X, Y)
    scores, probabilities = model.decision_function(X), model.predict_proba(X)
    model.set_params(C=1)
    assert_same(model.decision_function(X), scores)
    assert_same(model.predict_proba(X), probabilities)
    assert not hasattr(model.fit(X, Y), "predict_proba")
    assert not hasattr(model.set_params(C=None), "predict_proba")
    assert hasattr(clone(model), "predict_proba")


@pytest.mark.parametrize(("C", "loss"), [(None, "log_loss"), (1, "hinge")])
def test_paths_keep_the_loss_of_the_estimator(C, loss):
    model = BanachSVC(C=C, regularizer="linear")
    (point,) = regularization_path(model, X, Y, alphas=[0.5])
    assert point.loss_ == clone(point).fit(X, Y).loss_ == loss
    named = BanachSVC(loss=loss, regularizer="linear")
    assert_same(vanishing_alpha(model, X, Y), vanishing_alpha(named, X, Y))
