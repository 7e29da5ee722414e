"""Ops that arrange, pick and write elements."""
