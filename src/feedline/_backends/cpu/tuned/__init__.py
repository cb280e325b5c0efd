"""Tuned forms of single operators. Each registers itself through `tuning`."""
