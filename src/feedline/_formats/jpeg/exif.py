"""The orientation in an EXIF segment."""

from feedline._native.jit import Bytes, inlined, routine

UPRIGHT = 1
UNUSUAL = 0  # for the library decoder to judge

_LITTLE_ENDIAN, _BIG_ENDIAN = 0x49492A00, 0x4D4D002A
_ORIENTATION_TAG = 274
_SHORT_TYPE = 3
_HEADER_BYTES = 8
_ENTRY_BYTES = 12


@inlined
def read_integer(data: Bytes, start: int, length: int, big_endian: bool) -> int:
    value = 0
    for place in range(length):
        value = value << 8 | data[start + (place if big_endian else length - 1 - place)]
    return value


@routine
def read_orientation(tiff: Bytes) -> int:
    """From the TIFF structure that follows the EXIF signature. Damage means upright."""
    if len(tiff) < _HEADER_BYTES:
        return UPRIGHT
    signature = read_integer(tiff, 0, 4, True)
    if signature != _LITTLE_ENDIAN and signature != _BIG_ENDIAN:
        return UNUSUAL
    big = signature == _BIG_ENDIAN
    first_entry = read_integer(tiff, 4, 4, big) + 2
    if first_entry > len(tiff):
        return UPRIGHT
    end = first_entry + read_integer(tiff, first_entry - 2, 2, big) * _ENTRY_BYTES
    if end > len(tiff):
        return UPRIGHT
    orientation = UPRIGHT
    for entry in range(first_entry, end, _ENTRY_BYTES):
        if read_integer(tiff, entry, 2, big) == _ORIENTATION_TAG:
            kind, count = (
                read_integer(tiff, entry + 2, 2, big),
                read_integer(tiff, entry + 4, 4, big),
            )
            if kind != _SHORT_TYPE or count != 1:
                return UNUSUAL
            orientation = read_integer(tiff, entry + 8, 2, big)
    return orientation if 1 <= orientation <= 8 else UPRIGHT
