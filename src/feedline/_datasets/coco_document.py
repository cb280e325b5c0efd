"""A COCO file's JSON, with its entries left as text until they are needed.

As Python objects, they would take six times the file's size.
"""

import codecs
import contextlib
import json
from typing import Any

import msgspec

from feedline._io import access

_BYTES_AT_ONCE = 1 << 20


class _Document(msgspec.Struct):
    images: list[msgspec.Raw]
    categories: list[msgspec.Raw]
    annotations: list[msgspec.Raw]


def read_document(path: str) -> Any:
    """The entries of its lists are for `parsed`."""
    content = access.read_whole(path)
    with contextlib.suppress(ValueError, msgspec.DecodeError, RecursionError):
        return msgspec.structs.asdict(msgspec.json.decode(_as_utf8(content), type=_Document))
    # Python's parser also takes NaN and lone surrogates, and says on which line a fault is.
    try:
        return json.loads(content)
    except UnicodeDecodeError as error:
        raise ValueError(f"byte {error.start} is not UTF-8 text; save the file as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"this is not valid JSON: {error}") from None


def parsed(entry: Any) -> Any:
    if not isinstance(entry, msgspec.Raw):
        return entry
    try:
        return msgspec.json.decode(entry)
    except msgspec.DecodeError:  # a number that is too large for a float
        return json.loads(bytes(entry))


def _as_utf8(content: bytes) -> bytes | memoryview:
    encoding = json.detect_encoding(content)
    if not encoding.startswith("utf-8"):
        return content.decode(encoding).encode()
    if not content.isascii():  # msgspec does not check the text that it skips
        starts = range(0, len(content), _BYTES_AT_ONCE)
        for _ in codecs.iterdecode((content[x : x + _BYTES_AT_ONCE] for x in starts), "utf-8"):
            pass
    return memoryview(content)[len(codecs.BOM_UTF8) if encoding == "utf-8-sig" else 0 :]
