"""Looking inside a fitted model."""

from sklearn_rkbs.inspection.displays import SearchDisplay, SpectrumDisplay

__all__ = ["SearchDisplay", "SpectrumDisplay"]
