"""The second example of Zhang and Zhang: band-limited functions under the L^p norm."""

import numpy as np

from sklearn_rkbs._backend.arrays import Array
from sklearn_rkbs._checks import check_number
from sklearn_rkbs.functionals import Functionals, Values
from sklearn_rkbs.spaces._base import FunctionSpace
from sklearn_rkbs.spaces._discretization import Discretization
from sklearn_rkbs.spaces._fourier_space import FourierSpace
from sklearn_rkbs.spaces._shannon import ShannonDiscretization


class PaleyWienerSpace(FunctionSpace):
    """Entire functions of exponential type ``tau``, with their L^p norm on the line.

    At p = 2 the space is exact. Otherwise a function is a finite Shannon series, with
    sincs ``pi / tau`` apart, and its norm is an integral over the whole line.

    Parameters
    ----------
    tau : float, default=pi
        The largest angular frequency.
    p : float, default=2.0
        The exponent of the norm, finite and above 1.
    margin : int, default=64
        The series goes on for between 1 and 3 times this many sincs on each side of
        the data. Norms of minimisers err in proportion to 1 / margin.
    oversampling : int, default=16
        The nodes of the integral between one sinc and the next. Its error falls as
        ``oversampling ** -(p + 1)``.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_rkbs.spaces import PaleyWienerSpace
    >>> space = PaleyWienerSpace(np.pi, 3)
    >>> f = space.interpolate([0.0, 0.5, 2.0], [1.0, 2.0, 0.0])
    >>> round(space.semi_inner(f, space.section(0.5)), 4)
    2.0
    """

    def __init__(
        self,
        tau: float = np.pi,
        p: float = 2.0,
        *,
        margin: int = 64,
        oversampling: int = 16,
    ) -> None:
        check_number(tau, "tau", above=0)
        check_number(p, "p", above=1)
        check_number(margin, "margin", at_least=1, integer=True)
        check_number(oversampling, "oversampling", at_least=2, below=1025, integer=True)
        self.tau, self.p = float(tau), float(p)
        self.margin, self.oversampling = int(margin), int(oversampling)

    def __repr__(self) -> str:
        return (
            f"PaleyWienerSpace({self.tau:g}, {self.p:g}, margin={self.margin}, "
            f"oversampling={self.oversampling})"
        )

    def discretization(self, n_features: int, is_complex: bool) -> Discretization:
        """Return the discretized space, which has one input."""
        if n_features != 1:
            raise ValueError(
                f"A Paley-Wiener function has one input, but X has {n_features}."
            )
        if self.p == 2:
            exact = FourierSpace("sinc", 2, gamma=self.tau, mass=self.tau / np.pi)
            return exact.discretization(1, is_complex)
        return ShannonDiscretization(
            self.tau, self.p, self.margin, self.oversampling, is_complex
        )

    def discretization_for(
        self, groups: list[Functionals], is_complex: bool
    ) -> Discretization:
        """Return the discretized space, on which every functional is bounded."""
        return self.discretization(groups[0].points.shape[1], is_complex)

    def refined(self) -> "PaleyWienerSpace | None":
        """Return the space with twice the margin and the nodes; None at p = 2."""
        if self.p == 2:
            return None
        return PaleyWienerSpace(
            self.tau, self.p, margin=2 * self.margin, oversampling=2 * self.oversampling
        )

    def _kernel(self, left: Values, right: Values, is_complex: bool) -> Array:
        self.discretization_for([left], is_complex)
        # The space is invariant under shifts, so one section gives every entry.
        lags = right.points.T - left.points
        discretization = self.discretization(1, False)
        anchors = [Values([0.0]), Values([-np.abs(lags).max(), np.abs(lags).max()])]
        series = discretization.represent(
            [(anchors[0], np.ones(1)), (anchors[1], np.zeros(2))]
        )[0]
        values = Values(lags.ravel()).observe(series.probe).reshape(lags.shape)
        return values.astype(complex if is_complex else float)
