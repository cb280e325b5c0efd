"""Image files to pixels, through Pillow and OpenCV."""

from feedline._formats.images.decoding import decode_image, read_header
from feedline._formats.images.errors import ImageError
from feedline._formats.images.header import ColorMode, ImageHeader, check_pixel_limit
from feedline._formats.images.identification import EXTENSIONS

__all__ = [
    "EXTENSIONS",
    "ColorMode",
    "ImageError",
    "ImageHeader",
    "check_pixel_limit",
    "decode_image",
    "read_header",
]
