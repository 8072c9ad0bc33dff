"""Documentation of the parameters and attributes that the estimators share."""

import inspect
from collections.abc import Callable

_SECTIONS = {
    "alpha": """\
alpha : float, array-like or "auto", default="auto"
    The strength of the penalty; an array gives one for each problem. ``"auto"``
    picks a point on the regularization path from the data, the same point for
    every convex phi. 0 gives the least norm at a loss of 0, as in interpolation.""",
    "C": """\
C : float, default=None
    libsvm's spelling of the strength: ``alpha = 1 / (2 C)``. Give only one.
    ``np.inf`` is the hard margin, or for regression the hard tube. ``objective_`` is
    then the squared norm.""",
    "libsvm": """\
cache_size : float, default=200
    Has no effect. In libsvm it changes only the speed.
shrinking : bool, default=True
    Has no effect, like ``cache_size``.""",
    "space": """\
p : float or "auto", default="auto"
    The exponent of the norm, finite and at least 1. A small p favours few
    components, and 1 sets the rest to exactly 0. ``"auto"`` is 2 with a kernel that
    scikit-learn has, and with ``kernel="auto"`` above 2,000 rows, counted once for each
    target or other class, or with an automatic alpha on data without noise. Otherwise
    it is 1.5. A single band is the same at every p.
kernel : str, measure or callable, default="auto"
    ``"auto"`` learns bands from the training data; with a ``gamma`` it means
    ``"rbf"``. ``"rbf"``, ``"laplacian"``, ``"sinc"`` and
    :class:`~sklearn_rkbs.measures.Matern` are Fourier measures. ``"linear"`` has a
    component for each input. ``"poly"``, ``"chi2"``, ``"cosine"``,
    ``"precomputed"`` and a callable k(X, Y) on matrices are single bands.
    :class:`~sklearn_rkbs.measures.Nodes` and
    :class:`~sklearn_rkbs.measures.Bands` give the components themselves.
gamma : float, "scale", "auto" or None, default={gamma}
    As in scikit-learn, for ``"rbf"``, ``"laplacian"`` and ``"poly"``. For
    ``"sinc"`` the largest angular frequency. Unless it is a number, that is the
    Nyquist frequency of evenly spaced rows, and about three times that of their mean
    spacing if they fall at random. For ``"chi2"``, None is 1 and ``"scale"`` is 1 over
    the mean sum of a row.
degree : float, default=3
    The degree of ``"poly"``.
coef0 : float, default={coef0}
    The constant of ``"poly"``.
n_components : int or "auto", default="auto"
    The number of nodes of a Fourier measure, or of landmarks that bands share, at
    least one each. ``"auto"`` keeps a named kernel exact at p = 2, and otherwise
    takes more nodes as the bandwidth times the span of the data grows. It keeps
    bands exact up to 16,384 distinct rows. Dask input always has a finite rank.
regularizer : str, Power, Ivanov or callable, default="squared"
    phi: ``"squared"``, ``"linear"``, ``"log"``,
    :class:`~sklearn_rkbs.regularizers.Power`,
    :class:`~sklearn_rkbs.regularizers.Ivanov` or any nondecreasing function.""",
    "solver": """\
categorical_features : array-like of bool, int or str, or "from_dtype", \
default="from_dtype"
    Columns of numbers or text that are categories: a mask, positions or names. Columns
    of text or of a categorical type are so in any case. It needs the learned kernel.
fit_intercept : bool, default=True
    Whether to fit an unpenalised intercept.
tol : float, default=1e-4
    The fit stops once the duality gap is at most ``tol`` times the objective.
max_iter : int, default=-1
    The most Newton steps for each problem; -1 for as many as bring progress.
warm_start : bool, default=False
    Whether to start from the last fit. If a few rows like the others were added, a
    learned measure is kept too, until a fifth of the rows have changed.
n_jobs : int, default=None
    How many targets or pairs of classes to solve at once, through joblib. By
    default a fit uses as many threads as BLAS may.
random_state : int, RandomState instance or None, default=0
    Seeds the learned measure, the landmarks, and the nodes of a Fourier measure on
    three or more inputs.
verbose : int, default=0
    Whether to report the learning of the kernel, and the method, the objective and
    the gap of each step.""",
    "attributes": """\
alpha_ : float or ndarray of shape (n_problems,)
    The strength that was used.
p_ : float
    The exponent that was used.
n_components_ : int or None
    The number of nodes or landmarks, for which the certificate holds; None if the
    kernels were exact.
norm_ : float or ndarray of shape (n_problems,)
    The norm of f. A problem is a target or a pair of classes.
objective_ : float or ndarray of shape (n_problems,)
    The loss plus the penalty.
dual_gap_ : float or ndarray of shape (n_problems,)
    A bound on how far ``objective_`` is above its least possible value.
n_iter_ : int or ndarray of shape (n_problems,)
    The number of Newton steps.
measure_ : Nodes, Bands, Landmarks or Inputs
    The components, with their ``weights`` and the fitted ``eta_``. It can be the
    ``kernel`` of another estimator.
function_ : FeatureExpansion, LandmarkExpansion or KernelExpansion
    What ``predict`` evaluates.
feature_importances_ : ndarray of shape (n_features,)
    Each column's share of the loss that shuffling it would add.
n_features_in_ : int
    The number of inputs.
feature_names_in_ : ndarray of shape (n_features,)
    Their names, if X had any.""",
    "support": """\
support_ : ndarray of shape (n_SV,)
    The training rows with a nonzero coefficient.
support_vectors_ : {{ndarray, sparse matrix}} of shape (n_SV, n_features)
    Those rows; empty with a precomputed kernel, a Dask array or a mapped file of
    over 128 MiB.
shape_fit_ : tuple of int
    The shape of the training input.
fit_status_ : int
    0 if every problem reached ``tol``, else 1.""",
}


def documented[T: type](
    gamma: str = '"scale"', coef0: str = "0.0", sections: dict[str, str] = _SECTIONS
) -> Callable[[T], T]:
    """Fill each ``{section}`` of a class's docstring."""

    def fill(cls: T) -> T:
        text = inspect.cleandoc(cls.__doc__ or "")
        for name, section in sections.items():
            text = text.replace(f"{{{name}}}", section.format(gamma=gamma, coef0=coef0))
        cls.__doc__ = text
        return cls

    return fill
