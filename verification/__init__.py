"""Checks a written model against its source."""
