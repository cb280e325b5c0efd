"""Giving back the memory of closed decoders.

FFmpeg's aligned frame buffers leave holes that glibc reuses poorly, so the process would grow.
"""

import ctypes
import itertools
import sys

_DECODERS_A_TRIM = 64
_closed = itertools.count(1)
_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def note_closed_decoder() -> None:
    if _trim and next(_closed) % _DECODERS_A_TRIM == 0:
        _trim(ctypes.c_size_t(0))
