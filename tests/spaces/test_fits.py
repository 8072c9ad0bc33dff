"""Fits in the public spaces, against cvxpy and closed forms."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process import kernels as gp

from sklearn_rkbs import BanachRegressor
from sklearn_rkbs._losses.custom import CallableLoss
from sklearn_rkbs.functionals import Averages, Derivatives
from sklearn_rkbs.measures import Bands, Matern, Nodes
from sklearn_rkbs.regularizers import Ivanov
from sklearn_rkbs.spaces import FourierSpace, PaleyWienerSpace

RNG = np.random.default_rng(0)
T, W = RNG.normal(0, 2, (40, 2)), RNG.dirichlet(np.full(40, 5))
X, Z, D, P = (RNG.uniform(-2, 2, (n, 2)) for n in (12, 6, 6, 15))
LABELS, SHARES = np.arange(15) % 5, RNG.uniform(0.5, 2, 15)
MIXING = (np.arange(5)[:, None] == LABELS) * SHARES
MIXING /= MIXING.sum(axis=1, keepdims=True)
DATA = {
    "values": (X, np.exp(1j * X @ T.T)),
    "derivatives": (Derivatives(Z, D), 1j * (D @ T.T) * np.exp(1j * Z @ T.T)),
    "averages": (Averages(P, LABELS, SHARES), MIXING @ np.exp(1j * P @ T.T)),
}
MIXED = [data for data, _ in DATA.values()]
DATA["mixed"] = MIXED, np.vstack([waves for _, waves in DATA.values()])
Y, Y_IMAG = RNG.normal(size=(2, 23))
LOSSES = {
    "squared_error": cp.sum_squares,
    "absolute_error": cp.sum,
    "huber": lambda e: cp.sum(cp.huber(e, 0.1)),
    "epsilon_insensitive": lambda e: cp.sum(cp.pos(e - 0.1)),
    "power": lambda e: cp.sum(cp.power(e, 1.5)),
}


def model(kind, p, mass=1.0):
    """Return the paper's complex observations of f_u, and its norm."""
    u, mu = cp.Variable(len(T), complex=True), mass * W
    z = mass ** ((2 - p) / p) * (DATA[kind][1] * mu) @ u
    return z, cp.pnorm(cp.multiply(mu ** (1 / p), cp.abs(u)), p)


def least(objective, constraints=()):
    return cp.Problem(cp.Minimize(objective), list(constraints)).solve(cp.CLARABEL)


def check(f, optimum):
    assert f.objective == pytest.approx(optimum, rel=5e-6)
    assert f.objective - f.dual_gap <= optimum * (1 + 2e-7)


@pytest.mark.parametrize("kind", DATA)
@pytest.mark.parametrize("p", [1, 1.5, 3])
def test_each_kind_of_data_matches_cvxpy(kind, p):
    space, (z, norm) = FourierSpace(Nodes(T, W), p, mass=3.0), model(kind, p, 3.0)
    data, y = DATA[kind][0], Y[: z.size]
    f = space.minimize(data, y, loss="huber", alpha=0.1, regularizer="linear")
    check(f, least(cp.sum(cp.huber(cp.real(z) - y, 0.1)) + 0.1 * norm))
    assert z.value.real == pytest.approx(observed(f, data), abs=5e-3)
    check(space.interpolate(data, y), least(norm, [cp.real(z) == y]) ** 2)


def observed(f, data):
    groups = data if isinstance(data, list) else [data]
    return np.concatenate([g(f) if callable(g) else f(g) for g in groups])


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("p", [1.5, 2])
def test_complex_targets_match_cvxpy(loss, p):
    y, b, (z, norm) = Y + 1j * Y_IMAG, cp.Variable(complex=True), model("mixed", p)
    space = FourierSpace(Nodes(T, W), p)
    f = space.minimize(MIXED, y, loss=loss, alpha=0.05, fit_intercept=True)
    offsets = np.repeat([1, 0, 1], [12, 6, 5]) * b
    check(f, least(LOSSES[loss](cp.abs(z + offsets - y)) + 0.05 * norm**2))
    assert_allclose(observed(f, MIXED), (z + offsets).value, atol=5e-3)
    assert f.characterization_residual() < 1e-2


