"""The last stage: a result as the fitted attributes of each kind of estimator."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.utils.sparsefuncs import mean_variance_axis

from sklearn_rkbs._backend.arrays import TINY, Array, Indices, Vector, take
from sklearn_rkbs._fit.choose import Plan
from sklearn_rkbs._fit.inputs import (
    CHUNK_ENTRIES,
    beside,
    host_rows,
    is_external,
    owned,
)
from sklearn_rkbs._fit.rows import TrainingRows
from sklearn_rkbs._fit.sample import Fit, dual_coefficients
from sklearn_rkbs._fit.solve import Result
from sklearn_rkbs._fit.tasks import Classes
from sklearn_rkbs._fit.warm import memory
from sklearn_rkbs._linalg.rows import systematic_sample
from sklearn_rkbs._solver import Certificate
from sklearn_rkbs.measures._choice import rank_of
from sklearn_rkbs.measures.discrete import Bands, Inputs
from sklearn_rkbs.measures.kernels import Precomputed
from sklearn_rkbs.spaces.expansions import Expansion, FeatureExpansion

# Importances are taken at so many training rows.
_PROFILE_ROWS = (4, 512)
# Standard deviations are estimated from this many entries, within these numbers of
# rows.
_SAMPLED_ENTRIES, _SAMPLED_ROWS = 2**18, (128, 4096)


@dataclass(frozen=True)
class Model:
    """What a fit leaves on its estimator, and the certificates to answer for."""

    attributes: dict[str, Any]
    certificates: Sequence[Certificate]

    def adding(self, **attributes: Any) -> Model:
        """Return the model with further attributes."""
        return replace(self, attributes=self.attributes | attributes)

    def beside(self, X: Array, y: Any) -> Model:
        """Put the labels on y's device and all else on X's, as scikit-learn does."""
        arrays = {
            name: beside(values, y if name == "classes_" else X)
            for name, values in self.attributes.items()
            if isinstance(values, np.ndarray)
        }
        return self.adding(**arrays)


def publish_ridge(result: Result) -> Model:
    """Return the attributes that ``KernelRidge`` has, and our own."""
    model, intercepts = _shared(result)
    X, table = result.plan.data.table.X, _dual_table(result)
    flat = result.plan.data.table.y.ndim == 1
    return model.adding(
        _flat=flat,
        dual_coef_=table[:, 0] if flat else table,
        intercept_=float(intercepts[0]) if flat else intercepts,
        X_fit_=np.zeros((0, 0)) if is_external(X) else owned(X),
        _training=_training(result.plan, slice(None)),
    )


def publish_svr(result: Result) -> Model:
    """Return the attributes that ``SVR`` has, and our own."""
    table = _dual_table(result)
    support, others = (np.flatnonzero(table.any(axis=1) == b) for b in (True, False))
    training = _training(result.plan, np.concatenate([support, others]))
    if training:
        training["X"] = take(result.plan.data.table.X, others)
    return _libsvm(result, table, support).adding(
        _training=training,
        _flat=len(result.fits) == 1,
        epsilon_=per_problem(result.plan.epsilons),
        n_support_=np.array([len(support)], dtype=np.int32),
    )


def publish_svc(result: Result) -> Model:
    """Return the attributes that ``SVC`` has, and our own."""
    plan, classes = result.plan, result.plan.data.targets
    assert isinstance(classes, Classes)
    fits = classes.outputs(plan.sample, result.fits)
    table = plan.rows.distribute(dual_coefficients(fits, *classes.layout(plan.rows)))
    support = np.flatnonzero(table.any(axis=1))
    labels = plan.data.y[support, 0].astype(np.intp)
    slopes = offsets = np.zeros(0)
    if calibration := result.calibration:
        # A class without weight loses its pairs by a margin that needs no sigmoid.
        sigmoids = np.tile([1.0, 0.0], (len(fits), 1))
        sigmoids[classes.contested] = calibration.sigmoids
        slopes, offsets = sigmoids.T
    return _libsvm(result, table, support[np.argsort(labels, kind="stable")]).adding(
        classes_=classes.labels,
        class_weight_=classes.weights,
        n_support_=np.bincount(labels, minlength=len(classes.labels)).astype(np.int32),
        n_iter_=np.array([fit.n_iter for fit in fits]),
        _floor=calibration.floor if calibration else 0.0,
        probA_=-slopes,
        probB_=sigmoid_sign(len(classes.labels)) * offsets,
    )


def sigmoid_sign(n_classes: int) -> int:
    """Return what turns ``probB_`` into the offset of the log odds.

    libsvm's sigmoid gives the odds against the first class of a pair, and ``SVC`` turns
    a lone pair round.
    """
    return 1 if n_classes == 2 else -1


def functions(plan: Plan, path: list[list[Fit]]) -> tuple[Expansion, Vector]:
    """Return the functions and offsets of each set of fits, side by side."""
    targets = plan.data.targets
    outputs = [targets.outputs(plan.sample, fits) for fits in path]
    runs, served = targets.layout(plan.rows)
    served = np.hstack([served + i * len(fits) for i, fits in enumerate(outputs)])
    fits = [fit for each in outputs for fit in each]
    function = plan.sample.expansion(fits, runs, served)
    if plan.settings.precomputed:  # The training matrix is of no further use.
        function.measure = Bands([Precomputed()])
    return function, np.array([fit.offsets.sum() for fit in fits])


def per_problem(values: list[Any]) -> Any:
    """Return the one value, or an array with an entry for each problem."""
    return np.array(values).item() if len(values) == 1 else np.array(values)


def common_alpha(alphas: Sequence[float]) -> Any:
    """Return the strengths of the problems as ``alpha``: one number, if they agree."""
    return float(alphas[0]) if len(set(alphas)) == 1 else np.array(alphas)


def as_sparse(matrix: Vector) -> Array:
    """Return a matrix in the sparse class that scikit-learn is set to return."""
    as_array = get_config()["sparse_interface"] == "sparray"
    return (sparse.csr_array if as_array else sparse.csr_matrix)(matrix)


def standard_deviations(rows: TrainingRows) -> Vector:
    """Return that of each input; of dense rows, from a sample."""
    if sparse.issparse(rows.X):
        return np.sqrt(mean_variance_axis(rows.X, 0, rows.weights)[1])
    count = int(np.clip(_SAMPLED_ENTRIES // rows.X.shape[1], *_SAMPLED_ROWS))
    kept, shares = systematic_sample(rows.weights, count)
    X = host_rows(rows.X, kept)
    X = X - np.fmin.reduce(X)  # A constant column comes out as exactly 0.
    X[gaps := np.isnan(X)] = 0
    totals = np.maximum(shares @ ~gaps, TINY)
    X -= shares @ X / totals
    X[gaps] = 0
    return np.sqrt(shares @ np.square(X, out=X) / totals)


def _shared(result: Result) -> tuple[Model, Vector]:
    """Return what all estimators have, and the intercepts for uncentred inputs."""
    plan, sample = result.plan, result.plan.sample
    fits = plan.data.targets.outputs(sample, result.fits)
    function, offsets = functions(plan, [result.fits])
    measure = sample.fitted_measure(fits)
    if plan.settings.precomputed:
        measure.set_params(kernels=[Precomputed()])
    learned = plan.automatic.learned if plan.automatic else None
    attributes = plan.data.table.schema.attributes() | {
        "function_": function,
        "measure_": measure,
        "n_components_": rank_of(sample.measure),
        "p_": plan.settings.p,
        "alpha_": common_alpha([fit.alpha for fit in fits]),
        "norm_": per_problem([fit.norm for fit in fits]),
        "objective_": per_problem([fit.objective for fit in fits]),
        "dual_gap_": per_problem([fit.gap for fit in fits]),
        "n_iter_": per_problem([fit.n_iter for fit in fits]),
        "_offsets": offsets,
        "_fits": [dict(vars(fit), coef=np.zeros(0)) for fit in result.fits],
        "_memory": memory(plan.rows, learned, plan.settings.loss),
        "_profile": _profile(plan, len(fits)),
    }
    return Model(attributes, result.fits), intercepts(function, offsets)


def intercepts(function: Expansion, offsets: Vector) -> Vector:
    """Return the intercepts for uncentred inputs."""
    if isinstance(function, FeatureExpansion) and function.center is not None:
        measure = function.measure
        if isinstance(measure, Inputs):
            return offsets - function.center[measure.columns] @ function.coef
    return offsets


def _libsvm(result: Result, table: Vector, support: Indices) -> Model:
    """Return what ``SVC`` and ``SVR`` share, given c for the user's rows."""
    (model, intercept), plan = _shared(result), result.plan
    X, dual_coef = plan.data.table.X, table[support].T
    no_rows = plan.settings.precomputed or is_external(X)
    is_sparse = sparse.issparse(X) and not no_rows and plan.settings.measure.name
    return model.adding(
        loss_=plan.settings.loss.name,
        support_=support.astype(np.int32),
        support_vectors_=np.zeros((0, 0)) if no_rows else take(X, support),
        dual_coef_=as_sparse(dual_coef) if is_sparse else dual_coef,
        intercept_=intercept,
        shape_fit_=X.shape,
        fit_status_=int(any(fit.status != "converged" for fit in result.fits)),
    )


