"""One module for each file format: its header, and the library that decodes it."""
