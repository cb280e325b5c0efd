"""Operators that turn encoded bytes into values."""
