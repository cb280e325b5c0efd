"""A window of the upright image in any file that a codec takes, for kernels to call.

First `read_header`, then `scratch_bytes`, then `decode_window`. After each, the picture's outcome
is DONE, or the file needs a library. NOT_LOADED asks for `load_codecs` and another try.
"""

import ctypes
import importlib
from contextlib import suppress

import numpy as np

from feedline._codecs.native.digests import digest_of_any
from feedline._codecs.native.picture import (
    COEFFICIENTS,
    DECLINED,
    DONE,
    NOT_LOADED,
    UPRIGHT,
    Box,
    Pictures,
    copy_upright,
    pixel_bytes,
    read_integer,
    stored_region,
    swaps_axes,
)
from feedline._native import bands
from feedline._native.jit import Bytes, Int64s, Int64Table, inlined, routine
from feedline._native.memory import ALIGNMENT, address_of, call_entry, carve, stack_words
from feedline._storage import records

JPEG, _PNG, _WEBP, _OTHER = range(4)
_MODULES = ("jpeg.region", "native.png", "native.webp")
_SIGNATURE_BYTES = 12
_START_OF_IMAGE = 0xFFD8
_PNG_SIGNATURE = int.from_bytes(b"\x89PNG\r\n\x1a\n", "big", signed=True)
_RIFF, _WEBP_FORM = (int.from_bytes(name, "big") for name in (b"RIFF", b"WEBP"))

_ENTRY, _LIBRARY, _MOST_FUNCTIONS = 0, 1, 4
_CALL_WORDS = 13

CODECS = np.zeros((_OTHER + 1, _LIBRARY + _MOST_FUNCTIONS), np.int64)
"""For each, the address of its kernel or why it has none, and those of its library's functions."""
CODECS[:, _ENTRY] = [NOT_LOADED] * _OTHER + [DECLINED]


def load_codecs(numbers: np.ndarray) -> None:
    """Each is loaded when its format is first met. Threads that race write the same words."""
    for number in set(numbers.tolist()):
        if CODECS[number, _ENTRY] == NOT_LOADED:
            module = importlib.import_module(f"feedline._codecs.{_MODULES[number]}")
            entry = DECLINED
            with suppress(ImportError, OSError, AttributeError):  # as where it is linked statically
                for place, name in enumerate(getattr(module, "FUNCTIONS", ()), _LIBRARY):
                    CODECS[number, place] = _function_of(module.LIBRARY, name)
                entry = DONE
            CODECS[number, _ENTRY] = module.decode.address if entry == DONE else DECLINED


def _function_of(extension: str, name: str) -> int:
    """From the C library that one of imagecodecs' extension modules is linked with."""
    library = ctypes.CDLL(importlib.import_module(f"imagecodecs.{extension}").__file__)
    return ctypes.cast(getattr(library, name), ctypes.c_void_p).value or 0


@inlined
def _codec_of(data: Bytes) -> int:
    if len(data) < _SIGNATURE_BYTES:
        return _OTHER
    if read_integer(data, 0, 2, True) == _START_OF_IMAGE:
        return JPEG
    if read_integer(data, 0, 8, True) == _PNG_SIGNATURE:
        return _PNG
    is_webp = (
        read_integer(data, 0, 4, True) == _RIFF and read_integer(data, 8, 4, True) == _WEBP_FORM
    )
    return _WEBP if is_webp else _OTHER


@routine
def _call(
    data: Bytes, pictures: Pictures, codecs: Int64Table, index: Int64s, out: Bytes, scratch: Bytes
) -> int:
    codec, words, results = codecs[pictures[0].codec], stack_words(_CALL_WORDS), stack_words(1)
    if codec[_ENTRY] < 0:
        return codec[_ENTRY]
    words[0], words[1], words[2] = codec[_ENTRY], address_of(data), len(data)
    words[3], words[4], words[5], words[6] = (
        address_of(pictures),
        1,
        address_of(codec[_LIBRARY:]),
        _MOST_FUNCTIONS,
    )
    words[7], words[8], words[9], words[10] = (
        address_of(index),
        len(index),
        address_of(out),
        len(out),
    )
    words[11], words[12] = address_of(scratch), len(scratch)
    if call_entry(words, results):
        raise IndexError("a codec went out of bounds")
    return results[0]


