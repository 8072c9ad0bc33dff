import os

# scikit-learn's array API checks skip unless this is set before SciPy is imported.
os.environ["SCIPY_ARRAY_API"] = "1"
