"""Feedline under the name `nvidia.dali`."""
