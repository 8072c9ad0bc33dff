"""From the ``kernel`` parameter and its companions to a discrete measure."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.metrics import pairwise_distances

from sklearn_rkbs._backend.arrays import (
    Array,
    Vector,
    dense,
    like,
    namespace,
    on_host,
    take,
    to_host,
)
from sklearn_rkbs._backend.streams import RowFunction, Stream, is_remote, sum_rows
from sklearn_rkbs._backend.threads import OneAtATime, block_entries
from sklearn_rkbs._checks import check_number, warn
from sklearn_rkbs._linalg.nufft import can_transform
from sklearn_rkbs._linalg.panels import MOST_ENTRIES
from sklearn_rkbs._linalg.rows import MANY_ROWS
from sklearn_rkbs.measures.discrete import (
    Bands,
    DiscreteMeasure,
    FeatureMeasure,
    Inputs,
    Nodes,
)
from sklearn_rkbs.measures.fourier import (
    NODES_PER_ROW,
    Cauchy,
    FourierMeasure,
    Normal,
    Uniform,
)
from sklearn_rkbs.measures.kernels import (
    BoundKernel,
    ChiSquared,
    Cosine,
    Polynomial,
    Precomputed,
)
from sklearn_rkbs.measures.landmarks import (
    Landmarks,
    choose_landmarks,
    unexplained_variance,
)
from sklearn_rkbs.measures.learned.warp import Warp
from sklearn_rkbs.measures.local import Local, localize

# scikit-learn has these too. Each comes with the nearest kernel that is definite.
_INDEFINITE = {"sigmoid": "rbf", "additive_chi2": "chi2"}
# More rows get fewer landmarks, as each pass costs rows times landmarks.
_LANDMARKS, _FEWER_LANDMARKS = 3072, 2048
# Learned bands have a variance of about 1. They are rough if so many landmarks miss
# this much of it.
_TRIAL_LANDMARKS, _ROUGH = 512, 0.1
# With more rows, the cells that memory allows would have fewer than 4,096 each.
_MOST_ROWS = MOST_ENTRIES // 4096
# Predictions take blocks of rows on several threads, however few rows were fitted.
_FEWEST_ROWS = 256
# Entries with a smaller relative standard deviation are equal, up to rounding.
_ROUNDING = 1e-15
# A mean over fewer blocks of rows takes less time than starting threads.
_THREADED_BLOCKS = 16
# The median over this many rows gives the spacing well enough for a default.
_PROBES = 64
# Rows come in pairs if the second-nearest is this many times as far as the nearest. At
# random times it is 2.4 times as far.
_PAIRED = 3

#: What ``n_components`` counts; None where it has no effect.
type _Counted = Literal["nodes", "landmarks"] | None


class _Named(NamedTuple):
    """A kernel that has a name."""

    #: Gives the measure from the choice, the rows and their weights; None if learned.
    measure: Callable[[MeasureChoice, Array, Vector], Any] | None
    counted: _Counted
    #: A kernel that scikit-learn has gives the same model by default.
    default_p: float = 2.0


def _gamma(choice: MeasureChoice, X: Array, weights: Vector) -> float:
    if choice.has_gamma:
        return float(choice.gamma)
    variance = _variance(X, weights) if choice.gamma == "scale" else 1.0
    return 1 / (X.shape[1] * variance) if variance > 0 else 1.0


def _sinc(choice: MeasureChoice, X: Array, weights: Vector) -> Uniform:
    return Uniform(float(choice.gamma) if choice.has_gamma else np.pi / _spacing(X))


def _polynomial(choice: MeasureChoice, X: Array, weights: Vector) -> Bands:
    return Bands([Polynomial(_gamma(choice, X, weights), choice.degree, choice.coef0)])


def _chi_squared(choice: MeasureChoice, X: Array, weights: Vector) -> Bands:
    if choice.gamma not in ("scale", None):
        return Bands([ChiSquared(_gamma(choice, X, weights))])
    # Its distance grows as the inputs do, and histograms that sum to 1 take 1.
    total = _mean_sum(X, weights) if choice.gamma == "scale" else 1.0
    return Bands([ChiSquared(1 / total if total > 0 else 1.0)])


_NAMED = {
    "auto": _Named(None, "landmarks", default_p=1.5),
    "rbf": _Named(lambda *given: Normal(_gamma(*given)), "nodes"),
    "laplacian": _Named(lambda *given: Cauchy(_gamma(*given)), "nodes"),
    "sinc": _Named(_sinc, "nodes", default_p=1.5),
    "linear": _Named(lambda choice, X, weights: Inputs(np.arange(X.shape[1])), None),
    "poly": _Named(_polynomial, "landmarks"),
    "polynomial": _Named(_polynomial, "landmarks"),
    "chi2": _Named(_chi_squared, "landmarks"),
    "cosine": _Named(lambda *_: Bands([Cosine()]), "landmarks"),
    "precomputed": _Named(lambda *_: Bands([Precomputed()]), None),
}


@dataclass(frozen=True)
class MeasureChoice:
    """The parameters that choose a measure, as the estimators document them."""

    kernel: Any
    gamma: Any = None
    degree: float = 3
    coef0: float = 1.0
    n_components: Any = "auto"
    random_state: Any = 0
    #: Unless it is None, a callable kernel takes these, and may be one of two rows.
    kernel_params: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        check_number(self.gamma, "gamma", at_least=0, words=("scale", "auto", None))
        check_number(self.degree, "degree", at_least=0)
        check_number(self.coef0, "coef0")
        check_number(
            self.n_components, "n_components", at_least=1, integer=True, words=["auto"]
        )
        if self.name in _INDEFINITE:
            raise ValueError(
                f"kernel={self.name!r} is not positive semidefinite, so it has no "
                f"norm to penalise. Use kernel={_INDEFINITE[self.name]!r}."
            )
        if isinstance(self.kernel, type):
            name = self.kernel.__name__
            raise ValueError(f"kernel is the class {name}. Pass an instance: {name}().")
        is_measure = isinstance(self.kernel, DiscreteMeasure | FourierMeasure)
        if not (self.name in _NAMED or is_measure or callable(self.kernel)):
            raise ValueError(
                f"kernel must be one of {tuple(_NAMED)}, Matern, Nodes, Bands or a "
                f"positive semidefinite callable k(X, Y), got {self.kernel!r}."
            )
        if is_measure and self.has_gamma:
            raise ValueError(
                f"gamma={self.gamma} has no meaning with {type(self.kernel).__name__}, "
                "which carries its own scales. Leave gamma at its default."
            )

    @property
    def name(self) -> str | None:
        """The kernel, if it is given by name."""
        return self.kernel if isinstance(self.kernel, str) else None

    @property
    def takes_raw_input(self) -> bool:
        """Whether X may have categories and gaps."""
        return self.name == "auto" or encoding_of(self.kernel) is not None

    @property
    def default_p(self) -> float:
        """2 with a kernel that scikit-learn has, and 1.5 otherwise."""
        if self.name is not None:
            return _NAMED[self.name].default_p
        return 1.5 if isinstance(self.kernel, Nodes | Bands | Landmarks) else 2.0

    def fourier(self, X: Array, weights: Vector) -> FourierMeasure | None:
        """Return the continuous measure that the parameters name, if they name one."""
        return self._measure(X, weights) if self._counted == "nodes" else None

    def discretize(self, X: Array, weights: Vector, p: float) -> DiscreteMeasure:
        """Return the measure for these weighted rows. The kernel must not be "auto"."""
        if (fourier := self.fourier(X, weights)) is not None:
            fourier.bandwidths(X.shape[1])
            count = self.n_components
            if count == "auto" and p == 2:
                return Bands([fourier.kernel(center_of(X, weights))])
            if count == "auto":
                count = fourier.node_count(_spans(X), X.shape[0], can_transform(X))
            return fourier.nodes(count, X.shape[1], self.random_state)
        if self.n_components != "auto" and self._counted is None:
            warn(
                f"n_components={self.n_components} has no effect with this kernel.",
            )
        return self._measure(X, weights)

    def reduce(
        self,
        measure: DiscreteMeasure,
        X: Array,
        weights: Vector,
        size: int,
        noise: float = 0.0,
        smooth: bool = False,
    ) -> DiscreteMeasure:
        """Return bands as landmarks or in cells, if the parameters or X ask for it.

        ``size`` is the most rows in one problem, and ``noise`` that of bands which were
        just learned. Cells need a smooth loss.
        """
        if not isinstance(measure, Bands) or self._counted is None:
            return measure
        seed = self.random_state
        if self.n_components != "auto":
            return choose_landmarks(measure, X, weights, self.n_components, seed)
        # A kernel that scikit-learn has stays exact, as it is there.
        many = size > MANY_ROWS and isinstance(self.kernel, Bands)
        if not (many or is_remote(X)) or (measure.is_linear and sparse.issparse(X)):
            return measure
        if smooth and (local := _in_cells(measure, X, weights, noise, seed)):
            return local
        count = _LANDMARKS if X.shape[0] <= 4 * MANY_ROWS else _FEWER_LANDMARKS
        return choose_landmarks(measure, X, weights, count, seed, noise * many)

    def check_size(self, X: Array) -> None:
        """Refuse more nodes or landmarks than memory can be counted on to hold."""
        n_samples = X.shape[0]
        # Non-uniform FFTs on a line need no matrix.
        unstored = (
            4 * NODES_PER_ROW * n_samples * (X.shape[1] == 1 and can_transform(X))
        )
        if isinstance(self.kernel, Nodes):
            # Given nodes are not refused for the rows that are streamed past them.
            rows = n_samples if n_samples <= MANY_ROWS else 0
            most = max(_most_features(rows) // 2, unstored)
            if (count := len(self.kernel.masses())) > most:
                raise ValueError(
                    f"{count} nodes on {n_samples} rows would not fit in memory. Give "
                    f"at most {most}."
                )
        if self.n_components == "auto" or self._counted is None:
            return
        nodes = self._counted == "nodes"
        count, most = int(self.n_components), _most_features(n_samples) // (1 + nodes)
        most = max(most, nodes * unstored)
        if not nodes and self.name != "auto":  # A row is a landmark once for each band.
            bands = len(self.kernel.masses()) if isinstance(self.kernel, Bands) else 1
            count = min(count, n_samples * bands)
        if count > most:
            width = count * (1 + nodes)
            size = 8 * width * min(max(n_samples, _FEWEST_ROWS), width) / 2**30
            raise ValueError(
                f"n_components={self.n_components} on {n_samples} rows needs matrices "
                f"of {size:.1f} GiB each. Lower n_components to at most {most}, or "
                'leave it at "auto".'
            )

    @property
    def has_gamma(self) -> bool:
        """Whether gamma is given as a number."""
        return self.gamma not in ("scale", "auto", None)

    @property
    def _counted(self) -> _Counted:
        if self.name is not None:
            return _NAMED[self.name].counted
        if isinstance(self.kernel, FourierMeasure):
            return "nodes"
        return None if isinstance(self.kernel, FeatureMeasure) else "landmarks"

    def _measure(self, X: Array, weights: Vector) -> Any:
        """Return the measure, discrete or continuous, that the parameters name."""
        if self.name is not None and (measure := _NAMED[self.name].measure):
            return measure(self, X, weights)
        # A copy keeps the model safe from what later happens to the parameter.
        kernel, params = copy.deepcopy((self.kernel, self.kernel_params))
        if isinstance(kernel, DiscreteMeasure | FourierMeasure):
            return kernel
        return Bands([kernel if params is None else _bind(kernel, params, X)])


def _in_cells(
    bands: Bands, X: Array, weights: Vector, noise: float, random_state: Any
) -> Bands | None:
    """Return learned bands, whole or in cells, if they are too rough for landmarks."""
    size = X.shape[0]
    if not isinstance(bands.warp, Warp) or isinstance(X, Stream) or size > _MOST_ROWS:
        return None
    if not isinstance(bands.kernels[0], Local):
        # Cells do not share their rows, which costs the more the noisier those are.
        cost = 0.0 if size**2 <= MOST_ENTRIES else noise or np.inf
        missed = unexplained_variance(bands, X, weights, _TRIAL_LANDMARKS, random_state)
        if missed <= max(_ROUGH, cost):
            return None
    return localize(bands, X, random_state)


def encoding_of(kernel: Any) -> dict[str, Any] | None:
    """Return how a measure reads the columns of X, if it was learned."""
    return getattr(getattr(kernel, "warp", None), "encoding", None)


def rank_of(measure: DiscreteMeasure) -> int | None:
    """Return the number of nodes or of landmarks; None if the measure has neither."""
    if isinstance(measure, Nodes):
        return len(measure.frequencies)
    return len(measure.groups()) if isinstance(measure, Landmarks) else None


def _bind(function: Any, params: dict[str, Any], X: Array) -> Any:
    """Return a function of two matrices or of two rows as one of two matrices."""
    of_matrices = BoundKernel(function, params, False) if params else function
    of_rows = BoundKernel(function, params, True)
    # Sizes that differ from each other and from the width cannot match by accident.
    sizes = [size for size in (2, 3, 4) if size != X.shape[1]][:2]
    A, B = (take(X, np.arange(size) % X.shape[0]) for size in sizes)
    by_rows = not _gives_matrix(of_matrices, A, B) and _gives_matrix(of_rows, A, B)
    return of_rows if by_rows else of_matrices


def _gives_matrix(kernel: Any, A: Array, B: Array) -> bool:
    try:
        return len(np.shape(OneAtATime(kernel)(A, B))) == 2
    except Exception:  # If it takes neither form, the fit raises its error again.
        return False


def _most_features(n_samples: int) -> int:
    """Return the width at which the features of the rows, or a system, take 2 GiB."""
    return MANY_ROWS**2 // min(max(n_samples, _FEWEST_ROWS), MANY_ROWS)


def _step(X: Array) -> int:
    return max(block_entries(X) // X.shape[1], 1)


def _mean(X: Array, weights: Vector, function: RowFunction = lambda X: X) -> Vector:
    """Return the weighted mean of a function of the rows."""

    def part(block: Array, shares: Vector) -> Vector:
        # Not by BLAS, whose threads would go on spinning well into the solve.
        if on_host(block):
            return np.einsum("i,ij->j", shares, function(block))
        terms = like(shares[:, None], block) * function(block)
        return to_host(namespace(block).sum(terms, axis=0))

    many = X.shape[0] > _THREADED_BLOCKS * _step(X)
    return sum_rows(X, part, _step(X), weights / weights.sum(), threaded=many)


def center_of(X: Array, weights: Vector) -> Vector | None:
    """Return the mean row; None for sparse input, which centring would fill in."""
    if sparse.issparse(X):
        return None
    # About one of the rows, so that a constant column is centred to exactly 0.
    first = to_host(take(X, np.zeros(1, np.intp)))[0]
    return first + _mean(X, weights, lambda block: block - like(first, block))


def _mean_sum(X: Array, weights: Vector) -> float:
    """Return the weighted mean of the rows' sums."""
    means = weights @ X / weights.sum() if sparse.issparse(X) else _mean(X, weights)
    return float(means.sum())


