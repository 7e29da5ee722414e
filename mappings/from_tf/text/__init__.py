"""Strings: editing, splitting, hashing and parsing them."""
