"""Each model in its own runtime, in a process of its own."""
