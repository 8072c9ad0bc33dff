"""Choosing the measure, the strength and epsilon from the data."""
