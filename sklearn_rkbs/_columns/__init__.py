"""Reading the columns of X as numbers.

``tables`` takes any container apart, ``kinds`` has a class for each kind of column, and
``schema`` keeps what a fit has seen. An estimator calls ``read_training`` and then
``Schema.read`` where it would call scikit-learn's ``validate_data``.
"""

from sklearn_rkbs._columns.schema import Schema, read_training, refuse_times

__all__ = ["Schema", "read_training", "refuse_times"]
