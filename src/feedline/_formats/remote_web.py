"""Files on web servers. fsspec takes any answer for the range it asked for, so we check it here."""

import errno
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import unquote

from feedline._formats.remote_errors import PAST_THE_END
from feedline._formats.remote_stores import Store, expect
from feedline._ir.extras import import_extra

SILENCE = 15.0  # seconds
_PARTIAL = 206
_MOST_SKIPPED = 64 << 20  # bytes that are read and dropped, where a server ignores ranges
_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+|\*)")
_KEPT_ESCAPES = re.compile("%(?=23|25|3F)", re.IGNORECASE)  # a bare #, % or ? changes a URL


class WebStore(Store):
    notices_silence = True

    async def size(self) -> int:
        # Not HEAD, which a signed URL refuses.
        async with self._get(range(1)) as response:
            if response.status == PAST_THE_END:
                return 0
            size = _sent(response)[1] if response.status == _PARTIAL else response.content_length
        if size is None:
            raise OSError(errno.EINVAL, "the server does not tell the file's size")
        return size

    async def whole(self) -> bytes:
        async with self._get() as response:
            if response.status == _PARTIAL:
                raise OSError(errno.EIO, "the server sent a part in place of the whole file")
            _require_marked_end(response)
            return await response.read()

    async def part(self, offset: int, size: int) -> bytes:
        pieces, wanted = [], range(offset, offset + size)
        while wanted:  # a server may send less than was asked for, if it says so
            async with self._get(wanted) as response:
                if response.status == PAST_THE_END:
                    break
                if response.status != _PARTIAL:
                    pieces.append(await _cut_from_whole(response, wanted))
                    break
                sent, total = _sent(response)
                if not sent or sent.start != wanted.start or sent.stop > wanted.stop:
                    raise OSError(errno.EIO, "the server sent another range than was asked for")
                pieces.append(await _cut(response, range(len(sent) + 1)))
            expect(len(pieces[-1]), len(sent))
            wanted = range(sent.stop, wanted.stop if total is None else min(wanted.stop, total))
        return b"".join(pieces)

    async def listing(self) -> tuple[list[str], list[str]]:
        """What the folder's index page links to."""
        folder = self.path.rstrip("/") + "/"
        folders: list[str] = []
        files: list[str] = []
        for link in await self.call("ls", folder, detail=False):
            name = link.removeprefix(folder).removeprefix("./")
            if re.fullmatch(r"[^/?#]+/?", name) and name.rstrip("/") not in (".", ".."):
                plain = unquote(_KEPT_ESCAPES.sub("%25", name.rstrip("/")))
                (folders if name.endswith("/") else files).append(plain)
        return list(set(folders)), list(set(files))

    async def write(self, content: bytes) -> None:
        raise OSError(errno.EROFS, "a web server can't be written to")

    @staticmethod
    def options(configured: dict[str, Any], lists: bool) -> dict[str, Any]:
        if "timeout" in configured or "timeout" in configured.get("client_kwargs", {}):
            return {}
        limits = import_extra("aiohttp", "remote").ClientTimeout
        return {"timeout": limits(sock_connect=SILENCE, sock_read=SILENCE)}

    @asynccontextmanager
    async def _get(self, wanted: range | None = None) -> AsyncIterator[Any]:
        options = dict(self.system.kwargs)
        headers = {**options.pop("headers", {}), "Accept-Encoding": "identity"}
        if wanted:
            headers["Range"] = f"bytes={wanted.start}-{wanted.stop - 1}"
        session, url = await self.system.set_session(), self.system.encode_url(self.path)
        async with session.get(url, headers=headers, **options) as response:
            if not (wanted and response.status == PAST_THE_END):
                response.raise_for_status()
                if response.status not in (200, 203, _PARTIAL):
                    raise OSError(errno.EINVAL, f"the server sent no file (HTTP {response.status})")
            if wanted and response.headers.get("Content-Encoding", "") not in ("", "identity"):
                raise OSError(errno.EINVAL, "the server compresses the file, so it has no ranges")
            yield response


def _sent(response: Any) -> tuple[range, int | None]:
    """The bytes that a partial answer claims to hold, and the file's size."""
    match = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
    if match is None:
        raise OSError(errno.EIO, "the server sent a part of the file, but did not say which")
    return range(int(match[1]), int(match[2]) + 1), None if match[3] == "*" else int(match[3])


def _require_marked_end(response: Any) -> None:
    if response.content_length is None and "Transfer-Encoding" not in response.headers:
        raise OSError(errno.EINVAL, "the server sends no length, so a cut file would go unnoticed")


async def _cut_from_whole(response: Any, wanted: range) -> bytes:
    _require_marked_end(response)
    if wanted.start > _MOST_SKIPPED:
        limit = f"{_MOST_SKIPPED >> 20} MiB"
        raise OSError(errno.EINVAL, f"the server ignores ranges, which reading past {limit} needs")
    return await _cut(response, wanted)


async def _cut(response: Any, wanted: range) -> bytes:
    """Those bytes of the body. What follows them is not waited for."""
    pieces, position = [], 0
    while position < wanted.stop and (chunk := await response.content.readany()):
        pieces.append(chunk[max(wanted.start - position, 0) : wanted.stop - position])
        position += len(chunk)
    return b"".join(pieces)
