"""One Hessian for several Newton steps, along a path of nearby solutions.

Every step starts from exact values and searches its line, so an old Hessian costs a
few more cheap steps and no accuracy.
"""

from dataclasses import replace

import numpy as np

from sklearn_rkbs._backend.arrays import Indices, Vector
from sklearn_rkbs._linalg.gram import BlockGram, DenseGram, Gram
from sklearn_rkbs._norms.components import Components, FeatureComponents
from sklearn_rkbs._norms.sampled import SampledSpace
from sklearn_rkbs._norms.weighting import Bend

# A Hessian is rebuilt after this many steps, or once this share of eta has moved.
_MOST_USES = 8
_MOST_DRIFT = 0.3
# Outside these exponents the Hessian changes too fast to be worth keeping.
_EXPONENTS = (1.15, 4.0)
_MOST_ROWS = 2000


def reusing_curvature(space: SampledSpace) -> SampledSpace:
    """Return the space with its Hessian kept between steps, if that pays."""
    components = space.components
    # With far more features than rows, building the matrix is most of a step.
    wide = isinstance(components, FeatureComponents) and (
        components.size <= min(components.features.width / 2, _MOST_ROWS)
    )
    if space.hilbert or not (wide and _EXPONENTS[0] <= space.p <= _EXPONENTS[1]):
        return space
    return replace(space, components=_Reusing(components))


class _Reusing(Components):
    def __init__(self, components: Components) -> None:
        self.components, self.size = components, components.size
        self.gram: Gram | None = None
        self.eta, self.uses = np.zeros(0), 0

    def lift(self, a: Vector) -> Vector:
        return self.components.lift(a)

    def squares(self, a: Vector, lifted: Vector) -> Vector:
        return self.components.squares(a, lifted)

    def values(self, lifted: Vector, eta: Vector) -> Vector:
        return self.components.values(lifted, eta)

    def restrict(self, rows: Indices | None) -> Components:
        return self.components.restrict(rows)

    def curvature(
        self, lifted: Vector, eta: Vector, bend: Bend | None, single: bool
    ) -> Gram:
        if not single:  # The solver asks for float64 once rough steps stop helping.
            return self.components.curvature(lifted, eta, bend, single)
        if self.gram is None or self._is_stale(eta):
            gram = self.components.curvature(lifted, eta, bend, single)
            assert isinstance(gram, BlockGram)
            self.gram, self.eta, self.uses = DenseGram(gram.block(None, None)), eta, 0
        self.uses += 1
        return self.gram

    def _is_stale(self, eta: Vector) -> bool:
        drift = np.abs(eta - self.eta).sum() / eta.sum()
        return bool(self.uses >= _MOST_USES or drift > _MOST_DRIFT)
