"""Video files, through PyAV: an index of their frames, and the decoding of exactly those."""
