"""Compressed shards. Whatever is wrong with one is a ValueError that names it."""

import importlib
import io
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

MOST_BYTES = 8 << 30
"""Of one shard after decompression, as it is held in memory."""

_CHUNK = 256 << 10  # of input: a decoder copies what is left of it at the end of each frame
_PIECE = 1 << 20  # of output
_LARGEST_WINDOW = 31  # in bits, which `zstd --long=31` needs
_ZSTD_SKIPPABLE = tuple(bytes([first]) + b"\x2a\x4d\x18" for first in range(0x50, 0x60))
_SIGNATURES = {
    "gzip": (b"\x1f\x8b\x08",),
    "bzip2": (b"BZh",),
    "xz": (b"\xfd7zXZ\0",),
    "zstd": (b"\x28\xb5\x2f\xfd", *_ZSTD_SKIPPABLE),
    "lz4": (b"\x04\x22\x4d\x18",),
    "zip": (b"PK\x03\x04",),
    "zlib": (b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda"),
}
READABLE = ("gzip", "zstd", "bzip2", "xz", "zlib")


def compression_of(head: bytes) -> str | None:
    """Test for a plain format first: a tar's first name or a record's length may look like one."""
    return next((name for name, magic in _SIGNATURES.items() if head.startswith(magic)), None)


def decompress(content: bytes, shown_name: str) -> bytearray:
    whole = bytearray()
    for piece in pieces_of(io.BytesIO(content), shown_name):
        whole += piece
    return whole


def pieces_of(file: BinaryIO, shown_name: str) -> Iterator[bytes]:
    """The decompressed content, through all members or frames. Only what is taken is read."""
    chunk, total = file.read(_CHUNK), 0
    if (kind := compression_of(chunk)) not in READABLE:
        raise ValueError(f"{shown_name!r} is not compressed with any of {', '.join(READABLE)}")
    new_decoder, damage = _codec(kind)
    decoder = new_decoder()
    while True:
        try:
            piece = decoder.decompress(chunk, _PIECE)
        except damage as error:
            raise ValueError(f"{shown_name!r} has damaged {kind} data: {error}") from None
        if (total := total + len(piece)) > MOST_BYTES:
            raise ValueError(
                f"{shown_name!r} holds over {MOST_BYTES / (1 << 30):g} GiB, the most for a "
                "compressed shard; decompress it, or split it"
            )
        yield piece
        if decoder.eof:
            if not (chunk := _after_padding(decoder.unused_data, file)):
                return
            decoder = new_decoder()
        elif piece:
            chunk = getattr(decoder, "unconsumed_tail", b"")  # all but zlib keep it themselves
        elif not (chunk := file.read(_CHUNK)):
            raise ValueError(f"{shown_name!r} is cut: it ends inside its {kind} data")


def _after_padding(chunk: bytes, file: BinaryIO) -> bytes:
    """The start of the next frame, if there is one. Tapes and xz put zeros after a frame."""
    while not (rest := chunk.lstrip(b"\0")) and (chunk := file.read(_CHUNK)):
        pass
    return rest


def _codec(kind: str) -> tuple[Callable[[], Any], type[Exception]]:
    """What makes a decoder for one frame, and what that raises. Python may be built without one."""
    if kind == "zstd":
        package = "compression" if sys.version_info >= (3, 14) else "backports"
        zstd = importlib.import_module(f"{package}.zstd")
        options = {zstd.DecompressionParameter.window_log_max: _LARGEST_WINDOW}
        return lambda: zstd.ZstdDecompressor(options=options), zstd.ZstdError
    if kind == "bzip2":
        import bz2

        return bz2.BZ2Decompressor, OSError
    if kind == "xz":
        import lzma

        return lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ), lzma.LZMAError
    window = zlib.MAX_WBITS + (16 if kind == "gzip" else 0)  # 16 asks for gzip's header
    return lambda: zlib.decompressobj(window), zlib.error