def _variance(X: Array, weights: Vector) -> float:
    """Return the variance of all the entries together."""
    if sparse.issparse(X):
        shares = weights / (weights.sum() * X.shape[1])
        return float((shares @ (X * X)).sum() - (shares @ X).sum() ** 2)
    mean = float(_mean(X, weights).mean())
    variance = float(_mean(X, weights, lambda block: (block - mean) ** 2).mean())
    return variance if variance > (_ROUNDING * mean) ** 2 else 0.0


def _spans(X: Array) -> Vector:
    if isinstance(X, Stream):
        ends = X.each(lambda chunk: [chunk.min(axis=0), chunk.max(axis=0)], [])
        return np.ptp(np.concatenate(list(ends)), axis=0)
    if on_host(X):
        return np.ravel(dense(X.max(axis=0)) - dense(X.min(axis=0)))
    return to_host(namespace(X).max(X, axis=0) - namespace(X).min(X, axis=0))


def _spacing(X: Array) -> float:
    """Return the step of a regular grid that resolves what these rows do.

    It is the typical distance to the second-nearest row. On a line it is that to the
    nearest, as irregular samples tell apart frequencies well above their mean rate.
    """
    if not isinstance(X, Stream):
        X = _distinct(X if on_host(X) else to_host(X))
    probes = take(X, slice(None, None, -(-X.shape[0] // _PROBES)))
    if isinstance(X, Stream):  # Only the rows near a probe leave their chunk.
        near = X.each(lambda chunk: _near(probes, _distinct(chunk)), [])
        X = _distinct(np.concatenate(list(near)))
    if X.shape[0] < 2:
        return 1.0
    rank = min(2, X.shape[0] - 1)
    distances = np.partition(_distances(probes, X), [1, rank], axis=1)
    nearest, second = np.median(distances[:, [1, rank]], axis=0).tolist()
    return (max(nearest, second / _PAIRED) if X.shape[1] == 1 else second) or 1.0


def _distinct(X: Array) -> Array:
    return X if sparse.issparse(X) else np.unique(X, axis=0)


def _distances(probes: Array, X: Array) -> Vector:
    # Minkowski's, unlike the default, keeps the digits of small distances.
    metric = "euclidean" if sparse.issparse(X) else "minkowski"
    return pairwise_distances(probes, X, metric=metric)


def _near(probes: Vector, X: Vector) -> Vector:
    """Return the three rows that are nearest to each probe."""
    nearest = [_distances(probe[None], X)[0].argsort()[:3] for probe in probes]
    return X[np.concatenate(nearest)]
