"""Function spaces: those that a user can hold, and what the solver sees of them."""

from sklearn_rkbs.spaces._fitting import FittedFunction
from sklearn_rkbs.spaces._fourier_space import FourierSpace
from sklearn_rkbs.spaces._functions import DualElement, Function
from sklearn_rkbs.spaces._paley_wiener import PaleyWienerSpace

__all__ = [
    "DualElement",
    "FittedFunction",
    "FourierSpace",
    "Function",
    "PaleyWienerSpace",
]
