import os

import pytest

# scikit-learn's array API checks skip unless this is set before SciPy is imported.
os.environ["SCIPY_ARRAY_API"] = "1"
# Parallel test processes already fill the cores. Tests of threads ask for their own.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"


@pytest.fixture
def model(request):
    """Return a fresh copy of the estimator that ``models.each_model`` hands a test."""
    from sklearn.base import clone  # Only after the settings above.

    return clone(request.param)
