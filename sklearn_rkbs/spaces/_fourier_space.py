"""The first example of Zhang and Zhang: Fourier transforms of L^p of a measure."""

from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from sklearn_rkbs._backend.arrays import Array, Vector
from sklearn_rkbs._checks import check_number, warn
from sklearn_rkbs.exceptions import RoughKernelError
from sklearn_rkbs.functionals import Functionals, Values, all_points
from sklearn_rkbs.measures._choice import MeasureChoice
from sklearn_rkbs.measures._derivatives import with_closed_form
from sklearn_rkbs.measures.discrete import DiscreteMeasure, FeatureMeasure, Nodes
from sklearn_rkbs.measures.fourier import Cauchy, FourierMeasure, Matern, Uniform
from sklearn_rkbs.measures.kernels import as_kernel
from sklearn_rkbs.measures.landmarks import Landmarks
from sklearn_rkbs.spaces._bands import BandDiscretization
from sklearn_rkbs.spaces._base import FunctionSpace
from sklearn_rkbs.spaces._discretization import (
    FeatureDiscretization,
    InputDiscretization,
    LandmarkDiscretization,
    NodeDiscretization,
)
from sklearn_rkbs.spaces._functions import FreeTerms, Function
from sklearn_rkbs.spaces.expansions import Expansion

# The count cannot follow the data, since functions of one space must be addable.
_DEFAULT_NODES = 1024
# Gauss-Legendre rules of this order integrate a few periods to rounding.
_PANEL_NODES = 16
# The nodes' kernel is compared at this many rows. Sampling noise alone stays well
# below this error, so a larger one means that the nodes alias.
_COMPARED_ROWS, _MOST_KERNEL_ERROR = 256, 0.15


