"""Lists of recordings and of videos, with the part of each that is wanted."""

import io
import json
import math
import os
import re
import reprlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from feedline._datasets import lists
from feedline._io import access
from feedline._io.progress import tracked

_LONGEST_LINE = 1 << 24
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")  # surrogates stand in for bytes that are not UTF-8

_QUOTED_SECONDS = re.compile(r" *\+?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)? *", re.ASCII)

_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", re.ASCII)
_EMPTY_CELL = re.compile(r"\t *\t")
_LABEL_LIMIT = 1 << 31
_MOST_NUMBERS = 3
_FRAMES, _SECONDS = "(frames?)?", "(time(stamp)?)?(s|secs?|seconds?)?"


class Entry(NamedTuple):
    path: bytes
    """It goes to the file system as UTF-8, whatever the locale."""
    offset: float
    duration: float
    """Infinite if the entry runs to the file's end."""
    text: bytes


def read_manifest(path: str, relative_to: str) -> Iterator[tuple[int, Entry]]:
    """Each entry, with the number of its line."""
    locate = lists.Locator(path, relative_to)
    with io.TextIOWrapper(access.open_file(path), "utf-8-sig", "surrogateescape") as file:
        lines = iter(lambda: file.readline(_LONGEST_LINE + 1), "")
        for number, line in enumerate(tracked(lines, None, "Reading the manifest"), 1):
            try:
                if line.strip():
                    yield number, _entry(_fields(line), locate)
            except ValueError as error:
                raise ValueError(f"line {number} of {access.shown(path)} {error}") from None


def _fields(line: str) -> dict[str, Any]:
    if len(line) > _LONGEST_LINE:
        raise ValueError(f"is past the limit of {_LONGEST_LINE} characters")
    if _NOT_TEXT.search(line):
        raise ValueError("is not UTF-8 text; save it as UTF-8")
    advice = "a manifest has one whole JSON object on each line"
    try:
        fields = json.loads(line, parse_int=float)
    except json.JSONDecodeError as error:
        raise ValueError(f"is not JSON ({error.msg}, column {error.pos + 1}); {advice}") from None
    except RecursionError:
        raise ValueError("is nested too deeply") from None
    if not isinstance(fields, dict):
        raise ValueError(f"is not an object; {advice}")
    return fields


def _entry(fields: dict[str, Any], locate: lists.Locator) -> Entry:
    path, text = fields.get("audio_filepath"), fields.get("text")
    if path is None:
        raise ValueError(f"has no 'audio_filepath', only {reprlib.repr(list(fields))}")
    if not isinstance(path, str) or not path or "\0" in path:
        kind = "is empty or holds a null character" if isinstance(path, str) else "is not in quotes"
        raise ValueError(f"has an 'audio_filepath' that {kind}")
    if not isinstance(text, str | None):
        raise ValueError(f"has a 'text' that is not in quotes: {reprlib.repr(text)}")
    try:
        name, encoded = path.encode(errors="surrogateescape"), (text or "").encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"has a character that can't be encoded ({error.reason})") from None
    name = os.fsencode(locate(os.fsdecode(name)))
    # As in NeMo, a duration of 0 means the whole file.
    return Entry(
        name, _seconds(fields, "offset"), _seconds(fields, "duration") or math.inf, encoded
    )


def _seconds(fields: dict[str, Any], name: str) -> float:
    value = fields.get(name)
    if value is None:
        return 0.0
    if isinstance(value, str) and _QUOTED_SECONDS.fullmatch(value):
        value = float(value)
    if not isinstance(value, float) or not 0 <= value < math.inf:
        raise ValueError(f"needs a number of seconds from 0 up as {name!r}: {reprlib.repr(value)}")
    return value


class VideoEntry(NamedTuple):
    name: str
    label: int
    start: float | None = None
    end: float | None = None


