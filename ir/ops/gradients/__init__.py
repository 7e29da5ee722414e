"""Gradient rules whose ops have no room beside them, and what all rules share."""
