"""IR to files."""
