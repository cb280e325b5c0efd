"""PNG: imagecodecs is quickest for plain RGB. OpenCV takes the rest, as Pillow cuts 16 bits."""

import struct
import zlib
from contextlib import suppress

import numpy as np

from feedline._codecs.images import image_file
from feedline._codecs.images.image_file import ColorMode, ImageFile, ImageHeader, Raster
from feedline._native.deferred import deferred

imagecodecs = deferred("imagecodecs")

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_END_CHUNK = b"\0\0\0\0IEND\xae\x42\x60\x82"
_CHANNELS_BY_COLOR_TYPE = {0: 1, 2: 3, 3: 3, 4: 2, 6: 4}
_GRAY_COLOR_TYPE, _PALETTE_COLOR_TYPE = 0, 3
_COLOR_TYPE_OFFSET = 17  # in the header chunk
_PLAIN_RGB, _FORM_OFFSET = bytes([8, 2, 0, 0, 0]), 24  # 8 bits, and not interlaced


class PngFile(ImageFile):
    format = "PNG"

    def parse(self) -> ImageHeader:
        content = self.content
        kind, width, height, self._bits, color_type = struct.unpack_from(">4sIIBB", content, 12)
        if kind != b"IHDR" or color_type not in _CHANNELS_BY_COLOR_TYPE:
            raise image_file.corrupt(self.format, "the header chunk is invalid")
        self.sample_bytes = 2 if self._bits > 8 else 1
        self._has_palette = color_type == _PALETTE_COLOR_TYPE
        # libpng prints warnings about the other chunks, none of which changes the samples.
        needed = (b"IHDR", b"IDAT", b"PLTE" if self._has_palette else None)
        self._chunks: list[memoryview] = []
        orientation, start, view = 1, len(_SIGNATURE), memoryview(content)
        last_start = len(content) - 8
        while kind not in (b"IEND", b"\0\0\0\0") and start <= last_start:
            length, kind = struct.unpack_from(">I4s", content, start)
            end = start + length + 12
            if kind in needed:
                self._chunks.append(view[start:end])
                self._end = end
            elif kind == b"eXIf":
                orientation = image_file.exif_orientation(content[start + 8 : end - 4])
            start = end
        self._has_end_chunk = kind == b"IEND"
        channels = _CHANNELS_BY_COLOR_TYPE[color_type]
        return ImageHeader(self.format, height, width, channels, orientation)

    def check_length(self) -> None:
        if self._end > len(self.content):
            raise image_file.truncated(self.format)
        header, stored = self.header, sum(map(len, self._chunks))
        bits = self._bits * (1 if self._has_palette else header.channels)
        if header.height * header.width * bits > 8 * image_file.DEFLATE_RATIO * stored:
            raise image_file.too_short(header)

    def decode(self, color: ColorMode) -> Raster:
        if color is not ColorMode.BGR and self.content.startswith(_PLAIN_RGB, _FORM_OFFSET):
            with suppress(imagecodecs.PngError, ValueError):  # OpenCV then judges the file
                return Raster(imagecodecs.png_decode(_file_of(self._chunks)), "RGB", 255)
        is_plain_color = self.header.channels == 3 and self._bits <= 8
        flag = image_file.color_flag(color) if is_plain_color else image_file.UNCHANGED
        raster = self._decode(self._chunks, flag)
        if self.header.channels == 2:
            # OpenCV spreads grey and alpha over four channels.
            return Raster(raster.samples[..., ::3], "GRAY", raster.white)
        return raster

    def decode_indices(self) -> np.ndarray:
        self.require_one_channel(1 if self._has_palette else self.header.channels)
        # Indices are stored as grey levels are, so the file is relabelled as a grey one.
        stored_header, *others = self._chunks
        if zlib.crc32(stored_header[4:-4]) != int.from_bytes(stored_header[-4:], "big"):
            raise image_file.corrupt(self.format, "the header chunk is invalid")
        header = bytearray(stored_header)
        header[_COLOR_TYPE_OFFSET : _COLOR_TYPE_OFFSET + 1] = [_GRAY_COLOR_TYPE]
        header[-4:] = zlib.crc32(header[4:-4]).to_bytes(4, "big")
        chunks = [memoryview(header), *(each for each in others if each[4:8] != b"PLTE")]
        samples = self._decode(chunks, image_file.UNCHANGED).samples
        # OpenCV stretches grey of fewer bits to 8.
        return samples // (255 // ((1 << self._bits) - 1)) if self._bits < 8 else samples

    def _decode(self, chunks: list[memoryview], flag: int) -> Raster:
        try:
            return image_file.decode_with_opencv(self.format, _file_of(chunks), flag)
        except image_file.ImageError as error:
            if self._has_end_chunk:
                raise
            raise image_file.truncated(self.format) from error


def _file_of(chunks: list[memoryview]) -> bytes:
    return b"".join([_SIGNATURE, *chunks, _END_CHUNK])
