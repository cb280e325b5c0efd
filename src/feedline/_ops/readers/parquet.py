"""The reader of tables: Parquet, Arrow, CSV, JSON Lines and Hugging Face datasets."""

import ctypes
import functools
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, cast

import numpy as np

from feedline._datasets import columns, tables
from feedline._datasets.columns import ADDRESS, NAMED_TYPES, NULL, PATH, RAGGED, SHAPE, STATE
from feedline._datasets.lists import folder_of, joined, spelling_of, stands_alone
from feedline._datasets.names import shard_files
from feedline._datasets.parquet_pages import Declined
from feedline._datasets.paths import Paths
from feedline._datasets.tables import Table
from feedline._io import access
from feedline._io.progress import scanned
from feedline._ir.errors import SampleError, suggest
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import DataType, TensorType
from feedline._ops.readers.blocks import Block, BlockReader, Blocks, gathered
from feedline._ops.readers.fetching import Fetcher
from feedline._ops.readers.spans import Spans, unreadable
from feedline._ops.registry import register
from feedline._ops.schema import Argument, Strings, argument
from feedline._ops.step import Work
from feedline._storage.batch import BYTE, Batch, Samples

_NUMBERS = re.compile(r"(bool|u?int(?:8|16|32|64)|float(?:16|32|64))(\[(?:(?:\?|\d+),?)*\])?")
_BLOCKS_COMPARED, _ROWS_COMPARED, _BYTES_COMPARED = 2, 256, 4096  # by a checkpoint
_TYPE_NAMES = {declared: name for name, declared in NAMED_TYPES.items()}


class _ColumnTypes(Argument):
    """A node keeps each as `name=type`, which is hashable and can be stored."""

    @property
    def expected(self) -> str:
        return 'a dict of names and types, such as "str", "bytes", "object" or "float32[?,4]"'

    def convert(self, value: Any) -> Strings:
        try:
            pairs = value.items() if isinstance(value, Mapping) else map(_name_and_type, value)
            return tuple(f"{name}={_spelt(_parsed(text))}" for name, text in pairs)
        except (TypeError, ValueError, AttributeError):
            raise ValueError(f"{self.name!r} must be {self.expected}, not {value!r}") from None


def _name_and_type(entry: str) -> tuple[str, str]:
    return entry.rpartition("=")[::2]


def _parsed(text: str) -> TensorType:
    if text in NAMED_TYPES:
        return NAMED_TYPES[text]
    if not (parts := _NUMBERS.fullmatch(text.replace(" ", ""))):
        raise ValueError(text)
    return TensorType(DataType.of(parts[1]), PartialShape(parts[2] or "[]"), "")


def _spelt(declared: TensorType) -> str:
    return _TYPE_NAMES.get(declared) or str(declared)