def test_a_named_measure_has_both_signs_of_each_frequency():
    x = np.random.default_rng(1).uniform(0, 10, 15)
    space = FourierSpace("sinc", 1, gamma=2.0, n_components=10)
    f = space.interpolate(x, np.exp(-1.1j * x))
    assert_allclose(f([11.0, 12.0]), np.exp(-1.1j * np.array([11, 12])), atol=1e-3)
    assert space.norm(f) == pytest.approx(1, rel=1e-4)
    # The real and the imaginary part each need both signs.
    assert space.norm(space.interpolate(x, np.cos(1.1 * x))) == pytest.approx(1, 1e-4)


OWN_LOSSES = {
    "smooth": (
        lambda z, y: np.hypot(1, z - y) - 1,
        lambda e: cp.sum(cp.norm(cp.vstack([np.ones(23), e]), axis=0) - 1),
    ),
    "kinked": (
        lambda z, y: np.maximum(y - z, 3 * (z - y)),
        lambda e: cp.sum(cp.maximum(-e, 3 * e)),
    ),
    "steep": (
        lambda z, y: np.expm1(z - y) - (z - y),
        lambda e: cp.sum(cp.exp(e) - 1 - e),
    ),
    "both": (
        lambda z, y: np.abs(z - y) + (z - y) ** 2,
        lambda e: cp.norm1(e) + cp.sum_squares(e),
    ),
}


@pytest.mark.parametrize("name", OWN_LOSSES)
def test_own_loss_matches_cvxpy(name):
    (own, reference), (z, norm) = OWN_LOSSES[name], model("mixed", 1.5)
    f = FourierSpace(Nodes(T, W), 1.5).minimize(MIXED, Y, loss=own, alpha=0.2)
    check(f, least(reference(cp.real(z) - Y) + 0.2 * norm**2))


def test_an_own_loss_keeps_its_digits_under_an_offset():
    space, shared = FourierSpace(Nodes(T, W), 1.5), {"fit_intercept": True}
    own = space.minimize(X, 1e6 + Y[:12], loss=lambda z, y: abs(z - y), **shared)
    named = space.minimize(X, Y[:12], loss="absolute_error", **shared)
    assert own.objective == pytest.approx(named.objective, rel=2e-6)


@pytest.mark.parametrize("size", [1, 1e-2, 1e-4])
def test_the_conjugate_of_an_own_loss_survives_cancellation(size):
    errors = size * Y_IMAG
    loss = CallableLoss(Y, np.ones(23), OWN_LOSSES["smooth"][0], 1.0)
    assert abs(loss.gap(Y + errors, -errors / np.hypot(1, errors))) < 1e-13


@pytest.mark.parametrize(
    ("regularizer", "phi"), [("squared", cp.square), ("linear", cp.abs)]
)
def test_exact_rows_mix_with_two_losses(regularizer, phi):
    z, norm = model("mixed", 1.5)
    e, weights = cp.real(z) - Y, np.arange(23.0) % 3 + (np.arange(23) > 11)
    f = FourierSpace(Nodes(T, W), 1.5).minimize(
        MIXED,
        np.split(Y, [12, 18]),
        loss=["squared_error", "exact", "quantile"],
        quantile=0.25,
        sample_weight=weights,
        alpha=0.3,
        regularizer=regularizer,
    )
    loss = weights[:12] @ e[:12] ** 2
    loss += weights[18:] @ cp.maximum(-0.25 * e[18:], 0.75 * e[18:])
    check(f, least(loss + 0.3 * phi(norm), [e[12:18] == 0]))
    assert_allclose(MIXED[1](f), Y[12:18], atol=1e-5)
    assert f.characterization_residual() < 1e-2


@pytest.mark.parametrize("loss", ["squared_error", "power"])
def test_prior_and_unpenalized_terms_match_cvxpy(loss):
    space, (z, norm), b = (
        FourierSpace(Nodes(T, W), 3),
        model("mixed", 3),
        cp.Variable(2),
    )
    prior = 2.0 * space.section([0.5, 0.0])
    terms = [lambda X: X[:, 0], lambda X: np.sin(X[:, 1])]
    f = space.minimize(MIXED, Y, loss=loss, unpenalized=terms, prior=prior)
    design = np.block(
        [
            [X[:, :1], np.sin(X[:, 1:])],
            [D[:, :1], D[:, 1:] * np.cos(Z[:, 1:])],
            [MIXING @ P[:, :1], MIXING @ np.sin(P[:, 1:])],
        ]
    )
    fitted = cp.real(z) + design @ b + observed(prior, MIXED)
    check(f, least(LOSSES[loss](cp.abs(fitted - Y)) + norm**2))
    assert_allclose(f.unpenalized_coef, b.value, atol=2e-3)
    assert_allclose(observed(f, MIXED), fitted.value, atol=2e-3)
    assert space.norm(f - prior) == pytest.approx(norm.value, rel=2e-3)