@routine
def read_header(data: Bytes, pictures: Pictures, codecs: Int64Table, upright: bool) -> bool:
    """Into the first of the pictures."""
    picture, nothing = pictures[0], data[:0]
    picture.codec, picture.depth = _codec_of(data), 0
    picture.outcome = _call(data, pictures, codecs, codecs[0, :0], nothing, nothing)
    picture.orientation = picture.orientation if upright else UPRIGHT
    return picture.outcome == DONE


@inlined
def upright_sides(pictures: Pictures) -> tuple[int, int]:
    height, width = pictures[0].height, pictures[0].width
    return (width, height) if swaps_axes(pictures[0].orientation) else (height, width)


@inlined
def _ask_for(pictures: Pictures, window: Box, cache: Int64s) -> tuple[Box, bool]:
    """The window as it is stored, and whether all of the image is asked for, to be kept."""
    picture = pictures[0]
    region, whole = stored_region(picture, window), Box(0, 0, picture.height, picture.width)
    keeps = picture.form != COEFFICIENTS and records.has_room(cache, _whole_bytes(pictures))
    picture.top, picture.left, picture.bottom, picture.right = whole if keeps else region
    return region, keeps


@inlined
def _whole_bytes(pictures: Pictures) -> int:
    return pictures[0].height * pictures[0].width * pictures[0].depth


@inlined
def _interim_bytes(pictures: Pictures, keeps: bool) -> int:
    """For pixels that can't go straight to the result."""
    picture = pictures[0]
    is_direct = picture.form == COEFFICIENTS or (picture.orientation == UPRIGHT and not keeps)
    box = Box(picture.top, picture.left, picture.bottom, picture.right)
    return 0 if is_direct else pixel_bytes(box, picture.depth)


@routine
def scratch_bytes(
    data: Bytes, pictures: Pictures, codecs: Int64Table, window: Box, cache: Int64s
) -> int:
    """The picture's `depth` and `form` must be set. Returns 0 if the codec can't give those."""
    keeps, nothing = _ask_for(pictures, window, cache)[1], data[:0]
    need = _call(data, pictures, codecs, cache[:0], nothing, nothing)
    pictures[0].outcome = DONE if need > 0 else DECLINED
    return need + _interim_bytes(pictures, keeps) + ALIGNMENT if need > 0 else 0


@routine
def decode_window(
    data: Bytes,
    pictures: Pictures,
    codecs: Int64Table,
    window: Box,
    stores: tuple[Int64s, Int64s],
    out: Bytes,
    scratch: Bytes,
    band: int = bands.NONE,
) -> bool:
    """`stores` are the entropy index, and the cache of decoded images."""
    picture, (index, cache), key = pictures[0], stores, (0, 0)
    (region, keeps), depth = _ask_for(pictures, window, cache), picture.depth
    if records.has_limit(cache) and picture.form != COEFFICIENTS:
        key = digest_of_any(data, depth << 8 | picture.form)
        kept = records.as_bytes(records.find(cache, key, records.words_for(_whole_bytes(pictures))))
        if len(kept):
            copy_upright(kept, picture.width * depth, region, picture.orientation, depth, out)
            return True
    interim, scratch = carve(scratch, _interim_bytes(pictures, keeps), np.uint8)
    picture.band = bands.NONE if len(interim) else band
    if _call(data, pictures, codecs, index, interim if len(interim) else out, scratch) != DONE:
        picture.outcome = DECLINED
        return False
    if keeps:
        records.offer(cache, key, interim[: _whole_bytes(pictures)])
    if len(interim):
        top, left, stride = picture.top, picture.left, (picture.right - picture.left) * depth
        inside = Box(region.top - top, region.left - left, region.bottom - top, region.right - left)
        copy_upright(interim, stride, inside, picture.orientation, depth, out)
    return True
