"""Each backend turns the nodes of a graph into steps that can run."""
