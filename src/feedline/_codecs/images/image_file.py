"""What all image formats share: errors, the header, the pixels, and calls into libraries."""

import abc
import enum
import functools
import io
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from feedline._native.deferred import deferred

Window = tuple[int, int, int, int]
"""Top, left, bottom and right."""

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
EXIF_PREFIX = b"Exif\0\0"
DEFLATE_RATIO = 1032
"""The most bytes that one byte of deflate stands for: a match of 258 takes two bits."""
BLANK_CANVAS = 1 << 24
"""The pixels that a file of any length may declare, in a format that need not paint them all."""

_INTEGER_CODES = {1: "B", 3: "H", 4: "I", 6: "b", 8: "h", 9: "i", 16: "Q"}
_ORIENTATION_TAG = 274
_VALUES_PER_PIXEL, _LEAST_VALUE_LIMIT = 4, 1 << 30

cv2 = deferred("cv2")

# OpenCV's flags, whose names would import it.
UNCHANGED, GRAYSCALE, BGR, _IGNORE_ORIENTATION, _RGB = -1, 0, 1, 128, 256

_SETTINGS = threading.Lock()


class ImageError(ValueError):
    """The bytes cannot be decoded. The message is the cause alone; the caller names the file."""


class MissingDecoder(ImageError):
    """The installation is at fault, so no other sample may stand in."""


def truncated(format: str) -> ImageError:
    return ImageError(f"the {format} data is truncated")


def too_short(header: "ImageHeader") -> ImageError:
    size = f"{header.width} x {header.height}"
    return ImageError(f"{truncated(header.format)}: it is too short for {size} pixels")


def corrupt(format: str, detail: str = "") -> ImageError:
    return ImageError(f"the {format} data is corrupt" + (f": {detail}" if detail else ""))


def unsupported(format: str, feature: str) -> ImageError:
    return ImageError(f"{format} images with {feature} are not supported")


def refused(format: str, detail: str = "") -> ImageError:
    """For a library's failure, which does not tell damage from a feature it lacks."""
    cause = f"the {format} data is corrupt or of an unsupported kind"
    return ImageError(cause + (f": {detail}" if detail else ""))


class Raster(NamedTuple):
    """HWC samples as stored. Channels past those of `space` are alpha, or further bands."""

    samples: np.ndarray
    space: Literal["GRAY", "RGB", "BGR", "CMYK"]
    white: float
    """The sample value of full intensity: 4095 for 12 bits held in uint16."""


@functools.cache
def full_intensity(dtype: np.dtype) -> int:
    return 1 if dtype.kind == "f" else (1 << 8 * dtype.itemsize - (dtype.kind == "i")) - 1


def first_directory(content: bytes) -> dict[int, int | None]:
    """Every tag of a TIFF file or an EXIF block, with its first value if that is a held integer.

    Pillow's parser is slower and reports damage through `warnings`, which threads cannot silence.
    """
    if not content.startswith(TIFF_SIGNATURES):
        raise corrupt("TIFF", "no byte-order mark")
    order = "<" if content.startswith(b"II") else ">"
    codes = ("Q", "Q", "HHQ8s") if b"+" in content[2:4] else ("I", "H", "HHI4s")
    offset, length, entry = (struct.Struct(order + code) for code in codes)
    (start,) = offset.unpack_from(content, offset.size)
    (count,) = length.unpack_from(content, min(start, len(content)))
    start += length.size
    if start + count * entry.size > len(content):
        raise truncated("TIFF")
    values: dict[int, int | None] = {}
    for tag, kind, number, field in entry.iter_unpack(content[start : start + count * entry.size]):
        code = order + _INTEGER_CODES.get(kind, "")
        is_held = 0 < number * struct.calcsize(code) <= len(field)
        values[tag] = struct.unpack_from(code, field)[0] if is_held else None
    return values


def directory_orientation(directory: dict[int, int | None]) -> int:
    value = directory.get(_ORIENTATION_TAG) or 1
    return value if 1 <= value <= 8 else 1


def exif_orientation(exif: bytes) -> int:
    """The orientation in an EXIF block. Damaged metadata means upright, never a lost image."""
    try:
        return directory_orientation(first_directory(exif.removeprefix(EXIF_PREFIX)))
    except (struct.error, ValueError):
        return 1


def upright(samples: np.ndarray, orientation: int) -> np.ndarray:
    """A view of HWC samples, turned as `orientation` asks."""
    if orientation >= 5:
        samples = samples.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        samples = samples[:, ::-1]
    if orientation in (3, 4, 7, 8):
        samples = samples[::-1]
    return samples


def as_stored(samples: np.ndarray, orientation: int) -> np.ndarray:
    """The inverse of `upright`."""
    return upright(samples, {6: 8, 8: 6}.get(orientation, orientation))


class ColorMode(enum.Enum):
    """The channels of a decoded image. ANY keeps those of the file, with palettes expanded.

    INDICES is one channel of labels: a palette's indices, or a grey image's values, never scaled.
    """

    RGB = enum.auto()
    BGR = enum.auto()
    GRAY = enum.auto()
    YCBCR = enum.auto()
    ANY = enum.auto()
    INDICES = enum.auto()


