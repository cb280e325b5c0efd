"""Affine matrices, and the points that they move."""
