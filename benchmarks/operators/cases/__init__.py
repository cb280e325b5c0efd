"""A module for each family. Its `CASES` maps a name to a function from `Inputs` to nodes."""
