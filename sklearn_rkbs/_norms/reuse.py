"""One Hessian for several Newton steps. ``WarmPath`` asks for that itself."""

from sklearn_rkbs._norms.sampled import SampledSpace

reusing_curvature = SampledSpace.reusing_curvature
