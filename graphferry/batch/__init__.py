"""Converts and verifies every model in a folder."""
