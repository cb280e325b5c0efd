"""The image codecs that kernels call, so that no Python runs for a sample.

`picture` has their contract, and `windows` is what their callers use. A file that a codec declines
goes to `_codecs.images`, which decodes it with a library or says what is wrong with it.
"""
