"""Requests for files at fsspec URLs, with time-outs and retries.

Each function returns at once. Its future gives the answer or an `OSError`, and can be cancelled.
"""

import asyncio
import importlib.util
import itertools
import random
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

from feedline._io.shard_cache import CachedStore, caches
from feedline._io.stores import BlockingStore, Store, Version, as_os_error, may_pass, wait_asked_for
from feedline._io.web import HubStore, WebStore
from feedline._ir.errors import PipelineError, import_extra, without_credentials

_Answer = TypeVar("_Answer")

PAUSES = (0.1, 0.3, 1.0, 3.0, 6.0)
"""The most seconds before each new try."""
LONGEST_WAIT = 600
"""Seconds for one request in all, where a server asks for them with `Retry-After`."""
FIRST_DEADLINE = 30.0
"""Seconds, where a store doesn't notice silence. It doubles with each try, for large files."""

_jitter = random.Random()  # the user's seeded generator must not be drawn from


def size_of(url: str) -> Future[int]:
    return _start(url, lambda store: _persist(url, store, store.size))


def version_of(url: str) -> Future[Version]:
    return _start(url, lambda store: _persist(url, store, store.version))


def read_whole(url: str) -> Future[bytes]:
    return _start(url, lambda store: _persist(url, store, store.whole))


def read_range(url: str, offset: int, size: int) -> Future[bytes]:
    async def read(store: Store) -> bytes:
        if offset < 0:
            raise ValueError(f"the offset {offset} is negative")
        return await store.part(offset, size) if size > 0 else b""

    return _start(url, lambda store: _persist(url, store, partial(read, store)))


def list_folder(url: str) -> Future[tuple[list[str], list[str]]]:
    async def list_pages(store: Store) -> tuple[list[str], list[str]]:
        folders, files, page = await _persist(url, store, partial(store.listing, None))
        while page:
            more = await _persist(url, store, partial(store.listing, page))
            folders += more.folders
            files += more.files
            page = more.next_page
        return list(dict.fromkeys(folders)), files

    return _start(url, list_pages)


def write(url: str, content: bytes) -> Future[None]:
    return _start(url, lambda store: _persist(url, store, partial(store.write, content)))


def _start(url: str, work: Callable[[Store], Coroutine[Any, Any, _Answer]]) -> Future[_Answer]:
    loop = import_extra("fsspec.asyn", "remote").get_loop()
    try:
        store = _store_of(url)
        if cache := caches.get(url):
            store = CachedStore(url, store, cache)
    except PipelineError:
        raise
    except ImportError as error:  # fsspec says which package the protocol needs
        raise PipelineError(f"{without_credentials(url, is_url=True)}: {error}") from None
    except Exception as error:
        failed: Future[_Answer] = Future()
        failed.set_exception(as_os_error(error, url))
        return failed
    return asyncio.run_coroutine_threadsafe(work(store), loop)


def _store_of(url: str) -> Store:
    fsspec = import_extra("fsspec", "remote")
    protocol, configuration = url.partition("://")[0], fsspec.config.conf
    if protocol in ("http", "https"):
        return WebStore(url, configuration.get("http", {}) | configuration.get("https", {}))
    if protocol == "hf":
        return HubStore(url, configuration.get("hf", {}))
    if protocol in ("s3", "s3a"):
        from feedline._io.s3 import S3Store, foreign_options

        configured = configuration.get("s3", {}) | configuration.get("s3a", {})
        if not (foreign := foreign_options(configured)):
            return S3Store(url, configured)
        if not importlib.util.find_spec("s3fs"):
            raise PipelineError(
                f"fsspec's configuration for S3 has {', '.join(map(repr, foreign))}, which only "
                'the package s3fs knows: remove that, or pip install "s3fs>=2025.3.2"'
            )
        # Not `url_to_fs`, to which a "::" in a key is a chain of stores.
        system = fsspec.filesystem(protocol, use_listings_cache=False)
        path = system._strip_protocol(url)
    else:
        # fsspec keeps one file system for each protocol and configuration, with its connections.
        system, path = fsspec.core.url_to_fs(url)
    # A cache passes for the asynchronous store behind it, which is why the class is asked.
    return (Store if type(system).async_impl else BlockingStore)(system, path)


async def _persist(url: str, store: Store, request: Callable[[], Awaitable[_Answer]]) -> _Answer:
    waited = 0.0
    for retries in itertools.count():
        deadline = None if store.notices_silence else FIRST_DEADLINE * 2**retries
        try:
            return await asyncio.wait_for(request(), deadline)
        except Exception as error:
            remarks = [f"tried {retries + 1} times"] if retries else []
            asked = wait_asked_for(error)
            waited += asked
            if waited > LONGEST_WAIT:
                remarks += [
                    f"the server asks to wait {waited:.0f} s, and {LONGEST_WAIT} s is the most"
                ]
            if retries == len(PAUSES) or waited > LONGEST_WAIT or not may_pass(error):
                failure = as_os_error(error, url, *remarks)
                break
        await asyncio.sleep(asked + PAUSES[retries] * _jitter.uniform(0.5, 1))
    raise failure  # out here, so that the first error and the secrets in it are not chained
