"""Schatten norms and their relatives, seen through observations of a matrix."""
