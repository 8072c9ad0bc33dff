"""What every public space offers."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sklearn_rkbs._backend.arrays import Array
from sklearn_rkbs._checks import check_choice, check_number
from sklearn_rkbs._solver import Options
from sklearn_rkbs.functionals import Functionals, Values, as_groups
from sklearn_rkbs.regularizers import as_regularizer
from sklearn_rkbs.spaces._discretization import (
    Discretization,
    Series,
    in_one_field,
    same_parameters,
)
from sklearn_rkbs.spaces._fitting import FittedFunction, Request, minimizer
from sklearn_rkbs.spaces._functions import (
    DualElement,
    Function,
    check_owns,
    check_width,
    series_of,
)
from sklearn_rkbs.spaces._observations import Observations, joined


class FunctionSpace(ABC):
    """A reproducing kernel Banach space. Equation numbers are Zhang and Zhang's."""

    def _discretization_for(
        self, groups: list[Functionals], is_complex: bool
    ) -> Discretization:
        """Return the discretized space, after checking that it suits the data."""
        return self._discretization(groups[0].points.shape[1], is_complex)

    @abstractmethod
    def _discretization(self, n_features: int, is_complex: bool) -> Discretization:
        """Return the discretized space on this many inputs."""

    @abstractmethod
    def _refined(self) -> FunctionSpace | None:
        """Return the space on twice as many fresh nodes, or None if this is exact."""

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and same_parameters(vars(self), vars(other))

    def __hash__(self) -> int:
        return hash(type(self))

    def interpolate(
        self,
        data: Any,
        targets: Any,
        *,
        fit_intercept: bool = False,
        unpenalized: Any = None,
        prior: Any = None,
        tol: float = 1e-6,
        max_iter: int = -1,
    ) -> FittedFunction:
        """Return the function of least norm that meets the data (Lemma 2).

        The parameters are those of :meth:`minimize`. Data that no function meets
        raises a ``ValueError`` that names the rows.
        """
        return self.minimize(
            data,
            targets,
            loss="exact",
            alpha=0,
            fit_intercept=fit_intercept,
            unpenalized=unpenalized,
            prior=prior,
            tol=tol,
            max_iter=max_iter,
        )

    def minimize(
        self,
        data: Any,
        targets: Any,
        *,
        loss: Any = "squared_error",
        alpha: float = 1.0,
        regularizer: Any = "squared",
        sample_weight: Any = None,
        epsilon: Any = None,
        quantile: Any = None,
        power: Any = None,
        fit_intercept: bool = False,
        unpenalized: Any = None,
        prior: Any = None,
        tol: float = 1e-6,
        max_iter: int = -1,
    ) -> FittedFunction:
        """Minimise ``sum_j s_j L(nu_j(f), y_j) + alpha * phi(||f - prior||)``.

        Parameters
        ----------
        data : array-like, Values, Derivatives, Averages or a list of them
            The observations nu_j, in groups. An array of shape (n, n_features) stands
            for the values there, and a vector for points on a line.
        targets : array-like of shape (n_observations,), or a list with one per group
            Real or complex, in the order of ``data``.
        loss : str, callable or a list with one per group, default="squared_error"
            A loss of ``BanachRegressor`` or ``BanachSVC``; ``"exact"`` for a
            constraint; or ``loss(predictions, targets)``, which must be elementwise,
            finite, nonnegative and convex in the predictions. With complex numbers it
            is applied to the modulus of the error.
        alpha : float, default=1.0
            The strength of the penalty. 0 with the squared error interpolates.
        regularizer : str, Power, Ivanov or callable, default="squared"
            phi, as in the estimators.
        sample_weight : array-like like ``targets``, default=None
            The nonnegative s_j.
        epsilon, quantile, power : float or a list with one per group, default=None
            As in ``BanachRegressor``; by default 0.1, 0.5 and 1.5.
        fit_intercept : bool, default=False
            Whether to add an unpenalised constant.
        unpenalized : callable or list of callables, default=None
            Further unpenalised terms. Each maps points of shape (n, n_features) to
            shape (n,) or (n, k). Their derivatives are taken by central differences.
        prior : Function or callable, default=None
            What f shrinks toward. A prior from outside the space is added to the
            result as an unpenalised term.
        tol : float, default=1e-6
            The fit stops once the duality gap is at most ``tol`` times the objective.
        max_iter : int, default=-1
            The most Newton steps; -1 for as many as bring progress.

        Returns
        -------
        f : FittedFunction
            The minimiser, with its certificate.
        """
        check_number(alpha, "alpha", at_least=0)
        check_number(tol, "tol", at_least=0)
        check_number(max_iter, "max_iter", at_least=-1, integer=True)
        check_choice(fit_intercept, "fit_intercept", (True, False))
        terms = [unpenalized] if callable(unpenalized) else list(unpenalized or [])
        if not all(map(callable, terms)) or not (prior is None or callable(prior)):
            raise TypeError("unpenalized terms and a prior must be functions of X.")
        parameters = {"epsilon": epsilon, "quantile": quantile, "power": power}
        checked = Observations.check(data, targets, sample_weight, loss, **parameters)
        phi, options = as_regularizer(regularizer), Options(tol, max_iter)
        if alpha == 0:
            checked = checked.made_exact()
            if not phi.scalable:
                raise ValueError("alpha=0 means interpolation, which Ivanov excludes.")
        request = Request(
            checked, phi, alpha, bool(fit_intercept), terms, prior, options
        )
        return minimizer(self, request)

    def norm(self, f: Function | DualElement) -> float:
        """Return the norm of a function, or of an element of the dual space."""
        if isinstance(f, DualElement):
            return float(self._represent(f)[1])
        return float(series_of(self, f)[0].norm())

    def semi_inner(self, f: Any, g: Any) -> complex:
        """Return [f, g], which is linear in f alone (equation 7).

        For two elements of the dual space it is that of equation 9.
        """
        if isinstance(f, DualElement):
            return f(self.inverse_dual(g))
        return self.dual(g)(f)

    def dual(self, f: Function) -> DualElement:
        """Return the dual element of f: the functional that takes g to [g, f]."""
        (series,) = series_of(self, f)
        return DualElement(self, [(series, np.ones(1))], series.n_features)

    def inverse_dual(self, functional: DualElement) -> Function:
        """Return the function whose dual element this is; at p = 1, one of them."""
        return Function(self, self._represent(functional)[0])

    def evaluation(self, data: Any, coef: ArrayLike | None = None) -> DualElement:
        """Return the functional sum_j coef_j nu_j, by default the plain sum.

        ``data`` is as in :meth:`minimize`, and ``coef`` as its targets.
        """
        groups = as_groups(data)
        sizes = [len(group) for group in groups]
        coef = joined(np.ones(sum(sizes)) if coef is None else coef, sizes, "coef")
        self._discretization_for(groups, False)
        terms = zip(groups, np.split(coef, np.cumsum(sizes)[:-1]), strict=True)
        return DualElement(self, list(terms), groups[0].points.shape[1])

    def section(self, x: ArrayLike, dtype: Any = float) -> Function:
        """Return G(x, .), for which f(x) = [f, G(x, .)] (equation 10).

        ``dtype=complex`` gives that of the complex space, which has other values only
        where given ``Nodes`` are not symmetric.
        """
        if np.ndim(x) > 1 and np.shape(x)[0] != 1:
            raise ValueError(f"A section is at one point, got shape {np.shape(x)}.")
        point = Values(np.reshape(x, (1, -1)))
        return self.inverse_dual(self.evaluation(point, np.ones(1, dtype)))

    def kernel(
        self, X: ArrayLike, Y: ArrayLike | None = None, dtype: Any = float
    ) -> Array:
        """Return the matrix of G(x, y), with a row for each x and a column for each y.

        Y is X by default, and ``dtype`` is as in :meth:`section`.
        """
        left, right = Values(X), Values(X if Y is None else Y)
        check_width(right.points.shape[1], left.points.shape[1])
        return self._kernel(left, right, np.issubdtype(dtype, np.complexfloating))

    @abstractmethod
    def _kernel(self, left: Values, right: Values, is_complex: bool) -> Array: ...

    def _represent(self, functional: DualElement) -> tuple[Series, float]:
        check_owns(self, functional, DualElement)
        is_complex = any(
            np.iscomplexobj(coef) or (isinstance(source, Series) and source.is_complex)
            for source, coef in functional._terms
        )
        terms = [
            (in_one_field([s], is_complex)[0] if isinstance(s, Series) else s, coef)
            for s, coef in functional._terms
        ]
        return self._discretization(functional._n_features, is_complex).represent(terms)
