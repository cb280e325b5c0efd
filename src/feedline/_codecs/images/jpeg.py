"""JPEG files that the region decoder leaves. All are walked first, to find damage.

OpenCV decodes them, except CMYK, whose inks only Pillow hands over.
"""

import functools
import itertools
import re
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from feedline._codecs.images import image_file
from feedline._codecs.images.image_file import ColorMode, ImageFile, ImageHeader, Raster
from feedline._codecs.jpeg import walk
from feedline._codecs.jpeg.frame import BLOCK_SIDE, BLOCK_SIZE, MAX_BLOCKS_PER_MCU, MAX_CODE_LENGTH
from feedline._native.deferred import deferred

cv2, pillow = deferred("cv2"), deferred("PIL.JpegImagePlugin")

START_OF_IMAGE = b"\xff\xd8"
END_OF_IMAGE = b"\xff\xd9"
HUFFMAN_TABLES = 0xC4
START_OF_SCAN = 0xDA
NUMBER_OF_LINES = 0xDC
RESTART_INTERVAL = 0xDD
EXIF_APPLICATION = 0xE1

FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
PROGRESSIVE_FRAMES = frozenset({0xC2, 0xCA})
LOSSLESS_FRAMES = frozenset({0xC3, 0xCB})
HUFFMAN_FRAMES = frozenset({0xC0, 0xC1, 0xC2, 0xC3})
ARITHMETIC_FRAMES = frozenset({0xC9, 0xCA, 0xCB})

# Passes over entropy-coded data, restart markers and fill bytes.
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")

_AC_SLOTS = 0x10
_NOISE = bytes(step * 73 % 255 for step in range(1, 256))
# A stream cut at the end of a restart interval reads on only after a restart marker.
_FALSE_CONTINUATION = _NOISE + b"".join(bytes([0xFF, 0xD0 + n]) + _NOISE for n in range(8))
# An arithmetic encoder may leave out its final zero bytes.
_IMPLIED_ZEROS = bytes(4)


class Segment(NamedTuple):
    """A marker's code, and where the payload after its length field lies."""

    marker: int
    start: int
    end: int


def segments(content: bytes) -> Iterator[Segment]:
    """Every segment up to and including the end-of-image marker, if there is one."""
    end = len(START_OF_IMAGE)
    while found := _MARKER.search(content, end):
        position = found.end()
        if found[0] == END_OF_IMAGE:
            yield Segment(END_OF_IMAGE[1], position, position)
            return
        (length,) = struct.unpack_from(">H", content, position)
        if length < 2:
            raise image_file.corrupt("JPEG", "a segment is shorter than its length field")
        end = position + length
        if end > len(content):
            raise image_file.truncated("JPEG")
        yield Segment(content[position - 1], position + 2, end)


def has_every_scan(stream: bytes, parts: Sequence[Segment], frame: Segment) -> bool:
    """Whether the scans that start in `stream` give every coefficient its last bit."""
    finished: dict[int, set[int]] = {}
    for marker, start, end in parts:
        if marker != START_OF_SCAN:
            continue
        first, last, approximation = struct.unpack_from("BBB", stream, end - 3)
        if frame.marker not in PROGRESSIVE_FRAMES:
            first, last = 0, BLOCK_SIZE - 1
        elif approximation & 0x0F:
            continue
        for name in _numbered(stream[start + 1 : end - 3 : 2]):
            finished.setdefault(name, set()).update(range(first, last + 1))
    return sum(map(len, finished.values())) >= BLOCK_SIZE * stream[frame.start + 5]


