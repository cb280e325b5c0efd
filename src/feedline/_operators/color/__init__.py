"""Operators that change the colour of each pixel."""
