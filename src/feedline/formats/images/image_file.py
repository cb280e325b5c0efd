"""What each file format provides."""

import abc
import re
from typing import ClassVar

from feedline.formats.images.header import ColorMode, ImageHeader
from feedline.formats.images.raster import Raster


class ImageFile(abc.ABC):
    """An encoded image with its header parsed. A `struct.error` means that the data ends early."""

    format: ClassVar[str]
    extensions: ClassVar[tuple[str, ...]]
    signature: ClassVar[re.Pattern[bytes]]

    def __init__(self, content: bytes) -> None:
        self.content = content
        self.header = self.parse()

    @abc.abstractmethod
    def parse(self) -> ImageHeader:
        """Read the header, and keep what `decode` needs from it."""

    @abc.abstractmethod
    def decode(self, color: ColorMode) -> Raster:
        """The stored pixels. `color` is a hint, except that ANY must get every channel."""
