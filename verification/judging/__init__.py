"""Whether two results agree."""