class ImageHeader(NamedTuple):
    """The extents as stored, and the EXIF orientation (1 to 8) that turns the image upright."""

    format: str
    height: int
    width: int
    channels: int
    orientation: int

    def shape(self, color: ColorMode, adjust_orientation: bool) -> tuple[int, int, int]:
        """The height, width and channel count that decoding the whole image gives."""
        is_single = color is ColorMode.GRAY or color is ColorMode.INDICES
        channels = self.channels if color is ColorMode.ANY else 1 if is_single else 3
        if adjust_orientation and self.orientation >= 5:
            return self.width, self.height, channels
        return self.height, self.width, channels


def check_pixel_limit(header: ImageHeader, max_pixels: int) -> None:
    """Refuse an image that declares more than `max_pixels` pixels, or far more values."""
    pixels = header.width * header.height
    if pixels > max_pixels:
        raise ImageError(
            f"the {header.format} header declares {header.width} x {header.height} = {pixels} "
            f"pixels, over the limit of {max_pixels}; Pipeline(max_image_pixels=...) adjusts it"
        )
    most_values = max(_VALUES_PER_PIXEL * max_pixels, _LEAST_VALUE_LIMIT)
    if pixels * header.channels > most_values:
        raise ImageError(
            f"the {header.format} header declares {header.channels} bands of {pixels} pixels, over "
            f"the limit of {most_values} values; Pipeline(max_image_pixels=...) adjusts it"
        )


def length_before_zeros(content: bytes) -> int:
    """A download that stops leaves zeros in the rest of the space that was set aside for it."""
    return len(content.rstrip(b"\0"))


class ImageFile(abc.ABC):
    """An encoded image with its header parsed. A `struct.error` means that the data ends early."""

    format: ClassVar[str]
    sample_bytes = 1
    """What the library takes to hold one sample."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        self.header = self.parse()

    @abc.abstractmethod
    def parse(self) -> ImageHeader:
        """Read the header, and keep what `decode` needs from it."""

    @abc.abstractmethod
    def check_length(self) -> None:
        """Refuse data that is too short for its header, or whose end was filled in with zeros.

        This must come before decoding, and takes little memory whatever the header declares.
        """

    @abc.abstractmethod
    def decode(self, color: ColorMode) -> Raster:
        """The stored pixels. `color` is a hint, except that ANY must get every channel."""

    def decode_indices(self) -> np.ndarray:
        """The one number that is stored for each pixel, as HWC."""
        self.require_one_channel(self.header.channels)
        return self.decode(ColorMode.ANY).samples

    def require_one_channel(self, stored_channels: int) -> None:
        if stored_channels != 1:
            raise ImageError(
                f"'palette_indices' needs a palette or a grey image, "
                f"but this {self.format} image stores {stored_channels} channels"
            )


def color_flag(color: ColorMode) -> int:
    """The OpenCV flag for three 8-bit channels, in the order that `color` needs."""
    return BGR if color is ColorMode.BGR else _RGB


def decode_with_opencv(format: str, content: bytes, flag: int = UNCHANGED) -> Raster:
    encoded = np.frombuffer(content, np.uint8)
    try:
        samples = cv2.imdecode(encoded, flag | _IGNORE_ORIENTATION)
    except cv2.error as error:
        raise refused(format, error.err) from error
    if samples is None:
        raise refused(format)
    white = full_intensity(samples.dtype)
    if samples.ndim == 2:
        return Raster(samples[..., None], "GRAY", white)
    return Raster(samples, "RGB" if flag == _RGB else "BGR", white)


@contextmanager
def library_errors(format: str) -> Iterator[None]:
    """The libraries raise a dozen unrelated exception types on bad data."""
    try:
        yield
    except ImageError:
        raise
    except Exception as error:
        raise refused(format, str(error)) from error


@contextmanager
def one_thread(module: ModuleType, setting: str) -> Iterator[None]:
    """For a library that takes its number of threads from a global, when it opens a file."""
    with _SETTINGS:
        usual = getattr(module, setting)
        setattr(module, setting, 1)
        try:
            yield
        finally:
            setattr(module, setting, usual)


def _loaded(content: bytes, plugin: Any) -> Any:
    """Takes one of Pillow's plugin classes, as `Image.open` would apply its own pixel limit."""
    file = plugin(io.BytesIO(content))
    # Arithmetic-coded JPEG data cannot be fed in pieces.
    file.decodermaxblock = len(content)
    file.load()
    return file


def indices_with_pillow(format: str, content: bytes, plugin: Any) -> np.ndarray:
    with library_errors(format):
        image = _loaded(content, plugin)
        if image.mode not in ("P", "L"):
            raise refused(format, "Pillow has replaced its indices with colours")
        return np.atleast_3d(np.asarray(image))


def decode_with_pillow(format: str, content: bytes, plugin: Any) -> Raster:
    with library_errors(format):
        image = _loaded(content, plugin)
        if image.mode == "1":
            image = image.convert("L")
        elif image.mode in ("P", "PA"):
            image.info.pop("transparency", None)
            image = image.convert("RGB" if image.mode == "P" else "RGBA")
        samples = np.atleast_3d(np.asarray(image))
    samples = samples.astype(samples.dtype.newbyteorder("="), copy=False)
    white = full_intensity(samples.dtype)
    if image.mode == "CMYK":
        return Raster(samples, "CMYK", white)
    return Raster(samples, "GRAY" if samples.shape[2] < 3 else "RGB", white)
