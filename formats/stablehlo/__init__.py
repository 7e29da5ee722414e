"""StableHLO modules, as JAX stores them in a SavedModel."""
