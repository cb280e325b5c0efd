"""The reader of TFRecords, and how their features are declared."""

import contextlib
import functools
import json
import math
import operator
import reprlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline._datasets import protobuf, tfrecord
from feedline._datasets.index_files import quoted
from feedline._datasets.protobuf import ABSENT, COUNT, KIND, SIZE, START
from feedline._ir.errors import ArgumentError, SampleError, suggest
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import DataType, TensorType
from feedline._ops.readers.containers import RecordReader, extents_of, views_of
from feedline._ops.registry import register
from feedline._ops.schema import REQUIRED, Argument, Strings, argument
from feedline._storage.batch import Batch, Packed, Samples

INT64, STRING, FLOAT32 = range(3)
_KINDS = {INT64: protobuf.INTEGERS, STRING: protobuf.STRINGS, FLOAT32: protobuf.FLOATS}
_ELEMENTS = {INT64: DataType.INT64, STRING: DataType.UINT8, FLOAT32: DataType.FLOAT}
_MOST_VALUES = 1 << 31  # a protobuf message has no more bytes
_MOST_TRIED = 256  # records in which a fixed feature is sought
_FEWEST_TRIED = 16  # and a variable one
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_EVERY_FEATURE = "*"
_NAMES_SHOWN = 30


@dataclass(frozen=True)
class Feature:
    """Made by `FixedLenFeature` and `VarLenFeature`."""

    is_fixed: bool
    shape: tuple[int, ...]
    """Without the first axis, if that varies."""
    dtype: int
    default: tuple[float, ...] | None
    """The values or bytes for a record that lacks a fixed feature."""

    @classmethod
    def declared(cls, is_fixed: bool, shape: Any, dtype: Any, default: Any) -> "Feature":
        if not isinstance(dtype, int) or dtype not in _KINDS:
            raise ArgumentError(f"a feature is tfrecord.int64, string or float32, not {dtype!r}")
        try:
            extents = tuple(map(operator.index, shape))
        except TypeError:
            raise ArgumentError(f"a feature's shape is a list of sizes, not {shape!r}") from None
        if min(extents, default=1) < (0 if is_fixed else 1) or math.prod(extents) > _MOST_VALUES:
            raise ArgumentError(f"a feature can't have the shape {list(extents)}")
        if dtype == STRING and not (is_fixed and math.prod(extents) == 1):
            raise ArgumentError("a feature can be only one string: FixedLenFeature([], string, '')")
        values = _default(default, dtype, math.prod(extents)) if is_fixed else None
        return cls(is_fixed, extents, dtype, values)

    @property
    def kind(self) -> int:
        return _KINDS[self.dtype]

    @property
    def element(self) -> DataType:
        return _ELEMENTS[self.dtype]

    def __str__(self) -> str:
        extents = [*["?"] * (not self.is_fixed), *map(str, self.shape)]
        return f"{protobuf.KIND_NAMES[self.kind]}[{','.join(extents)}]"


class FeaturesArgument(Argument):
    """A node keeps each named feature as a line of JSON, which is hashable and can be stored."""

    @property
    def expected(self) -> str:
        return "a dict of names and `tfrecord` features"

    def convert(self, value: Any) -> tuple[str, ...]:
        try:
            named = value if isinstance(value, Mapping) else dict(map(parse_feature, value))
            if named and all(isinstance(x, str) and isinstance(named[x], Feature) for x in named):
                return tuple(dump_feature(*each) for each in named.items())
        except (TypeError, ValueError):
            pass
        raise ValueError(f"{self.name!r} must be {self.expected}, not {reprlib.repr(value)}")


def dump_feature(name: str, feature: Feature) -> str:
    return json.dumps([name, feature.is_fixed, feature.shape, feature.dtype, feature.default])


def parse_feature(line: str) -> tuple[str, Feature]:
    name, is_fixed, shape, dtype, default = json.loads(line)
    if dtype == STRING and default is not None:
        default = bytes(default)
    return name, Feature.declared(bool(is_fixed), shape, dtype, default)


def _default(value: Any, dtype: int, count: int) -> tuple[float, ...] | None:
    if value is None:
        return None
    if dtype == STRING and isinstance(value, str | bytes):
        return tuple(value.encode() if isinstance(value, str) else value)
    values = np.ravel(value)
    if dtype != STRING and values.dtype.kind in "biuf" and len(values) in (1, count):
        with np.errstate(invalid="ignore", over="ignore"):
            converted = values.astype(_ELEMENTS[dtype].numpy)
        if dtype == FLOAT32 or np.array_equal(converted, values):
            return tuple(converted.tolist())
    kind = protobuf.KIND_NAMES[_KINDS[dtype]]
    raise ArgumentError(f"the default {reprlib.repr(value)} does not suit this {kind} feature")


