"""BMP, PNM and GIF, the old formats of plain or simply packed rows."""

import re
import struct

import numpy as np
from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile

from feedline._codecs.images import image_file
from feedline._codecs.images.image_file import ColorMode, ImageFile, ImageHeader, Raster

_FILE_HEADER_SIZE = 14
_OS2_HEADER_SIZE = 12
_PIXELS_START_OFFSET, _COLORS_OFFSET, _ALPHA_MASK_OFFSET = 10, 46, 66
_UNCOMPRESSED, _RUN_LENGTH_8, _RUN_LENGTH_4, _BIT_FIELDS = range(4)
_END_OF_RUNS = b"\0\1"
_PADDING = 3
_RUN_PIXELS_PER_BYTE = 128  # at most: a run of 255 takes two

_GAP = re.compile(rb"(?:\s|#[^\r\n]*)*")
_NUMBER = re.compile(rb"\d{1,10}(?=\s|#|\Z)")

_EXTENSION, _FRAME, _TRAILER = b"!,;"
_GRAPHIC_CONTROL = 0xF9
_DISPOSAL_BITS = 0b11100
_HAS_PALETTE = 0x80
_GIF_PIXELS_PER_BYTE = 2731  # at most: a code of 12 bits stands for under 4,096


class BmpFile(ImageFile):
    """BMP: OpenCV decodes it, since Pillow lacks unusual bit fields."""

    format = "BMP"

    def parse(self) -> ImageHeader:
        content = self.content
        pixels_start, header_size = struct.unpack_from("<II", content, _PIXELS_START_OFFSET)
        header_end = _FILE_HEADER_SIZE + header_size
        if header_size == _OS2_HEADER_SIZE:
            width, height, bits = struct.unpack_from("<HH2xH", content, 18)
            compression, size, colors, entry_size = _UNCOMPRESSED, 0, 0, 3
        else:
            fields = struct.unpack_from("<ii2xHII8xI", content, 18)
            width, height, bits, compression, size, colors = fields
            entry_size = 4
        # A negative height says that the rows run from the top.
        height = abs(height)
        if compression in (_UNCOMPRESSED, _BIT_FIELDS):
            size = (width * bits + 31) // 32 * 4 * height
        self._has_runs = compression in (_RUN_LENGTH_8, _RUN_LENGTH_4)
        self._pixels_end = pixels_start + size if size else len(content)
        self._bits, self._entry_size = bits, entry_size
        self._header_end, self._pixels_start = header_end, pixels_start

        channels = 3
        if bits <= 8:
            palette = content[header_end : header_end + (colors or 1 << bits) * entry_size]
            if palette[0::entry_size] == palette[1::entry_size] == palette[2::entry_size]:
                channels = 1
        elif bits == 32 and compression == _BIT_FIELDS and header_end > _ALPHA_MASK_OFFSET:
            (alpha_mask,) = struct.unpack_from("<I", content, _ALPHA_MASK_OFFSET)
            channels = 4 if alpha_mask else 3
        return ImageHeader(self.format, height, width, channels, orientation=1)

    def check_length(self) -> None:
        if self._pixels_end > len(self.content):
            raise image_file.truncated(self.format)
        if self._has_runs:
            most = max(_RUN_PIXELS_PER_BYTE * len(self.content), image_file.BLANK_CANVAS)
            if self.header.height * self.header.width > most:
                raise image_file.too_short(self.header)
            # Two zeros end a row, so a tail of them would pass for blank rows.
            written = self.content[: self._pixels_end].rstrip(b"\0")
            if self._pixels_end - len(written) > _PADDING and not written.endswith(_END_OF_RUNS):
                raise image_file.truncated(self.format)

    def decode(self, color: ColorMode) -> Raster:
        if self._bits == 16:  # OpenCV leaves white at 248
            return image_file.decode_with_pillow(self.format, self.content, BmpImageFile)
        flags = {1: image_file.GRAYSCALE, 3: image_file.BGR, 4: image_file.UNCHANGED}
        return image_file.decode_with_opencv(self.format, self.content, flags[self.header.channels])

    def decode_indices(self) -> np.ndarray:
        if self._bits > 8:
            return super().decode_indices()
        # Each entry of the palette becomes the grey of its own index.
        ramp = np.arange(1 << self._bits, dtype=np.uint8).repeat(self._entry_size).tobytes()
        head = bytearray(self.content[: self._header_end])
        struct.pack_into("<I", head, _PIXELS_START_OFFSET, len(head) + len(ramp))
        if len(head) >= _COLORS_OFFSET + 4:
            struct.pack_into("<I", head, _COLORS_OFFSET, 1 << self._bits)
        content = b"".join([head, ramp, self.content[self._pixels_start :]])
        return image_file.decode_with_opencv(self.format, content, image_file.GRAYSCALE).samples


