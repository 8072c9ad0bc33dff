"""Blocked products, factorisations and compiled loops."""