def _training(plan: Plan, order: Indices | slice) -> dict[str, Any]:
    """Return what error bars need beside the inputs; nothing if those are not kept."""
    table = plan.data.table
    if plan.settings.precomputed or is_external(table.X):
        return {}
    weights = None if table.weights is None else table.weights[order].copy()
    return {"y": table.y[order].copy(), "weights": weights}


def _dual_table(result: Result) -> Vector:
    """Return c for each of the user's rows and each target."""
    plan = result.plan
    table = dual_coefficients(result.fits, *plan.data.targets.layout(plan.rows))
    strengths = np.array([fit.strength for fit in result.fits])
    within = plan.data.weights[:, None] * plan.deviations / strengths
    return plan.rows.distribute(table) + within


def _profile(plan: Plan, n_problems: int) -> dict[str, Array]:
    """Return the few training rows, and the scales, that importances need."""
    rows = plan.rows
    count = CHUNK_ENTRIES // (rows.X.shape[1] * n_problems)
    kept, shares = systematic_sample(rows.weights, int(np.clip(count, *_PROFILE_ROWS)))
    if isinstance(plan.sample.measure, Inputs):  # Its gradient is the same everywhere.
        kept, shares = kept[:1], np.ones(1)
    X = host_rows(rows.X, kept)
    return {"X": X, "shares": shares, "spreads": standard_deviations(rows)}
