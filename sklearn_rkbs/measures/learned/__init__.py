"""The measure of ``kernel="auto"``, learned from the training rows."""

from sklearn_rkbs.measures.learned._evidence import fit_evidence
from sklearn_rkbs.measures.learned.measure import LearnedMeasure
from sklearn_rkbs.measures.learned.warp import Clip, Warp

__all__ = ["Clip", "LearnedMeasure", "Warp", "fit_evidence"]