def read_video_list(
    path: str, root: str | None = None, locate: Callable[[str], str] = str, in_frames: bool = False
) -> list[VideoEntry]:
    """`locate` turns a name as it is written into one under the root.

    With a root, a row is looked up where it could be something else.
    """

    def exists(name: str) -> bool:
        if root is None:
            return False
        return lists.is_file(lists.joined(root, locate(os.fsdecode(name.encode()))))

    text, unit = lists.read_text(path), _FRAMES if in_frames else _SECONDS
    suffix = " (in frames)" if in_frames else " (in seconds)"
    titles = {
        "label": lists.LABEL_TITLE,
        "start": f"{unit}(start|begin|from){unit}",
        "end" + suffix: f"{unit}(end|stop|to){unit}",
    }
    layout = lists.layout_of(path, text, titles, exists)
    entries, strays = [], []
    for line in lists.lines_of(text, layout.first.number, layout.first.offset):
        try:
            cells = _table_cells(line.text, layout) if layout.separator else _plain_cells(line.text)
            if cells:
                name = os.fsdecode(cells[0].encode())  # these bytes, whatever the locale
                entries.append(VideoEntry(locate(name), *_numbers(*cells[1:])))
                strays += [(line, entries[-1].name)] * lists.is_stray(name)
        except ValueError as error:
            raise lists.refusal(path, line.number, line.text, error) from None
    if root is not None and len(strays) <= len(entries) / 2:
        for line, name in strays[:1] + strays[-1:]:
            if not lists.is_file(lists.joined(root, name)):
                raise lists.refusal(path, line.number, line.text, *lists.NOT_A_FILE)
    return entries


def _plain_cells(line: str) -> list[str]:
    line = line.strip(" \t")
    name, numbers = lists.split_plain(line, _MOST_NUMBERS + 1)
    if len(numbers) > _MOST_NUMBERS:
        raise ValueError("has more numbers than a label, a start and an end")
    if not numbers:
        raise ValueError("is not 'name label [start [end]]', laid out like the first line")
    if "\t" in name or _EMPTY_CELL.search(line[len(name) :].lstrip()):
        raise ValueError("has a cell that is empty or is not a number")
    if len(name) > 2 and name[0] == name[-1] == '"':
        name = name[1:-1].replace('""', '"')
    return [name, *numbers]


def _table_cells(line: str, layout: lists.Layout) -> list[str]:
    """An empty start is the video's, and so is an empty end. An empty row has no cells."""
    cells = lists.cells_of(line, layout.separator)
    if not any(cells):
        return []
    if any(cells[layout.width :]):
        raise ValueError("has more cells than the list has columns")
    cells += [""] * layout.width
    name, *numbers = (
        "" if column == lists.NO_COLUMN else cells[column] for column in layout.columns
    )
    if not (name and numbers[0]):
        raise ValueError("lacks a name or a label")
    if layout.separator == ";":  # as spreadsheets write where the comma is the decimal point
        if unclear := next(filter(_GROUPED.fullmatch, numbers), None):
            raise ValueError(f"has {unclear}, which may count thousands; part the cells by commas")
        numbers = [each.replace(",", ".") for each in numbers]
    label, start, end = numbers
    return [name, label, start or "0", end] if end else [name, *filter(None, (label, start))]


def _numbers(label: str, *bounds: str) -> tuple[int, float | None, float | None]:
    value = float(label) if _NUMBER.fullmatch(label) else math.nan
    if not (value.is_integer() and -_LABEL_LIMIT <= value < _LABEL_LIMIT):
        raise ValueError("has a label that is not a 32-bit integer")
    if not all(_NUMBER.fullmatch(each) and math.isfinite(float(each)) for each in bounds):
        raise ValueError("has a start or an end that is not a number like 12 or 1.5")
    start, end = (*map(float, bounds), None, None)[:2]
    if start is not None and end is not None and 0 < end < start:
        raise ValueError("has an end before its start")
    return int(value), start, end
