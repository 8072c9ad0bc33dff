import os

import pytest

# scikit-learn's array API checks skip unless this is set before SciPy is imported.
os.environ["SCIPY_ARRAY_API"] = "1"


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes():
    # The processes fill the cores, and load BLAS before they read this file. Tests of
    # threads ask for their own.
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"


def pytest_runtest_setup(item):
    # scikit-learn's checks ask only whether PyTorch was built for a GPU, as most are.
    needs_gpu = "xp='torch', device='cuda'" in item.name
    if needs_gpu and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("PyTorch finds no GPU.")


@pytest.fixture
def model(request):
    """Return a fresh copy of the estimator that ``models.each_model`` hands a test."""
    from sklearn.base import clone  # Only after the settings above.

    return clone(request.param)
