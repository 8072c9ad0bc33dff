"""Paths of solutions, and the estimators that search them by cross-validation."""
