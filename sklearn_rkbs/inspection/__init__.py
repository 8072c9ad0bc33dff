"""Looking into a fitted model. Only the displays' ``plot`` needs matplotlib."""

from sklearn_rkbs.estimators._influence import influential_rows
from sklearn_rkbs.inspection._coverage import CoverageDisplay
from sklearn_rkbs.inspection._lines import spectral_lines
from sklearn_rkbs.inspection._search import SearchDisplay
from sklearn_rkbs.inspection._spectrum import SpectrumDisplay

__all__ = [
    "CoverageDisplay",
    "SearchDisplay",
    "SpectrumDisplay",
    "influential_rows",
    "spectral_lines",
]
