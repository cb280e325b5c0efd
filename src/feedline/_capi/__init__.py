"""DALI's C API v2: the header, the making of its library, and the Python behind each function."""
