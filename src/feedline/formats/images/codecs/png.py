"""PNG: OpenCV decodes it, since Pillow cuts 16-bit colour to 8 bits."""

import re
import struct

import cv2

from feedline.formats.images.errors import ImageError, corrupt, truncated
from feedline.formats.images.header import ColorMode, ImageHeader
from feedline.formats.images.image_file import ImageFile
from feedline.formats.images.libraries import color_flag, decode_with_opencv
from feedline.formats.images.orientation import exif_orientation
from feedline.formats.images.raster import Raster

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_END_CHUNK = b"\0\0\0\0IEND\xae\x42\x60\x82"
_CHANNELS_BY_COLOR_TYPE = {0: 1, 2: 3, 3: 3, 4: 2, 6: 4}
_PALETTE_COLOR_TYPE = 3


class PngFile(ImageFile):
    format = "PNG"
    extensions = (".png",)
    signature = re.compile(re.escape(_SIGNATURE))

    def parse(self) -> ImageHeader:
        content = self.content
        kind, width, height, self._bits, color_type = struct.unpack_from(">4sIIBB", content, 12)
        if kind != b"IHDR" or color_type not in _CHANNELS_BY_COLOR_TYPE:
            raise corrupt(self.format, "the header chunk is invalid")
        # libpng prints warnings about the other chunks, none of which changes the samples.
        needed = (b"IHDR", b"IDAT", b"PLTE" if color_type == _PALETTE_COLOR_TYPE else None)
        self._chunks: list[slice] = []
        orientation, start = 1, len(_SIGNATURE)
        while kind != b"IEND" and start + 8 <= len(content):
            length, kind = struct.unpack_from(">I4s", content, start)
            end = start + length + 12
            if kind in needed:
                self._chunks.append(slice(start, end))
            elif kind == b"eXIf":
                orientation = exif_orientation(content[start + 8 : end - 4])
            start = end
        self._has_end_chunk = kind == b"IEND"
        channels = _CHANNELS_BY_COLOR_TYPE[color_type]
        return ImageHeader(self.format, height, width, channels, orientation)

    def decode(self, color: ColorMode) -> Raster:
        if self._chunks[-1].stop > len(self.content):
            raise truncated(self.format)
        view = memoryview(self.content)
        content = b"".join([_SIGNATURE, *(view[chunk] for chunk in self._chunks), _END_CHUNK])
        is_plain_color = self.header.channels == 3 and self._bits <= 8
        flag = color_flag(color) if is_plain_color else cv2.IMREAD_UNCHANGED
        try:
            raster = decode_with_opencv(self.format, content, flag)
        except ImageError as error:
            if self._has_end_chunk:
                raise
            raise truncated(self.format) from error
        if self.header.channels == 2:
            # OpenCV spreads grey and alpha over four channels.
            return Raster(raster.samples[..., ::3], "GRAY", raster.white)
        return raster
