"""What the measure is, how it is discretized and how it is learned."""

from sklearn_rkbs.measures.discrete import Bands, Inputs, Nodes
from sklearn_rkbs.measures.fourier import Matern
from sklearn_rkbs.measures.landmarks import Landmarks
from sklearn_rkbs.measures.learned import LearnedMeasure
from sklearn_rkbs.measures.periodic import Periodic

__all__ = [
    "Bands",
    "Inputs",
    "Landmarks",
    "LearnedMeasure",
    "Matern",
    "Nodes",
    "Periodic",
]
