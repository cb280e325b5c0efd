"""Types of values, and the graph that computes them."""