@register("readers.tfrecord")
class TFRecordReader(RecordReader):
    """Read `tf.train.Example` records, and return a dict with an output for each feature.

    Checksums are verified. Where a record lacks a feature, one of fixed length takes its default,
    and one of variable length is empty. One of fixed length that no record seems to have is
    refused, unless it is in `optional_features`.
    """

    hints = RecordReader.hints | {"use_o_direct"}
    locations = ("path", "index_path")

    path: Strings = argument(REQUIRED, "The TFRecord files, which may be compressed.")
    index_path: Strings = argument((), "An index for each file. Without, they are scanned.")
    features: Any = FeaturesArgument(
        REQUIRED, "A `tfrecord.FixedLenFeature` or `VarLenFeature` for each name to read."
    )
    optional_features: Strings = argument(
        (), "The features that every record may lack, or `*` for all of them."
    )

    def check(self) -> None:
        super().check()
        declared = self.output_names()
        for name in self.optional_features:
            if name not in (*declared, _EVERY_FEATURE):
                problem = f"'optional_features' has {name!r}, which is not in 'features'."
                raise ValueError(problem + suggest(name, declared))

    def output_count(self) -> int:
        return len(self.features)

    def output_names(self) -> list[str]:
        return [parse_feature(line)[0] for line in self.features]

    def infer(self) -> Sequence[TensorType]:
        return [_type_of(parse_feature(line)[1]) for line in self.features]

    def load_index(self) -> int:
        self._declared = dict(map(parse_feature, self.features))
        names = [name.encode() for name in self._declared]
        self._names = np.frombuffer(bytearray(b"".join(names)), np.uint8)
        self._name_ends = np.cumsum(list(map(len, names)), dtype=np.int64)
        paths, indexes = self.located(tfrecord.ENDINGS)
        scan = functools.partial(tfrecord.scan, compressed=self.compressed)
        read_index = functools.partial(tfrecord.read_index, compressed=self.compressed)
        count = self.keep(paths, self.listings(paths, indexes, scan, read_index))
        if _EVERY_FEATURE not in self.optional_features:
            self._require_features(count)
        return count

    def outputs(self, indices: np.ndarray, parts: Sequence[Samples]) -> list[Batch]:
        addresses, sizes = extents_of(parts[0])
        rows = np.zeros((len(indices), len(self._declared) * protobuf.COLUMNS), np.int64)
        faults, names = np.empty(len(indices), np.int64), (self._names, self._name_ends)
        scratch = np.empty(tfrecord.SCRATCH_BYTES, np.uint8)
        tfrecord.parse_records(addresses, sizes, *names, scratch, rows, faults)
        found = rows.reshape(len(indices), -1, protobuf.COLUMNS).swapaxes(0, 1).copy()
        problems = [
            (slot, self._explained(faults[slot], indices[slot]))
            for slot in faults.nonzero()[0][:1].tolist()
        ]
        for (name, feature), table in zip(self._declared.items(), found, strict=True):
            for slot in _misfits(feature, table).nonzero()[0][:1].tolist():
                problems.append((slot, _mismatch(name, feature, table[slot])))
        if problems:
            raise SampleError(*min(problems, key=lambda problem: problem[0]))
        return [
            Batch(
                _strings(feature, table, parts[0])
                if feature.dtype == STRING
                else _numbers(feature, table, addresses)
            )
            for feature, table in zip(self._declared.values(), found, strict=True)
        ]

    def _explained(self, fault: int, index: int) -> str:
        is_misplaced = fault in (tfrecord.BAD_LENGTH, tfrecord.OTHER_LENGTH)
        return tfrecord.FAULTS[fault] + (self.or_stale(index) if is_misplaced else "")

    def _require_features(self, count: int) -> None:
        """A misspelt name would otherwise give nothing but defaults."""
        wanted = self._declared.keys() - set(self.optional_features)
        if not wanted:
            return
        fixed = {name for name in wanted if self._declared[name].is_fixed}
        seen: set[str] = set()
        tried = 0
        for names in self._tried_records(count):
            seen.update(names)
            tried += 1
            if seen >= (wanted if tried < _FEWEST_TRIED else fixed):
                break
        if not tried or not (absent := sorted(fixed - seen or wanted - seen)):
            return
        message = (
            f"none of the {tried} records that were tried, from {quoted(self._files[0])} on, has "
            f"the features {absent}; they have {sorted(seen)[:_NAMES_SHOWN]}."
            f"{suggest(absent[0], seen - self._declared.keys())} If the records may lack them, "
            f"declare that with optional_features={[*self.optional_features, *absent]}"
        )
        if fixed - seen:
            raise ValueError(message)
        self.warn(message)  # writers leave out a list that is empty

    def _tried_records(self, count: int) -> Iterator[Iterable[str]]:
        """The names in each. A compressed file gives its share from its start, which is cheap."""
        spread, given = self._spread(count), Counter[int]()
        for indices in (spread[:_FEWEST_TRIED], spread[_FEWEST_TRIED:]):
            files = self.file_of(indices).tolist()
            shares = Counter(files)
            for index, file in zip(indices, files, strict=True):
                path, offsets = self._files[file], [int(self._offsets[index])]
                if path in self.compressed:
                    listed = np.unique(self._offsets[self._firsts[file] : self._firsts[file + 1]])
                    offsets = listed[given[file] :][: shares.pop(file, 0)].tolist()
                    given[file] += len(offsets)
                with contextlib.suppress(ValueError):  # a bad record is reported when it is read
                    yield from tfrecord.features_along(path, offsets) if offsets else ()

    def _spread(self, count: int) -> list[int]:
        """Records from all over the files, however few are taken, and at no regular step."""
        shares = np.arange(_MOST_TRIED) * _GOLDEN_RATIO % 1
        if count <= _MOST_TRIED:
            return shares[:count].argsort().argsort().tolist()
        # Half go by file, so that a small file is not passed over for a large one.
        firsts = np.unique(self._firsts)
        by_file = np.interp(shares * (len(firsts) - 1), np.arange(len(firsts)), firsts)
        places = np.where(np.arange(_MOST_TRIED) % 2, by_file, shares * count)
        return list(dict.fromkeys(places.astype(np.int64).tolist()))


