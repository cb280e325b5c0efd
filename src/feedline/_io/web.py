"""Files on web servers. fsspec takes any answer for the range it asked for, so we check it here."""

import asyncio
import ctypes
import errno
import functools
import io
import ipaddress
import logging
import os
import re
import string
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar
from urllib.parse import quote, unquote

from feedline._io.stores import (
    PAST_THE_END,
    BlockingStore,
    Listing,
    Refusal,
    Store,
    Version,
    expect,
)
from feedline._ir.errors import import_extra, without_credentials

_Client = TypeVar("_Client")

SILENCE = 15.0  # seconds
READ_BUFFER = 1 << 20  # with aiohttp's own, the connection pauses after every chunk
_PARTIAL = 206
_MOST_SKIPPED = 64 << 20  # bytes that are read and dropped, where a server ignores ranges
_MOST_RESERVED = 64 << 20  # for an answer, before its bytes have come
_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+|\*)")
_KEPT_ESCAPES = re.compile("%(?=23|25|3F)", re.IGNORECASE)  # a bare #, % or ? changes a URL
_URL_PARTS = re.compile(r"(\w+://[^/?#]*)([^?#]*)([^#]*)")
_DOUBLED_ESCAPES = re.compile("%25(?=[0-9A-F]{2})", re.IGNORECASE)
_UNSENDABLE = re.compile("[^!-~]")

_clients: dict[tuple[object, ...], Any] = {}


class WebStore(Store):
    notices_silence = True
    decodes = True
    """Whether a `Content-Encoding` is undone."""

    def __init__(self, url: str, configured: dict[str, Any]) -> None:
        """`configured` has the options in fsspec's configuration for the URL's protocol."""
        import_extra("aiohttp", "remote")
        self.path, self.configured = url, configured

    async def size(self) -> int:
        return (await self.version()).size

    async def version(self) -> Version:
        # Not HEAD, which a signed URL refuses.
        async with self._get(range(1)) as response:
            if response.status == PAST_THE_END:
                return Version(0, _tag_in(response.headers))
            size = _sent(response)[1] if response.status == _PARTIAL else response.content_length
        if size is None:
            raise OSError(errno.ENOTSUP, "the server does not tell the file's size")
        return Version(size, _tag_in(response.headers))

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

    async def listing(self, page: str | None) -> Listing:
        """What the folder's index page links to."""
        folder = self.path.rstrip("/") + "/"
        folders: list[str] = []
        files: list[str] = []
        for link in await self._system()._ls(folder, detail=False):
            name = link.removeprefix(folder).removeprefix("./")
            if re.fullmatch(r"[^/?#]+/?", name) and name.rstrip("/") not in (".", ".."):
                plain = unquote(_KEPT_ESCAPES.sub("%25", name.rstrip("/")))
                (folders if name.endswith("/") else files).append(plain)
        return Listing(list(set(folders)), list(set(files)))

    async def write(self, content: bytes) -> None:
        raise OSError(errno.EROFS, "a web server can't be written to")

    async def send(self, headers: dict[str, str]) -> Any:
        system = self._system()
        options = system.kwargs | {"headers": system.kwargs.get("headers", {}) | headers}
        return await (await system.set_session()).get(_as_given(self.path), **options)

    def _system(self) -> Any:
        return of_this_process(_file_system, self.configured, SILENCE)

    @asynccontextmanager
    async def _get(self, wanted: range | None = None) -> AsyncIterator[Any]:
        headers = {"Accept-Encoding": "identity"}
        if wanted:
            headers["Range"] = f"bytes={wanted.start}-{wanted.stop - 1}"
        async with await self.send(headers) as response:
            if not (wanted and response.status == PAST_THE_END):
                if not response.ok:
                    raise Refusal(response.status, response.reason, response.headers)
                if response.status not in (200, 203, _PARTIAL):
                    raise OSError(errno.EINVAL, f"the server sent no file (HTTP {response.status})")
            is_encoded = response.headers.get("Content-Encoding", "") not in ("", "identity")
            if wanted and is_encoded and self.decodes:
                raise OSError(errno.ENOTSUP, "the server compresses the file, so it has no ranges")
            yield response


class HubStore(WebStore):
    """A file on the Hugging Face Hub. Its library finds it, and the web client fetches it."""

    def __init__(self, url: str, configured: dict[str, Any]) -> None:
        """`configured` has fsspec's options for `hf`, such as `token` and `endpoint`."""
        super().__init__(url, {})
        library = import_extra("huggingface_hub", "hub")
        self._files, self._url = library.HfFileSystem(**configured), url
        self._headers = functools.partial(
            import_extra("huggingface_hub.utils", "hub").build_hf_headers,
            token=configured.get("token"),
        )

    async def listing(self, page: str | None) -> Listing:
        path = await asyncio.to_thread(lambda: self._files.resolve_path(self._url).unresolve())
        self._files.invalidate_cache(path)
        return await BlockingStore(self._files, path).listing(page)

    async def send(self, headers: dict[str, str]) -> Any:
        """aiohttp drops the token when the Hub redirects to another host."""
        self.path, own = await asyncio.to_thread(self._resolved)
        return await super().send(own | headers)

    def _resolved(self) -> tuple[str, dict[str, str]]:
        found, library = self._files.resolve_path(self._url), import_extra("huggingface_hub", "hub")
        if not hasattr(found, "repo_id"):  # a bucket
            return self._files.url(self._url), self._headers()
        place = {"repo_type": found.repo_type, "revision": found.revision}
        url = library.hf_hub_url(
            found.repo_id, found.path_in_repo, **place, endpoint=self._files.endpoint
        )
        return url, self._headers()


