"""A text file with a file's name on each line, and perhaps its label. It may have millions.

A kernel parses it: for ImageNet's list, Python takes ten times the time and four times the memory.
"""

import codecs
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from feedline._datasets import lists
from feedline._datasets.lists import NO_COLUMN
from feedline._io import access
from feedline._native.jit import Bytes, Int32s, Int64s, inlined, kernel, routine

_TAB, _LINE_FEED, _RETURN, _SPACE, _QUOTE, _PLUS, _MINUS, _ZERO = b'\t\n\r "+-0'
_DOT, _COMMA, _SEMICOLON, _SLASH, _BACKSLASH = b".,;/\\"
_EXPONENT_MARKS = tuple(b"eE")
_MARK = tuple(codecs.BOM_UTF8)
_LABEL_LIMIT = 1 << 31
_NOT_A_LABEL = 1 << 62
_NO_POINT, _GROUP_DIGITS = -1, 3
_LONGEST_QUOTE = 1 << 16

_NO_PROBLEM, _MALFORMED, _NOT_AN_INTEGER, _TOO_LARGE, _TOO_WIDE, _GROUPED = range(6)
_OTHER_LABELS = "for other labels, pass 'files' and an array as 'labels'"
_PROBLEMS = {
    _MALFORMED: ("lacks a name or a label", "every line is laid out like the first"),
    _NOT_AN_INTEGER: ("has a label that is not an integer", _OTHER_LABELS),
    _TOO_LARGE: ("has a label that does not fit in 32 bits", _OTHER_LABELS),
    _TOO_WIDE: (
        "has more cells than the list has columns",
        "quote a name that holds the separator, and title further columns in a header",
    ),
    _GROUPED: ("has a label that may count thousands", "write labels as plain integers"),
}
# Surrogates stand in for bytes that are not UTF-8.
_UNWRITABLE = re.compile("[\0\n\r\ud800-\udfff]|^$")
_NEEDS_QUOTES = re.compile('^[ \t\ufeff"]|[ \t,;]$')


class FileList(NamedTuple):
    names: bytearray
    """Each ends in a null byte. They go to the file system as they are, whatever the locale."""
    starts: np.ndarray
    labels: np.ndarray
    is_plain: bool
    """Whether it is laid out as `write_file_list` does."""


def read_file_list(path: str, root: str | None = None, has_labels: bool = True) -> FileList:
    """With the `root` of the names, a row is looked up where it could be something else."""

    def exists(name: str) -> bool:
        return root is not None and lists.is_file(lists.joined(root, os.fsdecode(name.encode())))

    text = lists.read_text(path)
    layout = lists.layout_of(path, text, {"label": lists.LABEL_TITLE} if has_labels else {}, exists)
    most = lists.line_ends(text, len(text))
    starts, labels = np.empty(most, np.int64), np.empty(most, np.int32)
    strays = np.zeros(5, np.int64)
    problem, count, used, number, start, end = _parse(
        np.frombuffer(text, np.uint8), *_settings(layout, has_labels), starts, labels, strays
    )
    if problem:
        line = text[start : min(end, start + _LONGEST_QUOTE)].decode(errors="ignore")
        raise lists.refusal(path, number, line, *_PROBLEMS[problem])
    del text[used:]
    if root is not None and 0 < strays[0] <= count / 2:
        for number, start in strays[1:].reshape(2, 2).tolist():
            if not exists(name := text[start : text.index(0, start)].decode()):
                raise lists.refusal(path, number, name, *lists.NOT_A_FILE)
    is_plain = not (layout.separator or layout.has_header)
    return FileList(text, starts[:count], labels[:count], is_plain)


def write_file_list(path: str, names: Iterable[str], labels: Iterable[int]) -> None:
    """Nothing is written if a name would not be read back as it is."""
    with access.writing_atomically(path) as file:
        for name, label in zip(names, labels, strict=True):
            text = os.fsencode(name).decode(errors="surrogateescape")
            if _UNWRITABLE.search(text):
                raise ValueError(
                    f"a file list can't hold the name {access.shown(name)!r}: "
                    "names must be UTF-8, without line breaks; rename it"
                )
            if _NEEDS_QUOTES.search(text):
                text = '"' + text.replace('"', '""') + '"'
            file.write(f"{text} {label}\n".encode())


