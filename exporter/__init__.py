"""IR to files, a package for each family of formats."""
