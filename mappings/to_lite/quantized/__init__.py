"""Integer kernels, and weights that are stored narrow."""
