"""The parameters that choose a loss."""

import math
import warnings
from dataclasses import dataclass

from scipy import special

from sklearn_rkbs._backend.arrays import Vector
from sklearn_rkbs._checks import check_choice, check_number
from sklearn_rkbs._losses.named import (
    CLASSIFICATION_LOSSES,
    REGRESSION_LOSSES,
    Loss,
    make_loss,
)

# Widths, in standard deviations of the noise.
_WIDTHS = {"epsilon_insensitive": 0.4, "huber": 1.345}
# Half the second derivative at a margin of 0; the hinge's is that of C = 1 / ridge.
_MARGIN_CURVATURES = {
    "hinge": 0.5,
    "squared_hinge": 1.0,
    "log_loss": 0.125,
    "exponential": 0.5,
}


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
        return self.name in CLASSIFICATION_LOSSES

    @property
    def squared(self) -> bool:
        """Whether this is the squared error."""
        return self.name == "squared_error" or (self.name, self.power) == ("power", 2)

    @property
    def has_width(self) -> bool:
        """Whether the loss reads epsilon."""
        return self.name in ("epsilon_insensitive", "huber")

    @property
    def robust(self) -> bool:
        """Whether this is a regression loss that grows more slowly than a square."""
        steep = self.name == "power" and self.power > 2
        return not (self.classifies or self.squared or steep)

    @property
    def reaches_zero(self) -> bool:
        """Whether some predictions have no loss at all, as alpha=0 asks."""
        return self.name not in ("log_loss", "exponential")

    @property
    def level(self) -> float | None:
        """The quantile that the loss estimates, if it is made for that."""
        return self.quantile if self.name == "quantile" else None

    def width(self, noise: float) -> float:
        """Return epsilon, given or suited to Gaussian noise; 0 if the loss has none."""
        given = self.has_width and self.epsilon != "auto"
        return float(self.epsilon) if given else _WIDTHS.get(self.name, 0.0) * noise

    def curvature(self, noise: float = 1.0, epsilon: float = 0.0) -> float:
        """Return half the second derivative: its mean under noise, or at margin 0."""
        if self.classifies:
            return _MARGIN_CURVATURES[self.name]
        return _curvature(self, noise, epsilon)

    def check_regression(self) -> None:
        """Raise unless this is a regression loss; warn of unused parameters."""
        check_choice(self.name, "loss", REGRESSION_LOSSES)
        least = {"above" if self.name == "huber" else "at_least": 0}
        check_number(self.epsilon, "epsilon", words=["auto"], **least)  # type: ignore[arg-type]
        check_number(self.quantile, "quantile", above=0, below=1)
        check_number(self.power, "power", at_least=1)
        for name, default, losses in [
            ("epsilon", "auto", ("epsilon_insensitive", "huber")),
            ("quantile", 0.5, ("quantile",)),
            ("power", 1.5, ("power",)),
        ]:
            if getattr(self, name) != default and self.name not in losses:
                warnings.warn(
                    f"{name} has no effect with loss={self.name!r}; it needs "
                    f"loss={losses[0]!r}.",
                    stacklevel=7,
                )

    def bind(self, targets: Vector, weights: Vector, epsilon: float = 0.0) -> Loss:
        """Return the loss of these targets, with ``epsilon`` as its width."""
        return make_loss(
            self.name,
            targets,
            weights,
            epsilon=epsilon,
            quantile=self.quantile,
            power=self.power,
        )


def _curvature(loss: LossChoice, noise: float, epsilon: float) -> float:
    """Return half the mean second derivative of the loss under Gaussian noise."""
    if loss.name == "huber":
        return math.erf(epsilon / noise / 2**0.5)
    if loss.name == "quantile":
        return _density(special.ndtri(loss.quantile)) / (2 * noise)
    if loss.name == "epsilon_insensitive":  # A wide tube makes errors of its own size.
        noise = max(noise, epsilon)
        return _density(epsilon / noise) / noise
    k = {"squared_error": 2, "absolute_error": 1}.get(loss.name, loss.power)
    # k E|e|^k / (2 noise^2), through its logarithm since k may be large.
    moment = k / 2 * math.log(2) + math.lgamma((k + 1) / 2) - math.lgamma(0.5)
    return k / 2 * math.exp(min(max(moment + (k - 2) * math.log(noise), -500), 500))


def _density(z: float) -> float:
    return math.exp(-z * z / 2) / (2 * math.pi) ** 0.5
