"""scikit-learn's contract: validation, labels and fitted attributes."""
