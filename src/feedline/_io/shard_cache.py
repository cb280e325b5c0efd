"""A local folder that keeps what was fetched of remote files, for later epochs and other ranks.

A file is kept in chunks, each named by the file's version, so a changed file finds none.
"""

import asyncio
import hashlib
import sqlite3
import time
import warnings
import weakref
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from feedline._io.stores import Store, Version
from feedline._ir.errors import without_credentials

CHUNK = 1 << 20
_SUM_BYTES = 4
_VERSION_HOLDS = 1.0  # seconds, so that the ranges of one batch ask once
_PATIENCE = 60.0  # seconds for another rank's turn at the ledger
_TABLES = """
    CREATE TABLE IF NOT EXISTS chunks (name TEXT PRIMARY KEY, size INTEGER, used REAL);
    CREATE INDEX IF NOT EXISTS by_use ON chunks (used);
    CREATE TABLE IF NOT EXISTS total AS SELECT 0 AS size;
"""

caches: weakref.WeakValueDictionary[str, "ShardCache"] = weakref.WeakValueDictionary()
"""By URL. Every read of that file goes through its cache, for as long as a reader holds that."""


class ShardCache:
    """When it is full, only chunks that this job has not used make room.

    A shuffled epoch then finds the share that fits, where dropping the oldest would lose most.
    """

    def __init__(self, folder: str, limit: int, urls: Iterable[str]) -> None:
        self._folder, self._limit = Path(folder).absolute() / "feedline-shards", limit
        self._opened, self.is_full = time.time(), False
        self.versions: dict[str, tuple[float, Version]] = {}
        self.fetching: dict[str, asyncio.Future[dict[str, memoryview]]] = {}
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        try:
            with self._ledger(_TABLES) as ledger:
                self._make_room(ledger, 0)
        except sqlite3.Error as error:
            raise OSError(f"the cache in {self._folder} can't be used: {error}") from None
        caches.update(dict.fromkeys(urls, self))

    def find(self, names: Sequence[str]) -> list[bytes | None]:
        found = list(map(self._read, names))
        if hits := [(time.time(), x) for x, y in zip(names, found, strict=True) if y]:
            with self._ledger() as ledger:
                ledger.executemany("UPDATE chunks SET used = ? WHERE name = ?", hits)
        return found

    def keep(self, chunks: Mapping[str, memoryview]) -> None:
        with self._ledger() as ledger:
            admitted = [x for x, y in chunks.items() if self._admit(ledger, x, len(y) + _SUM_BYTES)]
            for name in admitted:  # while it holds the ledger, so that no file is outside it
                self._path(name).parent.mkdir(exist_ok=True)
                with open(self._path(name), "wb") as file:
                    file.writelines([chunks[name], _checksum(chunks[name])])

    def _admit(self, ledger: sqlite3.Connection, name: str, size: int) -> bool:
        if ledger.execute("SELECT 1 FROM chunks WHERE name = ?", [name]).fetchone():
            return True
        if not self._make_room(ledger, size):
            self.is_full = True
            return False
        ledger.execute("INSERT INTO chunks VALUES (?, ?, ?)", [name, size, time.time()])
        ledger.execute("UPDATE total SET size = size + ?", [size])
        return True

    def _make_room(self, ledger: sqlite3.Connection, size: int) -> bool:
        oldest = "SELECT name, size FROM chunks WHERE used < ? ORDER BY used LIMIT 1"
        while ledger.execute("SELECT size FROM total").fetchone()[0] + size > self._limit:
            if not (row := ledger.execute(oldest, [self._opened]).fetchone()):
                return False
            self._path(row[0]).unlink(missing_ok=True)
            ledger.execute("DELETE FROM chunks WHERE name = ?", [row[0]])
            ledger.execute("UPDATE total SET size = size - ?", [row[1]])
        return True

    @contextmanager
    def _ledger(self, script: str = "") -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self._folder / "ledger.db", _PATIENCE)) as ledger:
            ledger.executescript(f"PRAGMA synchronous = OFF; BEGIN IMMEDIATE; {script}")
            try:
                yield ledger
            finally:
                ledger.commit()

    def _read(self, name: str) -> bytes | None:
        """None also for one that is cut or damaged, as when its writer was killed."""
        with suppress(OSError), open(self._path(name), "rb", 0) as file:
            content = file.read(max(self._path(name).stat().st_size - _SUM_BYTES, 0))
            if content and file.read() == _checksum(content):
                return content
        return None

    def _path(self, name: str) -> Path:
        return self._folder / name[:2] / Path(name).name


