"""Operators that add random noise."""
