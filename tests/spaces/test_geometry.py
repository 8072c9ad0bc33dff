"""The geometry of the public spaces. Equation numbers are Zhang and Zhang's."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special
from sklearn.gaussian_process.kernels import RBF, DotProduct

from sklearn_rkbs.functionals import Averages, Derivatives
from sklearn_rkbs.measures import Bands, Matern, Nodes
from sklearn_rkbs.spaces import FourierSpace, PaleyWienerSpace

SPACES = [
    *(FourierSpace("sinc", p, gamma=3.0, mass=6.0) for p in (1.2, 1.5, 2, 3, 6)),
    FourierSpace("rbf", 1.5, gamma=2.0, n_components=32),
    *(PaleyWienerSpace(2.0, p, margin=8) for p in (1.2, 1.5, 2, 3, 6)),
]
each_space = pytest.mark.parametrize("space", SPACES, ids=repr)
quick = settings(max_examples=5, deadline=None, derandomize=True, database=None)

points = st.integers(-50, 50).map(lambda k: k / 10)
reals = st.floats(0.1, 3) | st.floats(-3, -0.1)
scalars = reals | st.builds(complex, reals, reals)
recipes = st.dictionaries(points, scalars, min_size=1, max_size=3)


def build(space, recipe):
    return sum(factor * space.section(x) for x, factor in recipe.items())


@each_space
@quick
@given(recipes, recipes, recipes, scalars)
def test_axioms_of_the_semi_inner_product(space, first, second, third, alpha):
    f, g, h = (build(space, recipe) for recipe in (first, second, third))
    inner, norm = space.semi_inner, space.norm
    close = {"abs": 1e-9 * (norm(f) + norm(g)) * norm(h)}
    assert inner(f + g, h) == pytest.approx(inner(f, h) + inner(g, h), **close)
    assert inner(alpha * f, h) == pytest.approx(alpha * inner(f, h), **close)
    assert inner(f, alpha * h) == pytest.approx(np.conj(alpha) * inner(f, h), **close)
    assert inner(f, f) == pytest.approx(norm(f) ** 2, rel=1e-9)
    assert abs(inner(f, g)) <= norm(f) * norm(g) * (1 + 1e-9)
    assert norm(f + g) <= (norm(f) + norm(g)) * (1 + 1e-9)


def slope_of_norm(space, f, g):
    step = 1e-7 * space.norm(f) / space.norm(g)
    return (space.norm(f + step * g) - space.norm(f - step * g)) / (2 * step)


@each_space
@quick
@given(recipes, recipes)
def test_equations_7_to_9(space, first, second):
    f, g = build(space, first), build(space, second)
    inner, size = space.semi_inner(g, f), space.norm(f)
    close = {"abs": 1e-4 * size * space.norm(g)}
    assert size * slope_of_norm(space, f, g) == pytest.approx(inner.real, **close)
    f_star, g_star = space.dual(f), space.dual(g)
    assert f_star(g) == pytest.approx(inner)
    assert space.norm(f_star) == pytest.approx(size, rel=1e-6)
    assert space.norm(space.inverse_dual(f_star) - f) <= 1e-4 * size
    assert space.semi_inner(f_star, g_star) == pytest.approx(inner, **close)


@each_space
@quick
@given(recipes, points, points)
def test_equations_10_and_11(space, recipe, x, y):
    f, section = build(space, recipe), space.section(x)
    close = {"abs": 1e-5 * space.norm(f) * space.norm(section)}
    assert space.semi_inner(f, section) == pytest.approx(f(x)[0], **close)
    in_dual = space.semi_inner(space.dual(section), space.dual(f))
    assert in_dual == pytest.approx(f(x)[0], **close)
    assert space.semi_inner(section, space.section(y)) == pytest.approx(
        section(y)[0], abs=1e-5 * section(x)[0]
    )


@each_space
def test_the_dual_semi_inner_product_is_the_slope_of_the_dual_norm(space):
    nu = space.evaluation([[[0.3], [1.0]], Derivatives([2.0])], [1, -2j, 0.5])
    mu = space.evaluation(Averages([0.0, 2.0], [0, 0])) - space.dual(space.section(1))
    step = 1e-4 * mu
    slope = (space.norm(nu + step) - space.norm(nu - step)) / 2e-4
    assert slope * space.norm(nu) == pytest.approx(space.semi_inner(mu, nu).real, 1e-3)


@each_space
def test_a_minimiser_obeys_the_representer_theorem(space):
    data = [[[0.0], [1.5]], Derivatives([3.0])]
    f, g = space.minimize(data, [1, 2j, -1]), space.section(0.7)
    assert space.dual(f)(g) == pytest.approx(
        space.evaluation(data, f.dual_coef)(g), rel=1e-4
    )


@pytest.mark.parametrize("p", [1, 1.5, 2, 4])
def test_the_sinc_kernel_is_the_papers(p):
    space = FourierSpace("sinc", p, gamma=np.pi, mass=2 * np.pi)
    x, y = np.array([0.3, -7.0]), np.linspace(-40, 40, 100)
    lags = x[:, None] - y
    formula = 2 * np.sin(np.pi * lags) / lags / (2 * np.pi) ** ((p - 2) / p)
    assert_allclose(space.kernel(x, y), formula, atol=1e-12)
    assert_allclose([space.section(at)(y) for at in x], formula, atol=1e-11)


@pytest.mark.parametrize(
    "kernel",
    [
        Nodes([[1.0, 0.0], [2.0, -1.0], [0.0, 0.0]], [1, 2, 0]),
        Bands([RBF(0.5), DotProduct()], [1, 3]),
        "linear",
        "poly",
    ],
    ids=str,
)
@pytest.mark.parametrize("p", [1.05, 1.5, 12])
@pytest.mark.parametrize("dtype", [float, complex])
def test_every_kind_of_measure_reproduces(kernel, p, dtype):
    space, X = FourierSpace(kernel, p, mass=2.0), np.array([[0.5, 1.0], [-1.0, 0.2]])
    sections = [space.section(x, dtype) for x in X]
    inner = [[space.semi_inner(f, g) for g in sections] for f in sections]
    assert_allclose(inner, space.kernel(X, dtype=dtype), rtol=1e-9)


def test_given_nodes_are_signed_over_the_complex_numbers():
    G = FourierSpace(Nodes([[2.0]]), 3, mass=8.0).kernel([1.0], [1.5], dtype=complex)
    assert G[0, 0] == pytest.approx(4 * np.exp(1j))


@pytest.mark.parametrize("p", [1.5, 2, 3])
def test_the_norm_of_a_sum_on_bands_equals_a_spectral_integral(p):
    # For weights eta, the squared Hilbert norm is that of F^2 / sum_k eta_k S_k.
    lengths, t = np.array([[0.5], [1.5]]), np.linspace(-14, 14, 4001)
    space = FourierSpace(Bands([RBF(length) for length in lengths[:, 0]]), p)
    f, g = space.interpolate([0.0, 0.4], [1.0, -1.0]), space.interpolate([2.0], [3.0])
    x = np.linspace(-14, 16, 601)
    F = np.abs(np.exp(-1j * np.outer(t, x)) @ (f + g)(x)) * 0.05
    spectra = np.sqrt(2 * np.pi) * lengths * np.exp(-((lengths * t) ** 2) / 2)

    def norms(logit):
        eta = special.expit([logit, -logit])
        power = (F / (eta @ spectra)) ** 2 * spectra
        return 2 * eta * np.sqrt(integrate.trapezoid(power, t) / (2 * np.pi))

    best = optimize.minimize_scalar(
        lambda s: np.mean(norms(s) ** p) ** (1 / p), (-1, 1)
    )
    assert space.norm(f + g) == pytest.approx(best.fun, rel=1e-4)
    assert space.semi_inner(f + g, f + g) == pytest.approx(best.fun**2, rel=1e-3)
    assert space.norm(f + f) == pytest.approx(2 * space.norm(f), rel=1e-6)
    assert space.norm(f - f) < 1e-6


def integral_norm(f, tau, p):
    """Integrate 400 lobes a side finely, then sample lobes, then extend as c / x."""
    phases = (np.arange(50) + 0.37) / 50

    def lobes(starts):
        u = (starts[:, None] + phases).ravel()
        return np.mean(np.abs(f(u * np.pi / tau)).reshape(-1, 50) ** p, axis=1)

    far = np.geomspace(400, 4e6, 200).round()
    heights = lobes(far) + lobes(-1 - far)
    tails = integrate.trapezoid(heights, far) + heights[-1] * far[-1] / (p - 1)
    return ((lobes(np.arange(-400, 400)).sum() + tails) * np.pi / tau) ** (1 / p)


@pytest.mark.parametrize("p", [1.1, 1.5, 2, 3, 6])
def test_the_paley_wiener_norm_is_the_integral(p):
    space = PaleyWienerSpace(2.0, p)
    f = space.interpolate([-3.0, 0.0, 1.0, 4.2], [1.0, -1.0, 0.5, 2.0])
    for g in f, space.section(0.3) - 0.5j * f:
        assert space.norm(g) == pytest.approx(integral_norm(g, 2.0, p), rel=1e-3)


def test_the_paley_wiener_interpolant_at_2_is_the_sinc_interpolant():
    x, y, grid = np.array([-3, 0.2, 1, 4.2]), np.arange(4.0), np.linspace(-300, 300, 99)
    c = np.linalg.solve(np.sinc(2 / np.pi * (x[:, None] - x)), y)
    expected = np.sinc(2 / np.pi * (grid[:, None] - x)) @ c
    assert_allclose(
        PaleyWienerSpace(2.0, 2).interpolate(x, y)(grid), expected, atol=1e-6
    )
    near = PaleyWienerSpace(2.0, 2.001).interpolate(x, y)
    assert_allclose(
        near(x + 0.5), np.sinc(2 / np.pi * (x[:, None] + 0.5 - x)) @ c, atol=1e-2
    )


def test_paley_wiener_sections_decay_slowly_and_converge():
    spaces = [PaleyWienerSpace(np.pi, 3, margin=margin) for margin in (32, 64, 128)]
    errors = np.diff([space.kernel([0.0])[0, 0] for space in spaces])
    assert errors[0] / errors[1] == pytest.approx(2, rel=0.1)
    section = spaces[-1].section(0.0)
    near, far = (np.abs(section(k + np.linspace(-0.5, 0.5))).max() for k in (8, 32))
    assert np.log(far / near) / np.log(4) == pytest.approx(-2 / 3, abs=0.05)


def test_paley_wiener_functions_far_apart_can_be_combined():
    space = PaleyWienerSpace(np.pi, 1.5)
    f, g = space.section(0.25), space.section(500.25)
    assert space.norm(f + g) == pytest.approx(2 ** (2 / 3) * space.norm(f), rel=1e-3)
    assert_allclose(space.kernel([500.25], [499, 501]), [g([499, 501])], atol=1e-3)


@pytest.mark.parametrize(
    "kernel",
    [
        "rbf",
        "sinc",
        "poly",
        "linear",
        *(Matern([1.0, 2.0], nu) for nu in (1.5, 1.8, 2, 2.5, 3.3)),
        Nodes([[1.0, 2.0], [0.5, -1.0]]),
        RBF([1.0, 2.0]) * DotProduct(),
    ],
    ids=str,
)
def test_derivatives_are_limits_of_differences(kernel):
    space = FourierSpace(kernel, gamma=1.3 if kernel in ("rbf", "sinc") else None)
    rng, step = np.random.default_rng(0), 1e-4
    X, D, c = rng.normal(size=(4, 2)), rng.normal(size=(4, 2)), rng.normal(size=4)
    exact = space.evaluation([Derivatives(X, D), X], np.tile(c, 2))
    near = space.evaluation(
        [X + step * D, X - step * D, X], [c / (2 * step), -c / (2 * step), c]
    )
    f, g = space.inverse_dual(exact), space.inverse_dual(near)
    assert space.norm(exact) == pytest.approx(space.norm(near), rel=1e-3)
    assert_allclose(f(X + 1), g(X + 1), rtol=1e-5)
    differences = (f(X + step * D) - f(X - step * D)) / (2 * step)
    assert_allclose(np.vecdot(f.gradient(X), D), differences, rtol=1e-3)
