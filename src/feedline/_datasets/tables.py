"""Tables in Parquet, Arrow, CSV and JSON Lines files, or in memory, as groups of rows."""

import csv
import errno
import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

import numpy as np

from feedline._datasets import text_tables
from feedline._datasets.index_files import quoted
from feedline._datasets.parquet_pages import Declined, Place, byte_strings
from feedline._datasets.text_tables import arrow
from feedline._io import access, compression
from feedline._io.seekable import Seekable
from feedline._native.deferred import deferred

imagecodecs = deferred("imagecodecs")

ENDINGS = (
    *("*.parquet", "*.pq", "*.arrow", "*.feather"),
    *(
        f"*.{kind}{end}"
        for kind in ("csv", "tsv", "jsonl", "ndjson")
        for end in ("", ".gz", ".zst")
    ),
)
_PARQUET, _ARROW_FILE, _ARROW_STREAM = b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"
_LFS_POINTER = b"version https://git-lfs"
_HEAD_BYTES = 32
_CODECS = ("UNCOMPRESSED", "SNAPPY", "ZSTD")
_LARGE_VALUE = 8 << 10  # bytes; below this, Python for each value costs more than two copies
_WHOLE = re.compile(r"0|-?[1-9]\d{0,17}")
_PARTITION = re.compile(r"(?<![^/])(\w+)=([^/]*)(?=/)")  # a folder such as `label=3`
_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4}


class Table:
    """One in memory, which is a single group. `rows` chooses and orders them, if not all do."""

    is_held = True

    def __init__(self, name: str, content: Any, rows: np.ndarray | None = None) -> None:
        self.name, self._content, self.rows = name, content, rows
        self.schema = content.schema

    def sizes(self, fields: Collection[str]) -> list[tuple[int, int]]:
        """Of each group: its rows, and the bytes that reading these fields takes."""
        return [(self._content.num_rows if self.rows is None else len(self.rows), 0)]

    def read(self, group: int, fields: Collection[str]) -> Any:
        return self._content

    def large_bytes(self, group: int, name: str) -> tuple[list[Place], list[Any]]:
        """A quicker way to a column of files: their places, and what keeps that memory."""
        raise Declined

    def require_unchanged(self) -> None:
        """Or what was read by the old layout could pass for sound data."""


class _Parquet(Table):
    is_held = False

    def __init__(self, path: str) -> None:
        self.name, self._path, self.rows = path, path, None
        self._size, self._tag = access.version_of(path)
        self._metadata: Any = None
        file = self._open()
        self._metadata, self.schema = file.metadata, file.schema_arrow
        self._partitions = {
            name: arrow().scalar(int(text) if _WHOLE.fullmatch(text) else unquote(text))
            for name, text in _PARTITION.findall(access.shown(path).replace(os.sep, "/"))
            if name not in self.schema.names
        }
        for name, value in self._partitions.items():
            self.schema = self.schema.append(arrow().field(name, value.type))
        self._leaves = {file.schema.column(x).path: x for x in range(len(file.schema))}

    def sizes(self, fields: Collection[str]) -> list[tuple[int, int]]:
        prefixes = tuple(f"{field}." for field in fields)
        wanted = [number for x, number in self._leaves.items() if f"{x}.".startswith(prefixes)]
        return [
            (group.num_rows, sum(_decoded_size(group.column(x)) for x in wanted))
            for group in map(self._metadata.row_group, range(self._metadata.num_row_groups))
        ]

    def read(self, group: int, fields: Collection[str]) -> Any:
        with _blaming(f"row group {group} is damaged"):
            stored = [field for field in fields if field not in self._partitions]
            content = self._open().read_row_group(group, stored, use_threads=False)
        for name, value in self._partitions.items():
            content = content.append_column(name, arrow().repeat(value, content.num_rows))
        return content

    def require_unchanged(self) -> None:
        size, tag = access.version_of(self._path)
        if size != self._size or (tag and self._tag and tag != self._tag):
            raise OSError(errno.ESTALE, "the file has changed since the pipeline was built")

    def large_bytes(self, group: int, name: str) -> tuple[list[Place], list[Any]]:
        number = self._leaves.get(name, self._leaves.get(f"{name}.bytes"))
        if number is None:
            raise Declined
        rows, leaf = self._metadata.row_group(group), self._metadata.schema.column(number)
        chunk = rows.column(number)
        most, codec = chunk.total_uncompressed_size, chunk.compression
        is_usual = leaf.physical_type == "BYTE_ARRAY" and not leaf.max_repetition_level
        if not (is_usual and codec in _CODECS and most >= rows.num_rows * _LARGE_VALUE):
            raise Declined

        def decompress(stored: Any, size: int) -> Any:
            if not 0 <= size <= most:
                raise Declined
            if codec == "UNCOMPRESSED":
                return stored
            # Not PyArrow's, whose allocator keeps as much memory again.
            return getattr(imagecodecs, f"{codec.lower()}_decode")(stored, out=np.empty(size, "u1"))

        start = min(filter(None, [chunk.dictionary_page_offset, chunk.data_page_offset]), default=0)
        content = access.read_range(self._path, start, chunk.total_compressed_size)
        return byte_strings(content, rows.num_rows, leaf.max_definition_level, decompress)

    def _open(self) -> Any:
        return arrow("parquet").ParquetFile(
            _Ranges(self._path, self._size),
            metadata=self._metadata,
            pre_buffer=False,
            page_checksum_verification=True,
        )


