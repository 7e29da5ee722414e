"""Quantised numbers, and their packed forms."""
