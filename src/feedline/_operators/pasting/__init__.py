"""Operators that copy or blank regions of images."""
