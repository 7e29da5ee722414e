"""Arithmetic, casts and reductions."""