def test_a_strong_penalty_leaves_a_prior_from_outside_the_space():
    f = FourierSpace("rbf", 1.5).minimize(X, Y[:12], alpha=1e9, prior=lambda X: X[:, 0])
    assert_allclose(f(P), P[:, 0], atol=1e-6)


def test_a_polynomial_trend_in_years_is_recovered():
    years = np.arange(1990.0, 2020)
    f = FourierSpace("rbf", gamma=0.1).minimize(
        years,
        (years - 2000) ** 2,
        fit_intercept=True,
        unpenalized=lambda X: X ** [1, 2],
    )
    assert f(2050.0) == pytest.approx(2500, rel=1e-6)


@pytest.mark.parametrize("y", [Y, Y + 1j * Y_IMAG], ids=["real", "complex"])
def test_bands_match_cvxpy_on_features_of_their_kernels(y):
    def band(columns):
        return lambda A, B: np.cos((A[:, None] - B) @ T[columns].T).sum(axis=2)

    parts, waves = [slice(0, 10), slice(10, 40)], DATA["mixed"][1]
    f = FourierSpace(Bands([band(part) for part in parts]), 1.5, mass=2.0).minimize(
        MIXED, y, alpha=0.5
    )
    features = [np.hstack([waves[:, k].real, waves[:, k].imag]) for k in parts]
    u = [cp.Variable(F.shape[1], complex=True) for F in features]
    z = 2 ** (1 / 3) * (features[0] @ u[0] + features[1] @ u[1])
    norm = cp.pnorm(cp.hstack([cp.norm(v) for v in u]), 1.5)
    check(f, least(cp.sum_squares(z - y) + 0.5 * norm**2))
    assert_allclose(observed(f, MIXED), z.value, atol=2e-3)


@pytest.mark.parametrize("p", [1.25, 4])
def test_paley_wiener_matches_cvxpy(p):
    space = PaleyWienerSpace(2.0, p, margin=8, oversampling=16)
    x, slopes = X[:, 0], Derivatives(Z[:, 0])
    f = space.minimize([x, slopes], Y[:18], loss="huber", alpha=0.1)

    def sincs(x):
        return np.sinc(2 * x[:, None] / np.pi - np.arange(-16, 17))

    grid = (np.arange(-24 * 16, 24 * 16) + 0.5) * np.pi / 32
    rows = np.vstack([sincs(x), (sincs(Z[:, 0] + 1e-6) - sincs(Z[:, 0] - 1e-6)) / 2e-6])
    # Beyond the grid, one node at each crest stands for its lobe.
    crests = (np.arange(24, 400) + 0.5) * np.pi / 2
    lobe = np.mean(np.sin(np.linspace(0, np.pi, 9999)) ** p) * np.pi / 2
    lobes = lobe * np.append(np.ones(375), 1 + 400 / (p - 1))  # Then f is c / x.
    nodes = np.vstack(
        [
            (np.pi / 32) ** (1 / p) * sincs(grid),
            np.tile(lobes ** (1 / p), 2)[:, None] * sincs(np.append(crests, -crests)),
        ]
    )
    b = cp.Variable(33)
    optimum = least(
        cp.sum(cp.huber(rows @ b - Y[:18], 0.1)) + 0.1 * cp.pnorm(nodes @ b, p) ** 2
    )
    assert f.objective == pytest.approx(optimum, rel=5e-5)


def test_the_layer_gives_the_estimators_function():
    shared = {"gamma": 0.7, "n_components": 64}
    fit = {"loss": "huber", "epsilon": 0.3, "alpha": 0.2, "tol": 1e-9}
    estimator = BanachRegressor(kernel="rbf", p=1.5, **shared, **fit).fit(X, Y[:12])
    space = FourierSpace("rbf", 1.5, **shared)
    f = space.minimize(X, Y[:12], fit_intercept=True, **fit)
    assert_allclose(f(P), estimator.predict(P), atol=1e-4)
    assert space.norm(f) == pytest.approx(estimator.norm_, rel=1e-4)


