"""Function spaces: those that a user can hold, and what the solver sees of them."""

from sklearn_rkbs.spaces.fitting import FittedFunction
from sklearn_rkbs.spaces.fourier_space import FourierSpace
from sklearn_rkbs.spaces.functions import DualElement, Function
from sklearn_rkbs.spaces.paley_wiener import PaleyWienerSpace

__all__ = [
    "DualElement",
    "FittedFunction",
    "FourierSpace",
    "Function",
    "PaleyWienerSpace",
]
