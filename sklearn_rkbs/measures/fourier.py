"""Named Fourier measures: each has a closed-form kernel and a quadrature."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy import special
from scipy.stats import qmc
from sklearn.base import BaseEstimator

from sklearn_rkbs._backend.arrays import Vector
from sklearn_rkbs._checks import check_number, generator, warn
from sklearn_rkbs.measures import kernels
from sklearn_rkbs.measures.discrete import Nodes

# Beyond this many rows the nodes are halved, as a fit's cost grows with their square.
_FEW_ROWS = 8192
# On very wide input, the frequencies of an automatic count stay within 512 MiB.
_AUTOMATIC_ENTRIES = 2**26
# No count of nodes may need more than 2 GiB for its frequencies.
_MOST_ENTRIES = 2**28
# The bounds on an automatic count. Nodes on a line are cheap and all of use; in more
# dimensions a quadrature converges slowly, so it needs many to each radian.
_FEWEST_NODES, _MOST_ON_A_LINE = 256, 8192
_NODES_PER_RADIAN, _FEWEST_IN_SPACE, _MOST_IN_SPACE = 128, 1024, 4096
#: Where products are non-uniform FFTs, a long record may have so many nodes a row.
NODES_PER_ROW = 8
# Beyond this, independent draws are nearly orthogonal and Sobol points no better.
_SOBOL_DIMENSIONS = 1024
# Beyond this share of a heavy tail's nodes, the data resolves the gaps between them.
_BULK = 0.95
# Points keep this far from 0 and 1, where quantile functions are infinite.
_EDGE = 1e-12


class FourierMeasure(BaseEstimator, ABC):
    """A symmetric probability measure on frequencies. An instance is a ``kernel``.

    Examples
    --------
    A triangular density on one input:

    >>> from sklearn_rkbs import BanachKernelRidge
    >>> class Triangle(FourierMeasure):
    ...     def kernel(self, center=None):
    ...         return lambda X, Y: np.sinc((X - Y.T) / (2 * np.pi)) ** 2
    ...     def bandwidths(self, n_features):
    ...         return np.ones(n_features)
    ...     def _standard_nodes(self, count, n_features, random_state):
    ...         t = (np.arange(count) + 0.5) / count  # A node stands for t and -t.
    ...         return t[:, None], 1 - t
    >>> X = np.linspace(0, 20, 40)[:, None]
    >>> y = np.sin(X[:, 0] / 2)
    >>> exact = BanachKernelRidge(0.1, kernel=Triangle()).fit(X, y)
    >>> nodes = BanachKernelRidge(0.1, kernel=Triangle(), n_components=256).fit(X, y)
    >>> np.allclose(exact.predict(X), nodes.predict(X), atol=1e-3)
    True
    """

    #: How many typical frequencies wide the range is that nodes must resolve.
    _support_width = 8.0

    @abstractmethod
    def kernel(self, center: Vector | None = None) -> kernels.Kernel:
        """Return the Fourier transform, the reproducing kernel at p = 2."""

    @abstractmethod
    def bandwidths(self, n_features: int) -> Vector:
        """Return the typical frequency along each input."""

    @abstractmethod
    def _standard_nodes(
        self, count: int, n_features: int, random_state: Any
    ) -> tuple[Vector, Vector]:
        """Return frequencies and weights at a bandwidth of 1."""

    def nodes(self, count: int, n_features: int, random_state: Any = 0) -> Nodes:
        """Return a quadrature. A node stands for both t and -t."""
        frequencies, weights = self._standard_nodes(count, n_features, random_state)
        return Nodes(frequencies * self.bandwidths(n_features), weights / weights.sum())

    def limits(self, nodes: Nodes) -> Vector | None:
        """Return the half-widths of the box of frequencies that p = 1 may draw on.

        None, for a support that is no such box, keeps a fit on the nodes.
        """
        return None

    def node_count(self, spans: Vector, n_rows: int, transforms: bool = False) -> int:
        """Return enough nodes for this many rows, which range over these spans.

        ``transforms`` tells whether non-uniform FFTs can read the rows.
        """
        radians = float(self.bandwidths(len(spans)) @ spans)
        if len(spans) == 1:  # Several nodes to each cycle that the data can resolve.
            wanted = max(2 * self._support_width * radians, _FEWEST_NODES)
            long = min(math.ceil(wanted / 2), NODES_PER_ROW * n_rows) * transforms
            most = max(_MOST_ON_A_LINE, long)
        else:
            wanted = max(_NODES_PER_RADIAN * radians, _FEWEST_IN_SPACE)
            most = _MOST_IN_SPACE if n_rows <= _FEW_ROWS else _MOST_IN_SPACE // 2
            most = min(most, max(_AUTOMATIC_ENTRIES // len(spans), _FEWEST_NODES))
        count = min(2 ** math.ceil(math.log2(min(wanted, most))), most)
        if len(spans) == 1 and math.pi * count < radians:
            warn(
                f"The data spans {radians / math.tau:.0f} cycles of the measure's "
                f"frequencies, more than {count} nodes can tell apart. Lower the "
                "bandwidth, raise n_components, or use p=2.",
            )
        return count


class _Centred(FourierMeasure):
    """A measure with mass all around 0. Its support is cut where the nodes end."""

    #: The share of the nodes, along each input, that lie within the cut.
    _covered = 1.0

    def limits(self, nodes: Nodes) -> Vector:
        return np.quantile(np.abs(nodes.frequencies), self._covered, axis=0)


class _GammaMeasure(_Centred):
    def __init__(self, gamma: float = 1.0) -> None:
        self.gamma = gamma

    def bandwidths(self, n_features: int) -> Vector:
        return np.full(n_features, float(self.gamma))


class Normal(_GammaMeasure):
    """The measure of the kernel exp(-gamma |x - y|^2)."""

    def kernel(self, center: Vector | None = None) -> kernels.Kernel:
        return kernels.Gaussian(self.gamma**0.5, center)

    def bandwidths(self, n_features: int) -> Vector:
        return np.full(n_features, (2 * self.gamma) ** 0.5)

    def _standard_nodes(
        self, count: int, n_features: int, random_state: Any
    ) -> tuple[Vector, Vector]:
        # A fit needs the rare high frequencies too: draw from a wider Gaussian.
        widening = 1 + 4 / n_features
        normal = special.ndtri(_unit_points(count, n_features, random_state))
        logarithms = (1 - widening) / 2 * (normal * normal).sum(axis=1)
        return normal * widening**0.5, np.exp(logarithms - logarithms.max())


class Cauchy(_GammaMeasure):
    """The measure of the kernel exp(-gamma sum_i |x_i - y_i|)."""

    _support_width, _covered = 64.0, _BULK

    def kernel(self, center: Vector | None = None) -> kernels.Kernel:
        return kernels.Laplacian(self.gamma, center)

    def _standard_nodes(
        self, count: int, n_features: int, random_state: Any
    ) -> tuple[Vector, Vector]:
        points = _unit_points(count, n_features, random_state)
        return np.tan(np.pi * (points - 0.5)), np.ones(count)


class Uniform(_GammaMeasure):
    """The uniform measure on [-gamma, gamma]^d, whose kernel is a product of sincs."""

    _support_width = 1.0

    def kernel(self, center: Vector | None = None) -> kernels.Kernel:
        return kernels.Sinc(self.gamma, center)

    def limits(self, nodes: Nodes) -> Vector:
        return self.bandwidths(nodes.frequencies.shape[1])

    def _standard_nodes(
        self, count: int, n_features: int, random_state: Any
    ) -> tuple[Vector, Vector]:
        return 2 * _unit_points(count, n_features, random_state) - 1, np.ones(count)


class Matern(_Centred):
    """The Student t measure of the Matern kernel.

    Parameters
    ----------
    length_scale : float or array-like of shape (n_features,), default=1.0
        As in :class:`sklearn.gaussian_process.kernels.Matern`.
    nu : float, default=1.5
        The smoothness: positive, and infinite for the Gaussian kernel.

    Examples
    --------
    >>> from sklearn_rkbs.measures import Matern
    >>> Matern(length_scale=2.0, nu=2.5).nodes(64, n_features=3).frequencies.shape
    (64, 3)
    """

    _support_width, _covered = 32.0, _BULK

    def __init__(self, length_scale: Any = 1.0, nu: float = 1.5) -> None:
        self.length_scale = length_scale
        self.nu = nu

    def kernel(self, center: Vector | None = None) -> kernels.Kernel:
        scale = 1 / np.asarray(self.length_scale, dtype=np.float64)
        if self.nu == math.inf:
            return kernels.Gaussian(scale / 2**0.5, center)
        return kernels.MaternKernel(scale, center, nu=self.nu)

    def bandwidths(self, n_features: int) -> Vector:
        if self.nu != math.inf:
            check_number(self.nu, "nu", above=0)
        lengths = np.ravel(self.length_scale)
        for length in lengths:
            check_number(length, "length_scale", above=0)
        if len(lengths) not in (1, n_features):
            raise ValueError(
                f"length_scale has {len(lengths)} entries, but X has {n_features} "
                "features."
            )
        return np.ones(n_features) / lengths

    def _standard_nodes(
        self, count: int, n_features: int, random_state: Any
    ) -> tuple[Vector, Vector]:
        if self.nu == math.inf:
            return Normal()._standard_nodes(count, n_features, random_state)
        if n_features == 1:
            points = _unit_points(count, 1, random_state)
            return special.stdtrit(2 * self.nu, points), np.ones(count)
        points = _unit_points(count, n_features + 1, random_state)
        variances = self.nu / special.gammaincinv(self.nu, points[:, -1:])
        return special.ndtri(points[:, :-1]) * np.sqrt(variances), np.ones(count)


def _unit_points(count: int, dimension: int, random_state: Any) -> Vector:
    """Return evenly spaced points of the unit cube, to be mapped to frequencies.

    Their first coordinate is above 1/2, as t and -t are one node.
    The midpoint rule serves one dimension and a golden-ratio lattice two; neither
    reads ``random_state``. Scrambled Sobol points serve the rest.
    """
    if count * dimension > _MOST_ENTRIES:
        raise ValueError(
            f"{count} nodes in {dimension} dimensions would take "
            f"{count * dimension * 8 / 2**30:.1f} GiB. Lower n_components, or use p=2."
        )
    if dimension <= 2:
        steps = np.arange(count) + 0.5
        golden = steps * (5**0.5 - 1) / 2 % 1
        points = np.column_stack([steps / count, golden][:dimension])
    else:
        rng = generator(random_state)
        if dimension > _SOBOL_DIMENSIONS:
            points = rng.random((count, dimension))
        else:
            sobol = qmc.Sobol(dimension, rng=rng)
            points = sobol.random_base2(int(count - 1).bit_length())[:count]
    points[:, 0] = (1 + points[:, 0]) / 2
    return np.clip(points, _EDGE, 1 - _EDGE)