class FourierSpace(FunctionSpace):
    """The functions ``mass^(2/p - 1) int u(t) exp(i x.t) dmu(t)``, with u's L^p norm.

    It is the space of the estimators with the same parameters, and takes points with
    any number of inputs.

    Parameters
    ----------
    kernel : str, measure or callable, default="rbf"
        As in the estimators, except ``"auto"`` and ``"precomputed"``.
    p : float, default=2.0
        The exponent of the norm, finite and at least 1.
    gamma : float, default=None
        As in the estimators. ``"sinc"`` needs it; else None is 1 / n_features.
    degree, coef0 : float, default=3 and 1
        For ``"poly"``.
    mass : float, default=1.0
        The total mass of the measure. It multiplies G by ``mass^(2/p)``.
    n_components : int or "auto", default="auto"
        The number of nodes of a named measure. ``"auto"`` is the exact kernel at p = 2
        and 1,024 nodes otherwise, whatever the data, so that functions can be added.
    random_state : int, RandomState instance or None, default=0
        Seeds the nodes on three or more inputs, once and for all.

    Notes
    -----
    A derivative is bounded when abs(t)^q has a finite mean under the measure, with
    1/p + 1/q = 1. That holds for ``"sinc"`` always, for ``"rbf"`` when p > 1, for
    ``Matern`` when 2 nu > q, and for ``"laplacian"`` never. Where it fails,
    ``"laplacian"`` and nu <= 1 raise an error. The smoother kernels only warn, since
    their nodes still pose a problem. A callable kernel is differenced numerically, and
    refused if it is rough.

    Complex targets give each signed frequency its own coefficient. Named measures are
    symmetric, so their real and complex functions mix. ``Nodes`` are taken as given:
    over the complex numbers, t does not bring -t with it.

    For a named measure :meth:`kernel` returns the closed form, while :meth:`section`
    uses the nodes. For ``"sinc"`` on a line they are Gauss-Legendre nodes, and the two
    agree to rounding.

    With several bands and p other than 2, the norm of a sum of functions is the least
    over all ways to split it among the bands, and no finite problem gives it. The space
    matches the sum at up to 992 further points until the least norm settles. The result
    is a lower bound, and there is a warning if it was still rising by 0.1%.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_rkbs.spaces import FourierSpace
    >>> space = FourierSpace("sinc", 1.5, gamma=np.pi, mass=2 * np.pi)
    >>> f = space.interpolate([0.0, 0.5, 2.0], [1.0, 2.0, 0.0])
    >>> round(space.semi_inner(f, space.section(0.5)), 4)
    2.0
    """

    def __init__(
        self,
        kernel: Any = "rbf",
        p: float = 2.0,
        *,
        gamma: float | None = None,
        degree: float = 3,
        coef0: float = 1,
        mass: float = 1.0,
        n_components: int | str = "auto",
        random_state: Any = 0,
    ) -> None:
        check_number(p, "p", at_least=1)
        check_number(mass, "mass", above=0)
        check_number(gamma, "gamma", above=0, words=[None])
        if not isinstance(random_state, int):
            random_state = int(check_random_state(random_state).randint(2**31 - 1))
        self.p, self.mass = float(p), float(mass)
        self._parameters = kernel, gamma, degree, coef0, n_components, random_state
        self._check_choice()

    def __repr__(self) -> str:
        kernel, gamma, _, _, count, _ = self._parameters
        shown = f"{kernel!r}" if isinstance(kernel, str) else type(kernel).__name__
        shown += f", {self.p:g}" + (f", gamma={gamma:g}" if gamma else "")
        shown += f", mass={self.mass:g}" * (self.mass != 1)
        return f"FourierSpace({shown}{f', n_components={count}' * (count != 'auto')})"

    def _discretization(
        self, n_features: int, is_complex: bool
    ) -> FeatureDiscretization | BandDiscretization:
        """Return the discretized space on this many inputs."""
        measure = self._measure(n_features)
        masses = measure.masses()
        active = np.flatnonzero(masses)
        shared = masses[active], self.p, self.mass ** (1 / self.p), n_features
        discretization: FeatureDiscretization | BandDiscretization
        if isinstance(measure, Nodes):
            nodes, named = measure.select(active), self._fourier(n_features) is not None
            discretization = NodeDiscretization(nodes, *shared, symmetric=named)
        elif isinstance(measure, Landmarks):
            discretization = LandmarkDiscretization(measure.select(active), *shared)
        elif isinstance(measure, FeatureMeasure):
            discretization = InputDiscretization(measure.select(active), *shared)
        else:
            given = [measure.kernels[k] for k in active.tolist()]
            kernels = [as_kernel(with_closed_form(kernel)) for kernel in given]
            discretization = BandDiscretization(kernels, measure.warp, *shared)
        return discretization.complexified() if is_complex else discretization

    def _discretization_for(
        self, groups: list[Functionals], is_complex: bool
    ) -> FeatureDiscretization | BandDiscretization:
        """Return the discretized space, after checking that it suits the data."""
        points = all_points(groups)
        discretization = self._discretization(points.shape[1], False)
        fourier = self._fourier(points.shape[1])
        derived = any(group.directions is not None for group in groups)
        if isinstance(discretization, BandDiscretization):
            if derived:
                discretization.check_smooth(points)
        elif fourier is not None:
            if derived:
                _check_moment(fourier, self.p)
            if self._choice.n_components == "auto":
                _check_resolution(fourier, discretization, points)
        return discretization.complexified() if is_complex else discretization

    def _refined(self) -> FourierSpace | None:
        """Return the space on twice as many fresh nodes, or None if this is exact."""
        choice = self._choice
        if self._fourier(1) is None or (self.p, choice.n_components) == (2, "auto"):
            return None
        count = _DEFAULT_NODES if choice.n_components == "auto" else choice.n_components
        return FourierSpace(
            choice.kernel,
            self.p,
            gamma=choice.gamma,
            mass=self.mass,
            n_components=2 * count,
            random_state=choice.random_state + 1,
        )

    @property
    def _choice(self) -> MeasureChoice:
        return MeasureChoice(*self._parameters)

    def _check_choice(self) -> None:
        choice = self._choice
        if choice.name in ("auto", "precomputed") or (
            choice.name == "sinc" and choice.gamma is None
        ):
            raise ValueError(
                f"A space has no data, which kernel={choice.name!r} needs. Give a "
                'fixed kernel, "sinc" with its gamma, or an estimator\'s measure_.'
            )
        shaped = (choice.degree, choice.coef0) != (3, 1)
        for name, idle in [
            ("gamma", choice.gamma and choice.name in (None, "linear")),
            ("degree or coef0", shaped and choice.name not in ("poly", "polynomial")),
            (
                "n_components",
                choice.n_components != "auto" and self._fourier(1) is None,
            ),
        ]:
            if idle:
                raise ValueError(f"{name} has no meaning with this kernel.")

    def _fourier(self, n_features: int) -> FourierMeasure | None:
        return self._choice.fourier(np.zeros((1, n_features)), np.ones(1))

    def _measure(self, n_features: int) -> Any:
        choice, fourier = self._choice, self._fourier(n_features)
        if fourier is None or choice.n_components != "auto" or self.p == 2:
            return choice.discretize(np.zeros((1, n_features)), np.ones(1), self.p)
        if isinstance(fourier, Uniform) and n_features == 1:
            return _gauss_nodes(fourier.gamma)
        return fourier.nodes(_DEFAULT_NODES, n_features, choice.random_state)

    def _kernel(self, left: Values, right: Values, is_complex: bool) -> Array:
        n_features = left.points.shape[1]
        fourier, factor = self._fourier(n_features), self.mass ** (2 / self.p)
        if fourier is not None and self._choice.n_components == "auto":
            fourier.bandwidths(n_features)
            matrix = factor * fourier.kernel(left.points[0])(left.points, right.points)
            return matrix.astype(complex if is_complex else float)
        discretization = self._discretization(n_features, is_complex)
        if isinstance(discretization, NodeDiscretization):
            A, B = (each._observe(discretization.features) for each in (left, right))
            return (A.conj() * discretization.weights[discretization.groups]) @ B.T
        dtype = complex if is_complex else float
        return np.array([right(self.section(x, dtype)) for x in left.points])


