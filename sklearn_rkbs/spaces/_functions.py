"""The functions of a space, and the elements of its dual."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Complex
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sklearn_rkbs._backend.arrays import Array, Vector
from sklearn_rkbs.functionals import Derivatives, Values, check_points
from sklearn_rkbs.measures._chain_rule import central_difference
from sklearn_rkbs.spaces._discretization import Series, Terms, in_one_field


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

    #: A ``FunctionSpace``, whose module imports this one.
    space: Any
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
        self, space: Any, series: Series, free: Sequence[FreeTerms] = ()
    ) -> None:
        self.space, self._series, self._free = space, series, list(free)

    def __repr__(self) -> str:
        field = "complex" if self._series.is_complex else "real"
        return f"<{field} {type(self).__name__} in {self.space!r}>"

    def __call__(self, X: ArrayLike) -> Array:
        """Return the values at points of shape (n, n_features), with shape (n,).

        A vector is points on a line, or one point of a function of several inputs.
        """
        return Values(self._points(X))(self)

    def gradient(self, X: ArrayLike) -> Array:
        """Return the gradient at each point, shape (n, n_features)."""
        points = self._points(X)
        slopes = [
            Derivatives(points, axis)(self) for axis in np.eye(self._series.n_features)
        ]
        return np.column_stack(slopes)

    def _probe(self, X: Vector, directions: Vector | None) -> Array:
        """Return the values at checked points, or the derivatives along directions."""
        check_width(X.shape[1], self._series.n_features)
        terms = (term.columns(X, directions) @ term.coef for term in self._free)
        return sum(terms, start=self._series.probe(X, directions))

    def _points(self, X: ArrayLike) -> Vector:
        return check_points(np.atleast_2d(X) if self._series.n_features > 1 else X)

    def _plus(self, other: Any) -> Function:
        if not isinstance(other, Function):
            return NotImplemented
        left, right = in_one_field(series_of(self.space, self, other))
        return Function(self.space, left.plus(right), self._free + other._free)

    def _times(self, factor: complex) -> Function:
        (series,) = in_one_field([self._series], isinstance(factor, complex))
        free = [FreeTerms(t.basis, factor * t.coef, t.steps) for t in self._free]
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

    def __init__(self, space: Any, terms: Terms, n_features: int) -> None:
        # Each term has coefficients for observations, or one for [., series].
        self.space, self._terms, self._n_features = space, list(terms), n_features

    def __repr__(self) -> str:
        return f"<DualElement of {self.space!r}>"

    def __call__(self, function: Function) -> complex:
        """Return the functional's value at the function."""
        (series,) = series_of(self.space, function)
        check_width(self._n_features, series.n_features)
        total = 0.0
        for source, coef in self._terms:
            if isinstance(source, Series):
                left, right = in_one_field([series, source])
                total += coef[0] * left.semi_inner(right)
            else:
                total += coef @ source._observe(series.probe)
        return np.asarray(total).item()

    def _plus(self, other: Any) -> DualElement:
        if not isinstance(other, DualElement):
            return NotImplemented
        check_owns(self.space, other, DualElement)
        check_width(other._n_features, self._n_features)
        return DualElement(self.space, self._terms + other._terms, self._n_features)

    def _times(self, factor: complex) -> DualElement:
        terms = [(source, factor * coef) for source, coef in self._terms]
        return DualElement(self.space, terms, self._n_features)


def series_of(space: Any, *functions: Function) -> list[Series]:
    """Return the coefficients of functions, after checking that they lie in a space."""
    for f in functions:
        check_owns(space, f, Function)
        check_width(f._series.n_features, functions[0]._series.n_features)
    return [f._series for f in functions]


def check_owns(space: Any, item: Any, kind: type[_Vector]) -> None:
    """Raise unless this is a function, or a dual element, of the space."""
    if not isinstance(item, kind):
        raise TypeError(f"Expected a {kind.__name__} of the space, got {item!r}.")
    if item.space != space:
        name = kind.__name__
        raise ValueError(f"The {name} belongs to {item.space}, not to {space}.")


def check_width(given: int, expected: int) -> None:
    """Raise unless the numbers of inputs agree."""
    if given != expected:
        raise ValueError(f"The function has {expected} inputs, but got {given}.")