class PnmFile(ImageFile):
    """PBM, PGM and PPM, as text or binary: OpenCV decodes them."""

    format = "PNM"

    def parse(self) -> ImageHeader:
        kind = int(self.content[1:2])
        self._is_text, self._is_bitmap = kind <= 3, kind in (1, 4)
        self._header_end = 2
        width, height = self._next_number(), self._next_number()
        self._white = 1 if self._is_bitmap else self._next_number()
        if not 1 <= self._white <= 0xFFFF:
            raise image_file.corrupt(self.format, f"the maximum value is {self._white}")
        return ImageHeader(self.format, height, width, 3 if kind in (3, 6) else 1, orientation=1)

    def check_length(self) -> None:
        if not self._has_every_sample():
            raise image_file.truncated(self.format)

    def decode(self, color: ColorMode) -> Raster:
        # OpenCV needs white space after the last number of a text file.
        raster = image_file.decode_with_opencv(self.format, self.content + b"\n")
        opencv_scaled_it = self._is_bitmap or (self._is_text and self._white <= 0xFF)
        return raster if opencv_scaled_it else raster._replace(white=self._white)

    def decode_indices(self) -> np.ndarray:
        self.require_one_channel(self.header.channels)
        samples, _, white = self.decode(ColorMode.ANY)
        # Where OpenCV scales, it rounds down.
        return np.ceil(samples.astype(np.int64) * self._white / white).astype(samples.dtype)

    def _next_number(self) -> int:
        gap = _GAP.match(self.content, self._header_end)
        if gap is None or gap.end() == len(self.content):
            raise image_file.truncated(self.format)
        number = _NUMBER.match(self.content, gap.end())
        if number is None:
            raise image_file.corrupt(self.format, "the header holds something other than a number")
        self._header_end = number.end()
        return int(number[0])

    def _has_every_sample(self) -> bool:
        header, start = self.header, self._header_end + 1
        count = header.height * header.width * header.channels
        if self._is_text:
            words = self.content[start:].split()
            if words and words[-1].endswith(b"\0"):  # zeros may have replaced its last digits
                words.pop()
            return (sum(map(len, words)) if self._is_bitmap else len(words)) >= count
        if self._is_bitmap:
            return len(self.content) - start >= (header.width + 7) // 8 * header.height
        return len(self.content) - start >= count * (1 if self._white <= 0xFF else 2)


def _palette_bytes(flags: int) -> int:
    return 6 << (flags & 7) if flags & _HAS_PALETTE else 0


class _StrictGif(GifImageFile):
    def load_read(self, size: int) -> bytes:
        # A host program that sets LOAD_TRUNCATED_IMAGES would otherwise get a partial frame.
        if self.fp and (chunk := self.fp.read(size)):
            return chunk
        raise image_file.truncated("GIF")


class GifFile(ImageFile):
    """GIF, first frame: Pillow decodes it."""

    format = "GIF"

    def parse(self) -> ImageHeader:
        width, height, flags = struct.unpack_from("<HHB", self.content, 6)
        position = 13 + _palette_bytes(flags)
        self._control_flag_positions: list[int] = []
        while (introducer := self._byte(position)) != _FRAME:
            position += 1
            if introducer == _TRAILER:
                raise image_file.corrupt(self.format, "it holds no frame")
            if introducer == _EXTENSION:
                if self._byte(position) == _GRAPHIC_CONTROL:
                    self._control_flag_positions.append(position + 2)
                position += 1
                while length := self._byte(position):
                    position += 1 + length
                position += 1
        # The canvas grows to hold a frame that overhangs it.
        left, top, columns, rows = struct.unpack_from("<4H", self.content, position + 1)
        self._frame_start, self._frame_pixels = position, columns * rows
        height, width = max(height, top + rows), max(width, left + columns)
        if max(height, width) > 0xFFFF:
            raise image_file.corrupt(self.format, "the first frame lies outside the largest canvas")
        return ImageHeader(self.format, height, width, channels=3, orientation=1)

    def check_length(self) -> None:
        content, header = self.content, self.header
        flags = self._byte(self._frame_start + 9)
        position = start = self._frame_start + 11 + _palette_bytes(flags)
        while position < len(content) and content[position]:
            position += 1 + content[position]
        # With no trailer, the file may end with a last code's zero bits and an empty block.
        written = image_file.length_before_zeros(content)
        if position > len(content) or (written < position and len(content) > written + 2):
            raise image_file.truncated(self.format)
        # Later frames may paint what the first leaves of the canvas.
        painted = max(_GIF_PIXELS_PER_BYTE * len(content), image_file.BLANK_CANVAS)
        if (
            self._frame_pixels > _GIF_PIXELS_PER_BYTE * (position - start)
            or header.height * header.width > painted
        ):
            raise image_file.too_short(header)

    def decode(self, color: ColorMode) -> Raster:
        raster = image_file.decode_with_pillow(self.format, self._plain_content(), _StrictGif)
        if raster.space == "GRAY":
            return Raster(raster.samples.repeat(3, axis=2), "RGB", raster.white)
        return raster

    def decode_indices(self) -> np.ndarray:
        return image_file.indices_with_pillow(self.format, self._plain_content(), _StrictGif)

    def _plain_content(self) -> bytes:
        # Pillow applies its own pixel limit when it grows the canvas or prepares a disposal.
        content = bytearray(self.content)
        struct.pack_into("<HH", content, 6, self.header.width, self.header.height)
        for position in self._control_flag_positions:
            content[position] &= ~_DISPOSAL_BITS
        return bytes(content)

    def _byte(self, position: int) -> int:
        return struct.unpack_from("B", self.content, position)[0]
