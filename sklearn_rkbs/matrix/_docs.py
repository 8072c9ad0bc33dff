"""Documentation of the parameters and attributes that the matrix estimators share."""

SECTIONS = {
    "penalty": """\
p : float or "auto", default="auto"
    The exponent of the Schatten norm, the p-norm of the singular values: finite and
    at least 1. A small p favours few directions, and 1 gives exactly low rank.
    ``"auto"`` is 1.5.
regularizer : str, Power, Ivanov or callable, default="squared"
    phi, as in :class:`BanachRegressor`.""",
    "loss": """\
loss : str, default="squared_error"
    Any loss of :class:`BanachRegressor`.
epsilon : float or "auto", default="auto"
    The width of ``"epsilon_insensitive"`` and ``"huber"``, in the units of y.
    ``"auto"`` follows the held-out errors of a least-squares fit.
quantile : float, default=0.5
    The level of ``"quantile"``, strictly between 0 and 1.
power : float, default=1.5
    The exponent of ``"power"``, at least 1.""",
    "kernel": """\
kernel : str, measure or callable, default="linear"
    Any kernel of :class:`BanachRegressor` but ``"auto"``. A measure stands for its
    kernel: p acts on the singular values, not on the measure's components.
gamma : float, "scale", "auto" or None, default="scale"
    As in scikit-learn, for ``"rbf"``, ``"laplacian"``, ``"sinc"`` and ``"poly"``.
degree : float, default=3
    The degree of ``"poly"``.
coef0 : float, default=1
    The constant of ``"poly"``.""",
    "stopping": """\
tol : float, default=1e-4
    The fit stops once the duality gap is at most ``tol`` times the objective.
max_iter : int, default=-1
    The most Newton steps of the final solve; -1 for as many as bring progress.
random_state : int, RandomState instance or None, default=0
    Seeds whatever is held out or sampled.
verbose : int, default=0
    Whether to print the objective and the gap at each step of the final solve.""",
    "certificate": """\
alpha_ : float
    The strength that was used.
p_ : float
    The exponent that was used.
norm_ : float
    The norm that phi is applied to.
objective_ : float
    The loss plus the penalty.
dual_gap_ : float
    A bound on how far ``objective_`` is above its least possible value.
n_iter_ : int
    The number of Newton steps of the final solve.
n_features_in_ : int
    The number of columns of X.
feature_names_in_ : ndarray of shape (n_features,)
    Their names, if X had any.""",
}