def _decoded_size(chunk: Any) -> int:
    """Numbers may be stored in far fewer bytes than they take."""
    width = _WIDTHS.get(chunk.physical_type, 8)
    return max(chunk.total_uncompressed_size, chunk.num_values * width)


class _Ranges(Seekable):
    """A file that reads just what is asked for. PyArrow asks for a whole column at once."""

    def __init__(self, path: str, size: int) -> None:
        self._path, self._size = path, size

    def read(self, size: int = -1) -> bytes:
        content = access.read_range(self._path, self._position, self._size if size < 0 else size)
        self._position += len(content)
        return content


@contextmanager
def _blaming(problem: str) -> Iterator[None]:
    try:
        yield
    except (
        arrow().ArrowException,
        OSError,
        ValueError,
        TypeError,
        OverflowError,
        csv.Error,
    ) as error:
        if isinstance(error, OSError) and error.errno is not None:
            raise
        raise ValueError(f"{problem}: {str(error).strip()}") from None


def open_table(path: str, texts: Collection[str] = ()) -> Table:
    """In CSV, the columns in `texts` are not taken for numbers."""
    head, pa = access.read_range(path, 0, _HEAD_BYTES), arrow()
    if head.startswith(_LFS_POINTER):
        raise ValueError(f"{quoted(path)} is only a pointer to its data; run `git lfs pull`")
    if not head:
        raise ValueError(f"{quoted(path)} is empty")
    if head.startswith(_PARQUET) or access.shown(path).lower().endswith((".parquet", ".pq")):
        with _blaming(f"{quoted(path)} is cut, damaged or not Parquet"):
            return _Parquet(path)
    with _blaming(f"{quoted(path)} can't be read as a table"):
        if head.startswith((_ARROW_FILE, _ARROW_STREAM)):
            source = access.read_whole(path) if access.is_remote(path) else pa.memory_map(path)
            opener = pa.ipc.open_file if head.startswith(_ARROW_FILE) else pa.ipc.open_stream
            (table := opener(source).read_all()).validate(full=True)
            return Table(path, table)
        content: Any = access.read_whole(path)
        if compression.compression_of(head) not in (None, "zlib"):  # a title may look like zlib
            content = compression.decompress(content, access.shown(path))
        return Table(path, text_tables.parsed(content, texts))


def held_table(dataset: Any) -> Table:
    """From a Hugging Face `Dataset`, a PyArrow or pandas table, or a dictionary of columns."""
    kinds = {kind.__name__ for kind in type(dataset).__mro__}
    if kinds & {"DatasetDict", "IterableDatasetDict"}:
        raise ValueError(f"'dataset' has the splits {list(dataset)}; give one of them")
    if "IterableDataset" in kinds:
        raise ValueError("a streamed 'dataset' has no random access; give its files as 'paths'")
    if not hasattr(dataset, "with_format"):
        try:
            return Table("the dataset", arrow().table(dataset))
        except (TypeError, ValueError, arrow().ArrowException) as error:
            raise ValueError(f"'dataset' is no table ({error}); see `readers.python`") from None
    if dataset.format["type"] == "custom":
        raise ValueError("'dataset' has a transform, which only `readers.python` would apply")
    # After `shuffle`, `select` or `filter`. The public way to these rows would copy them all.
    rows = None if dataset._indices is None else dataset._indices.column(0).to_numpy()
    return Table("the dataset", dataset.data.table, rows)
