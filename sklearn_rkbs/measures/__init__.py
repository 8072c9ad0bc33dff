"""What the measure is, how it is discretized and how it is learned."""

from sklearn_rkbs.measures.discrete import Bands, Inputs, Nodes
from sklearn_rkbs.measures.fourier import Matern
from sklearn_rkbs.measures.landmarks import Landmarks

__all__ = ["Bands", "Inputs", "Landmarks", "Matern", "Nodes"]
