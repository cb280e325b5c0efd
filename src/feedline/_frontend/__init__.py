"""How calls in a user's program become a graph."""
