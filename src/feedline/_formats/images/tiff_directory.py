"""The first tag directory of a TIFF file or an EXIF block.

Pillow's parser is slower and reports damage through `warnings`, which threads cannot silence.
"""

import enum
import struct
from collections.abc import Collection, Mapping

from feedline._formats.images.errors import corrupt, truncated

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_SHORT = 3
_INTEGER_CODES = {1: "B", _SHORT: "H", 4: "I", 6: "b", 8: "h", 9: "i", 16: "Q"}


class Tag(enum.IntEnum):
    """The tags that affect pixels."""

    WIDTH = 256
    HEIGHT = 257
    BITS_PER_SAMPLE = 258
    COMPRESSION = 259
    PHOTOMETRIC = 262
    FILL_ORDER = 266
    STRIP_OFFSETS = 273
    ORIENTATION = 274
    SAMPLES_PER_PIXEL = 277
    ROWS_PER_STRIP = 278
    STRIP_BYTE_COUNTS = 279
    PLANAR_CONFIGURATION = 284
    GROUP_3_OPTIONS = 292
    GROUP_4_OPTIONS = 293
    PREDICTOR = 317
    COLOR_MAP = 320
    TILE_WIDTH = 322
    TILE_HEIGHT = 323
    TILE_OFFSETS = 324
    TILE_BYTE_COUNTS = 325
    EXTRA_SAMPLES = 338
    SAMPLE_FORMAT = 339
    JPEG_TABLES = 347
    OLD_JPEG_PROCESS = 512
    OLD_JPEG_OFFSET = 513
    OLD_JPEG_LENGTH = 514
    OLD_JPEG_RESTART_INTERVAL = 515
    OLD_JPEG_QUANTIZATION_TABLES = 519
    OLD_JPEG_DC_TABLES = 520
    OLD_JPEG_AC_TABLES = 521
    YCBCR_COEFFICIENTS = 529
    YCBCR_SUBSAMPLING = 530
    YCBCR_POSITIONING = 531
    REFERENCE_BLACK_WHITE = 532


class TiffDirectory:
    """Raises `struct.error` for a value that lies past the end of the content."""

    def __init__(self, content: bytes) -> None:
        if not content.startswith(SIGNATURES):
            raise corrupt("TIFF", "no byte-order mark")
        self._content = content
        self._order = order = "<" if content.startswith(b"II") else ">"
        is_bigtiff = b"+" in content[2:4]
        self._offset = struct.Struct(order + ("Q" if is_bigtiff else "I"))
        self._count = struct.Struct(order + ("Q" if is_bigtiff else "H"))
        self._entry = struct.Struct(order + ("HHQ8s" if is_bigtiff else "HHI4s"))

        (start,) = self._offset.unpack_from(content, self._offset.size)
        if start > len(content):
            raise truncated("TIFF")
        (count,) = self._count.unpack_from(content, start)
        start += self._count.size
        end = start + count * self._entry.size
        if end > len(content):
            raise truncated("TIFF")
        self._entries = {entry[0]: entry for entry in self._entry.iter_unpack(content[start:end])}

    def integers(self, tag: Tag) -> tuple[int, ...]:
        """The tag's values; none if it is absent or not of an integer type."""
        _, kind, count, field = self._entries.get(tag, (tag, 0, 0, b""))
        if kind not in _INTEGER_CODES:
            return ()
        layout = struct.Struct(f"{self._order}{count}{_INTEGER_CODES[kind]}")
        if layout.size <= len(field):
            return layout.unpack_from(field)
        (start,) = self._offset.unpack(field)
        return layout.unpack_from(self._content, min(start, len(self._content)))

    def integer(self, tag: Tag, default: int) -> int:
        return next(iter(self.integers(tag)), default)

    def rewritten(self, keep: Collection[Tag], add: Mapping[Tag, int]) -> bytes:
        """A one-page copy of the file, with the tags in `keep` and the 16-bit ones in `add`."""
        entries = {tag: entry for tag, entry in self._entries.items() if tag in keep}
        for tag, value in add.items():
            entries[tag] = (tag, _SHORT, 1, struct.pack(self._order + "H", value))
        # The new directory goes last, so every offset in its entries stays valid.
        return b"".join(
            [
                self._content[: self._offset.size],
                self._offset.pack(len(self._content)),
                memoryview(self._content)[2 * self._offset.size :],
                self._count.pack(len(entries)),
                *(self._entry.pack(*entries[tag]) for tag in sorted(entries)),
                self._offset.pack(0),
            ]
        )
