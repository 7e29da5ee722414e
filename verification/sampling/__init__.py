"""Inputs for a check: the user's own, or drawn from the graphs."""
