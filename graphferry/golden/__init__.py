"""Recording what a model gives, and checking it later. `verification.golden` has the format of a record."""
