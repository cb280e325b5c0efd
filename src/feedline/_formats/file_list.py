"""A text file with a file's name and its label on each line."""

import codecs
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from feedline._formats import access
from feedline._native.jit import Bytes, Int32s, Int64s, inlined, kernel, routine

_TAB, _LINE_FEED, _RETURN, _SPACE, _QUOTE, _PLUS, _MINUS, _DOT, _ZERO = b'\t\n\r "+-.0'
_MARK = tuple(codecs.BOM_UTF8)
_LABEL_LIMIT = 1 << 31
_NOT_A_LABEL = 1 << 62
_CHUNK_BYTES = 4 << 20
_QUOTED_BYTES = 200

_NO_PROBLEM, _MALFORMED, _TOO_LARGE = range(3)
_NUMBER_AT_END = re.compile(r".*\s[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?", re.ASCII)
_CSV_ROW = re.compile(r'.*[,;]"?[+-]?\d+"?')
# Surrogates stand in for bytes that are not UTF-8.
_UNWRITABLE = re.compile("[\0\n\r\ud800-\udfff]|^$")
_NEEDS_QUOTES = re.compile('^[ \t\ufeff"]|[ \t]$')
_OTHER_LABELS = "; for other labels, pass 'files' and an array as 'labels'"


class FileList(NamedTuple):
    names: bytearray
    """Each ends in a null byte. They go to the file system as they are, whatever the locale."""
    starts: np.ndarray
    labels: np.ndarray


def read_file_list(path: str) -> FileList:
    """Lines of a name, spaces or tabs, and a 32-bit integer. Each may be in double quotes."""
    text = _read_text(path)
    most = _line_ends(text, len(text))
    starts, labels = np.empty(most, np.int64), np.empty(most, np.int32)
    problem, count, used, number, start, end = _parse(np.frombuffer(text, np.uint8), starts, labels)
    if problem:
        line = text[start : min(end, start + _QUOTED_BYTES)].decode(errors="ignore")
        raise ValueError(f"line {number} of {path} {_complaint(problem, line)}")
    del text[used:]
    return FileList(text, starts[:count], labels[:count])


def write_file_list(path: str, names: Iterable[str], labels: Iterable[int]) -> None:
    """Nothing is written if a name would not be read back as it is."""
    with access.writing_atomically(path) as file:
        for name, label in zip(names, labels, strict=True):
            text = os.fsencode(name).decode(errors="surrogateescape")
            if _UNWRITABLE.search(text):
                raise ValueError(
                    f"a file list can't hold the name {name!r}: "
                    "names must be UTF-8, without line breaks; rename it"
                )
            if _NEEDS_QUOTES.search(text):
                text = '"' + text.replace('"', '""') + '"'
            file.write(f"{text} {label}\n".encode())


def _complaint(problem: int, line: str) -> str:
    if problem == _TOO_LARGE:
        return f"has a label that does not fit in 32 bits: {line!r}{_OTHER_LABELS}"
    if _NUMBER_AT_END.fullmatch(line):
        return f"has a label that is not written as an integer: {line!r}{_OTHER_LABELS}"
    advice = "every line needs a label, and there is no header"
    if _CSV_ROW.fullmatch(line):
        advice = "save the list with spaces or tabs between its columns"
    return f"is not a name, a space and an integer: {line!r}; {advice}"


def _read_text(path: str) -> bytearray:
    """The file's bytes and a last line end. Checking in chunks avoids a second copy as a string."""
    text, checked = bytearray(), 0
    with access.open_file(path) as file:
        while True:
            chunk = file.read(_CHUNK_BYTES)
            text += chunk
            bad = text.find(0, checked)
            try:
                checked += codecs.utf_8_decode(text[checked:], "strict", not chunk)[1]
            except UnicodeDecodeError as error:
                bad = checked + error.start
            if bad >= 0:
                number = _line_ends(text, bad) + 1
                raise ValueError(f"line {number} of {path} is not UTF-8 text; save it as UTF-8")
            if not chunk:
                text.append(_LINE_FEED)
                return text


def _line_ends(text: bytearray, end: int) -> int:
    lone_returns = text.count(b"\r", 0, end) - text.count(b"\r\n", 0, end) if b"\r" in text else 0
    return text.count(b"\n", 0, end) + lone_returns


@inlined
def _is_blank(byte: int) -> bool:
    return byte in (_SPACE, _TAB)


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


@routine
def _label(text: Bytes, start: int, end: int) -> int:
    """The integer, or one past the limit if it is too large."""
    if _is_quoted(text, start, end):
        start, end = start + 1, end - 1
    sign = -1 if text[start] == _MINUS else 1
    if text[start] in (_PLUS, _MINUS):
        start += 1
    if end - start > 2 and text[end - 2] == _DOT and text[end - 1] == _ZERO:
        end -= 2  # as a column of floats is written
    value = 0
    for at in range(start, end):
        digit = np.int64(text[at]) - _ZERO
        if not 0 <= digit <= 9:
            return _NOT_A_LABEL
        value = min(value * 10 + int(digit), _LABEL_LIMIT + 1)
    return sign * value if start < end else _NOT_A_LABEL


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


@kernel(nogil=True)
def _parse(text: Bytes, starts: Int64s, labels: Int32s) -> tuple[int, int, int, int, int, int]:
    """Pack the names at the front of the text, over the lines that have been read.

    Returns the problem, the count and size of the names, and a bad line's number, start and end.
    """
    at = count = used = number = 0
    while at < len(text):
        number += 1
        # Lists that were joined have a byte-order mark in the middle too.
        if text[at] == _MARK[0] and text[at + 1] == _MARK[1] and text[at + 2] == _MARK[2]:
            at += len(_MARK)
        line = at
        while text[at] != _LINE_FEED and text[at] != _RETURN:
            at += 1
        start, end = _trimmed(text, line, at)
        at += 2 if text[at] == _RETURN and text[at + 1] == _LINE_FEED else 1
        if start == end:
            continue
        split = end
        while split > start and not _is_blank(text[split - 1]):
            split -= 1
        label = _label(text, split, end)
        if split == start or label == _NOT_A_LABEL:
            return _MALFORMED, count, used, number, start, end
        if not -_LABEL_LIMIT <= label < _LABEL_LIMIT:
            return _TOO_LARGE, count, used, number, start, end
        starts[count], labels[count] = used, label
        count += 1
        start, end = _trimmed(text, start, split)
        used = _move_name(text, start, end, used)
    return _NO_PROBLEM, count, used, 0, 0, 0
