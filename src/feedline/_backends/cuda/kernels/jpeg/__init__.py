"""Mixed decoding: `entropy` on the CPU, then `idct` and `pixels` on the GPU, as `step` directs."""