def _type_of(feature: Feature) -> TensorType:
    extents = ["?"] * (not feature.is_fixed) + list(map(str, feature.shape))
    shape = "[?]" if feature.dtype == STRING else f"[{','.join(extents)}]"
    return TensorType(feature.element, PartialShape(shape), "")


def _misfits(feature: Feature, found: np.ndarray) -> np.ndarray:
    """Which records contradict the declaration."""
    counts, size = found[:, COUNT], math.prod(feature.shape)
    is_other_kind = found[:, KIND] != feature.kind
    if not feature.is_fixed:
        return (is_other_kind & (counts > 0)) | (counts % size > 0)
    wrong = is_other_kind | (counts != size)
    return wrong if feature.default is None else wrong & (found[:, KIND] != ABSENT)


def _mismatch(name: str, feature: Feature, found: np.ndarray) -> str:
    if found[KIND] == ABSENT:
        return f"the feature {name!r} is missing, and has no default"
    stored = f"{protobuf.KIND_NAMES[found[KIND]]}[{found[COUNT]}]"
    return f"the feature {name!r} is declared as {feature}, but the record has {stored}"


def _strings(feature: Feature, found: np.ndarray, records: Samples) -> Samples:
    views = views_of(records, found[:, START], found[:, SIZE])
    if not feature.default or found[:, KIND].all():
        return views
    pairs = zip(views, found[:, KIND], strict=True)
    return [view if kind else np.array(feature.default, np.uint8) for view, kind in pairs]


def _numbers(feature: Feature, found: np.ndarray, addresses: np.ndarray) -> Samples:
    dtype, size = feature.element.numpy, math.prod(feature.shape)
    if feature.is_fixed:
        values = np.full((len(found), size), feature.default or 0, dtype)
        offsets = np.arange(len(found), dtype=np.int64) * (size * dtype.itemsize)
        protobuf.copy_numbers(addresses, found, offsets, values.reshape(-1).view(np.uint8))
        return values.reshape(len(found), *feature.shape)
    sizes = found[:, COUNT] * dtype.itemsize
    buffer, offsets = np.empty(sizes.sum(), np.uint8), sizes.cumsum() - sizes
    protobuf.copy_numbers(addresses, found, offsets, buffer)
    shapes = np.full((len(found), 1 + len(feature.shape)), (0, *feature.shape), np.int64)
    shapes[:, 0] = found[:, COUNT] // size
    return Packed(buffer, offsets, shapes, dtype)
