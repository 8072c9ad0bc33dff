"""The functions of a space, and the elements of its dual."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Complex
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sklearn_rkbs._backend.arrays import Array, Vector
from sklearn_rkbs.functionals import Functionals, Values, check_points
from sklearn_rkbs.measures._derivatives import central_difference

if TYPE_CHECKING:
    from sklearn_rkbs.spaces._base import FunctionSpace


class Series(ABC):
    """The coefficients of a member of a discretized space."""

    n_features: int
    is_complex: bool

    @abstractmethod
    def probe(self, X: Vector, directions: Vector | None) -> Array:
        """Return the values at X, or the derivatives along the directions."""

    @abstractmethod
    def norm(self) -> float:
        """Return the norm."""

    @abstractmethod
    def scaled(self, factor: complex) -> Self:
        """Return a multiple. The factor is real unless the series is complex."""

    @abstractmethod
    def plus(self, other: Self) -> Self:
        """Return the sum with a series over the same field."""

    @abstractmethod
    def complexified(self) -> Self:
        """Return the same function as a member of the complex space."""

    @abstractmethod
    def semi_inner(self, other: Self) -> complex:
        """Return [self, other], for a series over the same field."""


def in_one_field(series: Sequence[Series], is_complex: bool = False) -> list[Series]:
    """Return series that are all complex if any is, or if that is asked for."""
    if is_complex or any(s.is_complex for s in series):
        return [s if s.is_complex else s.complexified() for s in series]
    return list(series)


@dataclass(frozen=True, eq=False)
class FreeTerms:
    """The function ``basis(X) @ coef``, outside the space. No basis is the constant."""

    basis: Callable[[Vector], ArrayLike] | None
    coef: Array
    #: For central differences, along each input.
    steps: Vector

    def columns(self, X: Vector, directions: Vector | None) -> Array:
        """Return the basis at X, or its derivatives along the directions."""
        if self.basis is None:
            return np.full((len(X), 1), float(directions is None))
        if directions is not None:
            return central_difference(
                lambda X: self.columns(X, None), X, directions, self.steps
            )
        columns = np.asarray(self.basis(X)) * 1.0
        if columns.shape[:1] != (len(X),) or not np.isfinite(columns).all():
            raise ValueError(
                "An unpenalized term or a prior must return a finite row for each row "
                f"of X: got shape {columns.shape} for {len(X)} rows."
            )
        return columns.reshape(len(X), -1)


class _Vector(ABC):
    """Arithmetic, from a sum and a multiple."""

    space: "FunctionSpace"
    # Makes a NumPy scalar on the left defer to __rmul__.
    __array_ufunc__ = None

    @abstractmethod
    def _plus(self, other: Any) -> Any: ...

    @abstractmethod
    def _times(self, factor: complex) -> Any: ...

    def __add__(self, other: Any) -> Any:
        if isinstance(other, int) and other == 0:  # What sum() starts from.
            return self
        return self._plus(other)

    def __mul__(self, factor: Any) -> Any:
        if not isinstance(factor, Complex):
            return NotImplemented
        number = complex(factor)
        if not np.isfinite(number):
            raise ValueError(f"Cannot multiply by {factor}.")
        return self._times(number if number.imag else number.real)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __neg__(self) -> Any:
        return self * -1.0

    def __truediv__(self, divisor: complex) -> Any:
        return self * (1 / divisor)


class Function(_Vector):
    """A function of a space, which a space makes.

    Call it on points. Functions of one space can be added, subtracted and multiplied
    by numbers. Unpenalised terms count in the values, but not in the norm or the
    semi-inner product.

    Attributes
    ----------
    space : FourierSpace or PaleyWienerSpace
        Where it lies.

    Examples
    --------
    >>> from sklearn_rkbs.spaces import FourierSpace
    >>> space = FourierSpace("rbf", 1.5, gamma=1.0)
    >>> f = 2.0 * space.section(0.0) - space.section(1.0)
    >>> f([0.0, 1.0]).round(3)
    array([ 1.632, -0.264])
    """

    def __init__(
        self, space: "FunctionSpace", series: Series, free: Sequence[FreeTerms] = ()
    ) -> None:
        self.space, self.series, self.free = space, series, list(free)

    def __repr__(self) -> str:
        field = "complex" if self.series.is_complex else "real"
        return f"<{field} {type(self).__name__} in {self.space!r}>"

    def __call__(self, X: ArrayLike) -> Array:
        """Return the values at points of shape (n, n_features), with shape (n,).

        A vector is points on a line, or one point of a function of several inputs.
        """
        return Values(self._points(X))(self)

    def gradient(self, X: ArrayLike) -> Array:
        """Return the gradient at each point, shape (n, n_features)."""
        values = Values(self._points(X))
        slopes = [
            values.observe(lambda X, _, axis=axis: self.probe(X, 0 * X + axis))  # type: ignore[misc]
            for axis in np.eye(self.series.n_features)
        ]
        return np.column_stack(slopes)

    def probe(self, X: Vector, directions: Vector | None) -> Array:
        """Return the values at checked points, or the derivatives along directions."""
        check_width(X.shape[1], self.series.n_features)
        terms = (term.columns(X, directions) @ term.coef for term in self.free)
        return sum(terms, start=self.series.probe(X, directions))

    def _points(self, X: ArrayLike) -> Vector:
        return check_points(np.atleast_2d(X) if self.series.n_features > 1 else X)

    def _plus(self, other: Any) -> "Function":
        if not isinstance(other, Function):
            return NotImplemented
        left, right = in_one_field(self.space.series_of(self, other))
        return Function(self.space, left.plus(right), self.free + other.free)

    def _times(self, factor: complex) -> "Function":
        (series,) = in_one_field([self.series], isinstance(factor, complex))
        free = [FreeTerms(t.basis, factor * t.coef, t.steps) for t in self.free]
        return Function(self.space, series.scaled(factor), free)


class DualElement(_Vector):
    """A bounded linear functional on a space, from ``dual`` or ``evaluation``.

    Call it on a function. Elements can be added, subtracted and multiplied by numbers.

    Attributes
    ----------
    space : FourierSpace or PaleyWienerSpace
        The space on which it acts.

    Examples
    --------
    >>> from sklearn_rkbs.spaces import FourierSpace
    >>> space = FourierSpace("rbf", 1.5, gamma=1.0)
    >>> difference = space.evaluation([0.0, 1.0], [1.0, -1.0])
    >>> round(difference(space.section(0.0)), 3)
    0.632
    """

    def __init__(
        self,
        space: "FunctionSpace",
        terms: Sequence[tuple[Functionals | Series, Array]],
        n_features: int,
    ) -> None:
        # Each term has coefficients for observations, or one for [., series].
        self.space, self.terms, self.n_features = space, list(terms), n_features

    def __repr__(self) -> str:
        return f"<DualElement of {self.space!r}>"

    def __call__(self, function: Function) -> complex:
        """Return the functional's value at the function."""
        (series,) = self.space.series_of(function)
        check_width(self.n_features, series.n_features)
        total = 0.0
        for source, coef in self.terms:
            if isinstance(source, Series):
                left, right = in_one_field([series, source])
                total += coef[0] * left.semi_inner(right)
            else:
                total += coef @ source.observe(series.probe)
        return np.asarray(total).item()

    def _plus(self, other: Any) -> "DualElement":
        if not isinstance(other, DualElement):
            return NotImplemented
        self.space.check_owns(other, DualElement)
        check_width(other.n_features, self.n_features)
        return DualElement(self.space, self.terms + other.terms, self.n_features)

    def _times(self, factor: complex) -> "DualElement":
        terms = [(source, factor * coef) for source, coef in self.terms]
        return DualElement(self.space, terms, self.n_features)


def check_width(given: int, expected: int) -> None:
    """Raise unless the numbers of inputs agree."""
    if given != expected:
        raise ValueError(f"The function has {expected} inputs, but got {given}.")
