"""A text file with a video's name, its label, and perhaps a start and an end on each line."""

import math
import os
import re
from typing import NamedTuple

from feedline._formats import access

_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_NUMBER_LIKE = re.compile(r'("?)[+-]?[.,]?\d[\d.,:]*([eE][+-]?\d+)?\1', re.ASCII)
_LABEL = re.compile(r"[+-]?\d{1,10}(\.0+)?", re.ASCII)
_EMPTY_CELL = re.compile(r"\t *\t")
_LABEL_LIMIT = 1 << 31
_MOST_NUMBERS = 3
_QUOTED_CHARACTERS = 200


class Entry(NamedTuple):
    name: str
    label: int
    start: float | None = None
    end: float | None = None


def read_video_list(path: str) -> list[Entry]:
    """Columns are parted by spaces or tabs. A name may hold spaces, and be in double quotes."""
    entries = []
    for number, raw in enumerate(access.read_whole(path).splitlines(), 1):
        place = f"line {number} of {access.shown(path)}"
        try:
            line = raw.decode("utf-8-sig").strip(" \t")
        except UnicodeDecodeError:
            line = "\0"
        if "\0" in line:
            raise ValueError(f"{place} is not UTF-8 text; save it as UTF-8")
        try:
            entries += [_entry(line)] if line else []
        except ValueError as error:
            raise ValueError(f"{place} {error}: {line[:_QUOTED_CHARACTERS]!r}") from None
    return entries


def _entry(line: str) -> Entry:
    name, fields = line, list[str]()
    while len(parts := name.rsplit(None, 1)) == 2 and _NUMBER_LIKE.fullmatch(parts[1]):
        name, fields = parts[0], [parts[1].strip('"'), *fields]
        if len(fields) > _MOST_NUMBERS:
            raise ValueError("has more numbers than a label, a start and an end")
    if not fields:
        raise ValueError(
            "is not 'name label [start [end]]', parted by spaces or tabs, and there is no header"
        )
    if "\t" in name or _EMPTY_CELL.search(line[len(name) :].lstrip()):
        raise ValueError("has a cell that is empty or is not a number")
    label, *bounds = fields
    if not _LABEL.fullmatch(label) or not -_LABEL_LIMIT <= float(label) < _LABEL_LIMIT:
        raise ValueError("has a label that is not a 32-bit integer")
    if not all(re.fullmatch(_NUMBER, each) and math.isfinite(float(each)) for each in bounds):
        raise ValueError("has a start or an end that is not a number like 12 or 1.5")
    if len(name) > 2 and name[0] == name[-1] == '"':
        name = name[1:-1].replace('""', '"')
    name = os.fsdecode(name.encode())  # the file system gets these bytes, whatever the locale
    entry = Entry(name, int(float(label)), *map(float, bounds))
    if entry.start is not None and entry.end is not None and 0 < entry.end < entry.start:
        raise ValueError("has an end before its start")
    return entry
