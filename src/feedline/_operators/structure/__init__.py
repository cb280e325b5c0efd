"""Operators that only the compiler puts in a graph."""
