"""Branches, loops, and the lists that they pass around."""
