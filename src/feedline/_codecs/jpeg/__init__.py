"""A region decoder for 8-bit Huffman JPEG files, with libjpeg-turbo's exact pixels.

Numba checks no bounds. `frame`, `survey` and `progressive` check all that comes from a file, and
decline anything irregular, which then goes to the library decoder. The later stages stay inside
their buffers whatever the entropy-coded data and the index hold.
"""
