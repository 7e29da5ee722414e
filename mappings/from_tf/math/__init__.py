"""Arithmetic, reductions, linear algebra and transforms."""
