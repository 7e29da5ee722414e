"""Whole models to IR, a package for each family of formats."""
