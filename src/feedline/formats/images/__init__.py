"""Image files to pixels, through Pillow and OpenCV."""

from feedline.formats.images.decoding import decode_image, read_header
from feedline.formats.images.errors import ImageError
from feedline.formats.images.header import ColorMode, ImageHeader, check_pixel_limit
from feedline.formats.images.identification import EXTENSIONS

__all__ = [
    "EXTENSIONS",
    "ColorMode",
    "ImageError",
    "ImageHeader",
    "check_pixel_limit",
    "decode_image",
    "read_header",
]