def _settings(layout: lists.Layout, has_labels: bool) -> tuple[int, int, int, int, int, int]:
    name, label = (*layout.columns, NO_COLUMN)[:2] if layout.separator else (0, 1)
    separator = ord(layout.separator or "\0")
    first = layout.first
    label = label if has_labels else NO_COLUMN
    return first.offset, first.number, separator, name, label, layout.width


@inlined
def _is_blank(byte: int) -> bool:
    return byte in (_SPACE, _TAB)


@inlined
def _is_digit(byte: int) -> bool:
    return _ZERO <= byte <= _ZERO + 9


@inlined
def _digit(byte: int) -> int:
    return int(np.int64(byte) - _ZERO)


@inlined
def _is_quoted(text: Bytes, start: int, end: int) -> bool:
    return end - start > 2 and text[start] == _QUOTE and text[end - 1] == _QUOTE


@inlined
def _trimmed(text: Bytes, start: int, end: int) -> tuple[int, int]:
    while start < end and _is_blank(text[start]):
        start += 1
    while start < end and _is_blank(text[end - 1]):
        end -= 1
    return start, end


@inlined
def _sign(text: Bytes, at: int) -> tuple[int, int]:
    """The sign, and where the digits begin."""
    return -1 if text[at] == _MINUS else 1, at + (text[at] in (_PLUS, _MINUS))


@inlined
def _scaled(value: int, power: int) -> int:
    """`value * 10**power`, or one past the limit if that is too large."""
    while power > 0 and 0 < value <= _LABEL_LIMIT:
        value, power = value * 10, power - 1
    return min(value, _LABEL_LIMIT + 1)


@routine
def _exponent(text: Bytes, at: int, end: int) -> int:
    if text[at] not in _EXPONENT_MARKS:
        return _NOT_A_LABEL
    sign, at = _sign(text, at + 1)
    value = 0
    for each in range(at, end):
        if not _is_digit(text[each]):
            return _NOT_A_LABEL
        value = _scaled(value, 1) + _digit(text[each])
    return sign * value if at < end else _NOT_A_LABEL


@routine
def _label(text: Bytes, start: int, end: int, point: int) -> tuple[int, int]:
    """A whole number in any notation of floats, and how many digits follow its point."""
    if _is_quoted(text, start, end):
        start, end = start + 1, end - 1
    sign, at = _sign(text, start)
    if at >= end or not _is_digit(text[at]):
        return _NOT_A_LABEL, _NO_POINT
    # Zeros are held back until a digit follows them, so that any number of them fits.
    digits, zeros, decimals = 0, 0, _NO_POINT
    while at < end:
        if _is_digit(text[at]):
            zeros += 1
            decimals += decimals != _NO_POINT
            if text[at] != _ZERO:
                digits, zeros = _scaled(digits, zeros) + _digit(text[at]), 0
        elif decimals == _NO_POINT and text[at] in (_DOT, point):
            decimals = 0
        else:
            break
        at += 1
    exponent = _exponent(text, at, end) if at < end else 0
    power = zeros - max(decimals, 0) + exponent
    if exponent == _NOT_A_LABEL or (digits and power < 0):
        return _NOT_A_LABEL, _NO_POINT
    return sign * _scaled(digits, power), decimals if at == end else 0


@routine
def _plain_cells(text: Bytes, start: int, end: int, has_label: bool) -> tuple[int, int, int, int]:
    """The bounds of the name and of the label."""
    start, end = _trimmed(text, start, end)
    split = end
    while has_label and split > start and not _is_blank(text[split - 1]):
        split -= 1
    start, name_end = _trimmed(text, start, split)
    return start, name_end, split, end


@routine
def _cell(text: Bytes, at: int, end: int, separator: int) -> tuple[int, int, int]:
    """The bounds of a cell, with its quotes, and where the next one begins."""
    while at < end and text[at] == _SPACE:
        at += 1
    start = at
    if text[at] == _QUOTE:
        at += 1
        while at < end and (text[at] != _QUOTE or text[at + 1] == _QUOTE):
            at += 2 if text[at] == _QUOTE else 1
    while at < end and text[at] != separator:
        at += 1
    start, stop = _trimmed(text, start, at)
    is_empty = stop - start == 2 and text[start] == _QUOTE and text[start + 1] == _QUOTE
    return start, start if is_empty else stop, at + 1


