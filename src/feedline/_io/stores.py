"""What all remote stores share: their errors, and the form of one that fsspec serves."""

import asyncio
import errno
import os
import re
import secrets
import ssl
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Any, NamedTuple

from feedline._ir.errors import without_credentials

# EPERM is for what bars every file, such as bad credentials, and EACCES for what bars this one.
_BY_STATUS = {
    401: errno.EPERM,
    403: errno.EACCES,
    404: errno.ENOENT,
    407: errno.EPERM,
    410: errno.ENOENT,
}
_BY_KIND = {
    ssl.SSLCertVerificationError: errno.EPERM,
    FileNotFoundError: errno.ENOENT,
    PermissionError: errno.EACCES,
    IsADirectoryError: errno.EISDIR,
    NotADirectoryError: errno.ENOTDIR,
    asyncio.TimeoutError: errno.ETIMEDOUT,
    TimeoutError: errno.ETIMEDOUT,
    ValueError: errno.EINVAL,
    TypeError: errno.EINVAL,
    NotImplementedError: errno.EINVAL,
}
_LASTING = {errno.ENOTSUP, errno.EROFS, *_BY_KIND.values()} - {errno.ETIMEDOUT}
_TRY_LATER = {408, 429}
PAST_THE_END = 416
_TAGS = ("generation", "etag", "ETag", "mtime")  # in fsspec's `info`
# By name, as those of botocore, aiohttp and Google share no base class.
_SETUP_ERRORS = re.compile("Credential|HttpProxy|ParamValidation|Profile|SSO|Token")


class Refusal(Exception):
    """A server's answer that is an error, with the attributes that aiohttp gives its own."""

    def __init__(self, status: int, message: str, headers: Mapping[str, str]) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers


def status_of(error: BaseException) -> int | None:
    """The HTTP status behind an error of aiohttp, gcsfs or s3fs."""
    response = getattr(error.__cause__, "response", None)
    if isinstance(response, dict):
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    status = getattr(error, "status", None) or getattr(error, "code", None)
    return status if isinstance(status, int) else None


def may_pass(error: Exception) -> bool:
    status = status_of(error)
    if status is not None and status >= 300:
        return status >= 500 or status in _TRY_LATER or _number(error) == errno.ETIMEDOUT
    return _number(error) not in _LASTING


def wait_asked_for(error: Exception) -> float:
    """The seconds in the answer's `Retry-After`. A date goes by the server's clock, if it tells."""
    headers = getattr(error, "headers", None) or {}
    asked = headers.get("Retry-After", "").strip()
    if asked.replace(".", "", 1).isdecimal():
        return float(asked)
    with suppress(ValueError, OverflowError):
        if then := parsedate_tz(asked):
            now = parsedate_tz(headers.get("Date", ""))
            return max(mktime_tz(then) - (mktime_tz(now) if now else time.time()), 0)
    return 0


def as_os_error(error: Exception, url: str, *remarks: str) -> OSError:
    number, status = _number(error), status_of(error)
    cause = getattr(error, "strerror", None) or getattr(error, "message", None) or str(error)
    if number in (errno.ENOENT, errno.ETIMEDOUT) or not cause:
        cause = os.strerror(number)  # some stores give only the path, or nothing
    if status is not None and status >= 300:
        cause = f"{cause} (HTTP {status})"
    if "HttpProxy" in type(error).__name__:
        cause = f"the proxy answers {cause}"
    shown = without_credentials(url, is_url=True)
    cause = without_credentials(str(cause).replace(url, shown))
    return OSError(number, "; ".join([cause, *remarks]), shown)


def _number(error: Exception) -> int:
    if _SETUP_ERRORS.search(type(error).__name__):
        return errno.EPERM
    if number := _BY_STATUS.get(status_of(error) or 0):
        return number
    is_from_tls = isinstance(error, ssl.SSLError)  # which has numbers of its own
    if isinstance(error, OSError) and error.errno in _LASTING and not is_from_tls:
        return error.errno
    return next((each for kind, each in _BY_KIND.items() if isinstance(error, kind)), errno.EIO)


