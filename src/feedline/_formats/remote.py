"""Requests for files at fsspec URLs, with time-outs and retries.

Each function returns at once. Its future gives the answer or an `OSError`, and can be cancelled.
"""

import asyncio
import itertools
import random
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import TypeVar

from feedline._formats.remote_errors import as_os_error, may_pass
from feedline._formats.remote_stores import BlockingStore, S3Store, Store
from feedline._formats.remote_web import WebStore
from feedline._ir.errors import PipelineError
from feedline._ir.extras import import_extra

_Answer = TypeVar("_Answer")

PAUSES = (0.1, 0.3, 1.0, 3.0, 6.0)
"""The most seconds before each new try."""
FIRST_DEADLINE = 30.0
"""Seconds, where a store doesn't notice silence. It doubles with each try, for large files."""

_STORES: dict[str, type[S3Store] | type[WebStore]] = {
    "s3": S3Store,
    "s3a": S3Store,
    "http": WebStore,
    "https": WebStore,
}
_jitter = random.Random()  # the user's seeded generator must not be drawn from


def size_of(url: str) -> Future[int]:
    return _start(url, lambda store: store.size())


def read_whole(url: str) -> Future[bytes]:
    return _start(url, lambda store: store.whole())


def read_range(url: str, offset: int, size: int) -> Future[bytes]:
    async def read(store: Store) -> bytes:
        if offset < 0:
            raise ValueError(f"the offset {offset} is negative")
        return await store.part(offset, size) if size > 0 else b""

    return _start(url, read)


def list_folder(url: str) -> Future[tuple[list[str], list[str]]]:
    return _start(url, lambda store: store.listing(), lists=True)


def write(url: str, content: bytes) -> Future[None]:
    return _start(url, lambda store: store.write(content))


def _start(
    url: str, request: Callable[[Store], Awaitable[_Answer]], lists: bool = False
) -> Future[_Answer]:
    loop = import_extra("fsspec.asyn", "remote").get_loop()
    try:
        store = _store_of(url, lists)
    except PipelineError:
        raise
    except ImportError as error:
        raise PipelineError(f'{error}: pip install "feedline[remote]"') from None
    except Exception as error:
        failed: Future[_Answer] = Future()
        failed.set_exception(as_os_error(error, url))
        return failed
    return asyncio.run_coroutine_threadsafe(_persist(url, store, request), loop)


def _store_of(url: str, lists: bool) -> Store:
    """fsspec keeps one file system for each protocol and configuration, with its connections."""
    fsspec = import_extra("fsspec", "remote")
    protocol = url.partition("://")[0]
    if kind := _STORES.get(protocol):
        options = kind.options(fsspec.config.conf.get(protocol, {}), lists)
        # Not `url_to_fs`, to which a "::" in a key or an IPv6 address is a chain of stores.
        system = fsspec.filesystem(protocol, **options)
        return kind(system, system._strip_protocol(url))
    system, path = fsspec.core.url_to_fs(url)
    # A cache passes for the asynchronous store behind it, which is why the class is asked.
    return (Store if type(system).async_impl else BlockingStore)(system, path)


async def _persist(
    url: str, store: Store, request: Callable[[Store], Awaitable[_Answer]]
) -> _Answer:
    for retries in itertools.count():
        deadline = None if store.notices_silence else FIRST_DEADLINE * 2**retries
        try:
            return await asyncio.wait_for(request(store), deadline)
        except Exception as error:
            if retries == len(PAUSES) or not may_pass(error):
                failure = as_os_error(error, url, retries + 1)
                break
        await asyncio.sleep(PAUSES[retries] * _jitter.uniform(0.5, 1))
    raise failure  # out here, so that the first error and the secrets in it are not chained
