"""What a stored model consists of, and the version of its format."""

from inspect import signature
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, csr_matrix
from sklearn.base import BaseEstimator

from sklearn_rkbs._packing import pack, unpack

#: Raise it, and convert older states in ``__setstate__``, when fitted state changes.
FORMAT_VERSION = 2

_CLASSES = {
    "estimators.classification": ["BanachSVC"],
    "estimators.regression": ["BanachKernelRidge", "BanachRegressor"],
    "estimators.cv.search": ["BanachKernelRidgeCV", "BanachRegressorCV", "BanachSVCCV"],
    "matrix.metric": ["BanachMetricLearner"],
    "matrix.multi_task": ["BanachMultiTaskRegressor"],
    "matrix.pairwise": ["BanachPairwiseRegressor"],
    "measures.categorical": ["AdditiveCategorical", "Categorical"],
    "measures.discrete": ["Bands", "Inputs", "Nodes"],
    "measures.fourier": ["Matern"],
    "measures.kernels": [
        "BoundKernel",
        "ChiSquared",
        "Cosine",
        "Gaussian",
        "Laplacian",
        "Linear",
        "MaternKernel",
        "Polynomial",
        "Precomputed",
        "Sinc",
    ],
    "measures.landmarks": ["Landmarks"],
    "measures.learned.measure": ["LearnedMeasure"],
    "measures.learned.warp": ["Clip", "Warp"],
    "measures.local": ["Local"],
    "measures.passthrough": ["Passthrough"],
    "measures.periodic": ["Lines", "MonthTotals", "Periodic"],
    "regularizers": ["Ivanov", "Power"],
    "spaces.expansions": ["FeatureExpansion", "KernelExpansion", "LandmarkExpansion"],
}


def stored_types() -> list[str]:
    """Return the classes in stored models that skops does not trust by default.

    They are this package's, whose names are part of the format and whose loading only
    sets attributes, and SciPy's CSR array and matrix.

    Returns
    -------
    names : list of str
        Full names, as ``skops.io.load`` takes them for ``trusted``.

    Examples
    --------
    >>> from sklearn_rkbs.storage import stored_types
    >>> stored_types()[0]
    'sklearn_rkbs.estimators.classification.BanachSVC'
    """
    own = [
        f"sklearn_rkbs.{module}.{name}"
        for module, names in _CLASSES.items()
        for name in names
    ]
    return own + [f"{cls.__module__}.{cls.__name__}" for cls in (csr_array, csr_matrix)]


class VersionedMixin(BaseEstimator):
    """Packs an estimator's state, with a format version that loading checks."""

    def __getstate__(self) -> dict[str, Any]:
        return pack(super().__getstate__()) | {"_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if (version := state.pop("_format_version")) > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was stored in format version {version}, "
                f"but this release of sklearn_rkbs reads up to version "
                f"{FORMAT_VERSION}. Upgrade sklearn_rkbs, or fit the model again."
            )
        state = _from_version_1(type(self), state) if version < 2 else unpack(state)
        super().__setstate__(state)

    def __copy__(self) -> Self:
        """Share the fitted attributes, which the state would pack and unpack."""
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin


def _from_version_1(cls: type, state: dict[str, Any]) -> dict[str, Any]:
    """Fill in the parameters and the fitted attributes that version 2 added."""
    added = {
        name: parameter.default
        for name, parameter in signature(cls).parameters.items()
        if parameter.default is not parameter.empty
    }
    if "class_weight_" in state:  # A fitted classifier.
        added |= {"probA_": np.zeros(0), "probB_": np.zeros(0), "_floor": 0.0}
    if "support_" in state:  # That, or a fitted BanachRegressor.
        added["loss_"] = state["loss"]
    if "task_matrix_" in state:  # A fitted multi-task regressor.
        added["task_scales_"] = np.ones(len(state["_offsets"]))
    if "_profile" in state:
        state["_profile"] = state["_profile"] | {"by_slopes": True}
    return added | state
