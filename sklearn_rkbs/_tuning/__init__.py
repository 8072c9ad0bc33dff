"""Folds, paths and the choice of a candidate."""
