"""Eager mode: operators and transforms that are called directly on data."""
