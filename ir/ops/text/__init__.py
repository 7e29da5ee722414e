"""Strings: editing, hashing and parsing them."""
