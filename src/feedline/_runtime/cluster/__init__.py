"""Iterations that are scheduled here, and computed by Ray actors."""
