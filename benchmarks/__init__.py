"""Feedline's benchmark. From the repository's root: python -m benchmarks --help"""