class Listing(NamedTuple):
    folders: list[str]
    """Two slashes in a key make a folder whose name is empty."""
    files: list[str]
    next_page: str | None = None


class Version(NamedTuple):
    size: int
    tag: str | None
    """It changes with the content. None if the store tells nothing of the kind."""


class Store:
    """A file or folder in an object store. Its methods run on fsspec's event loop."""

    notices_silence = False
    """Whether its library gives up on a silent connection, so that a try needs no deadline."""

    def __init__(self, system: Any, path: str) -> None:
        self.system, self.path = system, path

    async def size(self) -> int:
        return _version_in(await self.call("info", self.path)).size

    async def version(self) -> Version:
        self.system.invalidate_cache(self.path)
        return _version_in(await self.call("info", self.path))

    async def whole(self) -> bytes:
        return await self.call("cat_file", self.path)

    async def part(self, offset: int, size: int) -> bytes:
        try:
            content = await self.call("cat_file", self.path, start=offset, end=offset + size)
        except Exception as error:
            if status_of(error) != PAST_THE_END:
                raise
            content = b""
        if len(content) != size:
            expect(len(content), max(min(size, await self.size() - offset), 0))
        return content

    async def listing(self, page: str | None) -> Listing:
        folders: list[str] = []
        files: list[str] = []
        own = self.path.strip("/")
        for entry in await self.call("ls", self.path, detail=True):
            if entry["name"].strip("/") != own:
                name = entry["name"].rstrip("/").rpartition("/")[2]
                is_folder = entry["type"] == "directory"
                if entry.get("islink") or entry["type"] == "link":
                    is_folder = await self.call("isdir", entry["name"])
                (folders if is_folder else files).append(name)
            # gcsfs and s3fs give a prefix that ends in two slashes as the folder itself.
            elif entry.get("storageClass", entry.get("StorageClass")) == "DIRECTORY":
                await self._refuse_two_slashes()
            # Consoles mark a folder with an empty object whose key ends in a slash.
            elif entry["type"] == "file" and not entry["name"].endswith("/"):
                raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))
        return Listing(folders, files)

    async def _refuse_two_slashes(self) -> None:
        """fsspec drops a path's last slashes, so it can't list the folder that they make."""
        for key in await self.call("find", self.path, prefix="/"):
            if key.startswith(f"{self.path.strip('/')}//") and not key.endswith("/"):
                problem = f"the key {key!r} has two slashes in a row, so it can't be listed"
                raise OSError(errno.EINVAL, f"{problem}: rename it, or name the files in a list")

    async def write(self, content: bytes) -> None:
        await self.call("pipe_file", self.path, content)

    async def call(self, method: str, *arguments: Any, **keywords: Any) -> Any:
        return await getattr(self.system, f"_{method}")(*arguments, **keywords)


class BlockingStore(Store):
    """A store whose library has no coroutines. Most are file systems, not object stores."""

    async def whole(self) -> bytes:
        await self.size()  # refuses what is no file
        return await super().whole()

    async def part(self, offset: int, size: int) -> bytes:
        size = min(size, await self.size() - offset)
        return await super().part(offset, size) if size > 0 else b""

    async def write(self, content: bytes) -> None:
        draft = f"{self.path}.{secrets.token_hex(8)}.draft"
        try:
            await self.call("pipe_file", draft, content)
            await self.call("mv", draft, self.path)
        finally:
            if await self.call("exists", draft):
                await self.call("rm_file", draft)

    async def call(self, method: str, *arguments: Any, **keywords: Any) -> Any:
        return await asyncio.to_thread(getattr(self.system, method), *arguments, **keywords)


def _version_in(info: Mapping[str, Any]) -> Version:
    if info["type"] != "file":
        raise OSError(errno.EINVAL, "this is a directory, pipe or device")
    return Version(int(info["size"]), next((str(info[x]) for x in _TAGS if info.get(x)), None))


def expect(got: int, wanted: int) -> None:
    if got != wanted:
        raise OSError(errno.EIO, f"the server sent {got} bytes in place of {wanted}")
