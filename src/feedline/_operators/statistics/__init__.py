"""Reductions, and normalizing by them."""