def _checksum(content: bytes | memoryview) -> bytes:
    return zlib.crc32(content).to_bytes(_SUM_BYTES, "little")


class CachedStore(Store):
    """A remote file, read through a cache."""

    def __init__(self, url: str, store: Store, cache: ShardCache) -> None:
        self._url, self._store, self._cache = url, store, cache
        self.notices_silence = store.notices_silence

    async def size(self) -> int:
        return (await self.version()).size

    async def whole(self) -> bytes:
        return await self.part(0, await self.size())

    async def version(self, patience: float = _VERSION_HOLDS) -> Version:
        asked, version = self._cache.versions.get(self._url, (0.0, None))
        if version is None or time.monotonic() - asked >= patience:
            asked, version = time.monotonic(), await self._store.version()
            self._cache.versions[self._url] = asked, version
        return version

    async def part(self, offset: int, size: int) -> bytes:
        version = await self.version()
        if version.tag is None:
            self._warn("the server tells neither an ETag nor a settled time of change")
        if version.tag is None or offset >= version.size:
            return await self._store.part(offset, size)
        starts = range(offset // CHUNK * CHUNK, min(offset + size, version.size), CHUNK)
        stem = hashlib.sha256(ascii((self._url, version)).encode()).hexdigest()[:32]
        names = [f"{stem}-{start // CHUNK}" for start in starts]
        chunks: list[bytes | memoryview | None] = [None] * len(names)
        with self._despite_the_disk():
            chunks[:] = await asyncio.to_thread(self._cache.find, names)
        if missing := [number for number, chunk in enumerate(chunks) if chunk is None]:
            if self._cache.is_full:
                return await self._store.part(offset, size)
            # A neighbouring range may be fetching the chunks at either end.
            fetching = self._cache.fetching
            if own := [number for number in missing if names[number] not in fetching]:
                run = names[own[0] : own[-1] + 1]
                task = asyncio.ensure_future(self._fetch(starts[own[0]], run, version))
                task.add_done_callback(lambda done: done.cancelled() or done.exception())
                fetching.update(dict.fromkeys(run, task))
            for number, answer in [(x, fetching[names[x]]) for x in missing]:
                if not (fresh := await asyncio.shield(answer)):
                    return await self._store.part(offset, size)
                chunks[number] = fresh[names[number]]
        return b"".join(
            memoryview(chunk or b"")[max(offset - start, 0) : offset + size - start]
            for chunk, start in zip(chunks, starts, strict=True)
        )

    async def _fetch(self, start: int, names: list[str], version: Version) -> dict[str, memoryview]:
        """Keep and return these chunks. There are none if the file changed meanwhile."""
        try:
            fresh = memoryview(await self._store.part(start, len(names) * CHUNK))
            if await self.version(0) != version:
                return {}
            chunks = {name: fresh[number * CHUNK :][:CHUNK] for number, name in enumerate(names)}
            with self._despite_the_disk():
                await asyncio.to_thread(self._cache.keep, chunks)
            return chunks
        finally:
            for name in names:
                self._cache.fetching.pop(name, None)

    @contextmanager
    def _despite_the_disk(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            self._cache.is_full = True
            self._warn(f"its folder fails ({error})")

    def _warn(self, cause: str) -> None:
        host = without_credentials(self._url, is_url=True).split("/")[2]
        warnings.warn(f"'shard_cache_dir' keeps nothing more of {host}: {cause}", stacklevel=1)
