"""Objectives and certificates, checked against an independent solver."""

import itertools

import cvxpy as cp
import numpy as np
import pytest
from reference import (
    LOSSES,
    coefficients,
    component_features,
    least_objective,
    make_data,
    make_estimator,
    make_measure,
    outputs,
    total_loss,
)

from sklearn_rkbs import BanachKernelRidge
from sklearn_rkbs.regularizers import Ivanov, Power

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:cvxpy")

PS = [1, 1.1, 1.5, 2, 4]
KINDS = ["nodes", "bands"]
REGULARIZERS = ["squared", "linear", Power(3), Ivanov(1.5)]


def recomputed_objective(model, X, y, s, loss, kernel, phi):
    """Return the objective from the predictions, c and eta alone."""
    weights, features = component_features(kernel, X)
    c = coefficients(model, len(y))
    sizes = model.measure_.eta_ / weights * [np.linalg.norm(c @ F) for F in features]
    norm = (weights @ sizes**model.p_) ** (1 / model.p_)
    assert model.norm_ == pytest.approx(norm, rel=1e-6, abs=1e-12)
    fit = total_loss(loss, y, cp.Constant(outputs(model, X)), s).value
    return fit + model.alpha_ * phi(model.norm_)


@pytest.mark.parametrize("regularizer", REGULARIZERS, ids=str)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("p", PS)
@pytest.mark.parametrize("loss", LOSSES)
def test_objective_and_certificate(loss, p, kind, regularizer):
    X, y, s = make_data(loss)
    # The intercept alternates, so that it meets each level of every other factor.
    order = LOSSES.index(loss) + PS.index(p) + KINDS.index(kind)
    settings = {
        "kernel": make_measure(kind),
        "p": p,
        "regularizer": regularizer,
        "fit_intercept": bool((order + REGULARIZERS.index(regularizer)) % 2),
    }
    least = least_objective(X, y, s, loss=loss, alpha=0.4, **settings)
    phi = {"squared": np.square, "linear": float}.get(str(regularizer), regularizer)
    for tol in (1e-1, 1e-7):
        model = make_estimator(loss, 0.4, tol=tol, **settings).fit(X, y, s)
        objective = recomputed_objective(model, X, y, s, loss, settings["kernel"], phi)
        assert model.objective_ == pytest.approx(objective, rel=1e-9)
        assert 0 <= model.dual_gap_ <= tol * model.objective_
        # Clarabel itself is good to about 1e-7.
        assert model.objective_ - least <= model.dual_gap_ + 2e-7 * least
    assert model.objective_ == pytest.approx(least, rel=1e-6)


@pytest.mark.parametrize("kind", [*KINDS, "linear"])
@pytest.mark.parametrize("loss", LOSSES)
def test_a_tolerance_of_1e_10_is_reached(loss, kind):
    X, y, s = make_data(loss, n=40, seed=2)
    for p, regularizer in itertools.product(PS, ["squared", "linear"]):
        model = make_estimator(
            loss,
            0.3,
            kernel=make_measure(kind),
            p=p,
            regularizer=regularizer,
            tol=1e-10,
        ).fit(X, y, s)
        assert model.dual_gap_ <= 1e-10 * model.objective_


@pytest.mark.parametrize("p", PS)
@pytest.mark.parametrize("loss", ["squared_error", "hinge"])
def test_linear_norm_is_the_plain_p_norm(loss, p):
    X, y, s = make_data(loss)
    model = make_estimator(loss, 0.4, kernel="linear", p=p, tol=1e-8).fit(X + 5, y, s)
    least = least_objective(X, y, s, loss=loss, kernel="linear", p=p, alpha=0.4)
    assert model.objective_ == pytest.approx(least, rel=1e-6)
    assert model.norm_ == pytest.approx(np.linalg.norm(model.coef_[0], p))
    np.testing.assert_allclose(outputs(model, X), X @ model.coef_[0] + model.intercept_)


@pytest.mark.parametrize(
    ("regularizer", "phi"),
    [
        ("log", np.log1p),
        (Power(0.5), np.sqrt),
        (lambda t: min(t, 1.5), lambda t: np.minimum(t, 1.5)),
        (lambda t: t + np.sin(t), lambda t: t + np.sin(t)),
        (np.ceil, np.ceil),
    ],
    ids=["log", "root", "capped", "wavy", "steps"],
)
@pytest.mark.parametrize(("loss", "p"), [("squared_error", 1.5), ("hinge", 1)])
def test_nonconvex_regularizers_find_the_global_minimum(regularizer, phi, loss, p):
    X, y, s = make_data(loss)
    kernel = make_measure("nodes")
    radii = np.append(0, 2 ** np.arange(-2, 6.1, 0.5))
    losses = [
        least_objective(
            X, y, s, loss=loss, kernel=kernel, p=p, alpha=1, regularizer=ball
        )
        for ball in map(Ivanov, radii)
    ]
    for alpha in (1.0, 6.0, 40.0):
        model = make_estimator(loss, alpha, kernel=kernel, p=p, regularizer=regularizer)
        model.fit(X, y, s)
        on_grid = np.min(losses + alpha * phi(radii))
        assert model.objective_ <= on_grid * (1 + 1e-7) + model.dual_gap_
        fit = total_loss(loss, y, cp.Constant(outputs(model, X)), s).value
        assert model.objective_ == pytest.approx(fit + alpha * phi(model.norm_))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("p", PS)
def test_interpolation_has_the_least_norm(p, kind):
    X, y, _ = make_data("squared_error", n=10)
    kernel = make_measure(kind)
    weights, features = component_features(kernel, X)
    parts = [cp.Variable(F.shape[1]) for F in features]
    z = sum(w * F @ g for w, F, g in zip(weights, features, parts, strict=True))
    sizes = cp.multiply(weights ** (1 / p), cp.hstack([cp.norm(g) for g in parts]))
    least = cp.Problem(
        cp.Minimize(cp.pnorm(sizes, p)), [z + cp.Variable() == y]
    ).solve()

    model = BanachKernelRidge(0, kernel=kernel, p=p, tol=1e-8).fit(X, y)
    np.testing.assert_allclose(model.predict(X), y, atol=1e-7)
    assert model.norm_ == pytest.approx(least, rel=1e-6)
    assert model.objective_ == pytest.approx(least**2, rel=1e-6)


def test_a_slack_ball_gives_the_minimiser_of_least_norm():
    X, y, _ = make_data("squared_error", n=10)
    settings = {"kernel": make_measure("bands"), "p": 1.5}
    interpolant = BanachKernelRidge(0, **settings).fit(X, y)
    slack = BanachKernelRidge(1.0, regularizer=Ivanov(100.0), **settings).fit(X, y)
    assert slack.norm_ == pytest.approx(interpolant.norm_, rel=1e-3)
    np.testing.assert_allclose(
        slack.predict(X + 1), interpolant.predict(X + 1), atol=1e-2
    )