@register("readers.parquet")
class ParquetReader(BlockReader):
    """Read the rows of tables, and return a dict with an output for each column.

    Numbers and lists of them come as arrays, text as `str`, and bytes and the Hub's images and
    recordings as a file's bytes. The fields of a struct are the columns `name.field`. Anything
    else comes as a Python object.
    """

    locations = ("paths", "dataset", "file_root")
    needs_blocks = True

    paths: Strings = argument((), "Parquet, Arrow, CSV or JSON Lines files, patterns or folders.")
    dataset: Any = argument(None, "In their place: a Hugging Face `Dataset`, or a PyArrow table.")
    columns: Strings = argument((), "The columns to give. By default, all.")
    column_types: Any = _ColumnTypes((), "Types for some columns. The first file gives the rest.")
    file_columns: Strings = argument((), "Columns of paths. Each gives the bytes of those files.")
    file_root: str | None = argument(None, "Where those start. By default, the table's folder.")
    on_null: str = argument(
        "error",
        "A missing value is a bad sample, or comes empty: with no length, as NaN, as -1, or else "
        "as 0.",
        choices=("error", "empty"),
    )

    def check(self) -> None:
        super().check()
        if bool(self.paths) == (self.dataset is not None):
            raise ValueError("needs either 'paths' or 'dataset'")
        if len(set(self.columns)) < len(self.columns):
            raise ValueError("'columns' names a column twice")

    def discover(self) -> Mapping[str, Any]:
        types, names = self._types, list(self.columns)
        if not names or not types.keys() >= set(names):
            files = shard_files(self.paths, tables.ENDINGS)
            first = self._open(files[0] if files else None)
            empty, names = first.schema.empty_table(), names or columns.names_in(first.schema)
            with _naming(first):
                found = {x: columns.type_of(columns.chunks_of(empty, x)[0]) for x in names}
            types = found | types
        for argument_name, named in ("file_columns", self.file_columns), ("column_types", types):
            for name in (x for x in named if x not in names):
                problem = f"{argument_name!r} has {name!r}, which is not among {list(names)}."
                raise ValueError(problem + suggest(name, names))
        types |= dict.fromkeys(self.file_columns, NAMED_TYPES["bytes"])
        return {
            "columns": tuple(names),
            "column_types": tuple(f"{name}={_spelt(types[name])}" for name in names),
        }

    def output_count(self) -> int:
        return len(self.columns)

    def output_names(self) -> list[str]:
        return list(self.columns)

    def infer(self) -> Sequence[TensorType]:
        return list(map(self._types.__getitem__, self.columns))

    # The index

    def load_index(self) -> int:
        self.keep_shards(files := shard_files(self.paths, tables.ENDINGS))
        sources: Sequence[str | None] = files or [None]
        self._tables = list(scanned(self._open, sources, "Listing"))
        self._files, self._outputs = Paths.under("", files), self.infer()
        groups, self._held_blocks = [], dict[int, Block]()
        for number, table in enumerate(self._tables):
            with _naming(table):
                fields = self._fields(table)
                block = self._block(table, table.schema.empty_table())  # refuses another type
                if table.is_held:
                    block = self._held_blocks[number] = self._block(table, table.read(0, fields))
            row_bytes = 0 if table.is_held else block.table.shape[1] * block.table.itemsize
            sizes = enumerate(table.sizes(fields))
            groups += [
                (number, x, rows, size + rows * row_bytes) for x, (rows, size) in sizes if rows
            ]
        if not groups:
            raise ValueError(f"there are no rows in {access.shown(self._tables[0].name)!r}")
        self._table_of, self._group_of, counts, byte_counts = np.array(groups, np.int64).T
        self.blocks = Blocks(np.concatenate([[0], counts.cumsum()]), byte_counts)
        self.prefers_blocks = not all(table.is_held for table in self._tables)
        return int(counts.sum())

    def identity(self) -> Iterable[bytes | np.ndarray]:
        yield from self._files.identity()
        yield from (self.blocks.starts, self.blocks.byte_counts)
        for number in _spread(len(self.blocks.counts), _BLOCKS_COMPARED):
            with suppress(ValueError):  # a damaged group stays so
                block = self.load_block(number)
                rows = block.table[_spread(len(block.table), _ROWS_COMPARED)]
                for wanted, own in zip(self._outputs, self._by_column(rows), strict=True):
                    yield own[:, SHAPE:]
                    own = own[own[:, STATE] != RAGGED]
                    own = own[own[:, STATE] != NULL]
                    sizes = own[:, SHAPE:].prod(1) * cast(DataType, wanted.dtype).numpy.itemsize
                    sizes = sizes.clip(max=_BYTES_COMPARED).tolist()
                    yield from map(ctypes.string_at, own[:, ADDRESS].tolist(), sizes)

    def name_of(self, index: int, port: int) -> str:
        number = self._table_of[self.blocks.of(np.array(index))]
        row = index - self.blocks.starts[self._table_of.searchsorted(number)]
        return f"{access.shown(self._tables[number].name)}, row {row}"

    def lengths(self, name: str | None) -> np.ndarray:
        if name is None:
            raise ValueError("name the column that has the lengths: BatchByLength(budget, name)")
        found = []
        for number, group in zip(self._table_of.tolist(), self._group_of.tolist(), strict=True):
            with _naming(table := self._tables[number]):
                content = table.read(group, [columns.field_of(table.schema, name)])
                chunks = (x.cast("float64", safe=False) for x in columns.chunks_of(content, name))
                values = np.concatenate([x.to_numpy(zero_copy_only=False) for x in chunks])
            found.append(values if table.rows is None else values[table.rows])
        return np.concatenate(found)

    def _open(self, path: str | None) -> Table:
        if path is None:
            return tables.held_table(self.dataset)
        texts = [x for x, y in self._types.items() if y == NAMED_TYPES["str"]]
        return tables.open_table(path, {*texts, *self.file_columns})

    def _fields(self, table: Table) -> set[str]:
        return {columns.field_of(table.schema, name) for name in self.columns}

    @property
    def _types(self) -> dict[str, TensorType]:
        return {name: _parsed(text) for name, text in map(_name_and_type, self.column_types)}

    # Blocks

    def load_block(self, number: int) -> Block:
        if held := self._held_blocks.get(int(self._table_of[number])):
            return held
        table = self._tables[self._table_of[number]]
        try:
            return self._read(table, number)
        finally:
            table.require_unchanged()

    def _read(self, table: Table, number: int) -> Block:
        group, found = int(self._group_of[number]), {}
        for name, wanted in zip(self.columns, self._outputs, strict=True):
            if wanted == NAMED_TYPES["bytes"] and name not in self.file_columns:
                with suppress(Declined):
                    places, memory = table.large_bytes(group, name)
                    found[name] = [(np.pad(places, [(0, 0), (ADDRESS, 0)]), memory)]
        fields = {columns.field_of(table.schema, x) for x in self.columns if x not in found}
        block = self._block(table, table.read(group, fields) if fields else None, found)
        if len(block.table) != self.blocks.counts[number]:
            raise ValueError("its row group has another number of rows than the file says")
        return block

    def _block(self, table: Table, content: Any, located: Mapping[str, Any] = {}) -> Block:
        parts, memory = [], []
        for name, wanted in zip(self.columns, self._outputs, strict=True):
            chunks = [] if name in located else columns.chunks_of(content, name)
            try:
                found = [columns.located(x, wanted, name in self.file_columns) for x in chunks]
            except (ValueError, tables.arrow().ArrowException) as error:
                raise ValueError(f"the column {name!r} can't be read: {error}") from None
            found = located.get(name, found)
            parts.append(np.concatenate([rows for rows, _ in found]))
            memory.append([kept for _, kept in found])
        rows = np.concatenate(parts, 1)
        return Block(rows[table.rows] if table.rows is not None and len(rows) else rows, memory)

    def _by_column(self, rows: np.ndarray) -> list[np.ndarray]:
        bounds = itertools.accumulate((SHAPE + len(x.shape) for x in self._outputs), initial=0)
        return [rows[:, start:end] for start, end in itertools.pairwise(bounds)]

    # Batches

    def parts_in(
        self, indices: np.ndarray, rows: np.ndarray, fetcher: Fetcher
    ) -> Work[Sequence[Samples]]:
        parts, pool = [], self.context.resources.pool
        for name, wanted, own in zip(
            self.columns, self._outputs, self._by_column(rows), strict=True
        ):
            assert wanted.dtype
            states, dtype = own[:, STATE], wanted.dtype.numpy
            filler = self._fill_in(name, wanted, own) if states.any() else None
            samples = gathered(pool, own[:, ADDRESS], own[:, SHAPE:], dtype)
            del filler
            if len(slots := np.flatnonzero(states == PATH)):
                samples = yield from self._with_files(samples, slots, indices, fetcher)
            parts.append(samples)
        return parts

    def outputs(self, indices: np.ndarray, parts: Sequence[Samples]) -> list[Batch]:
        return list(map(Batch, parts))

    def _fill_in(self, name: str, wanted: TensorType, rows: np.ndarray) -> np.ndarray:
        """Blame a row that has no value, or point it to the empty one that is returned."""
        for slot in np.flatnonzero(rows[:, STATE] == RAGGED)[:1]:
            advice = f"column_types={{{name!r}: 'object'}} gives them as they are"
            raise SampleError(slot, f"the lists in {name!r} make no array of {wanted}; {advice}")
        missing = np.flatnonzero(rows[:, STATE] == NULL)
        if len(missing) and self.on_null == "error":
            raise SampleError(missing[0], f"{name!r} has no value; on_null='empty' allows that")
        assert wanted.dtype
        shape = [extent.min_length for extent in wanted.shape]
        filler = np.zeros(shape, wanted.dtype.numpy)
        if filler.dtype.kind in "fi":
            filler[...] = np.nan if filler.dtype.kind == "f" else -1
        rows[missing, ADDRESS], rows[missing, SHAPE:] = filler.ctypes.data, shape
        return filler

    def _with_files(
        self, samples: Samples, slots: np.ndarray, indices: np.ndarray, fetcher: Fetcher
    ) -> Work[Samples]:
        """The samples, with each file's bytes in the place of its path."""
        owners = self._table_of[self.blocks.of(indices[slots])].tolist()
        paths = [self._path(samples[x], x, y) for x, y in zip(slots.tolist(), owners, strict=True)]
        spans = Spans.whole(Paths.under("", paths))

        def read(place: int, fetch: Callable[[str, int, int], bytes]) -> list[np.ndarray]:
            try:
                if not access.is_remote(path := paths[place]):
                    return Spans.whole(Paths.under("", [spelling_of(path)])).read(0, fetch)
                return spans.read(place, fetch)
            except (ValueError, OSError) as error:
                source = f"{access.shown(paths[place])} ({self.name_of(indices[slots[place]], 0)})"
                raise unreadable(slots[place], source, error) from None

        (files,) = yield from fetcher.read(spans, self.context.resources.pool, read)
        if len(slots) == len(samples):
            return files
        mixed = list(samples)
        for slot, content in zip(slots.tolist(), files, strict=True):
            mixed[slot] = content
        return mixed

    def _path(self, text: np.ndarray, slot: int, table: int) -> str:
        name = os.fsdecode(text.view(BYTE).tobytes())
        if "\0" in name:
            raise SampleError(slot, "the path holds a null character")
        if self.file_root is not None or not self.paths:
            return joined(self.file_root or "", name)
        home = self._tables[table].name
        if access.is_remote(home) and stands_alone(name) and not _is_web_or_store(name, home):
            problem = f"a remote table names the file {access.shown(name)!r} on this machine"
            raise SampleError(slot, f"{problem}; give a 'file_root' to allow that", is_mistake=True)
        return joined(_folder_of(home), name)


_folder_of = functools.lru_cache(1024)(folder_of)


def _spread(count: int, most: int) -> list[int]:
    return np.linspace(0, count - 1, min(count, most)).astype(int).tolist()


def _is_web_or_store(url: str, home: str) -> bool:
    protocol = url.partition("://")[0]
    return protocol in ("http", "https", "s3", "gs", "hf", home.partition("://")[0])


@contextmanager
def _naming(table: Table) -> Iterator[None]:
    try:
        yield
    except (ValueError, tables.arrow().ArrowException) as error:
        raise ValueError(f"in {access.shown(table.name)!r}, {error}") from None
