"""``to_function``, where the estimators import it."""

from sklearn_rkbs.spaces._fourier_space import to_function

__all__ = ["to_function"]