def spare_bytes(stream: bytes, parts: Sequence[Segment], frame: Segment) -> int:
    """What follows the last of some Huffman-coded scans. Refuses any that is cut or invalid."""
    layout = _Layout(stream, frame)
    scans = np.array(list(layout.scans(parts)), np.int64)
    intervals = int((-(-scans[:, walk.MCUS] // scans[:, walk.INTERVAL])).max())
    if intervals > len(stream) or layout.blocks > 8 * len(stream):  # each takes a bit at least
        raise image_file.truncated("JPEG")
    spare = walk.walk_scans(
        np.frombuffer(bytearray(stream) + _standard_tables()[0], np.uint8),
        scans,
        np.empty(len(stream) + walk.OVERRUN_BYTES, np.uint8),
        np.empty(intervals + 1, np.int32),
        np.empty(walk.LOOKUP_WORDS, np.int16),
        np.zeros(layout.blocks if frame.marker in PROGRESSIVE_FRAMES else 0, np.int64),
    )
    if spare == walk.TRUNCATED:
        raise image_file.truncated("JPEG")
    if spare == walk.CORRUPT:
        raise image_file.corrupt("JPEG", "a scan does not decode to its blocks")
    return spare


def ends_inside_an_arithmetic_scan(stream: bytes) -> bool:
    """Whether bytes added to `stream`, which has no end-of-image marker, change its pixels."""
    plain, continued = (
        image_file.decode_with_pillow(
            "JPEG", stream + _IMPLIED_ZEROS + tail + END_OF_IMAGE, pillow.JpegImageFile
        )
        for tail in (b"", _FALSE_CONTINUATION)
    )
    return not np.array_equal(plain.samples, continued.samples)


class _Layout:
    """Describes a frame's scans to the kernel, and checks all that it takes on trust."""

    def __init__(self, stream: bytes, frame: Segment) -> None:
        self._stream, self._marker = stream, frame.marker
        height, width, count = struct.unpack_from(">xHHB", stream, frame.start)
        entries = stream[frame.start + 6 : frame.end]
        factors = [divmod(each, 16) for each in entries[1::3]]
        is_sampled = all(1 <= across <= 4 and 1 <= down <= 4 for across, down in factors)
        if not (height and width and count and len(entries) == 3 * count and is_sampled):
            raise image_file.corrupt("JPEG", "the frame header is invalid")
        side = 1 if frame.marker in LOSSLESS_FRAMES else BLOCK_SIDE
        mcu_width, mcu_height = (side * max(each) for each in zip(*factors, strict=True))

        def units(across: int, down: int) -> int:
            return -(-width * across // mcu_width) * -(-height * down // mcu_height)

        self._mcus, self.blocks = units(1, 1), 0
        self._components: dict[int, tuple[int, int, int]] = {}
        """For each its blocks in an MCU, all its blocks, and the number of its first block."""
        for name, (across, down) in zip(_numbered(entries[::3]), factors, strict=True):
            self._components[name] = across * down, units(across, down), self.blocks
            self.blocks += units(across, down)

    def scans(self, parts: Sequence[Segment]) -> Iterator[list[int]]:
        stream, interval = self._stream, 0
        tables = {slot: len(stream) + at for slot, at in _standard_tables()[1].items()}
        ends = [*(part.start for part in parts[1:]), len(stream)]
        for part, end in zip(parts, ends, strict=True):
            if part.marker == HUFFMAN_TABLES:
                tables.update(_table_places(stream, part))
            elif part.marker == RESTART_INTERVAL:
                (interval,) = struct.unpack_from(">H", stream, part.start)
            elif part.marker == START_OF_SCAN:
                try:
                    yield [part.end, end, *self._describe(part, tables, interval)]
                except (KeyError, ValueError):
                    raise image_file.corrupt("JPEG", "a scan header is invalid") from None

    def _describe(self, header: Segment, tables: dict[int, int], interval: int) -> list[int]:
        count, *entries, first, last, approximation = self._stream[header.start : header.end]
        refines = approximation > 0x0F
        if self._marker not in PROGRESSIVE_FRAMES:
            kind = walk.FIRST_DC if self._marker in LOSSLESS_FRAMES else walk.SEQUENTIAL
        elif first == 0:
            kind = walk.LATER_DC if refines else walk.FIRST_DC
        elif count == 1 and first <= last < BLOCK_SIZE:
            kind = walk.LATER_AC if refines else walk.FIRST_AC
        else:
            raise ValueError
        has_dc = kind in (walk.SEQUENTIAL, walk.FIRST_DC)
        has_ac = kind not in (walk.FIRST_DC, walk.LATER_DC)
        fields: list[int] = []
        for name, slots in zip(_numbered(entries[::2]), entries[1::2], strict=True):
            in_mcu, blocks, history = self._components[name]
            fields.append(in_mcu if count > 1 else 1)  # a lone component is not interleaved
            fields.append(tables[slots >> 4] if has_dc else walk.UNUSED)
            fields.append(tables[_AC_SLOTS | slots & 15] if has_ac else walk.UNUSED)
        is_listed = 1 <= count <= walk.MAX_COMPONENTS and len(entries) == 2 * count
        if not is_listed or sum(fields[:: walk.COMPONENT_FIELDS]) > MAX_BLOCKS_PER_MCU:
            raise ValueError
        mcus = self._mcus if count > 1 else blocks
        fields += [0] * walk.COMPONENT_FIELDS * (walk.MAX_COMPONENTS - count)
        return [kind, first, last, mcus, interval or mcus, history, count, *fields]


def _numbered(identifiers: Sequence[int]) -> list[int]:
    """Components' names. Some encoders give several one identifier, and libjpeg goes by order."""
    return [each + 256 * identifiers[:at].count(each) for at, each in enumerate(identifiers)]


def _table_places(stream: bytes, segment: Segment) -> Iterator[tuple[int, int]]:
    """The slot of each Huffman table in a segment, and where its definition starts."""
    start = segment.start + 1
    while start + MAX_CODE_LENGTH <= segment.end:
        end = start + MAX_CODE_LENGTH + sum(stream[start : start + MAX_CODE_LENGTH])
        if end > segment.end:
            raise image_file.corrupt("JPEG", "a Huffman table is longer than its segment")
        yield stream[start - 1], start
        start = end + 1


@functools.cache
def _standard_tables() -> tuple[bytes, dict[int, int]]:
    """A file with the tables that frames of Motion JPEG leave out, and their places in it."""
    stream = cv2.imencode(".jpg", np.zeros((1, 1, 3), np.uint8))[1].tobytes()
    places = (_table_places(stream, x) for x in segments(stream) if x.marker == HUFFMAN_TABLES)
    return stream, dict(itertools.chain.from_iterable(places))


class JpegFile(ImageFile):
    format = "JPEG"

    def parse(self) -> ImageHeader:
        content = self.content
        frame: Segment | None = None
        self._exif: list[Segment] = []
        for segment in segments(content):
            if segment.marker == START_OF_SCAN:
                break
            if segment.marker in FRAMES:
                frame = frame or segment
            if segment.marker == EXIF_APPLICATION and content.startswith(
                image_file.EXIF_PREFIX, segment.start
            ):
                self._exif.append(segment)
        else:
            raise image_file.truncated(self.format)
        if frame is None:
            raise image_file.corrupt(self.format, "no frame header precedes the first scan")
        self._frame = frame
        self._bits, height, width, channels = struct.unpack_from(">BHHB", content, frame.start)
        orientation = 1
        if self._exif:
            _, start, end = self._exif[0]
            orientation = image_file.exif_orientation(content[start:end])
        height = height or self._restore_height()
        return ImageHeader(self.format, height, width, channels, orientation)

    def check_length(self) -> None:
        """Also drops trailing bytes, or adds the end-of-image marker if nothing else is missing."""
        content, parts = self.content, list(segments(self.content))
        self._is_closed = parts[-1].marker == END_OF_IMAGE[1]
        if not has_every_scan(content, parts, self._frame):
            raise image_file.truncated(self.format)
        is_huffman = self._frame.marker in HUFFMAN_FRAMES
        spare = spare_bytes(content, parts, self._frame) if is_huffman else 0
        if self._is_closed:
            self.content = content[: parts[-1].end]
        else:
            end = max(len(content) - spare, image_file.length_before_zeros(content))
            self.content = content[:end].rstrip(b"\xff") + END_OF_IMAGE

    def decode(self, color: ColorMode) -> Raster:
        if self._bits != 8:
            raise image_file.unsupported(self.format, f"{self._bits} bits per sample")
        if self.header.channels not in (1, 3, 4):
            raise image_file.unsupported(self.format, f"{self.header.channels} components")
        if not self._is_closed and self._frame.marker in ARITHMETIC_FRAMES:
            unclosed = self._without_exif().removesuffix(END_OF_IMAGE)
            if ends_inside_an_arithmetic_scan(unclosed.rstrip(b"\0")):
                raise image_file.truncated(self.format)
        if self.header.channels == 4:
            return image_file.decode_with_pillow(
                self.format, self._without_exif(), pillow.JpegImageFile
            )
        return image_file.decode_with_opencv(self.format, self.content, self._opencv_flag(color))

    def _opencv_flag(self, color: ColorMode) -> int:
        # libjpeg converts no colours in lossless mode.
        luma_only = color is ColorMode.GRAY and self._frame.marker not in LOSSLESS_FRAMES
        if luma_only or self.header.channels == 1:
            return image_file.GRAYSCALE
        return image_file.color_flag(color)

    def _restore_height(self) -> int:
        """Copy a height declared after the first scan to the frame header, where libjpeg looks."""
        for marker, start, _ in segments(self.content):
            if marker == NUMBER_OF_LINES:
                (height,) = struct.unpack_from(">H", self.content, start)
                field = self._frame.start + 1
                self.content = (
                    self.content[:field] + struct.pack(">H", height) + self.content[field + 2 :]
                )
                return height
        raise image_file.truncated(self.format)

    def _without_exif(self) -> bytes:
        """The content for Pillow, which would warn about damaged metadata."""
        content = bytearray(self.content)
        for _, start, end in reversed(self._exif):
            del content[start - 4 : end]
        return bytes(content)