@pytest.mark.parametrize(
    "space", [FourierSpace("sinc", 1.5, gamma=3.0), PaleyWienerSpace(3.0, 3)], ids=repr
)
def test_contradictions_name_their_rows(space):
    with pytest.raises(ValueError, match=r"rows 1, 3, 4 conflict"):
        space.interpolate([0.0, 1.0, 2.5, 1.0, 1.0], [0, 1, 2, 1, 3 + 0j])
    data = [[[0.0], [2.0], [4.0]], Averages([0.0, 4.0], [0, 0])]
    with pytest.raises(ValueError, match=r"rows 0, 2, 3 conflict"):
        space.interpolate(data, [1.0, 5.0, 3.0, 0.0])
    with pytest.raises(ValueError, match=r"rows 3, 5 conflict"):
        space.minimize(
            [data[0], Derivatives([1.0, 2.0, 1.0])],
            np.arange(6.0),
            loss=["huber", "exact"],
        )
    assert_allclose(space.interpolate(data, [1, 5, 3, 2])([0, 2, 4]), [1, 5, 3], 1e-5)


@pytest.mark.parametrize(
    ("kernel", "p"),
    [
        ("laplacian", 1.5),
        ("laplacian", 2),
        (Matern(nu=0.5), 3),
        (Matern(nu=1), 2),
        (Bands([gp.RBF(), gp.Matern(nu=0.5)]), 1.5),
        (2 * gp.Matern(nu=0.5), 2),
        (2 * gp.Matern(nu=1.0), 2),
    ],
)
def test_a_rough_kernel_refuses_derivatives(kernel, p):
    with pytest.raises(ValueError, match="not smooth enough"):
        FourierSpace(kernel, p).interpolate(MIXED, Y)


@pytest.mark.parametrize(
    "space",
    [FourierSpace("rbf", 1.5), *(PaleyWienerSpace(3, p, margin=8) for p in (1.3, 6))],
    ids=repr,
)
def test_dense_samples_of_a_smooth_function_are_interpolated(space):
    x = np.linspace(0, 10, 60)
    assert_allclose(
        space.interpolate(x, np.sin(x))(x + 0.01), np.sin(x + 0.01), atol=1e-4
    )
    with pytest.raises(ValueError, match="working precision"):
        space.interpolate(x, np.resize(Y, 60))


@pytest.mark.parametrize("p", [1.05, 20])
def test_paley_wiener_is_certified_at_extreme_powers(p):
    f = PaleyWienerSpace(3, p, margin=8).minimize(3 * X[:, 0], Y[:12])
    assert f.dual_gap <= 1e-6 * f.objective


def test_exact_rows_within_a_ball():
    space, x, y = FourierSpace("rbf", 1.5, n_components=64), [0.0, 1.0], [1.0, -1.0]
    least = space.norm(space.interpolate(x, y))
    f = space.minimize(x, y, loss="exact", regularizer=Ivanov(2 * least))
    assert_allclose(f(x), y, atol=1e-5)
    with pytest.raises(ValueError, match="within the bound on the norm"):
        space.minimize(x, y, loss="exact", regularizer=Ivanov(least / 2))


def test_a_high_power_is_not_taken_for_a_conflict():
    space = FourierSpace(Nodes(T, W), 8)
    f = space.minimize(MIXED, Y, loss=["huber", "exact", "exact"], alpha=1e-3)
    assert_allclose(observed(f, MIXED[1:]), Y[12:], atol=1e-5)


def test_the_nodes_warn_where_they_mislead():
    with pytest.warns(UserWarning, match="bounded on the nodes"):
        FourierSpace(Matern(nu=1.25), 1.5).minimize(MIXED, Y)
    with pytest.warns(UserWarning, match="too few for the span"):
        FourierSpace("sinc", 1.5, gamma=3.0).minimize(
            np.arange(0, 9e3, 45), np.ones(200)
        )


def test_the_residual_tells_a_minimiser_from_an_early_stop():
    space = FourierSpace(Nodes(T, W), 1.2)
    for regularizer in "squared", "linear", "log", Ivanov(1.0):
        f = space.minimize(MIXED, Y, regularizer=regularizer, tol=1e-10)
        assert f.characterization_residual() < 1e-4
    early = space.minimize(MIXED, Y, tol=0.5)
    assert early.characterization_residual() > 1e-2
    zero = space.minimize(MIXED, Y, alpha=1e3, regularizer="linear")
    assert (space.norm(zero), zero.characterization_residual()) == (0, 0)


