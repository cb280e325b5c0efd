"""What compiled kernels are made with: the decorators, raw memory access and vectors."""