def to_function(
    functions: Expansion,
    index: int,
    *,
    measure: DiscreteMeasure,
    p: float,
    n_features: int,
    intercept: float,
    norm: float,
) -> Function:
    """Return a function of the expansion plus an intercept, in the measure's space."""
    space = FourierSpace(measure, p)
    discretization: Any = space._discretization(n_features, False)
    constant = FreeTerms(None, np.array([intercept]), np.ones(n_features))
    return Function(space, discretization.convert(functions, index, norm), [constant])


def _gauss_nodes(gamma: float) -> Nodes:
    """Return panels of Gauss-Legendre nodes, which give the sinc to rounding."""
    points, weights = np.polynomial.legendre.leggauss(_PANEL_NODES)
    panels = _DEFAULT_NODES // _PANEL_NODES
    frequencies = (np.arange(panels)[:, None] + (1 + points) / 2) * (gamma / panels)
    return Nodes(frequencies.reshape(-1, 1), np.tile(weights, panels))


def _check_moment(fourier: FourierMeasure, p: float) -> None:
    """A derivative is bounded where |t|^q has a finite mean, whatever nodes suggest."""
    if isinstance(fourier, Uniform):
        return
    tail = 2 * fourier.nu if isinstance(fourier, Matern) else np.inf
    tail = 1.0 if isinstance(fourier, Cauchy) else tail
    if p > 1 and p / (p - 1) < tail:
        return
    if tail <= 2:
        raise RoughKernelError(
            '"laplacian"' if isinstance(fourier, Cauchy) else fourier
        )
    warn(
        f"At p={p:g} a derivative is bounded on the nodes but not on the measure that "
        "they stand for, so the fit depends on n_components. Use a larger p, or a "
        "smoother kernel.",
    )


def _check_resolution(
    fourier: FourierMeasure, discretization: FeatureDiscretization, X: Vector
) -> None:
    """Warn if the nodes do not give the kernel across the span of the data."""
    X = X[:: -(-len(X) // _COMPARED_ROWS)]
    shifts = X - X[X[:, 0].argmin()]
    cosines = discretization.measure.features(shifts)[:, : len(discretization.weights)]
    exact = fourier.kernel()(shifts, np.zeros_like(X[:1]))[:, 0]
    error = np.abs(cosines @ discretization.weights - exact).max()
    if error > _MOST_KERNEL_ERROR:
        warn(
            f"{len(discretization.weights)} nodes are too few for the span of this "
            f"data: their kernel is off by {error:.2f}. Raise n_components.",
        )
