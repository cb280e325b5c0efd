"""The tuned backend: compiled kernels, shared between worker threads."""