@routine
def _table_cells(
    text: Bytes, at: int, end: int, separator: int, name_column: int, label_column: int
) -> tuple[int, int, int, int, int]:
    """The bounds of the name and of the label, and the cells up to the last that is not empty."""
    name = name_end = label = label_end = column = filled = 0
    while at < end:
        start, stop, at = _cell(text, at, end, separator)
        if column == name_column:
            name, name_end = start, stop
        elif column == label_column:
            label, label_end = start, stop
        column += 1
        filled = column if start < stop else filled
    return name, name_end, label, label_end, filled


@routine
def _move_name(text: Bytes, start: int, end: int, used: int) -> int:
    """Put the name at `used`, and return where the next one goes."""
    # As in CSV, a name in quotes has its own quotes doubled.
    quoted = _is_quoted(text, start, end)
    if quoted:
        start, end = start + 1, end - 1
    while start < end:
        byte = text[used] = text[start]
        start += 2 if quoted and byte == _QUOTE and text[start + 1] == _QUOTE else 1
        used += 1
    text[used] = 0
    return used + 1


@routine
def _is_stray(text: Bytes, start: int, end: int) -> bool:
    """`lists.is_stray`, for kernels. So is a name with another cell stuck to its end."""
    while end > start and text[end - 1] not in (_DOT, _SLASH, _BACKSLASH, _TAB):
        end -= 1
    return end == start or text[end - 1] == _TAB


@kernel(nogil=True)
def _parse(
    text: Bytes,
    at: int,
    first_number: int,
    separator: int,
    name_column: int,
    label_column: int,
    width: int,
    starts: Int64s,
    labels: Int32s,
    strays: Int64s,
) -> tuple[int, int, int, int, int, int]:
    """Pack the names at the front of the text, over the lines that have been read.

    Returns the problem, the count and size of the names, and a bad line's number, start and end.
    `strays` gets their count, and the line and the place of the first and of the last.
    """
    has_labels, point = label_column != NO_COLUMN, _COMMA if separator == _SEMICOLON else _DOT
    count = used = grouped_line = grouped_name = grouped_end = 0
    number, has_bare_label = first_number - 1, False
    while at < len(text):
        number += 1
        # Lists that were joined have a byte-order mark in the middle too.
        if text[at] == _MARK[0] and text[at + 1] == _MARK[1] and text[at + 2] == _MARK[2]:
            at += len(_MARK)
        line = at
        while text[at] != _LINE_FEED and text[at] != _RETURN:
            at += 1
        end = at
        at += 2 if text[at] == _RETURN and text[at + 1] == _LINE_FEED else 1
        if separator:
            name, name_end, label, label_end, filled = _table_cells(
                text, line, end, separator, name_column, label_column
            )
            if filled > width:
                return _TOO_WIDE, count, used, number, line, end
        else:
            name, name_end, label, label_end = _plain_cells(text, line, end, has_labels)
            filled = label_end - name
        if not filled:
            continue
        if name == name_end or (has_labels and label == label_end):
            return _MALFORMED, count, used, number, line, end
        value, decimals = _label(text, label, label_end, point) if has_labels else (0, 0)
        if value == _NOT_A_LABEL:
            return _NOT_AN_INTEGER, count, used, number, line, end
        if not -_LABEL_LIMIT <= value < _LABEL_LIMIT:
            return _TOO_LARGE, count, used, number, line, end
        starts[count], labels[count] = used, value
        if _is_stray(text, name, name_end):
            if not strays[0]:
                strays[1], strays[2] = number, used
            strays[0], strays[3], strays[4] = strays[0] + 1, number, used
        used = _move_name(text, name, name_end, used)
        # "1.000" is 1 where every label has a point, but beside "999" it may be a thousand.
        has_bare_label |= decimals == _NO_POINT
        if value and decimals == _GROUP_DIGITS and not grouped_line:
            grouped_line, grouped_name, grouped_end = number, starts[count], used - 1
        if grouped_line and has_bare_label:
            return _GROUPED, count, used, grouped_line, grouped_name, grouped_end
        count += 1
    return _NO_PROBLEM, count, used, 0, 0, 0
