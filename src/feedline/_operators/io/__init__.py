"""Files that are named by data."""
