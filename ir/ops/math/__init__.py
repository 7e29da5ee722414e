"""Arithmetic, reductions, casts and transforms."""
