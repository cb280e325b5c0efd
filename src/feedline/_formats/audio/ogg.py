"""Whether an Ogg file is whole. It states no length, so libsndfile takes a cut one as short."""

import os
from typing import BinaryIO

from feedline._formats.audio.spliced_file import SplicedFile

_PAGE = b"OggS\0"
_HEADER_BYTES = 27
_LONGEST_PAGE = _HEADER_BYTES + 255 * 256
_FLAGS, _ENDS_STREAM = 5, 4
_SERIAL = slice(14, 18)


def whole_ogg(file: BinaryIO) -> SplicedFile:
    file.seek(0)
    first = file.read(_HEADER_BYTES)
    file.seek(max(file.seek(0, os.SEEK_END) - 2 * _LONGEST_PAGE, 0))
    tail = file.read()
    page = tail[max(tail.rfind(_PAGE), 0) :]
    if not _is_last(page):
        raise ValueError("the Ogg file is cut: the page that ends its stream is missing")
    if page[_SERIAL] != first[_SERIAL]:
        raise ValueError("the Ogg file holds several streams; save it again as one")
    return SplicedFile(file)


def _is_last(page: bytes) -> bool:
    if len(page) < _HEADER_BYTES or not page.startswith(_PAGE):
        return False
    body = _HEADER_BYTES + page[_HEADER_BYTES - 1]
    return body + sum(page[_HEADER_BYTES:body]) <= len(page) and bool(page[_FLAGS] & _ENDS_STREAM)
