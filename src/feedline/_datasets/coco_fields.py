"""The fields of a COCO file's entries, in every form that exporters give them."""

import re
import reprlib
from typing import Any

import numpy as np

Id = int | str

_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,30}")
_FLAGS = {None: False, 0: False, 1: True, "0": False, "1": True, "false": False, "true": True}
_SEPARATORS = re.compile(r"[\s_-]")
# Compressed run lengths are groups of five bits, one to a character, with the lowest first.
_FIRST_CHARACTER, _CONTINUED, _NEGATIVE, _GROUP_BITS, _MOST_GROUPS = ord("0"), 32, 16, 5, 7


def invalid(name: str, value: Any, expected: str) -> ValueError:
    return ValueError(f"{name!r} must be {expected}, not {reprlib.repr(value)}")


def required(entry: Any, name: str) -> Any:
    if (value := optional(entry, name)) is None:
        raise ValueError(f"{name!r} is missing")
    return value


def optional(entry: Any, name: str) -> Any:
    """None for a field that is absent. One that is only misspelt is not taken for absent."""
    if not isinstance(entry, dict):
        raise ValueError(f"expected a JSON object with {name!r}, not {reprlib.repr(entry)}")
    if name in entry:
        return entry[name]
    for key in entry:
        if len(key) >= len(name) - 1 and _bare_key(key) == _bare_key(name):
            raise ValueError(f"{key!r} must be spelt {name!r}")
    return None


def listed(entry: Any, name: str) -> list[Any]:
    value = optional(entry, name)
    if not isinstance(value, list | None):
        raise invalid(name, value, "a list")
    return value or []


def identifier(entry: Any, name: str) -> Id:
    """7, 7.0 and "7" are one id, as files mix them. "007" is text."""
    value = required(entry, name)
    if type(value) is int:
        return value
    if isinstance(value, str):
        return int(value) if _PLAIN_INTEGER.fullmatch(value) else value
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    raise invalid(name, value, "a whole number or a string")


def extent(entry: Any, name: str) -> int:
    value = identifier(entry, name)
    if not (isinstance(value, int) and 0 < value < 2**31):
        raise invalid(name, value, "a positive number of pixels")
    return value


def flag(entry: Any, name: str) -> bool:
    value = optional(entry, name)
    try:
        return _FLAGS[value.lower() if isinstance(value, str) else value]
    except (KeyError, TypeError):
        raise invalid(name, value, "0, 1, false or true") from None


def points(name: str, value: Any, width: int) -> np.ndarray:
    """A float32 table of this width, from a flat list or from a list of rows."""
    try:
        numbers = np.asarray(value, np.float32)
        if numbers.shape[1:] in ((), (width,)) and np.isfinite(numbers).all():
            return numbers.reshape(-1, width)
    except (ValueError, TypeError, OverflowError):
        pass
    raise invalid(name, value, f"finite numbers in groups of {width}")


def read_polygons(segmentation: Any) -> list[np.ndarray]:
    if not isinstance(segmentation, list):
        raise invalid("segmentation", segmentation, "a list of polygons or a run-length mask")
    if segmentation and not isinstance(segmentation[0], list):
        segmentation = [segmentation]
    outlines = [points("segmentation", each, 2) for each in segmentation]
    if len(outlines) > 2 and all(len(each) == 1 for each in outlines):  # one polygon, as pairs
        return [np.concatenate(outlines)]
    return [each for each in outlines if len(each)]


def run_lengths(mask: Any) -> tuple[np.ndarray, int, int]:
    """The runs of a plain or a compressed mask, then its width and height."""
    counts, size = required(mask, "counts"), required(mask, "size")
    if not (isinstance(size, list) and len(size) == 2):
        raise invalid("size", size, "a height and a width")
    height, width = (extent({"size": each}, "size") for each in size)
    try:
        runs = _decompressed(counts) if isinstance(counts, str) else np.array(counts, np.float64)
        if runs.ndim != 1 or not ((runs >= 0) & (runs < 2**32) & (runs == runs.round())).all():
            raise ValueError
    except (ValueError, TypeError, OverflowError):
        raise invalid("counts", counts, "run lengths, plain or compressed") from None
    if runs.sum() != height * width:
        raise ValueError(f"'counts' covers {runs.sum():.0f} pixels, but 'size' is {size}")
    return runs.astype(np.uint32), width, height


def _decompressed(text: str) -> np.ndarray:
    codes = np.frombuffer(text.encode("ascii"), np.uint8).astype(np.int64) - _FIRST_CHARACTER
    if not len(codes) or codes.min() < 0 or codes.max() >= 2 * _CONTINUED or codes[-1] & _CONTINUED:
        raise ValueError
    lasts = np.flatnonzero(codes < _CONTINUED)
    lengths = np.diff(lasts, prepend=-1)
    if lengths.max() > _MOST_GROUPS:
        raise ValueError
    firsts = lasts + 1 - lengths
    groups = codes % _CONTINUED
    groups[lasts] -= 2 * (groups[lasts] & _NEGATIVE)
    shifts = _GROUP_BITS * (np.arange(len(codes)) - firsts.repeat(lengths))
    runs = np.add.reduceat(groups << shifts, firsts)
    # From the fourth on, a run is stored as its difference from the last one of its kind.
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs


def _bare_key(key: str) -> str:
    return _SEPARATORS.sub("", key).lower()


def fits(key: Id, bits: int) -> bool:
    return isinstance(key, int) and -(1 << bits - 1) <= key < 1 << bits - 1


def read_box(entry: Any) -> np.ndarray:
    """The corner, width and height. Writers of masks may leave them to be worked out."""
    if (given := optional(entry, "bbox")) not in (None, []):
        boxes = points("bbox", given, 4)
        if len(boxes) != 1:
            raise invalid("bbox", given, "4 numbers")
        return boxes[0].copy()
    segmentation = optional(entry, "segmentation")
    if not segmentation:
        raise ValueError("'bbox' is missing, and there is no 'segmentation' to take it from")
    if isinstance(segmentation, dict):
        runs, _, height = run_lengths(segmentation)
        outlines = [_corners(runs, height)]
    else:
        outlines = read_polygons(segmentation)
    if not any(map(len, outlines)):
        return np.zeros(4, np.float32)
    corners = np.concatenate(outlines, dtype=np.float32)
    return np.concatenate([corners.min(axis=0), np.ptp(corners, axis=0)])


def _corners(runs: np.ndarray, height: int) -> np.ndarray:
    """Two opposite corners of the box around each of an object's runs."""
    ends, lengths = runs.cumsum(dtype=np.int64)[1::2], runs[1::2]
    left, top = np.divmod((ends - lengths)[lengths > 0], height)
    right, bottom = np.divmod(ends[lengths > 0] - 1, height)
    top[right > left], bottom[right > left] = 0, height - 1
    return np.concatenate([np.stack([left, top], 1), np.stack([right, bottom], 1) + 1])
