"""The parameters that choose a loss."""

from dataclasses import dataclass

from sklearn_rkbs._backend.arrays import Vector
from sklearn_rkbs._checks import check_choice, check_number, warn
from sklearn_rkbs._losses.base import Loss
from sklearn_rkbs._losses.named import Parameters, loss_class, loss_names, readers


@dataclass(frozen=True)
class LossChoice:
    """The parameters that choose a loss, as the estimators document them."""

    name: str = "squared_error"
    epsilon: float | str = "auto"
    quantile: float = 0.5
    power: float = 1.5

    @property
    def classifies(self) -> bool:
        """Whether the targets are classes."""
        return loss_class(self.name).classifies

    @property
    def squared(self) -> bool:
        """Whether this is the squared error."""
        return loss_class(self.name).is_squared(self._parameters())

    @property
    def gives_odds(self) -> bool:
        """Whether the fitted values are log odds."""
        return loss_class(self.name).gives_odds

    @property
    def has_width(self) -> bool:
        """Whether the loss reads epsilon."""
        return "epsilon" in loss_class(self.name).reads

    @property
    def robust(self) -> bool:
        """Whether this is a regression loss that grows more slowly than a square."""
        return loss_class(self.name).resists_outliers(self._parameters())

    @property
    def reaches_zero(self) -> bool:
        """Whether some predictions have no loss at all, as alpha=0 asks."""
        return loss_class(self.name).reaches_zero

    @property
    def level(self) -> float | None:
        """The quantile that the loss estimates, if it is made for that."""
        return loss_class(self.name).level(self._parameters())

    def width(self, noise: float) -> float:
        """Return epsilon, given or suited to Gaussian noise; 0 if the loss has none."""
        if self.has_width and self.epsilon != "auto":
            return float(self.epsilon)
        return loss_class(self.name).automatic_width * noise

    def curvature(self, noise: float = 1.0, epsilon: float = 0.0) -> float:
        """Return half the second derivative: its mean under noise, or at margin 0."""
        return loss_class(self.name).curvature(self._parameters(epsilon), noise)

    def check_regression(self) -> None:
        """Raise unless this is a regression loss; warn of unused parameters."""
        check_choice(self.name, "loss", loss_names(classifies=False))
        kind = loss_class(self.name)
        for name, limits in kind.limits.items():
            value, words = getattr(self, name), ["auto"] if name == "epsilon" else []
            check_number(value, name, words=words, **limits)
            if name not in kind.reads and value != getattr(LossChoice, name):
                warn(
                    f"{name} has no effect with loss={self.name!r}; it needs "
                    f"loss={readers(name)[0]!r}."
                )

    def bind(self, targets: Vector, weights: Vector, epsilon: float = 0.0) -> Loss:
        """Return the loss of these targets, with ``epsilon`` as its width."""
        return loss_class(self.name).of(targets, weights, self._parameters(epsilon))

    def _parameters(self, epsilon: float = 0.0) -> Parameters:
        return Parameters(epsilon, self.quantile, self.power)