@pytest.mark.parametrize(
    ("coarse", "fine"),
    [
        [FourierSpace("rbf", 1.5, n_components=m) for m in (32, 4096)],
        [PaleyWienerSpace(3.0, 3, margin=m) for m in (8, 128)],
    ],
    ids=["fourier", "paley-wiener"],
)
def test_the_discretization_error_is_about_the_true_one(coarse, fine):
    points, grid = (A[:, : 1 + isinstance(fine, FourierSpace)] for A in (X, P))
    f, g = (space.minimize(points, Y[:12], alpha=0.1) for space in (coarse, fine))
    error = np.sqrt(np.mean((f(grid) - g(grid)) ** 2)) / g(grid).std()
    assert error / 3 < f.discretization_error(grid) < 3 * error
    assert type(fine)().minimize(points, Y[:12]).discretization_error() == 0


def test_a_pickled_function_stays_in_its_space():
    space = FourierSpace(Bands([gp.RBF(0.5), gp.RBF(2.0)]), 1.5)
    f = space.minimize(MIXED, Y)
    loaded = pickle.loads(pickle.dumps(f))
    assert space.semi_inner(loaded, f) == pytest.approx(space.norm(f) ** 2)


SPACE = FourierSpace("rbf", 1.5, n_components=16)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"targets": Y[:5]}, "there are 23 observations"),
        ({"targets": [Y[:6], Y[6:18], Y[18:]]}, "groups of sizes"),
        ({"targets": Y * np.nan}, "NaN"),
        ({"data": [X, P[:11, :1]]}, "differ in their inputs"),
        ({"loss": ["huber", "exact"]}, "2 entries for 3 groups"),
        ({"loss": "cauchy"}, "loss must be one of"),
        ({"loss": "hinge"}, "targets of -1 and 1"),
        ({"loss": "quantile", "targets": Y + 1j}, "no meaning for complex"),
        ({"loss": OWN_LOSSES["kinked"][0], "targets": Y + 1j}, "must be even"),
        ({"loss": lambda z, y: np.log1p((z - y) ** 2)}, "must be convex"),
        ({"loss": lambda z, y: (z - y) ** 2 - 1}, "must be nonnegative"),
        ({"loss": lambda z, y: np.sum((z - y) ** 2)}, "the loss of each"),
        ({"loss": "huber", "alpha": 0}, "needs the squared error"),
        ({"epsilon": 0.5}, "epsilon has no effect"),
        ({"sample_weight": -Y}, "sample_weight must be nonnegative"),
        ({"unpenalized": lambda X: X[:2]}, "a finite row for each row"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        SPACE.minimize(**{"data": MIXED, "targets": Y, **arguments})


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: FourierSpace("auto"), "A space has no data"),
        (lambda: FourierSpace("sinc", 1.5), "with its gamma"),
        (lambda: FourierSpace("linear", gamma=1.0), "gamma has no meaning"),
        (lambda: FourierSpace("rbf", 0.5), "p must be"),
        (lambda: PaleyWienerSpace(1.0, 1), "p must be"),
        (lambda: PaleyWienerSpace(1.0, 3).section([0, 1]), "has one input"),
        (lambda: PaleyWienerSpace(1.0, 3).interpolate([0, 1e6], [0, 1]), "the limit"),
        (lambda: SPACE.section([0, 1])(np.ones((2, 3))), "has 2 inputs"),
        (lambda: SPACE.section(0) + FourierSpace().section(0), "belongs to"),
        (lambda: 1j * FourierSpace(Nodes(T)).section([0, 0]), "signed frequencies"),
        (lambda: Derivatives(Z), "need directions"),
        (lambda: Derivatives(Z, D[:3]), "directions must have shape"),
        (lambda: Averages(P, LABELS, SHARES * (LABELS > 0)), "have no weight"),
        (lambda: FourierSpace(lambda A, B: -A @ B.T).minimize(X, Y[:12]), "definite"),
    ],
)
def test_bad_objects_are_named(action, message):
    with pytest.raises(ValueError, match=message):
        action()
