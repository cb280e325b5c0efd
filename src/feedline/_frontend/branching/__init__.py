"""Python's `if`, `and`, `or` and `not` on nodes, as splits and merges in the graph."""
