"""Operators that read each output pixel from a computed position in the input."""
