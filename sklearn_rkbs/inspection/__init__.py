"""Looking inside a fitted model."""

from sklearn_rkbs.inspection._displays import SearchDisplay, SpectrumDisplay

__all__ = ["SearchDisplay", "SpectrumDisplay"]
