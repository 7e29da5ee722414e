"""Models to IR."""