def of_this_process(make: Callable[..., _Client], *arguments: Any) -> _Client:
    """One client for each process and set of arguments, made on the event loop's thread."""
    key = (os.getpid(), make, repr(arguments))
    if key not in _clients:
        _clients[key] = make(*arguments)
        # It is never collected: a forked child that closed its copy, if only by exiting, would take
        # the parent's connections out of the epoll set that the two share.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(_clients[key]))
    return _clients[key]


async def prepare_hop(request: Any, send: Callable[[Any], Awaitable[Any]]) -> Any:
    """aiohttp calls it for a request, and again after each redirect."""
    url = request.url
    if _UNSENDABLE.search(url.raw_path_qs):
        escaped = quote(str(url), string.punctuation, errors="surrogateescape")
        request.url = type(url)(escaped, encoded=True)
    request.proxy = request.proxy or _proxy_for(url.scheme, url.raw_host, url.port)
    return await send(request)


@functools.lru_cache(1024)
def _proxy_for(scheme: str, host: str, port: int) -> Any:
    """Not aiohttp's `trust_env`, which costs two threads a request and sends ~/.netrc's login."""
    import urllib.request

    proxies = urllib.request.getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(f"{host}:{port}") or _in_networks(host, proxies):
        return None
    if "://" not in proxy:
        proxy = f"http://{proxy}"
    if not proxy.lower().startswith(("http://", "https://")):
        problem = f"{proxy} is no HTTP proxy: set {scheme}_proxy, or add {host} to no_proxy"
        raise OSError(errno.EPERM, problem)
    return import_extra("yarl", "remote").URL(proxy)


def _in_networks(host: str, proxies: dict[str, str]) -> bool:
    """Clusters put the likes of 10.0.0.0/8 in `no_proxy`, which urllib does not understand."""
    for entry in proxies.get("no", "").split(","):
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip(), strict=False):
                return True
    return False


def _file_system(configured: dict[str, Any], silence: float) -> Any:
    """fsspec's, for the user's headers and session, and for reading index pages."""
    client: dict[str, Any] = {"requote_redirect_url": False, "read_bufsize": READ_BUFFER}
    client |= configured.get("client_kwargs", {})
    client["middlewares"] = (*client.get("middlewares", ()), prepare_hop)
    limits = import_extra("aiohttp", "remote").ClientTimeout
    client.setdefault("timeout", limits(sock_connect=silence, sock_read=silence))
    logging.getLogger("fsspec.http").addFilter(_hide_credentials)
    options = configured | {"client_kwargs": client, "skip_instance_cache": True}
    return import_extra("fsspec", "remote").filesystem("http", **options | {"asynchronous": True})


def _hide_credentials(record: logging.LogRecord) -> bool:
    record.msg, record.args = without_credentials(record.getMessage()), ()
    return True


def _as_given(url: str) -> Any:
    """A signature covers the URL's very bytes, so no escape is undone or added."""
    parse = import_extra("yarl", "remote").URL
    parts = _URL_PARTS.match(url)
    assert parts
    origin, path, query = parse(parts[1]), parts[2], parts[3]
    if not query:  # it may be a root joined with a name, which has a "..", a "[" or a bare "%"
        path = _DOUBLED_ESCAPES.sub("%", origin.with_path(path).raw_path)
    return parse(f"{origin}{path}{query}", encoded=True)


def _tag_in(headers: Mapping[str, str]) -> str | None:
    """A time in seconds tells nothing while the file may yet change again in that second."""
    changed = headers.get("Last-Modified")
    return headers.get("ETag") or (None if changed == headers.get("Date") else changed)


def _sent(response: Any) -> tuple[range, int | None]:
    """The bytes that a partial answer claims to hold, and the file's size."""
    match = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
    if match is None:
        raise OSError(errno.EIO, "the server sent a part of the file, but did not say which")
    return range(int(match[1]), int(match[2]) + 1), None if match[3] == "*" else int(match[3])


def _require_marked_end(response: Any) -> None:
    if response.content_length is None and "Transfer-Encoding" not in response.headers:
        raise OSError(errno.ENOTSUP, "the server sends no length, so a cut would go unnoticed")


async def _cut_from_whole(response: Any, wanted: range) -> bytes:
    _require_marked_end(response)
    if wanted.start > _MOST_SKIPPED:
        limit = f"{_MOST_SKIPPED >> 20} MiB"
        raise OSError(errno.ENOTSUP, f"the server ignores ranges, which reads past {limit} need")
    return await _cut(response, wanted)


async def _cut(response: Any, wanted: range) -> bytes:
    """Those bytes of the body. What follows them is not waited for."""
    content, position = io.BytesIO(bytes(min(len(wanted), _MOST_RESERVED))), 0
    while position < wanted.stop and (chunk := await response.content.readany()):
        # At once, while the chunk is in the CPU's cache. Its memory then serves the next one.
        content.write(memoryview(chunk)[max(wanted.start - position, 0) : wanted.stop - position])
        position += len(chunk)
    content.truncate()
    return content.getvalue()
