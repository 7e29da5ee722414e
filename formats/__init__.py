"""Bytes to typed records and back."""
