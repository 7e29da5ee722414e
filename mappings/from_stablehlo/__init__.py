"""StableHLO, with the CHLO ops and custom calls that JAX emits, as IR."""
