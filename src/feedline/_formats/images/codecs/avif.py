"""AVIF, first frame: Pillow's binding of libavif decodes it, to 8 bits."""

import re

import numpy as np
from PIL import AvifImagePlugin

from feedline._formats.images.codecs.boxes import boxes
from feedline._formats.images.errors import ImageError, truncated
from feedline._formats.images.header import ColorMode, ImageHeader
from feedline._formats.images.image_file import ImageFile
from feedline._formats.images.libraries import pillow_errors
from feedline._formats.images.raster import Raster

_IMAGE_BOXES = (b"ftyp", b"meta", b"moov", b"mdat")


class AvifFile(ImageFile):
    format = "AVIF"
    extensions = (".avif",)
    signature = re.compile(rb".{4}ftyp(?:.{4}){0,8}?avi[fs]", re.DOTALL)

    def parse(self) -> ImageHeader:
        if not AvifImagePlugin.SUPPORTED:
            raise ImageError("the installed Pillow was built without AVIF support")
        self._require_image_data()
        with pillow_errors(self.format):
            # The plugin class starts a thread for each core, and only a global changes that.
            self._decoder = AvifImagePlugin._avif.AvifDecoder(self.content, "auto", 1)
            (width, height), _, mode, _, _, orientation, _ = self._decoder.get_info()
        return ImageHeader(self.format, height, width, len(mode), orientation)

    def decode(self, color: ColorMode) -> Raster:
        header = self.header
        with pillow_errors(self.format):
            pixels = np.frombuffer(self._decoder.get_frame(0)[0], np.uint8)
            samples = pixels.reshape(header.height, header.width, header.channels)
        return Raster(samples, "GRAY" if header.channels < 3 else "RGB", white=255)

    def _require_image_data(self) -> None:
        seen = set()
        for box in boxes(self.content):
            if box.kind in _IMAGE_BOXES and box.end > len(self.content):
                raise truncated(self.format)
            seen.add(box.kind)
            if {b"meta", b"mdat"} <= seen:
                return
