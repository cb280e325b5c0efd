"""Kernels, and the steps that launch them. Each module registers its own."""
