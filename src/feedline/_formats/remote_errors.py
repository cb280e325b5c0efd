"""The stores' many exceptions as OSErrors: their cause, and whether another try could help."""

import asyncio
import errno
import os
import re
import ssl

_USER = re.compile(r"(?<=://)[^/\s]*@")
_QUERY = re.compile(r"(https?://[^?\n]*)\?[^\s'\"]+", re.IGNORECASE)
_BY_STATUS = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT, 410: errno.ENOENT}
_BY_KIND = {
    FileNotFoundError: errno.ENOENT,
    PermissionError: errno.EACCES,
    IsADirectoryError: errno.EISDIR,
    NotADirectoryError: errno.ENOTDIR,
    asyncio.TimeoutError: errno.ETIMEDOUT,
    TimeoutError: errno.ETIMEDOUT,
    ValueError: errno.EINVAL,
    TypeError: errno.EINVAL,
    NotImplementedError: errno.EINVAL,
    ssl.SSLCertVerificationError: errno.EACCES,
}
_LASTING = {errno.ENOENT, errno.EACCES, errno.EISDIR, errno.ENOTDIR, errno.EINVAL, errno.EROFS}
_TRY_LATER = {408, 429}
PAST_THE_END = 416


def without_credentials(text: str) -> str:
    """The text with no user, password or signed query left in its URLs."""
    return _QUERY.sub(r"\1?...", _USER.sub("", text))


def status_of(error: BaseException) -> int | None:
    """The HTTP status behind an error of aiohttp, gcsfs or s3fs."""
    response = getattr(error.__cause__, "response", None)
    if isinstance(response, dict):
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    status = getattr(error, "status", None) or getattr(error, "code", None)
    return status if isinstance(status, int) else None


def may_pass(error: Exception) -> bool:
    status = status_of(error)
    if status is not None and status >= 400:
        return status >= 500 or status in _TRY_LATER or _number(error) == errno.ETIMEDOUT
    return _number(error) not in _LASTING


def as_os_error(error: Exception, url: str, tries: int = 1) -> OSError:
    number, status = _number(error), status_of(error)
    cause = getattr(error, "strerror", None) or getattr(error, "message", None) or str(error)
    if number in (errno.ENOENT, errno.ETIMEDOUT) or not cause:
        cause = os.strerror(number)  # some stores give only the path, or nothing
    if status is not None and status >= 400:
        cause = f"{cause} (HTTP {status})"
    if tries > 1:
        cause = f"{cause}; tried {tries} times"
    return OSError(number, without_credentials(str(cause)), without_credentials(url))


def _number(error: Exception) -> int:
    if number := _BY_STATUS.get(status_of(error) or 0):
        return number
    if "Credential" in type(error).__name__:  # botocore's and Google's share no base class
        return errno.EACCES
    if isinstance(error, OSError) and error.errno in _LASTING:
        return error.errno
    return next((each for kind, each in _BY_KIND.items() if isinstance(error, kind)), errno.EIO)
