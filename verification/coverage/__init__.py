"""What the samples reach, and the means to check the rest."""
