"""Saving where a pipeline is in its data, and going back there."""
