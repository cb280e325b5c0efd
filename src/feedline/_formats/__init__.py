"""Bytes to values. Internal: nothing here knows of graphs."""
